/* Takes up a backing that has died and is mounted again. One thread at a time may use it, and it may block. */
#pragma once

#include "fs/backing/policy.h"
#include "fs/config.h"

struct reattachment {
	const struct filesystem_config *config;
	const struct policy *policy;
	uint64_t marker_inode; /* as last seen */
	const char *refusal;   /* the last one logged in this outage, or NULL */
};

/* After a probe has failed with `error`. Returns whether the mount now has a new backing directory. */
bool reattach_try(struct reattachment *reattachment, int error);
/* After a probe has found all well. */
void reattach_note_health(struct reattachment *reattachment, uint64_t marker_inode);

/* What an administrator should do about a backing that has failed. */
const char *reattach_advice(const struct filesystem_config *config);
