/* The daemon's side of a remount: judges the new options, and changes all of them or none. */
#pragma once

#include "fs/cli/options.h"

#include <stdatomic.h>

struct generation;

/* Starts as all zero. */
struct settings {
	struct filesystem_config *config;
	atomic_bool is_changing;   /* guards the next; a second remount is refused, and does not wait */
	struct generation *newest; /* of the options; a list, as other threads may still read the older ones */
};

/* Makes `config`, which is complete and has been made from `options`, take remounts. Returns 0 or -ENOMEM. */
int settings_start(struct settings *settings, const struct options *options, struct filesystem_config *config);
/* Once the mount has ended. */
void settings_done(struct settings *settings);
