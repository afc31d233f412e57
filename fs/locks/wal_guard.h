/* Keeps SQLite from losing commits when a host dies with the token of its `-shm` file.
 *
 *   one     appends a commit to the log, records it in the mapped header, and acknowledges it
 *   one     dies, and the header's page with it
 *   other   finds an older header that is valid, and writes over the commit
 *
 * SQLite rebuilds the index from the log if the header's checksum is wrong. So from when a host has both the token and
 * SQLite's write lock until its pages are back, the backing has random bytes in place of that checksum. Reads get the
 * true ones from here. No survivor, server or later mount has to know that the host has died.
 *
 * The bytes are random so that a second death cannot undo the first. They are spoilt no earlier than that, as a reader
 * that finds them so while another host is in a long write gives up with SQLITE_PROTOCOL.
 */
#pragma once

#include "fs/locks/locks.h"

enum { WAL_WRITE_LOCK = 120, WAL_CHECKSUM_START = 40, WAL_CHECKSUM_BYTES = 8 };

struct wal_guard {
	struct locks *locks; /* constant, like the next */
	struct node *node;
	atomic_llong epoch;    /* that of `fd`, or -1; changed under the mutex */
	atomic_bool has_token; /* cleared under the mutex */
	atomic_bool is_armed;  /* changed under the mutex */

	pthread_mutex_t mutex; /* held across the backing's calls for the checksum's bytes; guards the rest */
	int fd; /* a copy of a writer's, as the guard outlives its handle; -1 until the write lock is asked for */
	uint8_t hidden; /* a bit for each byte that is random on the backing */
	char checksum[WAL_CHECKSUM_BYTES];
};

void wal_guard_init(struct wal_guard *guard, struct locks *locks, struct node *node);
void wal_guard_done(struct wal_guard *guard);

bool is_wal_write_lock(const struct lock *lock);
/* The token has come, and the caches are refreshed. It does not block, and neither does the next. */
void wal_guard_begin(struct wal_guard *guard);
/* Whether wal_guard_arm must come before that lock's grant. */
bool wal_guard_is_due(const struct wal_guard *guard);

/* These return 0 or -errno, and may block. */
/* Before that lock is asked for. */
int wal_guard_note_writer(struct wal_guard *guard, struct handle *handle);
int wal_guard_arm(struct wal_guard *guard);
/* Before the token goes, once no request uses it. Only if all that was stored `is_published` is the checksum restored.
 */
int wal_guard_end(struct wal_guard *guard, bool is_published);

/* Around a read or a write of the backing, with the token. They do nothing unless it covers a byte of the checksum. */
struct wal_access {
	struct wal_guard *guard; /* NULL if there is nothing to end */
	char *copy;
};

/* `guard` may be NULL. */
struct wal_access wal_access_begin(struct wal_guard *guard, off_t offset, size_t size);
/* Puts the true bytes into what was read. */
void wal_access_reveal(const struct wal_access *access, char *data, off_t offset, size_t size);
/* Returns what to write in place of `data`, good until the end; or NULL if memory is short. */
const char *wal_access_hide(struct wal_access *access, const char *data, off_t offset, size_t size);
/* Those bytes have been cut off or punched out. */
void wal_access_forget(const struct wal_access *access, off_t offset, size_t size);
void wal_access_end(struct wal_access *access);
