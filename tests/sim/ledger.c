#include "tests/sim/ledger.h"

#include "core/table.h"
#include "tests/sim/freshness.h"
#include "tests/sim/messages.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

struct volume volume;

static bool any_overtaken; /* may overstate */

void ledger_setup(void)
{
	static const char *const paths[MAX_FILES] = { "/d/x", "/e/x", "/d/y", "/e/y" };
	static const char *const spellings[MAX_FILES] = { "/d/x", "/e/x", "/d/X", "/e/X" };
	any_overtaken = false;
	volume.by_path = chance(25);
	volume.file_count = volume.by_path ? 2 + 2 * random_below(2) : 1 + random_below(MAX_FILES);
	volume.ignores_case = volume.by_path && volume.file_count == MAX_FILES && chance(60);
	volume.has_tokens = chance(20);
	unsigned inode = random_below(1000);
	FOR_EACH_FILE(file) {
		file->index = (unsigned)(file - volume.files);
		file->hold_count = 0;
		file->merged = false;
		file->twin = volume.ignores_case ? &volume.files[file->index ^ 2] : NULL;
		/* A rename changes neither. */
		file->coherent = volume.has_tokens && (volume.by_path || file->index == 0 || chance(50));
		file->onehost = !volume.by_path && chance(file->coherent ? 50 : 10);
		if (volume.by_path)
			snprintf(file->key, sizeof file->key, VOLUME_ID ":path:%s",
				 (file->twin ? spellings : paths)[file->index]);
		else
			snprintf(file->key, sizeof file->key, VOLUME_ID ":hl:%u", inode + file->index);
	}
}

struct file *file_of_key(const char *key)
{
	FOR_EACH_FILE(file)
		if (strcmp(file->key, key) == 0)
			return file;
	world_fail("the unknown key %s has turned up", key);
}

unsigned files_used_by(const struct host *host)
{
	bool keeps_to_one_spelling = volume.ignores_case && !host->config.introduction.ignores_case;
	return keeps_to_one_spelling ? 2 : volume.file_count;
}

static bool is_coherent(const struct claim *claim)
{
	return claim->file->coherent && claim->host->uses_tokens && !class_is_guard(claim->class);
}

static bool is_onehost(const struct claim *claim)
{
	return claim->file->onehost || is_coherent(claim);
}

struct lock lock_of_claim(const struct claim *claim)
{
	int last = 31 - __builtin_clz(claim->cells);
	struct range range = { __builtin_ctz(claim->cells), last == CELLS - 1 ? INT64_MAX : last };
	return (struct lock){
		.owner = claim->owner,
		.range = range,
		.class = claim->class,
		.mode = claim->mode,
		.onehost = is_onehost(claim),
		.coherent = is_coherent(claim),
	};
}

unsigned cells_of_range(struct range range)
{
	CHECK(range.first < CELLS && (range.last < CELLS - 1 || range.last == INT64_MAX),
	      "nobody asked for the range %" PRId64 "..%" PRId64, range.first, range.last);
	return (range.last == INT64_MAX ? ALL_CELLS : (2U << range.last) - 1) & ~((1U << range.first) - 1);
}

bool same_owner(const struct claim *a, const struct claim *b)
{
	return a->host == b->host && a->owner == b->owner && a->class == b->class;
}

static bool claims_meet(const struct claim *a, const struct claim *b)
{
	return (a->file == b->file || a->file->twin == b->file) && a->mode && b->mode;
}

static bool either_is_a_guard(const struct claim *a, const struct claim *b)
{
	return class_is_guard(a->class) || class_is_guard(b->class);
}

bool claims_conflict(const struct claim *a, const struct claim *b)
{
	if (!claims_meet(a, b))
		return false;
	bool share_the_token = is_coherent(a) && is_coherent(b);
	if (a->host != b->host && (is_onehost(a) || is_onehost(b)) && !share_the_token && !either_is_a_guard(a, b))
		return true;
	/* An older server takes them for shared flocks. */
	if (a->class == CLASS_TOKEN && a->host == b->host && servers_any_old())
		return false;
	return a->class == b->class && a->cells & b->cells && !same_owner(a, b) &&
	       (a->mode == MODE_WRITE || b->mode == MODE_WRITE);
}

static bool is_token_beside_exclusive_flock(const struct claim *a, const struct claim *b)
{
	return a->class == CLASS_TOKEN && b->class == CLASS_FLOCK && b->mode == MODE_WRITE;
}

bool claims_may_conflict(const struct claim *a, const struct claim *b)
{
	if (claims_conflict(a, b))
		return true;
	if (!servers_any_old() || !claims_meet(a, b) || !is_coherent(a) || !is_coherent(b))
		return false;
	bool are_rival_tokens = a->class == CLASS_TOKEN && b->class == CLASS_TOKEN && !same_owner(a, b);
	return a->host != b->host || are_rival_tokens || is_token_beside_exclusive_flock(a, b) ||
	       is_token_beside_exclusive_flock(b, a);
}

bool claim_may_block(const struct claim *held, const struct claim *wanted)
{
	return held->class != CLASS_TOKEN && claims_may_conflict(held, wanted);
}

enum standing hold_standing(const struct hold *hold)
{
	return host_standing(hold->claim.host, hold->claim.file->key, hold->claim.handle);
}

static void sweep(struct file *file)
{
	size_t kept = 0;
	FOR_EACH_HOLD(hold, file)
		if (hold->claim.cells)
			file->holds[kept++] = *hold;
	file->hold_count = kept;
}

static void add(const struct hold *hold)
{
	struct file *file = hold->claim.file;
	CHECK(file->hold_count < MAX_HOLDS, "runaway: too many locks");
	file->holds[file->hold_count++] = *hold;
}

static void release_cells(struct hold *hold, unsigned cells, void (*released)(void *context, const struct hold *hold),
			  void *context)
{
	struct hold part = *hold;
	part.claim.cells &= cells;
	hold->claim.cells &= ~cells;
	if (part.claim.cells && released)
		released(context, &part);
}

static void overtake(struct hold *hold)
{
	TRACE(&hold->claim.host->machine, "is overtaken on %s", key_text(hold->claim.file->key));
	CHECK(!servers_vouch_for(hold->claim.host->session_id),
	      "not durable: a lock of %s passed on, and a restart would give it back", hold->claim.host->machine.name);
	hold->overtaken = any_overtaken = true;
}

void ledger_overtake_all(struct host *host, struct file *file)
{
	FOR_EACH_HOLD(hold, file)
		if (hold->claim.host != host)
			overtake(hold);
	if (!file->twin)
		return;
	FOR_EACH_HOLD(hold, file->twin)
		if (hold->claim.host != host)
			overtake(hold);
}

static void meet_twin(const struct claim *claim)
{
	struct file *twin = claim->file->twin;
	FOR_EACH_HOLD(hold, twin) {
		if (!claims_conflict(&hold->claim, claim))
			continue;
		if (hold->claim.host != claim->host)
			overtake(hold);
		else
			CHECK(twin->merged || claim->file->merged, "two holders on %s, under two spellings",
			      claim->host->machine.name);
	}
}

void ledger_grant(const struct claim *claim, void (*released)(void *context, const struct hold *hold), void *context)
{
	struct file *file = claim->file;
	FOR_EACH_HOLD(hold, file) {
		if (same_owner(&hold->claim, claim)) {
			release_cells(hold, claim->cells, hold->claim.mode > claim->mode ? released : NULL, context);
		} else if (claims_conflict(&hold->claim, claim) && hold->claim.host == claim->host) {
			CHECK(file->merged, "two holders on %s", claim->host->machine.name);
		} else if (claims_conflict(&hold->claim, claim)) {
			overtake(hold);
		}
	}
	if (file->twin)
		meet_twin(claim);
	sweep(file);
	add(&(struct hold){ .claim = *claim, .since = world.now });
}

void ledger_release(const struct claim *claim, void (*released)(void *context, const struct hold *hold), void *context)
{
	FOR_EACH_HOLD(hold, claim->file)
		if (claim->owner ? same_owner(&hold->claim, claim)
				 : hold->claim.host == claim->host && hold->claim.handle == claim->handle)
			release_cells(hold, claim->cells, released, context);
	sweep(claim->file);
}

void ledger_lose(struct host *host, uint64_t handle)
{
	FOR_EACH_FILE(file)
		ledger_release(&(struct claim){ .host = host, .file = file, .handle = handle, .cells = ALL_CELLS },
			       NULL, NULL);
}

void ledger_forget(struct host *host)
{
	FOR_EACH_FILE(file) {
		FOR_EACH_HOLD(hold, file)
			if (hold->claim.host == host)
				hold->claim.cells = 0;
		sweep(file);
	}
}

void ledger_move(const struct host *host, const struct moves *moves)
{
	struct hold lifted[MAX_FILES * MAX_HOLDS];
	size_t count = 0;
	FOR_EACH_FILE(file) {
		FOR_EACH_HOLD(hold, file) {
			if (hold->claim.host != host || !moves->to[file->index])
				continue;
			lifted[count] = *hold;
			lifted[count].since = world.now;
			lifted[count++].claim.file = moves->to[file->index];
			hold->claim.cells = 0;
		}
		sweep(file);
	}
	for (struct hold *hold = lifted; hold < lifted + count; hold++) {
		ledger_release(&hold->claim, NULL, NULL);
		hold->claim.file->merged = true;
		FOR_EACH_HOLD(other, hold->claim.file)
			if (other->claim.host != host && !other->overtaken &&
			    claims_conflict(&other->claim, &hold->claim))
				overtake(hold);
		add(hold);
	}
}

void ledger_check_safety(void)
{
	if (!any_overtaken)
		return;
	any_overtaken = false;
	FOR_EACH_FILE(file) {
		FOR_EACH_HOLD(hold, file) {
			any_overtaken |= hold->overtaken;
			CHECK(!hold->overtaken || hold_standing(hold) == STANDING_CUT_OFF,
			      "two holders: %s may act on %s, which has been granted to another host",
			      hold->claim.host->machine.name, key_text(file->key));
		}
	}
}

static uint64_t digest(uint64_t owner, enum lock_class class, enum lock_mode mode, uint64_t handle, unsigned cells)
{
	uint64_t mixed = (owner << 40 | handle << 8 | class << 4 | mode) * UINT64_C(0x9e3779b97f4a7c15);
	return (mixed ^ mixed >> 29) * UINT64_C(0xbf58476d1ce4e5b9) * cells;
}

uint64_t lock_digest(const struct lock *lock, uint64_t handle)
{
	return digest(lock->owner, lock->class, lock->mode, handle, cells_of_range(lock->range));
}

uint64_t mirror_digest(const struct lock_file *mirror, bool with_handles)
{
	uint64_t sum = 0;
	for (const struct lock_holding *holding = mirror ? LIST_FIRST(&mirror->holdings) : NULL; holding;
	     holding = LIST_NEXT(holding, by_file)) {
		for (const struct lock_span *span = lock_holding_first(holding); span; span = lock_span_next(span)) {
			struct lock lock = lock_of_span(span);
			sum += class_is_guard(lock.class) ? 0 : lock_digest(&lock, with_handles ? span->tag : 0);
		}
	}
	return sum;
}

void ledger_check_mirror(struct host *host)
{
	FOR_EACH_FILE(file) {
		uint64_t believed = 0;
		FOR_EACH_HOLD(hold, file)
			if (hold->claim.host == host)
				believed += digest(hold->claim.owner, hold->claim.class, hold->claim.mode,
						   hold->claim.handle, hold->claim.cells);
		enum lock_mode delegation;
		const struct lock_file *mirror = session_file(host->session, file->key, &delegation);
		CHECK(believed == mirror_digest(mirror, true),
		      "the mirror of %s differs from what its applications believe, on %s", host->machine.name,
		      key_text(file->key));
	}
}
