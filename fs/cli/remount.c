#include "fs/cli/remount.h"

#include "fs/backing/descriptor.h"
#include "fs/ops/reconfigure.h"
#include "support/mountinfo.h"
#include "support/path.h"
#include "support/syscall.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef MS_NOSYMFOLLOW
#define MS_NOSYMFOLLOW 256
#endif

struct remount {
	const struct arguments *arguments;
	struct mount_entry mount;
	int root_fd; /* O_PATH */
	struct remount_request request;
	struct remount_reply reply;
};

static int fail(const struct remount *remount, const char *cause)
{
	log_error("cannot remount %s: %s", remount->arguments->mountpoint, cause);
	return EXIT_MOUNT_FAILED;
}

static const char *why_unreachable(int r)
{
	switch (r) {
	case -ENOTCONN:
	case -ECONNABORTED:
		return "it is a dead mount, whose daemon has ended; end the programs that use it, and mount it again";
	case -ENOTTY:
	case -ENOSYS:
		return "it is served by latchfs 0.1.0, which cannot change its options; unmount it and mount it again";
	case -EPERM:
		return "only root or the user who mounted it may do that, and only in latchfs's pid namespace";
	case -EACCES:
		return "it does not let this user in; only root or the user who mounted it may remount it";
	default:
		return strerror(-r);
	}
}

/* Unlike stat(2), this works on a dead mount. */
static int find_mount(struct remount *remount)
{
	char path[PATH_MAX];
	int r = path_of_fd(remount->root_fd, path);
	if (r == 0)
		r = mountinfo_of_fd(remount->root_fd, &remount->mount);
	if (r < 0)
		return fail(remount, strerror(-r));
	if (strcmp(remount->mount.type, "fuse.latchfs") != 0 || strcmp(remount->mount.mountpoint, path) != 0)
		return fail(remount, "latchfs is not mounted there; to mount it, leave out the option remount");
	return EXIT_SUCCESS;
}

static bool copy_text(char *to, size_t size, const char *text)
{
	return memccpy(to, text, '\0', size) != NULL;
}

static int fill_request(struct remount *remount)
{
	struct remount_request *request = &remount->request;
	request->flags = remount->arguments->sloppy ? REMOUNT_SLOPPY : 0;
	if (!copy_text(request->options, sizeof request->options, remount->arguments->typed_options))
		return fail(remount, "the options are too long");
	if (!copy_text(request->shown, sizeof request->shown, remount->mount.options))
		return fail(remount, "its options in the kernel are too long");
	if (!getcwd(request->directory, sizeof request->directory))
		request->directory[0] = '\0';
	return EXIT_SUCCESS;
}

static int send_message(const struct remount *remount, union remount_message *message)
{
	int fd = openat(remount->root_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0)
		return -errno;
	int r = or_errno(ioctl(fd, REMOUNT_IOCTL, message));
	close(fd);
	return r;
}

static int become_owner(const struct mount_entry *mount)
{
	const char *user = strstr(mount->options, ",user_id=");
	const char *group = strstr(mount->options, ",group_id=");
	if (!user || !group)
		return -EACCES;
	uid_t uid = strtoul(strchr(user, '=') + 1, NULL, 10);
	gid_t gid = strtoul(strchr(group, '=') + 1, NULL, 10);
	if (setgroups(0, NULL) < 0 || setresgid(gid, gid, gid) < 0)
		return -errno;
	return or_errno(setresuid(uid, uid, uid));
}

/* Without allow_other, the kernel lets in only a process whose real, effective and saved ids are all the owner's. There
 * is no way back to root from that, so a child does it. */
static int send_as_owner(const struct remount *remount, union remount_message *message)
{
	struct {
		union remount_message message;
		int result;
	} *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (shared == MAP_FAILED)
		return -errno;
	shared->message = *message;
	shared->result = -EINTR; /* if the child is killed */
	pid_t child = fork();
	if (child == 0) {
		int r = become_owner(&remount->mount);
		shared->result = r < 0 ? r : send_message(remount, &shared->message);
		_exit(EXIT_SUCCESS);
	}
	int r = child < 0 || waitpid(child, NULL, 0) < 0 ? -errno : shared->result;
	*message = shared->message;
	munmap(shared, sizeof *shared);
	return r;
}

static int ask_daemon(struct remount *remount, uint32_t flags)
{
	union remount_message message = { .request = remount->request };
	message.request.flags |= flags;
	int r = send_message(remount, &message);
	if (r == -EACCES && geteuid() == 0)
		r = send_as_owner(remount, &message);
	if (r < 0)
		return fail(remount, why_unreachable(r));
	struct remount_reply *reply = &remount->reply;
	*reply = message.reply;
	reply->message[sizeof reply->message - 1] = '\0';
	if (reply->outcome == REMOUNT_DONE)
		return EXIT_SUCCESS;
	log_error("%s keeps its options: %s", remount->arguments->mountpoint, reply->message);
	return reply->outcome == REMOUNT_BAD_OPTION ? EXIT_USAGE : EXIT_MOUNT_FAILED;
}

/* A remount clears each of these that it is not given. It keeps the atime flags. */
static unsigned long present_flags(const struct mount_entry *mount)
{
	static const struct {
		const char *name;
		unsigned long flag;
	} known[] = {
		{ "ro", MS_RDONLY },
		{ "nosuid", MS_NOSUID },
		{ "nodev", MS_NODEV },
		{ "noexec", MS_NOEXEC },
		{ "sync", MS_SYNCHRONOUS },
		{ "lazytime", MS_LAZYTIME },
		{ "nosymfollow", MS_NOSYMFOLLOW },
	};
	char options[sizeof mount->options], *rest = options;
	memcpy(options, mount->options, sizeof options);
	unsigned long flags = 0;
	for (const char *option; (option = strsep(&rest, ","));)
		for (size_t i = 0; i < sizeof known / sizeof *known; i++)
			if (strcmp(option, known[i].name) == 0)
				flags |= known[i].flag;
	return flags;
}

static int set_flags(const struct remount *remount, unsigned long flags)
{
	if (mount(NULL, descriptor_path(remount->root_fd).text, NULL, MS_REMOUNT | flags, NULL) == 0)
		return EXIT_SUCCESS;
	if (errno == EBUSY)
		return fail(remount, "it is busy: a file there is open for writing, so it cannot become read-only; "
				     "`fuser -vm` lists the programs");
	return fail(remount, errno == EPERM ? "only root can change ro and rw" : strerror(errno));
}

/* The kernel and the daemon can each refuse. Only the kernel's part can be undone, so it comes between the daemon's
 * check and its change. */
static int change_with_flags(struct remount *remount, unsigned long old_flags, unsigned long new_flags)
{
	int status = ask_daemon(remount, REMOUNT_CHECK_ONLY);
	if (status != EXIT_SUCCESS)
		return status;
	status = set_flags(remount, new_flags);
	if (status != EXIT_SUCCESS)
		return status;
	status = ask_daemon(remount, 0);
	if (status != EXIT_SUCCESS && set_flags(remount, old_flags) != EXIT_SUCCESS)
		log_error("%s stays %s", remount->arguments->mountpoint,
			  new_flags & MS_RDONLY ? "read-only" : "writable");
	return status;
}

static int change(struct remount *remount)
{
	const struct options *options = &remount->arguments->options;
	if (remount->arguments->dry_run)
		return ask_daemon(remount, REMOUNT_CHECK_ONLY);
	unsigned long flags = present_flags(&remount->mount);
	bool is_read_only = flags & MS_RDONLY;
	if (options->read_only_is_given && options->read_only != is_read_only)
		return change_with_flags(remount, flags, flags ^ MS_RDONLY);
	return ask_daemon(remount, 0);
}

int remount_run(const struct arguments *arguments)
{
	struct remount remount = { .arguments = arguments };
	remount.root_fd = open(arguments->mountpoint, O_PATH | O_CLOEXEC);
	if (remount.root_fd < 0)
		return fail(&remount, strerror(errno));
	int status = find_mount(&remount);
	if (status == EXIT_SUCCESS)
		status = fill_request(&remount);
	if (status == EXIT_SUCCESS)
		status = change(&remount);
	close(remount.root_fd);
	if (status != EXIT_SUCCESS)
		return status;
	if (remount.reply.message[0])
		log_warning("%s", remount.reply.message);
	if (arguments->verbose && !arguments->dry_run)
		printf("latchfs: remounted %s\n", remount.mount.mountpoint);
	return EXIT_SUCCESS;
}
