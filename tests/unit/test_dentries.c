/* The names and attributes that the kernel may cache, and taking them back. */
#include "fs/cache/dentries.h"
#include "tests/unit/layers_rig.h"

enum { FULL_MS = 1000, BRIEF_MS = 100, KEPT_MS = 2000, FULL_TERMS = 4096, HOUR_MS = 3600000, THREAD = 77 };

static struct node *root, *file;

static int plant(void **state)
{
	rig_start(INODE_KEYS);
	root = rig.tree.root;
	file = rig_file(root, "f");
	return 0;
}

static int to_ms(double seconds)
{
	return (int)(seconds * 1000);
}

static int allow_name(struct node *parent, const char *name)
{
	struct finding finding = rig_finding(parent, name);
	return to_ms(dentries_allow_name(&rig.cache, &finding, NULL, NO_REVALIDATOR));
}

static int revalidate(pid_t thread)
{
	struct finding finding = rig_finding(root, "f");
	return to_ms(dentries_allow_name(&rig.cache, &finding, file, thread));
}

static int allow_attributes(void)
{
	return to_ms(dentries_allow_attributes(&rig.cache, file, rig.cache.generation));
}

static int revoke_all(void)
{
	rig.cache.generation++;
	return dentries_revoke(&rig.cache);
}

static void what_was_allowed_is_revoked_once(void **state)
{
	assert_int_equal(allow_name(root, "f"), FULL_MS);
	assert_int_equal(dentries_note_moved_name(&rig.cache, root, "moved"), 0);
	assert_int_equal(allow_attributes(), FULL_MS);
	for (int round = 0; round < 2; round++) {
		assert_int_equal(revoke_all(), 0);
		assert_int_equal(rig_told(NAME_EXPIRED, root, "f"), 1);
		assert_int_equal(rig_told(NAME_EXPIRED, root, "moved"), 1);
		assert_int_equal(rig_told(ATTRIBUTES_DROPPED, file, ""), 1);
	}
	assert_int_equal(rig.notices[NAME_DETACHED].count, 0);
}

static void what_could_not_be_revoked_is_not_cached(void **state)
{
	struct finding overtaken = rig_finding(root, "f");
	assert_int_equal(revoke_all(), 0);
	assert_int_equal(to_ms(dentries_allow_name(&rig.cache, &overtaken, file, NO_REVALIDATOR)), 0);
	assert_int_equal(to_ms(dentries_allow_attributes(&rig.cache, file, overtaken.generation)), 0);
	assert_int_equal(revalidate(0), 0);
}

static void an_old_kernel_keeps_a_name_until_it_has_changed(void **state)
{
	rig.cache.kernel.can_expire = false;
	assert_int_equal(revalidate(THREAD), FULL_MS);
	assert_int_equal(allow_name(root, "missing"), FULL_MS);
	assert_int_equal(revoke_all(), 0);
	assert_int_equal(rig_told(NAME_DETACHED, root, "f"), 0);
	assert_int_equal(rig_told(NAME_DETACHED, root, "missing"), 1);
	assert_int_equal(revalidate(THREAD), 0); /* while locks change hands */

	rig_write("new", "");
	rig_move("new", "f");
	for (int round = 0; round < 2; round++) {
		assert_int_equal(revoke_all(), 0);
		assert_int_equal(rig_told(NAME_DETACHED, root, "f"), 1);
	}
	assert_int_equal(rig.notices[NAME_EXPIRED].count, 0);
}

static void attributes_share_an_entry_but_never_outlast_it(void **state)
{
	assert_int_equal(allow_attributes(), FULL_MS);
	rig.awake_ms += FULL_MS / 4;
	assert_int_equal(allow_attributes(), FULL_MS * 3 / 4);
	assert_int_equal(revoke_all(), 0);
	assert_int_equal(rig_told(ATTRIBUTES_DROPPED, file, ""), 1);
	assert_int_equal(allow_attributes(), FULL_MS);
	assert_int_equal(revoke_all(), 0);
	assert_int_equal(rig_told(ATTRIBUTES_DROPPED, file, ""), 2);
}

static void a_scan_gets_brief_terms(void **state)
{
	for (int i = 0; i < FULL_TERMS; i++)
		assert_int_equal(allow_name(root, "scanned"), FULL_MS);
	assert_int_equal(allow_name(root, "f"), BRIEF_MS);
	assert_int_equal(revoke_all(), 0);
	assert_int_equal(rig_told(NAME_EXPIRED, root, "f"), 1);
	assert_int_equal(allow_name(root, "f"), FULL_MS);
}

static void entries_lapse_while_awake_and_not_in_a_suspend(void **state)
{
	assert_int_equal(allow_name(root, "lapsed"), FULL_MS);
	rig.awake_ms++;
	assert_int_equal(allow_name(root, "f"), FULL_MS);
	assert_int_equal(allow_attributes(), FULL_MS);
	rig.awake_ms += KEPT_MS;
	rig.suspended_ms += HOUR_MS;
	assert_int_equal(revoke_all(), 0);
	assert_int_equal(rig_told(NAME_EXPIRED, root, "lapsed"), 0);
	assert_int_equal(rig_told(NAME_EXPIRED, root, "f"), 1);
	assert_int_equal(rig_told(ATTRIBUTES_DROPPED, file, ""), 1);
}

static void a_failed_notice_is_repeated_unless_the_kernel_has_forgotten(void **state)
{
	assert_int_equal(allow_name(root, "f"), FULL_MS);
	assert_int_equal(allow_attributes(), FULL_MS);
	rig.notices[NAME_EXPIRED].result = -EIO;
	rig.notices[ATTRIBUTES_DROPPED].result = -ENOMEM;
	assert_int_equal(revoke_all(), -EIO);
	rig.notices[NAME_EXPIRED].result = -ENOENT;
	assert_int_equal(revoke_all(), -ENOMEM);
	rig.notices[ATTRIBUTES_DROPPED].result = 0;
	assert_int_equal(revoke_all(), 0);
	assert_int_equal(rig_told(NAME_EXPIRED, root, "f"), 2);
	assert_int_equal(rig_told(ATTRIBUTES_DROPPED, file, ""), 3);
}

static void a_revalidation_is_expired_again_until_its_thread_is_heard_from(void **state)
{
	assert_int_equal(revalidate(THREAD), FULL_MS);
	assert_int_equal(revalidate(THREAD + REVALIDATION_SLOTS), 0);
	assert_int_equal(revoke_all(), 0);
	dentries_settle(&rig.cache, THREAD + REVALIDATION_SLOTS);
	assert_int_equal(revoke_all(), 0);
	dentries_settle(&rig.cache, THREAD);
	assert_int_equal(revoke_all(), 0);
	assert_int_equal(revoke_all(), 0);
	assert_int_equal(rig_told(NAME_EXPIRED, root, "f"), 3);
	assert_int_equal(rig.notices[NAME_DETACHED].count, 0);
}

static void a_changed_name_is_detached_only_while_it_is_unsettled(void **state)
{
	assert_int_equal(revalidate(THREAD), FULL_MS);
	assert_int_equal(revalidate(THREAD + 1), FULL_MS);
	dentries_settle(&rig.cache, THREAD);
	rig_write("new", "");
	rig_move("new", "f");
	assert_int_equal(revoke_all(), 0);
	assert_int_equal(revoke_all(), 0);
	assert_int_equal(rig_told(NAME_EXPIRED, root, "f"), 1);
	assert_int_equal(rig_told(NAME_DETACHED, root, "f"), 1);
}

static void run_revocation(void *result)
{
	*(int *)result = revoke_all();
}

static void a_stuck_name_is_awaited_only_until_it_lapses(void **state)
{
	struct node *elsewhere = rig_directory(root, "d");
	assert_int_equal(allow_name(root, "f"), FULL_MS);
	int64_t lapse_ms = rig.awake_ms + KEPT_MS;
	rig.awake_ms += FULL_MS / 2;
	assert_int_equal(allow_attributes(), FULL_MS);
	rig.notices[NAME_EXPIRED].stuck = true;
	int result;
	struct background revoker;
	background_start(&revoker, run_revocation, &result);
	AWAIT(rig.awaited_ms != 0 && rig.notices[NAME_EXPIRED].count == 1);
	assert_in_range(rig.awaited_ms, lapse_ms, lapse_ms + 1);
	assert_int_equal(rig_told(ATTRIBUTES_DROPPED, file, ""), 0);
	assert_false(revoker.ended);

	rig.awake_ms = rig.awaited_ms;
	background_join(&revoker);
	assert_int_equal(result, 0);
	assert_int_equal(rig_told(ATTRIBUTES_DROPPED, file, ""), 1);

	/* The next revocation finds nothing to wait for in that directory. */
	assert_int_equal(allow_name(root, "g"), 0);
	assert_int_equal(revoke_all(), 0);
	assert_int_equal(allow_name(elsewhere, "g"), FULL_MS);
	rig.notices[NAME_EXPIRED].stuck = false;
	rig_await_idle_pool();
	assert_int_equal(allow_name(root, "g"), FULL_MS);
}

static void allow_short_of_memory(long count, bool lasting)
{
	plant(NULL);
	allocations_fail_after(count, lasting);
	bool name_is_cached = revalidate(THREAD) > 0;
	bool attributes_are_cached = allow_attributes() > 0;
	bool move_is_noted = dentries_note_moved_name(&rig.cache, root, "moved") == 0;
	allocations_succeed();
	assert_int_equal(name_is_cached + attributes_are_cached + move_is_noted, 3 - allocations.failed);
	assert_int_equal(revoke_all(), 0);
	assert_int_equal(rig_told(NAME_EXPIRED, root, "f"), name_is_cached);
	assert_int_equal(rig_told(ATTRIBUTES_DROPPED, file, ""), attributes_are_cached);
	assert_int_equal(rig_told(NAME_EXPIRED, root, "moved"), move_is_noted);
	rig_stop();
}

static void what_cannot_be_listed_is_not_cached(void **state)
{
	assert_int_equal(allocations_fail_each(allow_short_of_memory), 3);
}

#define PLANTED_TEST(test) cmocka_unit_test_setup_teardown(test, plant, rig_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		PLANTED_TEST(what_was_allowed_is_revoked_once),
		PLANTED_TEST(what_could_not_be_revoked_is_not_cached),
		PLANTED_TEST(an_old_kernel_keeps_a_name_until_it_has_changed),
		PLANTED_TEST(attributes_share_an_entry_but_never_outlast_it),
		PLANTED_TEST(a_scan_gets_brief_terms),
		PLANTED_TEST(entries_lapse_while_awake_and_not_in_a_suspend),
		PLANTED_TEST(a_failed_notice_is_repeated_unless_the_kernel_has_forgotten),
		PLANTED_TEST(a_revalidation_is_expired_again_until_its_thread_is_heard_from),
		PLANTED_TEST(a_changed_name_is_detached_only_while_it_is_unsettled),
		PLANTED_TEST(a_stuck_name_is_awaited_only_until_it_lapses),
		cmocka_unit_test(what_cannot_be_listed_is_not_cached),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
