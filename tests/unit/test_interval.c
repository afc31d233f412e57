#include "core/interval.h"
#include "tests/unit/seeded.h"
#include "tests/unit/unit.h"

#include <stdlib.h>

enum { NODES = 200 };

static struct interval nodes[NODES];
static bool in_tree[NODES];

/* Returns the number of nodes. */
static size_t check_shape(const struct interval *node)
{
	if (!node)
		return 0;
	int heights[2] = { 0 };
	int64_t highest = node->range.last;
	for (int side = 0; side < 2; side++) {
		const struct interval *child = node->child[side];
		heights[side] = child ? child->height : 0;
		highest = child && child->highest > highest ? child->highest : highest;
	}
	assert_true(abs(heights[0] - heights[1]) <= 1);
	assert_int_equal(node->height, 1 + heights[heights[1] > heights[0]]);
	assert_int_equal(node->highest, highest);
	return 1 + check_shape(node->child[0]) + check_shape(node->child[1]);
}

struct walk {
	bool offered[NODES];
	int64_t last_start;
};

static bool note_offer(void *context, struct interval *node)
{
	struct walk *walk = context;
	assert_false(walk->offered[node - nodes]);
	assert_true(node->range.first >= walk->last_start);
	walk->offered[node - nodes] = true;
	walk->last_start = node->range.first;
	return false;
}

static void check_search(struct interval *root, struct range range)
{
	struct walk walk = { 0 };
	assert_null(interval_find(root, range, note_offer, &walk));
	const struct interval *found = interval_find(root, range, NULL, NULL);
	assert_true(!found || walk.offered[found - nodes]);
	for (size_t i = 0; i < NODES; i++) {
		bool overlaps = in_tree[i] && nodes[i].range.first <= range.last && range.first <= nodes[i].range.last;
		assert_int_equal(walk.offered[i], overlaps);
		assert_true(!overlaps || (found && found->range.first <= nodes[i].range.first));
	}
}

static struct range random_range(uint64_t *seed, uint32_t width)
{
	int64_t first = seeded_below(seed, width);
	return (struct range){ first, seeded_below(seed, 20) ? first + seeded_below(seed, 10) : INT64_MAX };
}

/* A narrow width gives many equal starts. */
static void random_edits_keep_the_tree_balanced_and_searchable(void **state)
{
	struct interval *root = NULL;
	size_t count = 0;
	uint64_t seed = 1;
	for (uint32_t width = 1; width <= 1000; width *= 10) {
		for (int step = 0; step < 2000; step++) {
			size_t i = seeded_below(&seed, NODES);
			if (in_tree[i]) {
				interval_remove(&root, &nodes[i]);
			} else {
				nodes[i].range = random_range(&seed, width);
				nodes[i].rank = seeded_below(&seed, 4);
				interval_insert(&root, &nodes[i]);
			}
			in_tree[i] = !in_tree[i];
			count += in_tree[i] ? 1 : -1;
			assert_int_equal(check_shape(root), count);
			check_search(root, random_range(&seed, width));
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(random_edits_keep_the_tree_balanced_and_searchable) };
	return cmocka_run_group_tests(tests, NULL, NULL);
}
