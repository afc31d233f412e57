#include "support/marker.h"

#include "support/clock.h"
#include "support/path.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <poll.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SERVICE_ID_DIGITS = 16, SETTLE_MS = 2000, RETRY_MS = 50, SEARCH_ENTRIES = 5000, SEARCH_DEPTH = 4 };

static int damaged(char error[ERROR_BYTES], const char *cause)
{
	return explain(error, -EBADMSG,
		       "is damaged (%s); restore it, or unmount the volume on every host and remove it", cause);
}

static bool is_hex(const char *text, size_t digits)
{
	return text && strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

static int parse_fields(const json_t *object, struct marker *marker, char error[ERROR_BYTES])
{
	json_int_t format = json_integer_value(json_object_get(object, "format"));
	if (format < 1)
		return damaged(error, "it has no format number");
	if (format > MARKER_FORMAT)
		return explain(error, -EBADMSG,
			       "has format %lld, newer than the format %d that this version reads; upgrade latchfs",
			       (long long)format, MARKER_FORMAT);
	const char *volume = json_string_value(json_object_get(object, "volume"));
	if (!is_hex(volume, VOLUME_ID_DIGITS))
		return damaged(error, "its volume is not 32 hex digits");
	const char *keys = json_string_value(json_object_get(object, "keys"));
	if (!keys || (strcmp(keys, "inode") != 0 && strcmp(keys, "path") != 0))
		return damaged(error, "its keys are neither inode nor path");
	const json_t *service = json_object_get(object, "service");
	const char *digits = json_string_value(service);
	marker->service = is_hex(digits, SERVICE_ID_DIGITS) ? strtoull(digits, NULL, 16) : 0;
	if (!marker->service && !json_is_null(service))
		return damaged(error, "its service is not a service id");
	memcpy(marker->volume, volume, sizeof marker->volume);
	marker->path_keys = strcmp(keys, "path") == 0;
	return 0;
}

int marker_parse(const char *text, size_t length, struct marker *ret_marker, char error[ERROR_BYTES])
{
	if (length == 0 || length > MARKER_BYTES)
		return damaged(error, length ? "it is too large" : "it is empty");
	size_t bom = length >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
	json_t *object = json_loadb(text + bom, length - bom, JSON_REJECT_DUPLICATES, NULL);
	int r = object ? parse_fields(object, ret_marker, error) : damaged(error, "it is not valid JSON");
	json_decref(object);
	return r;
}

static int unreadable(struct found_marker *found, int r)
{
	return explain(found->error, r, "cannot be read: %s", strerror(-r));
}

/* -ENODATA: it is empty, as it is for a moment where it cannot be linked into place. */
static int read_open_marker(int fd, struct found_marker *found)
{
	struct stat status;
	if (fstat(fd, &status) < 0)
		return unreadable(found, -errno);
	if (!S_ISREG(status.st_mode))
		return damaged(found->error, "it is not a regular file");
	found->device = status.st_dev;
	found->inode = status.st_ino;
	char text[MARKER_BYTES + 1];
	ssize_t length = read(fd, text, sizeof text);
	if (length < 0)
		return unreadable(found, -errno);
	int r = marker_parse(text, (size_t)length, &found->marker, found->error);
	return length == 0 ? -ENODATA : r;
}

static int read_marker(struct found_marker *found)
{
	char path[PATH_MAX];
	if (path_join(found->root, MARKER_NAME, path) < 0)
		return unreadable(found, -ENAMETOOLONG);
	int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	if (fd < 0)
		return errno == ELOOP ? damaged(found->error, "it is a symbolic link") : unreadable(found, -errno);
	int r = read_open_marker(fd, found);
	close(fd);
	return r;
}

/* `expected`: another host may just have made it, so its absence may be a stale cache. */
static int read_settled_marker(struct found_marker *found, bool expected)
{
	int64_t deadline = clock_now_ms() + SETTLE_MS;
	for (;;) {
		int r = read_marker(found);
		if (!(r == -ENODATA || (r == -ENOENT && expected)) || clock_now_ms() >= deadline)
			return r;
		poll(NULL, 0, RETRY_MS);
	}
}

static void start_at(struct found_marker *found, const char *directory)
{
	snprintf(found->root, sizeof found->root, "%s", strcmp(directory, "/") == 0 ? "" : directory);
}

int marker_find(const char *directory, const char *top, struct found_marker *ret_found)
{
	start_at(ret_found, directory);
	for (;;) {
		int r = read_settled_marker(ret_found, false);
		char *slash = strrchr(ret_found->root, '/');
		if (r != -ENOENT || !slash || strcmp(ret_found->root, top) == 0)
			return r;
		*slash = '\0';
	}
}

static char *format_marker(const struct marker *marker)
{
	char digits[SERVICE_ID_DIGITS + 1];
	snprintf(digits, sizeof digits, "%016" PRIx64, marker->service);
	json_t *object = json_pack("{s:i, s:s, s:s, s:s?}", "format", MARKER_FORMAT, "volume", marker->volume, "keys",
				   marker->path_keys ? "path" : "inode", "service", marker->service ? digits : NULL);
	char *text = json_dumps(object, 0);
	json_decref(object);
	return text;
}

static int write_new_file(const char *path, const char *line)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
	if (fd < 0)
		return -errno;
	int r = dprintf(fd, "%s\n", line) < 0 || fsync(fd) < 0 ? -errno : 0;
	if (close(fd) < 0 && r == 0)
		r = -errno;
	if (r < 0)
		unlink(path);
	return r;
}

/* Without this a power cut could lose the marker of a volume that other hosts still use. Not every backing can. */
static void sync_directory(const char *directory)
{
	int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd >= 0) {
		fsync(fd);
		close(fd);
	}
}

static int make_hidden_path(const char *directory, char ret_path[PATH_MAX])
{
	char name[32];
	snprintf(name, sizeof name, MARKER_NAME ".%08" PRIx32 "%08" PRIx32, randombytes_random(), randombytes_random());
	return path_join(directory, name, ret_path);
}

/* A link never replaces a name and never shows half a file. O_EXCL serves where there are no links. */
static int place_marker(const char *root, const char *line)
{
	char draft[PATH_MAX], path[PATH_MAX];
	if (make_hidden_path(root, draft) < 0 || path_join(root, MARKER_NAME, path) < 0)
		return -ENAMETOOLONG;
	int r = write_new_file(draft, line);
	if (r < 0)
		return r;
	r = link(draft, path) == 0 ? 0 : write_new_file(path, line);
	unlink(draft);
	return r;
}

int marker_restore(const char *directory, const struct marker *marker, struct found_marker *ret_found)
{
	start_at(ret_found, directory);
	char *line = format_marker(marker);
	int placed = line ? place_marker(ret_found->root, line) : -ENOMEM;
	free(line);
	sync_directory(directory);
	/* sshfs tells the loser of a race EPERM. */
	int r = read_settled_marker(ret_found, placed == 0 || placed == -EEXIST || placed == -EPERM);
	if (r != -ENOENT || placed == 0)
		return r;
	snprintf(ret_found->error, sizeof ret_found->error,
		 "cannot be created: %s; make the volume with `latchctl init`, on a host that can write there",
		 strerror(-placed));
	return placed;
}

int marker_create(const char *directory, bool path_keys, uint64_t service, struct found_marker *ret_found)
{
	struct marker marker = { .path_keys = path_keys, .service = service };
	unsigned char random[VOLUME_ID_DIGITS / 2];
	randombytes_buf(random, sizeof random);
	sodium_bin2hex(marker.volume, sizeof marker.volume, random, sizeof random);
	return marker_restore(directory, &marker, ret_found);
}

int marker_try_directory(const char *directory)
{
	char path[PATH_MAX];
	if (make_hidden_path(directory, path) < 0)
		return -ENAMETOOLONG;
	int r = write_new_file(path, "");
	if (r < 0)
		return r;
	return unlink(path) < 0 ? -errno : 0;
}

int marker_remove(const char *directory)
{
	char path[PATH_MAX];
	if (path_join(directory, MARKER_NAME, path) < 0)
		return -ENAMETOOLONG;
	return unlink(path) < 0 ? -errno : 0;
}

int marker_set_aside(const char *directory, char ret_path[PATH_MAX])
{
	char path[PATH_MAX];
	if (path_join(directory, MARKER_NAME, path) < 0 || make_hidden_path(directory, ret_path) < 0)
		return -ENAMETOOLONG;
	return rename(path, ret_path) < 0 ? -errno : 0;
}

int marker_put_back(const char *directory, const char *path)
{
	char marker_path[PATH_MAX];
	if (path_join(directory, MARKER_NAME, marker_path) < 0)
		return -ENAMETOOLONG;
	if (rename(path, marker_path) < 0)
		return -errno;
	sync_directory(directory);
	return 0;
}

bool marker_is_volume_id(const char *text)
{
	return is_hex(text, VOLUME_ID_DIGITS);
}

static bool search_at_depth(const char *directory, unsigned depth, unsigned *budget, char ret_root[PATH_MAX])
{
	char path[PATH_MAX];
	struct stat status;
	if (depth == 0) {
		snprintf(ret_root, PATH_MAX, "%s", directory);
		return path_join(directory, MARKER_NAME, path) == 0 && lstat(path, &status) == 0;
	}
	DIR *listing = opendir(directory);
	if (!listing)
		return false;
	bool found = false;
	for (const struct dirent *entry; !found && *budget && (entry = readdir(listing));) {
		--*budget;
		/* Snapshot directories, which show old copies of a marker, have names that start with a dot. */
		if (entry->d_name[0] == '.' || (entry->d_type != DT_DIR && entry->d_type != DT_UNKNOWN) ||
		    path_join(directory, entry->d_name, path) < 0)
			continue;
		found = lstat(path, &status) == 0 && S_ISDIR(status.st_mode) &&
			search_at_depth(path, depth - 1, budget, ret_root);
	}
	closedir(listing);
	return found;
}

bool marker_exists_below(const char *directory, char ret_root[PATH_MAX])
{
	unsigned budget = SEARCH_ENTRIES;
	for (unsigned depth = 1; depth <= SEARCH_DEPTH; depth++)
		if (search_at_depth(directory, depth, &budget, ret_root))
			return true;
	return false;
}
