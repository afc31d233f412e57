/* File names as text. */
#pragma once

#include <limits.h>
#include <stdbool.h>

/* Whether `path` is `ancestor` or lies below it. */
bool path_is_within(const char *path, const char *ancestor);

/* Each returns 0 or -errno. */

int path_join(const char *directory, const char *name, char ret_path[PATH_MAX]);
/* Joins `path` to the working directory, and leaves its symbolic links alone. */
int path_make_absolute(const char *path, char ret_path[PATH_MAX]);
/* The canonical name of what `fd` has open. Unlike realpath, it works on a dead mount. */
int path_of_fd(int fd, char ret_path[PATH_MAX]);
