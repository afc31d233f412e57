/* What a backing's mount options do not tell, found by trying. */
#include "support/backing.h"

#include "support/listing.h"
#include "support/marker.h"
#include "support/syscall.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MARKER_IN_CAPITALS ".LATCHFS"

enum { CACHE_TRIES = 8 };

/* Returns 0, -EAGAIN if the kernel would have had to ask the file system, or another -errno. */
static int enter_directory(int fd, uint64_t resolve)
{
	struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = resolve };
	int again = or_errno((int)syscall(SYS_openat2, fd, ".", &how, sizeof how));
	if (again < 0)
		return again;
	close(again);
	return 0;
}

/* To enter a directory the kernel checks its mode, which it must have cached or else ask for. virtiofsd has one
 * time-out for attributes and names. A cached walk can also fail by chance, as when a mount comes or goes. */
int backing_caches_attributes(int fd, bool *ret_caches)
{
	for (int tries = 0; tries < CACHE_TRIES; tries++) {
		int r = enter_directory(fd, 0);
		if (r < 0)
			return r;
		r = enter_directory(fd, RESOLVE_CACHED);
		if (r != -EAGAIN) {
			*ret_caches = r == 0;
			return r;
		}
	}
	*ret_caches = false;
	return 0;
}

static int find_name(int directory_fd, const char *name)
{
	struct stat status;
	return or_errno(fstatat(directory_fd, name, &status, AT_SYMLINK_NOFOLLOW));
}

int backing_ignores_case(int volume_root_fd, bool *ret_ignores)
{
	int r = find_name(volume_root_fd, MARKER_NAME);
	if (r < 0)
		return r;
	r = find_name(volume_root_fd, MARKER_IN_CAPITALS);
	if (r == -ENOENT) {
		*ret_ignores = false;
		return 0;
	}
	if (r < 0)
		return r;
	/* Where case counts, any user may have made a file with the name in capitals. Only a listing tells the two
	 * apart. If none is allowed, it is the safer mistake to take case as ignored. */
	r = listing_has_name(volume_root_fd, MARKER_IN_CAPITALS);
	if (r > 0)
		r = listing_has_name(volume_root_fd, MARKER_NAME);
	if (r < 0 && r != -EACCES)
		return r;
	bool are_two_files = r > 0;
	*ret_ignores = !are_two_files;
	return 0;
}
