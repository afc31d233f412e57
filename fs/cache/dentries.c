#include "fs/cache/dentries.h"

#include "core/container_of.h"
#include "core/timing.h"
#include "fs/cache/coherent.h"
#include "fs/cache/kernel.h"
#include "fs/cache/overtaken.h"
#include "fs/cache/recheck.h"
#include "support/clock.h"
#include "support/syscall.h"
#include "support/task.h"

#include <assert.h>

enum { MOST_FULL_TERMS = 4096, STUCK_MS = 250, BRIEF_MS = 100, LONGEST_EXPIRY_MS = 3000 };
enum { MOST_RECHECKED_FULL_TERMS = 512, QUIET_MS = 250 };

/* The kernel starts a time-out only when the asking thread next runs, so an entry is kept for longer than that. Its
 * time-outs stand still in a suspend, so all times here are on CLOCK_MONOTONIC, which does too. */
static const int64_t margins_ms[TERMS] = { [TERM_FULL] = 1000, [TERM_BRIEF] = 400 };

static int64_t cached_ms(const struct cache *cache, enum cache_term term)
{
	int64_t full_ms = cache->setup.config->attr_timeout_ms;
	return term == TERM_FULL ? full_ms : earlier(full_ms, BRIEF_MS);
}

static bool caches_names(const struct cache *cache)
{
	return cached_ms(cache, TERM_FULL) > 0;
}

/* Before Linux 6.2 a name cannot be expired, only detached. That makes open files look deleted, fails getcwd(3) and
 * removes mounts. So there a refresh looks each name up again, and detaches those that have changed. */
bool dentries_are_rechecked(const struct cache *cache)
{
	return !cache->kernel.can_expire;
}

/* The names that one refresh takes back. */
struct revocation {
	struct task task;
	struct cache *cache;
	struct entry_list names; /* this and the next: the task's */
	int result;
	fuse_ino_t directory; /* that it is at; this and the next: the dentries' mutex */
	LIST_ENTRY(revocation) entry;
};

void dentries_init(struct cache *cache)
{
	cache->dentries.mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	cache->dentries.request_ended = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	TAILQ_INIT(&cache->dentries.requests);
	for (int term = 0; term < TERMS; term++)
		STAILQ_INIT(&cache->dentries.lists[term]);
}

/* The functions down to dentries_free need the mutex. */

static void destroy(struct cache *cache, struct cached_entry *entry)
{
	if (entry->slot && entry->slot->entry == entry) {
		entry->slot->entry = NULL;
		entry->slot->thread = 0;
	}
	node_unref(cache->setup.tree, entry->parent);
	node_unref(cache->setup.tree, entry->node);
	free(entry);
}

static void forget_lapsed(struct cache *cache, int64_t now_ms)
{
	struct cache_dentries *dentries = &cache->dentries;
	for (int term = 0; term < TERMS; term++) {
		struct cached_entry *oldest;
		while ((oldest = STAILQ_FIRST(&dentries->lists[term])) && oldest->kept_until_ms < now_ms) {
			STAILQ_REMOVE_HEAD(&dentries->lists[term], link);
			dentries->counts[term]--;
			destroy(cache, oldest);
		}
	}
}

static void enlist(struct cache *cache, struct cached_entry *entry)
{
	STAILQ_INSERT_TAIL(&cache->dentries.lists[entry->term], entry, link);
	cache->dentries.counts[entry->term]++;
}

/* Returns NULL if memory is short. */
static struct cached_entry *add(struct cache *cache, struct node *node, const char *name, enum cache_term term,
				int64_t now_ms)
{
	size_t size = strlen(name) + 1;
	struct cached_entry *entry = malloc(sizeof *entry + size);
	if (!entry)
		return NULL;
	*entry = (struct cached_entry){
		.term = term,
		.kept_until_ms = now_ms + cached_ms(cache, term) + margins_ms[term],
		.id = node_id(cache->setup.tree, node),
	};
	memcpy(entry->name, name, size);
	if (*name && dentries_are_rechecked(cache)) {
		node_ref(cache->setup.tree, node);
		entry->parent = node;
	}
	enlist(cache, entry);
	return entry;
}

static enum cache_term choose_term(struct cache *cache, int64_t now_ms)
{
	forget_lapsed(cache, now_ms);
	bool each_costs_a_request = dentries_are_rechecked(cache) && cache->setup.policy->is_remote;
	size_t most = each_costs_a_request ? MOST_RECHECKED_FULL_TERMS : MOST_FULL_TERMS;
	return cache->dentries.counts[TERM_FULL] < most ? TERM_FULL : TERM_BRIEF;
}

static bool has_request_from(struct cache *cache, fuse_ino_t directory, int64_t latest_ms)
{
	const struct directory_request *request;
	TAILQ_FOREACH(request, &cache->dentries.requests, entry) {
		if (request->began_ms > latest_ms)
			break;
		if (request->directory == directory)
			return true;
	}
	return false;
}

/* Names there could not be revoked, and would hold up each refresh until they lapsed. */
static bool may_be_stuck(struct cache *cache, struct node *node, int64_t now_ms)
{
	fuse_ino_t directory = node_id(cache->setup.tree, node);
	const struct revocation *revocation;
	LIST_FOREACH(revocation, &cache->dentries.in_progress, entry)
		if (revocation->directory == directory)
			return true;
	return has_request_from(cache, directory, now_ms - STUCK_MS);
}

/* A notification that waited in the kernel behind a slow request would make the harm worse:
 *
 *   lookup 1   holds the directory's i_rwsem shared, and hangs on the backing
 *   refresh    FUSE_NOTIFY_INVAL_ENTRY queues for it exclusively
 *   lookup 2   queues behind that writer
 *
 * So it waits here for the requests that it can see, and is not sent if the name lapses first. */
static void await_directory(struct cache *cache, const struct cached_entry *entry, int64_t began_ms)
{
	struct cache_dentries *dentries = &cache->dentries;
	while (has_request_from(cache, entry->id, began_ms)) {
		int64_t left_ms = entry->kept_until_ms - clock_awake_ms();
		if (left_ms < 0)
			return;
		struct timespec lapse = clock_deadline(CLOCK_MONOTONIC, left_ms + 1);
		pthread_cond_clockwait(&dentries->request_ended, &dentries->mutex, CLOCK_MONOTONIC, &lapse);
	}
}

/* The kernel checks a name that it has without locking the directory, so it may act on the answer after a refresh:
 *
 *   stat      fuse_dentry_revalidate sends LOOKUP, and is answered
 *   refresh   expires the dentry
 *   stat      wakes, and gives the dentry a new time-out
 *
 * So such an entry is unsettled, and stays listed, until the asking thread is heard from again. */
static void leave_unsettled(struct cache *cache, struct cached_entry *entry, struct revalidation *slot,
			    struct node *parent, struct node *node)
{
	node_ref(cache->setup.tree, parent);
	node_ref(cache->setup.tree, node);
	entry->parent = parent;
	entry->node = node;
	entry->slot = slot;
	slot->entry = entry;
}

static bool is_unsettled(const struct cached_entry *entry)
{
	return entry->slot && entry->slot->entry == entry && entry->slot->thread != 0;
}

/* A name that proves unchanged stays cached, and each refresh until it lapses would look it up again. */
static bool would_be_rechecked_often(struct cache *cache, int64_t now_ms)
{
	int64_t revoked_ms = cache->dentries.revoked_ms;
	return dentries_are_rechecked(cache) && revoked_ms != 0 && now_ms - revoked_ms < QUIET_MS;
}

static double allow_name(struct cache *cache, const struct finding *finding, struct node *node, pid_t revalidator)
{
	int64_t now_ms = clock_awake_ms();
	if (finding->generation != cache->generation || may_be_stuck(cache, finding->parent, now_ms))
		return 0;
	if (node && would_be_rechecked_often(cache, now_ms))
		return 0;
	enum cache_term term = choose_term(cache, now_ms);
	struct revalidation *slot = NULL;
	if (revalidator != NO_REVALIDATOR && !dentries_are_rechecked(cache))
		slot = &cache->dentries.revalidations[revalidator % REVALIDATION_SLOTS];
	if (slot && slot->thread != 0)
		return 0;
	struct cached_entry *entry = add(cache, finding->parent, finding->name, term, now_ms);
	if (!entry)
		return 0;
	if (slot) {
		leave_unsettled(cache, entry, slot, finding->parent, node);
		slot->thread = revalidator;
	} else if (node && dentries_are_rechecked(cache)) {
		node_ref(cache->setup.tree, node);
		entry->node = node;
	}
	return cached_ms(cache, term) / 1000.0;
}

static double allow_attributes(struct cache *cache, struct node *node, uint64_t generation)
{
	if (generation != cache->generation || cached_ms(cache, TERM_FULL) == 0)
		return 0;
	int64_t now_ms = clock_awake_ms();
	enum cache_term term = choose_term(cache, now_ms);
	struct node_attributes *allowed = &cached_node_of(node)->attributes;
	bool is_listed = allowed->revocations == cache->dentries.revocations;
	int64_t left_ms = is_listed ? later(allowed->until_ms - now_ms, 0) : 0;
	bool runs_short = left_ms <= cached_ms(cache, term) / 2;
	if (runs_short && add(cache, node, "", term, now_ms)) {
		left_ms = cached_ms(cache, term);
		*allowed = (struct node_attributes){ cache->dentries.revocations, now_ms + left_ms };
	}
	return left_ms / 1000.0;
}

void dentries_free(struct cache *cache)
{
	assert(LIST_EMPTY(&cache->dentries.in_progress));
	forget_lapsed(cache, INT64_MAX);
}

double dentries_allow_name(struct cache *cache, const struct finding *finding, struct node *node, pid_t revalidator)
{
	assert(node || revalidator == NO_REVALIDATOR);
	bool is_anonymous = revalidator == 0; /* from outside the daemon's pid namespace, so it could never settle */
	if (!caches_names(cache) || is_anonymous)
		return 0;
	pthread_mutex_lock(&cache->dentries.mutex);
	double seconds = allow_name(cache, finding, node, revalidator);
	pthread_mutex_unlock(&cache->dentries.mutex);
	return seconds;
}

double dentries_allow_attributes(struct cache *cache, struct node *node, uint64_t generation)
{
	if (coherent_lacks_token(node) || overtaken_is_dropping(node))
		return 0;
	pthread_mutex_lock(&cache->dentries.mutex);
	double seconds = allow_attributes(cache, node, generation);
	pthread_mutex_unlock(&cache->dentries.mutex);
	return seconds;
}

int dentries_note_moved_name(struct cache *cache, struct node *parent, const char *name)
{
	if (!caches_names(cache))
		return 0;
	pthread_mutex_lock(&cache->dentries.mutex);
	int64_t now_ms = clock_awake_ms();
	forget_lapsed(cache, now_ms);
	bool added = add(cache, parent, name, TERM_FULL, now_ms) != NULL;
	pthread_mutex_unlock(&cache->dentries.mutex);
	return added ? 0 : -ENOMEM;
}

void dentries_settle(struct cache *cache, pid_t thread)
{
	struct revalidation *slot = &cache->dentries.revalidations[(unsigned)thread % REVALIDATION_SLOTS];
	int expected = thread;
	if (thread != 0 && slot->thread == thread)
		atomic_compare_exchange_strong(&slot->thread, &expected, 0);
}

void dentries_begin_request(struct cache *cache, struct directory_request *request, fuse_ino_t directory)
{
	pthread_mutex_lock(&cache->dentries.mutex);
	*request = (struct directory_request){ .directory = directory, .began_ms = clock_awake_ms() };
	TAILQ_INSERT_TAIL(&cache->dentries.requests, request, entry);
	pthread_mutex_unlock(&cache->dentries.mutex);
}

void dentries_end_request(struct cache *cache, struct directory_request *request)
{
	pthread_mutex_lock(&cache->dentries.mutex);
	TAILQ_REMOVE(&cache->dentries.requests, request, entry);
	pthread_cond_broadcast(&cache->dentries.request_ended);
	pthread_mutex_unlock(&cache->dentries.mutex);
}

static int expire(struct fuse_session *session, fuse_ino_t parent, const char *name)
{
#if FUSE_VERSION < FUSE_MAKE_VERSION(3, 16)
	return fuse_lowlevel_notify_expire_entry(session, parent, name, strlen(name), FUSE_LL_EXPIRE_ONLY);
#else
	return fuse_lowlevel_notify_expire_entry(session, parent, name, strlen(name));
#endif
}

static int tell_kernel(struct cache *cache, const struct cached_entry *entry, bool detach)
{
	struct fuse_session *session = cache->kernel.session;
	int r = kernel_enter(cache);
	if (r < 0)
		return r;
	if (!*entry->name)
		r = fuse_lowlevel_notify_inval_inode(session, entry->id, -1, 0);
	else if (detach)
		r = fuse_lowlevel_notify_inval_entry(session, entry->id, entry->name, strlen(entry->name));
	else if (dentries_are_rechecked(cache)) /* no dentry has this name, but the call waits for lookups as well */
		r = fuse_lowlevel_notify_inval_entry(session, entry->id, ".", 1);
	else
		r = expire(session, entry->id, entry->name);
	kernel_leave(cache);
	bool was_forgotten = r == -ENOENT || r == -ENOTDIR;
	return was_forgotten ? 0 : r;
}

/* Expiry may come too early for an unsettled name. Detaching cannot, but makes open files look deleted, so it is kept
 * for a name that has changed. */
static int revoke_entry(struct cache *cache, struct cached_entry *entry, bool unsettled)
{
	bool lapsed = entry->kept_until_ms < clock_awake_ms();
	bool detach = entry->has_changed ||
		      (!lapsed && unsettled && recheck_leads_elsewhere(cache, entry, entry->node, false));
	int r = lapsed ? 0 : tell_kernel(cache, entry, detach);
	bool was_left = *entry->name && dentries_are_rechecked(cache);
	bool may_stay_cached = !lapsed && !detach && (unsettled || was_left);

	pthread_mutex_lock(&cache->dentries.mutex);
	if (r < 0 || may_stay_cached)
		enlist(cache, entry);
	else
		destroy(cache, entry);
	pthread_mutex_unlock(&cache->dentries.mutex);
	return r;
}

static void revoke_names(struct task *task)
{
	struct revocation *revocation = CONTAINER_OF(task, struct revocation, task);
	struct cache *cache = revocation->cache;
	int64_t began_ms = clock_awake_ms();
	if (dentries_are_rechecked(cache))
		recheck_all(cache, &revocation->names);
	for (struct cached_entry *entry; (entry = STAILQ_FIRST(&revocation->names));) {
		STAILQ_REMOVE_HEAD(&revocation->names, link);
		pthread_mutex_lock(&cache->dentries.mutex);
		revocation->directory = entry->id;
		await_directory(cache, entry, began_ms);
		bool unsettled = is_unsettled(entry);
		pthread_mutex_unlock(&cache->dentries.mutex);
		revocation->result = first_error(revocation->result, revoke_entry(cache, entry, unsettled));
	}
	pthread_mutex_lock(&cache->dentries.mutex);
	LIST_REMOVE(revocation, entry);
	pthread_mutex_unlock(&cache->dentries.mutex);
}

/* Needs the mutex. Takes every entry off the lists, and returns when the last of the names lapses. */
static int64_t take_all(struct cache *cache, struct entry_list *names, struct entry_list *attributes)
{
	struct cache_dentries *dentries = &cache->dentries;
	int64_t last_ms = 0;
	dentries->revocations++;
	dentries->revoked_ms = clock_awake_ms();
	for (int term = 0; term < TERMS; term++) {
		for (struct cached_entry *entry; (entry = STAILQ_FIRST(&dentries->lists[term]));) {
			STAILQ_REMOVE_HEAD(&dentries->lists[term], link);
			if (*entry->name) {
				STAILQ_INSERT_TAIL(names, entry, link);
				last_ms = later(last_ms, entry->kept_until_ms);
			} else {
				STAILQ_INSERT_TAIL(attributes, entry, link);
			}
		}
		dentries->counts[term] = 0;
	}
	return last_ms;
}

/* To expire a name, the kernel takes its directory's i_rwsem, which may be held for any length of time:
 *
 *   create    holds the directory's i_rwsem, and waits in the fence, or for a backing that hangs
 *   refresh   FUSE_NOTIFY_INVAL_ENTRY waits for the i_rwsem
 *
 * So the names are revoked on another thread, and waited for only until they have timed out by themselves. */
static int await_names(struct cache *cache, struct revocation *revocation, int64_t lapse_ms)
{
	task_start(&revocation->task, cache->setup.pool, revoke_names);
	bool ended = task_await(&revocation->task, later(lapse_ms - clock_awake_ms(), 0) + 1);
	int r = ended ? revocation->result : 0;
	task_detach(&revocation->task);
	return r;
}

/* Names go first. That waits for the lookups in flight, whose inodes the kernel does not have until then, so that
 * invalidating their attributes would find nothing. */
int dentries_revoke(struct cache *cache)
{
	struct revocation *revocation = malloc(sizeof *revocation);
	if (!revocation)
		return -ENOMEM;
	*revocation = (struct revocation){ .cache = cache };
	STAILQ_INIT(&revocation->names);
	struct entry_list attributes = STAILQ_HEAD_INITIALIZER(attributes);

	pthread_mutex_lock(&cache->dentries.mutex);
	forget_lapsed(cache, clock_awake_ms());
	int64_t lapse_ms = take_all(cache, &revocation->names, &attributes);
	bool has_names = !STAILQ_EMPTY(&revocation->names);
	if (has_names)
		LIST_INSERT_HEAD(&cache->dentries.in_progress, revocation, entry);
	pthread_mutex_unlock(&cache->dentries.mutex);

	int result = 0;
	if (has_names)
		result = await_names(cache, revocation, lapse_ms);
	else
		free(revocation);
	for (struct cached_entry *entry; (entry = STAILQ_FIRST(&attributes));) {
		STAILQ_REMOVE_HEAD(&attributes, link);
		result = first_error(result, revoke_entry(cache, entry, false));
	}
	return result;
}

/* Needs the mutex. Returns 0 if the kernel cannot have the name cached. */
static int64_t find_lapse_ms(struct cache *cache, fuse_ino_t directory, const char *name)
{
	struct cache_dentries *dentries = &cache->dentries;
	int64_t now_ms = clock_awake_ms();
	forget_lapsed(cache, now_ms);
	if (!LIST_EMPTY(&dentries->in_progress)) /* a refresh has taken names off the lists */
		return now_ms + cached_ms(cache, TERM_FULL) + margins_ms[TERM_FULL];
	int64_t lapse_ms = 0;
	for (int term = 0; term < TERMS; term++) {
		const struct cached_entry *entry;
		STAILQ_FOREACH(entry, &dentries->lists[term], link)
			if (entry->id == directory && strcmp(entry->name, name) == 0)
				lapse_ms = later(lapse_ms, entry->kept_until_ms);
	}
	return lapse_ms;
}

/* It has an entry of its own, so that a refresh still finds the listed one. Returns NULL if memory is short. */
static struct revocation *start_expiry(struct cache *cache, fuse_ino_t directory, const char *name, int64_t lapse_ms)
{
	size_t size = strlen(name) + 1;
	struct revocation *revocation = malloc(sizeof *revocation);
	struct cached_entry *entry = malloc(sizeof *entry + size);
	if (!revocation || !entry) {
		free(revocation);
		free(entry);
		return NULL;
	}
	*entry = (struct cached_entry){ .term = TERM_FULL, .kept_until_ms = lapse_ms, .id = directory };
	entry->has_changed = dentries_are_rechecked(cache);
	memcpy(entry->name, name, size);
	*revocation = (struct revocation){ .cache = cache };
	STAILQ_INIT(&revocation->names);
	STAILQ_INSERT_TAIL(&revocation->names, entry, link);

	pthread_mutex_lock(&cache->dentries.mutex);
	LIST_INSERT_HEAD(&cache->dentries.in_progress, revocation, entry);
	pthread_mutex_unlock(&cache->dentries.mutex);
	task_start(&revocation->task, cache->setup.pool, revoke_names);
	return revocation;
}

int dentries_expire_name(struct cache *cache, struct node *parent, const char *name)
{
	assert(*name);
	fuse_ino_t directory = node_id(cache->setup.tree, parent);
	pthread_mutex_lock(&cache->dentries.mutex);
	int64_t lapse_ms = find_lapse_ms(cache, directory, name);
	pthread_mutex_unlock(&cache->dentries.mutex);
	if (lapse_ms == 0)
		return 0;
	struct revocation *revocation = start_expiry(cache, directory, name, lapse_ms);
	if (!revocation)
		return -ENOMEM;
	int64_t left_ms = later(lapse_ms - clock_awake_ms(), 0) + 1;
	bool ended = task_await(&revocation->task, earlier(left_ms, LONGEST_EXPIRY_MS));
	int r = ended ? revocation->result : -ETIMEDOUT;
	task_detach(&revocation->task);
	return r == 0 || lapse_ms < clock_awake_ms() ? 1 : r;
}
