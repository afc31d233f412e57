#include "core/change_log.h"

#include "core/bounds.h"
#include "core/timing.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

struct change_entry {
	TAILQ_ENTRY(change_entry) link;
	UT_hash_handle hh;
	uint64_t position, serial;
	int64_t made_by_ms; /* the change was made no later than this */
	uint64_t origin;    /* with the next two, the hash key */
	uint8_t kind;
	char key[];
};

enum { NAME_HEAD_BYTES = offsetof(struct change_entry, key) - offsetof(struct change_entry, origin) };

/* Ages add up on the way, and must stay within what the wire takes. */
#define OLDEST_MS (INT64_C(1) << 40)

void change_log_init(struct change_log *log, uint64_t origin, uint64_t position)
{
	*log = (struct change_log){ .origin = origin, .position = position };
	TAILQ_INIT(&log->entries);
}

static void remove_entry(struct change_log *log, struct change_entry *entry)
{
	TAILQ_REMOVE(&log->entries, entry, link);
	HASH_DEL(log->by_name, entry);
	log->count--;
	log->text_bytes -= strlen(entry->key);
	free(entry);
}

static void drop_oldest(struct change_log *log)
{
	struct change_entry *oldest = TAILQ_FIRST(&log->entries);
	if (log->horizon < oldest->position)
		log->horizon = oldest->position;
	remove_entry(log, oldest);
}

void change_log_clear(struct change_log *log)
{
	while (log->count > 0)
		drop_oldest(log);
}

void change_log_add_everything(struct change_log *log)
{
	log->horizon = ++log->position;
}

/* Ages are whole milliseconds on other hosts' clocks. The error must make a change look later, never earlier. */
int64_t change_latest_time(const struct change *change, int64_t now)
{
	return now - later(change->age_ms - change->age_ms / 1000 - 1, 0);
}

static struct change_entry *entry_new(const struct change *change, const char *key, int64_t now)
{
	size_t size = strlen(key) + 1;
	struct change_entry *entry = malloc(sizeof *entry + size);
	if (!entry)
		return NULL;
	entry->serial = change->serial;
	entry->made_by_ms = change_latest_time(change, now);
	entry->origin = change->origin;
	entry->kind = change->kind;
	memcpy(entry->key, key, size);
	return entry;
}

static size_t name_bytes(const struct change_entry *entry)
{
	return NAME_HEAD_BYTES + strlen(entry->key);
}

static char *name_of(struct change_entry *entry)
{
	return (char *)entry + offsetof(struct change_entry, origin);
}

static void append(struct change_log *log, struct change_entry *entry)
{
	HASH_ADD_KEYPTR(hh, log->by_name, name_of(entry), name_bytes(entry), entry);
	if (!HASH_ADDED(entry)) {
		free(entry);
		change_log_add_everything(log);
		return;
	}
	entry->position = ++log->position;
	TAILQ_INSERT_TAIL(&log->entries, entry, link);
	log->count++;
	log->text_bytes += strlen(entry->key);
	while (log->count > LIMIT_CHANGES || log->text_bytes > LIMIT_CHANGE_TEXT)
		drop_oldest(log);
}

static bool add_if_new(struct change_log *log, const struct change *change, const char *key, int64_t now)
{
	assert(key || change->kind == CHANGE_EVERYTHING);
	struct change_entry *entry = entry_new(change, change->kind == CHANGE_EVERYTHING ? "" : key, now);
	if (!entry) {
		change_log_add_everything(log);
		return true;
	}
	struct change_entry *known;
	HASH_FIND(hh, log->by_name, name_of(entry), name_bytes(entry), known);
	if (known && known->serial >= entry->serial) {
		free(entry);
		return false;
	}
	if (known)
		remove_entry(log, known);
	append(log, entry);
	return true;
}

void change_log_add_own(struct change_log *log, enum change_kind kind, const char *key, int64_t now)
{
	struct change change = { .kind = kind, .origin = log->origin, .serial = log->position + 1 };
	if (kind == CHANGE_EVERYTHING)
		change_log_add_everything(log);
	else
		add_if_new(log, &change, key, now);
}

bool change_log_add(struct change_log *log, const struct change *change, const char *key, uint64_t *cursor, int64_t now)
{
	if (change->origin == log->origin)
		return false;
	bool knew_all = *cursor == log->position;
	bool is_new = add_if_new(log, change, key, now);
	if (knew_all)
		*cursor = log->position;
	return is_new;
}

/* A reader that is far behind is spared the older notices of files. That also keeps notices from circling between logs
 * that have each forgotten them by the time they come back. Those of names say more than "everything" does. */
static const struct change_entry *first_to_tell(const struct change_log *log, uint64_t cursor,
						uint64_t *ret_skipped_through)
{
	*ret_skipped_through = 0;
	const struct change_entry *first = NULL;
	const struct change_entry *entry = TAILQ_LAST(&log->entries, change_list);
	for (size_t count = 0; entry && entry->position > cursor; count++) {
		if (count == LIMIT_CHANGES / 2 + 1)
			*ret_skipped_through = entry->position;
		first = entry;
		entry = TAILQ_PREV(entry, change_list, link);
	}
	return first;
}

/* The cursor moves only at the end. A reader that failed is told some notices twice, and knows them by their serials.
 */
int change_log_read(const struct change_log *log, uint64_t *cursor, int64_t now, change_reader *tell, void *context)
{
	uint64_t skipped_through;
	const struct change_entry *entry = first_to_tell(log, *cursor, &skipped_through);
	uint64_t unknown_through = log->horizon > skipped_through ? log->horizon : skipped_through;
	if (*cursor < unknown_through) {
		struct change everything = { CHANGE_EVERYTHING, log->origin, .serial = unknown_through };
		int r = tell(context, &everything, NULL);
		if (r < 0)
			return r;
	}
	for (; entry; entry = TAILQ_NEXT(entry, link)) {
		if (entry->position <= skipped_through && !change_is_urgent(entry->kind))
			continue;
		int64_t age_ms = earlier(later(now - entry->made_by_ms, 0), OLDEST_MS);
		struct change change = { entry->kind, entry->origin, entry->serial, age_ms };
		int r = tell(context, &change, entry->kind == CHANGE_EVERYTHING ? NULL : entry->key);
		if (r < 0)
			return r;
	}
	*cursor = log->position;
	return 0;
}
