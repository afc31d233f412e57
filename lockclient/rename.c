/* A rename with path keys: guard the names, rename, move the locks, and let the guards go. */
#include "lockclient/internal.h"
#include "support/clock.h"

#include <errno.h>
#include <semaphore.h>

#define GUARD_HANDLE UINT64_MAX

struct guard_call {
	struct lock_call call;
	sem_t finished;
};

static void guard_call_done(struct lock_call *call)
{
	sem_post(&((struct guard_call *)call)->finished);
}

static int call_guard(struct lock_client *client, const struct key_rename *rename, enum call_action action,
		      const char *key)
{
	struct lock lock = {
		.owner = rename->guard_owner,
		.range = WHOLE_FILE,
		.class = rename->directory ? CLASS_TREE : CLASS_NAME,
		.mode = MODE_WRITE,
	};
	struct guard_call guard = {
		.call = { .action = action, .key = key, .lock = lock, .handle = GUARD_HANDLE, .done = guard_call_done },
	};
	if (sem_init(&guard.finished, 0, 0) < 0)
		return -ENOLCK;
	int result = lock_client_submit(client, &guard.call);
	if (result == CALL_PENDING) {
		while (sem_wait(&guard.finished) < 0)
			; /* only a signal can fail it */
		result = guard.call.result;
	}
	sem_destroy(&guard.finished);
	return result == -EAGAIN ? -EBUSY : result;
}

/* A loss takes every guard, so the first one speaks for both. */
bool lock_client_rename_holds_guard(struct lock_client *client, const struct key_rename *rename)
{
	pthread_mutex_lock(&client->mutex);
	bool is_guarded = session_guards(client->session, rename->first_guard, clock_now_ms());
	pthread_mutex_unlock(&client->mutex);
	return is_guarded;
}

static int perform_and_move(struct lock_client *client, const struct key_rename *rename)
{
	int result = rename->perform(rename->context);
	if (result < 0)
		return result;
	pthread_mutex_lock(&client->mutex);
	int64_t now = clock_now_ms();
	(rename->exchange ? session_exchange : session_move)(client->session, rename->from, rename->to,
							     rename->directory, now);
	client_deliver_and_unlock(client, now, NULL);
	return 0;
}

int lock_client_rename(struct lock_client *client, struct key_rename *rename)
{
	const char *keys[2];
	pthread_mutex_lock(&client->mutex);
	size_t count = session_keys_to_guard(client->session, rename->from, rename->to, rename->directory,
					     rename->exchange, keys);
	rename->first_guard = keys[0];
	rename->guard_owner = ++client->last_guard_owner;
	pthread_mutex_unlock(&client->mutex);

	int result = 0;
	size_t taken = 0;
	while (taken < count && (result = call_guard(client, rename, CALL_LOCK, keys[taken])) == 0)
		taken++;
	if (result == 0)
		result = perform_and_move(client, rename);
	while (taken)
		call_guard(client, rename, CALL_UNLOCK, keys[--taken]);
	return result;
}
