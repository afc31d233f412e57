#include "tests/sim/callers.h"

#include "core/timing.h"
#include "tests/sim/calls.h"
#include "tests/sim/network.h"
#include "tests/sim/renames.h"

#include <errno.h>
#include <limits.h>

enum { MAX_THREADS = 3, OPEN_FILES = 3, BUSY_HANDLES = 40, MAX_HANDLES = 4096, CHILD_OWNER = 999, OFD_OWNERS = 1000 };

/* An open file description. */
struct handle {
	uint64_t id;
	struct host *host;
	struct file *file;
	unsigned references; /* its descriptor, and each call through it */
	bool fenced, released;
	int64_t closed_at;
};

struct process {
	uint64_t owner;
	bool threaded;
	struct handle *open[OPEN_FILES];
};

struct thread {
	struct host *host;
	struct process *process;
	enum { THREAD_GONE, THREAD_BUSY, THREAD_FROZEN } state;
	unsigned probed;
};

static struct workload {
	enum pace pace;
	int64_t think, nap;
	unsigned flock, ofd, reads, blocking, interrupts, releases, timers, forks; /* per cent */
	uint64_t owners, handle_count;
	struct thread threads[MAX_HOSTS][MAX_THREADS];
} workload;

static struct handle handles[MAX_HANDLES];

#define FOR_EACH_HANDLE(each)                                                                                          \
	for (struct handle * (each) = handles + 1; (each) <= handles + workload.handle_count; (each)++)
#define FOR_EACH_THREAD(each, host)                                                                                    \
	for (struct thread * (each) = workload.threads[(host)->index];                                                 \
	     (each) < workload.threads[(host)->index] + MAX_THREADS; (each)++)

static unsigned one_of(unsigned a, unsigned b, unsigned c)
{
	return (unsigned[]){ a, b, c }[random_below(3)];
}

void callers_setup(void)
{
	workload = (struct workload){ .think = random_scale(MS(2), MS(300)) };
	workload.nap = MS(chance(5) ? 2 * DELEGATION_IDLE_MS : servers_longest_lease());
	workload.flock = one_of(0, 20, 70);
	workload.ofd = one_of(0, 0, 30);
	workload.reads = one_of(10, 50, 90);
	workload.blocking = one_of(20, 50, 90);
	workload.interrupts = one_of(0, 5, 30);
	workload.releases = one_of(15, 30, 45);
	workload.timers = one_of(0, 0, 30);
	workload.forks = one_of(0, 0, 20);
}

static void act(void *context);

static void go_on(struct thread *thread)
{
	/* A schedule that has been busy for long slows down, so that none is dear. */
	int64_t think = workload.handle_count > BUSY_HANDLES ? MS(500) : workload.think;
	int64_t longest = workload.pace != PACE_WORK ? MS(2) : chance(8) ? workload.nap : think;
	world_schedule(&thread->host->machine, random_scale(longest / 64, longest), act, thread);
}

static struct claim whole_claim(const struct handle *handle, uint64_t owner)
{
	return (struct claim){ handle->host, handle->file, owner, handle->id, CLASS_FCNTL, MODE_NONE, ALL_CELLS };
}

static void after_release(struct call *call)
{
	handles[call->claim.handle].released = true;
}

static void release(void *context)
{
	struct claim claim = whole_claim(context, 0);
	call_submit(call_new(CALL_RELEASE, &claim, after_release, NULL));
}

/* The kernel sends RELEASE late and, if the file is mapped, much later. */
static void put_handle(struct handle *handle, bool in_close)
{
	if (--handle->references)
		return;
	bool mapped = workload.pace == PACE_WORK && chance(5);
	if (in_close && !mapped)
		handle->closed_at = world.now;
	int64_t latest = mapped ? MS(1000) : world.has_old_parties ? MS(20) : MS(CLOSE_GRACE_MS) * 9 / 10;
	world_schedule(&handle->host->machine, random_scale(20, latest), release, handle);
}

static void restart(void *context);

static void after_call(struct call *call)
{
	if (call->result == -EINTR && call->restarts_left) {
		world_schedule(&call->claim.host->machine, random_scale(5, MS(2)), restart, call);
		return;
	}
	put_handle(&handles[call->claim.handle], call->action == CALL_FLUSH && call->alone);
	go_on(call->context);
}

static struct call *begin(struct thread *thread, enum call_action action, const struct claim *claim)
{
	struct call *call = call_new(action, claim, after_call, thread);
	call->alone = handles[claim->handle].references++ == 0;
	return call;
}

/* As with SA_RESTART. The new call takes over the reference to the handle. */
static void restart(void *context)
{
	const struct call *interrupted = context;
	struct thread *thread = interrupted->context;
	if (thread->state == THREAD_GONE)
		return;
	struct claim claim = interrupted->claim;
	claim.file = handles[claim.handle].file;
	struct call *call = call_new(CALL_LOCK, &claim, after_call, thread);
	call->blocking = true;
	call->tick = interrupted->tick;
	call->restarts = interrupted;
	call->restarts_left = handles[claim.handle].fenced ? 0 : interrupted->restarts_left - 1;
	call_interrupt_after(call, call->tick);
	call_submit(call);
}

/* Children that have inherited a descriptor, and exit one after another. */
struct brood {
	struct handle *handle;
	unsigned children;
};

static void child_exits(void *context);

static void after_child(struct call *call)
{
	struct brood *brood = call->context;
	put_handle(brood->handle, false);
	if (--brood->children)
		world_schedule(&brood->handle->host->machine, random_between(MS(10), MS(80)), child_exits, brood);
}

static void child_exits(void *context)
{
	struct brood *brood = context;
	if (!brood->handle->references || brood->handle->released || workload.pace != PACE_WORK)
		return;
	brood->handle->references++;
	struct claim claim = whole_claim(brood->handle, CHILD_OWNER);
	call_submit(call_new(CALL_FLUSH, &claim, after_child, brood));
}

static void fork_children(struct handle *handle)
{
	struct brood *brood = world_copy(&(struct brood){ handle, 1 + random_below(30) }, sizeof *brood);
	world_schedule(&handle->host->machine, random_scale(MS(1), MS(50)), child_exits, brood);
}

/* Closing a duplicate of the descriptor sends a FLUSH too, but no RELEASE follows. */
static void close_file(struct thread *thread, struct handle **slot, bool duplicate)
{
	struct claim claim = whole_claim(*slot, thread->process->owner);
	if (!duplicate) {
		(*slot)->references--;
		*slot = NULL;
	}
	call_submit(begin(thread, CALL_FLUSH, &claim));
}

static struct handle *open_file(struct host *host, struct file *file)
{
	CHECK(++workload.handle_count < MAX_HANDLES, "runaway: too many handles");
	struct handle *handle = &handles[workload.handle_count];
	*handle = (struct handle){ workload.handle_count, host, file, .references = 1, .closed_at = NEVER };
	return handle;
}

static struct claim random_claim(const struct thread *thread, const struct handle *handle)
{
	struct claim claim = whole_claim(handle, thread->process->owner);
	claim.mode = chance(workload.reads) ? MODE_READ : MODE_WRITE;
	if (chance(workload.flock)) {
		claim.class = CLASS_FLOCK;
		claim.owner = handle->id;
		return claim;
	}
	if (chance(workload.ofd))
		claim.owner = OFD_OWNERS + handle->id;
	if (chance(75)) {
		unsigned first = random_below(CELLS), count = chance(60) ? 1 : 1 + random_below(CELLS - first);
		claim.cells = ((1U << count) - 1) << first;
	}
	return claim;
}

static bool is_of(const struct hold *hold, const struct process *process)
{
	for (unsigned i = 0; i < OPEN_FILES; i++)
		if (process->open[i] && process->open[i]->id == hold->claim.handle)
			return true;
	return hold->claim.class == CLASS_FCNTL && hold->claim.owner == process->owner;
}

/* Linux finds no cycle that runs through a flock, or through two owners of one process. Only a signal ends those. */
static bool may_hang(const struct thread *thread, const struct claim *claim)
{
	FOR_EACH_FILE(file)
		FOR_EACH_HOLD(hold, file)
			if (is_of(hold, thread->process) && !same_owner(&hold->claim, claim))
				return true;
	return thread->process->threaded;
}

static void lock(struct thread *thread, const struct claim *claim)
{
	struct call *call = begin(thread, CALL_LOCK, claim);
	call->blocking = chance(workload.blocking);
	if (chance(workload.forks))
		fork_children(&handles[claim->handle]);
	if (call->blocking && !thread->process->threaded && chance(workload.timers)) {
		/* With no end to its restarts, only the search for deadlocks gets it out of a cycle. */
		call->restarts_left = may_hang(thread, claim) ? random_below(10) : UINT_MAX;
		call->tick = random_between(MS(30), MS(150)) + 8 * network_distance();
		call_interrupt_after(call, call->tick);
	} else if (chance(workload.interrupts)) {
		call_interrupt_after(call, random_scale(10, MS(chance(50) ? 4 : 500)));
	} else if (call->blocking && may_hang(thread, claim)) {
		call_interrupt_after(call, random_scale(MS(50), MS(1000)));
	}
	call_submit(call);
}

static void write_under_locks(const struct process *process)
{
	FOR_EACH_FILE(file)
		FOR_EACH_HOLD(hold, file)
			if (is_of(hold, process) && chance(50))
				freshness_write(hold);
}

static void after_rename(void *thread)
{
	go_on(thread);
}

static void work(struct thread *thread)
{
	write_under_locks(thread->process);
	if (volume.by_path && chance(10) && renames_start(thread->host, after_rename, thread))
		return;
	struct handle **slot = &thread->process->open[random_below(1 + random_below(OPEN_FILES))];
	if (!*slot)
		*slot = open_file(thread->host, &volume.files[random_below(files_used_by(thread->host))]);
	struct claim claim = random_claim(thread, *slot);
	bool releasing = chance(workload.releases);
	if ((*slot)->fenced || (releasing && chance(40))) {
		close_file(thread, slot, !(*slot)->fenced && chance(20));
	} else if (releasing) {
		claim.mode = MODE_NONE;
		claim.cells = chance(50) ? ALL_CELLS : claim.cells;
		call_submit(begin(thread, CALL_UNLOCK, &claim));
	} else if (claim.class == CLASS_FCNTL && chance(12)) {
		claim.mode = chance(15) ? MODE_NONE : claim.mode;
		call_submit(begin(thread, CALL_QUERY, &claim));
	} else {
		lock(thread, &claim);
	}
}

static bool close_any(struct thread *thread)
{
	for (unsigned i = 0; i < OPEN_FILES; i++) {
		if (thread->process->open[i]) {
			close_file(thread, &thread->process->open[i], false);
			return true;
		}
	}
	return false;
}

static void probe(struct thread *thread)
{
	struct handle *handle = thread->process->open[0] = open_file(thread->host, &volume.files[thread->probed / 2]);
	struct claim claim = whole_claim(handle, handle->id + OFD_OWNERS);
	claim.mode = MODE_WRITE;
	if (thread->probed++ % 2) {
		claim.class = CLASS_FLOCK;
		claim.owner = handle->id;
	}
	struct call *call = begin(thread, CALL_LOCK, &claim);
	call->blocking = true;
	call_submit(call);
}

static void act(void *context)
{
	struct thread *thread = context;
	if (thread->state == THREAD_GONE)
		return;
	if (workload.pace == PACE_WORK)
		work(thread);
	else if (workload.pace == PACE_FREEZE)
		thread->state = THREAD_FROZEN;
	else if (close_any(thread))
		return;
	else if (workload.pace == PACE_PROBE && thread->probed < 2 * files_used_by(thread->host))
		probe(thread);
	else
		thread->state = THREAD_GONE;
}

void callers_start(struct host *host)
{
	struct thread *threads = workload.threads[host->index];
	for (unsigned i = 0, count = 1 + random_below(MAX_THREADS); i < count; i++) {
		bool joins = i && chance(20);
		struct process *process = joins ? threads[i - 1].process : world_allocate(sizeof *process);
		if (!joins)
			process->owner = ++workload.owners;
		process->threaded = joins;
		threads[i] = (struct thread){ host, process, THREAD_BUSY, 0 };
		go_on(&threads[i]);
	}
}

void callers_stop(const struct host *host)
{
	FOR_EACH_THREAD(thread, host)
		thread->state = THREAD_GONE;
	FOR_EACH_HANDLE(handle)
		handle->released |= handle->host == host;
	calls_abandon(host);
	renames_abandon(host);
}

static void wake(struct thread *thread)
{
	thread->state = THREAD_BUSY;
	go_on(thread);
}

void callers_set_pace(enum pace pace)
{
	workload.pace = pace;
	if (pace == PACE_PROBE)
		wake(&workload.threads[random_below(host_count)][0]);
	for (unsigned i = 0; i < host_count; i++)
		FOR_EACH_THREAD(thread, &hosts[i])
			if (thread->state == THREAD_FROZEN)
				wake(thread);
}

bool callers_have_left(void)
{
	for (unsigned i = 0; i < host_count; i++)
		FOR_EACH_THREAD(thread, &hosts[i])
			if (thread->state != THREAD_GONE)
				return false;
	FOR_EACH_HANDLE(handle)
		if (!handle->released)
			return false;
	return true;
}

void callers_fence(uint64_t handle)
{
	handles[handle].fenced = true;
	FOR_EACH_CALL(call)
		if (call->claim.handle == handle && call->ended == NEVER && chance(70))
			call_fail_soon(call);
}

int64_t callers_closed_at(uint64_t handle)
{
	return handles[handle].closed_at;
}

bool callers_have_dropped(uint64_t handle)
{
	return !handles[handle].references;
}

void callers_move(const struct host *host, const struct moves *moves)
{
	FOR_EACH_HANDLE(handle)
		if (handle->host == host && moves->to[handle->file->index])
			handle->file = moves->to[handle->file->index];
}
