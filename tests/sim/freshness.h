/* Follows applications' writes from one host's cache, through the shared storage, to another's. */
#pragma once

#include "tests/sim/ledger.h"

/* Files that are written through descriptors, under a lock on any other. */
enum { DATA_FILES = 5 };

/* Writes, counted: each host's to each data file, and one host's through mappings of one locked file. */
struct work {
	uint32_t data[MAX_HOSTS][DATA_FILES];
	uint32_t pages;
};

/* In calm weather, one host's refreshes may hang for longer than its `timeout`, which is then this. */
enum { HANG_TIMEOUT_MS = 3000 };

void freshness_setup(void);
bool freshness_may_hang(const struct host *host);
/* When the host's last hung refresh ended, or will. */
int64_t freshness_hung_until(const struct host *host);
/* The holder writes, if the fence lets it. */
void freshness_write(const struct hold *hold);
/* What the host has written, and what its locks have entitled it to see: it owes both to the next holder. */
struct work freshness_written(const struct host *host, const struct file *file);

/* Pushes what has been written so far, which takes a while, and then runs `done` on the host. */
void freshness_publish(struct host *host, struct file *file, enum publish_level level, void (*done)(void *context),
		       void *context);
/* The same for a RELEASE, which is slow at times in any weather, unless there are old parties. */
void freshness_publish_for_release(struct host *host, struct file *file, enum publish_level level,
				   void (*done)(void *context), void *context);
/* The applications have been told that their unpublished pages are gone. */
void freshness_drop_all_pages(struct host *host);
/* A new mount has nothing cached. */
void freshness_start(struct host *host);
void freshness_forget(struct host *host);
/* Unpublished pages, and the debts on them, follow a rename. */
void freshness_move(struct host *host, const struct moves *moves);

/* Whoever next takes a lock that conflicts with `hold` must see `work`. */
void freshness_owe(const struct hold *hold, struct work work);
/* Whether a refresh has begun and ended since the session's counter reached this value. */
bool freshness_has_refreshed(const struct host *host, uint64_t counter);
/* The session's hook. */
bool freshness_on_change(void *host, enum change_kind kind, const char *key, int64_t made_by_ms);
/* Takes in what others have pushed so far, but of the data files only those that a notice has named. That takes a while
 * and may fail, and then runs `done` on the host. */
void freshness_refresh(struct host *host, void (*done)(void *context, bool worked), void *context);
/* Checks that the new holder sees all that it is owed. */
void freshness_check_grant(const struct claim *claim);
