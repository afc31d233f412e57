#include "tests/sim/schedule.h"

#include "core/timing.h"
#include "tests/sim/agreement.h"
#include "tests/sim/callers.h"
#include "tests/sim/freshness.h"
#include "tests/sim/limits_override.h"
#include "tests/sim/markers.h"
#include "tests/sim/network.h"
#include "tests/sim/renames.h"
#include "tests/sim/tokens.h"
#include "tests/sim/verdicts.h"
#include "tests/sim/weather.h"
#include "tests/unit/allocation.h"

enum { MOST_STEPS = 2000000, PATIENCE_LEASES = 20 };

struct schedule_limits schedule_limits;

static void on_deadline(void *reached)
{
	*(bool *)reached = true;
}

static void run_for(int64_t span)
{
	bool reached = false;
	world_schedule(NULL, span, on_deadline, &reached);
	while (!reached) {
		world_step();
		ledger_check_safety();
		CHECK(world.steps < MOST_STEPS, "runaway: something spins");
	}
}

static void run_until(const char *stage, const char *(*missing)(void))
{
	int64_t deadline = world.now + MS(PATIENCE_LEASES * servers_longest_lease());
	TRACE(NULL, "NEXT: %s", stage);
	for (int64_t span = MS(10); missing(); span = earlier(span + span / 2, MS(293))) {
		CHECK(world.now < deadline, "stuck (%s): %s", stage, missing());
		run_for(span);
	}
}

static const char *callers_remaining(void)
{
	return callers_have_left() ? tokens_missing() : "a call never returns";
}

static void choose_limits(void)
{
	schedule_limits = real_limits;
	if (chance(30))
		schedule_limits.changes = random_scale(1, 16);
	if (world.weather == WEATHER_CALM || chance(70))
		return;
	schedule_limits.batch_text = random_scale(64, 512);
	schedule_limits.unread_events = random_scale(1, 64);
	schedule_limits.delegations = random_scale(1, 8);
	schedule_limits.refuse_calls = world.weather == WEATHER_STORM && chance(30);
	if (schedule_limits.refuse_calls) {
		schedule_limits.locks = random_between(8, 12);
		schedule_limits.waiters = random_between(1, 3);
	}
	TRACE(NULL, "limits are low");
}

static void set_up(uint64_t seed, const struct store_model *store)
{
	world_reset(seed);
	world.weather = chance(70) ? WEATHER_STORM : chance(50) ? WEATHER_BENIGN : WEATHER_CALM;
	TRACE(NULL, "the weather is %s", (const char *[]){ "calm", "benign", "stormy" }[world.weather]);
	world.has_old_parties = chance(25);
	allocations.should_fail = NULL;
	allocations.live = allocations.failed = 0;
	choose_limits();
	ledger_setup();
	freshness_setup();
	verdicts_setup();
	renames_setup();
	markers_setup();
	network_setup();
	servers_setup(store);
	callers_setup();
	tokens_setup();
	hosts_setup();
}

static void set_pace(enum pace pace)
{
	callers_set_pace(pace);
	tokens_set_pace(pace);
}

static void come_to_rest(void)
{
	weather_heal();
	set_pace(PACE_FREEZE);
	run_until("tables agree", agreement_missing);
	set_pace(PACE_LEAVE);
	run_until("all close their files", callers_remaining);
	run_until("tables are empty", agreement_missing);
	set_pace(PACE_PROBE);
	run_until("every lock can be had", callers_remaining);
	hosts_shut_down();
	run_until("all unmount", agreement_leftovers);
}

void schedule_run(uint64_t seed, const struct store_model *store)
{
	set_up(seed, store);
	run_for(weather_setup(store));
	/* Sometimes all is freed in mid-flight, to see that that leaks nothing. */
	if (chance(98))
		come_to_rest();
	hosts_teardown();
	servers_teardown();
	CHECK(allocations.live == 0, "%ld allocations leaked", allocations.live);
}
