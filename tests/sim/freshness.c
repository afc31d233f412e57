#include "tests/sim/freshness.h"

#include "core/timing.h"
#include "tests/sim/messages.h"

#include <stdio.h>
#include <string.h>

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is declared
#define FOR_EACH_DATA_FILE(each) for (unsigned each = 0; (each) < DATA_FILES; (each)++)

static const enum lock_class debt_classes[] = { CLASS_FCNTL, CLASS_FLOCK, CLASS_TOKEN };

struct counts {
	uint32_t data[DATA_FILES], pages[MAX_FILES];
};

static struct cache {
	struct counts written, pushed;
	struct counts seen[MAX_HOSTS];	       /* of each host's pushed work, at this one's last refresh of that file */
	uint32_t known[MAX_HOSTS][DATA_FILES]; /* see freshness_written */
	uint64_t notices, named_at[DATA_FILES]; /* a count; its value at the last notice of each file that is owed */
	uint64_t refreshed;
	bool may_hang;
	int64_t hung_until;
	struct work owed[MAX_FILES][COUNT_OF(debt_classes)][CELLS]
			[2]; /* by class, cell and whether the lock was a write lock */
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
	struct counts pushed[MAX_HOSTS]; /* this and the next likewise */
	uint64_t named_at[DATA_FILES];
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

static const char *data_key(unsigned file)
{
	static char keys[DATA_FILES][64];
	if (!keys[file][0])
		snprintf(keys[file], sizeof keys[file], VOLUME_ID ":path:/data%u", file);
	return keys[file];
}

void freshness_write(const struct hold *hold)
{
	if (hold_standing(hold) != STANDING_SAFE)
		return;
	const struct host *host = hold->claim.host;
	struct cache *cache = &caches[host->index];
	if (chance(50)) {
		cache->written.pages[hold->claim.file->index]++;
		TRACE(&host->machine, "writes pages of %s", key_text(hold->claim.file->key));
		return;
	}
	unsigned file = random_below(DATA_FILES);
	cache->known[host->index][file] = ++cache->written.data[file];
	TRACE(&host->machine, "writes %s", key_text(data_key(file)));
}

struct work freshness_written(const struct host *host, const struct file *file)
{
	const struct cache *cache = &caches[host->index];
	struct work work = { .pages = cache->written.pages[file->index] };
	memcpy(work.data, cache->known, sizeof work.data);
	return work;
}

static struct work work_pushed(const struct host *host, const struct file *file)
{
	const struct counts *pushed = &caches[host->index].pushed;
	struct work work = freshness_written(host, file);
	work.pages = pushed->pages[file->index];
	FOR_EACH_DATA_FILE(data)
		if (work.data[host->index][data] > pushed->data[data])
			work.data[host->index][data] = 0;
	return work;
}

static void raise_to(uint32_t *count, uint32_t least)
{
	*count = *count < least ? least : *count;
}

static void raise_work(struct work *work, const struct work *least)
{
	for (unsigned writer = 0; writer < host_count; writer++)
		FOR_EACH_DATA_FILE(file)
			raise_to(&work->data[writer][file], least->data[writer][file]);
	raise_to(&work->pages, least->pages);
}

static struct work *debt_of(const struct claim *claim, unsigned cell)
{
	size_t class = 0;
	while (debt_classes[class] != claim->class)
		class ++;
	return &caches[claim->host->index].owed[claim->file->index][class][cell][claim->mode == MODE_WRITE];
}

void freshness_owe(const struct hold *hold, struct work work)
{
	for (unsigned cell = 0; cell < CELLS; cell++)
		if (hold->claim.cells >> cell & 1)
			raise_work(debt_of(&hold->claim, cell), &work);
}

/* What a holder has pushed is owed to the next one even if the lock is lost and never released. */
static void owe_what_is_pushed(struct host *host)
{
	if (machine_clock(&host->machine) >= session_safe_until(host->session))
		return;
	FOR_EACH_FILE(file)
		FOR_EACH_HOLD(hold, file)
			if (hold->claim.host == host)
				freshness_owe(hold, work_pushed(host, file));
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

/* A name's notice stands for its file's too, and also travels with no lock. */
static void push_data(struct host *host, const struct work *work)
{
	struct counts *pushed = &caches[host->index].pushed;
	FOR_EACH_DATA_FILE(file) {
		if (work->data[host->index][file] <= pushed->data[file])
			continue;
		pushed->data[file] = work->data[host->index][file];
		enum change_kind kind = chance(10) ? CHANGE_NAME : CHANGE_FILE;
		session_note_change(host->session, kind, data_key(file), machine_clock(&host->machine));
	}
}

/* The age of the pages is made up, as only the report's way to the server and back is tried here. */
static void report_write_back(const struct host *host, const struct file *file)
{
	int64_t now = machine_clock(&host->machine);
	session_note_write_back(host->session, file->key, "/file", now - random_below(1000), now);
}

static void end_publish(void *context)
{
	struct publish *publish = context;
	struct counts *pushed = &caches[publish->host->index].pushed;
	uint32_t *pages = &pushed->pages[publish->file->index];
	push_data(publish->host, &publish->work);
	if (publish->work.pages > *pages && chance(20))
		report_write_back(publish->host, publish->file);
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

bool freshness_on_change(void *context, enum change_kind kind, const char *key, int64_t made_by_ms)
{
	const struct host *host = context;
	struct cache *cache = &caches[host->index];
	CHECK(made_by_ms <= machine_clock(&host->machine), "a change lies in the future");
	FOR_EACH_DATA_FILE(file)
		if (kind == CHANGE_EVERYTHING || strcmp(key, data_key(file)) == 0)
			cache->named_at[file] = ++cache->notices;
	return true;
}

static void take_in_data(struct cache *cache, const struct refresh *refresh)
{
	FOR_EACH_DATA_FILE(file) {
		if (!refresh->named_at[file])
			continue;
		for (unsigned other = 0; other < MAX_HOSTS; other++)
			raise_to(&cache->seen[other].data[file], refresh->pushed[other].data[file]);
		if (cache->named_at[file] == refresh->named_at[file])
			cache->named_at[file] = 0;
	}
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
	take_in_data(cache, refresh);
	for (unsigned other = 0; other < MAX_HOSTS; other++) {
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
	memcpy(refresh->named_at, cache->named_at, sizeof refresh->named_at);
	if (cache->may_hang && !cache->hung_until && !world.healed && chance(30))
		cache->hung_until = world.now + random_between(MS(HANG_TIMEOUT_MS / 10), MS(2 * HANG_TIMEOUT_MS));
	world_schedule(&host->machine, later(backing_delay(), cache->hung_until - world.now), end_refresh, refresh);
}

void freshness_start(struct host *host)
{
	struct cache *cache = &caches[host->index];
	memset(cache->known, 0, sizeof cache->known);
	memset(cache->named_at, 0, sizeof cache->named_at);
	for (unsigned other = 0; other < MAX_HOSTS; other++)
		cache->seen[other] = caches[other].pushed;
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

static void check_pages(const struct claim *taker, struct host *giver, struct file *spelling, uint32_t owed)
{
	unsigned file = spelling->index;
	uint32_t pushed = caches[giver->index].pushed.pages[file];
	if (owed > pushed && pages_are_fenced(giver, spelling))
		return;
	CHECK(owed <= pushed, "unpublished: %s was granted %s before %s had published its pages",
	      taker->host->machine.name, key_text(taker->file->key), giver->machine.name);
	CHECK(owed <= caches[taker->host->index].seen[giver->index].pages[file],
	      "stale: %s was granted %s with no refresh since %s wrote its pages", taker->host->machine.name,
	      key_text(taker->file->key), giver->machine.name);
}

/* The taker then owes it in turn. */
static void check_data(const struct claim *taker, const struct host *writer, unsigned file, uint32_t owed)
{
	struct cache *cache = &caches[taker->host->index];
	CHECK(owed <= caches[writer->index].pushed.data[file],
	      "unpublished: %s was granted %s before %s had published data%u", taker->host->machine.name,
	      key_text(taker->file->key), writer->machine.name, file);
	CHECK(owed <= cache->seen[writer->index].data[file],
	      "stale: %s was granted %s with no refresh of data%u since %s wrote it", taker->host->machine.name,
	      key_text(taker->file->key), file, writer->machine.name);
	raise_to(&cache->known[writer->index][file], owed);
}

static void check_debt(const struct claim *taker, struct host *giver, struct file *spelling, const struct work *owed)
{
	check_pages(taker, giver, spelling, owed->pages);
	for (unsigned writer = 0; writer < host_count; writer++)
		if (&hosts[writer] != taker->host)
			FOR_EACH_DATA_FILE(file)
				check_data(taker, &hosts[writer], file, owed->data[writer][file]);
}

static void check_debts(const struct claim *taker, struct host *giver, struct file *spelling)
{
	struct work most = { 0 };
	struct claim given = { .host = giver, .file = spelling };
	for (size_t class = 0; class < COUNT_OF(debt_classes); class ++) {
		given.class = debt_classes[class];
		if (given.class == CLASS_TOKEN && !giver->uses_tokens)
			continue;
		for (unsigned cell = 0; cell < CELLS; cell++) {
			given.cells = 1U << cell;
			for (given.mode = MODE_READ; given.mode <= MODE_WRITE; given.mode++) {
				if (claims_conflict(&given, taker))
					raise_work(&most, debt_of(&given, cell));
			}
		}
	}
	check_debt(taker, giver, spelling, &most);
}

void freshness_check_grant(const struct claim *claim)
{
	for (unsigned i = 0; i < host_count; i++) {
		if (&hosts[i] == claim->host)
			continue;
		check_debts(claim, &hosts[i], claim->file);
		if (claim->file->twin)
			check_debts(claim, &hosts[i], claim->file->twin);
	}
}
