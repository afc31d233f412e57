/* Finds the write that ends a commit in an SQLite log. It must not wait in the daemon with the gathered ones:
 *
 *   write    is gathered, and answered
 *   daemon   dies
 *   unlock   would have sent it, and fails; SQLite ignores that, and reports the commit
 *
 * The kernel cuts a write at the edges of its pages, so a write is judged by its place in the log, and not by its size.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>

enum { WAL_HEADER_BYTES = 32 };

/* Of one handle; zero at first. The kernel sends it one write at a time, but to any worker. */
struct wal_commits {
	_Atomic off_t frame_bytes;   /* 0 until the log's header has been seen */
	_Atomic off_t last_begun;    /* where the last frame starts that was marked as a commit */
	_Atomic off_t last_finished; /* and the last such frame that was written to its end */
};

/* Takes the size of a page from the start of the file, if that is a log's. */
void wal_commits_read_header(struct wal_commits *commits, const char header[WAL_HEADER_BYTES]);
/* For each write, in order. With no header, any write may end a commit. */
bool wal_commits_ends_one(struct wal_commits *commits, const char *data, size_t size, off_t offset);
