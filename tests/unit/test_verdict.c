/* The fence's verdicts, over the real holders, keys and losses, and a lock client that is only a list of locks. */
#include "core/timing.h"
#include "fs/cache/pages.h"
#include "fs/locks/fence.h"
#include "fs/locks/holders.h"
#include "fs/locks/keys.h"
#include "fs/locks/loss.h"
#include "fs/locks/verdict.h"
#include "support/clock.h"
#include "tests/unit/fake_proc.h"
#include "tests/unit/layers_rig.h"
#include "tests/unit/seeded.h"

#include <stdio.h>

enum {
	CUTOFF_MS = 3000,
	MANY_HANDLES = 33, /* one more than the quick way takes */
	MOST_LOCKS = 600,
	BORN_MS = 1000,
};

/* The locker got its descriptor from the opener, which is not its ancestor. */
enum { INIT = FAKE_PID, OPENER, LOCKER, CHILD, STRANGER, HOARDER, CROWD };

static struct locks locks;

/* The lock client. */

static struct {
	struct fake_lock {
		struct held_lock held;
		bool in_doubt;
	} list[MOST_LOCKS];
	size_t count;
	int questions, searches; /* about one key, and through every lock */
	bool denies_all;	 /* its answer to each question is no, so only a search finds anything */
} client;

bool lock_client_is_safe(struct lock_client *unused)
{
	for (size_t i = 0; i < client.count; i++)
		if (client.list[i].in_doubt)
			return false;
	return true;
}

void lock_client_each_in_doubt(struct lock_client *unused, held_lock_visitor *visit, void *context)
{
	client.searches++;
	for (size_t i = 0; i < client.count; i++)
		if (client.list[i].in_doubt)
			visit(context, &client.list[i].held);
}

bool lock_client_holds_in_doubt(struct lock_client *unused, const char *key, uint64_t handle, int64_t *ret_cutoff_ms)
{
	client.questions++;
	for (const struct fake_lock *lock = client.list; lock < client.list + client.count; lock++) {
		bool matches = strcmp(lock->held.key, key) == 0 && (handle == 0 || handle == lock->held.handle);
		if (matches && lock->in_doubt && !client.denies_all) {
			*ret_cutoff_ms = lock->held.cutoff_ms;
			return true;
		}
	}
	return false;
}

/* A request is nothing but its context. */
const struct fuse_ctx *fuse_req_ctx(fuse_req_t request)
{
	return (const struct fuse_ctx *)request;
}

/* The compiler calls this at the start of each basic block of verdict.c, holders.c and keys.c. */
static _Thread_local long blocks;

void __sanitizer_cov_trace_pc(void);
void __sanitizer_cov_trace_pc(void)
{
	blocks++;
}

/* The mount's side of opening, locking and closing. */

static struct handle *open_as(int32_t pid, struct node *node)
{
	struct handle *handle = rig_open(node, O_RDWR);
	handle_locks_of(handle)->opener = (struct process_id){ pid, clock_now_ms() };
	node_locks_of(node)->handles++;
	return handle;
}

static int prepare_to_lock(int32_t pid, struct handle *handle)
{
	int r = holder_note_locker(&locks, handle, pid, pid);
	if (r < 0)
		return r;
	struct file_key *key;
	r = file_key_begin(&locks, handle->node, &(struct lock_call){ .action = CALL_LOCK }, 0, &key);
	if (r < 0)
		return r;
	file_key_submitted(&locks, key);
	file_key_end(&locks, key);
	return 0;
}

static struct fake_lock *lock_as(int32_t pid, struct handle *handle)
{
	assert_int_equal(prepare_to_lock(pid, handle), 0);
	assert_true(client.count < MOST_LOCKS);
	struct fake_lock *lock = &client.list[client.count++];
	const char *key = node_locks_of(handle->node)->key->text;
	*lock = (struct fake_lock){ .held = { key, handle->id, pid, clock_now_ms() + CUTOFF_MS } };
	return lock;
}

static void release(struct handle *handle)
{
	struct holder *holder = handle_locks_of(handle)->holder;
	if (holder) {
		holder_retire(&locks, holder);
		if (handle_locks_of(handle)->lost)
			loss_forget(&locks, holder);
		free(holder);
	}
	node_locks_of(handle->node)->handles--;
	file_key_leave(&locks, handle->node);
	rig_close(handle);
}

static struct node *numbered_file(int number)
{
	char name[16];
	snprintf(name, sizeof name, "%d", number);
	return rig_file(rig.tree.root, name);
}

static void start(void)
{
	rig_start(PATH_KEYS);
	memset(&client, 0, sizeof client);
	locks = (struct locks){
		.config = &rig.config,
		.phase = &rig.phase,
		.tree = &rig.tree,
		.cache = &rig.cache,
		.lineages.mutex = PTHREAD_MUTEX_INITIALIZER,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.keys_changed = PTHREAD_COND_INITIALIZER,
		.fence_changed = PTHREAD_COND_INITIALIZER,
	};
	fake_proc_reset();
	fake_proc_add(INIT, 0, BORN_MS);
	for (int32_t pid = OPENER; pid <= CROWD; pid++)
		fake_proc_add(pid, pid == CHILD ? LOCKER : INIT, BORN_MS);
}

static int stop(void **state)
{
	rig.notices[PAGES_DROPPED].stuck = false;
	rig_await_idle_pool();
	while (!LIST_EMPTY(&rig.tree.handles.all))
		release(LIST_FIRST(&rig.tree.handles.all));
	rig_stop();
	assert_int_equal(locks.lost_holders, 0);
	return 0;
}

static enum verdict_kind judge(struct fence_subject subject)
{
	return verdict_for(&locks, &subject).kind;
}

static struct verdict verdict_on_process(int32_t pid)
{
	struct lineage lineage;
	lineage_read(NULL, pid, &lineage);
	assert_true(lineage.complete);
	return verdict_for(&locks, &(struct fence_subject){ .lineage = &lineage });
}

/* As the fence sees a process, and the mount's `onlost`. */
static int peek_as(int32_t pid)
{
	struct fence_caller caller;
	fence_identify(&locks, (fuse_req_t)(&(struct fuse_ctx){ .pid = pid }), &caller);
	return fence_peek_change(&locks, &caller);
}

/* One lock on d/f, and a stranger with a sound lock on another file. */

static struct {
	struct node *file, *other_file;
	struct handle *handle, *unlocked_handle;
	struct fake_lock *lock;
	struct key_move move;
} scene;

static int set_scene(void **state)
{
	start();
	scene.file = rig_file(rig_directory(rig.tree.root, "d"), "f");
	scene.handle = open_as(OPENER, scene.file);
	scene.unlocked_handle = open_as(STRANGER, scene.file);
	scene.lock = lock_as(LOCKER, scene.handle);
	pages_touch(&rig.cache, scene.file);
	scene.other_file = rig_file(rig.tree.root, "other");
	lock_as(STRANGER, open_as(STRANGER, scene.other_file));
	return 0;
}

static void all_is_well(void)
{
}

static void in_doubt(void)
{
	scene.lock->in_doubt = true;
}

static void just_before_the_cutoff(void)
{
	in_doubt();
	rig.awake_ms += CUTOFF_MS - 1;
}

/* Leases run on through a suspend. */
static void cut_off(void)
{
	in_doubt();
	rig.suspended_ms += CUTOFF_MS;
}

static void delegation_cut_off(void)
{
	scene.lock->held.handle = 0;
	cut_off();
}

/* The client knows the new name before the nodes do. */
static void cut_off_while_moving(void)
{
	scene.move = (struct key_move){ .keys = { .from = "v:path:/d", .to = "v:path:/e" } };
	LIST_INSERT_HEAD(&locks.moves, &scene.move, entry);
	scene.lock->held.key = "v:path:/e/f";
	cut_off();
}

/* The lock in doubt is the last that the quick way would come to. */
static void in_doubt_among_many(void)
{
	for (int i = 0; i < MANY_HANDLES; i++)
		lock_as(LOCKER, open_as(LOCKER, numbered_file(i)));
	in_doubt();
}

static void lost(void)
{
	loss_record(&locks, &scene.lock->held, "a test");
	rig_await_idle_pool();
}

static void lost_and_closing(void)
{
	lost();
	loss_note_flush(&locks, handle_locks_of(scene.handle)->holder);
	rig.awake_ms += LOST_CLOSE_GRACE_MS - 1;
}

static void lost_past_the_grace(void)
{
	lost_and_closing();
	rig.awake_ms++;
}

static void publishing(void)
{
	rig.phase = MOUNT_PUBLISHING;
}

static void publishing_in_doubt(void)
{
	in_doubt();
	publishing();
}

static void publishing_while_closing(void)
{
	lost_and_closing();
	publishing();
}

static void releasing(void)
{
	rig.phase = MOUNT_RELEASING;
}

enum { SUBJECTS = 10 };

/* One letter for each subject: it passes (.), waits (w) or is refused (X). */
static void judge_all(char ret_letters[SUBJECTS + 1])
{
	static const char letters[] = { [VERDICT_PASS] = '.', [VERDICT_WAIT] = 'w', [VERDICT_LOST] = 'X' };
	struct lineage reused_pid = { true, 1, { { LOCKER, clock_now_ms() + 1 } } };
	const enum verdict_kind kinds[SUBJECTS] = {
		judge((struct fence_subject){ .handle = scene.handle }),
		judge((struct fence_subject){ .handle = scene.unlocked_handle }),
		verdict_on_process(LOCKER).kind,
		verdict_on_process(OPENER).kind,
		verdict_on_process(CHILD).kind,
		verdict_on_process(STRANGER).kind,
		judge((struct fence_subject){ .lineage = &reused_pid }),
		judge((struct fence_subject){ .mapped = scene.file, .is_publish = true }),
		judge((struct fence_subject){ .mapped = scene.other_file, .is_publish = true }),
		judge((struct fence_subject){ .covered_by_all = true }),
	};
	for (int i = 0; i < SUBJECTS; i++)
		ret_letters[i] = letters[kinds[i]];
	ret_letters[SUBJECTS] = '\0';
}

#define ROW(situation, verdicts)                                                                                       \
	{                                                                                                              \
#situation, situation, verdicts                                                                        \
	}

static void each_subject_gets_its_verdict(void **state)
{
	/* The columns: the lock's handle, and another on its file; the locker, the opener, the locker's child, a
	 * stranger, and a later process with the locker's pid; the file's pages, and another's; one covered by all. */
	static const struct {
		const char *name;
		void (*arrange)(void);
		const char *verdicts;
	} rows[] = {
		/* clang-format off */
		ROW(all_is_well,              ".........."),
		ROW(in_doubt,                 "w.www....w"),
		ROW(in_doubt_among_many,      "w.www....w"),
		ROW(just_before_the_cutoff,   "w.www....w"),
		ROW(cut_off,                  "w.www..w.w"),
		ROW(cut_off_while_moving,     "w.www..w.w"),
		ROW(delegation_cut_off,       ".......w.."),
		ROW(lost,                     "X.XXX..X.X"),
		ROW(lost_and_closing,         "X.www..X.w"),
		ROW(lost_past_the_grace,      "X.XXX..X.X"),
		ROW(publishing,               ".........."),
		ROW(publishing_in_doubt,      "X.XXX....X"),
		ROW(publishing_while_closing, "X.XXX..X.X"),
		ROW(releasing,                "XXXXXXXXXX"),
		/* clang-format on */
	};
	for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
		set_scene(NULL);
		rows[i].arrange();
		char verdicts[SUBJECTS + 1];
		judge_all(verdicts);
		bool skips_the_verdict = verdict_all_is_well(&locks);
		stop(NULL);
		if (strcmp(verdicts, rows[i].verdicts) != 0)
			fail_msg("%s: %s, and not %s", rows[i].name, verdicts, rows[i].verdicts);
		assert_int_equal(skips_the_verdict, strspn(verdicts, ".") == SUBJECTS);
	}
}

static void the_grace_says_when_to_ask_again_and_a_release_lifts_the_fence(void **state)
{
	lost_and_closing();
	assert_int_equal(verdict_on_process(CHILD).again_ms, clock_now_ms() + 1);
	release(scene.handle);
	assert_true(verdict_all_is_well(&locks));
	assert_int_equal(verdict_on_process(CHILD).kind, VERDICT_PASS);
	assert_int_equal(judge((struct fence_subject){ .mapped = scene.file, .is_publish = true }), VERDICT_PASS);
}

static void closing_one_lost_file_does_not_excuse_another(void **state)
{
	loss_record(&locks, &lock_as(LOCKER, open_as(LOCKER, scene.other_file))->held, "a test");
	lost_and_closing();
	assert_int_equal(verdict_on_process(LOCKER).kind, VERDICT_LOST);
	assert_int_equal(judge((struct fence_subject){ .covered_by_all = true }), VERDICT_LOST);
	assert_int_equal(verdict_on_process(OPENER).kind, VERDICT_WAIT);
}

static void a_lost_delegations_pages_are_refused_until_they_are_dropped(void **state)
{
	const struct fence_subject pages = { .mapped = scene.file, .is_publish = true };
	scene.lock->held.handle = 0;
	rig.notices[PAGES_DROPPED].stuck = true;
	loss_record(&locks, &scene.lock->held, "a test");
	assert_int_equal(judge(pages), VERDICT_LOST);
	assert_int_equal(verdict_on_process(LOCKER).kind, VERDICT_PASS);
	rig.notices[PAGES_DROPPED].stuck = false;
	rig_await_idle_pool();
	assert_int_equal(judge(pages), VERDICT_PASS);
}

static void pages_that_cannot_be_dropped_stay_refused(void **state)
{
	rig.notices[PAGES_DROPPED].result = -EIO;
	lost();
	release(scene.handle);
	assert_int_equal(fence_check_writeback(&locks, scene.file), -EIO);
}

static void onlost_mount_covers_everybody(void **state)
{
	in_doubt();
	assert_int_equal(peek_as(STRANGER), 0);
	rig.config.onlost = ONLOST_MOUNT;
	assert_int_equal(peek_as(STRANGER), -EAGAIN);
	assert_int_equal(fence_check_writeback(&locks, scene.other_file), 0);
	lost();
	assert_int_equal(peek_as(STRANGER), -EIO);
	assert_int_equal(fence_check_writeback(&locks, scene.other_file), -EIO);
	rig.config.onlost = ONLOST_HOLDER;
	assert_int_equal(peek_as(STRANGER), 0);
	assert_int_equal(fence_check_writeback(&locks, scene.other_file), 0);
}

static void a_process_of_unknown_descent_may_be_anybodys_child(void **state)
{
	lost();
	fake_proc_remove(STRANGER);
	assert_int_equal(peek_as(STRANGER), -EIO);
	assert_int_equal(peek_as(0), -EIO);
}

static void a_cached_lineage_does_not_convict_an_orphan(void **state)
{
	lost();
	assert_int_equal(peek_as(CHILD), -EIO);
	fake_proc_add(CHILD, INIT, BORN_MS);
	assert_int_equal(peek_as(CHILD), 0);
}

/* The quick way against the slow. */

enum { SEEDS = 40, FILES = 4, HANDLES = 8, PIDS = 6, SUBJECTS_FOR_EACH_SEED = 200 };

static struct fence_subject pick_subject(uint64_t *seed, struct handle *const *handles, struct lineage *lineage)
{
	struct fence_subject subject = { .lineage = lineage };
	if (seeded_below(seed, 3) == 0)
		subject.handle = handles[seeded_below(seed, HANDLES)];
	if (seeded_below(seed, 3) == 0)
		subject.mapped = handles[seeded_below(seed, HANDLES)]->node;
	subject.is_publish = subject.mapped;
	*lineage = (struct lineage){ .complete = true, .count = 1 + seeded_below(seed, 3) };
	for (size_t i = 0; i < lineage->count; i++) {
		lineage->ancestors[i].pid = CROWD + seeded_below(seed, PIDS);
		lineage->ancestors[i].started_ms = clock_now_ms() - seeded_below(seed, HANDLES + 1);
	}
	return subject;
}

/* As in the real client, doubt and the cut-off go by the key. */
static void lock_at_random(uint64_t *seed, struct handle **ret_handles)
{
	struct node *files[FILES];
	for (int i = 0; i < FILES; i++)
		files[i] = numbered_file(i);
	uint32_t doubted = seeded_below(seed, 1 << FILES) | 1;
	uint32_t past_cutoff = seeded_below(seed, 1 << FILES);
	for (int i = 0; i < HANDLES; i++) {
		uint32_t file = i == 0 ? 0 : seeded_below(seed, FILES);
		ret_handles[i] = open_as(CROWD + seeded_below(seed, PIDS), files[file]);
		rig.awake_ms++;
		if (i > 0 && seeded_below(seed, 4) == 0)
			continue;
		struct fake_lock *lock = lock_as(CROWD + seeded_below(seed, PIDS), ret_handles[i]);
		lock->in_doubt = doubted & 1 << file;
		lock->held.cutoff_ms = past_cutoff & 1 << file ? 0 : NEVER;
		if (seeded_below(seed, 6) == 0)
			lock->held.handle = 0;
	}
}

static void the_quick_and_the_slow_way_agree(void **state)
{
	int waits = 0;
	for (uint64_t first = 0; first < SEEDS; first++) {
		uint64_t seed = first;
		start();
		struct node *hoard = rig_file(rig.tree.root, "hoard");
		for (int i = 0; i < MANY_HANDLES; i++)
			lock_as(HOARDER, open_as(HOARDER, hoard));
		struct handle *handles[HANDLES];
		lock_at_random(&seed, handles);
		for (int i = 0; i < SUBJECTS_FOR_EACH_SEED; i++) {
			struct lineage lineage;
			struct fence_subject subject = pick_subject(&seed, handles, &lineage);
			client.searches = 0;
			client.denies_all = false;
			enum verdict_kind quick = judge(subject);
			assert_int_equal(client.searches, 0);

			lineage.ancestors[lineage.count++] = (struct ancestor){ HOARDER, BORN_MS };
			client.denies_all = true;
			assert_int_equal(judge(subject), quick);
			assert_int_equal(client.searches, 1);
			waits += quick == VERDICT_WAIT;
		}
		stop(NULL);
	}
	assert_in_range(waits, SEEDS * SUBJECTS_FOR_EACH_SEED / 5, SEEDS * SUBJECTS_FOR_EACH_SEED * 4 / 5);
}

static long cost_for_a_bystander(void)
{
	blocks = 0;
	assert_int_equal(peek_as(HOARDER), 0);
	assert_int_equal(client.questions, 0);
	assert_int_equal(client.searches, 0);
	return blocks;
}

static void a_bystander_pays_nothing_for_the_locks_of_others(void **state)
{
	lost();
	lock_as(LOCKER, open_as(LOCKER, scene.file))->in_doubt = true;
	long beside_few = cost_for_a_bystander();
	assert_true(beside_few > 0);
	for (int i = 0; client.count < MOST_LOCKS; i++)
		lock_as(CROWD + i % (FAKE_PROCESSES / 2), open_as(LOCKER, numbered_file(i)))->in_doubt = true;
	/* A hash's chains vary in length. A walk would take at least a block for each lock or pid. */
	assert_in_range(cost_for_a_bystander(), 1, 2 * beside_few);
}

/* Lack of memory. */

static void lock_short_of_memory(long count, bool lasting)
{
	for (enum key_scheme keys = KEYS_INODE; keys <= KEYS_PATH; keys++) {
		start();
		rig.config.keys = keys;
		struct handle *handle = open_as(OPENER, rig_file(rig.tree.root, "f"));
		allocations_fail_after(count, lasting);
		int r = prepare_to_lock(LOCKER, handle);
		allocations_succeed();
		assert_int_equal(r, allocations.failed ? -ENOMEM : 0);
		assert_int_equal(node_locks_of(handle->node)->has_key, r == 0);

		lock_as(LOCKER, handle)->in_doubt = true;
		assert_int_equal(verdict_on_process(OPENER).kind, VERDICT_WAIT);
		assert_int_equal(verdict_on_process(LOCKER).kind, VERDICT_WAIT);
		stop(NULL);
	}
}

static void a_lock_call_after_a_failed_one_is_fenced_in_full(void **state)
{
	assert_true(allocations_fail_each(lock_short_of_memory) >= 8);
}

static void lose_short_of_memory(long count, bool lasting)
{
	set_scene(NULL);
	char verdicts[SUBJECTS + 1];
	allocations_fail_after(count, lasting);
	cut_off();
	judge_all(verdicts);
	assert_string_equal(verdicts, "w.www..w.w");
	lost();
	judge_all(verdicts);
	assert_string_equal(verdicts, "X.XXX..X.X");
	assert_int_equal(rig_told(PAGES_DROPPED, scene.file, ""), 1);
	stop(NULL);
}

static void verdicts_losses_and_releases_need_no_memory(void **state)
{
	assert_true(allocations_fail_each(lose_short_of_memory) >= 1);
}

#define SCENE_TEST(test) cmocka_unit_test_setup_teardown(test, set_scene, stop)

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_subject_gets_its_verdict),
		SCENE_TEST(the_grace_says_when_to_ask_again_and_a_release_lifts_the_fence),
		SCENE_TEST(closing_one_lost_file_does_not_excuse_another),
		SCENE_TEST(a_lost_delegations_pages_are_refused_until_they_are_dropped),
		SCENE_TEST(pages_that_cannot_be_dropped_stay_refused),
		SCENE_TEST(onlost_mount_covers_everybody),
		SCENE_TEST(a_process_of_unknown_descent_may_be_anybodys_child),
		SCENE_TEST(a_cached_lineage_does_not_convict_an_orphan),
		cmocka_unit_test(the_quick_and_the_slow_way_agree),
		SCENE_TEST(a_bystander_pays_nothing_for_the_locks_of_others),
		cmocka_unit_test(a_lock_call_after_a_failed_one_is_fenced_in_full),
		cmocka_unit_test(verdicts_losses_and_releases_need_no_memory),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
