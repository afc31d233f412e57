#include "tests/sim/verdicts.h"

#include "core/timing.h"
#include "tests/sim/callers.h"
#include "tests/sim/limits_override.h"
#include "tests/sim/messages.h"
#include "tests/sim/network.h"
#include "tests/sim/renames.h"
#include "tests/sim/servers.h"
#include "tests/sim/weather.h"

#include <errno.h>
#include <string.h>

enum { MAX_WAITS = 256 };

/* In calm weather: a few round trips, publishes and refreshes. */
static int64_t prompt(void)
{
	return MS(80) + 12 * network_distance();
}

/* A call that is given up returns before the server knows. */
static int64_t cancel_delay(void)
{
	return MS(12) + 6 * network_distance();
}

static const struct ghost {
	struct claim claim;
	const struct call *by;
	const struct ghost *older;
} * ghosts;

static bool any_session_ended;
static bool any_member_cut_off;

void verdicts_setup(void)
{
	any_session_ended = false;
	any_member_cut_off = false;
	ghosts = NULL;
	all_calls = NULL;
}

void verdicts_note_release(const struct hold *hold, const struct call *by)
{
	ghosts = world_copy(&(struct ghost){ hold->claim, by, ghosts }, sizeof *ghosts);
}

void verdicts_note_session_end(void)
{
	any_session_ended = true;
}

void verdicts_note_member_cut_off(void)
{
	any_member_cut_off = true;
}

struct search {
	const struct call *call;
	const struct call *waiter; /* unless NULL, only its owner's locks count, and not the one that it waits for */
	bool skip_closed;	   /* not those of a handle that was closed before the call began */
	bool is_refused;	   /* not tokens, unless a server takes them for locks */
};

static bool may_refuse(const struct claim *held, const struct call *call)
{
	return servers_any_old() ? claims_may_conflict(held, &call->claim) : claim_may_block(held, &call->claim);
}

static bool was_closed_before(const struct claim *claim, const struct call *call)
{
	return claim->class != CLASS_TOKEN && callers_closed_at(claim->handle) < call->began;
}

static bool matches(const struct search *search, const struct claim *claim)
{
	return (search->is_refused ? may_refuse(claim, search->call)
				   : claims_may_conflict(claim, &search->call->claim)) &&
	       (!search->waiter || (same_owner(claim, &search->waiter->claim) && claim != &search->waiter->claim)) &&
	       !(search->skip_closed && was_closed_before(claim, search->call));
}

/* A host whose refresh hangs must give the grant back after its `timeout`, and not ask again meanwhile. */
static int64_t may_be_granted_until(const struct call *call)
{
	int64_t until = call->ended;
	if (call->refreshing)
		until = earlier(until, call->refresh_began + MS(call->claim.host->config.timeout_ms + 2));
	bool is_given_back = call->result < 0 || call->refreshing;
	return until != NEVER && is_given_back ? until + cancel_delay() : until;
}

/* Until when something may have stood in the call's way: NEVER if it still may. Another call counts too, as the
 * server may have granted it. */
static int64_t last_obstacle(struct search search)
{
	int64_t last = INT64_MIN;
	FOR_EACH_FILE(file)
		FOR_EACH_HOLD(hold, file)
			if (matches(&search, &hold->claim))
				return NEVER;
	for (const struct ghost *ghost = ghosts; ghost; ghost = ghost->older)
		if (matches(&search, &ghost->claim))
			last = later(last, ghost->by->ended);
	FOR_EACH_CALL(other)
		if (other->action == CALL_LOCK && other->submitted && other->result != -EAGAIN &&
		    matches(&search, &other->claim))
			last = later(last, may_be_granted_until(other));
	return last;
}

/* A lock that was lost, or that belongs to a host that has gone, stays for a while; so does one that was renamed. */
static bool is_ledger_complete(void)
{
	return world.weather == WEATHER_CALM && !renames_have_happened();
}

/* Whether a server may have refused `call` for what `other` gave up, or for a grant that it did not take. */
static bool may_linger(const struct call *other, const struct call *call)
{
	return other->ended >= call->drained_at[other->claim.host->index];
}

/* A bad link excuses a release that has given up waiting for its server, but not one that returned under a permit. */
static bool refusal_has_excuse(const struct call *call)
{
	if (any_session_ended || any_member_cut_off || renames_have_happened() || weather_was_short_of_memory(0))
		return true;
	FOR_EACH_FILE(file)
		FOR_EACH_HOLD(hold, file)
			if (may_refuse(&hold->claim, call))
				return true;
	for (const struct ghost *ghost = ghosts; ghost; ghost = ghost->older) {
		bool is_promised_gone = ghost->by->returned_early && ghost->by->ended < call->began;
		if (may_refuse(&ghost->claim, call) && !is_promised_gone && may_linger(ghost->by, call))
			return true;
	}
	FOR_EACH_CALL(other) {
		bool asked = other->action == CALL_LOCK && other->submitted;
		bool took_its_grant = other->granted && other->ended < call->began;
		if (asked && !took_its_grant && may_refuse(&other->claim, call) && may_linger(other, call))
			return true;
	}
	return false;
}

static void check_refusal(const struct call *call)
{
	CHECK(!call->blocking, "a blocking call was refused");
	/* With no questions, the unlock of a closed file may take longer over a slow link than a try waits for it. */
	bool skip_closed = !world.has_old_parties || !network_distance();
	struct search search = { .call = call, .skip_closed = skip_closed, .is_refused = true };
	CHECK(!is_ledger_complete() || last_obstacle(search) >= call->began,
	      "refused for nothing: nobody held a lock in the way on %s", key_text(call->claim.file->key));
	CHECK(refusal_has_excuse(call), "refused for a lock on %s whose unlock had returned",
	      key_text(call->claim.file->key));
}

static void check_nothing_was_missed(const struct call *call)
{
	FOR_EACH_FILE(file)
		FOR_EACH_HOLD(hold, file)
			CHECK(!claims_conflict(&hold->claim, &call->claim) || hold->since >= call->began ||
				      hold_standing(hold) == STANDING_CUT_OFF,
			      "a query missed the lock of %s on %s", hold->claim.host->machine.name,
			      key_text(call->claim.file->key));
}

static void check_own_lock(const struct call *call)
{
	const struct lock *found = &call->inner.found;
	bool holds = false, matches_one = false;
	FOR_EACH_HOLD(hold, call->claim.file) {
		if (!same_owner(&hold->claim, &call->claim) || !(hold->claim.cells & call->claim.cells))
			continue;
		holds = true;
		matches_one |= found->mode == hold->claim.mode && cells_of_range(found->range) & hold->claim.cells;
	}
	CHECK(holds ? matches_one : !found->mode, "a query for the owner's own lock was answered wrongly");
}

static bool is_fcntl_wait_since(const struct call *call, int64_t since)
{
	return call->action == CALL_LOCK && call->blocking && call->claim.class == CLASS_FCNTL && call->ended >= since;
}

static bool waits_for(const struct call *call, const struct call *other, int64_t since)
{
	return last_obstacle((struct search){ .call = call, .waiter = other }) >= since;
}

/* Joins all that stood at any time in a window, so it may see a cycle too many but never misses one. */
static bool was_in_a_cycle(const struct call *victim, int64_t since)
{
	const struct call *reached[MAX_WAITS] = { victim };
	size_t count = 1;
	for (size_t i = 0; i < count; i++) {
		if (waits_for(reached[i], victim, since))
			return true;
		FOR_EACH_CALL(other) {
			bool known = !is_fcntl_wait_since(other, since);
			for (size_t j = 0; j < count && !known; j++)
				known = reached[j] == other;
			if (!known && count < MAX_WAITS && waits_for(reached[i], other, since))
				reached[count++] = other;
		}
	}
	return false;
}

static void check_deadlock(const struct call *call)
{
	CHECK(is_fcntl_wait_since(call, 0), "a call that is no fcntl wait was told of a deadlock");
	int64_t since = world.weather == WEATHER_CALM ? world.now - prompt() : 0;
	CHECK(renames_have_happened() || was_in_a_cycle(call, since), "false deadlock: %s was in no cycle",
	      call->claim.host->machine.name);
}

static bool is_same_wait(const struct call *a, const struct call *b)
{
	return same_owner(&a->claim, &b->claim) && a->claim.handle == b->claim.handle &&
	       a->claim.mode == b->claim.mode && a->claim.cells == b->claim.cells;
}

/* The earliest time from which the session may count a wait that has been interrupted and made again. */
static int64_t first_began(const struct call *call)
{
	int64_t began = call->began, before;
	do {
		before = began;
		FOR_EACH_CALL(other)
			if (other->result == -EINTR && is_same_wait(other, call) &&
			    other->ended + MS(RESTART_WINDOW_MS + 2) >= began)
				began = earlier(began, other->began);
	} while (began < before);
	return began;
}

/* A host's clock runs at most 5% fast, and is read in whole milliseconds. */
static bool has_lasted(const struct call *call, int64_t limit_ms)
{
	return world.now - first_began(call) >= MS(limit_ms - 2) * 95 / 100;
}

static bool had_no_room(const struct call *call)
{
	return schedule_limits.refuse_calls || weather_was_short_of_memory(call->began);
}

static void check_giving_up(const struct call *call)
{
	const struct session_config *config = &call->claim.host->config;
	bool has_maxwait = call->blocking && call->claim.class != CLASS_TOKEN && config->maxwait_ms;
	if (has_maxwait && has_lasted(call, config->maxwait_ms))
		return;
	bool met_a_hang = freshness_hung_until(call->claim.host) > call->began;
	int64_t limit_ms = call->interrupted ? TRY_INTERRUPT_GRACE_MS : config->timeout_ms;
	if (!call->blocking && met_a_hang && has_lasted(call, limit_ms))
		return;
	CHECK(world.weather == WEATHER_STORM, "a call failed with ENOLCK for no good reason");
	CHECK(!call->blocking || call->granted || call->moved || had_no_room(call), "a blocking call did not wait");
}

static bool met_a_standing_lock(const struct call *call)
{
	FOR_EACH_FILE(file)
		FOR_EACH_HOLD(hold, file)
			if (claims_conflict(&hold->claim, &call->claim) && hold->since < call->began &&
			    hold->claim.class != CLASS_TOKEN && !callers_have_dropped(hold->claim.handle))
				return true;
	return false;
}

/* An owner's calls on one file go to the server one at a time. */
static int64_t turn_began(const struct call *call)
{
	int64_t began = call->began;
	FOR_EACH_CALL(other)
		if (other->action == CALL_LOCK && !other->blocking && other->began < call->began &&
		    other->ended != NEVER && other->claim.file == call->claim.file &&
		    same_owner(&other->claim, &call->claim))
			began = later(began, other->ended);
	return began;
}

/* It may wait for a RELEASE once on its own host, and once on the holder's. An old server waits for as long as the
 * holder's children keep exiting. */
static void check_refusal_was_quick(const struct call *call)
{
	if (!is_ledger_complete() || servers_any_old() || call->refresh_began || !met_a_standing_lock(call))
		return;
	int64_t since = later(later(turn_began(call), call->claim.host->connected_at), servers_last_recovery());
	CHECK(world.now - since <= prompt() + MS(2 * CLOSE_GRACE_MS), "a try against a standing lock on %s was slow",
	      key_text(call->claim.file->key));
}

void verdicts_check_age(const struct call *call)
{
	const struct call *interrupted = call->restarts;
	if (!interrupted || world.weather == WEATHER_STORM ||
	    call->began - interrupted->ended > MS(RESTART_WINDOW_MS) / 2)
		return;
	CHECK(call->since_ms == interrupted->since_ms, "a restarted wait lost its place");
	CHECK(!call->stamp || !interrupted->stamp || call->stamp == interrupted->stamp,
	      "a restarted wait lost its stamp");
}

bool verdicts_grant_is_overdue(const struct call *call)
{
	const struct host *host = call->claim.host;
	bool is_overdue = world.now - call->refresh_began > MS(host->config.timeout_ms + 2);
	if (world.weather != WEATHER_CALM || !is_overdue || host->unmounting || host->config.local)
		return false;
	unsigned lacking = call->claim.cells;
	FOR_EACH_HOLD(hold, call->claim.file)
		if (same_owner(&hold->claim, &call->claim) && hold->claim.mode >= call->claim.mode)
			lacking &= ~hold->claim.cells;
	enum lock_mode delegation;
	session_file(host->session, call->claim.file->key, &delegation);
	return lacking && !delegation;
}

static void check_timing(const struct call *call)
{
	const struct host *host = call->claim.host;
	if (host->machine.paused_until + MS(1) >= call->began && host->machine.paused_until)
		return;
	CHECK(call->blocking || world.now - call->began <= MS(host->config.timeout_ms) + prompt(),
	      "a call outlasted the timeout");
	if (!call->blocking && call->action <= CALL_QUERY)
		check_refusal_was_quick(call);
	if (!call->blocking || call->result || !is_ledger_complete())
		return;
	int64_t free_since =
		later(later(call->began, host->connected_at), last_obstacle((struct search){ .call = call }));
	free_since = later(free_since, servers_last_recovery());
	free_since = later(free_since, freshness_hung_until(host));
	int64_t allowed = prompt() + (host->config.poll ? MS(2 * host->config.backoff_max_ms) : 0);
	CHECK(world.now - allowed <= free_since, "slept on: %s was granted long after it came free",
	      key_text(call->claim.file->key));
}

void verdicts_check(const struct call *call)
{
	bool asks = call->action == CALL_LOCK || call->action == CALL_QUERY;
	CHECK(asks || call->result == 0 || call->action == CALL_UNLOCK, "a close failed");
	if (call->action == CALL_QUERY && !call->claim.mode && !call->result)
		check_own_lock(call);
	else if (call->result == -EAGAIN || (call->action == CALL_QUERY && !call->result && call->inner.found.mode))
		check_refusal(call);
	else if (call->action == CALL_QUERY && call->result == 0)
		check_nothing_was_missed(call);
	else if (call->result == -EDEADLK)
		check_deadlock(call);
	else if (call->result == -EIO)
		CHECK(call->fenced || call->refresh_failed || (call->action == CALL_UNLOCK && call->in_doubt),
		      "a call reported a loss that it did not have");
	else if (call->result == -ENOLCK && call->action == CALL_UNLOCK)
		CHECK(had_no_room(call), "an unlock failed");
	else if (call->result == -ENOLCK)
		check_giving_up(call);
	else
		CHECK(!call->result || (call->result == -EINTR && call->interrupted), "a call ended with: %s",
		      strerror(-call->result));
	check_timing(call);
}
