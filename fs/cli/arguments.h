/* The command line of latchfs, and of the same program when mount(8) runs it as mount.latchfs. */
#pragma once

#include "fs/cli/options.h"

/* mount(8)'s exit codes. */
enum { EXIT_USAGE = 1, EXIT_SYSTEM = 2, EXIT_MOUNT_FAILED = 32 };

enum { ARGUMENTS_ANSWERED = 1 };

struct arguments {
	const char *backing, *mountpoint;
	const char *namespace; /* a pid or a path; NULL for this one */
	bool foreground, dry_run, sloppy, verbose;
	char *option_text;   /* to free; `options` points into it */
	char *typed_options; /* to free; the same, unparsed */
	struct options options;
};

/* Returns 0, ARGUMENTS_ANSWERED after --help or --version, or -errno after logging why. */
int arguments_parse(int count, char **words, struct arguments *ret_arguments);
