/* Starts and stops the mount's lock client, and passes its news on. */
#include "fs/locks/fence.h"
#include "fs/locks/holders.h"
#include "fs/locks/keys.h"
#include "fs/locks/loss.h"
#include "fs/locks/publish.h"

#include <errno.h>
#include <stdio.h>

static void on_describe(void *context, uint64_t handle, int32_t pid, struct label_buffer *label)
{
	holder_describe(context, handle, pid, label);
}

static void on_lost(void *context, const struct held_lock *held, const char *cause)
{
	loss_record(context, held, cause);
}

static void on_onehost(void *context, const char *key)
{
	file_key_explain_onehost(context, key);
}

static void on_standing_changed(void *context)
{
	fence_wake(((struct lock_state *)context)->filesystem);
}

static void on_publish(void *context, const char *key)
{
	publish_key(context, key);
}

static void on_entered_doubt(void *context)
{
	publish_what_is_in_doubt(context);
}

static int start_threads(struct filesystem *filesystem)
{
	struct lock_state *state = malloc(sizeof *state);
	if (!state)
		return -ENOMEM;
	*state = (struct lock_state){
		.filesystem = filesystem,
		.hooks = { state, on_describe, on_lost, on_onehost, on_standing_changed, on_publish, on_entered_doubt },
		.renaming = PTHREAD_MUTEX_INITIALIZER,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.calls_changed = PTHREAD_COND_INITIALIZER,
		.fence_changed = PTHREAD_COND_INITIALIZER,
	};
	filesystem->locks.state = state;
	int result = pool_start(&state->pool);
	if (result < 0)
		return result;
	const struct filesystem_config *config = filesystem->config;
	return lock_client_start(&config->session, &config->transport, &state->hooks, &filesystem->locks.client);
}

int locks_start(struct filesystem *filesystem, char error[TRANSPORT_ERROR_BYTES])
{
	int result = start_threads(filesystem);
	if (result < 0)
		snprintf(error, TRANSPORT_ERROR_BYTES, "cannot start the lock client: %s", strerror(-result));
	else
		result = lock_client_await(filesystem->locks.client, filesystem->config->session.timeout_ms, error);
	if (result < 0)
		locks_free(filesystem);
	return result;
}

void locks_close(struct filesystem *filesystem)
{
	struct lock_state *state = lock_state_of(filesystem);
	if (!state || atomic_exchange(&state->closed, true))
		return;
	fence_wake(filesystem);
	if (filesystem->locks.client)
		lock_client_close(filesystem->locks.client);
	pthread_mutex_lock(&state->mutex);
	while (state->pending > 0)
		pthread_cond_wait(&state->calls_changed, &state->mutex);
	pthread_mutex_unlock(&state->mutex);
	pool_stop(&state->pool);
}

void locks_free(struct filesystem *filesystem)
{
	locks_close(filesystem);
	if (filesystem->locks.client)
		lock_client_free(filesystem->locks.client);
	free(filesystem->locks.state);
	filesystem->locks = (struct filesystem_locks){ 0 };
}
