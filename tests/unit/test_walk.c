/* Walks beside renames. */
#include "fs/tree/walk.h"
#include "tests/unit/layers_rig.h"

enum { REPEATS_TO_PIN = 3 };

/* a/b/f, a/b/sibling and other. */
static struct node *root, *a, *b, *f, *other;

/* The tree invents the same numbers on each run, so the same names share a bucket of renames. */
static int plant(void **state)
{
	rig_start(NO_IDENTITY);
	root = rig.tree.root;
	a = rig_directory(root, "a");
	b = rig_directory(a, "b");
	f = rig_file(b, "f");
	other = rig_directory(root, "other");
	rig_file(b, "sibling");
	return 0;
}

static bool is_overtaken(const struct walk *walk)
{
	pthread_mutex_lock(&rig.tree.mutex);
	bool overtaken = walk_is_overtaken(&rig.tree, walk);
	pthread_mutex_unlock(&rig.tree.mutex);
	return overtaken;
}

static void run_rename(void *context)
{
	struct tree_rename *rename = context;
	tree_rename_begin(&rig.tree, rename);
	tree_rename_end(&rig.tree, rename);
}

static void only_a_rename_on_its_path_overtakes_a_walk(void **state)
{
	const struct {
		struct rename_end end;
		bool overtakes_path, overtakes_leaf;
	} cases[] = {
		{ { b, "f" }, true, true },	  { { a, "b" }, true, false },
		{ { root, "a" }, true, false },	  { { b, "sibling" }, false, false },
		{ { other, "f" }, false, false }, { { root, "other" }, false, false },
	};
	const struct rename_end elsewhere = { other, "x" };
	for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
		struct tree_rename renames[] = { { .from = cases[i].end, .to = elsewhere },
						 { .from = elsewhere, .to = cases[i].end } };
		for (struct tree_rename *rename = renames; rename < renames + 2; rename++) {
			struct walk path = walk_begin(&rig.tree, f, NULL);
			struct walk leaf = walk_begin(&rig.tree, b, "f");
			tree_rename_begin(&rig.tree, rename);
			assert_int_equal(is_overtaken(&path), cases[i].overtakes_path);
			assert_int_equal(is_overtaken(&leaf), cases[i].overtakes_leaf);
			tree_rename_end(&rig.tree, rename);
			assert_int_equal(walk_must_repeat(&rig.tree, &path), cases[i].overtakes_path);
			assert_int_equal(walk_must_repeat(&rig.tree, &leaf), cases[i].overtakes_leaf);
			assert_false(walk_must_repeat(&rig.tree, &path));
			assert_false(walk_must_repeat(&rig.tree, &leaf));
		}
	}
}

static void a_walk_is_overtaken_once_its_ancestor_has_moved(void **state)
{
	struct walk walk = walk_begin(&rig.tree, f, NULL);
	struct tree_rename rename = { .from = { a, "b" }, .to = { other, "c" } };
	tree_rename_begin(&rig.tree, &rename);
	node_rename(&rig.tree, a, "b", other, "c", false);
	assert_true(is_overtaken(&walk));
	tree_rename_end(&rig.tree, &rename);
	assert_true(walk_must_repeat(&rig.tree, &walk));
}

static void a_rename_of_any_link_overtakes_a_walk(void **state)
{
	root = rig.tree.root;
	f = rig_file(root, "f");
	assert_int_equal(linkat(rig.backing_fd, "f", rig.backing_fd, "link", 0), 0);
	assert_ptr_equal(rig_look_up(root, "link"), f);
	struct walk walk = walk_begin(&rig.tree, f, NULL);
	run_rename(&(struct tree_rename){ .from = { root, "f" }, .to = { root, "g" } });
	assert_true(walk_must_repeat(&rig.tree, &walk));
}

static void an_overtaken_finding_is_not_recorded(void **state)
{
	struct walk walk = walk_begin(&rig.tree, b, "f");
	struct finding finding = rig_finding(b, "f");
	finding.walk = &walk;
	finding.attributes.stat.st_mode = S_IFDIR;
	run_rename(&(struct tree_rename){ .from = { b, "x" }, .to = { b, "f" } });
	struct node *node;
	bool known;
	assert_int_equal(node_link(&rig.tree, &finding, &node, &known), -EAGAIN);
	assert_int_equal(node_missing(&rig.tree, &finding), -EAGAIN);
	assert_true(node_has_name(&rig.tree, f));
}

static void ask_to_repeat(void *walk)
{
	walk_must_repeat(&rig.tree, walk);
}

static void a_walk_waits_only_for_a_rename_in_its_way(void **state)
{
	struct tree_rename rename = { .from = { root, "a" }, .to = { root, "z" } };
	tree_rename_begin(&rig.tree, &rename);
	struct walk walk = walk_begin(&rig.tree, f, NULL);
	struct background waiter;
	background_start(&waiter, ask_to_repeat, &walk);
	AWAIT(rig.waiting_in_tree == 1);

	struct walk bystander = walk_begin(&rig.tree, other, NULL);
	assert_false(walk_must_repeat(&rig.tree, &bystander));
	assert_false(waiter.ended);
	tree_rename_end(&rig.tree, &rename);
	background_join(&waiter);
	assert_int_equal(walk.repeats, 1);
	assert_false(is_overtaken(&walk));
}

static void a_walk_that_keeps_losing_holds_back_renames_of_its_path_only(void **state)
{
	struct tree_rename rename = { .from = { a, "b" }, .to = { a, "c" } };
	struct walk walk = walk_begin(&rig.tree, f, NULL);
	for (int i = 0; i < REPEATS_TO_PIN; i++) {
		assert_false(walk.pinned);
		run_rename(&rename);
		assert_true(walk_must_repeat(&rig.tree, &walk));
	}
	assert_true(walk.pinned);

	struct background renamer;
	background_start(&renamer, run_rename, &rename);
	AWAIT(rig.waiting_in_tree == 1);
	run_rename(&(struct tree_rename){ .from = { b, "sibling" }, .to = { other, "f" } });
	assert_false(walk_must_repeat(&rig.tree, &walk));
	assert_false(renamer.ended);
	walk_end(&rig.tree, &walk);
	background_join(&renamer);
}

#define PLANTED_TEST(test) cmocka_unit_test_setup_teardown(test, plant, rig_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		PLANTED_TEST(only_a_rename_on_its_path_overtakes_a_walk),
		PLANTED_TEST(a_walk_is_overtaken_once_its_ancestor_has_moved),
		RIG_TEST(a_rename_of_any_link_overtakes_a_walk),
		PLANTED_TEST(an_overtaken_finding_is_not_recorded),
		PLANTED_TEST(a_walk_waits_only_for_a_rename_in_its_way),
		PLANTED_TEST(a_walk_that_keeps_losing_holds_back_renames_of_its_path_only),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
