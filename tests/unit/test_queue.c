#include "core/conflict.h"
#include "core/queue.h"
#include "tests/unit/allocation.h"
#include "tests/unit/seeded.h"
#include "tests/unit/unit.h"

#include <errno.h>

enum { WAITS = 8 };

struct scene {
	struct lock_table table;
	struct lock_file file;
	struct lock_party parties[2];
	struct lock_queue queue;
	struct lock_wait waits[WAITS];
	unsigned granted, refused; /* one bit for each wait */
	unsigned offers;
};

static void fill(struct scene *scene, uint64_t seed)
{
	*scene = (struct scene){ 0 };
	bool mixed = seeded_below(&seed, 2);
	for (struct lock_wait *wait = scene->waits; wait < scene->waits + WAITS; wait++) {
		wait->party = &scene->parties[seeded_below(&seed, 2)];
		wait->lock = (struct lock){
			.owner = seeded_below(&seed, 6),
			.range = WHOLE_FILE,
			.class = CLASS_FCNTL,
			.mode = MODE_WRITE,
		};
		wait->lock.mode -= seeded_below(&seed, 3) == 0;
		wait->lock.incarnation = mixed ? (int32_t)seeded_below(&seed, 3) : 0;
		wait->since_ms = seeded_below(&seed, 5);
		wait->brief = mixed && seeded_below(&seed, 10) == 0;
		if (mixed && seeded_below(&seed, 10) == 0)
			wait->lock.class = CLASS_FLOCK;
		else if (seeded_below(&seed, 2))
			wait->lock.range.first = wait->lock.range.last = seeded_below(&seed, 3);
		assert_int_equal(lock_queue_add(&scene->queue, wait), 0);
	}
}

static void empty(struct scene *scene)
{
	while (scene->queue.waits)
		lock_queue_remove(&scene->queue, scene->queue.waits);
	while (!LIST_EMPTY(&scene->file.holdings))
		lock_table_drop(&scene->table, LIST_FIRST(&scene->file.holdings));
	lock_table_trim(&scene->table);
}

static bool judge(void *context, struct lock_wait *wait)
{
	struct scene *scene = context;
	struct conflict conflict;
	bool is_free = conflict_find(&scene->file, wait->party, &wait->lock, NULL, NULL, &conflict) == CONFLICT_NONE;
	scene->offers++;
	if (is_free)
		assert_int_equal(lock_table_raise(&scene->table, &scene->file, wait->party, &wait->lock), 0);
	if (is_free || wait->brief) {
		*(is_free ? &scene->granted : &scene->refused) |= 1U << (wait - scene->waits);
		lock_queue_remove(&scene->queue, wait);
	}
	return is_free;
}

static void waits_are_in_order_of_age_and_then_of_arrival(void **state)
{
	for (uint64_t seed = 0; seed < 200; seed++) {
		struct scene scene;
		fill(&scene, seed);
		size_t count = 1;
		for (const struct lock_wait *wait = scene.queue.waits; wait->next; wait = wait->next, count++)
			assert_true(wait->since_ms < wait->next->since_ms ||
				    (wait->since_ms == wait->next->since_ms && wait < wait->next));
		assert_int_equal(count, WAITS);
		empty(&scene);
	}
	assert_int_equal(allocations.live, 0);
}

static void stopping_early_answers_the_same_waits_as_a_full_pass(void **state)
{
	unsigned short_passes = 0;
	for (uint64_t seed = 0; seed < 5000; seed++) {
		struct scene quick, full;
		fill(&quick, seed);
		fill(&full, seed);
		lock_queue_serve(&quick.queue, judge, &quick);
		for (struct lock_wait *wait = full.queue.waits, *next; wait; wait = next) {
			next = wait->next;
			judge(&full, wait);
		}
		assert_int_equal(quick.granted, full.granted);
		assert_int_equal(quick.refused, full.refused);
		short_passes += quick.offers < full.offers;
		empty(&quick);
		empty(&full);
	}
	assert_true(short_passes > 100);
}

static bool is_free(struct scene *scene, unsigned party, uint64_t owner, int32_t incarnation)
{
	struct lock lock = {
		.owner = owner,
		.range = WHOLE_FILE,
		.class = CLASS_FCNTL,
		.mode = MODE_WRITE,
		.incarnation = incarnation,
	};
	struct conflict conflict;
	return conflict_find(&scene->file, &scene->parties[party], &lock, NULL, NULL, &conflict) == CONFLICT_NONE;
}

static void a_successor_is_free_only_in_the_holders_session(void **state)
{
	struct scene scene = { 0 };
	struct lock held = {
		.owner = 1, .range = WHOLE_FILE, .class = CLASS_FCNTL, .mode = MODE_WRITE, .incarnation = 7
	};
	assert_int_equal(lock_table_raise(&scene.table, &scene.file, &scene.parties[0], &held), 0);
	assert_true(is_free(&scene, 0, 2, 8));
	assert_false(is_free(&scene, 0, 2, 7));
	assert_false(is_free(&scene, 0, 2, 0));
	assert_false(is_free(&scene, 1, 2, 8));
	scene.parties[0].kernel = scene.parties[1].kernel = 1;
	assert_true(is_free(&scene, 1, 2, 8));
	assert_false(is_free(&scene, 1, 2, 7));
	scene.parties[1].kernel = 2;
	assert_false(is_free(&scene, 1, 2, 8));
	held.incarnation = 8;
	assert_int_equal(lock_table_raise(&scene.table, &scene.file, &scene.parties[0], &held), 0);
	assert_false(is_free(&scene, 0, 2, 7));
	assert_false(is_free(&scene, 0, 2, 8));
	empty(&scene);
}

static void a_wait_short_of_memory_is_not_queued(void **state)
{
	struct lock_party party = { 0 };
	struct lock_queue queue = { 0 };
	struct lock_wait wait = { .lock = { .owner = 1, .range = WHOLE_FILE, .class = CLASS_FCNTL, .mode = MODE_READ },
				  .party = &party };
	long spared = 0;
	for (;; spared++) {
		allocations_fail_after(spared, false);
		int result = lock_queue_add(&queue, &wait);
		allocations_succeed();
		if (result == 0)
			break;
		assert_int_equal(result, -ENOMEM);
		assert_null(queue.waits);
		assert_int_equal(allocations.live, 0);
	}
	assert_true(spared > 0);
	lock_queue_remove(&queue, &wait);
	assert_null(party.owners);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(waits_are_in_order_of_age_and_then_of_arrival),
		cmocka_unit_test(stopping_early_answers_the_same_waits_as_a_full_pass),
		cmocka_unit_test(a_successor_is_free_only_in_the_holders_session),
		cmocka_unit_test(a_wait_short_of_memory_is_not_queued),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
