/* What the backing holds in place of a WAL index's checksum, and what programs see of it. */
#include "fs/locks/fence.h"
#include "fs/locks/internal.h"
#include "fs/locks/wal_guard.h"
#include "tests/unit/layers_rig.h"

enum { START = WAL_CHECKSUM_START, BYTES = WAL_CHECKSUM_BYTES, END = START + BYTES, HEADER_BYTES = 52 };

static const char header[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

static struct locks locks;
static struct wal_guard guard;
static struct handle *writer;
static int fence_result, publish_result;

int fence_check_writeback(struct locks *unused, struct node *node)
{
	return fence_result;
}

static int publish(int fd)
{
	return publish_result;
}

static int setup(void **state)
{
	rig_start(INODE_KEYS);
	rig.policy.publish = publish;
	fence_result = publish_result = 0;
	locks = (struct locks){ .config = &rig.config, .tree = &rig.tree, .cache = &rig.cache };
	rig_write("db-shm", header);
	writer = rig_open(rig_look_up(rig.tree.root, "db-shm"), O_RDWR);
	wal_guard_init(&guard, &locks, writer->node);
	return 0;
}

static int teardown(void **state)
{
	wal_guard_done(&guard);
	rig_stop();
	return 0;
}

static int arm(void)
{
	wal_guard_note_writer(&guard, writer);
	wal_guard_begin(&guard);
	return wal_guard_arm(&guard);
}

/* Whether the backing has that checksum. The rest must be as expected in any case. */
static bool backing_has(const char *expected)
{
	char found[HEADER_BYTES];
	assert_int_equal(pread(writer->fd, found, sizeof found, 0), sizeof found);
	assert_memory_equal(found, expected, START);
	assert_memory_equal(found + END, expected + END, HEADER_BYTES - END);
	return memcmp(found + START, expected + START, BYTES) == 0;
}

static void assert_every_read_sees(const char *expected)
{
	for (off_t offset = START - 2; offset <= END; offset++) {
		for (size_t size = 0; offset + size <= HEADER_BYTES; size++) {
			char found[HEADER_BYTES];
			struct wal_access access = wal_access_begin(&guard, offset, size);
			assert_int_equal(pread(writer->fd, found, size, offset), size);
			wal_access_reveal(&access, found, offset, size);
			wal_access_end(&access);
			assert_memory_equal(found, expected + offset, size);
		}
	}
}

static void write_part(const char *file, off_t offset, size_t size)
{
	struct wal_access access = wal_access_begin(&guard, offset, size);
	const char *data = wal_access_hide(&access, file + offset, offset, size);
	assert_non_null(data);
	assert_int_equal(pwrite(writer->fd, data, size, offset), size);
	wal_access_end(&access);
}

static void it_is_due_only_with_the_token_and_a_writer(void **state)
{
	wal_guard_begin(&guard);
	wal_guard_note_writer(&guard, rig_open(writer->node, O_RDONLY));
	wal_guard_note_writer(&guard, rig_open(writer->node, O_RDWR | O_APPEND));
	assert_false(wal_guard_is_due(&guard));
	wal_guard_note_writer(&guard, writer);
	assert_true(wal_guard_is_due(&guard));
	assert_int_equal(wal_guard_end(&guard, true), 0);
	assert_int_equal(wal_guard_arm(&guard), 0);
	assert_true(backing_has(header));
}

static void the_checksum_is_spoilt_until_the_pages_are_back(void **state)
{
	assert_int_equal(arm(), 0);
	assert_false(wal_guard_is_due(&guard));
	assert_false(backing_has(header));
	assert_every_read_sees(header);
	assert_int_equal(wal_guard_end(&guard, true), 0);
	assert_true(backing_has(header));
}

static void it_stays_spoilt_if_stores_were_lost(void **state)
{
	assert_int_equal(arm(), 0);
	assert_int_equal(wal_guard_end(&guard, false), 0);
	assert_int_equal(arm(), 0);
	assert_int_equal(wal_guard_end(&guard, true), 0);
	assert_false(backing_has(header));
}

static void a_write_of_any_part_is_hidden_and_then_restored(void **state)
{
	char file[HEADER_BYTES];
	memcpy(file, header, sizeof file);
	char fill = 0;
	for (off_t offset = START - 1; offset <= END; offset++) {
		for (size_t size = 1; offset + size <= END + 1; size++) {
			assert_int_equal(arm(), 0);
			memset(file + offset, ++fill, size);
			write_part(file, offset, size);
			assert_false(backing_has(file));
			assert_every_read_sees(file);
			assert_int_equal(wal_guard_end(&guard, true), 0);
			assert_true(backing_has(file));
		}
	}
}

static void a_header_that_is_written_after_arming_is_hidden_too(void **state)
{
	assert_int_equal(ftruncate(writer->fd, 0), 0);
	assert_int_equal(arm(), 0);
	assert_int_equal(lseek(writer->fd, 0, SEEK_END), 0);
	write_part(header, 0, HEADER_BYTES);
	assert_false(backing_has(header));
	assert_int_equal(wal_guard_end(&guard, true), 0);
	assert_true(backing_has(header));
}

static void bytes_that_were_cut_off_are_not_restored(void **state)
{
	assert_int_equal(arm(), 0);
	struct wal_access access = wal_access_begin(&guard, START + 3, INT64_MAX - END);
	assert_int_equal(ftruncate(writer->fd, START + 3), 0);
	wal_access_forget(&access, START + 3, INT64_MAX - END);
	wal_access_end(&access);
	assert_int_equal(wal_guard_end(&guard, true), 0);
	char found[HEADER_BYTES];
	assert_int_equal(pread(writer->fd, found, sizeof found, 0), START + 3);
	assert_memory_equal(found, header, START + 3);
}

static void a_failed_publish_does_not_lose_the_checksum(void **state)
{
	publish_result = -EIO;
	assert_int_equal(arm(), -EIO);
	assert_true(wal_guard_is_due(&guard));
	assert_every_read_sees(header);
	publish_result = 0;
	assert_int_equal(wal_guard_arm(&guard), 0);
	assert_int_equal(wal_guard_end(&guard, true), 0);
	assert_true(backing_has(header));
}

static void a_fenced_host_neither_spoils_nor_restores(void **state)
{
	fence_result = -EIO;
	assert_int_equal(arm(), -EIO);
	assert_true(backing_has(header));
	fence_result = 0;
	assert_int_equal(arm(), 0);
	fence_result = -EIO;
	assert_int_equal(wal_guard_end(&guard, true), -EIO);
	assert_false(backing_has(header));
}

static void a_write_with_no_room_for_its_copy_changes_nothing(void **state)
{
	static const char zeros[HEADER_BYTES];
	assert_int_equal(arm(), 0);
	struct wal_access access = wal_access_begin(&guard, 0, sizeof zeros);
	allocations_fail_after(0, false);
	assert_null(wal_access_hide(&access, zeros, 0, sizeof zeros));
	wal_access_end(&access);
	assert_every_read_sees(header);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(it_is_due_only_with_the_token_and_a_writer, setup, teardown),
		cmocka_unit_test_setup_teardown(the_checksum_is_spoilt_until_the_pages_are_back, setup, teardown),
		cmocka_unit_test_setup_teardown(it_stays_spoilt_if_stores_were_lost, setup, teardown),
		cmocka_unit_test_setup_teardown(a_write_of_any_part_is_hidden_and_then_restored, setup, teardown),
		cmocka_unit_test_setup_teardown(a_header_that_is_written_after_arming_is_hidden_too, setup, teardown),
		cmocka_unit_test_setup_teardown(bytes_that_were_cut_off_are_not_restored, setup, teardown),
		cmocka_unit_test_setup_teardown(a_failed_publish_does_not_lose_the_checksum, setup, teardown),
		cmocka_unit_test_setup_teardown(a_fenced_host_neither_spoils_nor_restores, setup, teardown),
		cmocka_unit_test_setup_teardown(a_write_with_no_room_for_its_copy_changes_nothing, setup, teardown),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
