#include "server/ctl/mount.h"

#include "server/ctl/output.h"
#include "support/id.h"
#include "support/path.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

enum {
	STATUS_VERSION = 1,
	BACKING_CHECK_MS = 2000, /* how long a mount may wait for its backing before it gives its status */
	DESCRIBE_MS = 3000,	 /* and for other hosts, before it lists a file's locks */
};

struct attribute {
	size_t length;
	char text[XATTR_SIZE_MAX];
};

static int read_attribute(const char *path, const char *name, struct attribute *ret_attribute)
{
	ssize_t length = getxattr(path, name, ret_attribute->text, sizeof ret_attribute->text);
	if (length < 0)
		return errno == ENOTSUP ? -ENODATA : -errno;
	ret_attribute->length = length;
	return 0;
}

static int probe_locks(const void *path, void *result)
{
	return read_attribute(path, "system.latchfs.locks", result);
}

int mount_read_locks(const char *path, int64_t timeout_ms, json_t **ret_reply)
{
	static struct attribute locks;
	int r = probe_run(probe_locks, path, &locks, sizeof locks, timeout_ms + DESCRIBE_MS);
	if (r < 0)
		return r;
	json_auto_t *reply = json_loadb(locks.text, locks.length, 0, NULL);
	if (!json_is_array(json_object_get(reply, "locks")))
		return -EPROTO;
	*ret_reply = json_incref(reply);
	return 0;
}

static int probe_status(const void *path, void *result)
{
	return read_attribute(path, "system.latchfs.status", result);
}

struct place {
	const char *mountpoint;
	dev_t device;
};

/* A mount that covers it would answer in its stead. */
static int probe_status_of_device(const void *argument, void *result)
{
	const struct place *place = argument;
	int fd = open(place->mountpoint, O_PATH | O_CLOEXEC);
	if (fd < 0)
		return -errno;
	char path[sizeof "/proc/self/fd/2147483647"];
	snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
	struct mount_entry entry;
	int r = mountinfo_of_fd(fd, &entry);
	if (r == 0)
		r = entry.device == place->device ? probe_status(path, result) : -ENODATA;
	close(fd);
	return r;
}

void mount_start_status(struct probe *probe, const char *mountpoint, dev_t device, int64_t timeout_ms)
{
	struct place place = { mountpoint, device };
	probe_start(probe, probe_status_of_device, &place, sizeof(struct attribute), timeout_ms + BACKING_CHECK_MS);
}

int mount_finish_status(struct probe *probe, const char *path, json_t **ret_status, char error[ERROR_BYTES])
{
	static struct attribute status;
	int r = probe_finish(probe, &status);
	if (r == -ENODATA)
		return explain(error, r, "%s is not in a latchfs mount", path);
	if (r == -ETIMEDOUT)
		return explain(error, r, "%s does not answer: its file system is stopped or hung", path);
	if (r == -ENOTCONN)
		return explain(error, r, "the daemon of the mount at %s, or of its backing, has died", path);
	if (r < 0)
		return explain(error, r, "cannot examine %s: %s", path, strerror(-r));
	json_auto_t *object = json_loadb(status.text, status.length, 0, NULL);
	if (number_of(object, "version") != STATUS_VERSION)
		return explain(error, -EPROTO, "the mount at %s is of another version than this latchctl", path);
	*ret_status = json_incref(object);
	return 0;
}

int mount_read_status(const char *path, int64_t timeout_ms, json_t **ret_status, char error[ERROR_BYTES])
{
	struct probe probe;
	probe_start(&probe, probe_status, path, sizeof(struct attribute), timeout_ms + BACKING_CHECK_MS);
	return mount_finish_status(&probe, path, ret_status, error);
}

static int probe_name(const void *path, void *ret_path)
{
	int fd = open(path, O_PATH | O_CLOEXEC);
	if (fd < 0)
		return -errno;
	int r = path_of_fd(fd, ret_path);
	close(fd);
	return r;
}

int mount_resolve(const char *path, int64_t timeout_ms, char ret_path[PATH_MAX])
{
	return probe_run(probe_name, path, ret_path, PATH_MAX, timeout_ms + BACKING_CHECK_MS);
}

/* With O_PATH, the kernel sends a mount no request for its root. */
static int mount_entry_of(const char *path, struct mount_entry *ret_entry)
{
	int fd = open(path, O_PATH | O_CLOEXEC);
	if (fd < 0)
		return -errno;
	int r = mountinfo_of_fd(fd, ret_entry);
	close(fd);
	return r;
}

bool mount_is_latchfs(const struct mount_entry *entry)
{
	return strcmp(entry->type, "fuse.latchfs") == 0;
}

static int probe_root(const void *path, void *ret_root)
{
	char whole[PATH_MAX], prefix[PATH_MAX];
	int r = path_make_absolute(path, whole);
	if (r < 0)
		return r;
	for (const char *end = whole; *end;) {
		struct mount_entry entry = { 0 };
		end = strchrnul(end + 1, '/');
		snprintf(prefix, sizeof prefix, "%.*s", (int)(end - whole), whole);
		r = mount_entry_of(prefix, &entry);
		if (r < 0)
			return r;
		if (mount_is_latchfs(&entry)) {
			memcpy(ret_root, entry.mountpoint, PATH_MAX);
			return 0;
		}
	}
	return -ENODATA;
}

int mount_find_root(const char *path, int64_t timeout_ms, char ret_root[PATH_MAX])
{
	return probe_run(probe_root, path, ret_root, PATH_MAX, timeout_ms + BACKING_CHECK_MS);
}

char *mount_file_name(const json_t *status, const char *field, char out[PATH_MAX])
{
	const char *escaped = text_of(status, field);
	size_t length = 0;
	while (*escaped && length < PATH_MAX - 1) {
		bool coded = strncmp(escaped, "\\x", 2) == 0 && strnlen(escaped, 4) == 4;
		out[length++] = coded ? (char)strtol((char[]){ escaped[2], escaped[3], '\0' }, NULL, 16) : *escaped;
		escaped += coded ? 4 : 1;
	}
	out[length] = '\0';
	return out;
}

const char *mount_service(const json_t *status)
{
	const char *service = text_of(status, "service");
	bool is_unset = service[strspn(service, "0")] == '\0';
	if (is_unset || mount_is_local(status))
		return NULL;
	return service;
}

bool mount_is_local(const json_t *status)
{
	return json_is_true(json_object_get(status, "local"));
}

bool mount_can_lock(const json_t *status)
{
	return field_is(status, "state", "live") && !*text_of(status, "lock_error");
}

bool mount_key_is_readable(const json_t *status)
{
	char key_file[PATH_MAX];
	return !*mount_file_name(status, "key_file", key_file) || access(key_file, R_OK) == 0;
}

bool mount_uses_marker(const json_t *status, const struct marker *marker)
{
	char service[ID_DIGITS + 1];
	snprintf(service, sizeof service, ID_FORMAT, marker->service);
	if (mount_service(status) && strcmp(mount_service(status), service) != 0)
		return false;
	if (strcmp(text_of(status, "keys"), marker->path_keys ? "path" : "inode") != 0)
		return false;
	return strcmp(text_of(status, "volume"), marker->volume) == 0;
}

/* No cache answers statfs(2), so it reaches the backing. */
static int probe_backing(const void *path, void *unused)
{
	struct statvfs space;
	return statvfs(path, &space) < 0 ? -errno : 0;
}

/* Returns -ENOENT only if the backing is in view and has no marker. */
static int probe_marker(const void *backing, void *ret_found)
{
	struct mount_entry entry = { 0 };
	bool in_view = mount_entry_of(backing, &entry) == 0 && !mount_is_latchfs(&entry);
	return in_view ? marker_find(backing, entry.mountpoint, ret_found) : -ENODATA;
}

static const char *examine_marker(const json_t *status, int64_t timeout_ms)
{
	char backing[PATH_MAX];
	struct found_marker found;
	int r = probe_run(probe_marker, mount_file_name(status, "backing", backing), &found, sizeof found, timeout_ms);
	if (r == 0)
		return mount_uses_marker(status, &found.marker) ? "ok" : "changed";
	if (r == -EBADMSG)
		return "changed";
	return r == -ENOENT ? "gone" : "unknown";
}

json_t *mount_examine_backing(json_t *status, const char *path, int64_t timeout_ms)
{
	if (json_object_get(status, "backing_state"))
		return json_incref(status);
	int r = probe_run(probe_backing, path, NULL, 0, timeout_ms + BACKING_CHECK_MS);
	if (r == -ETIMEDOUT)
		return json_pack("{ss sn ss}", "backing_state", "hung", "backing_error", "marker", "unknown");
	if (r < 0)
		return json_pack("{ss ss ss}", "backing_state", "failed", "backing_error", strerror(-r), "marker",
				 "unknown");
	return json_pack("{ss sn ss}", "backing_state", "ok", "backing_error", "marker",
			 examine_marker(status, timeout_ms + BACKING_CHECK_MS));
}
