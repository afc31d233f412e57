#include "fs/locks/onehost.h"

#include "fs/cache/gather.h"
#include "fs/locks/holders.h"
#include "fs/locks/keys.h"
#include "fs/locks/numbering.h"
#include "fs/locks/request.h"
#include "fs/locks/sharing.h"
#include "fs/tree/successor.h"
#include "support/log.h"

#include <errno.h>
#include <fcntl.h>

/* Another than the handle's own flock, which has its id. */
#define CLAIM_OWNER_BIT (UINT64_C(1) << 62)

/* The start of a TDB file, in the byte order of its host. */
struct tdb_header {
	char magic[32];
	uint32_t version, hash_size, feature_magic, recovery_start, sequence, hashes[2], features;
};

enum { TDB_FEATURE_MAGIC = 0xbad1a52, TDB_FEATURE_MUTEX = 1 };

/* A shared onehost flock keeps other hosts off the file, and goes with the handle's last descriptor or mapping. */
static int claim(struct locks *locks, fuse_req_t request, struct handle *handle, bool needs_refresh)
{
	struct lock_call call = {
		.action = CALL_LOCK,
		.lock = { .owner = handle->id | CLAIM_OWNER_BIT,
			  .range = WHOLE_FILE,
			  .class = CLASS_FLOCK,
			  .mode = MODE_READ,
			  .onehost = true },
		.pid = process_of_thread(fuse_req_ctx(request)->pid),
		.blocking = true,
	};
	numbering_learn(locks->config, handle->node, handle->fd);
	if (holder_note_locker(locks, handle, call.pid, call.lock.owner) < 0)
		return -ENOLCK;
	return lock_request_await(locks, request, handle, &call, needs_refresh);
}

static bool can_share_memory(const struct locks *locks, const struct handle *handle)
{
	return !locks->config->session.local && (handle->flags & O_ACCMODE) == O_RDWR;
}

/* A create has its directory locked, which a refresh could wait for. Its file is empty, and has nothing cached. */
int onehost_after_open(struct locks *locks, fuse_req_t request, struct handle *handle, bool is_created)
{
	if (!can_share_memory(locks, handle))
		return 0;
	enum sharing sharing;
	int r = sharing_of_node(locks, handle->node, &sharing);
	if (r < 0 || sharing != SHARING_BERKELEY_REGION)
		return r;
	return claim(locks, request, handle, !is_created);
}

/* Returns 1, 0 or -errno. */
static int is_tdb_with_mutexes(struct cache *cache, struct handle *handle)
{
	static const char magic[] = "TDB file\n";
	const struct policy *policy = cache->setup.policy;
	struct tdb_header header;
	if (handle->node->kernel_size >= 0 && handle->node->kernel_size < (off_t)sizeof header)
		return 0;
	gather_send_file(cache, handle->node);
	AUTO_TURN(turn);
	successor_take_turn(cache->setup.tree, &turn, handle->node, handle->node);
	ssize_t count = policy->read(handle->fd, (char *)&header, sizeof header, 0);
	if (count < (ssize_t)sizeof header)
		return count < 0 ? (int)count : 0;
	return memcmp(header.magic, magic, sizeof magic) == 0 && header.feature_magic == TDB_FEATURE_MAGIC &&
	       header.features & TDB_FEATURE_MUTEX;
}

/* TDB has the first byte locked while it opens or creates a database, of any name. So as it unlocks, the header is
 * there and was read afresh, and every other host has yet to get that byte. */
static int claim_if_tdb(struct locks *locks, fuse_req_t request, struct handle *handle)
{
	struct handle_locks *own = handle_locks_of(handle);
	if (!own->has_asked_for_first_byte || own->has_checked_header)
		return 0;
	/* If the file cannot be read, no TDB has been opened either. */
	int r = is_tdb_with_mutexes(locks->cache, handle) > 0 ? claim(locks, request, handle, true) : 0;
	own->has_checked_header = r == 0;
	return r;
}

/* LMDB tries for a write lock on the first byte, and whoever gets it sets the table up. The rest wait for a read lock
 * there, which each keeps. So it is enough that theirs is a onehost lock. */
static int mark_if_lmdb(struct locks *locks, struct handle *handle, struct lock_call *call)
{
	if (!call->blocking || !handle_locks_of(handle)->has_asked_for_first_byte)
		return 0;
	enum sharing sharing;
	if (sharing_of_node(locks, handle->node, &sharing) < 0)
		return -ENOLCK;
	call->lock.onehost = sharing == SHARING_MAYBE_LMDB;
	return 0;
}

int onehost_before_call(struct locks *locks, fuse_req_t request, struct handle *handle, struct lock_call *call)
{
	if (call->lock.range.last != 0 || !can_share_memory(locks, handle))
		return 0;
	switch (call->lock.mode) {
	case MODE_WRITE:
		handle_locks_of(handle)->has_asked_for_first_byte = true;
		return 0;
	case MODE_READ:
		return mark_if_lmdb(locks, handle, call);
	default:
		return claim_if_tdb(locks, request, handle);
	}
}

void onehost_explain(struct locks *locks, const char *text, const char *host)
{
	char *path = NULL;
	pthread_mutex_lock(&locks->mutex);
	struct file_key *key = file_key_find(locks, text);
	if (key && !LIST_EMPTY(&key->nodes) && warned_is_first(&locks->warned_of_onehost, text))
		path = node_volume_path(locks->tree, node_of_locked(LIST_FIRST(&key->nodes)));
	pthread_mutex_unlock(&locks->mutex);
	if (path)
		log_warning("%s is in use on another host (%s), and only one host at a time may use it (onehost): "
			    "its users share memory in a way that cannot cross between these two",
			    path, host ? host : "the server does not say which");
	free(path);
}
