#include "fs/ops/filesystem.h"
#include "fs/tree/resolve.h"
#include "support/clock.h"

enum { MOST_FULL_PROMISES = 4096 };

/* The kernel starts a time-out only when the asking thread next runs, so a promise is kept for longer than that. */
static const struct {
	int64_t cached_ms, kept_ms;
} terms[TERMS] = { [TERM_FULL] = { 1000, 2000 }, [TERM_BRIEF] = { 100, 500 } };

struct promise {
	STAILQ_ENTRY(promise) entry;
	int64_t kept_until_ms;
	fuse_ino_t id;		   /* of the directory, or with no name of the file; the kernel may have forgotten it */
	struct revalidation *slot; /* only for a revalidation, like the next two */
	struct node *parent, *node; /* references */
	char name[];
};

void promises_init(struct filesystem *filesystem)
{
	filesystem->promises.mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	for (int term = 0; term < TERMS; term++)
		STAILQ_INIT(&filesystem->promises.lists[term]);
}

/* This and the next three need the mutex. */
static void destroy(struct filesystem *filesystem, struct promise *promise)
{
	if (promise->slot && promise->slot->promise == promise) {
		promise->slot->promise = NULL;
		promise->slot->thread = 0;
	}
	node_unref(filesystem, promise->parent);
	node_unref(filesystem, promise->node);
	free(promise);
}

static void forget_lapsed(struct filesystem *filesystem, int64_t now_ms)
{
	struct promises *promises = &filesystem->promises;
	for (int term = 0; term < TERMS; term++) {
		struct promise *oldest;
		while ((oldest = STAILQ_FIRST(&promises->lists[term])) && oldest->kept_until_ms < now_ms) {
			STAILQ_REMOVE_HEAD(&promises->lists[term], entry);
			promises->counts[term]--;
			destroy(filesystem, oldest);
		}
	}
}

static void enlist(struct promises *promises, struct promise *promise, enum promise_term term)
{
	STAILQ_INSERT_TAIL(&promises->lists[term], promise, entry);
	promises->counts[term]++;
}

static struct promise *add(struct filesystem *filesystem, struct node *node, const char *name, enum promise_term term,
			   int64_t now_ms)
{
	size_t size = strlen(name) + 1;
	struct promise *promise = malloc(sizeof *promise + size);
	if (!promise)
		return NULL;
	*promise = (struct promise){ .kept_until_ms = now_ms + terms[term].kept_ms, .id = node_id(filesystem, node) };
	memcpy(promise->name, name, size);
	enlist(&filesystem->promises, promise, term);
	return promise;
}

void promises_free(struct filesystem *filesystem)
{
	forget_lapsed(filesystem, INT64_MAX);
}

static enum promise_term choose_term(struct filesystem *filesystem, int64_t now_ms)
{
	forget_lapsed(filesystem, now_ms);
	return filesystem->promises.counts[TERM_FULL] < MOST_FULL_PROMISES ? TERM_FULL : TERM_BRIEF;
}

static void leave_unsettled(struct filesystem *filesystem, struct promise *promise, struct revalidation *slot,
			    struct node *parent, struct node *node)
{
	node_ref(filesystem, promise->parent = parent);
	node_ref(filesystem, promise->node = node);
	promise->slot = slot;
	slot->promise = promise;
}

double promise_name(struct filesystem *filesystem, const struct finding *finding, struct node *node, pid_t revalidator)
{
	struct promises *promises = &filesystem->promises;
	if (!promises->can_expire || revalidator == 0)
		return 0;
	struct revalidation *slot = revalidator > 0 ? &promises->revalidations[revalidator % REVALIDATION_SLOTS] : NULL;
	int64_t now_ms = clock_now_ms();
	pthread_mutex_lock(&promises->mutex);
	enum promise_term term = choose_term(filesystem, now_ms);
	bool possible = finding->generation == coherence_generation(filesystem) && (!slot || slot->thread == 0);
	struct promise *promise = possible ? add(filesystem, finding->parent, finding->name, term, now_ms) : NULL;
	if (promise && slot) {
		leave_unsettled(filesystem, promise, slot, finding->parent, node);
		slot->thread = revalidator;
	}
	pthread_mutex_unlock(&promises->mutex);
	return promise ? terms[term].cached_ms / 1000.0 : 0;
}

double promise_attributes(struct filesystem *filesystem, struct node *node, uint64_t generation)
{
	struct node_promise *made = &node->promise;
	int64_t now_ms = clock_now_ms(), left_ms = 0;
	pthread_mutex_lock(&filesystem->promises.mutex);
	if (generation == coherence_generation(filesystem)) {
		enum promise_term term = choose_term(filesystem, now_ms);
		uint64_t revocations = filesystem->promises.revocations;
		bool serves = made->revocations == revocations && made->until_ms - now_ms > terms[term].cached_ms / 2;
		if (!serves && add(filesystem, node, "", term, now_ms))
			*made = (struct node_promise){ revocations, now_ms + terms[term].cached_ms };
		left_ms = made->revocations == revocations && made->until_ms > now_ms ? made->until_ms - now_ms : 0;
	}
	pthread_mutex_unlock(&filesystem->promises.mutex);
	return left_ms / 1000.0;
}

int promise_moved_name(struct filesystem *filesystem, struct node *parent, const char *name)
{
	if (!filesystem->promises.can_expire)
		return 0;
	int64_t now_ms = clock_now_ms();
	pthread_mutex_lock(&filesystem->promises.mutex);
	forget_lapsed(filesystem, now_ms);
	struct promise *promise = add(filesystem, parent, name, TERM_FULL, now_ms);
	pthread_mutex_unlock(&filesystem->promises.mutex);
	return promise ? 0 : -ENOMEM;
}

void promise_settle(struct filesystem *filesystem, pid_t thread)
{
	struct revalidation *slot = &filesystem->promises.revalidations[(unsigned)thread % REVALIDATION_SLOTS];
	int expected = thread;
	if (thread != 0 && slot->thread == thread)
		atomic_compare_exchange_strong(&slot->thread, &expected, 0);
}

static int expire(struct filesystem *filesystem, const struct promise *promise)
{
	const char *name = promise->name;
#if FUSE_VERSION < FUSE_MAKE_VERSION(3, 16)
	return fuse_lowlevel_notify_expire_entry(filesystem->session, promise->id, name, strlen(name),
						 FUSE_LL_EXPIRE_ONLY);
#else
	return fuse_lowlevel_notify_expire_entry(filesystem->session, promise->id, name, strlen(name));
#endif
}

static bool has_changed(struct filesystem *filesystem, const struct promise *promise)
{
	struct reach parent;
	struct attributes attributes;
	int r = reach_node(filesystem, NULL, promise->parent, &parent, NULL);
	if (r == 0)
		r = recipe_refresh_names(&filesystem->recipe, parent.fd);
	if (r == 0)
		r = recipe_stat(&filesystem->recipe, parent.fd, promise->name, &attributes);
	reach_end(filesystem, &parent);
	if (r < 0)
		return r != -EACCES;
	return !node_matches(filesystem, promise->node, &attributes) ||
	       !reach_confirm(filesystem, promise->node, &attributes);
}

/* Expiry may come too early for an unsettled name. Detaching cannot, but makes open files look deleted. */
static int revoke_one(struct filesystem *filesystem, struct promise *promise, enum promise_term term)
{
	struct promises *promises = &filesystem->promises;
	pthread_mutex_lock(&promises->mutex);
	bool unsettled = promise->slot && promise->slot->promise == promise && promise->slot->thread != 0;
	pthread_mutex_unlock(&promises->mutex);
	bool detach = unsettled && has_changed(filesystem, promise);
	int r;
	if (!*promise->name)
		r = fuse_lowlevel_notify_inval_inode(filesystem->session, promise->id, -1, 0);
	else if (detach)
		r = fuse_lowlevel_notify_inval_entry(filesystem->session, promise->id, promise->name,
						     strlen(promise->name));
	else
		r = expire(filesystem, promise);
	r = r == -ENOENT || r == -ENOTDIR ? 0 : r;
	pthread_mutex_lock(&promises->mutex);
	if (r < 0 || (unsettled && !detach && promise->kept_until_ms >= clock_now_ms()))
		enlist(promises, promise, term);
	else
		destroy(filesystem, promise);
	pthread_mutex_unlock(&promises->mutex);
	return r;
}

static int revoke_kind(struct filesystem *filesystem, struct promise_list *list, enum promise_term term, bool names)
{
	struct promise_list others = STAILQ_HEAD_INITIALIZER(others);
	int result = 0;
	for (struct promise *promise; (promise = STAILQ_FIRST(list));) {
		STAILQ_REMOVE_HEAD(list, entry);
		int r = 0;
		if ((*promise->name != '\0') == names)
			r = revoke_one(filesystem, promise, term);
		else
			STAILQ_INSERT_TAIL(&others, promise, entry);
		result = result < 0 ? result : r;
	}
	STAILQ_CONCAT(list, &others);
	return result;
}

/* Names go first: that waits for the lookups in flight, whose files the kernel does not have until then. */
int promises_revoke(struct filesystem *filesystem)
{
	struct promises *promises = &filesystem->promises;
	struct promise_list taken[TERMS];
	pthread_mutex_lock(&promises->mutex);
	forget_lapsed(filesystem, clock_now_ms());
	promises->revocations++;
	for (int term = 0; term < TERMS; term++) {
		STAILQ_INIT(&taken[term]);
		STAILQ_CONCAT(&taken[term], &promises->lists[term]);
		promises->counts[term] = 0;
	}
	pthread_mutex_unlock(&promises->mutex);
	int result = 0;
	for (int names = 1; names >= 0; names--) {
		for (int term = 0; term < TERMS; term++) {
			int r = revoke_kind(filesystem, &taken[term], term, names);
			result = result < 0 ? result : r;
		}
	}
	return result;
}
