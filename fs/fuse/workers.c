#include "fs/fuse/workers.h"

#include "fs/backing/credentials.h"
#include "fs/cache/kernel.h"
#include "fs/fuse/slow.h"
#include "fs/ops/request.h"
#include "support/clock.h"
#include "support/log.h"

#include <assert.h>
#include <linux/fuse.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
	MOST_IDLE_WORKERS = 8,
	BUSY_MS = 200,
	WATCH_INTERVAL_MS = 2,
	IDLE_WATCHES = 50,
	WAKE_SIGNAL = SIGUSR1,
	WAKE_INTERVAL_US = 1000,
	HEADER_ROOM = 4096,
	/* A write's data then starts on a page, which copies faster. */
	REQUEST_START = HEADER_ROOM - sizeof(struct fuse_in_header) - sizeof(struct fuse_write_in),
	REQUEST_BYTES = HEADER_ROOM + LARGEST_TRANSFER,
	SCRATCH_START = HEADER_ROOM + REQUEST_BYTES,
	MEMORY_BYTES = SCRATCH_START + LARGEST_TRANSFER,
};

static_assert(MOST_WORKERS - MOST_BACKGROUND_REQUESTS > 2 * MOST_WAITING_WORKERS,
	      "workers that wait for requests must leave others to serve them");

struct worker {
	struct workers *workers;
	pthread_t thread;
	char *memory;
	bool ended; /* both: the mutex */
	LIST_ENTRY(worker) entry;
};

void workers_init(struct workers *workers, const struct workers_setup *setup)
{
	cpu_set_t cpus;
	*workers = (struct workers){
		.setup = *setup,
		.has_one_cpu = sched_getaffinity(0, sizeof cpus, &cpus) == 0 && CPU_COUNT(&cpus) == 1,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.changed = PTHREAD_COND_INITIALIZER,
	};
}

void workers_want_stop(struct workers *workers, int error)
{
	pthread_mutex_lock(&workers->mutex);
	workers->stop_wanted = true;
	workers->error = first_error(workers->error, error);
	pthread_cond_broadcast(&workers->changed);
	pthread_mutex_unlock(&workers->mutex);
}

static void note_initialized(struct workers *workers)
{
	pthread_mutex_lock(&workers->mutex);
	workers->initialized = true;
	pthread_cond_broadcast(&workers->changed);
	pthread_mutex_unlock(&workers->mutex);
}

static bool is_ending(const struct workers *workers)
{
	return *workers->setup.phase >= MOUNT_ENDING;
}

static int add_worker(struct workers *workers);

static void keep_one_free(struct workers *workers)
{
	if (workers->idle > 0 || is_ending(workers))
		return;
	int r = add_worker(workers);
	if (r == -EUSERS)
		log_warning("all %d threads are waiting, for the backing or a lock server; requests will queue",
			    MOST_WORKERS);
	else if (r < 0)
		log_warning("cannot start another thread, so requests will queue: %s", strerror(-r));
}

void workers_expect_wait(struct workers *workers)
{
	workers->busy_until_ms = clock_now_ms() + BUSY_MS;
	keep_one_free(workers);
}

static bool is_busy(const struct workers *workers)
{
	bool is_unwatched = *workers->setup.phase != MOUNT_SERVING; /* the main thread is stopping the mount */
	return workers->setup.requests_are_slow || is_unwatched || workers->busy_until_ms > clock_now_ms();
}

static bool has_parallel_callers(struct workers *workers, const struct fuse_in_header *header)
{
	bool has_no_caller = header->opcode == FUSE_RELEASE || header->opcode == FUSE_RELEASEDIR || !header->pid;
	if (workers->has_one_cpu || has_no_caller)
		return false;
	return atomic_exchange(&workers->last_caller, (int)header->pid) != (int)header->pid;
}

static void start_watch(struct workers *workers)
{
	pthread_mutex_lock(&workers->mutex);
	workers->watched = true;
	pthread_cond_broadcast(&workers->changed);
	pthread_mutex_unlock(&workers->mutex);
}

static void provide_for_others(struct workers *workers, const struct fuse_in_header *header)
{
	workers->taken++;
	if (has_parallel_callers(workers, header) || header->opcode == FUSE_FSYNC)
		workers_expect_wait(workers);
	else if (is_busy(workers))
		keep_one_free(workers);
	else if (!workers->watched)
		start_watch(workers);
}

static void serve(struct workers *workers, const struct fuse_buf *request)
{
	const struct fuse_in_header *header = request->mem;
	bool is_init = header->opcode == FUSE_INIT;
	caller_next_request();
	int64_t began_ms = clock_read_ms(CLOCK_MONOTONIC_COARSE);
	workers->setup.serve(workers->setup.context, request);
	slow_check_request(workers, header, clock_read_ms(CLOCK_MONOTONIC_COARSE) - began_ms);
	if (fuse_session_exited(workers->setup.session))
		workers_want_stop(workers, is_init ? -EPROTO : 0);
	else if (is_init)
		note_initialized(workers);
}

/* Returns whether to go on. Either way it no longer counts as idle. */
static bool take_request(struct worker *worker)
{
	struct workers *workers = worker->workers;
	struct fuse_buf request = { .mem = worker->memory + REQUEST_START };
	ssize_t size = or_errno(read(fuse_session_fd(workers->setup.session), request.mem, REQUEST_BYTES));
	workers->idle--;
	bool was_withdrawn = size == -ENOENT;
	if (size == -EINTR || size == -EAGAIN || was_withdrawn)
		return true;
	bool was_unmounted = size == -ENODEV || size == -ECONNABORTED;
	if (was_unmounted) {
		workers_want_stop(workers, 0);
		return false;
	}
	if (size < (ssize_t)sizeof(struct fuse_in_header)) {
		workers_want_stop(workers, size < 0 ? (int)size : -EIO);
		return false;
	}
	provide_for_others(workers, request.mem);
	request.size = size;
	serve(workers, &request);
	return true;
}

/* Returns false if enough others are idle, and the worker should end. */
static bool become_idle(struct workers *workers)
{
	if (is_ending(workers))
		return false;
	unsigned idle = workers->idle;
	unsigned most = idle > 0 && is_busy(workers) ? MOST_IDLE_WORKERS : 1;
	while (idle < most)
		if (atomic_compare_exchange_weak(&workers->idle, &idle, idle + 1))
			return true;
	return false;
}

static void *work(void *context)
{
	struct worker *worker = context;
	struct workers *workers = worker->workers;
	sigset_t wake;
	sigemptyset(&wake);
	sigaddset(&wake, WAKE_SIGNAL);
	pthread_sigmask(SIG_UNBLOCK, &wake, NULL);
	request_lend_scratch(worker->memory + SCRATCH_START);
	caller_thread_begin();
	while (take_request(worker) && become_idle(workers))
		;
	caller_thread_end();
	munmap(worker->memory, MEMORY_BYTES);
	pthread_mutex_lock(&workers->mutex);
	worker->ended = true;
	pthread_mutex_unlock(&workers->mutex);
	return NULL;
}

/* This and the next need the mutex. An ended worker has only to return. */
static void reap(struct workers *workers)
{
	for (struct worker *worker = LIST_FIRST(&workers->all), *next; worker; worker = next) {
		next = LIST_NEXT(worker, entry);
		if (!worker->ended)
			continue;
		pthread_join(worker->thread, NULL);
		LIST_REMOVE(worker, entry);
		workers->count--;
		free(worker);
	}
}

static int launch(struct workers *workers, struct worker *worker)
{
	reap(workers);
	if (workers->count == MOST_WORKERS)
		return -EUSERS;
	workers->idle++;
	int r = -pthread_create(&worker->thread, NULL, work, worker);
	if (r < 0) {
		workers->idle--;
		return r;
	}
	LIST_INSERT_HEAD(&workers->all, worker, entry);
	workers->count++;
	return 0;
}

/* Returns 0, -EUSERS at the cap, or -errno. */
static int add_worker(struct workers *workers)
{
	struct worker *worker = calloc(1, sizeof *worker);
	if (!worker)
		return -ENOMEM;
	worker->workers = workers;
	worker->memory = mmap(NULL, MEMORY_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (worker->memory == MAP_FAILED) {
		free(worker);
		return -ENOMEM;
	}
	pthread_mutex_lock(&workers->mutex);
	int r = launch(workers, worker);
	pthread_mutex_unlock(&workers->mutex);
	if (r < 0) {
		munmap(worker->memory, MEMORY_BYTES);
		free(worker);
	}
	return r;
}

static void on_wake_signal(int number)
{
}

int workers_start(struct workers *workers)
{
	if (sigaction(WAKE_SIGNAL, &(struct sigaction){ .sa_handler = on_wake_signal }, NULL) < 0)
		return -errno;
	return add_worker(workers);
}

bool workers_await_mount(struct workers *workers)
{
	pthread_mutex_lock(&workers->mutex);
	while (!workers->initialized && !workers->stop_wanted)
		pthread_cond_wait(&workers->changed, &workers->mutex);
	bool mounted = !workers->stop_wanted;
	pthread_mutex_unlock(&workers->mutex);
	return mounted;
}

/* Needs the mutex. The watch ends once the mount is quiet, and must not leave a request unwatched:
 *
 *   worker    stops being idle, then reads `watched`
 *   watcher   clears `watched`, then reads `idle`
 *
 * One of the two sees the other, and the watch begins again. */
static void watch(struct workers *workers)
{
	unsigned quiet_watches = 0;
	while (quiet_watches < IDLE_WATCHES && !workers->stop_wanted) {
		unsigned taken = workers->taken;
		struct timespec next = clock_deadline(CLOCK_MONOTONIC, WATCH_INTERVAL_MS);
		pthread_cond_clockwait(&workers->changed, &workers->mutex, CLOCK_MONOTONIC, &next);
		bool took_none = taken == workers->taken;
		quiet_watches = took_none ? quiet_watches + 1 : 0;
		bool is_held_up = took_none && workers->idle == 0;
		if (is_held_up) {
			pthread_mutex_unlock(&workers->mutex);
			workers_expect_wait(workers);
			pthread_mutex_lock(&workers->mutex);
		}
	}
	workers->watched = false;
	if (workers->idle == 0)
		workers->watched = true;
}

int workers_await_stop(struct workers *workers)
{
	pthread_mutex_lock(&workers->mutex);
	while (!workers->stop_wanted) {
		if (workers->watched)
			watch(workers);
		else
			pthread_cond_wait(&workers->changed, &workers->mutex);
	}
	int error = workers->error;
	pthread_mutex_unlock(&workers->mutex);
	return error;
}

bool workers_stop_is_wanted(struct workers *workers)
{
	pthread_mutex_lock(&workers->mutex);
	bool wanted = workers->stop_wanted;
	pthread_mutex_unlock(&workers->mutex);
	return wanted;
}

/* Returns whether any is left. */
static bool wake_all(struct workers *workers)
{
	pthread_mutex_lock(&workers->mutex);
	reap(workers);
	struct worker *worker;
	LIST_FOREACH(worker, &workers->all, entry)
		pthread_kill(worker->thread, WAKE_SIGNAL);
	bool any = workers->count > 0;
	pthread_mutex_unlock(&workers->mutex);
	return any;
}

/* A signal may come just before a worker starts to read, so it is repeated. */
void workers_end(struct workers *workers)
{
	assert(is_ending(workers));
	while (wake_all(workers))
		usleep(WAKE_INTERVAL_US);
}
