/* Changes a running mount's options. */
#include "fs/ops/reconfigure.h"

#include "fs/backing/credentials.h"
#include "fs/ops/operations.h"

#include <errno.h>
#include <string.h>

static bool is_whole(const struct remount_request *remount)
{
	return memchr(remount->options, '\0', sizeof remount->options) &&
	       memchr(remount->shown, '\0', sizeof remount->shown) &&
	       memchr(remount->directory, '\0', sizeof remount->directory);
}

static int serve_remount(fuse_req_t request, const void *input, size_t size, struct remount_reply *ret_reply)
{
	if (!caller_may_administer(request))
		return -EPERM;
	struct remount_request remount;
	if (size < sizeof remount)
		return -EINVAL;
	memcpy(&remount, input, sizeof remount);
	if (!is_whole(&remount) || remount.flags & ~(REMOUNT_SLOPPY | REMOUNT_CHECK_ONLY))
		return -EINVAL;
	struct filesystem *filesystem = filesystem_of(request);
	if (filesystem->phase != MOUNT_SERVING)
		return -ENOTCONN;
	const struct filesystem_config *config = filesystem->config;
	config->remount(config->remount_context, locks_client(filesystem->locks), &remount, ret_reply);
	return 0;
}

static void op_ioctl(fuse_req_t request, fuse_ino_t ino, unsigned command, void *argument, struct fuse_file_info *info,
		     unsigned flags, const void *input, size_t input_size, size_t output_size)
{
	bool is_on_directory = flags & FUSE_IOCTL_DIR;
	if (command != REMOUNT_IOCTL || !is_on_directory) {
		fuse_reply_err(request, is_on_directory ? ENOTTY : ENOSYS); /* as libfuse does with no handler */
		return;
	}
	struct remount_reply reply = { 0 };
	int r = serve_remount(request, input, input_size, &reply);
	if (r < 0)
		fuse_reply_err(request, -r);
	else
		fuse_reply_ioctl(request, 0, &reply, sizeof reply);
}

void reconfigure_operations(struct fuse_lowlevel_ops *operations)
{
	operations->ioctl = op_ioctl;
}
