#include "tests/sim/freshness.h"

#include "core/timing.h"
#include "tests/sim/messages.h"

#include <string.h>

struct counts {
	uint32_t descriptors, pages[MAX_FILES];
};

static struct cache {
	struct counts written, pushed;
	struct counts seen[MAX_HOSTS]; /* of each host's pushed work, at this one's last refresh */
	uint64_t refreshed;
	bool may_hang;
	int64_t hung_until;
	struct work owed[MAX_FILES][2][CELLS][2]; /* by class, cell and whether the lock was a write lock */
} caches[MAX_HOSTS];

struct publish {
	struct host *host;
	struct file *file;
	struct work work;
	void (*done)(void *context);
	void *context;
};

struct refresh {
	struct host *host;
	void (*done)(void *context, bool worked);
	void *context;
	uint64_t counter;		 /* the session's, when it began */
	struct counts pushed[MAX_HOSTS]; /* likewise */
};

void freshness_setup(void)
{
	memset(caches, 0, sizeof caches);
	caches[random_below(2)].may_hang = world.weather == WEATHER_CALM && chance(20);
}

bool freshness_may_hang(const struct host *host)
{
	return caches[host->index].may_hang;
}

int64_t freshness_hung_until(const struct host *host)
{
	return caches[host->index].hung_until;
}

void freshness_write(const struct hold *hold)
{
	if (hold_standing(hold) != STANDING_SAFE)
		return;
	struct counts *written = &caches[hold->claim.host->index].written;
	bool mapped = chance(50);
	++*(mapped ? &written->pages[hold->claim.file->index] : &written->descriptors);
	TRACE(&hold->claim.host->machine, "writes %s", mapped ? key_text(hold->claim.file->key) : "a descriptor");
}

static struct work work_of(const struct counts *counts, const struct file *file)
{
	return (struct work){ counts->descriptors, counts->pages[file->index] };
}

struct work freshness_written(const struct host *host, const struct file *file)
{
	return work_of(&caches[host->index].written, file);
}

static void raise_to(uint32_t *count, uint32_t least)
{
	*count = *count < least ? least : *count;
}

void freshness_owe(const struct hold *hold, struct work work)
{
	const struct claim *claim = &hold->claim;
	for (unsigned cell = 0; cell < CELLS; cell++) {
		if (!(claim->cells >> cell & 1))
			continue;
		struct cache *cache = &caches[claim->host->index];
		struct work *owed = &cache->owed[claim->file->index][claim->class][cell][claim->mode == MODE_WRITE];
		raise_to(&owed->descriptors, work.descriptors);
		raise_to(&owed->pages, work.pages);
	}
}

/* What a holder has pushed is owed to the next one even if the lock is lost and never released. */
static void owe_what_is_pushed(struct host *host)
{
	if (machine_clock(&host->machine) >= session_safe_until(host->session))
		return;
	FOR_EACH_FILE(file)
		FOR_EACH_HOLD(hold, file)
			if (hold->claim.host == host)
				freshness_owe(hold, work_of(&caches[host->index].pushed, file));
}

static bool pages_are_fenced(const struct host *host, struct file *file)
{
	FOR_EACH_HOLD(hold, file)
		if (hold->claim.host == host && hold_standing(hold) == STANDING_CUT_OFF)
			return true;
	return host_standing(host, file->key, 0) == STANDING_CUT_OFF;
}

/* Counts only rise, so work that is gone is treated as work that everybody has seen. */
static void drop_pages(const struct host *host, const struct file *file)
{
	struct cache *cache = &caches[host->index];
	uint32_t written = cache->written.pages[file->index];
	if (written == cache->pushed.pages[file->index])
		return;
	cache->pushed.pages[file->index] = written;
	for (unsigned other = 0; other < MAX_HOSTS; other++)
		caches[other].seen[host->index].pages[file->index] = written;
}

static int64_t backing_delay(void)
{
	bool slow = world.weather == WEATHER_STORM && !world.healed && chance(15);
	return slow ? random_scale(MS(5), MS(servers_longest_lease())) : random_scale(20, MS(8));
}

static void end_publish(void *context)
{
	struct publish *publish = context;
	struct counts *pushed = &caches[publish->host->index].pushed;
	uint32_t *pages = &pushed->pages[publish->file->index];
	raise_to(&pushed->descriptors, publish->work.descriptors);
	if (publish->work.pages > *pages && pages_are_fenced(publish->host, publish->file))
		drop_pages(publish->host, publish->file);
	else
		raise_to(pages, publish->work.pages);
	owe_what_is_pushed(publish->host);
	publish->done(publish->context);
}

static void publish_in(int64_t delay, struct host *host, struct file *file, enum publish_level level,
		       void (*done)(void *context), void *context)
{
	struct publish *publish = world_allocate(sizeof *publish);
	*publish = (struct publish){ host, file, freshness_written(host, file), done, context };
	if (level != PUBLISHED_ALL)
		publish->work.pages = 0;
	world_schedule(&host->machine, delay, end_publish, publish);
}

void freshness_publish(struct host *host, struct file *file, enum publish_level level, void (*done)(void *context),
		       void *context)
{
	publish_in(backing_delay(), host, file, level, done, context);
}

void freshness_publish_for_release(struct host *host, struct file *file, enum publish_level level,
				   void (*done)(void *context), void *context)
{
	bool slow = !world.has_old_parties && !world.healed && chance(30);
	publish_in(slow ? random_scale(MS(50), MS(800)) : backing_delay(), host, file, level, done, context);
}

void freshness_drop_all_pages(struct host *host)
{
	FOR_EACH_FILE(file)
		drop_pages(host, file);
}

bool freshness_has_refreshed(const struct host *host, uint64_t counter)
{
	return counter <= caches[host->index].refreshed;
}

static void end_refresh(void *context)
{
	const struct refresh *refresh = context;
	struct cache *cache = &caches[refresh->host->index];
	bool fails = world.weather == WEATHER_STORM && !world.healed && chance(3);
	TRACE(&refresh->host->machine, fails ? "fails to refresh" : "has refreshed");
	if (fails || refresh->host->unmounting) {
		refresh->done(refresh->context, false);
		return;
	}
	if (cache->refreshed < refresh->counter)
		cache->refreshed = refresh->counter;
	for (unsigned other = 0; other < MAX_HOSTS; other++) {
		raise_to(&cache->seen[other].descriptors, refresh->pushed[other].descriptors);
		for (unsigned file = 0; file < MAX_FILES; file++)
			raise_to(&cache->seen[other].pages[file], refresh->pushed[other].pages[file]);
	}
	refresh->done(refresh->context, true);
}

void freshness_refresh(struct host *host, void (*done)(void *context, bool worked), void *context)
{
	struct refresh *refresh = world_allocate(sizeof *refresh);
	*refresh = (struct refresh){ host, done, context, .counter = session_refresh_counter(host->session) };
	for (unsigned other = 0; other < MAX_HOSTS; other++)
		refresh->pushed[other] = caches[other].pushed;
	struct cache *cache = &caches[host->index];
	if (cache->may_hang && !cache->hung_until && !world.healed && chance(30))
		cache->hung_until = world.now + random_between(MS(HANG_TIMEOUT_MS / 10), MS(2 * HANG_TIMEOUT_MS));
	world_schedule(&host->machine, later(backing_delay(), cache->hung_until - world.now), end_refresh, refresh);
}

void freshness_forget(struct host *host)
{
	freshness_drop_all_pages(host);
	caches[host->index].refreshed = 0;
}

static void move_pages(struct cache *cache, const struct cache *before, unsigned from, unsigned to)
{
	if (before->written.pages[from] == before->pushed.pages[from])
		return;
	uint32_t pages = ++cache->written.pages[to];
	const struct work *source = &before->owed[from][0][0][0];
	struct work *target = &cache->owed[to][0][0][0];
	for (size_t i = 0; i < sizeof cache->owed[to] / sizeof *target; i++)
		if (source[i].pages > before->pushed.pages[from])
			target[i].pages = pages;
}

void freshness_move(struct host *host, const struct moves *moves)
{
	struct cache *cache = &caches[host->index], before = *cache;
	FOR_EACH_FILE(file)
		if (moves->to[file->index])
			drop_pages(host, file);
	FOR_EACH_FILE(file)
		if (moves->to[file->index])
			move_pages(cache, &before, file->index, moves->to[file->index]->index);
}

static void check_debt(const struct claim *taker, struct host *giver, struct work owed)
{
	const struct cache *source = &caches[giver->index];
	struct work pushed = work_of(&source->pushed, taker->file);
	struct work seen = work_of(&caches[taker->host->index].seen[giver->index], taker->file);
	if (owed.pages > pushed.pages && pages_are_fenced(giver, taker->file))
		owed.pages = 0;
	CHECK(owed.descriptors <= pushed.descriptors && owed.pages <= pushed.pages,
	      "unpublished: %s was granted %s before %s had published its %s", taker->host->machine.name,
	      key_text(taker->file->key), giver->machine.name, owed.pages > pushed.pages ? "pages" : "descriptors");
	CHECK(owed.descriptors <= seen.descriptors && owed.pages <= seen.pages,
	      "stale: %s was granted %s with no refresh since the work of %s", taker->host->machine.name,
	      key_text(taker->file->key), giver->machine.name);
}

static void check_debts(const struct claim *taker, struct host *giver)
{
	struct work most = { 0 };
	struct claim given = { .host = giver, .file = taker->file };
	for (given.class = CLASS_FCNTL; given.class <= CLASS_FLOCK; given.class ++) {
		for (unsigned cell = 0; cell < CELLS; cell++) {
			given.cells = 1U << cell;
			for (given.mode = MODE_READ; given.mode <= MODE_WRITE; given.mode++) {
				if (!claims_conflict(&given, taker))
					continue;
				struct work owed = caches[giver->index]
							   .owed[taker->file->index][given.class][cell][given.mode - 1];
				raise_to(&most.descriptors, owed.descriptors);
				raise_to(&most.pages, owed.pages);
			}
		}
	}
	check_debt(taker, giver, most);
}

void freshness_check_grant(const struct claim *claim)
{
	for (unsigned i = 0; i < host_count; i++)
		if (&hosts[i] != claim->host)
			check_debts(claim, &hosts[i]);
}
