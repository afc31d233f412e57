/* Follows applications' writes from one host's cache, through the shared storage, to another's. */
#pragma once

#include "tests/sim/ledger.h"

/* A host's writes, counted: through descriptors to any file, and through mappings of one file. */
struct work {
	uint32_t descriptors, pages;
};

/* In calm weather, one host's refreshes may hang for longer than its `timeout`, which is then this. */
enum { HANG_TIMEOUT_MS = 3000 };

void freshness_setup(void);
bool freshness_may_hang(const struct host *host);
/* When the host's last hung refresh ended, or will. */
int64_t freshness_hung_until(const struct host *host);
/* The holder writes, if the fence lets it. */
void freshness_write(const struct hold *hold);
struct work freshness_written(const struct host *host, const struct file *file);

/* Pushes what has been written so far, which takes a while, and then runs `done` on the host. */
void freshness_publish(struct host *host, struct file *file, enum publish_level level, void (*done)(void *context),
		       void *context);
/* The same for a RELEASE, which is slow at times in any weather, unless there are old parties. */
void freshness_publish_for_release(struct host *host, struct file *file, enum publish_level level,
				   void (*done)(void *context), void *context);
/* The applications have been told that their unpublished pages are gone. */
void freshness_drop_all_pages(struct host *host);
void freshness_forget(struct host *host);
/* Unpublished pages, and the debts on them, follow a rename. */
void freshness_move(struct host *host, const struct moves *moves);

/* Whoever next takes a lock that conflicts with `hold` must see `work`. */
void freshness_owe(const struct hold *hold, struct work work);
/* Whether a refresh has begun and ended since the session's counter reached this value. */
bool freshness_has_refreshed(const struct host *host, uint64_t counter);
/* Takes in what others have pushed so far, which takes a while and may fail, and then runs `done` on the host. */
void freshness_refresh(struct host *host, void (*done)(void *context, bool worked), void *context);
/* Checks that the new holder sees all that it is owed. */
void freshness_check_grant(const struct claim *claim);
