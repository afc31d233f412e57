#include "fs/health/reattach.h"

#include "fs/health/probe.h"
#include "support/backing.h"
#include "support/log.h"
#include "support/marker.h"
#include "support/path.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

/* Then the backing's path leads into this very mount. */
static bool is_covered(const struct filesystem_config *config)
{
	return path_is_within(config->backing_path, config->mountpoint);
}

const char *reattach_advice(const struct filesystem_config *config)
{
	return is_covered(config) ? "if it must be mounted again, unmount latchfs first, which covers it"
				  : "latchfs goes on once it works or is mounted again";
}

/* After any other error, the descriptor may work again. */
static bool is_final(int error)
{
	return error == -ENOTCONN || error == -ECONNABORTED || error == -ESTALE || error == -ENOENT;
}

static bool is_in_use(struct backing_root *root, const struct root_directory *candidate)
{
	struct root_directory *current = backing_root_get(root);
	bool same = current && current->device == candidate->device;
	root_directory_unref(current);
	return same;
}

static bool is_at(int fd, const char *path)
{
	char found[PATH_MAX];
	return path_of_fd(fd, found) == 0 && strcmp(found, *path ? path : "/") == 0;
}

/* Its two descriptors were opened one after the other, and a mount may have come between. */
static bool is_in_one_mount(const struct root_directory *candidate)
{
	struct mount_entry own, volumes;
	return mountinfo_of_fd(candidate->fd, &own) == 0 && mountinfo_of_fd(candidate->volume_fd, &volumes) == 0 &&
	       own.id == volumes.id;
}

/* Why a directory that has the volume's marker will not do, or NULL. */
static const char *find_fault(const struct reattachment *reattachment, const struct root_directory *candidate,
			      uint64_t marker_inode)
{
	const struct filesystem_config *config = reattachment->config;
	struct backing backing;
	if (backing_probe(candidate->fd, &backing) < 0)
		return "its mount options cannot be read";
	if (!policy_carries_over(config->backing, &backing))
		return "it has another type, or caches more than before";
	if (!is_at(candidate->fd, config->backing_path) || !is_at(candidate->volume_fd, config->marker->root))
		return "a symbolic link leads to it";
	if (config->keys == KEYS_INODE && marker_inode != reattachment->marker_inode)
		return "it has other inode numbers, as a copy would";
	return NULL;
}

static bool is_acceptable(struct reattachment *reattachment, const struct root_directory *candidate)
{
	const struct filesystem_config *config = reattachment->config;
	if (is_in_use(config->root, candidate) || !is_in_one_mount(candidate))
		return false;
	struct health_report found = probe_directory(config, reattachment->policy, candidate);
	if (found.state == BACKING_FAILED || found.state == MARKER_GONE)
		return false; /* the bare mount point has no marker */
	const char *refusal = found.state == HEALTH_OK ? find_fault(reattachment, candidate, found.marker_inode)
						       : "it has another marker";
	if (refusal && refusal != reattachment->refusal)
		log_error("not using what is now at %s: %s; mount the backing as it was, or mount latchfs again",
			  config->backing_path, refusal);
	reattachment->refusal = refusal;
	return !refusal;
}

bool reattach_try(struct reattachment *reattachment, int error)
{
	const struct filesystem_config *config = reattachment->config;
	if (is_covered(config))
		return false;
	if (is_final(error))
		backing_root_let_go(config->root); /* or umount(8) would find it busy */

	int fd = open(config->backing_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct root_directory *candidate;
	if (fd < 0 || root_directory_new(fd, config->marker->root, &candidate) < 0)
		return false;
	if (!is_acceptable(reattachment, candidate)) {
		root_directory_unref(candidate);
		return false;
	}
	backing_root_replace(config->root, candidate);
	log_warning("the backing %s is in use again; files that were open before may fail", config->backing_path);
	return true;
}

void reattach_note_health(struct reattachment *reattachment, uint64_t marker_inode)
{
	reattachment->marker_inode = marker_inode;
	reattachment->refusal = NULL;
}
