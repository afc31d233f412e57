/* The mount options, as typed after -o or in fstab. Parsing touches nothing but memory. */
#pragma once

#include "core/error.h"
#include "fs/fuse/session.h"
#include "support/log.h"

#include <stdio.h>

enum { SELINUX_OPTIONS = 4 };

struct options {
	const char *servers[LIMIT_MEMBERS];
	size_t server_count;
	bool local;
	const char *key_file, *ca_file, *volume, *hostname; /* NULL unless given */
	const char *onehost, *coherent;
	bool onehost_is_given;
	const char *contexts[SELINUX_OPTIONS]; /* context=, fscontext=, defcontext=, rootcontext=; NULL unless given */
	bool skips_contexts;		       /* keep them from the kernel; parsing does not set it */
	int64_t startwait_ms, timeout_ms, maxwait_ms, backoff_min_ms, backoff_max_ms;
	int64_t attr_timeout_ms, write_delay_ms, cache_files;
	unsigned keys;	    /* enum key_scheme */
	unsigned onlost;    /* enum onlost */
	unsigned log_level; /* enum log_level */
	unsigned poll, connects_in_background;
	bool delegate, syslog;
	bool unsafe_backing; /* create a volume even if the backing's caches would make data under a lock wrong */
	bool allow_other, default_permissions, read_only, suid, dev, noexec, noatime, sync, dirsync, nosymfollow;
	bool bare_suid_or_dev;	 /* given, and to no effect */
	bool read_only_is_given; /* as ro or rw */
	bool remount;
};

/* Overwrites `text`, and points into it. `sloppy` skips unknown options. Returns 0, or -EINVAL with one line.
 * With `remount` each option is checked alone, as the rest is up to the running mount. */
int options_parse(char *text, bool sloppy, struct options *ret_options, char error[ERROR_BYTES]);

/* Its two steps: to put `text` on top of `options`, and to check that they fit together. */
int options_apply(char *text, bool sloppy, struct options *options, char *error);
int options_check_together(const struct options *options, char *error);

/* The options after a remount with `text`, as far as the daemon can change them. `shown` has those in the kernel's
 * table of mounts, which count as present too. It is overwritten too, but not pointed into. Otherwise as options_parse;
 * the error names each option that cannot change. */
int options_change(const struct options *present, char *shown, char *text, bool sloppy, struct options *ret_options,
		   char error[ERROR_BYTES]);

/* The options for libfuse, as a string to free; NULL if memory is short. */
char *options_for_kernel(const struct options *options, const char *source);

void options_print_help(FILE *out);
