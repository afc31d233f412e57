/* The flags that latchd.service gives to latchd. */
#pragma once

#include "core/error.h"

#define DEFAULTS_PATH "/etc/default/latchd"

enum { DEFAULTS_MAX_BYTES = 64 << 10, DEFAULTS_MAX_WORDS = 256 };

struct defaults {
	int count;
	char *words[DEFAULTS_MAX_WORDS + 1]; /* as main() gets them, so the first is "latchd" */
	char text[DEFAULTS_MAX_BYTES + 1];   /* what they point into */
};

/* Reads LATCHD_OPTIONS as systemd reads an EnvironmentFile, and splits it as ExecStart does. Returns 0, or -errno with
 * one line in `error`: -ENOENT if there is no such file, which leaves no flags. */
int defaults_read(const char *path, struct defaults *ret_defaults, char error[ERROR_BYTES]);
