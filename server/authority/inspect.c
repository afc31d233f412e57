#include "core/conflict.h"
#include "server/authority/internal.h"

void histogram_add(struct histogram *histogram, int64_t ms)
{
	size_t bucket = 0;
	for (int64_t bound = 1; ms > bound && bucket < HISTOGRAM_BUCKETS - 1; bound *= 10)
		bucket++;
	histogram->buckets[bucket]++;
	histogram->sum_ms += (uint64_t)later(ms, 0);
}

static bool is_gone(const struct peer *peer)
{
	return peer->closed || (peer->reported && peer->roster == ROSTER_ABSENT && !peer->party.span_count);
}

void authority_report(const struct authority *authority, int64_t now, struct authority_report *ret_report)
{
	*ret_report = (struct authority_report){
		.service = authority->service,
		.server = authority->server,
		.epoch = authority->epoch,
		.lease_ms = authority->lease_ms,
		.granting = authority_is_granting(authority, now),
		.owned_slots = authority->owned,
		.recovering_slots = authority->recovering,
		.members = authority->members,
		.member_count = authority->member_count,
		.keys = HASH_COUNT(authority->keys),
		.counters = authority->counters,
	};
	for (const struct peer *peer = authority->peers; peer; peer = peer->hh.next) {
		ret_report->sessions += !peer->ended;
		ret_report->locks += peer->party.span_count;
		ret_report->waiters += HASH_COUNT(peer->waiters);
		ret_report->delegations += peer->reservation_count;
	}
	for (int list = KEYS_CONTENDED; list <= KEYS_GUARDED; list++) {
		const struct key *key;
		TAILQ_FOREACH(key, &authority->key_lists[list], entry)
			if (key->queue.waits) /* the oldest comes first */
				ret_report->oldest_waiter_ms =
					later(ret_report->oldest_waiter_ms, now - key->queue.waits->since_ms);
	}
}

static const char *state_of(const struct authority *authority, const struct peer *peer, int64_t now)
{
	if (peer->ended)
		return "revoked";
	if (!peer->reported)
		return "joining";
	if (peer->awaited)
		return "recovering";
	return now - peer->heard_ms < authority->lease_ms ? "live" : "expired";
}

static const char *or_empty(const char *text)
{
	return text ? text : "";
}

static const char *release_of(const struct peer *peer)
{
	if (peer->release)
		return peer->release;
	return peer->volume ? "0.1.0" : "";
}

void authority_each_session(const struct authority *authority, int64_t now,
			    void (*visit)(void *context, const struct session_view *view), void *context)
{
	for (const struct peer *peer = authority->peers; peer; peer = peer->hh.next) {
		struct session_view view = {
			.session = peer->party.id,
			.state = state_of(authority, peer, now),
			.host = or_empty(peer->host),
			.mountpoint = or_empty(peer->mountpoint),
			.volume = or_empty(peer->volume),
			.release = release_of(peer),
			.key_id = peer->key_id,
			.silent_ms = now - peer->heard_ms,
			.locks = peer->party.span_count,
			.waiters = HASH_COUNT(peer->waiters),
			.delegations = peer->reservation_count,
		};
		if (!is_gone(peer))
			visit(context, &view);
	}
}

/* A key's rows are its holdings, waiters and reservations. The cursor's offset is a byte within a holding. */
struct page {
	const struct authority *authority;
	struct lock_cursor *cursor;
	size_t room;
	uint64_t row;
	int64_t now;
	void (*visit)(void *context, const struct lock_view *view);
	void *context;
};

static struct lock_party_view view_party(const struct page *page, const struct lock_party *party, uint64_t owner,
					 int32_t pid, const char *label)
{
	const struct peer *peer = peer_of(party);
	return (struct lock_party_view){
		.session = party->id,
		.owner = owner,
		.host = or_empty(peer->host),
		.state = state_of(page->authority, peer, page->now),
		.is_silent = peer->hung_up || page->now >= peer->expires_ms,
		.label = label_unpack(pid, label),
	};
}

static struct lock_party_view view_holder(const struct page *page, const struct lock_holding *holding)
{
	return view_party(page, holding->owner->party, holding->owner->name.id, holding->pid, holding->label);
}

/* Whether the next row belongs on this page. If so, the caller shows it and moves the cursor on. */
static bool wants_row(struct page *page)
{
	return page->row++ == page->cursor->row && page->room;
}

static void show(struct page *page, const struct lock_view *view)
{
	page->visit(page->context, view);
	page->room--;
}

static void list_holding(struct page *page, const struct key *key, const struct lock_holding *holding)
{
	struct range rest = { (int64_t)(page->cursor->offset & INT64_MAX), INT64_MAX };
	struct lock_view view = { .key = key->name,
				  .who = view_holder(page, holding),
				  .age_ms = page->now - holding->since_ms };
	const struct lock_span *span = lock_holding_span(holding, rest, MODE_READ);
	for (; span && page->room; span = lock_span_next(span)) {
		view.lock = lock_of_span(span);
		show(page, &view);
	}
	page->cursor->offset = span ? (uint64_t)span->in_holding.range.first : 0;
	page->cursor->row += !span;
}

static void list_packed(struct page *page, const struct key *key)
{
	const struct packed_lock *packed = &key->packed;
	struct lock_view view = {
		.key = key->name,
		.lock = lock_of_packed(packed),
		.who = view_party(page, &packed->peer->party, packed->owner, packed->pid, packed->label),
		.age_ms = page->now - packed->since_ms,
	};
	if ((uint64_t)packed->range.last >= page->cursor->offset)
		show(page, &view);
	page->cursor->offset = 0;
	page->cursor->row++;
}

static const struct lock_holding *find_blocker(const struct waiter *waiter)
{
	for (struct key *spelling = waiter->key; spelling; spelling = spelling_after(spelling, waiter->key)) {
		struct lock lock = lock_for_spelling(waiter, spelling);
		struct conflict conflict;
		if (conflict_find(&spelling->file, waiter->wait.party, &lock, NULL, NULL, &conflict) != CONFLICT_NONE)
			return conflict.holding;
	}
	return NULL;
}

static void list_waiter(struct page *page, const struct key *key, const struct lock_wait *wait)
{
	struct lock_view view = {
		.kind = VIEW_WAITING,
		.key = key->name,
		.lock = wait->lock,
		.who = view_party(page, wait->party, wait->lock.owner, waiter_of(wait)->pid, waiter_of(wait)->label),
		.age_ms = page->now - wait->since_ms,
	};
	const struct lock_holding *blocker = find_blocker(waiter_of(wait));
	view.blocked = blocker != NULL;
	view.blocker = blocker ? view_holder(page, blocker) : view.who;
	show(page, &view);
	page->cursor->row++;
}

static void list_reservation(struct page *page, const struct reservation *reservation)
{
	struct lock_view view = {
		.kind = VIEW_DELEGATION,
		.key = reservation->key->name,
		.lock = { .range = WHOLE_FILE, .mode = reservation->handing_in ? MODE_WRITE : reservation->delegation },
		.who = view_party(page, &reservation->peer->party, 0, 0, NULL),
		.age_ms = page->now - reservation->since_ms,
	};
	show(page, &view);
	page->cursor->row++;
}

static void list_unpacked(struct page *page, const struct key *key)
{
	const struct lock_holding *holding;
	LIST_FOREACH(holding, &key->file.holdings, by_file)
		if (wants_row(page))
			list_holding(page, key, holding);
	for (const struct lock_wait *wait = key->queue.waits; wait; wait = wait->next)
		if (wants_row(page))
			list_waiter(page, key, wait);
	const struct reservation *reservation;
	LIST_FOREACH(reservation, &key->reservations, by_key)
		if (wants_row(page))
			list_reservation(page, reservation);
}

/* Returns whether the key's last row has been shown. */
static bool list_key(struct page *page, const struct key *key)
{
	if (page->cursor->key != key->serial)
		*page->cursor = (struct lock_cursor){ .key = key->serial };
	page->row = 0;
	if (!key->is_packed)
		list_unpacked(page, key);
	else if (wants_row(page))
		list_packed(page, key);
	return page->cursor->row >= page->row;
}

/* Of a file's spellings, the one with the lowest serial that is at least `serial`; or NULL. */
static const struct key *spelling_from(const struct key *first, uint64_t serial)
{
	const struct key *lowest = NULL;
	for (const struct key *spelling = first; spelling; spelling = spelling_after(spelling, first))
		if (spelling->serial >= serial && (!lowest || spelling->serial < lowest->serial))
			lowest = spelling;
	return lowest;
}

/* Returns whether the file's last row has been shown. */
static bool list_file(struct page *page, const struct key *any)
{
	for (const struct key *key = spelling_from(any, page->cursor->key); key;
	     key = spelling_from(any, key->serial + 1))
		if (!list_key(page, key))
			return false;
	return true;
}

bool authority_list(struct authority *authority, const char *name, struct lock_cursor *cursor, size_t limit,
		    int64_t now, void (*visit)(void *context, const struct lock_view *view), void *context)
{
	struct page page = {
		.authority = authority, .cursor = cursor, .room = limit, .now = now, .visit = visit, .context = context
	};
	if (name)
		return !list_file(&page, spellings_find(authority, name));
	struct key *key = authority->listed_last;
	if (!key || key->serial > cursor->key)
		key = authority->keys;
	for (; key; key = key->hh.next) {
		authority->listed_last = key;
		if (key->serial >= cursor->key && !list_key(&page, key))
			return true;
	}
	return false;
}
