/* Nodes and names, against a model that has no hashes and no reference counts. */
#include "tests/unit/layers_rig.h"
#include "tests/unit/seeded.h"

enum { SEEDS = 25, STEPS = 400, NODES = 24, TEXTS = 3, INODES = 8, UNUSED_INODE = 99, PATH_BYTES = 2 * NODES + 2 };

static const char *const texts[TEXTS] = { "a", "b", "c" };

struct file {
	ino_t inode;
	uint64_t birth;
	mode_t type;
};

struct place {
	struct model_node *parent;
	const char *text;
};

struct model_node {
	struct node *real; /* NULL if this one is free */
	struct file file;
	unsigned lookups;
	bool has_number; /* with inode keys, its number leads to it */
	struct model_node *origin;
	struct place names[NODES * TEXTS]; /* the latest first */
	size_t name_count;
	bool gone; /* its only name is merely the last known one */
};

static struct model {
	enum rig_scheme scheme;
	uint64_t seed;
	struct model_node nodes[NODES]; /* the root first */
} model;

static struct finding finding_of(struct node *parent, const char *name, struct file file, nlink_t links)
{
	struct finding finding = rig_finding(parent, name);
	finding.attributes.birth = file.birth;
	finding.attributes.stat = (struct stat){ .st_ino = file.inode, .st_mode = file.type, .st_nlink = links };
	return finding;
}

/* The model. */

static int index_of_name(const struct model_node *node, struct place place)
{
	for (size_t i = 0; node->real && !node->gone && i < node->name_count; i++)
		if (node->names[i].parent == place.parent && node->names[i].text == place.text)
			return (int)i;
	return -1;
}

static struct model_node *node_at(struct place place)
{
	for (struct model_node *node = model.nodes; node < model.nodes + NODES; node++)
		if (index_of_name(node, place) >= 0)
			return node;
	return NULL;
}

static struct model_node *node_numbered(ino_t inode)
{
	for (struct model_node *node = model.nodes; node < model.nodes + NODES; node++)
		if (node->real && node->has_number && node->file.inode == inode)
			return node;
	return NULL;
}

static struct model_node *free_node(void)
{
	for (struct model_node *node = model.nodes; node < model.nodes + NODES; node++)
		if (!node->real)
			return node;
	return NULL;
}

static bool is_below(const struct model_node *node, const struct model_node *ancestor)
{
	return node == ancestor || (node->name_count > 0 && is_below(node->names[0].parent, ancestor));
}

static struct model_node *take_name(struct place place)
{
	struct model_node *node = node_at(place);
	if (node && node->name_count == 1) {
		node->gone = true;
	} else if (node) {
		int index = index_of_name(node, place);
		node->name_count--;
		memmove(&node->names[index], &node->names[index + 1], (node->name_count - index) * sizeof place);
	}
	return node;
}

static void give_name(struct model_node *node, struct place place, bool only)
{
	if (only || node->gone || S_ISDIR(node->file.type))
		node->name_count = 0;
	memmove(&node->names[1], &node->names[0], node->name_count * sizeof place);
	node->names[0] = place;
	node->name_count++;
	node->gone = false;
}

static void mark(const struct model_node *node, bool needed[NODES])
{
	if (!node || needed[node - model.nodes])
		return;
	needed[node - model.nodes] = true;
	mark(node->origin, needed);
	for (size_t i = 0; i < node->name_count; i++)
		mark(node->names[i].parent, needed);
}

static void collect_garbage(void)
{
	bool needed[NODES] = { 0 };
	for (int i = 0; i < NODES; i++)
		if (model.nodes[i].lookups > 0)
			mark(&model.nodes[i], needed);
	for (int i = 0; i < NODES; i++)
		if (!needed[i])
			model.nodes[i].real = NULL;
}

static char *append_path(const struct model_node *node, char *end)
{
	if (node->name_count == 0)
		return end;
	end = append_path(node->names[0].parent, end);
	return stpcpy(stpcpy(end, "/"), node->names[0].text);
}

static nlink_t count_links(const struct model_node *node)
{
	const struct model_node *origin = node->origin ? node->origin : node;
	nlink_t links = 0;
	for (const struct model_node *other = model.nodes; other < model.nodes + NODES; other++)
		if (other->real && !other->gone && (other == origin || other->origin == origin))
			links += other->name_count;
	return links;
}

/* The steps. Each acts on the tree and on the model. */

static uint32_t pick(uint32_t bound)
{
	return seeded_below(&model.seed, bound);
}

/* One that the kernel knows, or else the root. */
static struct model_node *pick_node(mode_t type)
{
	for (int tries = 0; tries < NODES / 2; tries++) {
		struct model_node *node = &model.nodes[pick(NODES)];
		if (node->lookups > 0 && node->file.type == type)
			return node;
	}
	return model.nodes;
}

static struct place pick_place(void)
{
	struct model_node *parent = pick_node(S_IFDIR);
	return (struct place){ parent, texts[pick(TEXTS)] };
}

static struct model_node *node_for(struct place place, struct file file)
{
	struct model_node *node = model.scheme == INODE_KEYS ? node_numbered(file.inode) : node_at(place);
	if (!node || node->file.type != file.type)
		return NULL;
	bool is_same_file = node->file.inode == file.inode && node->file.birth == file.birth;
	return is_same_file || model.scheme == NO_IDENTITY ? node : NULL;
}

static struct model_node *add_node(struct node *real, struct file file)
{
	struct model_node *earlier = node_numbered(file.inode);
	if (earlier)
		earlier->has_number = false;
	struct model_node *node = free_node();
	*node = (struct model_node){ .real = real, .file = file, .has_number = true };
	return node;
}

static void step_link(void)
{
	if (!free_node())
		return;
	struct place place = pick_place();
	struct file file = { .inode = 1 + pick(INODES) };
	file.birth = pick(8) == 0;
	file.type = file.inode % 2 ? S_IFDIR : S_IFREG;
	struct model_node *node = node_for(place, file);
	bool only = (!node || node != node_at(place)) && pick(3) == 0;

	struct finding finding = finding_of(place.parent->real, place.text, file, only ? 1 : 2);
	struct node *real;
	bool known;
	int r = node_link(&rig.tree, &finding, &real, &known);
	if (node && node != node_at(place) && is_below(place.parent, node)) {
		assert_int_equal(r, -ELOOP);
		return;
	}
	assert_int_equal(r, 0);
	assert_int_equal(known, node != NULL);
	if (!node)
		node = add_node(real, file);
	assert_ptr_equal(real, node->real);
	node->lookups++;
	take_name(place);
	give_name(node, place, only);
}

/* link(2) on a backing that cannot show that the two names are one file. */
static void step_hard_link(void)
{
	struct model_node *source = pick_node(S_IFREG);
	struct place place = pick_place();
	if (model.scheme != NO_IDENTITY || source == model.nodes || node_at(place) || !free_node())
		return;
	struct finding finding = finding_of(place.parent->real, place.text, source->file, 1);
	finding.link_source = source->real;
	struct node *real;
	bool known;
	assert_int_equal(node_link(&rig.tree, &finding, &real, &known), 0);
	assert_int_equal(real->identity.inode, source->real->identity.inode);
	struct model_node *node = add_node(real, source->file);
	node->origin = source->origin ? source->origin : source;
	node->lookups++;
	give_name(node, place, true);
}

static void step_missing(void)
{
	struct place place = pick_place();
	struct finding finding = rig_finding(place.parent->real, place.text);
	assert_int_equal(node_missing(&rig.tree, &finding), 0);
	take_name(place);
}

/* Findings from before any name was recorded change nothing. */
static void step_overtaken(void)
{
	struct place place = pick_place();
	if (!node_at(place))
		return;
	struct finding finding =
		finding_of(place.parent->real, place.text, (struct file){ UNUSED_INODE, 0, S_IFLNK }, 1);
	finding.bindings = 0;
	struct node *real;
	bool known;
	assert_int_equal(node_link(&rig.tree, &finding, &real, &known), -EAGAIN);
	assert_int_equal(node_missing(&rig.tree, &finding), -EAGAIN);
}

static void step_unlink(void)
{
	struct place place = pick_place();
	bool deleted = pick(2);
	node_unlink(&rig.tree, place.parent->real, place.text, deleted);
	struct model_node *node = take_name(place);
	if (node && deleted)
		node->has_number = false;
}

static void step_rename(void)
{
	struct place from = pick_place();
	struct place to = pick_place();
	bool exchange = pick(2);
	node_rename(&rig.tree, from.parent->real, from.text, to.parent->real, to.text, exchange);
	struct model_node *moved = take_name(from);
	struct model_node *displaced = take_name(to);
	if (moved && !is_below(to.parent, moved))
		give_name(moved, to, false);
	if (exchange && displaced && !is_below(from.parent, displaced))
		give_name(displaced, from, false);
}

static void step_forget(void)
{
	struct model_node *node = &model.nodes[1 + pick(NODES - 1)];
	if (node->lookups == 0)
		return;
	unsigned count = pick(3) ? node->lookups : 1;
	node_forget(&rig.tree, node->real, count);
	node->lookups -= count;
}

static bool is_named(const struct model_node *node)
{
	if (node == model.nodes)
		return true;
	return !node->gone && (model.scheme != NO_IDENTITY || is_named(node->names[0].parent));
}

static void compare_path(const struct model_node *node)
{
	char expected[PATH_BYTES] = ".";
	append_path(node, expected + 1);
	char *path = node_volume_path(&rig.tree, node->real);
	assert_string_equal(path, node == model.nodes ? "/" : expected + 1);
	free(path);
	assert_int_equal(node_has_name(&rig.tree, node->real), is_named(node));
	assert_int_equal(node_backing_path(&rig.tree, node->real, &path), is_named(node) ? 0 : -ESTALE);
	if (is_named(node))
		assert_string_equal(path, expected);
	free(path);
}

static void compare_children(struct model_node *parent)
{
	for (int i = 0; i < TEXTS; i++) {
		const struct model_node *expected = node_at((struct place){ parent, texts[i] });
		struct node *child = node_child(&rig.tree, parent->real, texts[i]);
		assert_ptr_equal(child, expected ? expected->real : NULL);
		node_unref(&rig.tree, child);
	}
}

static void compare_links(const struct model_node *node)
{
	struct stat shown = { .st_nlink = 1 };
	node_present(&rig.tree, node->real, &shown);
	if (!node->gone && node != model.nodes)
		assert_int_equal(shown.st_nlink, count_links(node));
}

static void compare(void)
{
	int real_count = 0, model_count = 0;
	const struct node *real;
	LIST_FOREACH(real, &rig.tree.all, entry)
		real_count++;
	for (int i = 0; i < NODES; i++)
		model_count += model.nodes[i].real != NULL;
	assert_int_equal(real_count, model_count);

	for (struct model_node *node = model.nodes; node < model.nodes + NODES; node++) {
		if (!node->real)
			continue;
		compare_path(node);
		compare_children(node);
		compare_links(node);
	}
}

static void run_model(enum rig_scheme scheme)
{
	static void (*const steps[])(void) = {
		step_link,   step_link,	  step_link,   step_link,   step_hard_link, step_missing, step_overtaken,
		step_unlink, step_rename, step_rename, step_forget, step_forget,    step_forget,
	};
	for (uint64_t seed = 0; seed < SEEDS; seed++) {
		rig_start(scheme);
		rig.policy.counts_links = false;
		model = (struct model){ .scheme = scheme, .seed = seed };
		model.nodes[0] = (struct model_node){ .real = rig.tree.root, .file.type = S_IFDIR, .lookups = 1 };
		for (int step = 0; step < STEPS; step++) {
			steps[pick(sizeof steps / sizeof *steps)]();
			collect_garbage();
			compare();
		}
		for (int i = 1; i < NODES; i++)
			if (model.nodes[i].lookups > 0)
				node_forget(&rig.tree, model.nodes[i].real, model.nodes[i].lookups);
		rig_stop();
	}
}

static void agrees_with_the_model_with_inode_keys(void **state)
{
	run_model(INODE_KEYS);
}

static void agrees_with_the_model_with_path_keys(void **state)
{
	run_model(PATH_KEYS);
}

static void agrees_with_the_model_without_identity(void **state)
{
	run_model(NO_IDENTITY);
}

static struct node *link_file(const char *name, struct file file, nlink_t links)
{
	struct finding finding = finding_of(rig.tree.root, name, file, links);
	struct node *node;
	bool known;
	assert_int_equal(node_link(&rig.tree, &finding, &node, &known), 0);
	return node;
}

static void an_invented_number_comes_back_but_is_never_shared(void **state)
{
	rig_start(NO_IDENTITY);
	const struct file file = { .type = S_IFREG };
	ino_t listed = node_listed_number(&rig.tree, rig.tree.root, "f", 0);
	for (int round = 0; round < 2; round++) {
		struct node *first = link_file("f", file, 1);
		assert_int_equal(first->identity.inode, listed);
		node_retire(&rig.tree, first);
		struct node *second = link_file("f", file, 1);
		assert_int_not_equal(second->identity.inode, listed);
		node_unref(&rig.tree, first);
		node_unref(&rig.tree, second);
	}
	rig_stop();
}

static struct node *link_with_handle(const char *name, uint64_t handle_hash, ino_t *ret_shown)
{
	struct finding finding = finding_of(rig.tree.root, name, (struct file){ 257, 0, S_IFREG }, 2);
	finding.attributes.handle_hash = handle_hash;
	struct node *node;
	bool known;
	assert_int_equal(node_link(&rig.tree, &finding, &node, &known), 0);
	node_present(&rig.tree, node, &finding.attributes.stat);
	*ret_shown = finding.attributes.stat.st_ino;
	return node;
}

/* As in two btrfs subvolumes of an NFS export. */
static void file_handles_keep_files_with_one_number_apart(void **state)
{
	rig_start(INODE_KEYS);
	ino_t shown_one, shown_two, shown_link;
	struct node *one = link_with_handle("one", 1, &shown_one), *two = link_with_handle("two", 2, &shown_two);
	assert_ptr_not_equal(one, two);
	assert_int_not_equal(shown_one, shown_two);
	assert_int_equal(two->identity.inode, 257); /* its key */

	assert_ptr_equal(link_with_handle("link to one", 1, &shown_link), one);
	node_forget(&rig.tree, one, 2);
	assert_ptr_equal(link_with_handle("link to two", 2, &shown_link), two);
	assert_int_equal(shown_link, shown_two);
	node_forget(&rig.tree, two, 2);
	rig_stop();
}

static void link_short_of_memory(long count, bool lasting)
{
	rig_start(model.scheme);
	struct finding finding = finding_of(rig.tree.root, "f", (struct file){ 1, 0, S_IFREG }, 1);
	struct node *node;
	bool known;
	allocations_fail_after(count, lasting);
	int r = node_link(&rig.tree, &finding, &node, &known);
	allocations_succeed();
	assert_int_equal(r, allocations.failed ? -ENOMEM : 0);
	struct node *child = node_child(&rig.tree, rig.tree.root, "f");
	struct node *found = node_find(&rig.tree, &finding);
	assert_int_equal(node != NULL, r == 0);
	assert_ptr_equal(child, node);
	assert_ptr_equal(found, node);
	if (node)
		node_forget(&rig.tree, node, 3);
	rig_stop();
}

static void a_failed_link_records_nothing(void **state)
{
	for (model.scheme = 0; model.scheme < RIG_SCHEMES; model.scheme++)
		assert_true(allocations_fail_each(link_short_of_memory) >= 4);
}

/* Returns whether the name leads to the node. It may lead to no other. */
static bool leads_to(const char *name, struct node *node)
{
	struct node *child = node_child(&rig.tree, rig.tree.root, name);
	node_unref(&rig.tree, child);
	assert_ptr_equal(child, node_has_name(&rig.tree, node) ? node : NULL);
	return child != NULL;
}

static void exchange_short_of_memory(long count, bool lasting)
{
	rig_start(INODE_KEYS);
	struct node *a = rig_file(rig.tree.root, "a");
	struct node *b = rig_directory(rig.tree.root, "b");
	allocations_fail_after(count, lasting);
	node_rename(&rig.tree, rig.tree.root, "a", rig.tree.root, "b", true);
	allocations_succeed();
	assert_int_equal(leads_to("b", a) + leads_to("a", b), 2 - allocations.failed);
	rig_stop();
}

static void a_rename_short_of_memory_forgets_the_name(void **state)
{
	assert_true(allocations_fail_each(exchange_short_of_memory) >= 2);
}

static void start_short_of_memory(long count, bool lasting)
{
	long live = allocations.live;
	struct tree tree;
	allocations_fail_after(count, lasting);
	int r = tree_init(&tree, &rig.tree.setup);
	allocations_succeed();
	assert_int_equal(r, allocations.failed ? -ENOMEM : 0);
	tree_free(&tree);
	assert_int_equal(allocations.live, live);
}

static void a_failed_start_leaks_nothing(void **state)
{
	assert_true(allocations_fail_each(start_short_of_memory) >= 1);
}

/*   lookup   reads the attributes of "f"
 *   unlink   removes it, and a create makes a new "f" with the same number
 *   lookup   is told to try again, and must then find the create's node */
static void an_overtaken_finding_leaves_a_reused_number_with_its_new_node(void **state)
{
	const struct file old = { 5, 1, S_IFREG }, new = { 5, 2, S_IFREG };
	struct finding overtaken = finding_of(rig.tree.root, "f", old, 1);
	struct node *created = link_file("f", new, 1);
	struct node *node;
	bool known;
	assert_int_equal(node_link(&rig.tree, &overtaken, &node, &known), -EAGAIN);
	struct node *found = link_file("f", new, 1);
	bool is_one_node = found == created;
	node_unref(&rig.tree, found);
	node_unref(&rig.tree, created);
	assert_true(is_one_node);
}

static void a_file_with_one_link_loses_all_its_other_names(void **state)
{
	const struct file file = { 5, 1, S_IFREG };
	struct node *node = link_file("a", file, 2);
	link_file("b", file, 2);
	link_file("c", file, 1);
	bool has_another = node_try_next_name(&rig.tree, node);
	node_forget(&rig.tree, node, 3);
	assert_false(has_another);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(agrees_with_the_model_with_inode_keys),
		cmocka_unit_test(agrees_with_the_model_with_path_keys),
		cmocka_unit_test(agrees_with_the_model_without_identity),
		cmocka_unit_test(an_invented_number_comes_back_but_is_never_shared),
		cmocka_unit_test(file_handles_keep_files_with_one_number_apart),
		cmocka_unit_test(a_failed_link_records_nothing),
		cmocka_unit_test(a_rename_short_of_memory_forgets_the_name),
		RIG_TEST(a_failed_start_leaks_nothing),
		RIG_TEST(an_overtaken_finding_leaves_a_reused_number_with_its_new_node),
		RIG_TEST(a_file_with_one_link_loses_all_its_other_names),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
