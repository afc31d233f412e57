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
	bool one_group = true;
	for (int side = 0; side < 2; side++)
		one_group &=
			!node->child[side] || (node->child[side]->one_group && node->child[side]->group == node->group);
	assert_int_equal(node->one_group, one_group);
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

static const char groups[2];

static void check_search_outside(struct interval *root, struct range range)
{
	struct walk walk = { 0 };
	assert_null(interval_find_outside(root, range, groups, note_offer, &walk));
	for (size_t i = 0; i < NODES; i++)
		assert_int_equal(walk.offered[i],
				 in_tree[i] && nodes[i].group != groups && range_overlaps(nodes[i].range, range));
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
				nodes[i].group = groups + (seeded_below(&seed, 8) == 0);
				interval_insert(&root, &nodes[i]);
			}
			in_tree[i] = !in_tree[i];
			count += in_tree[i] ? 1 : -1;
			assert_int_equal(check_shape(root), count);
			check_search(root, random_range(&seed, width));
			check_search_outside(root, random_range(&seed, width));
		}
	}
}

/* The nodes below the root are made to look foreign, so a search that looked at any would find it. */
static void a_run_of_one_group_is_passed_over_unseen(void **state)
{
	struct interval *root = NULL;
	for (int64_t i = 0; i < NODES; i++) {
		nodes[i] = (struct interval){ .range = { i, i }, .group = groups };
		interval_insert(&root, &nodes[i]);
	}
	for (size_t i = 0; i < NODES; i++)
		nodes[i].group = groups + (&nodes[i] != root);
	assert_null(interval_find_outside(root, WHOLE_FILE, groups, NULL, NULL));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(random_edits_keep_the_tree_balanced_and_searchable),
		cmocka_unit_test(a_run_of_one_group_is_passed_over_unseen),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
