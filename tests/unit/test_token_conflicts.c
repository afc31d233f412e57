/* Which locks a token and a coherent lock keep out. */
#include "core/conflict.h"
#include "tests/unit/unit.h"

enum kind { PLAIN, ONEHOST, COHERENT, TOKEN, GUARD, KINDS };

static struct lock_table table;
static struct lock_file file;
static struct lock_party holder = { .id = 1 }, visitor = { .id = 2 };

/* Those of programs are read locks, which would not conflict by themselves. */
static struct lock lock_of(enum kind kind, uint64_t owner)
{
	return (struct lock){
		.owner = owner,
		.range = WHOLE_FILE,
		.class = kind == TOKEN	 ? CLASS_TOKEN
			 : kind == GUARD ? CLASS_NAME
					 : CLASS_FCNTL,
		.mode = kind >= TOKEN ? MODE_WRITE : MODE_READ,
		.onehost = kind != PLAIN && kind != GUARD,
		.coherent = kind == COHERENT || kind == TOKEN,
	};
}

static void hold(struct lock lock)
{
	assert_int_equal(lock_table_set(&table, &file, &holder, &lock, 0, NULL), 0);
}

static void drop_all(void)
{
	while (!LIST_EMPTY(&file.holdings))
		lock_table_drop(&table, LIST_FIRST(&file.holdings));
	lock_table_trim(&table);
}

static bool is_kept_out(const struct lock_party *party, struct lock lock)
{
	struct conflict conflict;
	return conflict_find(&file, party, &lock, NULL, NULL, &conflict) != CONFLICT_NONE;
}

static void only_hosts_that_use_the_token_share_the_file(void **state)
{
	static const bool conflicts[KINDS][KINDS] = {
		[PLAIN] = { [ONEHOST] = true, [COHERENT] = true, [TOKEN] = true },
		[ONEHOST] = { [PLAIN] = true, [ONEHOST] = true, [COHERENT] = true, [TOKEN] = true },
		[COHERENT] = { [PLAIN] = true, [ONEHOST] = true },
		[TOKEN] = { [PLAIN] = true, [ONEHOST] = true, [TOKEN] = true },
	};
	for (enum kind held = 0; held < KINDS; held++) {
		hold(lock_of(held, 1));
		for (enum kind wanted = 0; wanted < KINDS; wanted++)
			if (is_kept_out(&visitor, lock_of(wanted, 1)) != conflicts[held][wanted])
				fail_msg("kind %u is misjudged beside kind %u", wanted, held);
		drop_all();
	}
}

static void within_a_host_a_token_meets_only_another_token(void **state)
{
	for (enum kind held = 0; held < KINDS; held++) {
		hold(lock_of(held, 1));
		for (enum kind wanted = 0; wanted < KINDS; wanted++) {
			assert_int_equal(is_kept_out(&holder, lock_of(wanted, 2)), held == TOKEN && wanted == TOKEN);
			assert_false(is_kept_out(&holder, lock_of(wanted, 1)));
		}
		drop_all();
	}
}

static void a_removed_file_and_its_successor_have_a_token_each(void **state)
{
	struct lock removed = lock_of(TOKEN, 1), successor = lock_of(TOKEN, 2);
	removed.incarnation = 1;
	successor.incarnation = 2;
	hold(removed);
	assert_false(is_kept_out(&holder, successor));
	assert_true(is_kept_out(&visitor, successor));
	drop_all();
}

static void coherent_locks_conflict_by_range_and_are_reported_so(void **state)
{
	struct lock held = lock_of(COHERENT, 1), wanted = held;
	held.range = (struct range){ 120, 120 };
	held.mode = MODE_WRITE;
	hold(held);
	struct conflict conflict;
	assert_int_equal(conflict_find(&file, &visitor, &wanted, NULL, NULL, &conflict), CONFLICT_HELD);
	assert_int_equal(conflict.lock.range.first, 120);
	assert_int_equal(conflict.lock.range.last, 120);
	assert_false(conflict.lock.onehost || conflict.lock.coherent);
	wanted.range.first = 121;
	assert_false(is_kept_out(&visitor, wanted));
	drop_all();
}

static void an_owner_is_coherent_only_if_all_its_locks_were(void **state)
{
	for (int is_first = 0; is_first < 2; is_first++) {
		hold(lock_of(is_first ? COHERENT : ONEHOST, 1));
		struct lock second = lock_of(is_first ? ONEHOST : COHERENT, 1);
		second.range.last = 0;
		hold(second);
		assert_true(is_kept_out(&visitor, lock_of(TOKEN, 1)));
		drop_all();
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_hosts_that_use_the_token_share_the_file),
		cmocka_unit_test(within_a_host_a_token_meets_only_another_token),
		cmocka_unit_test(a_removed_file_and_its_successor_have_a_token_each),
		cmocka_unit_test(coherent_locks_conflict_by_range_and_are_reported_so),
		cmocka_unit_test(an_owner_is_coherent_only_if_all_its_locks_were),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
