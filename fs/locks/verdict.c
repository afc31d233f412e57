#include "fs/locks/verdict.h"

#include "core/timing.h"
#include "fs/locks/holders.h"
#include "fs/locks/keys.h"
#include "fs/locks/loss.h"
#include "support/clock.h"

bool verdict_all_is_well(struct locks *locks)
{
	return lock_client_is_safe(locks->client) && locks->lost_holders == 0 && *locks->phase < MOUNT_RELEASING;
}

/* Needs the mutex. */
static bool is_covered_by(const struct fence_subject *subject, const struct holder *holder)
{
	if (subject->covered_by_all || holder->handle == subject->handle)
		return true;
	return subject->lineage && holder_covers(holder, subject->lineage);
}

/* Doubt, the slow way: every lock in doubt is held against the subject. */

struct search {
	struct locks *locks;
	const struct fence_subject *subject;
	bool found;
};

/* The publish on entering doubt must be able to write, until the cut-off. */
static bool stops_now(const struct fence_subject *subject, int64_t cutoff_ms)
{
	return !subject->is_publish || clock_now_ms() >= cutoff_ms;
}

static void visit_doubt(void *context, const struct held_lock *held)
{
	struct search *search = context;
	struct locks *locks = search->locks;
	const struct fence_subject *subject = search->subject;
	if (search->found || !stops_now(subject, held->cutoff_ms))
		return;
	pthread_mutex_lock(&locks->mutex);
	const struct holder *holder = holder_find(locks, held->handle);
	const struct file_key *mapped_key = subject->mapped ? node_locks_of(subject->mapped)->key : NULL;
	bool by_holder = holder && is_covered_by(subject, holder);
	bool by_file = mapped_key && file_key_answers_to(locks, mapped_key, held->key);
	search->found = by_holder || by_file;
	pthread_mutex_unlock(&locks->mutex);
}

static bool search_all_doubt(struct locks *locks, const struct fence_subject *subject)
{
	struct search search = { .locks = locks, .subject = subject };
	lock_client_each_in_doubt(locks->client, visit_doubt, &search);
	return search.found;
}

struct surrender {
	struct locks *locks;
	const struct fence_subject *subject;
	const char *cause;
};

static void give_up_if_covering(void *context, const struct held_lock *held)
{
	struct surrender *surrender = context;
	struct search search = { .locks = surrender->locks, .subject = surrender->subject };
	visit_doubt(&search, held);
	if (search.found)
		loss_record(surrender->locks, held, surrender->cause);
}

void verdict_give_up(struct locks *locks, const struct fence_subject *subject, const char *cause)
{
	lock_client_each_in_doubt(locks->client, give_up_if_covering, &(struct surrender){ locks, subject, cause });
}

/* Doubt, the quick way: the client is asked only about the few handles that cover the subject. The client's mutex
 * comes before ours, so they are collected first. */

enum { FEW_SUSPECTS = 32 };

struct suspects {
	struct locks *locks;
	size_t count;
	struct suspect {
		struct file_key *key; /* a reference */
		uint64_t handle;      /* 0 for any */
	} list[FEW_SUSPECTS];
};

/* Needs the mutex. Returns false if only the slow way will do. */
static bool add_suspect(struct suspects *suspects, struct node *node, uint64_t handle)
{
	struct file_key *key = node_locks_of(node)->key;
	if (!key)
		return true;
	if (suspects->count == FEW_SUSPECTS || file_key_is_moving(suspects->locks, key->text))
		return false;
	key->references++;
	suspects->list[suspects->count++] = (struct suspect){ key, handle };
	return true;
}

static bool fails_to_add(void *suspects, struct holder *holder)
{
	return !add_suspect(suspects, holder->handle->node, holder->id);
}

/* Needs the mutex. Returns whether it has them all. */
static bool collect_suspects(const struct fence_subject *subject, struct suspects *suspects)
{
	if (subject->covered_by_all)
		return false;
	if (subject->mapped && !add_suspect(suspects, subject->mapped, 0))
		return false;
	if (subject->handle && !add_suspect(suspects, subject->handle->node, subject->handle->id))
		return false;
	return !subject->lineage || !holders_find_covering(suspects->locks, subject->lineage, fails_to_add, suspects);
}

static bool is_in_doubt(struct locks *locks, const struct fence_subject *subject)
{
	struct suspects suspects = { .locks = locks };
	pthread_mutex_lock(&locks->mutex);
	bool has_all = collect_suspects(subject, &suspects);
	pthread_mutex_unlock(&locks->mutex);

	bool found = false;
	for (const struct suspect *suspect = suspects.list; suspect < suspects.list + suspects.count; suspect++) {
		int64_t cutoff_ms;
		if (!found &&
		    lock_client_holds_in_doubt(locks->client, suspect->key->text, suspect->handle, &cutoff_ms))
			found = stops_now(subject, cutoff_ms);
		file_key_end(locks, suspect->key);
	}
	return found || (!has_all && search_all_doubt(locks, subject));
}

/* Losses. */

/* The kernel reports a last close late, and a process that has closed its lost file must not be refused:
 *
 *   holder   close(2) returns, with RELEASE still queued
 *   holder   writes to another file, and the WRITE overtakes it
 *
 * So a lost handle that has just had a FLUSH makes the request wait for a moment. Returns whether it is refused. */
static bool weigh_loss(void *context, struct holder *holder)
{
	struct verdict *verdict = context;
	if (!handle_locks_of(holder->handle)->lost)
		return false;
	verdict->again_ms = earlier(verdict->again_ms, holder->flushed_ms + LOST_CLOSE_GRACE_MS);
	verdict->kind = clock_now_ms() < verdict->again_ms ? VERDICT_WAIT : VERDICT_LOST;
	return verdict->kind == VERDICT_LOST;
}

static struct verdict judge_losses(struct locks *locks, const struct fence_subject *subject)
{
	bool handle_is_lost = subject->handle && handle_locks_of(subject->handle)->lost;
	bool pages_are_lost = subject->mapped && node_locks_of(subject->mapped)->lost_marks > 0;
	if (handle_is_lost || pages_are_lost)
		return (struct verdict){ VERDICT_LOST, NEVER };

	struct verdict verdict = { VERDICT_PASS, NEVER };
	pthread_mutex_lock(&locks->mutex);
	if (subject->covered_by_all) {
		struct holder *holder = LIST_FIRST(&locks->lost);
		while (holder && !weigh_loss(&verdict, holder))
			holder = LIST_NEXT(holder, lost_entry);
	} else if (subject->lineage && !LIST_EMPTY(&locks->lost)) {
		holders_find_covering(locks, subject->lineage, weigh_loss, &verdict);
	}
	pthread_mutex_unlock(&locks->mutex);
	return verdict;
}

/* Doubt is asked about first. A lock that leaves it by a loss is marked by then, so it is seen one way or the other. */
struct verdict verdict_for(struct locks *locks, const struct fence_subject *subject)
{
	bool in_doubt = !lock_client_is_safe(locks->client) && is_in_doubt(locks, subject);
	struct verdict verdict = judge_losses(locks, subject);
	if (verdict.kind == VERDICT_PASS && in_doubt)
		verdict.kind = VERDICT_WAIT;

	enum mount_phase phase = *locks->phase;
	bool locks_are_going = phase >= MOUNT_RELEASING;
	bool cannot_wait = verdict.kind == VERDICT_WAIT && phase >= MOUNT_PUBLISHING;
	if (locks_are_going || cannot_wait)
		verdict.kind = VERDICT_LOST;
	return verdict;
}
