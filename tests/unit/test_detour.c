/* When a thread's detour is forgotten. */
#include "fs/locks/internal.h"
#include "fs/ops/filesystem.h"
#include "tests/unit/layers_rig.h"

enum { LONG_AFTER_MS = 3600 * 1000 };

static struct filesystem filesystem;
static struct fuse_ctx caller;
static bool is_in_doubt;

void *fuse_req_userdata(fuse_req_t request)
{
	return &filesystem;
}

const struct fuse_ctx *fuse_req_ctx(fuse_req_t request)
{
	return &caller;
}

bool lock_client_is_safe(struct lock_client *client)
{
	return !is_in_doubt;
}

void lock_client_each_in_doubt(struct lock_client *client, held_lock_visitor *visit, void *context)
{
	fail();
}

bool lock_client_holds_in_doubt(struct lock_client *client, const char *key, uint64_t handle, int64_t *ret_cutoff_ms)
{
	return is_in_doubt;
}

/* How many are kept after two threads have been told ESTALE, long apart. */
static unsigned detours_kept(unsigned lost_holders)
{
	struct locks locks = { .phase = &rig.phase, .lost_holders = lost_holders };
	filesystem.locks = &locks;
	detours_init(&filesystem.detours);
	for (caller.pid = 1; caller.pid <= 2; caller.pid++) {
		detour_note_estale(NULL);
		rig.awake_ms += LONG_AFTER_MS;
	}
	unsigned count = filesystem.detours.count;
	detours_free(&filesystem.detours);
	filesystem.locks = NULL;
	return count;
}

static void only_doubt_keeps_one_from_lapsing(void **state)
{
	assert_int_equal(detours_kept(0), 1);
	assert_int_equal(detours_kept(1), 1);
	is_in_doubt = true;
	assert_int_equal(detours_kept(0), 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(only_doubt_keeps_one_from_lapsing),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
