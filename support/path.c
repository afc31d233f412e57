#include "support/path.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

bool path_is_within(const char *path, const char *ancestor)
{
	size_t length = strlen(ancestor);
	while (length > 0 && ancestor[length - 1] == '/')
		length--;
	return strncmp(path, ancestor, length) == 0 && (path[length] == '/' || path[length] == '\0');
}

int path_join(const char *directory, const char *name, char ret_path[PATH_MAX])
{
	const char *slash = strcmp(directory, "/") == 0 ? "" : "/";
	return snprintf(ret_path, PATH_MAX, "%s%s%s", directory, slash, name) < PATH_MAX ? 0 : -ENAMETOOLONG;
}

int path_make_absolute(const char *path, char ret_path[PATH_MAX])
{
	char directory[PATH_MAX];
	if (path[0] == '/')
		return path_join("", path + 1, ret_path);
	return getcwd(directory, sizeof directory) ? path_join(directory, path, ret_path) : -errno;
}

int path_of_fd(int fd, char ret_path[PATH_MAX])
{
	char link[32];
	snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
	ssize_t length = readlink(link, ret_path, PATH_MAX - 1);
	if (length < 0)
		return -errno;
	ret_path[length] = '\0';
	return 0;
}
