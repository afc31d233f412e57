/* Linux's SMB client. It needs cache=none: otherwise it never lets a file shrink that is open for writing here. */
#include "fs/backing/descriptor.h"
#include "fs/backing/file_end.h"
#include "fs/backing/kinds.h"
#include "support/listing.h"
#include "support/syscall.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

enum { CLOSING_TRIES = 16, CLOSING_PAUSE_MS = 10 };

/* The client remembers a missing name for a second, whatever actimeo says. */
static int stat_even_if_new(const struct policy *policy, int fd, const char *name, struct attributes *ret_attributes)
{
	int r = stat_at_server(policy, fd, name, ret_attributes);
	if (r != -ENOENT)
		return r;
	r = look_up_at_server(fd, name);
	if (r < 0)
		return r;
	return stat_at_server(policy, fd, name, ret_attributes);
}

static int stat_unless_removed(const struct policy *policy, int fd, const char *name, struct attributes *ret_attributes)
{
	if (!*name)
		return stat_at_server(policy, fd, name, ret_attributes);
	int r = stat_even_if_new(policy, fd, name, ret_attributes);
	if (r < 0)
		return r;
	return is_removed_but_named(policy, ret_attributes) ? -ENOENT : 0;
}

/* Turns the case of one ASCII letter. Returns false if there is none. */
static bool respell(const char *name, char ret_other[NAME_MAX + 1])
{
	size_t length = strlen(name);
	if (length > NAME_MAX)
		return false;
	memcpy(ret_other, name, length + 1);
	for (char *letter = ret_other; *letter; letter++) {
		int lower = *letter | ('a' - 'A');
		if (lower >= 'a' && lower <= 'z') {
			*letter ^= 'a' - 'A';
			return true;
		}
	}
	return false;
}

/* Without serverino, which the client may turn off by itself, each spelling has a number of its own. */
static bool is_same_file(const struct attributes *a, const struct attributes *b)
{
	return a->stat.st_ino == b->stat.st_ino || !attributes_differ(&a->stat, &b->stat);
}

/* The client serves a stat or an open of a path from any handle that it already has by that path, and Samba lets a
 * file be replaced that another client has open:
 *
 *   here     open("f"), and keeps it open
 *   there    rename("new", "f")
 *   here     stat("f") and open("f") get the old file
 *
 * Another spelling matches no handle, and so shows what the server has. No open could reach that file, so its name is
 * refused until the old one is closed. That may be a matter of a RELEASE on its way. */
static int stat_unless_shadowed(const struct policy *policy, int fd, const char *name,
				struct attributes *ret_attributes)
{
	char other[NAME_MAX + 1];
	if (!respell(name, other))
		return stat_unless_removed(policy, fd, name, ret_attributes);
	for (int tries = 0; tries < CLOSING_TRIES; tries++) {
		int r = stat_unless_removed(policy, fd, name, ret_attributes);
		if (r < 0 || !S_ISREG(ret_attributes->stat.st_mode))
			return r;
		struct attributes served;
		r = stat_unless_removed(policy, fd, other, &served);
		if (r == -ENOENT && listing_has_name(fd, name) > 0)
			return 0; /* case counts in this directory */
		if (r < 0 || is_same_file(&served, ret_attributes))
			return r;
		if (listing_has_name(fd, other) > 0 && listing_has_name(fd, name) > 0)
			return 0; /* the server has two files */
		poll(NULL, 0, CLOSING_PAUSE_MS);
	}
	return -EBUSY;
}

/* For a mount without cache=none, whose size may be from before another host's truncate. */
static ssize_t write_at_true_end(const struct policy *policy, int fd, const char *data, size_t size, off_t *ret_offset)
{
	int r = policy->size(policy, fd, ret_offset);
	if (r < 0)
		return r;
	int reader = or_errno(open(descriptor_path(fd).text, O_RDONLY | O_DIRECT | O_CLOEXEC));
	if (reader >= 0) {
		r = file_end_find(reader, *ret_offset, ret_offset);
		close(reader);
	} else if (reader != -EACCES && reader != -ENOENT) {
		r = reader;
	}
	if (r < 0)
		return r;
	return or_errno(pwrite(fd, data, size, *ret_offset));
}

struct policy cifs_policy(const struct backing *backing)
{
	struct policy policy = generic_policy();
	policy.keeps_removed_names = true;
	policy.hides_holes = true; /* the client gives EIO for a file with several */
	policy.kept_open_flags = O_SYNC;
	policy.added_open_flags = O_DIRECT;
	policy.stat = backing->ignores_case ? stat_unless_shadowed : stat_unless_removed;
	policy.refresh_name = refresh_no_name;
	policy.refresh_file = refresh_attributes;
	policy.publish = NULL;
	policy.append = backing_has_option(backing, "cache=none") ? write_at_end : write_at_true_end;
	policy.copy = NULL;
	return policy;
}
