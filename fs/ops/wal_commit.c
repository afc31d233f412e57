#include "fs/ops/wal_commit.h"

#include <string.h>

/* A frame is a header and then a page, each written by itself. The header of a commit's last frame has the size of the
 * database, where others have 0. */
enum { FRAME_HEADER_BYTES = 24, DATABASE_SIZE_START = 4, DATABASE_SIZE_BYTES = 4 };

static bool is_commit_header(const struct small_write *write)
{
	static const char zeros[DATABASE_SIZE_BYTES];
	return write->size == FRAME_HEADER_BYTES && memcmp(write->data + DATABASE_SIZE_START, zeros, sizeof zeros) != 0;
}

/* A transaction that has overwritten one of its frames ends by writing that header again, with its checksum. */
bool wal_commit_ends_with(const struct small_write *write)
{
	struct handle_locks *own = handle_locks_of(write->handle);
	if (own->sharing != SHARING_WAL_LOG)
		return false;
	if (!is_commit_header(write))
		return write->offset == own->commit_page_offset;
	off_t page_offset = write->offset + FRAME_HEADER_BYTES;
	return atomic_exchange(&own->commit_page_offset, page_offset) == page_offset;
}
