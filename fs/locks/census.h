/* Which processes hold locks now. A mount must know before it ends, and with onlost=kill its watchdog must know at
 * every instant. Only the lock client knows which handles have locks, so the list errs towards too many between one
 * count and the next. */
#pragma once

#include "fs/locks/locks.h"

struct lock_call;

struct census {
	size_t holders; /* handles that have locks */
	size_t lost;	/* handles that have lost theirs */
	int32_t pid;	/* a process of one of these */
};

/* Returns 0 or -errno. It does nothing without onlost=kill. */
int census_start(struct locks *locks);
void census_free(struct locks *locks);
/* The kill list for the watchdog, or -1 without onlost=kill. */
int census_kill_list_fd(const struct locks *locks);

/* These three call the client. The first sees every grant that was admitted before it. */
struct census census_take(struct locks *locks);
/* Whether a process that has opened or locked a handle with locks is still running, or any has such a file open on
 * that device, as an orphan may. It may wait as lineage_read does. */
bool census_has_survivor(struct locks *locks, dev_t device);
/* With onlost=kill: kills them all, as process_kill_families does, and logs it. */
void census_kill(struct locks *locks, const char *reason);

/* Under the client's mutex, as a grant is taken. Returns 0, or -ENOLCK to refuse it. */
int census_note_grant(struct locks *locks, const struct lock_call *call);
/* With onlost=kill: kills the holders if the mount is detached, now or while the doubt lasts. It does not block. */
void census_note_doubt(struct locks *locks);
/* After a call that may have removed a lock. It does not block. */
void census_note_release(struct locks *locks);
