/* Which mount options there are, and what to say of a name that is none of them. */
#pragma once

#include "fs/cli/options.h"

enum value_kind { SET, CLEAR, TEXT, GLOBS, SERVER, VOLUME, CHOICE, SECONDS, MILLISECONDS, COUNT };

struct option_rule {
	const char *name;
	enum { FIXED, CHANGES } on_remount; /* one that matters only while mounting may change too */
	const char *value; /* as --help shows it; a choice lists its words in the order of their numbers */
	enum value_kind kind;
	size_t field; /* its offset in struct options */
	const char *help;
	int64_t least, most; /* a duration's are in milliseconds */
};

/* The last has no name. */
extern const struct option_rule option_rules[];

/* Whether it is meant for mount(8) or systemd. */
bool option_is_ignored(const char *name);
/* Whether only the kernel sets it. For a remount, mount(8) copies such options from the table of mounts. */
bool option_is_kernels(const char *name);

/* Returns -EINVAL. `may_be_server`: it has no value, and follows a server. */
int option_refuse_unknown(const char *name, bool may_be_server, char error[ERROR_BYTES]);
