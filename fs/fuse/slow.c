#include "fs/fuse/slow.h"

#include "fs/fuse/mount.h"
#include "fs/locks/call_log.h"

#include <linux/fuse.h>

static const char *name_of(uint32_t opcode)
{
	static const char *const names[] = {
		[FUSE_LOOKUP] = "lookup",      [FUSE_GETATTR] = "stat",	   [FUSE_SETATTR] = "change of attributes",
		[FUSE_MKDIR] = "mkdir",	       [FUSE_UNLINK] = "unlink",   [FUSE_RMDIR] = "rmdir",
		[FUSE_RENAME] = "rename",      [FUSE_RENAME2] = "rename",  [FUSE_LINK] = "link",
		[FUSE_OPEN] = "open",	       [FUSE_CREATE] = "create",   [FUSE_READ] = "read",
		[FUSE_WRITE] = "write",	       [FUSE_STATFS] = "statfs",   [FUSE_FLUSH] = "close",
		[FUSE_RELEASE] = "last close", [FUSE_FSYNC] = "fsync",	   [FUSE_GETXATTR] = "getxattr",
		[FUSE_OPENDIR] = "opendir",    [FUSE_READDIR] = "readdir", [FUSE_READDIRPLUS] = "readdir",
	};
	return opcode < sizeof names / sizeof *names && names[opcode] ? names[opcode] : "a call";
}

void slow_check_request(struct workers *workers, const struct fuse_in_header *header, int64_t took_ms)
{
	bool logs_itself =
		header->opcode == FUSE_GETLK || header->opcode == FUSE_SETLK || header->opcode == FUSE_SETLKW;
	if (took_ms < SLOW_CALL_MS || logs_itself)
		return;
	struct mount *mount = CONTAINER_OF(workers, struct mount, workers);
	call_log_slow(mount->filesystem.locks, name_of(header->opcode), (pid_t)header->pid, took_ms);
}
