#include "support/listing.h"

#include "support/syscall.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static int find_entry(DIR *listing, const char *name)
{
	errno = 0;
	for (const struct dirent *entry; (entry = readdir(listing));)
		if (strcmp(entry->d_name, name) == 0)
			return 1;
	return -errno;
}

int listing_has_name(int directory_fd, const char *name)
{
	int fd = or_errno(openat(directory_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	if (fd < 0)
		return fd;
	DIR *listing = fdopendir(fd);
	if (!listing) {
		int r = -errno;
		close(fd);
		return r;
	}
	int r = find_entry(listing, name);
	closedir(listing);
	return r;
}
