#include "fs/locks/wal_guard.h"

#include "fs/backing/descriptor.h"
#include "fs/locks/fence.h"
#include "fs/locks/internal.h"
#include "fs/tree/successor.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <unistd.h>

void wal_guard_init(struct wal_guard *guard, struct locks *locks, struct node *node)
{
	*guard = (struct wal_guard){
		.locks = locks, .node = node, .epoch = -1, .mutex = PTHREAD_MUTEX_INITIALIZER, .fd = -1
	};
}

void wal_guard_done(struct wal_guard *guard)
{
	descriptor_done(&guard->fd);
}

bool is_wal_write_lock(const struct lock *lock)
{
	return lock->class == CLASS_FCNTL && lock->mode == MODE_WRITE && lock->range.first == WAL_WRITE_LOCK &&
	       lock->range.last == WAL_WRITE_LOCK;
}

/* Needs the mutex. */
static int replace_descriptor(struct wal_guard *guard, const struct handle *handle)
{
	int fd = fcntl(handle->fd, F_DUPFD_CLOEXEC, 0);
	if (fd < 0)
		return -errno;
	descriptor_done(&guard->fd);
	guard->fd = fd;
	guard->epoch = handle->epoch;
	return 0;
}

/* A backing that has been mounted again has left the earlier descriptor dead. A live one must not be closed, even by
 * the loser of a race: on sshfs that would hide its handle's writes from a publish. */
int wal_guard_note_writer(struct wal_guard *guard, struct handle *handle)
{
	bool can_update = (handle->flags & (O_ACCMODE | O_APPEND)) == O_RDWR;
	if (!can_update || guard->epoch >= handle->epoch)
		return 0;
	pthread_mutex_lock(&guard->mutex);
	int r = guard->epoch >= handle->epoch ? 0 : replace_descriptor(guard, handle);
	pthread_mutex_unlock(&guard->mutex);
	return r;
}

void wal_guard_begin(struct wal_guard *guard)
{
	guard->has_token = true;
}

bool wal_guard_is_due(const struct wal_guard *guard)
{
	return guard->epoch >= 0 && guard->has_token && !guard->is_armed;
}

/* The functions down to wal_guard_arm need the mutex. */

/* Returns a count or -errno. */
static ssize_t read_checksum(struct wal_guard *guard, bool refreshes, char ret_bytes[WAL_CHECKSUM_BYTES])
{
	const struct policy *policy = guard->locks->cache->setup.policy;
	AUTO_TURN(turn);
	successor_take_turn(guard->locks->tree, &turn, guard->node, guard->node);
	int r = refreshes ? policy->refresh_file(policy, guard->fd) : 0;
	return r < 0 ? r : policy->read(guard->fd, ret_bytes, WAL_CHECKSUM_BYTES, WAL_CHECKSUM_START);
}

/* The descriptor is a copy of a program's, so on sshfs a publish could return too soon:
 *
 *   guard     writes the checksum, which sshfs sends in the background
 *   fsync     takes sshfs's list of writes in flight, and waits for them
 *   publish   finds the list empty, and the token goes
 *
 * A read queues behind the write instead, and shows whether it has failed. */
static int read_back(struct wal_guard *guard, const char *bytes, size_t first, size_t end)
{
	char found[WAL_CHECKSUM_BYTES];
	ssize_t count = read_checksum(guard, false, found);
	bool may_have_sent_nothing = count >= 0 && (size_t)count < end; /* a read ends at the kernel's cached size */
	if (may_have_sent_nothing)
		count = read_checksum(guard, true, found);
	if (count < 0)
		return (int)count;
	for (size_t i = first; i < end && i < (size_t)count; i++)
		if (found[i] != bytes[i])
			return -EIO;
	return 0;
}

static int write_and_publish(struct wal_guard *guard, const char *bytes, size_t first, size_t end)
{
	const struct policy *policy = guard->locks->cache->setup.policy;
	if (first == end)
		return 0;
	int r = fence_check_writeback(guard->locks, guard->node);
	if (r < 0)
		return r;
	ssize_t count = pwrite(guard->fd, bytes + first, end - first, WAL_CHECKSUM_START + (off_t)first);
	if (count != (ssize_t)(end - first))
		return count < 0 ? -errno : -EIO;
	if (policy->fsync_hides_writes)
		return read_back(guard, bytes, first, end);
	return policy->publish ? policy->publish(guard->fd) : 0;
}

/* A file that is too short to have a header needs nothing until one is written. */
static int hide(struct wal_guard *guard)
{
	char found[WAL_CHECKSUM_BYTES];
	ssize_t count = read_checksum(guard, true, found);
	if (count < 0)
		return (int)count;
	/* A write that failed on an earlier try may have landed all the same. */
	for (ssize_t i = 0; i < count; i++)
		if (!(guard->hidden & 1U << i))
			guard->checksum[i] = found[i];
	guard->hidden |= (1U << count) - 1;
	randombytes_buf(found, sizeof found);
	return write_and_publish(guard, found, 0, count);
}

static int restore(struct wal_guard *guard)
{
	for (size_t first = 0, end = 0; end < WAL_CHECKSUM_BYTES; first = ++end) {
		while (end < WAL_CHECKSUM_BYTES && guard->hidden & 1U << end)
			end++;
		int r = write_and_publish(guard, guard->checksum, first, end);
		if (r < 0)
			return r;
	}
	return 0;
}

int wal_guard_arm(struct wal_guard *guard)
{
	int r = 0;
	pthread_mutex_lock(&guard->mutex);
	if (wal_guard_is_due(guard)) {
		r = hide(guard);
		guard->is_armed = r == 0;
	}
	pthread_mutex_unlock(&guard->mutex);
	return r;
}

int wal_guard_end(struct wal_guard *guard, bool is_published)
{
	pthread_mutex_lock(&guard->mutex);
	int r = is_published ? restore(guard) : 0;
	guard->has_token = false;
	guard->is_armed = false;
	guard->hidden = 0;
	pthread_mutex_unlock(&guard->mutex);
	return r;
}

static bool covers(off_t offset, size_t size, off_t byte)
{
	return offset <= byte && (size_t)(byte - offset) < size;
}

struct wal_access wal_access_begin(struct wal_guard *guard, off_t offset, size_t size)
{
	bool ends_too_soon = offset <= WAL_CHECKSUM_START && !covers(offset, size, WAL_CHECKSUM_START);
	if (!guard || ends_too_soon || offset >= WAL_CHECKSUM_START + WAL_CHECKSUM_BYTES)
		return (struct wal_access){ 0 };
	pthread_mutex_lock(&guard->mutex);
	return (struct wal_access){ .guard = guard };
}

void wal_access_reveal(const struct wal_access *access, char *data, off_t offset, size_t size)
{
	const struct wal_guard *guard = access->guard;
	for (off_t i = 0; guard && i < WAL_CHECKSUM_BYTES; i++)
		if (guard->hidden & 1U << i && covers(offset, size, WAL_CHECKSUM_START + i))
			data[WAL_CHECKSUM_START + i - offset] = guard->checksum[i];
}

const char *wal_access_hide(struct wal_access *access, const char *data, off_t offset, size_t size)
{
	struct wal_guard *guard = access->guard;
	assert(!access->copy);
	if (!guard || !(guard->is_armed || guard->hidden))
		return data;
	access->copy = malloc(size);
	if (!access->copy)
		return NULL;
	memcpy(access->copy, data, size);
	char noise[WAL_CHECKSUM_BYTES];
	randombytes_buf(noise, sizeof noise);
	for (off_t i = 0; i < WAL_CHECKSUM_BYTES; i++) {
		if (!covers(offset, size, WAL_CHECKSUM_START + i))
			continue;
		guard->checksum[i] = data[WAL_CHECKSUM_START + i - offset];
		guard->hidden |= 1U << i;
		access->copy[WAL_CHECKSUM_START + i - offset] = noise[i];
	}
	return access->copy;
}

void wal_access_forget(const struct wal_access *access, off_t offset, size_t size)
{
	for (off_t i = 0; access->guard && i < WAL_CHECKSUM_BYTES; i++)
		if (covers(offset, size, WAL_CHECKSUM_START + i))
			access->guard->hidden &= ~(1U << i);
}

void wal_access_end(struct wal_access *access)
{
	if (access->guard)
		pthread_mutex_unlock(&access->guard->mutex);
	free(access->copy);
	*access = (struct wal_access){ 0 };
}
