#include "fs/health/probe.h"

#include "support/marker.h"
#include "support/syscall.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static struct health_report failed(int error)
{
	return (struct health_report){ .state = BACKING_FAILED, .error = error };
}

static bool is_same_marker(const struct marker *a, const struct marker *b)
{
	return strcmp(a->volume, b->volume) == 0 && a->path_keys == b->path_keys && a->service == b->service;
}

static struct health_report read_marker(const struct marker *own, const struct policy *policy, int fd)
{
	struct attributes attributes;
	int r = policy_identify(policy, fd, &attributes);
	if (r < 0)
		return failed(r);
	if (!S_ISREG(attributes.stat.st_mode))
		return (struct health_report){ .state = MARKER_CHANGED };
	char text[MARKER_BYTES + 1];
	ssize_t length = or_errno(read(fd, text, sizeof text));
	if (length < 0)
		return failed((int)length);
	struct marker found;
	char error[ERROR_BYTES];
	if (marker_parse(text, (size_t)length, &found, error) < 0)
		return (struct health_report){ .state = MARKER_CHANGED };
	if (strcmp(found.volume, own->volume) != 0)
		return (struct health_report){ .state = MARKER_CHANGED, .is_displaced = true };
	if (!is_same_marker(&found, own))
		return (struct health_report){ .state = MARKER_CHANGED };
	return (struct health_report){ .state = HEALTH_OK, .marker_inode = attributes.stat.st_ino };
}

static struct health_report probe_marker(const struct marker *own, const struct policy *policy, int volume_fd)
{
	int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
	int r = policy->refresh_name(policy, volume_fd, MARKER_NAME);
	int fd = r < 0 ? r : or_errno(openat(volume_fd, MARKER_NAME, flags));
	if (fd == -ENOENT)
		return (struct health_report){ .state = MARKER_GONE };
	if (fd == -ELOOP)
		return (struct health_report){ .state = MARKER_CHANGED };
	if (fd < 0)
		return failed(fd);
	struct health_report report = read_marker(own, policy, fd);
	close(fd);
	return report;
}

struct health_report probe_directory(const struct filesystem_config *config, const struct policy *policy,
				     const struct root_directory *directory)
{
	struct attributes attributes;
	int r = policy->stat(policy, directory->fd, "", &attributes);
	if (r < 0)
		return failed(r);
	bool was_removed = !policy->is_remote && attributes.stat.st_nlink == 0;
	if (was_removed)
		return failed(-ENOENT);
	struct health_report report = probe_marker(&config->marker->marker, policy, directory->volume_fd);
	bool went_meanwhile = report.error == -ESTALE || report.error == -ENOENT;
	return went_meanwhile ? probe_marker(&config->marker->marker, policy, directory->volume_fd) : report;
}

struct health_report probe_backing(const struct filesystem_config *config, const struct policy *policy)
{
	struct root_directory *directory = backing_root_get(config->root);
	if (!directory)
		return failed(-ENOTCONN);
	struct health_report report = probe_directory(config, policy, directory);
	root_directory_unref(directory);
	return report;
}
