/* Locks the state directory, and reads and replaces its file. */
#include "core/error.h"
#include "server/store/directory/state_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define NEXT_FILE_NAME STATE_FILE_NAME ".new"

enum { MAX_FILE_BYTES = 64 << 20 };

/* A directory that vanished in a crash would come back as a new service. */
static int sync_parent(int fd)
{
	int parent = openat(fd, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (parent < 0)
		return -errno;
	int r = fsync(parent) < 0 ? -errno : 0;
	close(parent);
	return r;
}

static int open_locked(struct state_directory *directory, bool create)
{
	bool created = create && mkdir(directory->path, 0700) == 0;
	if (create && !created && errno != EEXIST)
		return -errno;
	directory->fd = open(directory->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (directory->fd < 0 || flock(directory->fd, LOCK_EX | LOCK_NB) < 0)
		return -errno;
	return created ? sync_parent(directory->fd) : 0;
}

static int explain_unusable(char error[ERROR_BYTES], int code, const char *path)
{
	return explain(error, code, "cannot use the state directory %s: %s; check --state-dir", path, strerror(-code));
}

int state_directory_open(struct state_directory *directory, const char *path, bool create, char error[ERROR_BYTES])
{
	*directory = (struct state_directory){ .path = path, .fd = -1 };
	int r = open_locked(directory, create);
	if (r == 0)
		return 0;
	state_directory_close(directory);
	if (r == -EWOULDBLOCK)
		return explain(error, r, "another latchd uses the state directory %s; stop it, or change --state-dir",
			       path);
	return explain_unusable(error, r, path);
}

void state_directory_close(struct state_directory *directory)
{
	if (directory->fd >= 0)
		close(directory->fd);
	directory->fd = -1;
}

/* Returns the length, or -errno. The caller frees `*ret_text` in either case. */
static ssize_t read_whole(int fd, char **ret_text)
{
	struct stat status;
	if (fstat(fd, &status) < 0)
		return -errno;
	if (status.st_size > MAX_FILE_BYTES)
		return -EFBIG;
	*ret_text = malloc(status.st_size + 1);
	if (!*ret_text)
		return -ENOMEM;
	ssize_t length = 0, count;
	while ((count = read(fd, *ret_text + length, status.st_size + 1 - length)) > 0)
		length += count;
	return count < 0 ? -errno : length;
}

static int parse_or_explain(const char *path, const char *text, size_t length, struct saved_state *ret_state,
			    char error[ERROR_BYTES])
{
	char cause[ERROR_BYTES];
	int r = state_parse(text, length, ret_state, cause);
	if (r == -EPROTONOSUPPORT)
		return explain(error, r, "%s/" STATE_FILE_NAME " is from a newer latchd: %s; upgrade latchd", path,
			       cause);
	if (r == -EBADMSG)
		return explain(error, r,
			       "%s/" STATE_FILE_NAME " is damaged: %s; move it away, and start with --adopt and the "
			       "service id in a volume's .latchfs file",
			       path, cause);
	return r < 0 ? explain(error, r, "%s", cause) : 0;
}

int state_directory_read(const struct state_directory *directory, struct saved_state *ret_state,
			 char error[ERROR_BYTES])
{
	char *text = NULL;
	int fd = openat(directory->fd, STATE_FILE_NAME, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
	ssize_t r = fd < 0 ? -errno : read_whole(fd, &text);
	if (fd >= 0)
		close(fd);
	if (r < 0)
		explain(error, r, "cannot read %s/" STATE_FILE_NAME ": %s", directory->path, strerror(-r));
	else
		r = parse_or_explain(directory->path, text, r, ret_state, error);
	free(text);
	return r;
}

int state_directory_peek(const char *path, struct saved_state *ret_state, char error[ERROR_BYTES])
{
	struct state_directory directory = { .path = path, .fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) };
	if (directory.fd < 0)
		return explain_unusable(error, -errno, path);
	int r = state_directory_read(&directory, ret_state, error);
	state_directory_close(&directory);
	return r;
}

int state_directory_check_writable(const char *path, char error[ERROR_BYTES])
{
	char copy[PATH_MAX];
	if (access(path, W_OK | X_OK) == 0)
		return 0;
	if (errno != ENOENT)
		return explain_unusable(error, -errno, path);
	snprintf(copy, sizeof copy, "%s", path);
	return access(dirname(copy), W_OK | X_OK) < 0 ? explain_unusable(error, -errno, path) : 0;
}

static int write_durably(int fd, const char *text, size_t length)
{
	for (size_t done = 0; done < length;) {
		ssize_t count = write(fd, text + done, length - done);
		if (count < 0)
			return -errno;
		done += count;
	}
	return fsync(fd) < 0 ? -errno : 0;
}

static int replace_file(int directory, const char *text, size_t length)
{
	int fd = openat(directory, NEXT_FILE_NAME, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0600);
	if (fd < 0)
		return -errno;
	int r = write_durably(fd, text, length);
	if (close(fd) < 0 && r == 0)
		r = -errno;
	if (r < 0)
		return r;
	if (renameat(directory, NEXT_FILE_NAME, directory, STATE_FILE_NAME) < 0 || fsync(directory) < 0)
		return -errno;
	return 0;
}

int state_directory_write(const struct state_directory *directory, const struct saved_state *state,
			  char error[ERROR_BYTES])
{
	size_t length;
	char *text = state_format(state, &length);
	int r = text ? replace_file(directory->fd, text, length) : -ENOMEM;
	free(text);
	if (r < 0)
		return explain(error, r, "cannot write %s/" STATE_FILE_NAME ": %s", directory->path, strerror(-r));
	return 0;
}
