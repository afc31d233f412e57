#include "fs/cache/recall.h"

#include "core/container_of.h"
#include "core/timing.h"
#include "fs/backing/descriptor.h"
#include "fs/cache/kernel.h"
#include "fs/cache/own_mount.h"
#include "fs/cache/pages.h"
#include "support/clock.h"
#include "support/syscall.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum { PROBED_PAGES = 32, PROBE_PATIENCE_MS = 20, PROOF_PATIENCE_MS = 60 * 1000, NO_MEMORY_PAUSE_MS = 10 };

struct sweeper {
	struct job job;
	struct recall *recall;
	int probe;		 /* -1 until it is needed */
	bool has_entered_kernel; /* until the probe is closed, as that sends a FLUSH before Linux 5.16 */
};

struct recall {
	struct cache *cache; /* constant, like the next two */
	struct node *node;   /* a reference */
	struct pool *pool;

	pthread_mutex_t mutex; /* guards the rest */
	pthread_cond_t changed;
	unsigned references; /* its owner and the sweepers */
	struct page_runs given;
	LIST_HEAD(, waiting_read) reads;
	struct sweeper *sweeper; /* the one whose work counts, or NULL */
	struct page_run piece;	 /* what it is working on */
	uint64_t unproven;	 /* a bit for each page of that which awaits a READ */
	int error;
};

static off_t page_bytes(void)
{
	return sysconf(_SC_PAGESIZE);
}

/* Unsigned, as the last page that a file can have ends past INT64_MAX. */
struct page_run pages_touched_by(off_t offset, size_t size)
{
	uint64_t page = page_bytes();
	return (struct page_run){ offset / page_bytes(), (int64_t)(((uint64_t)offset + size + page - 1) / page) };
}

struct page_run pages_filled_by(off_t offset, size_t size)
{
	uint64_t page = page_bytes();
	return (struct page_run){ (int64_t)(((uint64_t)offset + page - 1) / page),
				  (int64_t)(((uint64_t)offset + size) / page) };
}

/* With 0, which means "to the end" to both calls that take it, if it would overflow. */
static off_t length_of(struct page_run run)
{
	return run.end > INT64_MAX / page_bytes() ? 0 : (run.end - run.first) * page_bytes();
}

struct recall *recall_new(struct cache *cache, struct node *node, struct pool *pool)
{
	struct recall *recall = malloc(sizeof *recall);
	if (!recall)
		return NULL;
	*recall = (struct recall){
		.cache = cache,
		.node = node,
		.pool = pool,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.changed = PTHREAD_COND_INITIALIZER,
		.references = 1,
	};
	node_ref(cache->setup.tree, node);
	return recall;
}

void recall_free(struct recall *recall)
{
	if (!recall)
		return;
	pthread_mutex_lock(&recall->mutex);
	bool was_last = --recall->references == 0;
	pthread_mutex_unlock(&recall->mutex);
	if (!was_last)
		return;
	assert(LIST_EMPTY(&recall->reads));
	node_unref(recall->cache->setup.tree, recall->node);
	free(recall);
}

/* The functions down to sweep_piece need the mutex. */

static void await_change(struct recall *recall, int64_t patience_ms)
{
	struct timespec deadline = clock_deadline(CLOCK_MONOTONIC, patience_ms);
	pthread_cond_clockwait(&recall->changed, &recall->mutex, CLOCK_MONOTONIC, &deadline);
}

static void dismiss_sweeper(struct recall *recall)
{
	recall->sweeper = NULL;
	recall->piece = (struct page_run){ 0 };
	recall->unproven = 0;
	pthread_cond_broadcast(&recall->changed);
}

static void note_proven(struct recall *recall, struct page_run pages)
{
	int64_t end = earlier(pages.end, earlier(recall->piece.end, recall->piece.first + PROBED_PAGES));
	for (int64_t page = later(pages.first, recall->piece.first); page < end; page++)
		recall->unproven &= ~(UINT64_C(1) << (page - recall->piece.first));
}

/* The lowest pages that are still out, up to those of a waiting READ. Empty if none is. */
static struct page_run next_piece(struct recall *recall)
{
	while (recall->given.count > 0) {
		struct page_run piece = recall->given.runs[0];
		int64_t back_until = piece.first;
		const struct waiting_read *read;
		LIST_FOREACH(read, &recall->reads, entry) {
			if (read->pages.first <= piece.first)
				back_until = later(back_until, read->pages.end);
			else
				piece.end = earlier(piece.end, read->pages.first);
		}
		if (back_until == piece.first)
			return piece;
		page_runs_remove_below(&recall->given, back_until);
	}
	return (struct page_run){ 0 };
}

/* A write-back holds its open file, so there is none once the last that can map has been released. */
static bool needs_proof(const struct recall *recall)
{
	return !recall->cache->kernel.awaits_write_backs && pages_of(recall->node)->mappers > 0 && recall->error == 0;
}

static int open_probe(struct recall *recall)
{
	AUTO_DESCRIPTOR(path);
	path = own_mount_open(recall->cache, recall->node);
	return path < 0 ? path : descriptor_open(NULL, path, "", O_RDONLY | O_CLOEXEC, 0);
}

/* Needs no mutex. Returns i_size, or -errno. */
static off_t provoke_reads(struct sweeper *sweeper, struct page_run piece)
{
	if (sweeper->probe < 0)
		sweeper->probe = open_probe(sweeper->recall);
	if (sweeper->probe < 0)
		return sweeper->probe;
	int r = -posix_fadvise(sweeper->probe, piece.first * page_bytes(), length_of(piece), POSIX_FADV_WILLNEED);
	return r < 0 ? r : own_mount_cached_size(sweeper->probe);
}

/* Needs no mutex. Returns as provoke_reads does. */
static off_t probe(struct sweeper *sweeper, struct page_run piece)
{
	int r = sweeper->has_entered_kernel ? 0 : kernel_enter(sweeper->recall->cache);
	if (r < 0)
		return r;
	sweeper->has_entered_kernel = true;
	return provoke_reads(sweeper, piece);
}

/* Needs no mutex. */
static int invalidate(const struct recall *recall, struct page_run piece)
{
	return kernel_invalidate_range(recall->cache, recall->node, piece.first * page_bytes(), length_of(piece));
}

/* It lets go of the mutex meanwhile. The kernel reads no page that it has, even an empty one, so a proof may take
 * several rounds. */
static void sweep_piece(struct sweeper *sweeper, struct page_run piece)
{
	struct recall *recall = sweeper->recall;
	bool probes = needs_proof(recall);
	if (probes)
		piece.end = earlier(piece.end, piece.first + PROBED_PAGES);
	recall->piece = piece;
	recall->unproven = probes ? (UINT64_C(1) << (piece.end - piece.first)) - 1 : 0;
	int64_t deadline_ms = clock_now_ms() + PROOF_PATIENCE_MS;
	do {
		bool is_overdue = clock_now_ms() >= deadline_ms;
		pthread_mutex_unlock(&recall->mutex);
		int r = invalidate(recall, piece);
		off_t size = r;
		if (r == 0 && probes)
			size = is_overdue ? -ETIMEDOUT : probe(sweeper, piece);
		pthread_mutex_lock(&recall->mutex);
		if (recall->sweeper != sweeper)
			return;
		if (r == 0 && probes && !needs_proof(recall))
			break; /* the file has been closed meanwhile, and may be out of reach */
		if (size < 0) {
			recall->error = first_error(recall->error, (int)size);
			break;
		}
		/* No READ comes for a page past the end, and the truncation that put it there has waited itself. */
		note_proven(recall, (struct page_run){ pages_touched_by(size, 0).end, INT64_MAX });
		if (recall->unproven)
			await_change(recall, PROBE_PATIENCE_MS);
	} while (recall->sweeper == sweeper && recall->unproven);
	if (recall->sweeper == sweeper)
		page_runs_remove_below(&recall->given, piece.end);
}

static void sweep(struct job *job)
{
	struct sweeper *sweeper = CONTAINER_OF(job, struct sweeper, job);
	struct recall *recall = sweeper->recall;
	pthread_mutex_lock(&recall->mutex);
	while (recall->sweeper == sweeper) {
		struct page_run piece = next_piece(recall);
		if (page_run_is_empty(piece))
			dismiss_sweeper(recall);
		else
			sweep_piece(sweeper, piece);
	}
	pthread_mutex_unlock(&recall->mutex);
	descriptor_done(&sweeper->probe);
	if (sweeper->has_entered_kernel)
		kernel_leave(recall->cache);
	free(sweeper);
	recall_free(recall);
}

/* Needs the mutex. Returns false if memory is short. */
static bool start_sweeper(struct recall *recall)
{
	struct sweeper *sweeper = malloc(sizeof *sweeper);
	if (!sweeper)
		return false;
	*sweeper = (struct sweeper){ .job.run = sweep, .recall = recall, .probe = -1 };
	recall->references++;
	recall->sweeper = sweeper;
	pool_add(recall->pool, &sweeper->job);
	return true;
}

int recall_run(struct recall *recall)
{
	recall->cache->setup.expect_wait(recall->cache->setup.context);
	pthread_mutex_lock(&recall->mutex);
	recall->error = 0;
	while (recall->given.count > 0 || recall->sweeper) {
		if (recall->sweeper || start_sweeper(recall))
			pthread_cond_wait(&recall->changed, &recall->mutex);
		else
			await_change(recall, NO_MEMORY_PAUSE_MS);
	}
	int r = recall->error;
	pthread_mutex_unlock(&recall->mutex);
	return r;
}

void recall_await_end(struct recall *recall, int64_t patience_ms)
{
	struct timespec deadline = clock_deadline(CLOCK_MONOTONIC, patience_ms);
	pthread_mutex_lock(&recall->mutex);
	while (recall->given.count > 0 &&
	       pthread_cond_clockwait(&recall->changed, &recall->mutex, CLOCK_MONOTONIC, &deadline) == 0)
		;
	pthread_mutex_unlock(&recall->mutex);
}

void recall_note_given(struct recall *recall, struct page_run pages)
{
	pthread_mutex_lock(&recall->mutex);
	assert(!recall->sweeper);
	page_runs_add(&recall->given, pages);
	pthread_mutex_unlock(&recall->mutex);
}

/* The sweeper may have passed these pages, so another starts from the lowest. */
bool recall_extend(struct recall *recall, struct page_run pages)
{
	pthread_mutex_lock(&recall->mutex);
	bool is_running = recall->given.count > 0;
	if (is_running && !page_run_is_empty(pages)) {
		page_runs_add(&recall->given, pages);
		dismiss_sweeper(recall);
	}
	pthread_mutex_unlock(&recall->mutex);
	return is_running;
}

void recall_begin_wait(struct recall *recall, struct waiting_read *read)
{
	pthread_mutex_lock(&recall->mutex);
	LIST_INSERT_HEAD(&recall->reads, read, entry);
	if (page_runs_meet(read->pages, recall->piece))
		dismiss_sweeper(recall);
	pthread_mutex_unlock(&recall->mutex);
}

void recall_end_wait(struct recall *recall, struct waiting_read *read)
{
	pthread_mutex_lock(&recall->mutex);
	LIST_REMOVE(read, entry);
	pthread_mutex_unlock(&recall->mutex);
}

void recall_note_probe(struct recall *recall, struct page_run pages)
{
	pthread_mutex_lock(&recall->mutex);
	bool awaited_proof = recall->unproven != 0;
	note_proven(recall, pages);
	if (awaited_proof && !recall->unproven)
		pthread_cond_broadcast(&recall->changed);
	pthread_mutex_unlock(&recall->mutex);
}
