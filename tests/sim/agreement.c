#include "tests/sim/agreement.h"

#include "core/key.h"
#include "core/table.h"
#include "core/timing.h"
#include "server/authority/inspect.h"
#include "tests/sim/calls.h"
#include "tests/sim/messages.h"

#include <stdio.h>
#include <string.h>

static const char *complaint(const struct host *host, const char *what, const char *key)
{
	static char text[200];
	snprintf(text, sizeof text, "%s: %s %s", host->machine.name, what, key_text(key));
	return text;
}

/* One session, as a server sees it. */
struct view {
	uint64_t session;
	const char *key;
	uint64_t digest;
	enum lock_mode delegation;
	struct session_view standing;
};

static void note_lock(void *context, const struct lock_view *row)
{
	struct view *view = context;
	if (row->who.session != view->session || strcmp(row->key, view->key) != 0)
		return;
	if (row->kind == VIEW_DELEGATION)
		view->delegation = row->lock.mode;
	else if (row->kind == VIEW_HELD)
		view->digest += lock_digest(&row->lock, 0);
}

static void note_session(void *context, const struct session_view *row)
{
	struct view *view = context;
	if (row->session == view->session)
		view->standing = *row;
}

static struct session_view standing_at(const struct server *server, const struct host *host)
{
	struct view view = { .session = host->session_id, .standing.state = "unknown" };
	authority_each_session(server->authority, machine_clock(&server->machine), note_session, &view);
	return view.standing;
}

static const char *compare_file(const struct server *server, const struct host *host, const struct file *file)
{
	struct view view = { .session = host->session_id, .key = file->key };
	struct lock_cursor cursor = { 0 };
	/* Small pages, so that the cursor is tried too. */
	while (authority_list(server->authority, file->key, &cursor, 3, machine_clock(&server->machine), note_lock,
			      &view))
		;
	enum lock_mode delegation = MODE_NONE;
	const struct lock_file *mirror = session_file(host->session, file->key, &delegation);
	if (view.delegation != (mirror ? delegation : MODE_NONE))
		return complaint(host, "it and the server differ on the delegation of", file->key);
	if (!view.delegation && view.digest != mirror_digest(mirror, false))
		return complaint(host, "its mirror and the server's table differ on", file->key);
	return NULL;
}

static const char *compare(const struct server *server, const struct host *host, size_t *waiters)
{
	uint64_t slots = authority_owned_slots(server->authority);
	struct session_view standing = standing_at(server, host);
	if (slots && strcmp(standing.state, "live") != 0)
		return complaint(host, "its session is not live", NULL);
	*waiters += standing.waiters;
	const char *missing = NULL;
	FOR_EACH_FILE(file)
		if (!missing && slots & SLOT_BIT(key_slot(file->key)))
			missing = compare_file(server, host, file);
	return missing;
}

static bool is_blocked(const struct call *call)
{
	FOR_EACH_FILE(file)
		FOR_EACH_HOLD(hold, file)
			if (claim_may_block(&hold->claim, &call->claim))
				return call->blocking;
	return false;
}

static const char *check_host(const struct host *host)
{
	if (!host->machine.up || host->unmounting)
		return complaint(host, "it is down", NULL);
	size_t open_calls = 0, waiters = 0;
	FOR_EACH_CALL(call) {
		if (call->claim.host != host || call->ended != NEVER)
			continue;
		if (!is_blocked(call))
			return complaint(host, "a call is not served, on", call->claim.file->key);
		open_calls++;
	}
	struct session_report report;
	session_report(host->session, machine_clock(&host->machine), &report);
	if (report.phase != PHASE_LIVE)
		return complaint(host, "it is not connected", NULL);
	const char *missing = NULL;
	for (unsigned i = 0; i < server_count && !missing && !host->config.local; i++)
		missing = compare(&servers[i], host, &waiters);
	return missing || waiters <= open_calls ? missing : complaint(host, "the server has a stray waiter", NULL);
}

const char *agreement_missing(void)
{
	uint64_t served = 0;
	for (unsigned i = 0; i < server_count; i++) {
		const struct authority *authority = servers[i].authority;
		if (!authority || !authority_is_granting(authority, machine_clock(&servers[i].machine)))
			return "a server does not grant";
		served |= authority_owned_slots(authority);
	}
	const char *missing = served == ALL_SLOTS ? NULL : "a slot has no owner";
	for (unsigned i = 0; i < host_count && !missing; i++)
		missing = check_host(&hosts[i]);
	return missing;
}

const char *agreement_leftovers(void)
{
	for (const struct host *host = hosts; host < hosts + host_count; host++) {
		if (host->machine.up)
			return complaint(host, "it cannot close its session", NULL);
		for (unsigned i = 0; i < server_count; i++) {
			if (!servers[i].authority)
				return "a server is down";
			struct session_view left = standing_at(&servers[i], host);
			if (left.locks || left.waiters || left.delegations)
				return complaint(host, "its closed session has left something behind", NULL);
		}
	}
	return NULL;
}
