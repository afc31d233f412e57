#include "server/ctl/doctor/doctor.h"

#include "server/ctl/doctor/trials.h"
#include "support/backing.h"
#include "support/fstab.h"
#include "support/id.h"
#include "support/marker.h"
#include "support/path.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct directory {
	int fd; /* to close, unless negative */
	dev_t device;
	char path[PATH_MAX];
	struct backing backing;
};

static int open_directory(const char *typed, struct directory *directory)
{
	struct stat status;
	directory->fd = open(typed, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (directory->fd < 0 || fstat(directory->fd, &status) < 0)
		return -errno;
	directory->device = status.st_dev;
	int r = path_of_fd(directory->fd, directory->path);
	return r < 0 ? r : backing_probe(directory->fd, &directory->backing);
}

static void close_directory(const struct directory *directory)
{
	if (directory->fd >= 0)
		close(directory->fd);
}

static const char *meaning_of(enum backing_family family)
{
	switch (family) {
	case BACKING_LOCAL:
		return "a local file system, which other hosts see only if it is exported";
	case BACKING_NFS:
	case BACKING_CIFS:
	case BACKING_SSHFS:
		return "a network file system, with caches on each host";
	case BACKING_CLUSTER:
		return "a cluster file system, which may have locks of its own";
	case BACKING_GUEST:
		return "a directory of this virtual machine's host";
	case BACKING_OBJECTS:
		return "an object store";
	default:
		return "a file system that latchfs knows nothing about";
	}
}

static void examine_type(struct report *report, const struct directory *directory)
{
	const struct backing *backing = &directory->backing;
	char absent[PATH_MAX];
	report_fact(report, "type", backing->mount.type);
	if (fstab_lists_unmounted(FSTAB_PATH, directory->path, absent))
		report_finding(report, "type", FINDING_FAILED,
			       FSTAB_PATH " lists %s, which is not mounted; mount it first", absent);
	else
		report_finding(report, "type", FINDING_OK, "%s: %s", backing->mount.type, meaning_of(backing->family));
}

static void examine_options(struct report *report, const struct backing *backing)
{
	static const enum finding finding_of[] = {
		[FITNESS_GOOD] = FINDING_OK,
		[FITNESS_UNSURE] = FINDING_WARNING,
		[FITNESS_BAD] = FINDING_FAILED,
	};
	struct backing_advice advice;
	backing_advise(backing, &advice);
	report_fact(report, "options_to_add", advice.options);
	report_finding(report, "options", finding_of[advice.fitness], "%s",
		       advice.text[0] ? advice.text : "no mount option needs to change");
}

static void examine_keys(struct report *report, const struct backing *backing, bool path_keys)
{
	report_fact(report, "keys", path_keys ? "path" : "inode");
	if (path_keys)
		report_finding(report, "keys", FINDING_OK,
			       "path: a file is known by its name, so hard links do not share locks");
	else if (backing->inodes_agree)
		report_finding(report, "keys", FINDING_OK, "inode: a lock follows its file through rename and link");
	else if (backing_invents_inodes(backing))
		report_finding(report, "keys", FINDING_FAILED,
			       "inode, but %s makes up its own inode numbers; the volume needs keys=path",
			       backing->mount.type);
	else
		report_finding(report, "keys", FINDING_WARNING,
			       "inode, which is safe only if %s shows every host the same inode numbers",
			       backing->mount.type);
}

static void describe_volume(struct report *report, const struct found_marker *found)
{
	char service[ID_DIGITS + 1] = "local";
	if (found->marker.service)
		snprintf(service, sizeof service, ID_FORMAT, found->marker.service);
	report_fact(report, "volume", found->marker.volume);
	report_fact(report, "service", service);
	report_finding(report, "volume", FINDING_OK, "%s, rooted at %s, with lock service %s", found->marker.volume,
		       found->root[0] ? found->root : "/", service);
}

static void examine_volume(struct report *report, const struct directory *directory)
{
	const struct backing *backing = &directory->backing;
	struct found_marker found;
	int r = marker_find(directory->path, backing->mount.mountpoint, &found);
	if (r == 0)
		describe_volume(report, &found);
	else if (r != -ENOENT)
		report_finding(report, "volume", FINDING_FAILED, "the marker %s/" MARKER_NAME " %s", found.root,
			       found.error);
	else if (marker_exists_below(directory->path, found.root))
		report_finding(report, "volume", FINDING_FAILED,
			       "it holds the volume %s, and the two would not share locks; mount that one", found.root);
	else
		report_finding(report, "volume", FINDING_OK, "none yet: the first mount makes one");
	if (r == 0 || r == -ENOENT)
		examine_keys(report, backing, r == 0 ? found.marker.path_keys : !backing->inodes_agree);
}

static void examine_backing(struct report *report, const struct directory *directory)
{
	examine_type(report, directory);
	examine_options(report, &directory->backing);
	examine_volume(report, directory);
}

static void examine_mount(struct report *report, const struct mount_entry *mount)
{
	struct directory backing;
	report_fact(report, "backing", mount->source);
	report_finding(report, "mount", FINDING_OK, "a latchfs mount of %s", mount->source);
	int r = open_directory(mount->source, &backing);
	if (r < 0)
		report_finding(report, "type", FINDING_WARNING, "the backing cannot be examined: %s", strerror(-r));
	else if (backing.backing.family == BACKING_LATCHFS)
		report_finding(report, "type", FINDING_OK, "the mount covers its backing, so nothing here bypasses it");
	else
		examine_backing(report, &backing);
	close_directory(&backing);
}

static void examine(struct report *report, const struct directory *directory)
{
	report_section(report, directory->path, NULL);
	if (directory->backing.family == BACKING_LATCHFS)
		examine_mount(report, &directory->backing.mount);
	else
		examine_backing(report, directory);
	try_names(report, directory->fd);
}

static void examine_pair(struct report *report, const struct directory *first, const struct directory *second)
{
	report_section(report, first->path, second->path);
	if (first->device == second->device)
		report_finding(report, "mounts", FINDING_WARNING,
			       "both are in one mount, so these checks say nothing about two hosts");
	else if (first->backing.family != BACKING_LATCHFS || second->backing.family != BACKING_LATCHFS)
		report_finding(report, "mounts", FINDING_WARNING,
			       "they are not both latchfs mounts, so these checks show life without latchfs");
	try_pair(report, first->fd, second->fd);
}

static enum exit_status examine_all(const struct directory *directories, size_t count, bool json)
{
	struct report report;
	report_start(&report, json);
	for (size_t i = 0; i < count; i++)
		examine(&report, &directories[i]);
	if (count == 2)
		examine_pair(&report, &directories[0], &directories[1]);
	return report_finish(&report);
}

enum exit_status command_doctor(const struct ctl_options *options)
{
	struct directory directories[2] = { { .fd = -1 }, { .fd = -1 } };
	char *const *paths = options->words + 1;
	size_t count = options->word_count > 2 ? 2 : 1;
	enum exit_status status = EXIT_OK;
	for (size_t i = 0; status == EXIT_OK && i < count; i++) {
		int r = open_directory(paths[i], &directories[i]);
		if (r < 0)
			status = complain(EXIT_FAILED, "cannot examine %s: %s", paths[i], strerror(-r));
	}
	if (status == EXIT_OK)
		status = examine_all(directories, count, options->json);
	close_directory(&directories[0]);
	close_directory(&directories[1]);
	return status;
}
