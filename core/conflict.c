#include "core/conflict.h"

struct search {
	const struct lock_party *party;
	const struct lock_owner *owner; /* NULL if it has nothing */
	int32_t incarnation;
	bool (*visit)(void *context, const struct lock_span *span, bool onehost);
	void *context;
};

static bool visit_node(void *context, struct interval *node)
{
	const struct search *search = context;
	const struct lock_span *span = CONTAINER_OF(node, struct lock_span, in_file);
	const struct lock_party *holder = span->holding->owner->party;
	bool numbers_alike = holder == search->party || (holder->kernel && holder->kernel == search->party->kernel);
	if (numbers_alike && incarnations_differ(span->holding->incarnation, search->incarnation))
		return false;
	return search->visit(search->context, span, false);
}

static bool each_of_other_owners(struct interval *tree, struct range range, struct search *search)
{
	return interval_find_outside(tree, range, search->owner, visit_node, search) != NULL;
}

static bool is_kept_out_by_onehost(const struct lock_holding *holding, const struct lock *lock)
{
	bool share_the_token = lock->coherent && holding->coherent;
	return (lock->onehost || holding->onehost) && !share_the_token && !class_is_guard(holding->owner->name.class);
}

static bool each_other_host(const struct lock_file *file, const struct lock *lock, const struct search *search)
{
	const struct lock_holding *holding;
	LIST_FOREACH(holding, &file->holdings, by_file) {
		if (holding->owner->party != search->party && is_kept_out_by_onehost(holding, lock) &&
		    search->visit(search->context, lock_holding_span(holding, WHOLE_FILE, MODE_READ), true))
			return true;
	}
	return false;
}

static bool each_other_token(const struct lock_file *file, struct search *search)
{
	const struct lock_holding *holding;
	LIST_FOREACH(holding, &file->holdings, by_file) {
		bool is_rival = holding->owner->name.class == CLASS_TOKEN && holding->owner != search->owner;
		if (is_rival && visit_node(search, &lock_holding_first(holding)->in_file))
			return true;
	}
	return false;
}

bool conflict_each(const struct lock_file *file, const struct lock_party *party, const struct lock *lock,
		   bool (*visit)(void *context, const struct lock_span *span, bool onehost), void *context)
{
	if (class_is_guard(lock->class))
		return false;
	struct search search = { party, lock_owner_find(party, lock->class, lock->owner), lock->incarnation, visit,
				 context };
	if ((lock->onehost || file->onehost_count) && each_other_host(file, lock, &search))
		return true;
	if (lock->class == CLASS_TOKEN)
		return each_other_token(file, &search);
	struct interval *const *trees = file->spans[lock->class];
	return each_of_other_owners(trees[1], lock->range, &search) ||
	       (lock->mode == MODE_WRITE && each_of_other_owners(trees[0], lock->range, &search));
}

struct finding {
	holding_test *stands;
	void *context;
	struct range wanted;
	const struct lock_span *span;
	bool onehost;
};

static bool is_lasting(void *context, const struct lock_span *span, bool onehost)
{
	struct finding *finding = context;
	finding->span = span;
	finding->onehost = onehost;
	struct range in_the_way = onehost ? WHOLE_FILE : range_overlap(span->in_file.range, finding->wanted);
	return !finding->stands || finding->stands(finding->context, span->holding, in_the_way);
}

/* Write locks are searched first, but Linux names the lowest of an owner's locks, and programs walk a file by that. */
static void prefer_lower_reader(const struct lock_file *file, const struct lock_party *party, const struct lock *lock,
				struct finding *finding)
{
	struct range below = { lock->range.first, finding->span->in_file.range.first - 1 };
	struct finding lower = { .stands = finding->stands, .context = finding->context, .wanted = lock->range };
	struct search search = { party, lock_owner_find(party, lock->class, lock->owner), lock->incarnation, is_lasting,
				 &lower };
	if (below.first <= below.last && each_of_other_owners(file->spans[lock->class][0], below, &search))
		*finding = lower;
}

enum conflict_kind conflict_find(const struct lock_file *file, const struct lock_party *party, const struct lock *lock,
				 holding_test *stands, void *context, struct conflict *ret_conflict)
{
	struct finding finding = { .stands = stands, .context = context, .wanted = lock->range };
	bool lasting = conflict_each(file, party, lock, is_lasting, &finding);
	if (!finding.span)
		return CONFLICT_NONE;
	if (lasting && !finding.onehost && lock->mode == MODE_WRITE && lock->class != CLASS_TOKEN)
		prefer_lower_reader(file, party, lock, &finding);
	ret_conflict->holding = finding.span->holding;
	struct lock whole_file = { .range = WHOLE_FILE, .class = lock->class, .mode = MODE_WRITE };
	ret_conflict->lock = finding.onehost ? whole_file : lock_around_span(finding.span);
	ret_conflict->lock.coherent = false;
	ret_conflict->lock.owner = 0;
	ret_conflict->lock.onehost = finding.onehost;
	return lasting ? CONFLICT_HELD : CONFLICT_CLOSING;
}
