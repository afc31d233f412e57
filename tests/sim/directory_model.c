/* The steps of server/store/directory/store.c, on a disk whose writes are slow, fail, are cut short by a crash, or are
 * lost altogether. */
#include "core/key.h"
#include "core/timing.h"
#include "tests/sim/servers.h"

#include <inttypes.h>

enum { MAX_ENTRIES = 256, MAX_BATCH = 16, RETRY_MS = 20 };

static struct disk {
	uint64_t epoch;
	int64_t longest_lease_ms;
	bool blind; /* adopted, and no recovery has ended since */
	size_t count;
	struct entry {
		uint64_t session;
		enum roster_state state;
	} entries[MAX_ENTRIES];
	int64_t full_until;
	bool was_lost;
} disk;

static struct process {
	enum { STAGE_WRITING, STAGE_LOADING, STAGE_SERVING } stage;
	uint64_t incarnation, served_epoch;

	/* The batch being written. */
	uint64_t next_epoch;
	bool ends_caution;
	struct roster_task tasks[MAX_BATCH];
	size_t task_count, reported;
} process;

static struct entry *entry_of(uint64_t session)
{
	for (size_t i = 0; i < disk.count; i++)
		if (disk.entries[i].session == session)
			return &disk.entries[i];
	CHECK(disk.count < MAX_ENTRIES, "runaway: too many sessions");
	disk.entries[disk.count] = (struct entry){ session, ROSTER_ABSENT };
	return &disk.entries[disk.count++];
}

static int64_t write_time(void)
{
	if (world.healed || world.weather != WEATHER_STORM)
		return random_scale(100, MS(4));
	return later(disk.full_until - world.now, 0) +
	       (chance(disk.blind ? 25 : 8) ? random_scale(MS(100), MS(3000)) : random_scale(100, MS(10)));
}

static void apply(const struct roster_task *task)
{
	struct entry *entry = entry_of(task->session);
	if (task->action == ROSTER_ENROL && entry->state == ROSTER_ABSENT)
		entry->state = ROSTER_LISTED;
	else if (task->action == ROSTER_REVOKE && entry->state == ROSTER_LISTED)
		entry->state = ROSTER_REVOKED;
	else if (task->action == ROSTER_FORGET)
		entry->state = ROSTER_ABSENT;
	TRACE(&servers[0].machine, "disk: %" PRIx64 " is %s", task->session,
	      (const char *[]){ "absent", "listed", "revoked" }[entry->state]);
}

static void end_write(void *context)
{
	process.stage = STAGE_SERVING;
}

/* A crash can come between a write and the news of it. */
static void write_batch(void *context)
{
	const struct server *server = context;
	if (process.next_epoch) {
		disk.epoch = process.next_epoch;
		disk.blind = true;
	} else if (process.ends_caution) {
		disk.longest_lease_ms = server->lease_ms;
		disk.blind = false;
	}
	for (size_t i = 0; i < process.task_count; i++)
		apply(&process.tasks[i]);
	world_schedule(&servers[0].machine, write_time(), end_write, NULL);
}

static void end_first_write(void *context)
{
	struct server *server = context;
	disk.epoch++;
	disk.longest_lease_ms = later(disk.longest_lease_ms, server->lease_ms);
	process.stage = STAGE_LOADING;
	process.incarnation = 0x100 + random_below(0xffff00);
	authority_begin(server->authority, SERVICE_ID, process.incarnation, false, machine_clock(&server->machine));
}

static void start(struct server *server)
{
	process = (struct process){ .stage = STAGE_WRITING };
	world_schedule(&server->machine, write_time(), end_first_write, server);
}

static bool load_roster(struct server *server, int64_t now)
{
	authority_set_valid_until(server->authority, NEVER, now);
	for (size_t i = 0; i < disk.count; i++)
		if (disk.entries[i].state != ROSTER_ABSENT &&
		    authority_roster(server->authority, disk.entries[i].session, disk.entries[i].state, now) < 0)
			return false;
	return true;
}

static bool begin_tenure(struct server *server, int64_t now)
{
	struct member self = { process.incarnation, "" };
	struct tenure tenure = { ALL_SLOTS, disk.epoch, disk.longest_lease_ms, disk.blind };
	if (authority_set_members(server->authority, disk.epoch, &self, 1, now) < 0)
		return false;
	authority_take_slots(server->authority, &tenure, now);
	process.served_epoch = disk.epoch;
	return true;
}

static bool report_tasks(struct server *server, int64_t now)
{
	for (; process.reported < process.task_count; process.reported++) {
		uint64_t session = process.tasks[process.reported].session;
		if (authority_roster(server->authority, session, entry_of(session)->state, now) < 0)
			return false;
	}
	return true;
}

static void gather_batch(struct server *server, int64_t now)
{
	process.task_count = process.reported = 0;
	while (process.task_count < MAX_BATCH &&
	       authority_next_task(server->authority, &process.tasks[process.task_count]))
		process.task_count++;
	uint64_t shown = authority_epoch_shown(server->authority);
	process.next_epoch = shown > disk.epoch ? shown + 1 : 0;
	if (process.next_epoch)
		authority_drop_slots(server->authority, ALL_SLOTS, now);
	process.ends_caution = !process.next_epoch && !authority_recovering_slots(server->authority) &&
			       (disk.blind || disk.longest_lease_ms != server->lease_ms);
	process.stage =
		process.task_count || process.next_epoch || process.ends_caution ? STAGE_WRITING : STAGE_SERVING;
	if (process.stage == STAGE_WRITING)
		world_schedule(&server->machine, write_time(), write_batch, server);
}

static int64_t step(struct server *server, int64_t now)
{
	if (process.stage == STAGE_WRITING)
		return NEVER;
	if ((process.stage == STAGE_LOADING && !load_roster(server, now)) || !report_tasks(server, now) ||
	    (process.served_epoch != disk.epoch && !begin_tenure(server, now)))
		return now + RETRY_MS;
	gather_batch(server, now);
	return NEVER;
}

/* Whoever adopts a service must give a lease no shorter than it had. */
static void prepare(struct server *server)
{
	if (disk.blind)
		server->lease_ms = later(server->lease_ms, servers_longest_lease());
}

static void disturb(void)
{
	if (world.weather != WEATHER_STORM) {
		server_crash(&servers[0], random_scale(MS(1), MS(500)));
	} else if (chance(50)) {
		disk.full_until = world.now + random_scale(MS(50), MS(2 * servers_longest_lease()));
		TRACE(&servers[0].machine, "the DISK IS FULL until %" PRId64, disk.full_until / MS(1));
	} else {
		server_crash(&servers[0], random_scale(MS(1), MS(servers_longest_lease())));
		TRACE(&servers[0].machine, "the STATE IS LOST, and will be adopted");
		/* The first epoch comes from the date, which may be wrong. */
		disk = (struct disk){ .epoch = chance(70) ? disk.epoch + 100 : 0, .blind = true, .was_lost = true };
	}
}

static unsigned setup(void)
{
	disk = (struct disk){ 0 };
	return 1;
}

static void stop(struct server *server)
{
	process = (struct process){ .stage = STAGE_WRITING };
}

static void heal(void)
{
	disk.full_until = 0;
}

/* A session that has joined again after a loss knows that its entry proves nothing. */
static bool vouches_for(uint64_t session)
{
	return !disk.was_lost && entry_of(session)->state == ROSTER_LISTED;
}

const struct store_model directory_model = {
	"directory", setup, prepare, start, stop, step, disturb, heal, vouches_for
};
