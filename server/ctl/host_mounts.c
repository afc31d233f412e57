#include "server/ctl/host_mounts.h"

#include "server/ctl/mount.h"
#include "support/fstab.h"
#include "support/mountinfo.h"
#include "support/path.h"

#include <errno.h>
#include <mntent.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MOUNTINFO_PATH "/proc/self/mountinfo"

/* Returns NULL if memory is short. */
static struct host_mount *add_mount(struct host_mounts *mounts, const char *mountpoint)
{
	struct host_mount *each = reallocarray(mounts->each, mounts->count + 1, sizeof *each);
	if (!each)
		return NULL;
	mounts->each = each;
	struct host_mount *mount = &each[mounts->count++];
	*mount = (struct host_mount){ 0 };
	snprintf(mount->mountpoint, sizeof mount->mountpoint, "%s", mountpoint);
	return mount;
}

static void remove_mount(struct host_mounts *mounts, struct host_mount *mount)
{
	json_decref(mount->status);
	mounts->count--;
	memmove(mount, mount + 1, (mounts->each + mounts->count - mount) * sizeof *mount);
}

static bool is_listed(const struct host_mounts *mounts, const char *mountpoint)
{
	for (size_t i = 0; i < mounts->count; i++)
		if (strcmp(mounts->each[i].mountpoint, mountpoint) == 0)
			return true;
	return false;
}

static bool is_another_users(const struct mount_entry *entry)
{
	char own[sizeof "user_id=4294967295"];
	snprintf(own, sizeof own, "user_id=%u", geteuid());
	return !mount_options_have(entry->options, "user_id=0") && !mount_options_have(entry->options, own);
}

/* Of several latchfs mounts on one directory, only the last can be reached. */
static int note_entry(struct host_mounts *mounts, const struct mount_entry *entry, enum whose_mounts whose)
{
	for (size_t i = mounts->count; i-- > 0;)
		if (strcmp(mounts->each[i].mountpoint, entry->mountpoint) == 0)
			remove_mount(mounts, &mounts->each[i]);
	struct host_mount *mount = add_mount(mounts, entry->mountpoint);
	if (!mount)
		return -ENOMEM;
	mount->device = entry->device;
	bool is_shared = whose == SHARED_MOUNTS_TOO && mount_options_have(entry->options, "allow_other");
	if (is_shared || !is_another_users(entry))
		return 0;
	mount->condition = MOUNT_DENIED;
	mount->code = -EACCES;
	return explain(mount->error, 0, "%s is another user's mount", entry->mountpoint);
}

struct reading {
	struct host_mounts *mounts;
	enum whose_mounts whose;
	int result;
};

static void note_if_latchfs(void *context, const struct mount_entry *entry)
{
	struct reading *reading = context;
	if (reading->result == 0 && mount_is_latchfs(entry))
		reading->result = note_entry(reading->mounts, entry, reading->whose);
}

static int add_mounted(struct host_mounts *mounts, enum whose_mounts whose)
{
	struct reading reading = { .mounts = mounts, .whose = whose };
	int r = mountinfo_each(note_if_latchfs, &reading);
	if (r == -ENOENT)
		return 0; /* a chroot may have no /proc */
	return r < 0 ? r : reading.result;
}

static bool should_be_mounted(const struct mntent *entry)
{
	bool is_latchfs = strcmp(entry->mnt_type, "latchfs") == 0 || strcmp(entry->mnt_type, "fuse.latchfs") == 0;
	bool is_on_demand = hasmntopt(entry, MNTOPT_NOAUTO) || hasmntopt(entry, "x-systemd.automount");
	return is_latchfs && !is_on_demand && entry->mnt_dir[0] == '/';
}

static int note_wanted(struct host_mounts *mounts, const char *directory, int64_t timeout_ms)
{
	char canonical[PATH_MAX];
	if (is_listed(mounts, directory))
		return 0;
	if (mount_resolve(directory, timeout_ms, canonical) == 0)
		directory = canonical;
	if (is_listed(mounts, directory))
		return 0;
	struct host_mount *mount = add_mount(mounts, directory);
	if (!mount)
		return -ENOMEM;
	mount->condition = MOUNT_MISSING;
	return explain(mount->error, 0, "%s is in " FSTAB_PATH " but is not mounted; run mount on it", directory);
}

static int add_missing(struct host_mounts *mounts, int64_t timeout_ms)
{
	FILE *file = setmntent(FSTAB_PATH, "re");
	if (!file) {
		if (errno != ENOENT)
			log_warning("cannot read " FSTAB_PATH ": %s", strerror(errno));
		return 0;
	}
	int r = 0;
	for (const struct mntent *entry; r == 0 && (entry = getmntent(file));)
		if (should_be_mounted(entry))
			r = note_wanted(mounts, entry->mnt_dir, timeout_ms);
	endmntent(file);
	return r;
}

/* Whoever names a mount has chosen to trust it. */
static void keep_mount_of(struct host_mounts *mounts, const char *path, int64_t timeout_ms)
{
	char place[PATH_MAX];
	int r = mount_find_root(path, timeout_ms, place);
	if (r < 0)
		r = mount_resolve(path, timeout_ms, place);
	if (r < 0)
		r = path_make_absolute(path, place);
	for (size_t i = mounts->count; i-- > 0;)
		if (r < 0 || strcmp(mounts->each[i].mountpoint, place) != 0)
			remove_mount(mounts, &mounts->each[i]);
		else if (mounts->each[i].condition == MOUNT_DENIED)
			mounts->each[i].condition = MOUNT_UNASKED;
}

/* Returns false if another file system hides the mount, or it has just gone. */
static bool note_answer(struct host_mount *mount, struct probe *probe)
{
	mount->code = mount_finish_status(probe, mount->mountpoint, &mount->status, mount->error);
	if (mount->code == 0)
		mount->condition = MOUNT_ANSWERS;
	else if (mount->code == -ETIMEDOUT)
		mount->condition = MOUNT_HUNG;
	else if (mount->code == -EACCES)
		mount->condition = MOUNT_DENIED;
	else
		mount->condition = MOUNT_DEAD;
	return mount->code != -ENODATA && mount->code != -ENOENT;
}

/* A bind mount has the device of the mount that it was made from, and normally comes after it. */
static bool is_bind_mount(const struct host_mounts *mounts, const struct host_mount *mount)
{
	if (mount->condition == MOUNT_MISSING)
		return false;
	for (const struct host_mount *earlier = mounts->each; earlier < mount; earlier++)
		if (earlier->device == mount->device)
			return true;
	return false;
}

static bool is_to_be_asked(const struct host_mounts *mounts, const struct host_mount *mount)
{
	return mount->condition == MOUNT_UNASKED && !is_bind_mount(mounts, mount);
}

/* A host with many containers may have hundreds of bind mounts, and each would cost a process to ask. So one is asked
 * only once those before it have turned out to be hidden. */
static int ask_all(struct host_mounts *mounts, int64_t timeout_ms)
{
	struct probe *probes = calloc(mounts->count + 1, sizeof *probes);
	if (!probes)
		return -ENOMEM;
	size_t count_before;
	do {
		count_before = mounts->count;
		for (size_t i = 0; i < mounts->count; i++)
			if (is_to_be_asked(mounts, &mounts->each[i]))
				mount_start_status(&probes[i], mounts->each[i].mountpoint, mounts->each[i].device,
						   timeout_ms);
		for (size_t i = mounts->count; i-- > 0;)
			if (is_to_be_asked(mounts, &mounts->each[i]) && !note_answer(&mounts->each[i], &probes[i]))
				remove_mount(mounts, &mounts->each[i]);
	} while (mounts->count < count_before);
	free(probes);
	return 0;
}

static void remove_bind_mounts(struct host_mounts *mounts)
{
	for (size_t i = mounts->count; i-- > 0;)
		if (is_bind_mount(mounts, &mounts->each[i]))
			remove_mount(mounts, &mounts->each[i]);
}

/* A mount that another file system hides counts as missing, so fstab is read after the answers. */
static int survey_all(struct host_mounts *mounts, int64_t timeout_ms)
{
	int r = ask_all(mounts, timeout_ms);
	if (r == 0)
		r = add_missing(mounts, timeout_ms);
	remove_bind_mounts(mounts);
	return r;
}

static int survey_one(struct host_mounts *mounts, const char *path, int64_t timeout_ms)
{
	int r = add_missing(mounts, timeout_ms);
	if (r < 0)
		return r;
	keep_mount_of(mounts, path, timeout_ms);
	return ask_all(mounts, timeout_ms);
}

enum exit_status host_mounts_find(const struct ctl_options *options, const char *path, enum whose_mounts whose,
				  struct host_mounts *ret_mounts)
{
	int64_t timeout_ms = options->search_timeout_ms;
	*ret_mounts = (struct host_mounts){ 0 };
	int r = add_mounted(ret_mounts, whose);
	if (r < 0)
		return complain(EXIT_FAILED, "cannot read " MOUNTINFO_PATH ": %s", strerror(-r));
	r = path ? survey_one(ret_mounts, path, timeout_ms) : survey_all(ret_mounts, timeout_ms);
	if (r < 0)
		return complain(EXIT_FAILED, "out of memory");
	if (path && ret_mounts->count == 0)
		return complain(EXIT_FAILED, "%s is not in a latchfs mount", path);
	return EXIT_OK;
}

void host_mounts_free(struct host_mounts *mounts)
{
	for (size_t i = 0; i < mounts->count; i++)
		json_decref(mounts->each[i].status);
	free(mounts->each);
}
