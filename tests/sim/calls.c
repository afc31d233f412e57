#include "tests/sim/calls.h"

#include "core/timing.h"
#include "tests/sim/messages.h"
#include "tests/sim/renames.h"
#include "tests/sim/verdicts.h"
#include "tests/sim/weather.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

struct call *all_calls;

static void trace(const struct call *call, const char *what)
{
	static const char *const actions[] = { "lock", "query", "unlock", "flush", "release" };
	struct lock lock = lock_of_claim(&call->claim);
	TRACE(&call->claim.host->machine, "%s%s %s %s handle %" PRIu64 ": %s", actions[call->action],
	      call->blocking ? " (waiting)" : "", key_text(call->claim.file->key), lock_text(&lock), call->claim.handle,
	      what);
}

static void on_released(void *context, const struct hold *hold)
{
	const struct call *call = context;
	/* Nothing is promised for a lock that may be lost, or that a waiting call meets only when it is granted:
	 * another thread took it meanwhile, or it is on a file that a rename has replaced. */
	bool unforeseen = call->action == CALL_LOCK && call->submitted && (hold->since >= call->began || call->moved);
	if (!call->in_doubt && !unforeseen)
		freshness_owe(hold, call->work);
	verdicts_note_release(hold, call);
}

static bool is_upgrade(const struct call *call)
{
	const struct claim *claim = &call->claim;
	FOR_EACH_HOLD(hold, claim->file)
		if (claim->class == CLASS_FLOCK && same_owner(&hold->claim, claim) && hold->claim.mode < claim->mode)
			return true;
	return false;
}

static void stop_upgrading(struct call *call)
{
	call->claim.host->upgrades -= call->upgrading;
	call->upgrading = false;
}

/* An application has let go as soon as it asks to, whenever the answer comes. */
static void record_release(struct call *call)
{
	struct claim claim = call->claim;
	if (call->action == CALL_RELEASE)
		claim.owner = 0;
	if (call->inner.result == 0 && !class_is_guard(claim.class))
		ledger_release(&claim, on_released, call);
}

void calls_note_releases(struct host *host)
{
	if (host->releasing)
		record_release(host->releasing);
	host->releasing = NULL;
	for (struct call *call = all_calls; call && host->upgrades; call = call->older) {
		if (call->claim.host == host && call->upgrading && !call->inner.state.upgrading) {
			stop_upgrading(call);
			ledger_release(&call->claim, on_released, call);
		}
	}
}

/* The session must not look at it again. */
static void forget_if_over(struct call *call)
{
	if (call->ended != NEVER && !call->refreshing)
		memset(&call->inner, 0xdd, sizeof call->inner);
}

static void after_refresh(void *context, bool worked)
{
	struct call *call = context;
	struct host *host = call->claim.host;
	call->refreshing = false;
	call->refresh_failed = !worked;
	bool needs_new_grant = verdicts_grant_is_overdue(call);
	session_refreshed(host->session, &call->inner, machine_clock(&host->machine));
	CHECK(!needs_new_grant || !call->granted, "a grant was kept through a refresh that outlasted the timeout");
	if (!host->unmounting)
		forget_if_over(call);
	host_collect(host);
}

static void after_publish(void *call)
{
	after_refresh(call, true);
}

static int admit_once_published(struct host *host, struct call *call)
{
	if (call->inner.published >= call->inner.needs)
		return 0;
	trace(call, "waits for a publish");
	call->inner.published = call->inner.needs;
	call->refreshing = true;
	call->refresh_began = world.now;
	freshness_publish(host, call->claim.file, call->inner.needs, after_publish, call);
	return GRANT_NEEDS_REFRESH;
}

int calls_admit(void *context, struct lock_call *inner)
{
	struct host *host = context;
	struct call *call = (struct call *)inner;
	CHECK(!call->refreshing, "a grant was offered again during its refresh");
	CHECK(!class_is_guard(call->claim.class), "a guard waits for a refresh");
	CHECK(call->claim.class != CLASS_TOKEN, "a token waits to be admitted");
	if (freshness_has_refreshed(host, inner->refresh))
		return admit_once_published(host, call);
	if (call->refresh_failed)
		return -EIO;
	trace(call, "waits for a refresh");
	call->refreshing = true;
	call->refresh_began = world.now;
	freshness_refresh(host, after_refresh, call);
	return GRANT_NEEDS_REFRESH;
}

void calls_on_granted(void *context, struct lock_call *inner)
{
	struct host *host = context;
	struct call *call = (struct call *)inner;
	calls_note_releases(host);
	call->granted = true;
	if (class_is_guard(call->claim.class))
		return;
	ledger_grant(&call->claim, on_released, call);
	/* A token's refresh follows its grant. */
	if (call->claim.class != CLASS_TOKEN)
		freshness_check_grant(&call->claim);
	weather_provoke(host);
}

static void end(struct call *call)
{
	call->ended = world.now;
	stop_upgrading(call);
	forget_if_over(call);
}

static void run_then(void *context)
{
	struct call *call = context;
	if (!call->claim.host->unmounting)
		call->then(call);
}

static void on_done(struct lock_call *inner)
{
	struct call *call = (struct call *)inner;
	struct host *host = call->claim.host;
	if (host->unmounting)
		return;
	call->result = inner->result;
	call->refresh = inner->refresh;
	if (world.tracing)
		trace(call, call->result ? strerror(-call->result) : "done");
	verdicts_check(call);
	CHECK(call->action != CALL_LOCK || call->result || call->granted, "a lock call succeeded with no grant");
	end(call);
	world_schedule(&host->machine, 0, run_then, call);
}

struct call *call_new(enum call_action action, const struct claim *claim, void (*then)(struct call *call),
		      void *context)
{
	struct call *call = world_allocate(sizeof *call);
	*call = (struct call){ .inner = { .action = action,
					  .handle = claim->handle,
					  .pid = (int32_t)claim->owner,
					  .uid = 1000,
					  .done = on_done },
			       .action = action,
			       .claim = *claim,
			       .then = then,
			       .context = context,
			       .work = freshness_written(claim->host, claim->file),
			       .began = world.now,
			       .ended = NEVER,
			       .older = all_calls };
	return all_calls = call;
}

void call_submit_later(void *call)
{
	call_submit(call);
}

static uint64_t early_releases(const struct host *host)
{
	struct session_report report;
	session_report(host->session, machine_clock(&host->machine), &report);
	return report.counters.early_releases;
}

void call_submit(struct call *call)
{
	struct host *host = call->claim.host;
	if (host->unmounting)
		return;
	if (!class_is_guard(call->claim.class) && renames_hold_up(host, call->claim.file, call_submit_later, call))
		return;
	call->inner.blocking = call->blocking;
	call->inner.key = call->claim.file->key;
	call->inner.lock = lock_of_claim(&call->claim);
	call->upgrading = call->action == CALL_LOCK && is_upgrade(call);
	host->upgrades += call->upgrading;
	call->in_doubt = machine_clock(&host->machine) >= session_safe_until(host->session);
	host->releasing = call->action > CALL_QUERY ? call : NULL;
	uint64_t early_before = early_releases(host);
	if (session_submit(host->session, &call->inner, machine_clock(&host->machine)) == CALL_NEEDS_PUBLISH) {
		host->releasing = NULL;
		stop_upgrading(call);
		CHECK(call->inner.needs > call->inner.published, "a call asks again for the publish that it has had");
		call->inner.published = call->inner.needs;
		if (call->action == CALL_RELEASE)
			freshness_publish_for_release(host, call->claim.file, call->inner.needs, call_submit_later,
						      call);
		else
			freshness_publish(host, call->claim.file, call->inner.needs, call_submit_later, call);
		return;
	}
	trace(call, "submitted");
	call->submitted = true;
	call->began = world.now;
	call->returned_early = early_releases(host) > early_before;
	for (unsigned i = 0; i < host_count; i++)
		call->drained_at[i] = hosts[i].drained_at;
	call->since_ms = call->inner.state.wait.since_ms;
	call->stamp = call->inner.state.stamp;
	verdicts_check_age(call);
	host_collect(host);
}

static void interrupt(void *context)
{
	struct call *call = context;
	struct host *host = call->claim.host;
	if (call->ended != NEVER)
		return;
	trace(call, "interrupted");
	call->interrupted = true;
	call->inner.blocking = call->blocking;
	session_cancel(host->session, &call->inner, -EINTR, machine_clock(&host->machine));
}

void call_interrupt_after(struct call *call, int64_t delay)
{
	world_schedule(&call->claim.host->machine, delay, interrupt, call);
}

static void fail(void *context)
{
	struct call *call = context;
	struct host *host = call->claim.host;
	if (call->ended != NEVER)
		return;
	call->fenced = true;
	session_cancel(host->session, &call->inner, -EIO, machine_clock(&host->machine));
}

void call_fail_soon(struct call *call)
{
	world_schedule(&call->claim.host->machine, random_below(200), fail, call);
}

void calls_move(const struct host *host, const struct moves *moves)
{
	FOR_EACH_CALL(call) {
		struct claim *claim = &call->claim;
		if (claim->host != host || call->ended != NEVER || !moves->to[claim->file->index])
			continue;
		claim->file = moves->to[claim->file->index];
		call->work.pages = 0;
		call->moved = true;
	}
}

void calls_abandon(const struct host *host)
{
	FOR_EACH_CALL(call)
		if (call->claim.host == host && call->ended == NEVER)
			call->ended = world.now;
}
