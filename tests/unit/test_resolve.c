/* From a node to its file, while the backing changes. */
#include "fs/tree/resolve.h"
#include "fs/tree/walk.h"
#include "tests/unit/layers_rig.h"

/* Returns 0 or -errno. */
static int try_open(struct node *node, int flags)
{
	struct attributes attributes;
	int fd = resolve_open(&rig.tree, NULL, node, flags | O_CLOEXEC, &attributes);
	return fd < 0 ? fd : close(fd);
}

static void a_missing_file_is_told_from_a_replaced_one(void **state)
{
	struct node *file = rig_file(rig.tree.root, "f");
	assert_int_equal(try_open(file, O_RDONLY), 0);
	rig_move("f", "away");
	assert_int_equal(try_open(file, O_RDONLY), -ENOENT);
	rig_write("f", "");
	assert_int_equal(try_open(file, O_RDONLY), -ESTALE);
	rig_move("away", "f");
	assert_int_equal(try_open(file, O_RDONLY), 0);
}

static void no_symbolic_link_is_followed_even_to_the_same_file(void **state)
{
	struct node *file = rig_file(rig_directory(rig.tree.root, "d"), "f");
	rig_move("d/f", "d/g");
	assert_int_equal(symlinkat("g", rig.backing_fd, "d/f"), 0);
	assert_int_equal(try_open(file, O_RDONLY), -ESTALE);
	assert_int_equal(try_open(file, O_PATH), -ESTALE);
	rig_move("d/g", "d/f");
	rig_move("d", "e");
	assert_int_equal(symlinkat("e", rig.backing_fd, "d"), 0);
	assert_int_equal(try_open(file, O_RDONLY), -ESTALE);
}

static void another_link_serves_only_a_descriptor_that_opens_nothing(void **state)
{
	struct node *file = rig_file(rig.tree.root, "f");
	assert_int_equal(linkat(rig.backing_fd, "f", rig.backing_fd, "g", 0), 0);
	assert_ptr_equal(rig_look_up(rig.tree.root, "g"), file);
	rig_move("g", "h");
	assert_int_equal(try_open(file, O_PATH), 0);
	assert_ptr_equal(rig_look_up(rig.tree.root, "h"), file);
	rig_move("h", "i");
	assert_int_equal(try_open(file, O_RDONLY), -ENOENT);
}

static void without_identity_the_next_file_of_a_name_is_another(void **state)
{
	rig_start(NO_IDENTITY);
	struct node *file = rig_file(rig.tree.root, "f");
	rig_move("f", "away");
	assert_int_equal(try_open(file, O_RDONLY), -ENOENT);
	assert_ptr_not_equal(rig_file(rig.tree.root, "f"), file);
	assert_int_equal(try_open(file, O_RDONLY), -ENOENT);
	rig_stop();
}

static bool has_another_size(const struct policy *policy, int fd, const struct stat *named)
{
	return lseek(fd, 0, SEEK_END) != named->st_size;
}

static void without_identity_an_open_file_shows_its_replacement(void **state)
{
	rig_start(NO_IDENTITY);
	rig.policy.was_replaced = has_another_size;
	struct node *file = rig_file(rig.tree.root, "f");
	rig_open(file, O_RDONLY);
	rig_write("f", "grown");
	assert_int_equal(try_open(file, O_RDONLY), 0);
	rig_write("new", "another file");
	rig_move("new", "f");
	assert_int_equal(try_open(file, O_RDONLY), -ESTALE);
	assert_int_equal(rig.replacements, 1);
	assert_false(node_has_name(&rig.tree, file));
	rig_stop();
}

static void an_open_file_is_found_without_its_name(void **state)
{
	for (enum rig_scheme scheme = 0; scheme < RIG_SCHEMES; scheme++) {
		rig_start(scheme);
		struct node *file = rig_file(rig.tree.root, "f");
		struct handle *handle = rig_open(file, O_RDONLY);
		rig_write("f", "four");
		assert_int_equal(unlinkat(rig.backing_fd, "f", 0), 0);
		struct backing_fd found;
		struct attributes attributes;
		assert_int_equal(resolve_node(&rig.tree, NULL, file, &found, &attributes), 0);
		assert_int_equal(found.fd, handle->fd);
		assert_int_equal(attributes.stat.st_size, 4);
		assert_int_equal(attributes.stat.st_nlink, 0);
		backing_fd_done(&found);
		rig_stop();
	}
}

struct opening {
	struct node *node;
	off_t size; /* or -errno */
};

static void open_and_measure(void *context)
{
	struct opening *opening = context;
	struct attributes attributes;
	int fd = resolve_open(&rig.tree, NULL, opening->node, O_RDONLY | O_CLOEXEC, &attributes);
	opening->size = fd < 0 ? fd : attributes.stat.st_size;
	if (fd >= 0)
		close(fd);
}

/* The open comes between the rename on the backing and the one in the tree, when the old path leads to a decoy. */
static void an_open_follows_a_rename_in_progress(void **state)
{
	for (enum rig_scheme scheme = 0; scheme < RIG_SCHEMES; scheme++) {
		rig_start(scheme);
		struct node *root = rig.tree.root;
		struct opening opening = { .node = rig_file(rig_directory(root, "d"), "f") };
		rig_write("d/f", "one");
		struct tree_rename rename = { .from = { root, "d" }, .to = { root, "e" } };
		tree_rename_begin(&rig.tree, &rename);
		rig_move("d", "e");
		assert_int_equal(mkdirat(rig.backing_fd, "d", 0700), 0);
		rig_write("d/f", "the decoy");

		struct background opener;
		background_start(&opener, open_and_measure, &opening);
		AWAIT(rig.waiting_in_tree == 1);
		node_rename(&rig.tree, root, "d", root, "e", false);
		tree_rename_end(&rig.tree, &rename);
		background_join(&opener);
		assert_int_equal(opening.size, strlen("one"));
		rig_stop();
	}
}

static void resolve_short_of_memory(long count, bool lasting)
{
	rig_start(NO_IDENTITY);
	struct node *file = rig_file(rig.tree.root, "f");
	rig_open(file, O_RDONLY);
	struct backing_fd found;
	allocations_fail_after(count, lasting);
	int r = resolve_node(&rig.tree, NULL, file, &found, NULL);
	backing_fd_done(&found);
	assert_int_equal(r, allocations.failed ? -ENOMEM : 0);
	assert_true(node_has_name(&rig.tree, file));
	rig_stop();
}

static void lack_of_memory_is_not_taken_for_a_missing_file(void **state)
{
	assert_true(allocations_fail_each(resolve_short_of_memory) >= 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(a_missing_file_is_told_from_a_replaced_one),
		RIG_TEST(no_symbolic_link_is_followed_even_to_the_same_file),
		RIG_TEST(another_link_serves_only_a_descriptor_that_opens_nothing),
		cmocka_unit_test(without_identity_the_next_file_of_a_name_is_another),
		cmocka_unit_test(without_identity_an_open_file_shows_its_replacement),
		cmocka_unit_test(an_open_file_is_found_without_its_name),
		cmocka_unit_test(an_open_follows_a_rename_in_progress),
		cmocka_unit_test(lack_of_memory_is_not_taken_for_a_missing_file),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
