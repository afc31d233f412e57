#include "fs/locks/fence.h"

#include "core/timing.h"
#include "fs/locks/holders.h"
#include "fs/locks/keys.h"
#include "support/clock.h"

#include <errno.h>

enum {
	WRITEBACK_BURST_MS = 1000, /* pages come one at a time; those this close behind a failed one do not wait */
	LOST_CLOSE_GRACE_MS = 500, /* waiting too long for a RELEASE only delays an error */
};

/* What a check asks about. Each part may be absent. */
struct check {
	struct lock_state *state;
	struct handle *handle;
	const struct lineage *lineage; /* of the process that asks for a change */
	struct node *mapped;	       /* whose pages are being written back */
	bool covered_by_all;

	atomic_bool interrupted;
	bool in_doubt;
	int64_t again_ms; /* when to look again, even if nothing has changed */
};

static bool is_covered_by(const struct check *check, const struct holder *holder)
{
	return check->covered_by_all || holder->handle == check->handle ||
	       (check->lineage && holder_covers(holder, check->lineage));
}

static void visit_doubt(void *context, const struct held_lock *held)
{
	struct check *check = context;
	if (check->in_doubt)
		return;
	pthread_mutex_lock(&check->state->mutex);
	const struct holder *holder = holder_find(check->state, held->handle);
	check->in_doubt = holder && is_covered_by(check, holder);
	if (check->mapped) {
		const struct file_key *key = check->mapped->locks.key;
		check->in_doubt |= key && file_key_answers_to(check->state, key, held->key);
		check->in_doubt &= clock_now_ms() >= held->cutoff_ms;
	}
	pthread_mutex_unlock(&check->state->mutex);
}

/* The kernel reports a last close late, and a process that has closed its lost file must not be refused. */
static int judge_losses(struct check *check)
{
	if ((check->handle && check->handle->locks.lost) || (check->mapped && check->mapped->locks.lost_marks))
		return -EIO;
	int result = 0;
	const struct holder *holder;
	pthread_mutex_lock(&check->state->mutex);
	LIST_FOREACH(holder, &check->state->lost, lost_entry) {
		if (!is_covered_by(check, holder))
			continue;
		check->again_ms = holder->flushed_ms + LOST_CLOSE_GRACE_MS;
		result = clock_now_ms() < check->again_ms ? -EAGAIN : -EIO;
		if (result == -EIO)
			break;
	}
	pthread_mutex_unlock(&check->state->mutex);
	return result;
}

/* Returns 0, -EIO, or -EAGAIN to wait. Doubt comes first: a lock that leaves it by a loss is marked by then. */
static int judge(struct check *check)
{
	struct lock_client *client = check->state->filesystem->locks.client;
	check->in_doubt = false;
	check->again_ms = NEVER;
	if (!lock_client_is_safe(client))
		lock_client_each_in_doubt(client, visit_doubt, check);
	int result = check->state->closed ? -EIO : judge_losses(check);
	if (result == 0 && check->in_doubt)
		result = -EAGAIN;
	return result == -EAGAIN && check->state->closing ? -EIO : result;
}

void fence_stop_waiting(struct filesystem *filesystem)
{
	lock_state_of(filesystem)->closing = true;
	fence_wake(filesystem);
}

void fence_wake(struct filesystem *filesystem)
{
	struct lock_state *state = lock_state_of(filesystem);
	pthread_mutex_lock(&state->mutex);
	state->fence_changes++;
	pthread_cond_broadcast(&state->fence_changed);
	pthread_mutex_unlock(&state->mutex);
}

static void wait_for_change(struct lock_state *state, int64_t until_ms)
{
	if (until_ms == NEVER) {
		pthread_cond_wait(&state->fence_changed, &state->mutex);
		return;
	}
	struct timespec until = clock_deadline(CLOCK_MONOTONIC, later(until_ms - clock_now_ms(), 0));
	pthread_cond_clockwait(&state->fence_changed, &state->mutex, CLOCK_MONOTONIC, &until);
}

/* Returns 0, -EIO, -EINTR, or -EAGAIN at the deadline. */
static int await_verdict(struct check *check, int64_t deadline_ms)
{
	struct lock_state *state = check->state;
	int result;
	pthread_mutex_lock(&state->mutex);
	for (;;) {
		uint64_t changes = state->fence_changes;
		pthread_mutex_unlock(&state->mutex);
		result = judge(check);
		if (result != -EAGAIN || clock_now_ms() >= deadline_ms)
			return result;
		if (check->interrupted)
			return -EINTR;
		pthread_mutex_lock(&state->mutex);
		if (changes == state->fence_changes)
			wait_for_change(state, earlier(deadline_ms, check->again_ms));
	}
}

static void on_interrupt(fuse_req_t request, void *context)
{
	struct check *check = context;
	check->interrupted = true;
	fence_wake(check->state->filesystem);
}

static int counted(struct lock_state *state, int result)
{
	if (result == -EIO)
		state->fenced_calls++;
	return result;
}

static int check_request(struct check *check, fuse_req_t request)
{
	fuse_req_interrupt_func(request, on_interrupt, check);
	int result = await_verdict(check, NEVER);
	fuse_req_interrupt_func(request, NULL, NULL);
	return counted(check->state, result);
}

static bool all_is_well(struct filesystem *filesystem)
{
	const struct lock_state *state = lock_state_of(filesystem);
	return lock_client_is_safe(filesystem->locks.client) && state->lost_holders == 0 && !state->closed;
}

/* A process whose descent cannot be read may be anyone's child. */
static void identify_caller(struct check *check, fuse_req_t request, struct lineage *lineage)
{
	check->covered_by_all = check->state->filesystem->config->onlost == ONLOST_MOUNT;
	if (check->covered_by_all)
		return;
	lineage_read(fuse_req_ctx(request)->pid, lineage);
	check->lineage = lineage;
	check->covered_by_all = !lineage->complete || lineage->count == 0;
}

int fence_check_change(struct filesystem *filesystem, fuse_req_t request, struct handle *handle)
{
	if (all_is_well(filesystem))
		return 0;
	struct lineage lineage;
	struct check check = { .state = lock_state_of(filesystem), .handle = handle };
	identify_caller(&check, request, &lineage);
	return check_request(&check, request);
}

int fence_peek_change(struct filesystem *filesystem, fuse_req_t request)
{
	if (all_is_well(filesystem))
		return 0;
	struct lineage lineage;
	struct check check = { .state = lock_state_of(filesystem) };
	identify_caller(&check, request, &lineage);
	return counted(check.state, judge(&check));
}

int fence_check_read(struct filesystem *filesystem, fuse_req_t request, struct handle *handle)
{
	if (!handle->locks.holder || all_is_well(filesystem))
		return 0;
	return check_request(&(struct check){ .state = lock_state_of(filesystem), .handle = handle }, request);
}

int fence_check_writeback(struct filesystem *filesystem, struct node *node)
{
	if (all_is_well(filesystem) && node->locks.lost_marks == 0)
		return 0;
	struct check check = {
		.state = lock_state_of(filesystem),
		.mapped = node,
		.covered_by_all = filesystem->config->onlost == ONLOST_MOUNT,
	};
	int64_t now = clock_now_ms();
	bool in_burst = now - node->locks.gave_up_ms < WRITEBACK_BURST_MS;
	int result = await_verdict(&check, in_burst ? now : now + filesystem->config->session.timeout_ms);
	if (result == -EAGAIN)
		node->locks.gave_up_ms = clock_now_ms();
	return counted(check.state, result < 0 ? -EIO : 0);
}
