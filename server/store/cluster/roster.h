/* A member's copy of the roster, and the tasks that its authority has set. */
#pragma once

#include "server/store/cluster/records.h"

struct roster_job;

/* All zero is empty. */
struct roster {
	struct bucket buckets[BUCKET_COUNT];
	struct roster_job *jobs; /* the oldest task of each session */
};

void roster_drop_tasks(struct roster *roster);
void roster_clear(struct roster *roster);

/* A read is about to start, which will answer the tasks so far. */
void roster_ask(struct roster *roster);
/* The bucket of `session` among the writes, added if need be; NULL if memory is short. */
struct bucket *roster_edit(const struct roster *roster, struct cluster_records *writes, uint64_t session);
/* Adds the buckets that the tasks change. A task that finds no memory waits for the next write. */
void roster_propose(const struct roster *roster, struct cluster_records *writes);

/* These return 0, or -ENOMEM if a task or a report was lost: the authority must then begin anew. */

int roster_take_tasks(struct roster *roster, struct authority *authority);
/* Takes the buckets out of `records`. Unless `authority` is NULL, reports each change and each finished task. */
int roster_update(struct roster *roster, struct cluster_records *records, struct authority *authority, int64_t now);
int roster_report_all(const struct roster *roster, struct authority *authority, int64_t now);
