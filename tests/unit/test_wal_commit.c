#include "fs/locks/wal_commit.h"
#include "tests/unit/unit.h"

enum { KERNEL_PAGE = 4096, FRAME_HEADER = 24, FRAMES = 2000 };

static const char plain_header[FRAME_HEADER] = { [3] = 9, [23] = 1 };
static const char commit_header[FRAME_HEADER] = { [3] = 9, [7] = 5, [23] = 1 };
static char page[4096];

static struct wal_commits log_with_pages_of(unsigned bytes)
{
	struct wal_commits commits = { 0 };
	const char header[WAL_HEADER_BYTES] = { 0x37, 0x7f, 0x06, (char)0x82, [10] = (char)(bytes >> 8) };
	wal_commits_read_header(&commits, header);
	return commits;
}

/* Cuts it as the kernel does. Returns whether its last piece ends a commit, which no earlier one may. */
static bool write_in_pieces(struct wal_commits *commits, const char *data, size_t size, off_t offset)
{
	size_t first = KERNEL_PAGE - offset % KERNEL_PAGE;
	if (first >= size)
		return wal_commits_ends_one(commits, data, size, offset);
	assert_false(wal_commits_ends_one(commits, data, first, offset));
	return wal_commits_ends_one(commits, data + first, size - first, offset + (off_t)first);
}

static void the_last_byte_of_each_commit_is_found_however_it_is_cut(void **state)
{
	for (size_t i = 0; i < sizeof page; i++)
		page[i] = 1;
	for (unsigned bytes = 512; bytes <= sizeof page; bytes *= 2) {
		struct wal_commits commits = log_with_pages_of(bytes);
		for (off_t index = 0; index < FRAMES; index++) {
			off_t frame = WAL_HEADER_BYTES + index * (FRAME_HEADER + bytes);
			bool is_commit = index % 3 != 1;
			const char *header = is_commit ? commit_header : plain_header;
			assert_false(write_in_pieces(&commits, header, FRAME_HEADER, frame));
			assert_int_equal(write_in_pieces(&commits, page, bytes, frame + FRAME_HEADER), is_commit);
			/* As when the checksums are written again. */
			assert_int_equal(write_in_pieces(&commits, header, FRAME_HEADER, frame), is_commit);
		}
	}
}

static void any_write_may_end_one_if_the_header_is_not_a_logs(void **state)
{
	struct wal_commits commits = { 0 };
	wal_commits_read_header(&commits, (const char[WAL_HEADER_BYTES]){ [10] = 0x10 });
	assert_true(wal_commits_ends_one(&commits, plain_header, FRAME_HEADER, WAL_HEADER_BYTES));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_last_byte_of_each_commit_is_found_however_it_is_cut),
		cmocka_unit_test(any_write_may_end_one_if_the_header_is_not_a_logs),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
