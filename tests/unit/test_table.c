/* The lock table and its conflicts, against a model that keeps one entry for each owner and byte. */
#include "core/conflict.h"
#include "tests/unit/allocation.h"
#include "tests/unit/seeded.h"
#include "tests/unit/unit.h"

#include <errno.h>

/* Cells are single bytes at both ends of a file, and one that is all the rest. */
enum { FILES = 2, PARTIES = 2, OWNERS = 2, CLASSES = 3, CELLS = 48, WIDE_CELL = CELLS - 3 };
enum { HOLDERS = FILES * PARTIES * OWNERS * CLASSES, NOW = 100 };

static struct holder {
	struct lock_file *file;
	struct lock_party *party;
	uint64_t owner;
	enum lock_class class;
	bool onehost, closing;
	struct cell {
		enum lock_mode mode;
		uint32_t tag;
	} cells[CELLS];
} holders[HOLDERS];

#define FOR_EACH_HOLDER(each) for (struct holder * (each) = holders; (each) < holders + HOLDERS; (each)++)

static struct lock_table table;
static struct lock_file files[FILES];
static struct lock_party parties[PARTIES];
static uint64_t seed;

struct edit {
	enum { SET, RAISE, LOWER } kind;
	struct holder *holder;
	int first, last;
	enum lock_mode mode;
	uint32_t tag;
	bool onehost;
};

static struct range range_of(int first, int last)
{
	return (struct range){ first <= WIDE_CELL ? first : INT64_MAX - (CELLS - 1 - first),
			       last < WIDE_CELL ? last : INT64_MAX - (CELLS - 1 - last) };
}

static struct lock lock_of(const struct edit *edit)
{
	return (struct lock){
		.owner = edit->holder->owner,
		.range = range_of(edit->first, edit->last),
		.class = edit->holder->class,
		.mode = edit->mode,
		.onehost = edit->onehost,
	};
}

static struct lock_holding *holding_of(const struct holder *holder)
{
	return lock_holding_find(holder->file, holder->party,
				 &(struct lock){ .owner = holder->owner, .class = holder->class });
}

static bool holds_any(const struct holder *holder, int first, int last, enum lock_mode mode)
{
	for (int i = first; i <= last; i++)
		if (holder->cells[i].mode >= mode)
			return true;
	return false;
}

static void edit_model(const struct edit *edit)
{
	struct holder *holder = edit->holder;
	for (struct cell *cell = &holder->cells[edit->first]; cell <= &holder->cells[edit->last]; cell++) {
		if (edit->kind == SET || (edit->kind == RAISE && cell->mode < edit->mode))
			*cell = (struct cell){ edit->mode, edit->tag };
		else if (edit->kind == LOWER && cell->mode > edit->mode)
			*cell = (struct cell){ edit->mode, edit->mode ? cell->tag : 0 };
	}
	holder->onehost |= edit->onehost;
	if (!holds_any(holder, 0, CELLS - 1, MODE_READ))
		holder->onehost = holder->closing = false;
}

static int edit_table(const struct edit *edit)
{
	struct lock lock = lock_of(edit);
	struct lock_holding *holding = holding_of(edit->holder);
	if (edit->kind == SET)
		return lock_table_set(&table, edit->holder->file, edit->holder->party, &lock, edit->tag, NULL);
	if (edit->kind == RAISE)
		return lock_table_raise(&table, edit->holder->file, edit->holder->party, &lock);
	return holding ? lock_table_lower(&table, holding, lock.range, lock.mode) : 0;
}

static int run_end(const struct holder *holder, int cell, int step, bool by_tag)
{
	const struct cell *cells = holder->cells;
	while (cell + step >= 0 && cell + step < CELLS && cells[cell + step].mode == cells[cell].mode &&
	       (!by_tag || cells[cell + step].tag == cells[cell].tag))
		cell += step;
	return cell;
}

static void assert_range(struct range range, int first, int last)
{
	assert_int_equal(range.first, range_of(first, last).first);
	assert_int_equal(range.last, range_of(first, last).last);
}

/* The spans must be exactly the model's longest runs. Returns their number. */
static size_t check_holder(const struct holder *holder)
{
	const struct lock_holding *holding = holding_of(holder);
	const struct lock_span *span = holding ? lock_holding_span(holding, WHOLE_FILE, MODE_READ) : NULL;
	size_t count = 0;
	for (int first = 0, last; first < CELLS; first = last + 1) {
		last = run_end(holder, first, 1, true);
		if (!holder->cells[first].mode)
			continue;
		assert_non_null(span);
		assert_range(lock_of_span(span).range, first, last);
		assert_range(lock_around_span(span).range, run_end(holder, first, -1, false),
			     run_end(holder, last, 1, false));
		assert_int_equal(span->mode, holder->cells[first].mode);
		assert_int_equal(span->tag, holder->cells[first].tag);
		assert_true(!holding->only_tag || holding->only_tag == span->tag);
		span = lock_span_next(span);
		count++;
	}
	assert_null(span);
	assert_int_equal(holding != NULL, count != 0);
	return count;
}

static void check_table(void)
{
	size_t spans[PARTIES] = { 0 }, guards[FILES] = { 0 }, onehosts[FILES] = { 0 };
	FOR_EACH_HOLDER(holder) {
		size_t count = check_holder(holder);
		spans[holder->party - parties] += count;
		guards[holder->file - files] += count && holder->class == CLASS_NAME;
		onehosts[holder->file - files] += holder->onehost;
	}
	for (int i = 0; i < PARTIES; i++)
		assert_int_equal(parties[i].span_count, spans[i]);
	for (int i = 0; i < FILES; i++) {
		assert_int_equal(files[i].guard_count, guards[i]);
		assert_int_equal(files[i].onehost_count, onehosts[i]);
	}
}

static bool is_in_the_way(const struct holder *other, const struct edit *ask)
{
	const struct holder *asker = ask->holder;
	if (other == asker || other->file != asker->file || other->class == CLASS_NAME || asker->class == CLASS_NAME)
		return false;
	if (other->party != asker->party && (other->onehost || ask->onehost))
		return holds_any(other, 0, CELLS - 1, MODE_READ);
	return other->class == asker->class &&
	       holds_any(other, ask->first, ask->last, ask->mode == MODE_WRITE ? MODE_READ : MODE_WRITE);
}

static bool is_not_closing(void *context, const struct lock_holding *holding, struct range range)
{
	return holding->closing_until_ms <= NOW;
}

static void check_questions(const struct edit *ask)
{
	struct lock lock = lock_of(ask);
	struct conflict conflict = { 0 };
	enum conflict_kind kind =
		conflict_find(ask->holder->file, ask->holder->party, &lock, is_not_closing, NULL, &conflict);
	enum conflict_kind expected = CONFLICT_NONE;
	bool named = false;
	FOR_EACH_HOLDER(other) {
		if (!is_in_the_way(other, ask))
			continue;
		expected = other->closing && expected != CONFLICT_HELD ? CONFLICT_CLOSING : CONFLICT_HELD;
		named |= holding_of(other) == conflict.holding;
	}
	assert_int_equal(kind, expected);
	assert_true(!kind || (named && range_overlaps(conflict.lock.range, lock.range)));

	bool covered = true;
	for (int i = ask->first; i <= ask->last; i++)
		covered &= ask->holder->cells[i].mode >= ask->mode;
	assert_int_equal(lock_holding_covers(holding_of(ask->holder), lock.range, lock.mode), covered);
}

/* Short ranges on few holders break a file into many spans, which a long one then crosses. */
static struct edit random_edit(uint32_t busy_holders)
{
	struct edit edit = { .kind = SET, .holder = &holders[seeded_below(&seed, busy_holders)], .last = CELLS - 1 };
	edit.mode = 1 + seeded_below(&seed, 2);
	edit.onehost = seeded_below(&seed, 100) == 0;
	if (edit.holder->class == CLASS_FCNTL && seeded_below(&seed, 50)) {
		edit.first = (int)seeded_below(&seed, CELLS);
		edit.last = edit.first + (int)seeded_below(&seed, seeded_below(&seed, 12) ? 1 : CELLS - edit.first);
	}
	return edit;
}

/* A mount sets locks with tags, and the server raises them with none. */
static struct edit random_change(uint32_t busy_holders, bool tagged)
{
	struct edit edit = random_edit(busy_holders);
	if (seeded_below(&seed, 10) < 4) {
		edit.kind = LOWER;
		edit.mode = seeded_below(&seed, 3) == 0;
		edit.onehost = false;
	} else if (tagged) {
		edit.tag = 1 + seeded_below(&seed, 2);
	} else if (seeded_below(&seed, 2)) {
		edit.kind = RAISE;
		edit.onehost &= edit.mode == MODE_WRITE;
	}
	return edit;
}

static void edit_with_each_failure(const struct edit *edit)
{
	for (long spared = 0;; spared++) {
		lock_table_trim(&table);
		long live = allocations.live;
		allocations_fail_after(spared, spared % 2);
		int result = edit_table(edit);
		allocations_succeed();
		if (result == 0)
			return;
		assert_int_equal(result, -ENOMEM);
		lock_table_trim(&table);
		assert_int_equal(allocations.live, live);
		check_holder(edit->holder);
	}
}

static void drop_everything(void)
{
	FOR_EACH_HOLDER(holder)
		if (holding_of(holder))
			lock_table_drop(&table, holding_of(holder));
	lock_table_trim(&table);
	assert_int_equal(allocations.live, 0);
}

static void run_history(uint64_t number, bool failing)
{
	seed = number;
	for (unsigned i = 0; i < HOLDERS; i++)
		holders[i] = (struct holder){ .party = &parties[i % PARTIES],
					      .owner = i / PARTIES % OWNERS,
					      .file = &files[i / PARTIES / OWNERS % FILES],
					      .class = i / PARTIES / OWNERS / FILES };
	uint32_t busy_holders = 1 + seeded_below(&seed, number % 2 ? 3 : HOLDERS);
	for (int step = 0; step < 300; step++) {
		struct edit edit = random_change(busy_holders, number % 4 < 2);
		if (failing)
			edit_with_each_failure(&edit);
		else
			assert_int_equal(edit_table(&edit), 0);
		edit_model(&edit);
		if (holding_of(edit.holder)) {
			edit.holder->closing = seeded_below(&seed, 4) == 0;
			holding_of(edit.holder)->closing_until_ms = NOW + edit.holder->closing;
		}
		check_table();
		struct edit ask = random_edit(HOLDERS);
		check_questions(&ask);
	}
	drop_everything();
}

static void random_edits_agree_with_the_model(void **state)
{
	for (uint64_t number = 0; number < 100; number++)
		run_history(number, false);
}

static void an_edit_short_of_memory_changes_nothing(void **state)
{
	for (uint64_t number = 100; number < 130; number++)
		run_history(number, true);
}

static void set_byte(struct lock_file *file, int64_t byte, enum lock_mode mode, size_t *account)
{
	struct lock lock = { .owner = 1, .range = { byte, byte }, .class = CLASS_FCNTL, .mode = mode };
	assert_int_equal(lock_table_set(&table, file, &parties[0], &lock, 1, account), 0);
}

/* Each of these edits goes through many more spans than the table keeps spare. */
static void reserved_edits_need_no_memory(void **state)
{
	enum { EDITS = 30, SPANS = 100 };
	size_t account = 0;
	for (int64_t byte = 0; byte < 2 * EDITS * SPANS; byte += 2)
		set_byte(&files[0], byte, MODE_WRITE, &account);
	assert_int_equal(account, EDITS * SPANS);
	struct lock_holding *holding = LIST_FIRST(&files[0].holdings);
	assert_int_equal(lock_table_reserve(&table, EDITS), 0);
	allocations_fail_after(0, true);
	assert_int_equal(lock_table_lower(&table, holding, WHOLE_FILE, MODE_READ), 0);
	for (int64_t edit = 1; edit < EDITS; edit++)
		set_byte(&files[0], 2 * edit + 1, MODE_WRITE, &account);
	allocations_succeed();
	lock_table_drop(&table, holding);
	assert_int_equal(account, 0);
	lock_table_trim(&table);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(random_edits_agree_with_the_model),
		cmocka_unit_test(an_edit_short_of_memory_changes_nothing),
		cmocka_unit_test(reserved_edits_need_no_memory),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
