/* When the backing's cached listing may be used. */
#include "fs/cache/listing.h"
#include "fs/tree/kept.h"
#include "fs/tree/resolve.h"
#include "tests/unit/layers_rig.h"

enum { SETTLED_MS = 3000 };

static struct node *directory;

static int plant(void **state)
{
	rig_start(INODE_KEYS);
	rig.policy.has_attribute_cache = rig.policy.checks_opens = true;
	directory = rig_directory(rig.tree.root, "d");
	return 0;
}

/* `meanwhile` comes between the open and the listing, and may be NULL. */
static bool may_use_cache(void (*meanwhile)(void))
{
	struct handle *handle;
	assert_int_equal(handle_reserve(&rig.tree, 0, &handle), 0);
	handle->fd = resolve_open(&rig.tree, NULL, directory, O_RDONLY | O_CLOEXEC, NULL);
	handle_attach(&rig.tree, handle, directory);
	listing_open(&rig.cache, handle);
	if (meanwhile)
		meanwhile();
	bool is_current = listing_is_current(&rig.cache, handle);
	handle_unref(&rig.tree, handle);
	return is_current;
}

static void settle(void)
{
	assert_false(may_use_cache(NULL));
	assert_false(may_use_cache(NULL));
	rig.awake_ms += SETTLED_MS;
	assert_false(may_use_cache(NULL)); /* what it has was cached too soon after the change */
	assert_true(may_use_cache(NULL));
}

static void only_a_listing_from_well_after_the_last_change_is_used(void **state)
{
	settle();
	usleep(20 * 1000); /* for a tick of the real clock */
	rig_write("d/new", "");
	settle();
}

static void pause_a_while(void)
{
	rig.awake_ms += 10;
}

static void refresh(void)
{
	trust_end_all(&rig.tree);
}

static void a_pause_or_a_lock_after_the_open_ends_that(void **state)
{
	settle();
	assert_false(may_use_cache(pause_a_while));
	assert_false(may_use_cache(refresh));
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, plant, rig_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(only_a_listing_from_well_after_the_last_change_is_used),
		TEST(a_pause_or_a_lock_after_the_open_ends_that),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
