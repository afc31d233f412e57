#include "fs/locks/onehost.h"

#include "fs/cache/gather.h"
#include "fs/locks/holders.h"
#include "fs/locks/keys.h"
#include "fs/locks/numbering.h"
#include "fs/locks/request.h"
#include "fs/locks/token.h"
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

enum claim_style { CLAIM_WAIT, CLAIM_WAIT_UNREFRESHED, CLAIM_TRY };

/* A shared onehost flock keeps other hosts off the file, and goes with the handle's last descriptor or mapping. */
static int claim(struct locks *locks, fuse_req_t request, struct handle *handle, enum claim_style style)
{
	struct lock_call call = {
		.action = CALL_LOCK,
		.lock = { .owner = handle->id | CLAIM_OWNER_BIT,
			  .range = WHOLE_FILE,
			  .class = CLASS_FLOCK,
			  .mode = MODE_READ },
		.pid = process_of_thread(fuse_req_ctx(request)->pid),
		.blocking = style != CLAIM_TRY,
	};
	numbering_learn(locks->config, handle->node, handle->fd);
	if (holder_note_locker(locks, handle, call.pid, call.lock.owner) < 0)
		return -ENOLCK;
	return lock_request_claim(locks, request, handle, &call, style != CLAIM_WAIT_UNREFRESHED);
}

static bool can_share_memory(const struct locks *locks, const struct handle *handle)
{
	return !locks->config->session.local && (handle->flags & O_ACCMODE) == O_RDWR;
}

/* A create has its directory locked, which a refresh could wait for. Its file is empty, and has nothing cached. */
int onehost_after_open(struct locks *locks, fuse_req_t request, struct handle *handle, bool is_created)
{
	if (!can_share_memory(locks, handle) || handle_locks_of(handle)->sharing != SHARING_BERKELEY_REGION)
		return 0;
	return claim(locks, request, handle, is_created ? CLAIM_WAIT_UNREFRESHED : CLAIM_WAIT);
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
	if (own->first_byte != FIRST_BYTE_TAKEN || own->has_checked_header)
		return 0;
	/* If the file cannot be read, no TDB has been opened either. */
	int r = is_tdb_with_mutexes(locks->cache, handle) > 0 ? claim(locks, request, handle, CLAIM_WAIT) : 0;
	own->has_checked_header = r == 0;
	return r;
}

/* LMDB tries for a write lock on the first byte, and whoever gets it sets the table up from the data file. The rest
 * wait for a read lock there, which each keeps, and trust the table. So they must not wait for another host:
 *
 *   one     commits, and dies with the table's page dirty
 *   other   gets its read lock, finds an old transaction in the table, and commits over the newer ones
 *
 * Under a name that is surely LMDB's, the wait comes before the try. */
static int before_first_byte_write(struct locks *locks, fuse_req_t request, struct handle *handle,
				   const struct lock_call *call)
{
	if (call->blocking)
		return 0;
	struct handle_locks *own = handle_locks_of(handle);
	own->first_byte = FIRST_BYTE_OUT_OF_REACH; /* until the call itself has a result */
	return own->sharing == SHARING_LMDB ? claim(locks, request, handle, CLAIM_WAIT) : 0;
}

/* Under any other, only the second call shows that it is LMDB. That may join users on this host, and otherwise fails.
 * The claim keeps other hosts out if those users leave first, and has the log name one that is in the way. */
static int before_first_byte_read(struct locks *locks, fuse_req_t request, struct handle *handle,
				  const struct lock_call *call)
{
	struct handle_locks *own = handle_locks_of(handle);
	enum first_byte first_byte = own->first_byte;
	bool has_lmdb_name = own->sharing == SHARING_MAYBE_LMDB || own->sharing == SHARING_LMDB;
	if (!has_lmdb_name || !call->blocking || first_byte == FIRST_BYTE_UNASKED || first_byte == FIRST_BYTE_TAKEN)
		return 0;
	int r = claim(locks, request, handle, CLAIM_TRY);
	if (r == 0 && first_byte == FIRST_BYTE_HELD_HERE)
		return 0;
	return r == 0 || r == -EAGAIN ? -EBUSY : r;
}

void onehost_note_result(struct handle *handle, const struct lock_call *call, int result)
{
	bool is_for_first_byte =
		call->action == CALL_LOCK && call->lock.mode == MODE_WRITE && call->lock.range.last == 0;
	if (is_for_first_byte && result == 0)
		handle_locks_of(handle)->first_byte = FIRST_BYTE_TAKEN;
	else if (is_for_first_byte && result == -EAGAIN && !call->found_is_elsewhere)
		handle_locks_of(handle)->first_byte = FIRST_BYTE_HELD_HERE;
}

int onehost_before_call(struct locks *locks, fuse_req_t request, struct handle *handle, const struct lock_call *call)
{
	if (call->lock.range.last != 0 || !can_share_memory(locks, handle))
		return 0;
	switch (call->lock.mode) {
	case MODE_WRITE:
		return before_first_byte_write(locks, request, handle, call);
	case MODE_READ:
		return before_first_byte_read(locks, request, handle, call);
	default:
		return claim_if_tdb(locks, request, handle);
	}
}

void onehost_explain(struct locks *locks, const char *text, const char *host)
{
	char *path = NULL;
	pthread_mutex_lock(&locks->mutex);
	struct file_key *key = file_key_find(locks, text);
	struct locked_node *first = key ? LIST_FIRST(&key->nodes) : NULL;
	for (struct locked_node *each = first; each; each = LIST_NEXT(each, locks.key_entry))
		token_note_onehost(locks, node_of_locked(each));
	if (first && warned_is_first(&locks->warned_of_onehost, text))
		path = node_volume_path(locks->tree, node_of_locked(first));
	pthread_mutex_unlock(&locks->mutex);
	if (path)
		log_warning("%s is in use on another host (%s), and only one host at a time may use it (onehost): "
			    "its users share memory in a way that cannot cross between these two",
			    path, host ? host : "the server does not say which");
	free(path);
}
