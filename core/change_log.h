/* A bounded log of change notices. Each mount keeps one, and a server keeps one for each volume.
 *
 * It has one entry for each origin, kind and key: a later notice takes the earlier one's place, at the end. Each reader
 * keeps a cursor, the position up to which it has been told. One that has missed an entry is told "everything".
 */
#pragma once

#include "core/hash.h"
#include "core/message.h"

#include <sys/queue.h>

struct change_log {
	uint64_t origin;   /* of the notices that start here */
	uint64_t position; /* of the latest addition */
	uint64_t horizon;  /* what lies at or before this position is not known in full */
	size_t count, text_bytes;
	struct change_entry *by_name; /* hash */
	TAILQ_HEAD(change_list, change_entry) entries;
};

/* The reader's time by which the change had been made. */
int64_t change_latest_time(const struct change *change, int64_t now);

/* No earlier log with this origin has gone past `position`. */
void change_log_init(struct change_log *log, uint64_t origin, uint64_t position);
void change_log_clear(struct change_log *log);

/* None of these three fails: with no memory for an entry, every reader is told "everything". */

void change_log_add_everything(struct change_log *log);
/* A change that was made here, and is complete. */
void change_log_add_own(struct change_log *log, enum change_kind kind, const char *key, int64_t now);
/* A notice from the party that reads with `cursor`. Returns false if it was known. */
bool change_log_add(struct change_log *log, const struct change *change, const char *key, uint64_t *cursor,
		    int64_t now);

/* Returns 0, or -errno if the notice could not be passed on. */
typedef int change_reader(void *context, const struct change *change, const char *key);
/* Tells the reader all that lies after its cursor, and moves that. Returns 0, or the reader's first error. */
int change_log_read(const struct change_log *log, uint64_t *cursor, int64_t now, change_reader *tell, void *context);
