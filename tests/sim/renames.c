#include "tests/sim/renames.h"

#include "tests/sim/callers.h"
#include "tests/sim/calls.h"
#include "tests/sim/messages.h"
#include "tests/sim/tokens.h"
#include "tests/sim/weather.h"

#include <string.h>

enum { GUARD_OWNERS = 9000, RENAMES_AT_ONCE = 2 };

struct sequel {
	void (*then)(void *context);
	void *context;
	struct sequel *next;
};

static struct rename {
	struct host *host; /* NULL if none is under way */
	uint64_t owner;
	bool tree, exchange;
	struct file *names[2];
	const char *guarded[2];
	size_t guards, guards_needed;
	struct moves moves;
	unsigned affected; /* a bit for each file */
	struct sequel *sequels;
} renames[MAX_HOSTS][RENAMES_AT_ONCE];

#define FOR_EACH_RENAME(each, host)                                                                                    \
	for (struct rename * (each) = renames[(host)->index]; (each) < renames[(host)->index] + RENAMES_AT_ONCE;       \
	     (each)++)

static struct file directories[2] = { { .key = VOLUME_ID ":path:/d" }, { .key = VOLUME_ID ":path:/e" } };
static uint64_t started;

void renames_setup(void)
{
	memset(renames, 0, sizeof renames);
	started = 0;
}

bool renames_have_happened(void)
{
	return started > 0;
}

void renames_abandon(const struct host *host)
{
	FOR_EACH_RENAME(rename, host)
		rename->host = NULL;
}

static void add_sequel(struct rename *rename, void (*then)(void *context), void *context)
{
	rename->sequels = world_copy(&(struct sequel){ then, context, rename->sequels }, sizeof(struct sequel));
}

bool renames_hold_up(struct host *host, const struct file *file, void (*then)(void *context), void *context)
{
	FOR_EACH_RENAME(rename, host) {
		if (rename->host && rename->affected >> file->index & 1) {
			add_sequel(rename, then, context);
			return true;
		}
	}
	return false;
}

static void submit_guard(struct rename *rename, enum call_action action, void (*then)(struct call *call))
{
	struct claim claim = { rename->host,
			       rename->names[rename->guarded[rename->guards] == rename->names[1]->key],
			       rename->owner,
			       GUARD_OWNERS,
			       rename->tree ? CLASS_TREE : CLASS_NAME,
			       action == CALL_LOCK ? MODE_WRITE : MODE_NONE,
			       ALL_CELLS };
	call_submit(call_new(action, &claim, then, rename));
}

static void wind_up(struct rename *rename);

static void after_unguard(struct call *call)
{
	wind_up(call->context);
}

static void wind_up(struct rename *rename)
{
	if (rename->guards) {
		rename->guards--;
		submit_guard(rename, CALL_UNLOCK, after_unguard);
		return;
	}
	for (const struct sequel *sequel = rename->sequels; sequel; sequel = sequel->next)
		world_schedule(&rename->host->machine, random_below(100), sequel->then, sequel->context);
	rename->host = NULL;
}

static void follow(void *context)
{
	struct rename *rename = context;
	struct host *host = rename->host;
	if (!host)
		return;
	TRACE(&host->machine, "%s %s and %s", rename->exchange ? "EXCHANGES" : "RENAMES",
	      key_text(rename->names[0]->key), key_text(rename->names[1]->key));
	freshness_move(host, &rename->moves);
	tokens_move(host, &rename->moves);
	ledger_move(host, &rename->moves);
	callers_move(host, &rename->moves);
	calls_move(host, &rename->moves);
	(rename->exchange ? session_exchange : session_move)(host->session, rename->names[0]->key,
							     rename->names[1]->key, rename->tree,
							     machine_clock(&host->machine));
	host_collect(host);
	wind_up(rename);
}

static void check_twin_follows(const struct rename *rename, const struct file *file)
{
	if (!file->twin || rename->moves.to[file->twin->index] || rename->moves.to[file->index] == file->twin)
		return;
	FOR_EACH_HOLD(hold, file->twin)
		CHECK(hold->claim.host != rename->host, "a rename leaves a lock behind on %s",
		      key_text(file->twin->key));
}

/* The rename is a write like any other, so it must pass the fence. The locks follow when the backing has answered. */
static void perform(struct rename *rename)
{
	struct host *host = rename->host;
	if (!session_guards(host->session, rename->guarded[0], machine_clock(&host->machine))) {
		wind_up(rename);
		return;
	}
	FOR_EACH_FILE(file) {
		if (!rename->moves.to[file->index])
			continue;
		check_twin_follows(rename, file);
		ledger_overtake_all(host, file);
		if (rename->guards == 2)
			ledger_overtake_all(host, rename->moves.to[file->index]);
	}
	bool slow = world.weather == WEATHER_STORM && !world.healed && chance(20);
	weather_provoke(host);
	world_schedule(&host->machine, random_scale(20, MS(slow ? 2 * servers_longest_lease() : 20)), follow, rename);
}

static void after_guard(struct call *call)
{
	struct rename *rename = call->context;
	if (call->result < 0)
		wind_up(rename);
	else if (++rename->guards < rename->guards_needed)
		submit_guard(rename, CALL_LOCK, after_guard);
	else
		perform(rename);
}

static void plan_move(struct rename *rename, unsigned from, unsigned to)
{
	rename->moves.to[from] = &volume.files[to];
	if (rename->exchange)
		rename->moves.to[to] = &volume.files[from];
	rename->affected |= 1U << from | 1U << to;
}

/* Even files are in one directory, and odd ones in the other. */
bool renames_start(struct host *host, void (*then)(void *context), void *context)
{
	unsigned index = random_below(RENAMES_AT_ONCE);
	struct rename *rename = &renames[host->index][index];
	if (rename->host)
		return false;
	*rename = (struct rename){ .tree = chance(40) };
	rename->exchange = chance(20);
	unsigned count = rename->tree ? 2 : files_used_by(host);
	unsigned from = random_below(count), to = (from + 1 + random_below(count - 1)) % count;
	rename->names[0] = &(rename->tree ? directories : volume.files)[from];
	rename->names[1] = &(rename->tree ? directories : volume.files)[to];
	for (unsigned base = 0; base < files_used_by(host); base += count)
		plan_move(rename, base + from, base + to);
	FOR_EACH_RENAME(other, host)
		if (other->host && other->affected & rename->affected)
			return false;
	rename->owner = GUARD_OWNERS + ++started;
	rename->host = host;
	rename->guards_needed = session_keys_to_guard(host->session, rename->names[0]->key, rename->names[1]->key,
						      rename->tree, rename->exchange, rename->guarded);
	add_sequel(rename, then, context);
	submit_guard(rename, CALL_LOCK, after_guard);
	return true;
}
