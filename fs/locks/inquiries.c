#include "fs/locks/inquiries.h"

#include "fs/locks/fence.h"
#include "fs/locks/holders.h"
#include "fs/locks/keys.h"
#include "fs/locks/status_settings.h"
#include "lockclient/inquiry.h"
#include "support/clock.h"
#include "support/syscall.h"

#include <errno.h>
#include <inttypes.h>
#include <linux/limits.h>
#include <stdio.h>
#include <unistd.h>

enum { MOST_LISTINGS = 8, FRAME_BYTES = 64, DOUBT_POLL_US = 50 * 1000 };

/* The key that it is locked under, which a rename on another host may have made another than its name's. */
static int find_key(struct locks *locks, struct node *node, char **ret_key)
{
	pthread_mutex_lock(&locks->mutex);
	const struct file_key *key = node_locks_of(node)->key;
	*ret_key = key ? strdup(key->text) : NULL;
	pthread_mutex_unlock(&locks->mutex);
	if (!key)
		return file_key_name(locks, node, ret_key);
	return *ret_key ? 0 : -ENOMEM;
}

/* Another host may know the file by a name that the caller could not find, so each row gets the caller's. */
static json_t *listing_of(const json_t *page, json_t *path)
{
	json_auto_t *shown = json_array();
	size_t index, bytes = FRAME_BYTES;
	json_t *rows = json_object_get(page, "rows"), *row;
	json_array_foreach(rows, index, row) {
		if (json_object_set(row, "path", path) < 0)
			return NULL;
		bytes += json_dumpb(row, NULL, 0, JSON_COMPACT) + 1;
		if (bytes > XATTR_SIZE_MAX)
			break;
		if (json_array_append(shown, row) < 0)
			return NULL;
	}
	bool is_complete = json_array_size(shown) == json_array_size(rows) && !json_object_get(page, "cursor");
	return json_pack("{sO sb}", "locks", shown, "is_complete", is_complete);
}

static ssize_t list_locks(struct locks *locks, struct node *node, char *out, size_t size)
{
	char *key;
	int r = find_key(locks, node, &key);
	if (r < 0)
		return r;
	json_auto_t *page = NULL;
	r = lock_client_list(locks->client, key, &page);
	free(key);
	if (r < 0)
		return r;
	char *path = node_volume_path(locks->tree, node);
	json_auto_t *shown_path = path ? text_or_null(path) : NULL;
	free(path);
	json_auto_t *listing = shown_path ? listing_of(page, shown_path) : NULL;
	size_t length = listing ? json_dumpb(listing, out, size, JSON_COMPACT) : 0;
	if (length == 0)
		return -ENOMEM;
	return length > size ? -ERANGE : (ssize_t)length;
}

/* Any user may ask, and each listing keeps a worker and a connection to the server. */
ssize_t inquiry_list_locks(struct locks *locks, struct node *node, char *out, size_t size)
{
	if (locks->config->session.local)
		return -EOPNOTSUPP;
	locks->cache->setup.expect_wait(locks->cache->setup.context);
	ssize_t r = ++locks->listings > MOST_LISTINGS ? -EBUSY : list_locks(locks, node, out, size);
	locks->listings--;
	return r;
}

/* Another program on this host may have the lock by now, and the caller must not get that one's token. */
static int check_caller(struct locks *locks, fuse_req_t request)
{
	int64_t deadline_ms = clock_now_ms() + locks->config->session.timeout_ms;
	for (;; usleep(DOUBT_POLL_US)) {
		struct fence_caller caller;
		fence_identify(locks, request, &caller);
		int r = fence_peek_change(locks, &caller);
		if (r != -EAGAIN)
			return r;
		if (clock_now_ms() >= deadline_ms)
			return -ENOLCK;
	}
}

bool inquiry_is_from_holder(struct locks *locks, fuse_req_t request, struct node *node)
{
	struct lineage lineage;
	lineage_read(NULL, fuse_req_ctx(request)->pid, &lineage);
	bool is_covered = false;
	struct holder *holder;
	pthread_mutex_lock(&locks->mutex);
	LIST_FOREACH(holder, &node_locks_of(node)->holders, node_entry) {
		const struct handle_locks *own = handle_locks_of(holder->handle);
		is_covered |= own->was_granted && !own->lost && holder_covers(holder, &lineage);
	}
	pthread_mutex_unlock(&locks->mutex);
	return is_covered;
}

/* The fence does not trace a child that has been reparented. So while a lost lock's file is open, only a process that
 * is known to belong to a later holder gets a token. */
static int check_not_orphan(struct locks *locks, fuse_req_t request, struct node *node)
{
	return node_locks_of(node)->lost_marks == 0 || inquiry_is_from_holder(locks, request, node) ? 0 : -EIO;
}

static int fetch_fencing_token(struct locks *locks, struct node *node, uint64_t *ret_value)
{
	if (!node_locks_of(node)->has_key)
		return -ENODATA;
	char *key;
	int r = find_key(locks, node, &key);
	if (r < 0)
		return r;
	r = lock_client_fencing_token(locks->client, key, ret_value);
	free(key);
	return r;
}

ssize_t inquiry_fencing_token(struct locks *locks, fuse_req_t request, struct node *node, char *out, size_t size)
{
	if (locks->config->session.local)
		return -EOPNOTSUPP;
	locks->cache->setup.expect_wait(locks->cache->setup.context);
	uint64_t value = 0;
	int r = fetch_fencing_token(locks, node, &value);
	if (r == 0 || r == -ENODATA)
		r = first_error(check_caller(locks, request), r);
	if (r == 0 || r == -ENODATA)
		r = first_error(check_not_orphan(locks, request, node), r);
	if (r < 0)
		return r;
	char text[sizeof "18446744073709551615"];
	size_t length = snprintf(text, sizeof text, "%" PRIu64, value);
	if (length > size)
		return -ERANGE;
	memcpy(out, text, length);
	return (ssize_t)length;
}
