#include "fs/backing/credentials.h"
#include "fs/fuse/init.h"
#include "fs/ops/filesystem.h"
#include "support/clock.h"
#include "support/log.h"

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

struct worker {
	struct filesystem *filesystem;
	pthread_t thread;
	char *memory;
	bool ended; /* both: the mutex */
	LIST_ENTRY(worker) entry;
};

static _Thread_local char *scratch;

char *workers_scratch(void)
{
	return scratch;
}

void workers_init(struct filesystem *filesystem)
{
	cpu_set_t cpus;
	filesystem->workers = (struct workers){
		.has_one_cpu = sched_getaffinity(0, sizeof cpus, &cpus) == 0 && CPU_COUNT(&cpus) == 1,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.changed = PTHREAD_COND_INITIALIZER,
	};
}

void workers_want_stop(struct filesystem *filesystem, int error)
{
	struct workers *workers = &filesystem->workers;
	pthread_mutex_lock(&workers->mutex);
	workers->stop_wanted = true;
	workers->error = workers->error ? workers->error : error;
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

/* The others may have been queued before the thread that they name did anything else. */
static bool is_awaited_by_its_thread(uint32_t opcode)
{
	return opcode != FUSE_READ && opcode != FUSE_WRITE && opcode != FUSE_RELEASE && opcode != FUSE_RELEASEDIR &&
	       opcode != FUSE_FORGET && opcode != FUSE_BATCH_FORGET && opcode != FUSE_INTERRUPT;
}

static void serve(struct filesystem *filesystem, const struct fuse_buf *request)
{
	const struct fuse_in_header *header = request->mem;
	if (is_awaited_by_its_thread(header->opcode))
		promise_settle(filesystem, (pid_t)header->pid);
	caller_next_request();
	if (header->opcode == FUSE_INIT)
		handshake_serve(filesystem, request);
	else
		fuse_session_process_buf(filesystem->session, request);
	if (fuse_session_exited(filesystem->session))
		workers_want_stop(filesystem, header->opcode == FUSE_INIT ? -EPROTO : 0);
	else if (header->opcode == FUSE_INIT)
		note_initialized(&filesystem->workers);
	retries_sweep(filesystem, false);
}

static int add_worker(struct filesystem *filesystem);

static void keep_one_free(struct filesystem *filesystem)
{
	int r = filesystem->workers.idle == 0 && !filesystem->workers.ending ? add_worker(filesystem) : 0;
	if (r < 0)
		log_warning("cannot start another thread, so requests will queue: %s", strerror(-r));
}

void workers_expect_wait(struct filesystem *filesystem)
{
	filesystem->workers.busy_until_ms = clock_now_ms() + BUSY_MS;
	keep_one_free(filesystem);
}

static bool is_busy(struct filesystem *filesystem)
{
	return filesystem->recipe.remote || filesystem->closing || filesystem->workers.busy_until_ms > clock_now_ms();
}

static bool has_parallel_callers(struct workers *workers, const struct fuse_in_header *header)
{
	if (workers->has_one_cpu || header->opcode == FUSE_RELEASE || header->opcode == FUSE_RELEASEDIR || !header->pid)
		return false;
	return atomic_exchange(&workers->last_caller, (int)header->pid) != (int)header->pid;
}

static void provide_for_others(struct filesystem *filesystem, const struct fuse_in_header *header)
{
	struct workers *workers = &filesystem->workers;
	workers->taken++;
	if (has_parallel_callers(workers, header) || header->opcode == FUSE_FSYNC) {
		workers_expect_wait(filesystem);
	} else if (is_busy(filesystem)) {
		keep_one_free(filesystem);
	} else if (!workers->watched) {
		pthread_mutex_lock(&workers->mutex);
		workers->watched = true;
		pthread_cond_broadcast(&workers->changed);
		pthread_mutex_unlock(&workers->mutex);
	}
}

/* Returns whether to go on. Either way it no longer counts as idle. */
static bool take_request(struct worker *worker)
{
	struct filesystem *filesystem = worker->filesystem;
	struct fuse_buf request = { .mem = worker->memory + REQUEST_START };
	ssize_t size = or_errno(read(fuse_session_fd(filesystem->session), request.mem, REQUEST_BYTES));
	filesystem->workers.idle--;
	if (size == -EINTR || size == -EAGAIN || size == -ENOENT)
		return true;
	if (size < (ssize_t)sizeof(struct fuse_in_header)) {
		workers_want_stop(filesystem, size == -ENODEV || size == -ECONNABORTED ? 0 : size < 0 ? size : -EIO);
		return false;
	}
	provide_for_others(filesystem, request.mem);
	request.size = size;
	serve(filesystem, &request);
	return true;
}

static bool become_idle(struct filesystem *filesystem)
{
	struct workers *workers = &filesystem->workers;
	unsigned idle = workers->idle, most = idle > 0 && is_busy(filesystem) ? MOST_IDLE_WORKERS : 1;
	while (idle < most && !atomic_compare_exchange_weak(&workers->idle, &idle, idle + 1))
		;
	return idle < most && !workers->ending;
}

static void *work(void *context)
{
	struct worker *worker = context;
	struct workers *workers = &worker->filesystem->workers;
	scratch = worker->memory + SCRATCH_START;
	caller_thread_begin();
	while (take_request(worker) && become_idle(worker->filesystem))
		;
	caller_thread_end();
	munmap(worker->memory, MEMORY_BYTES);
	pthread_mutex_lock(&workers->mutex);
	worker->ended = true;
	pthread_mutex_unlock(&workers->mutex);
	return NULL;
}

/* Needs the mutex. */
static void reap(struct workers *workers)
{
	for (struct worker *worker = LIST_FIRST(&workers->all), *next; worker; worker = next) {
		next = LIST_NEXT(worker, entry);
		if (worker->ended) {
			pthread_join(worker->thread, NULL);
			LIST_REMOVE(worker, entry);
			free(worker);
		}
	}
}

static int launch(struct workers *workers, struct worker *worker)
{
	pthread_mutex_lock(&workers->mutex);
	reap(workers);
	workers->idle++;
	int r = -pthread_create(&worker->thread, NULL, work, worker);
	if (r == 0)
		LIST_INSERT_HEAD(&workers->all, worker, entry);
	else
		workers->idle--;
	pthread_mutex_unlock(&workers->mutex);
	return r;
}

static int add_worker(struct filesystem *filesystem)
{
	struct worker *worker = calloc(1, sizeof *worker);
	if (!worker)
		return -ENOMEM;
	worker->filesystem = filesystem;
	worker->memory = mmap(NULL, MEMORY_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int r = worker->memory == MAP_FAILED ? -ENOMEM : launch(&filesystem->workers, worker);
	if (r < 0 && worker->memory != MAP_FAILED)
		munmap(worker->memory, MEMORY_BYTES);
	if (r < 0)
		free(worker);
	return r;
}

static void on_wake_signal(int number)
{
}

int workers_start(struct filesystem *filesystem)
{
	sigset_t wake;
	sigemptyset(&wake);
	sigaddset(&wake, WAKE_SIGNAL);
	pthread_sigmask(SIG_UNBLOCK, &wake, NULL);
	int r = or_errno(sigaction(WAKE_SIGNAL, &(struct sigaction){ .sa_handler = on_wake_signal }, NULL));
	return r < 0 ? r : add_worker(filesystem);
}

bool workers_await_mount(struct filesystem *filesystem)
{
	struct workers *workers = &filesystem->workers;
	pthread_mutex_lock(&workers->mutex);
	while (!workers->initialized && !workers->stop_wanted)
		pthread_cond_wait(&workers->changed, &workers->mutex);
	bool mounted = !workers->stop_wanted;
	pthread_mutex_unlock(&workers->mutex);
	return mounted;
}

/* Needs the mutex. A worker stops being idle first and looks at `watched` second, so one of the two sees the other. */
static void watch(struct filesystem *filesystem)
{
	struct workers *workers = &filesystem->workers;
	for (unsigned quiet = 0; quiet < IDLE_WATCHES && !workers->stop_wanted;) {
		unsigned taken = workers->taken;
		struct timespec next = clock_deadline(CLOCK_MONOTONIC, WATCH_INTERVAL_MS);
		pthread_cond_clockwait(&workers->changed, &workers->mutex, CLOCK_MONOTONIC, &next);
		quiet = taken == workers->taken ? quiet + 1 : 0;
		if (quiet > 0 && workers->idle == 0) {
			pthread_mutex_unlock(&workers->mutex);
			workers_expect_wait(filesystem);
			pthread_mutex_lock(&workers->mutex);
		}
	}
	workers->watched = false;
	workers->watched = workers->idle == 0;
}

int workers_await_stop(struct filesystem *filesystem)
{
	struct workers *workers = &filesystem->workers;
	pthread_mutex_lock(&workers->mutex);
	while (!workers->stop_wanted) {
		if (workers->watched)
			watch(filesystem);
		else
			pthread_cond_wait(&workers->changed, &workers->mutex);
	}
	int error = workers->error;
	pthread_mutex_unlock(&workers->mutex);
	filesystem->closing = true;
	keep_one_free(filesystem);
	return error;
}

/* A signal may come just before a worker starts to read, so it is repeated. */
void workers_end(struct filesystem *filesystem)
{
	struct workers *workers = &filesystem->workers;
	workers->ending = true;
	for (bool any = true; any;) {
		struct worker *worker;
		pthread_mutex_lock(&workers->mutex);
		reap(workers);
		LIST_FOREACH(worker, &workers->all, entry)
			pthread_kill(worker->thread, WAKE_SIGNAL);
		any = !LIST_EMPTY(&workers->all);
		pthread_mutex_unlock(&workers->mutex);
		if (any)
			usleep(WAKE_INTERVAL_US);
	}
}
