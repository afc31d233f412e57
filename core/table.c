#include "core/table.h"

#include "core/timing.h"

#include <errno.h>
#include <stdlib.h>

enum { SPARES_KEPT = 4 * SPANS_PER_EDIT };

static struct lock_span *span_of(struct interval *node)
{
	return node ? CONTAINER_OF(node, struct lock_span, in_holding) : NULL;
}

static void push_spare(struct lock_table *table, struct lock_span *span)
{
	span->in_holding.child[0] = table->spares;
	table->spares = &span->in_holding;
	table->spare_count++;
}

static struct lock_span *pop_spare(struct lock_table *table)
{
	struct lock_span *span = span_of(table->spares);
	table->spares = span->in_holding.child[0];
	table->spare_count--;
	return span;
}

static int reserve_spans(struct lock_table *table, size_t count)
{
	while (table->spare_count < count) {
		struct lock_span *span = malloc(sizeof *span);
		if (!span)
			return -ENOMEM;
		push_spare(table, span);
	}
	return 0;
}

int lock_table_reserve(struct lock_table *table, size_t edits)
{
	if (table->most_reserved < edits * SPANS_PER_EDIT)
		table->most_reserved = edits * SPANS_PER_EDIT;
	return reserve_spans(table, edits * SPANS_PER_EDIT);
}

void lock_table_trim(struct lock_table *table)
{
	while (table->spares)
		free(pop_spare(table));
	table->most_reserved = 0;
}

struct lock_owner *lock_owner_find(const struct lock_party *party, enum lock_class class, uint64_t id)
{
	struct lock_owner_name name = { id, class };
	struct lock_owner *owner;
	HASH_FIND(hh, party->owners, &name, sizeof name, owner);
	return owner;
}

struct lock_owner *lock_owner_get(struct lock_party *party, const struct lock *lock)
{
	struct lock_owner *owner = lock_owner_find(party, lock->class, lock->owner);
	if (owner)
		return owner;
	owner = malloc(sizeof *owner);
	if (!owner)
		return NULL;
	*owner = (struct lock_owner){ .name = { lock->owner, lock->class }, .party = party };
	HASH_ADD(hh, party->owners, name, sizeof owner->name, owner);
	if (HASH_ADDED(owner))
		return owner;
	free(owner);
	return NULL;
}

void lock_owner_put(struct lock_owner *owner)
{
	if (owner->wait_count || !LIST_EMPTY(&owner->holdings))
		return;
	HASH_DEL(owner->party->owners, owner);
	free(owner);
}

/* Either list may be long, so both are walked in step. */
static struct lock_holding *holding_of(const struct lock_file *file, const struct lock_owner *owner)
{
	struct lock_holding *of_file = LIST_FIRST(&file->holdings), *of_owner = LIST_FIRST(&owner->holdings);
	for (; of_file && of_owner; of_file = LIST_NEXT(of_file, by_file), of_owner = LIST_NEXT(of_owner, by_owner)) {
		if (of_file->owner == owner)
			return of_file;
		if (of_owner->file == file)
			return of_owner;
	}
	return NULL;
}

struct lock_holding *lock_holding_find(const struct lock_file *file, const struct lock_party *party,
				       const struct lock *lock)
{
	const struct lock_owner *owner = lock_owner_find(party, lock->class, lock->owner);
	return owner ? holding_of(file, owner) : NULL;
}

static struct lock_holding *new_holding(struct lock_file *file, struct lock_owner *owner, uint64_t tag, size_t *account)
{
	struct lock_holding *holding = malloc(sizeof *holding);
	if (!holding)
		return NULL;
	*holding = (struct lock_holding){ .file = file, .owner = owner, .account = account, .only_tag = tag };
	LIST_INSERT_HEAD(&file->holdings, holding, by_file);
	LIST_INSERT_HEAD(&owner->holdings, holding, by_owner);
	file->guard_count += class_is_guard(owner->name.class);
	return holding;
}

/* The caller gives it a span at once. */
static struct lock_holding *get_holding(struct lock_file *file, struct lock_party *party, const struct lock *lock,
					uint64_t tag, size_t *account)
{
	struct lock_owner *owner = lock_owner_get(party, lock);
	if (!owner)
		return NULL;
	struct lock_holding *holding = holding_of(file, owner);
	if (!holding)
		holding = new_holding(file, owner, tag, account);
	if (!holding) {
		lock_owner_put(owner);
		return NULL;
	}
	if (!holding->spans) {
		holding->incarnation = lock->incarnation;
		holding->coherent = true;
	}
	holding->coherent &= lock->coherent;
	if (holding->incarnation != lock->incarnation)
		holding->incarnation = 0;
	if (holding->only_tag != tag)
		holding->only_tag = 0;
	file->onehost_count += lock->onehost && !holding->onehost;
	holding->onehost |= lock->onehost;
	return holding;
}

static bool free_if_empty(struct lock_holding *holding)
{
	if (holding->spans)
		return false;
	holding->file->guard_count -= class_is_guard(holding->owner->name.class);
	holding->file->onehost_count -= holding->onehost;
	LIST_REMOVE(holding, by_file);
	LIST_REMOVE(holding, by_owner);
	lock_owner_put(holding->owner);
	free(holding->going_parts);
	free(holding->label);
	free(holding);
	return true;
}

/* Guards and tokens do not conflict by range, so the file does not index them. */
static struct interval **file_tree(const struct lock_span *span)
{
	enum lock_class class = span->holding->owner->name.class;
	return class_is_programs(class) ? &span->holding->file->spans[class][span->mode == MODE_WRITE] : NULL;
}

static void add_span(struct lock_table *table, struct lock_holding *holding, struct range range, enum lock_mode mode,
		     uint64_t tag)
{
	struct lock_span *span = pop_spare(table);
	span->in_holding.range = span->in_file.range = range;
	span->in_holding.rank = span->in_file.rank = table->spans_made++;
	span->in_holding.group = span->in_file.group = holding->owner;
	span->holding = holding;
	span->tag = tag;
	span->mode = mode;
	interval_insert(&holding->spans, &span->in_holding);
	if (file_tree(span))
		interval_insert(file_tree(span), &span->in_file);
	holding->owner->party->span_count++;
	if (holding->account)
		++*holding->account;
}

static void remove_span(struct lock_table *table, struct lock_span *span)
{
	struct lock_holding *holding = span->holding;
	interval_remove(&holding->spans, &span->in_holding);
	if (file_tree(span))
		interval_remove(file_tree(span), &span->in_file);
	holding->owner->party->span_count--;
	if (holding->account)
		--*holding->account;
	if (table->spare_count < SPARES_KEPT + table->most_reserved)
		push_spare(table, span);
	else
		free(span);
}

static struct lock_span *span_in(const struct lock_holding *holding, int64_t first, int64_t last)
{
	return span_of(interval_find(holding->spans, (struct range){ first, last }, NULL, NULL));
}

static struct lock_span *span_before(const struct lock_holding *holding, struct range range)
{
	return range.first > 0 ? span_in(holding, range.first - 1, range.first - 1) : NULL;
}

static struct lock_span *span_after(const struct lock_holding *holding, struct range range)
{
	return range.last < INT64_MAX ? span_in(holding, range.last + 1, range.last + 1) : NULL;
}

static void clear(struct lock_table *table, struct lock_holding *holding, struct range range)
{
	for (struct lock_span *span; (span = span_in(holding, range.first, range.last));) {
		struct range old = span->in_holding.range;
		enum lock_mode mode = span->mode;
		uint64_t tag = span->tag;
		remove_span(table, span);
		if (old.first < range.first)
			add_span(table, holding, (struct range){ old.first, range.first - 1 }, mode, tag);
		if (old.last > range.last)
			add_span(table, holding, (struct range){ range.last + 1, old.last }, mode, tag);
	}
}

static void replace(struct lock_table *table, struct lock_holding *holding, struct range range, enum lock_mode mode,
		    uint64_t tag)
{
	clear(table, holding, range);
	struct lock_span *sides[] = { span_before(holding, range), span_after(holding, range) };
	for (int side = 0; side < 2; side++) {
		struct lock_span *span = sides[side];
		if (!span || span->mode != mode || span->tag != tag)
			continue;
		range.first = earlier(range.first, span->in_holding.range.first);
		range.last = later(range.last, span->in_holding.range.last);
		remove_span(table, span);
	}
	add_span(table, holding, range, mode, tag);
}

int lock_table_set(struct lock_table *table, struct lock_file *file, struct lock_party *party, const struct lock *lock,
		   uint64_t tag, size_t *account)
{
	if (lock_table_reserve(table, 1) < 0)
		return -ENOMEM;
	struct lock_holding *holding = get_holding(file, party, lock, tag, account);
	if (!holding)
		return -ENOMEM;
	replace(table, holding, lock->range, lock->mode, tag);
	return 0;
}

static struct lock_span *write_span_from(const struct lock_holding *holding, int64_t first, int64_t last)
{
	return lock_holding_span(holding, (struct range){ first, last }, MODE_WRITE);
}

int lock_table_raise(struct lock_table *table, struct lock_file *file, struct lock_party *party,
		     const struct lock *lock)
{
	struct range rest = lock->range;
	struct lock_holding *holding = lock->mode == MODE_READ ? lock_holding_find(file, party, lock) : NULL;
	size_t kept = 0;
	for (struct lock_span *span = holding ? write_span_from(holding, rest.first, rest.last) : NULL;
	     span && span->in_holding.range.first <= rest.last; span = lock_span_next(span))
		kept += span->mode == MODE_WRITE;
	if (!kept)
		return lock_table_set(table, file, party, lock, 0, NULL);
	if (reserve_spans(table, kept + SPANS_PER_EDIT) < 0)
		return -ENOMEM;

	for (struct lock_span *span; (span = write_span_from(holding, rest.first, rest.last));) {
		struct range strong = span->in_holding.range;
		if (rest.first < strong.first)
			replace(table, holding, (struct range){ rest.first, strong.first - 1 }, MODE_READ, 0);
		if (strong.last >= rest.last)
			return 0;
		rest.first = strong.last + 1;
	}
	replace(table, holding, rest, MODE_READ, 0);
	return 0;
}

int lock_table_lower(struct lock_table *table, struct lock_holding *holding, struct range range, enum lock_mode mode)
{
	if (mode == MODE_NONE && range_contains(range, WHOLE_FILE)) {
		lock_table_drop(table, holding);
		return 0;
	}
	if (lock_table_reserve(table, 1) < 0)
		return -ENOMEM;
	if (mode == MODE_NONE) {
		clear(table, holding, range);
		free_if_empty(holding);
		return 0;
	}
	for (struct lock_span *span; (span = lock_holding_span(holding, range, MODE_WRITE));) {
		struct range part = { later(range.first, span->in_holding.range.first),
				      earlier(range.last, span->in_holding.range.last) };
		replace(table, holding, part, mode, span->tag);
		range.first = part.last;
	}
	return 0;
}

bool lock_table_drop_span(struct lock_table *table, struct lock_span *span)
{
	struct lock_holding *holding = span->holding;
	remove_span(table, span);
	return !free_if_empty(holding);
}

void lock_table_drop(struct lock_table *table, struct lock_holding *holding)
{
	while (lock_table_drop_span(table, span_of(holding->spans)))
		;
}

static bool is_as_strong(void *mode, struct interval *node)
{
	return span_of(node)->mode >= *(enum lock_mode *)mode;
}

struct lock_span *lock_holding_span(const struct lock_holding *holding, struct range range, enum lock_mode mode)
{
	return span_of(interval_find(holding->spans, range, is_as_strong, &mode));
}

struct lock_span *lock_holding_first(const struct lock_holding *holding)
{
	return span_in(holding, 0, INT64_MAX);
}

struct lock_span *lock_span_next(const struct lock_span *span)
{
	int64_t last = span->in_holding.range.last;
	return last < INT64_MAX ? span_in(span->holding, last + 1, INT64_MAX) : NULL;
}

bool lock_holding_covers(const struct lock_holding *holding, struct range range, enum lock_mode mode)
{
	const struct lock_span *span = holding ? span_in(holding, range.first, range.first) : NULL;
	for (; span && span->mode >= mode; span = span_after(holding, span->in_holding.range))
		if (span->in_holding.range.last >= range.last)
			return true;
	return false;
}

struct lock lock_of_span(const struct lock_span *span)
{
	const struct lock_owner *owner = span->holding->owner;
	return (struct lock){
		.owner = owner->name.id,
		.range = span->in_holding.range,
		.class = owner->name.class,
		.mode = span->mode,
		.onehost = span->holding->onehost,
		.coherent = span->holding->coherent,
		.incarnation = span->holding->incarnation,
	};
}

struct lock lock_around_span(const struct lock_span *span)
{
	struct lock lock = lock_of_span(span);
	const struct lock_span *next;
	while ((next = span_before(span->holding, lock.range)) && next->mode == lock.mode)
		lock.range.first = next->in_holding.range.first;
	while ((next = span_after(span->holding, lock.range)) && next->mode == lock.mode)
		lock.range.last = next->in_holding.range.last;
	return lock;
}
