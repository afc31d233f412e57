/* How costs grow. The compiler counts the basic blocks that run, so a loaded machine changes nothing. */
#include "lockclient/session/session.h"
#include "tests/unit/allocation.h"
#include "tests/unit/authority_rig.h"
#include "tests/unit/unit.h"

#include <stdio.h>

enum { FEW = 100, MANY = 10000, ROUNDS = 50, MALLOC_HEADER_BYTES = sizeof(size_t) };

static uint64_t blocks;
static struct mount holder, visitor;

void __sanitizer_cov_trace_pc(void);

void __sanitizer_cov_trace_pc(void)
{
	blocks++;
}

/* A hundred times the size is twice the logarithm. */
static void assert_grows_by_at_most(double factor, uint64_t (*cost_at)(int size))
{
	uint64_t costs[2];
	for (int i = 0; i < 2; i++) {
		rig_setup(NULL);
		rig_join(&holder, 1);
		rig_join(&visitor, 2);
		costs[i] = cost_at(i ? MANY : FEW);
		rig_teardown(NULL);
	}
	assert_in_range(costs[1], 1, (uint64_t)(factor * (double)costs[0]));
}

/* Good until the next call. */
static const char *key_number(int number)
{
	static char key[32];
	(void)snprintf(key, sizeof key, "v:hl:%d", number);
	return key;
}

static struct op byte_lock(int key, uint64_t owner, int64_t byte, enum lock_mode mode, enum wait_style wait)
{
	struct op op = rig_lock(key_number(key), mode, wait);
	op.lock.owner = owner;
	op.lock.range = (struct range){ byte, byte };
	return op;
}

static void lock_and_unlock(struct mount *mount, struct op op)
{
	rig_send(mount, op);
	assert_true(rig_got(mount, EVENT_GRANTED));
	op.kind = OP_UNLOCK;
	rig_send(mount, op);
}

static int spread(int round, int size)
{
	return round * size / ROUNDS;
}

static uint64_t among_keys(int size)
{
	for (int i = 0; i < size; i++)
		rig_send(&holder, byte_lock(i, 1, 0, MODE_WRITE, WAIT_NONE));
	blocks = 0;
	for (int i = 0; i < ROUNDS; i++)
		lock_and_unlock(&holder, byte_lock(i, 2, 1, MODE_WRITE, WAIT_NONE));
	rig_wait(1000);
	return blocks;
}

static uint64_t among_ranges(int size)
{
	for (int i = 0; i < size; i++)
		rig_send(&holder, byte_lock(0, 1, 2 * i, MODE_WRITE, WAIT_NONE));
	blocks = 0;
	for (int i = 0; i < ROUNDS; i++)
		lock_and_unlock(i % 2 ? &holder : &visitor,
				byte_lock(0, 1, 2 * spread(i, size) + 1, MODE_WRITE, WAIT_NONE));
	return blocks;
}

static uint64_t among_readers(int size)
{
	for (int i = 0; i < size; i++)
		rig_send(&holder, byte_lock(0, 2 + i, 0, MODE_READ, WAIT_NONE));
	blocks = 0;
	for (int i = 0; i < ROUNDS; i++) {
		struct op op = byte_lock(0, 1, 0, MODE_READ, WAIT_NONE);
		lock_and_unlock(&holder, op);
		op.lock.mode = MODE_WRITE;
		rig_send(&visitor, op);
		assert_true(rig_got(&visitor, EVENT_CONFLICT));
	}
	return blocks;
}

static uint64_t asking_among_readers(int size)
{
	holder.request.features = ALL_FEATURES;
	for (int i = 0; i < size; i++)
		rig_send(&holder, byte_lock(0, 2 + i, 0, MODE_READ, WAIT_NONE));
	blocks = 0;
	for (int i = 0; i < ROUNDS; i++) {
		rig_park(&holder);
		rig_send(&visitor, byte_lock(0, 1, 0, MODE_WRITE, WAIT_NONE));
		rig_answer(&holder, key_number(0), false);
		rig_park(&visitor);
		assert_true(rig_got(&visitor, EVENT_CONFLICT));
	}
	return blocks;
}

static uint64_t handoffs_among_waiters(int size)
{
	for (int i = 0; i < size; i++)
		rig_send(&holder, byte_lock(0, i, 0, MODE_WRITE, WAIT_WAKE));
	blocks = 0;
	for (int i = 0; i < ROUNDS; i++) {
		struct op op = byte_lock(0, i, 0, MODE_NONE, WAIT_NONE);
		op.kind = OP_UNLOCK;
		rig_send(&holder, op);
		assert_true(rig_got(&holder, EVENT_GRANTED));
	}
	return blocks;
}

static uint64_t closing_beside_locks(int size)
{
	for (int i = 0; i < size; i++)
		rig_send(&holder, byte_lock(i, 1, 0, MODE_READ, WAIT_NONE));
	for (int i = 0; i < ROUNDS; i++)
		rig_send(&visitor, byte_lock(i, 1, 0, MODE_READ, WAIT_NONE));
	blocks = 0;
	rig_send(&visitor, (struct op){ .kind = OP_CLOSE });
	return blocks;
}

static void new_identity(void *context, uint64_t *ret_session, uint8_t ret_proof[PROOF_BYTES])
{
	*ret_session = 1;
}

static void call_locally(struct session *session, enum call_action action, int key, uint64_t owner, int64_t byte)
{
	struct lock_call call = {
		.action = action,
		.key = key_number(key),
		.lock = { .owner = owner, .range = { byte, byte }, .class = CLASS_FCNTL, .mode = MODE_WRITE },
		.handle = owner
	};
	assert_int_equal(session_submit(session, &call, 1), CALL_PENDING);
	assert_ptr_equal(session_next_finished(session), &call);
	assert_int_equal(call.result, 0);
}

static uint64_t in_a_mirror(int size)
{
	static const struct session_config config = { .local = true };
	struct session *session = session_new(&config, &(struct session_hooks){ .new_identity = new_identity }, 1);
	assert_non_null(session);
	for (int i = 0; i < size; i++) {
		call_locally(session, CALL_LOCK, i, 1, 0);
		call_locally(session, CALL_LOCK, 0, 1, 2 * i);
	}
	blocks = 0;
	for (int i = 0; i < ROUNDS; i++) {
		call_locally(session, CALL_LOCK, 0, 2, 2 * spread(i, size) + 1);
		call_locally(session, CALL_FLUSH, 0, 2, 0);
		call_locally(session, CALL_RELEASE, 0, 2, 0);
	}
	uint64_t cost = blocks;
	session_free(session);
	return cost;
}

static void requests_and_the_timer_ignore_other_keys(void **state)
{
	assert_grows_by_at_most(1.2, among_keys);
}

static void a_lock_costs_the_logarithm_of_its_files_ranges(void **state)
{
	assert_grows_by_at_most(2, among_ranges);
}

static void a_lock_costs_the_logarithm_of_its_files_readers(void **state)
{
	assert_grows_by_at_most(2, among_readers);
	assert_grows_by_at_most(2, asking_among_readers);
}

static void a_handoff_ignores_the_other_waiters(void **state)
{
	assert_grows_by_at_most(1.2, handoffs_among_waiters);
}

static void ending_a_session_costs_what_it_holds(void **state)
{
	assert_grows_by_at_most(1.2, closing_beside_locks);
}

static void a_close_costs_what_its_handle_holds(void **state)
{
	assert_grows_by_at_most(2, in_a_mirror);
}

/* With a key and a label of the size that a mount sends. */
static void a_locked_file_takes_the_server_under_380_bytes(void **state)
{
	rig_join(&holder, 1);
	long before = allocations.live_bytes + allocations.live * MALLOC_HEADER_BYTES;
	for (int i = 0; i < MANY; i++) {
		char key[64];
		(void)snprintf(key, sizeof key, "0123456789abcdef0123456789abcdef:hl:%d", 10000000 + i);
		struct op op = rig_lock(key, MODE_WRITE, WAIT_NONE);
		op.label = (struct lock_label){ .pid = 4242,
						.command = "sqlite3",
						.path = "/projects/data/file-10000000.db" };
		rig_send(&holder, op);
		assert_true(rig_got(&holder, EVENT_GRANTED));
	}
	long after = allocations.live_bytes + allocations.live * MALLOC_HEADER_BYTES;
	assert_in_range((after - before) / MANY, 1, 379);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(requests_and_the_timer_ignore_other_keys),
		cmocka_unit_test(a_lock_costs_the_logarithm_of_its_files_ranges),
		cmocka_unit_test(a_lock_costs_the_logarithm_of_its_files_readers),
		cmocka_unit_test(a_handoff_ignores_the_other_waiters),
		cmocka_unit_test(ending_a_session_costs_what_it_holds),
		cmocka_unit_test(a_close_costs_what_its_handle_holds),
		cmocka_unit_test_setup_teardown(a_locked_file_takes_the_server_under_380_bytes, rig_setup,
						rig_teardown),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
