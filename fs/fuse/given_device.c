#include "fs/fuse/given_device.h"

#include "fs/fuse/mount.h"
#include "support/clock.h"
#include "support/log.h"
#include "support/syscall.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/fuse.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { FUSE_DEVICE_MAJOR = 10, FUSE_DEVICE_MINOR = 229, PROBE_PATIENCE_MS = 10 * 1000 };

int given_device_number(const char *mountpoint)
{
	static const char prefix[] = "/dev/fd/";
	if (strncmp(mountpoint, prefix, strlen(prefix)) != 0)
		return -1;
	const char *digits = mountpoint + strlen(prefix);
	if (!*digits || digits[strspn(digits, "0123456789")])
		return -1;
	long number = strtol(digits, NULL, 10);
	return number > INT_MAX ? INT_MAX : (int)number;
}

/* Returns what is wrong with the descriptor, or NULL. A new mount has its INIT waiting to be read. */
static const char *fault_of(int fd)
{
	struct stat status;
	if (fd <= STDERR_FILENO)
		return "it is a standard stream";
	if (fstat(fd, &status) < 0 || fcntl(fd, F_SETFD, FD_CLOEXEC) < 0)
		return "it is not open";
	if (!S_ISCHR(status.st_mode) || status.st_rdev != makedev(FUSE_DEVICE_MAJOR, FUSE_DEVICE_MINOR))
		return "it is not /dev/fuse";
	struct pollfd device = { .fd = fd, .events = POLLIN };
	if (poll(&device, 1, 0) < 0 || (device.revents & POLLERR))
		return "it is not mounted";
	return device.revents & POLLIN ? NULL : "another daemon has served it";
}

struct search {
	long connection; /* the mount's minor device number, or -1 if the kernel is too old to tell */
	struct mount_entry *found;
	bool has_found, is_ambiguous;
};

static bool is_fuse(const struct mount_entry *mount)
{
	return strcmp(mount->type, "fuse") == 0 || strncmp(mount->type, "fuse.", strlen("fuse.")) == 0;
}

/* Its path leads to it, the daemon may use it, and no daemon has yet given its root any times. */
static bool awaits_a_daemon(const struct mount_entry *mount)
{
	struct statx root;
	if (statx(AT_FDCWD, mount->mountpoint, AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, STATX_BASIC_STATS, &root) < 0)
		return false;
	bool has_times = root.stx_mtime.tv_sec != 0 || root.stx_ctime.tv_sec != 0;
	return makedev(root.stx_dev_major, root.stx_dev_minor) == mount->device && !has_times;
}

static void consider(void *context, const struct mount_entry *mount)
{
	struct search *search = context;
	bool may_match = search->connection < 0 || search->connection == (long)minor(mount->device);
	if (!is_fuse(mount) || !may_match || !awaits_a_daemon(mount))
		return;
	if (!search->has_found)
		*search->found = *mount;
	else if (search->found->device != mount->device)
		search->is_ambiguous = true;
	search->has_found = true;
}

int given_device_find(int fd, struct mount_entry *ret_mount)
{
	const char *fault = fault_of(fd);
	if (fault) {
		log_error("cannot use /dev/fd/%d as the mount point: %s; pass a descriptor of /dev/fuse that has just "
			  "been mounted",
			  fd, fault);
		return -EBADF;
	}
	long connection = fdinfo_number(fd, "fuse_connection:");
	struct search search = { .connection = connection < 0 ? -1 : connection, .found = ret_mount };
	int r = mountinfo_each(consider, &search);
	if (r < 0) {
		log_error("cannot read /proc/self/mountinfo: %s", strerror(-r));
		return r;
	}
	if (!search.has_found) {
		log_error("cannot reach the mount of /dev/fd/%d, and file sizes would go stale without that; make it "
			  "visible in latchfs's mount namespace, and mount it with allow_other or as latchfs's user",
			  fd);
		return -ENOENT;
	}
	if (search.is_ambiguous) {
		log_error("several FUSE mounts await a daemon, and this kernel does not tell which is that of "
			  "/dev/fd/%d; start them one at a time",
			  fd);
		return -ENOTUNIQ;
	}
	return 0;
}

/* The kernel enforces these, and the daemon has had no say in them. */
static int check_flags(const struct filesystem_config *config, const struct mount_entry *mount, char error[ERROR_BYTES])
{
	static const char *const promised[] = { "ro", "nosuid", "nodev", "noexec", "sync", "default_permissions" };
	for (size_t i = 0; i < sizeof promised / sizeof *promised; i++) {
		bool is_wanted = mount_options_have(config->kernel_options, promised[i]);
		if (is_wanted && !mount_options_have(mount->options, promised[i]))
			return explain(error, -EINVAL,
				       "%.100s was mounted without %s, which latchfs's options call for",
				       mount->mountpoint, promised[i]);
	}
	if (mount_options_have(mount->options, "allow_other") && !config->allow_other)
		return explain(error, -EINVAL, "%.100s was mounted with allow_other; give latchfs that option too",
			       mount->mountpoint);
	return 0;
}

int given_device_prepare(struct mount *mount, char error[ERROR_BYTES])
{
	const struct filesystem_config *config = mount->filesystem.config;
	struct given_device *given = &mount->given;
	struct mount_entry entry;
	int r = mountinfo_of_mountpoint(config->mountpoint, &entry);
	if (r < 0)
		return explain(error, r, "cannot find the mount on %.100s: %s", config->mountpoint, strerror(-r));
	uint64_t secret;
	r = or_errno(getrandom(&secret, sizeof secret, 0));
	if (r < 0)
		return explain(error, r, "cannot get random bytes: %s", strerror(-r));
	/* For a name in "system." the kernel checks no permission and takes no lock, so no other request comes first.
	 */
	snprintf(given->probe_name, sizeof given->probe_name, "system.latchfs.probe.%016" PRIx64, secret);
	given->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	given->probed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	given->state = GIVEN_UNPROBED;
	return check_flags(config, &entry, error);
}

/* The first verdict stands. */
static void settle(struct mount *mount, enum given_state state)
{
	struct given_device *given = &mount->given;
	pthread_mutex_lock(&given->mutex);
	if (given->state == GIVEN_UNPROBED) {
		mount->filesystem.cache.kernel.hides_own_calls = state != GIVEN_TRUSTED;
		given->state = state;
	}
	pthread_cond_broadcast(&given->probed);
	pthread_mutex_unlock(&given->mutex);
}

static void await_verdict(struct mount *mount)
{
	struct given_device *given = &mount->given;
	struct timespec deadline = clock_deadline(CLOCK_MONOTONIC, PROBE_PATIENCE_MS);
	pthread_mutex_lock(&given->mutex);
	for (int error = 0; !error && given->state == GIVEN_UNPROBED;)
		error = pthread_cond_clockwait(&given->probed, &given->mutex, CLOCK_MONOTONIC, &deadline);
	pthread_mutex_unlock(&given->mutex);
	settle(mount, GIVEN_UNREACHED);
}

/* If the path leads to another daemon's mount, this may never return. So it shares nothing, and is not joined. */
struct probe {
	char mountpoint[PATH_MAX], name[PROBE_NAME_BYTES];
};

static void *send_probe(void *context)
{
	struct probe *probe = context;
	(void)getxattr(probe->mountpoint, probe->name, NULL, 0); /* only the request matters */
	free(probe);
	return NULL;
}

static int start_probe(const struct mount *mount)
{
	struct probe *probe = malloc(sizeof *probe);
	if (!probe)
		return -ENOMEM;
	snprintf(probe->mountpoint, sizeof probe->mountpoint, "%s", mount->connection.mountpoint);
	memcpy(probe->name, mount->given.probe_name, sizeof probe->name);
	pthread_t thread;
	int error = pthread_create(&thread, NULL, send_probe, probe);
	if (error) {
		free(probe);
		return -error;
	}
	return -pthread_detach(thread);
}

int given_device_probe(struct mount *mount)
{
	const char *mountpoint = mount->connection.mountpoint;
	int r = start_probe(mount);
	if (r < 0) {
		settle(mount, GIVEN_UNREACHED);
		return r;
	}
	await_verdict(mount);
	switch (mount->given.state) {
	case GIVEN_TRUSTED:
		return 0;
	case GIVEN_FOREIGN_PIDS:
		log_warning("%s was mounted in another pid namespace, so latchfs cannot tell its callers apart; files "
			    "that programs share through memory, such as SQLite's in WAL mode, work on one host at a "
			    "time",
			    mountpoint);
		return 0;
	case GIVEN_FOREIGN_USERS:
		log_error("%s was mounted in another user namespace, so latchfs would mistake its users; run both "
			  "programs in one",
			  mountpoint);
		return -EPERM;
	default:
		log_error("a call on %s did not reach this daemon; make the descriptor's own mount visible in "
			  "latchfs's mount namespace",
			  mountpoint);
		return -ETIMEDOUT;
	}
}

static bool is_probe(const struct given_device *given, const struct fuse_in_header *header)
{
	if (header->opcode != FUSE_GETXATTR)
		return false;
	const struct fuse_getxattr_in *arguments = (const void *)(header + 1);
	return strcmp((const char *)(arguments + 1), given->probe_name) == 0;
}

static enum given_state judge_probe(const struct fuse_in_header *header)
{
	if (header->uid != geteuid() || header->gid != getegid())
		return GIVEN_FOREIGN_USERS;
	bool is_own_thread = header->pid > 0 && tgkill(getpid(), (pid_t)header->pid, 0) == 0;
	return is_own_thread ? GIVEN_TRUSTED : GIVEN_FOREIGN_PIDS;
}

static void hide_caller(struct fuse_in_header *header)
{
	header->pid = 0;
	if (header->opcode == FUSE_GETLK || header->opcode == FUSE_SETLK || header->opcode == FUSE_SETLKW) {
		struct fuse_lk_in *arguments = (void *)(header + 1);
		arguments->lk.pid = 0;
	}
}

/* Nothing has been served, so no handle or lookup is left to release. */
static void refuse(const struct mount *mount, const struct fuse_in_header *header)
{
	struct fuse_out_header reply = { .len = sizeof reply, .error = -ENOTCONN, .unique = header->unique };
	if (write(fuse_session_fd(mount->session), &reply, sizeof reply) < 0)
		log_debug("a refused request takes no reply: %s", strerror(errno));
}

bool given_device_screen(struct mount *mount, const struct fuse_buf *request)
{
	struct given_device *given = &mount->given;
	struct fuse_in_header *header = request->mem;
	if (given->state == GIVEN_TRUSTED || header->opcode == FUSE_INIT)
		return true;
	if (given->state == GIVEN_UNPROBED && is_probe(given, header)) {
		settle(mount, judge_probe(header));
	} else if (given->state == GIVEN_UNPROBED) {
		workers_expect_wait(&mount->workers);
		await_verdict(mount);
	}
	enum given_state state = given->state;
	if (state == GIVEN_FOREIGN_USERS || state == GIVEN_UNREACHED) {
		refuse(mount, header);
		return false;
	}
	if (state == GIVEN_FOREIGN_PIDS)
		hide_caller(header);
	return true;
}
