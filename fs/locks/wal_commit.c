#include "fs/locks/wal_commit.h"

#include <endian.h>
#include <stdint.h>
#include <string.h>

/* A frame is a header and then a page. The header of a commit's last frame has the size of the database, where others
 * have 0. */
enum {
	WAL_MAGIC = 0x377f0682, /* its lowest bit is a flag */
	SMALLEST_PAGE = 512,
	LARGEST_PAGE = 65536,
	FRAME_HEADER_BYTES = 24,
	DATABASE_SIZE_START = 4,
	DATABASE_SIZE_END = 8,
};

void wal_commits_read_header(struct wal_commits *commits, const char header[WAL_HEADER_BYTES])
{
	struct {
		uint32_t magic, version, page_bytes;
	} start;
	memcpy(&start, header, sizeof start);
	uint32_t page_bytes = be32toh(start.page_bytes);
	if ((be32toh(start.magic) & ~1U) == WAL_MAGIC && page_bytes >= SMALLEST_PAGE && page_bytes <= LARGEST_PAGE)
		commits->frame_bytes = FRAME_HEADER_BYTES + page_bytes;
}

static bool marks_as_commit(const char *data, size_t size, off_t offset, off_t frame)
{
	for (off_t at = frame + DATABASE_SIZE_START; at < frame + DATABASE_SIZE_END; at++)
		if (at >= offset && (size_t)(at - offset) < size && data[at - offset] != 0)
			return true;
	return false;
}

/* A transaction that has overwritten one of its frames ends by writing the commit's header again, with its checksum. */
bool wal_commits_ends_one(struct wal_commits *commits, const char *data, size_t size, off_t offset)
{
	off_t frame_bytes = commits->frame_bytes;
	if (!frame_bytes || offset < WAL_HEADER_BYTES || offset > INT64_MAX / 2)
		return true;
	off_t end = offset + (off_t)size;
	bool ends_one = false;
	for (off_t frame = offset - (offset - WAL_HEADER_BYTES) % frame_bytes; frame < end; frame += frame_bytes) {
		if (marks_as_commit(data, size, offset, frame))
			commits->last_begun = frame;
		if (frame != commits->last_begun)
			continue;
		if (end >= frame + frame_bytes)
			commits->last_finished = frame;
		bool header_is_whole = end == frame + FRAME_HEADER_BYTES;
		ends_one |= frame == commits->last_finished && (header_is_whole || end >= frame + frame_bytes);
	}
	return ends_one;
}
