#include "server/api/views.h"

#include "support/id.h"

enum { PAGE_ROWS = 256 };

static json_t *view_members(const struct authority_report *report)
{
	json_t *members = json_array();
	for (size_t i = 0; i < report->member_count; i++) {
		const struct member *member = &report->members[i];
		if (json_array_append_new(members, json_pack("{so ss}", "server", id_json(member->server), "address",
							     member->address)) < 0) {
			json_decref(members);
			return NULL;
		}
	}
	return members;
}

json_t *view_status(const struct authority *authority, const char *state, int64_t uptime_ms, int64_t now)
{
	struct authority_report report;
	authority_report(authority, now, &report);
	/* clang-format off */
	return json_pack("{so so ss ss sI sI sI si sI sI sI sI sI so}",
			 "service", id_json(report.service),
			 "server", id_json(report.server),
			 "state", state,
			 "version", LATCHFS_VERSION,
			 "epoch", (json_int_t)report.epoch,
			 "lease_ms", (json_int_t)report.lease_ms,
			 "uptime_ms", (json_int_t)uptime_ms,
			 "slots", __builtin_popcountll(report.owned_slots),
			 "sessions", (json_int_t)report.sessions,
			 "locks", (json_int_t)report.locks,
			 "waiters", (json_int_t)report.waiters,
			 "delegations", (json_int_t)report.delegations,
			 "requests", (json_int_t)report.counters.requests,
			 "members", view_members(&report));
	/* clang-format on */
}

struct page {
	json_t *rows; /* NULL once memory has run short */
	int64_t skip, seen;
};

static void add_row(struct page *page, json_t *row)
{
	if (json_array_append_new(page->rows, row) < 0) {
		json_decref(page->rows);
		page->rows = NULL;
	}
}

static void add_session(void *context, const struct session_view *view)
{
	struct page *page = context;
	if (page->seen++ < page->skip || page->seen - page->skip > PAGE_ROWS)
		return;
	/* clang-format off */
	add_row(page, json_pack("{so ss ss ss ss ss ss sI sI sI sI}",
				"session", id_json(view->session),
				"host", view->host,
				"mountpoint", view->mountpoint,
				"volume", view->volume,
				"version", view->release,
				"key_id", view->key_id,
				"state", view->state,
				"silent_ms", (json_int_t)view->silent_ms,
				"locks", (json_int_t)view->locks,
				"waiters", (json_int_t)view->waiters,
				"delegations", (json_int_t)view->delegations));
	/* clang-format on */
}

json_t *view_sessions(const struct authority *authority, int64_t skip, int64_t now)
{
	struct page page = { .rows = json_array(), .skip = skip > 0 ? skip : 0 };
	authority_each_session(authority, now, add_session, &page);
	if (page.seen - page.skip <= PAGE_ROWS)
		return json_pack("{so}", "rows", page.rows);
	return json_pack("{so sI}", "rows", page.rows, "cursor", (json_int_t)page.skip + PAGE_ROWS);
}

static json_t *view_blocker(const struct lock_party_view *party)
{
	/* clang-format off */
	return json_pack("{ss si ss ss ss so ss sb so}",
			 "host", party->host,
			 "pid", party->label.pid,
			 "command", party->label.command,
			 "user", party->label.user,
			 "command_line", party->label.command_line,
			 "session", id_json(party->session),
			 "session_state", party->state,
			 "is_silent", party->is_silent,
			 "owner", id_json(party->owner));
	/* clang-format on */
}

static void add_lock(void *context, const struct lock_view *view)
{
	static const char *const states[] = { "held", "waiting", "delegated" };
	static const char *const classes[] = { "fcntl", "flock", "rename", "rename", "token" };
	const struct lock *lock = &view->lock;
	/* clang-format off */
	add_row(context, json_pack("{ss ss si ss ss ss ss ss ss sI so sb sI ss so ss sb so so}",
				   "state", states[view->kind],
				   "host", view->who.host,
				   "pid", view->who.label.pid,
				   "command", view->who.label.command,
				   "user", view->who.label.user,
				   "command_line", view->who.label.command_line,
				   "path", view->who.label.path,
				   "type", view->kind == VIEW_DELEGATION ? "any" : classes[lock->class],
				   "mode", lock->mode == MODE_WRITE ? "write" : "read",
				   "start", (json_int_t)lock->range.first,
				   "end", lock->range.last == INT64_MAX ? json_null() : json_integer(lock->range.last),
				   "onehost", lock->onehost && !lock->coherent,
				   "age_ms", (json_int_t)view->age_ms,
				   "key", view->key,
				   "session", id_json(view->who.session),
				   "session_state", view->who.state,
				   "is_silent", view->who.is_silent,
				   "owner", id_json(view->who.owner),
				   "blocker", view->blocked ? view_blocker(&view->blocker) : json_null()));
	/* clang-format on */
}

json_t *view_locks(struct authority *authority, const char *key, struct lock_cursor cursor, int64_t now)
{
	struct page page = { .rows = json_array() };
	if (!authority_list(authority, key, &cursor, PAGE_ROWS, now, add_lock, &page))
		return json_pack("{so}", "rows", page.rows);
	return json_pack("{so s[III]}", "rows", page.rows, "cursor", (json_int_t)cursor.key, (json_int_t)cursor.row,
			 (json_int_t)cursor.offset);
}
