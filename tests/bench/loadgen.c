/* Loads a latchd on this host with no mounts, and prints one "name value" line per figure.
 *
 *   loadgen PORT SERVER_PID rate|files|ranges|sessions|queue
 *
 * A cost is the server's CPU time, user and system, so the speed of this program does not enter into it.
 */
#include "lockclient/http/transport.h"
#include "tests/bench/player.h"
#include "tests/bench/speaker.h"

#include <err.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { RUN_US = 1000000, BATCH = 1000, SESSIONS = 1000, PARK_MS = 2500, NAME_BYTES = 64 };

static char address[32];
static pid_t server_pid;
static clockid_t server_clock;
static bool one_file; /* locks are ranges of one file, and not whole files */

static double read_us(clockid_t clock)
{
	struct timespec time;
	if (clock_gettime(clock, &time) < 0)
		err(1, "the server's clock");
	return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static double server_peak_mb(void)
{
	static const char label[] = "VmHWM:";
	char line[256];
	snprintf(line, sizeof line, "/proc/%d/status", server_pid);
	FILE *status = fopen(line, "r");
	while (status && fgets(line, sizeof line, status) && strncmp(line, label, strlen(label)) != 0)
		;
	if (!status || fclose(status))
		err(1, "the server's status");
	return strtod(line + strlen(label), NULL) * 1024 / 1e6;
}

struct names {
	char key[NAME_BYTES], path[NAME_BYTES];
};

/* With a key and labels of the size that a mount sends. Locks with different numbers neither conflict nor merge. */
static struct op numbered_lock(int64_t number, struct names *names)
{
	int64_t file = one_file ? 0 : number;
	snprintf(names->key, NAME_BYTES, "0123456789abcdef0123456789abcdef:hl:%" PRId64, 10000000 + file);
	snprintf(names->path, NAME_BYTES, "/projects/data/file-%" PRId64 ".db", file);
	struct range range = one_file ? (struct range){ 2 * number, 2 * number } : WHOLE_FILE;
	return (struct op){ OP_LOCK,
			    names->key,
			    { .owner = 1, .range = range, .mode = MODE_WRITE },
			    .label = { .pid = 4242, .command = "sqlite3", .path = names->path } };
}

static void expect_grants(const struct speaker *speaker, uint64_t count)
{
	if (speaker->grants != count)
		errx(1, "%" PRIu64 " locks were granted, and not %" PRIu64, speaker->grants, count);
}

/* Held locks have the multiples of 16 as numbers, and each caller has numbers of its own between them. */
static void record_requests(struct speaker *caller, unsigned index, int64_t spread, struct recording *row)
{
	struct speaker ahead = *caller; /* as it will be if every lock is granted at once */
	unsigned seed = index;
	struct names names;
	struct op op;
	for (int i = 0; i < PLAYER_REQUESTS; i++) {
		if (i % 2 == 0)
			op = numbered_lock(rand_r(&seed) % spread * 16 + 1 + index, &names);
		else
			op = (struct op){ OP_UNLOCK, op.key, .lock = op.lock };
		row[i] = (struct recording){ 0 };
		row[i].request = speaker_encode(&ahead, &op, 1, 0, &row[i].request_length);
		ahead.request.first_op++;
		ahead.request.seen += op.kind == OP_LOCK;
	}
	caller->request.serial = ahead.request.serial;
}

static void check_replies(struct speaker *caller, struct recording *row)
{
	for (int i = 0; i < PLAYER_REQUESTS; i++) {
		speaker_take_reply(caller, 1, row[i].reply, row[i].reply_length);
		expect_grants(caller, i / 2 + 1);
		free(row[i].request);
	}
}

/* Each request carries one lock or one unlock, at a random one of `spread` places. */
static void measure_requests(const char *name, int64_t spread)
{
	static struct recording rows[PLAYER_CONNECTIONS][PLAYER_REQUESTS];
	struct speaker callers[PLAYER_CONNECTIONS];
	for (int i = 0; i < PLAYER_CONNECTIONS; i++) {
		speaker_join(&callers[i], address);
		record_requests(&callers[i], i, spread, rows[i]);
	}
	double began = read_us(CLOCK_MONOTONIC), cpu_before = read_us(server_clock);
	player_run(address, rows);
	double requests = PLAYER_CONNECTIONS * PLAYER_REQUESTS;
	printf("%s_per_s %.0f\n", name, requests * 1e6 / (read_us(CLOCK_MONOTONIC) - began));
	printf("%s_cost_us %.2f\n", name, (read_us(server_clock) - cpu_before) / requests);
	for (int i = 0; i < PLAYER_CONNECTIONS; i++) {
		check_replies(&callers[i], rows[i]);
		speaker_leave(&callers[i]);
	}
}

static void rate(void)
{
	measure_requests("requests", BATCH);
}

static void hold_up_to(struct speaker *holder, int64_t count)
{
	static struct op ops[BATCH];
	static struct names names[BATCH];
	for (int64_t held = (int64_t)holder->grants; held < count; held += BATCH) {
		for (int i = 0; i < BATCH; i++)
			ops[i] = numbered_lock(16 * (held + i), &names[i]);
		speaker_send(holder, ops, BATCH, 0);
		expect_grants(holder, held + BATCH);
	}
}

static void files(void)
{
	struct speaker holder;
	speaker_join(&holder, address);
	hold_up_to(&holder, 100000);
	measure_requests("tenth", 100000);
	hold_up_to(&holder, 1000000);
	printf("million_mb %.0f\n", server_peak_mb());
	measure_requests("million", 1000000);
	speaker_leave(&holder);
}

static void ranges(void)
{
	one_file = true;
	files();
}

struct worker {
	pthread_t thread;
	struct speaker speaker;
	int64_t index;
};

static atomic_int holding;
static atomic_bool leaving;

static void *hold_and_idle(void *context)
{
	struct worker *worker = context;
	struct names names;
	struct op op = numbered_lock(16 * worker->index, &names);
	speaker_join(&worker->speaker, address);
	speaker_send(&worker->speaker, &op, 1, 0);
	expect_grants(&worker->speaker, 1);
	atomic_fetch_add(&holding, 1);
	while (!atomic_load(&leaving))
		speaker_send(&worker->speaker, NULL, 0, PARK_MS);
	speaker_leave(&worker->speaker);
	return NULL;
}

/* Each session keeps a request parked, as an idle mount does. */
static void sessions(void)
{
	static struct worker idlers[SESSIONS];
	for (int i = 0; i < SESSIONS; i++) {
		idlers[i].index = i;
		if (pthread_create(&idlers[i].thread, NULL, hold_and_idle, &idlers[i]))
			errx(1, "cannot start a thread");
	}
	while (atomic_load(&holding) < SESSIONS)
		usleep(10000);
	double began = read_us(CLOCK_MONOTONIC), cpu_before = read_us(server_clock);
	usleep(PARK_MS * 1000);
	printf("sessions_idle_percent %.2f\n",
	       100 * (read_us(server_clock) - cpu_before) / (read_us(CLOCK_MONOTONIC) - began));
	measure_requests("sessions", BATCH);
	printf("sessions_served %d\nsessions_mb %.0f\n", atomic_load(&holding), server_peak_mb());
	atomic_store(&leaving, true);
	for (int i = 0; i < SESSIONS; i++)
		pthread_join(idlers[i].thread, NULL);
}

/* The owners belong to two sessions in turn. One request is one handoff: the holder unlocks and rejoins the queue. */
static void measure_queue(uint64_t waiters)
{
	struct speaker hosts[2];
	struct names names;
	struct op lock = numbered_lock((int64_t)waiters, &names);
	lock.wait = WAIT_WAKE;
	speaker_join(&hosts[0], address);
	speaker_join(&hosts[1], address);
	for (uint64_t owner = 0; owner < waiters; owner++) {
		lock.lock.owner = owner;
		speaker_send(&hosts[owner % 2], &lock, 1, 0);
	}
	double began = read_us(CLOCK_MONOTONIC), cpu_before = read_us(server_clock);
	uint64_t holder = 0;
	for (; read_us(CLOCK_MONOTONIC) - began < RUN_US; holder++) {
		struct op ops[] = { { OP_UNLOCK, lock.key, .lock = lock.lock }, lock };
		ops[0].lock.owner = holder;
		ops[1].lock.owner = holder + waiters;
		speaker_send(&hosts[holder % 2], ops, 2, 0);
		expect_grants(&hosts[holder % 2], holder / 2 + 1);
	}
	printf("queue_%" PRIu64 "_cost_us %.2f\n", waiters, (read_us(server_clock) - cpu_before) / holder);
	speaker_leave(&hosts[0]);
	speaker_leave(&hosts[1]);
}

static void queue(void)
{
	measure_queue(100);
	measure_queue(1000);
}

int main(int count, char **arguments)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} loads[] = {
		{ "rate", rate }, { "files", files }, { "ranges", ranges }, { "sessions", sessions }, { "queue", queue }
	};
	for (size_t i = 0; count == 4 && i < sizeof loads / sizeof *loads; i++) {
		if (strcmp(arguments[3], loads[i].name) != 0)
			continue;
		snprintf(address, sizeof address, "127.0.0.1:%ld", strtol(arguments[1], NULL, 10));
		server_pid = (pid_t)strtol(arguments[2], NULL, 10);
		if (server_pid <= 0 || clock_getcpuclockid(server_pid, &server_clock))
			errx(1, "there is no process %s", arguments[2]);
		if (transport_global_init() < 0)
			errx(1, "libcurl cannot start");
		loads[i].run();
		return 0;
	}
	errx(2, "usage: loadgen PORT SERVER_PID rate|files|ranges|sessions|queue");
}
