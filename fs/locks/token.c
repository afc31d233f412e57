/* A mount's tokens: from a coherent file's first open until its token has gone back after the last close. */
#include "core/text.h"
#include "fs/cache/coherent.h"
#include "fs/cache/kernel.h"
#include "fs/cache/own_mount.h"
#include "fs/locks/holders.h"
#include "fs/locks/keys.h"
#include "fs/locks/loss.h"
#include "fs/locks/numbering.h"
#include "fs/locks/sharing.h"
#include "fs/locks/tenure.h"
#include "support/clock.h"
#include "support/log.h"

#include <assert.h>
#include <errno.h>
#include <unistd.h>

enum { LOST_POLL_US = 5000 };

static struct token *token_new(struct locks *locks, struct node *node, enum sharing sharing)
{
	struct token *token = malloc(sizeof *token);
	if (!token)
		return NULL;
	*token = (struct token){
		.id = TOKEN_ID_BIT | ++locks->tokens.last_id,
		.locks = locks,
		.node = node,
		.recall = recall_new(locks->cache, node, &locks->tokens.pool),
		.is_wal_index = sharing == SHARING_WAL_INDEX,
		.changed = PTHREAD_COND_INITIALIZER,
		.admitted = PTHREAD_COND_INITIALIZER,
	};
	TAILQ_INIT(&token->waiters);
	wal_guard_init(&token->wal_guard, locks, node);
	if (token->recall)
		HASH_ADD(hh, locks->tokens.by_id, id, sizeof token->id, token);
	if (!token->recall || !HASH_ADDED(token)) {
		recall_free(token->recall);
		free(token);
		return NULL;
	}
	node_ref(locks->tree, node);
	node_locks_of(node)->handles++;
	node_locks_of(node)->token = token;
	coherence_of(node)->is_on = true;
	return token;
}

void token_unlock_or_free(struct token *token)
{
	struct locks *locks = token->locks;
	struct node *node = token->node;
	bool is_needed = token->opens > 0 || token->has_driver;
	if (!is_needed) {
		assert(token->state == TOKEN_ABSENT && token->uses == 0);
		HASH_DEL(locks->tokens.by_id, token);
		node_locks_of(node)->token = NULL;
		coherence_of(node)->is_on = false;
		node_locks_of(node)->lost_marks -= token->is_broken;
		pthread_cond_broadcast(&locks->tokens.changed);
	}
	pthread_mutex_unlock(&locks->tokens.mutex);
	if (is_needed)
		return;
	own_mount_let_go(locks->cache, node);
	wal_guard_done(&token->wal_guard);
	recall_free(token->recall);
	free(token);
	if (--node_locks_of(node)->handles == 0)
		file_key_leave(locks, node);
	node_unref(locks->tree, node);
}

/* A token needs a key that the hosts agree on, and a server that knows of tokens. Otherwise the file is onehost. */
static bool can_have_token(struct locks *locks, struct node *node, int fd)
{
	if (locks->cache->kernel.hides_own_calls)
		return false;
	numbering_learn(locks->config, node, fd);
	enum numbering numbering = numbering_of(locks->config, node);
	return numbering != NUMBERING_UNKNOWN && numbering != NUMBERING_NONE && lock_client_has_tokens(locks->client);
}

/* Mappings share their pages, so the stores of a program that has lost its locks could not be told from a newcomer's.
 * The kernel reports a last close late, so a program that has just been restarted is given a moment. */
static int await_loss_cleared(struct locks *locks, struct node *node)
{
	int64_t deadline_ms = clock_now_ms() + LOST_CLOSE_GRACE_MS;
	while (node_locks_of(node)->lost_marks > 0) {
		if (clock_now_ms() >= deadline_ms) {
			locks->fenced_calls++;
			return -EIO;
		}
		locks->cache->setup.expect_wait(locks->cache->setup.context);
		usleep(LOST_POLL_US);
	}
	return 0;
}

int token_open(struct locks *locks, struct node *node, int fd, enum sharing *ret_sharing, struct token **ret_token)
{
	char *path = node_volume_path(locks->tree, node);
	if (!path)
		return -ENOMEM;
	enum sharing sharing = sharing_of_path(locks->config, path);
	free(path);
	bool wants_token = sharing_is_coherent(sharing) && can_have_token(locks, node, fd);
	int r = wants_token || is_coherent(node) ? await_loss_cleared(locks, node) : 0;
	if (r < 0)
		return r;

	struct node_locks *file = node_locks_of(node);
	pthread_mutex_lock(&locks->tokens.mutex);
	bool is_first = wants_token && !file->token && file->plain_opens == 0;
	struct token *token = is_first ? token_new(locks, node, sharing) : file->token;
	if (token)
		token->opens++;
	else if (!is_first)
		file->plain_opens++;
	pthread_mutex_unlock(&locks->tokens.mutex);
	if (is_first && !token)
		return -ENOMEM;
	if (is_first)
		kernel_drop_attributes(locks->cache, node);
	*ret_sharing = sharing;
	*ret_token = token;
	return 0;
}

void token_reopen(struct token *token)
{
	pthread_mutex_lock(&token->locks->tokens.mutex);
	assert(token->opens > 0);
	token->opens++;
	pthread_mutex_unlock(&token->locks->tokens.mutex);
}

struct token *token_reopen_of(struct locks *locks, struct node *node)
{
	pthread_mutex_lock(&locks->tokens.mutex);
	struct token *token = node_locks_of(node)->token;
	bool is_open = token && token->opens > 0;
	if (is_open)
		token->opens++;
	pthread_mutex_unlock(&locks->tokens.mutex);
	return is_open ? token : NULL;
}

void token_close(struct locks *locks, struct node *node, struct token *token)
{
	pthread_mutex_lock(&locks->tokens.mutex);
	if (!token) {
		assert(node_locks_of(node)->plain_opens > 0);
		node_locks_of(node)->plain_opens--;
		pthread_mutex_unlock(&locks->tokens.mutex);
		return;
	}
	assert(token->opens > 0);
	token->opens--;
	if (token->opens == 0)
		own_mount_let_go(locks->cache, node); /* at once, as an unmount may follow */
	tenure_wake(token);
	token_unlock_or_free(token);
}

struct wal_guard *token_wal_guard(struct token *token)
{
	return token && token->is_wal_index ? &token->wal_guard : NULL;
}

void token_break(struct token *token, const char *cause)
{
	token->must_go = true;
	if (!token->is_broken) {
		token->is_broken = true;
		node_locks_of(token->node)->lost_marks++;
		char *path = node_volume_path(token->locks->tree, token->node);
		log_error("lost the shared memory of %s: %s; its users on this host get EIO or SIGBUS until all have "
			  "closed it",
			  path ? path : "a file", cause);
		free(path);
	}
	token_fail_waiters(token);
	tenure_wake(token);
}

void token_note_loss(struct token *token, const char *cause)
{
	pthread_mutex_lock(&token->locks->tokens.mutex);
	token_break(token, cause);
	pthread_mutex_unlock(&token->locks->tokens.mutex);
}

void token_note_lost_stores(struct token *token, int error)
{
	char cause[ERROR_BYTES];
	explain(cause, error, "its pages could not be written back: %s", strerror(-error));
	token_note_loss(token, cause);
}

void token_note_onehost(struct locks *locks, struct node *node)
{
	pthread_mutex_lock(&locks->tokens.mutex);
	struct token *token = node_locks_of(node)->token;
	if (token && token->state == TOKEN_REQUESTED && !token->blocked_ms)
		token->blocked_ms = clock_now_ms();
	pthread_mutex_unlock(&locks->tokens.mutex);
}

void token_note_call(struct token *token)
{
	if (token)
		token->called_us = clock_awake_us();
}

void token_note_result(struct token *token, const struct lock_call *call, int result)
{
	if (!token)
		return;
	token->called_us = result == -EAGAIN && call->found_is_elsewhere ? 0 : clock_awake_us();
	if (result == 0 && call->action != CALL_QUERY)
		token->is_write_locked = call->action == CALL_LOCK && call->lock.mode == MODE_WRITE;
}

void token_note_probe(struct locks *locks, struct node *node, off_t offset, size_t size)
{
	pthread_mutex_lock(&locks->tokens.mutex);
	struct token *token = node_locks_of(node)->token;
	if (token)
		recall_note_probe(token->recall, pages_touched_by(offset, size));
	pthread_mutex_unlock(&locks->tokens.mutex);
}

/* Returns it with the mutex held, or NULL without. */
static struct token *find_and_lock(struct locks *locks, uint64_t id)
{
	if (!(id & TOKEN_ID_BIT))
		return NULL;
	struct token *token;
	pthread_mutex_lock(&locks->tokens.mutex);
	HASH_FIND(hh, locks->tokens.by_id, &id, sizeof id, token);
	if (!token)
		pthread_mutex_unlock(&locks->tokens.mutex);
	return token;
}

void token_note_wanted(struct locks *locks, uint64_t handle)
{
	struct token *token = find_and_lock(locks, handle);
	if (!token)
		return;
	token->is_wanted = true;
	tenure_wake(token);
	pthread_mutex_unlock(&locks->tokens.mutex);
}

static void break_for_lost_lock(struct locks *locks, uint64_t handle, const char *cause)
{
	pthread_mutex_lock(&locks->mutex);
	struct holder *holder = holder_find(locks, handle);
	struct token *token = holder ? handle_locks_of(holder->handle)->token : NULL;
	if (token)
		token_note_loss(token, cause);
	pthread_mutex_unlock(&locks->mutex);
}

/* Once its pages are back and published, as after doubt, nothing is lost with it. */
void token_on_loss(struct locks *locks, uint64_t handle, const char *cause)
{
	break_for_lost_lock(locks, handle, cause);
	struct token *token = find_and_lock(locks, handle);
	if (!token)
		return;
	if (token->state != TOKEN_UNLOCKING)
		token_break(token, cause);
	pthread_mutex_unlock(&locks->tokens.mutex);
}

void token_describe(struct locks *locks, uint64_t handle, struct label_buffer *label)
{
	struct token *token = find_and_lock(locks, handle);
	if (!token)
		return;
	char *path = node_volume_path(locks->tree, token->node);
	pthread_mutex_unlock(&locks->tokens.mutex);
	text_escape(label->path, sizeof label->path, path ? path : "");
	free(path);
}

static void give_up_if_token(void *context, const struct held_lock *held)
{
	struct locks *locks = context;
	struct token *token = find_and_lock(locks, held->handle);
	if (!token)
		return;
	token->must_go = true;
	tenure_wake(token);
	pthread_mutex_unlock(&locks->tokens.mutex);
}

void tokens_on_doubt(struct locks *locks)
{
	lock_client_each_in_doubt(locks->client, give_up_if_token, locks);
}

/* Needs the mutex. */
static size_t count_held(const struct locks *locks)
{
	size_t count = 0;
	for (const struct token *token = locks->tokens.by_id; token; token = token->hh.next)
		count += token->state > TOKEN_REQUESTED && token->state < TOKEN_UNLOCKING;
	return count;
}

size_t tokens_count(struct locks *locks)
{
	pthread_mutex_lock(&locks->tokens.mutex);
	size_t count = count_held(locks);
	pthread_mutex_unlock(&locks->tokens.mutex);
	return count;
}

size_t tokens_count_fenced(struct locks *locks)
{
	size_t count = 0;
	pthread_mutex_lock(&locks->tokens.mutex);
	for (const struct token *token = locks->tokens.by_id; token; token = token->hh.next)
		count += token->is_broken && node_locks_of(token->node)->lost_marks == 1;
	pthread_mutex_unlock(&locks->tokens.mutex);
	return count;
}

void tokens_publish(struct locks *locks)
{
	assert(*locks->phase >= MOUNT_PUBLISHING);
	pthread_mutex_lock(&locks->tokens.mutex);
	locks->tokens.is_stopping = true;
	for (struct token *token = locks->tokens.by_id; token; token = token->hh.next) {
		token_fail_waiters(token);
		tenure_wake(token);
	}
	while (count_held(locks) > 0)
		pthread_cond_wait(&locks->tokens.changed, &locks->tokens.mutex);
	pthread_mutex_unlock(&locks->tokens.mutex);
}
