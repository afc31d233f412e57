#include "server/ctl/doctor/doctor.h"

#include "server/ctl/doctor/trials.h"
#include "server/ctl/health.h"
#include "server/ctl/mount.h"
#include "server/ctl/output.h"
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

/* An operand. Its directory is opened only if it is not in a broken mount, where any call may hang. */
struct patient {
	const char *typed;
	struct health health;
	struct directory directory;
};

static bool is_broken_mount(const struct patient *patient)
{
	return patient->health.in_mount && patient->health.state == HEALTH_BAD;
}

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
	case BACKING_VIRTIOFS:
	case BACKING_9P:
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

/* Whom a latchfs mount above the backing lets in. */
enum users { USERS_UNKNOWN, USERS_ONE, USERS_ALL };

/* latchfs acts on the backing as its caller. */
static void examine_users(struct report *report, const struct backing *backing, enum users users)
{
	if (!backing_needs_allow_other(backing) || users == USERS_ONE)
		return;
	if (users == USERS_ALL)
		report_finding(
			report, "users", FINDING_FAILED,
			"latchfs has allow_other, but this %s mount refuses other users; mount it with -o allow_other",
			backing->mount.type);
	else
		report_finding(report, "users", FINDING_WARNING,
			       "this %s mount refuses other users; if latchfs is to have allow_other, mount it with -o "
			       "allow_other too",
			       backing->mount.type);
}

static void examine_options(struct report *report, const struct backing *backing, enum users users)
{
	static const enum finding finding_of[] = {
		[FITNESS_GOOD] = FINDING_OK,
		[FITNESS_UNSURE] = FINDING_WARNING,
		[FITNESS_BAD] = FINDING_FAILED,
	};
	struct backing_advice advice;
	backing_advise(backing, &advice);
	char options[sizeof advice.options + sizeof ",allow_other"];
	if (users == USERS_ALL && backing_needs_allow_other(backing))
		snprintf(options, sizeof options, "%s%sallow_other", advice.options, *advice.options ? "," : "");
	else
		snprintf(options, sizeof options, "%s", advice.options);
	report_fact(report, "options_to_add", options);
	report_finding(report, "options", finding_of[advice.fitness], "%s",
		       advice.text[0] ? advice.text : "no cache option needs to change");
	if (advice.speedup)
		report_finding(report, "speed", FINDING_OK, "latchfs would send fewer requests %s", advice.speedup);
	examine_users(report, backing, users);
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

static void compare_marker(struct report *report, const struct marker *marker, const json_t *mount)
{
	if (mount_uses_marker(mount, marker))
		report_finding(report, "marker", FINDING_OK, "the mount uses this volume, service and kind of key");
	else
		report_finding(
			report, "marker", FINDING_FAILED,
			"the mount uses volume %s, service %s and %s keys, so a new mount would not share its locks",
			text_of(mount, "volume"), text_of(mount, "service"), text_of(mount, "keys"));
}

/* `mount` is the status of the mount whose backing this is, or NULL. */
static void examine_volume(struct report *report, const struct directory *directory, const json_t *mount)
{
	const struct backing *backing = &directory->backing;
	struct found_marker found;
	int r = marker_find(directory->path, backing->mount.mountpoint, &found);
	if (r == 0)
		describe_volume(report, &found);
	else if (r != -ENOENT)
		report_finding(report, "volume", FINDING_FAILED, "the marker %s/" MARKER_NAME " %s", found.root,
			       found.error);
	else if (mount)
		report_finding(
			report, "volume", FINDING_FAILED,
			"the mount uses volume %s, but %s has no marker; put it back with latchctl init --restore",
			text_of(mount, "volume"), directory->path);
	else if (marker_exists_below(directory->path, found.root))
		report_finding(report, "volume", FINDING_FAILED,
			       "it holds the volume %s, and the two would not share locks; mount that one", found.root);
	else
		report_finding(report, "volume", FINDING_OK, "none yet: the first mount makes one");
	if (r == 0 && mount)
		compare_marker(report, &found.marker, mount);
	if (r == 0 || r == -ENOENT)
		examine_keys(report, backing, r == 0 ? found.marker.path_keys : !backing->inodes_agree);
}

static void examine_backing(struct report *report, const struct directory *directory, const json_t *mount,
			    enum users users)
{
	examine_type(report, directory);
	examine_options(report, &directory->backing, users);
	examine_volume(report, directory, mount);
}

static void examine_mount(struct report *report, const struct backing *latchfs, const json_t *status)
{
	const struct mount_entry *mount = &latchfs->mount;
	enum users users = backing_has_option(latchfs, "allow_other") ? USERS_ALL : USERS_ONE;
	struct directory backing;
	report_fact(report, "backing", mount->source);
	report_finding(report, "mount", FINDING_OK, "a latchfs mount of %s", mount->source);
	int r = open_directory(mount->source, &backing);
	if (r < 0)
		report_finding(report, "type", FINDING_WARNING, "the backing cannot be examined: %s", strerror(-r));
	else if (backing.backing.family == BACKING_LATCHFS)
		report_finding(report, "type", FINDING_OK, "the mount covers its backing, so nothing here bypasses it");
	else
		examine_backing(report, &backing, status, users);
	close_directory(&backing);
}

static void examine_health(struct report *report, const struct health *health)
{
	static const enum finding finding_of[] = {
		[HEALTH_GOOD] = FINDING_OK,
		[HEALTH_UNKNOWN] = FINDING_WARNING,
		[HEALTH_BAD] = FINDING_FAILED,
	};
	report_finding(report, "health", finding_of[health->state], "%s", health->verdict);
}

static void examine(struct report *report, const struct patient *patient)
{
	const struct directory *directory = &patient->directory;
	report_section(report, is_broken_mount(patient) ? patient->typed : directory->path, NULL);
	if (patient->health.in_mount)
		examine_health(report, &patient->health);
	if (is_broken_mount(patient))
		return;
	if (directory->backing.family == BACKING_LATCHFS)
		examine_mount(report, &directory->backing, patient->health.service.mount);
	else
		examine_backing(report, directory, NULL, USERS_UNKNOWN);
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

static enum exit_status examine_all(const struct patient *patients, size_t count, bool json)
{
	struct report report;
	report_start(&report, json);
	for (size_t i = 0; i < count; i++)
		examine(&report, &patients[i]);
	if (count == 2 && !is_broken_mount(&patients[0]) && !is_broken_mount(&patients[1]))
		examine_pair(&report, &patients[0].directory, &patients[1].directory);
	return report_finish(&report);
}

static enum exit_status admit(struct patient *patient, const struct ctl_options *options, const char *typed)
{
	patient->typed = typed;
	health_check(&patient->health, options, typed);
	if (is_broken_mount(patient))
		return EXIT_OK;
	if (patient->health.path_error == -ETIMEDOUT)
		return complain(EXIT_FAILED, "cannot examine %s: its file system does not answer", typed);
	int r = open_directory(typed, &patient->directory);
	if (r < 0)
		return complain(EXIT_FAILED, "cannot examine %s: %s", typed, strerror(-r));
	return EXIT_OK;
}

enum exit_status command_doctor(const struct ctl_options *options)
{
	struct patient patients[2] = { { .directory.fd = -1 }, { .directory.fd = -1 } };
	size_t count = options->word_count > 2 ? 2 : 1;
	enum exit_status status = EXIT_OK;
	for (size_t i = 0; status == EXIT_OK && i < count; i++)
		status = admit(&patients[i], options, options->words[1 + i]);
	if (status == EXIT_OK)
		status = examine_all(patients, count, options->json);
	for (size_t i = 0; i < count; i++) {
		close_directory(&patients[i].directory);
		service_close(&patients[i].health.service);
	}
	return status;
}
