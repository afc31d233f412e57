#include "server/ctl/doctor/trials.h"

#include "server/ctl/doctor/scratch.h"
#include "server/ctl/doctor/turns.h"
#include "support/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PATIENCE_MS = 2000, RETRY_MS = 20 };

struct wording {
	const char *check, *works, *wrong, *consequence;
	enum finding failure;
};

static void report_trial(struct report *report, const struct wording *wording, int r)
{
	if (r == 0)
		report_finding(report, wording->check, FINDING_OK, "%s", wording->works);
	else
		report_finding(report, wording->check, wording->failure, "%s, so %s",
			       r == WRONG ? wording->wrong : strerror(-r), wording->consequence);
}

static int expect_exists(int r)
{
	return r == -EEXIST ? 0 : r == 0 ? WRONG : r;
}

static int try_exclusive(int winner, int loser)
{
	int r = scratch_write(winner, "exclusive", O_EXCL, "first");
	return r < 0 ? r : expect_exists(scratch_write(loser, "exclusive", O_EXCL, "second"));
}

static int try_link(int directory)
{
	int r = scratch_write(directory, "original", 0, "linked");
	if (r < 0)
		return r;
	if (linkat(directory, "original", directory, "link", 0) < 0)
		return -errno;
	r = expect_exists(linkat(directory, "original", directory, "link", 0) < 0 ? -errno : 0);
	return r < 0 ? r : scratch_expect(directory, "link", "linked");
}

static int try_rename(int directory)
{
	int r = scratch_write(directory, "replaced", 0, "old");
	if (r == 0)
		r = scratch_replace(directory, "replaced", "newer");
	return r < 0 ? r : scratch_expect(directory, "replaced", "newer");
}

static const struct wording exclusive_wording = {
	"O_EXCL",	"only one creator of a name wins", "a name was created twice", "lock files do not exclude",
	FINDING_FAILED,
};
static const struct wording link_wording = {
	"link",
	"hard links work",
	"a link was not what it should be",
	"programs that lock with link(2) will fail",
	FINDING_WARNING,
};
static const struct wording rename_wording = {
	"rename",	"a rename replaces its target", "a rename left the old file", "files cannot be replaced safely",
	FINDING_FAILED,
};

static bool begin(struct report *report, struct scratch *scratch, int parent, enum finding failure)
{
	int r = scratch_create(scratch, parent);
	if (r < 0)
		report_finding(report, "write", failure,
			       "%s, so nothing was tried; run this as a user who can write there", strerror(-r));
	return r == 0;
}

static void end(struct report *report, struct scratch *scratch)
{
	int r = scratch_remove(scratch);
	if (r < 0)
		report_finding(report, "write", FINDING_WARNING, "%s is left behind (%s); remove it", scratch->name,
			       strerror(-r));
}

typedef int locker(int fd, bool take);

/* An OFD lock belongs to its descriptor, so one process can play both hosts. */
static int set_range(int fd, bool take)
{
	struct flock range = { .l_type = take ? F_WRLCK : F_UNLCK };
	return fcntl(fd, F_OFD_SETLK, &range) == 0 ? 0 : errno == EACCES ? -EAGAIN : -errno;
}

static int set_flock(int fd, bool take)
{
	return flock(fd, take ? LOCK_EX | LOCK_NB : LOCK_UN) < 0 ? -errno : 0;
}

static int try_exclusion(locker *set, const struct side *holder, const struct side *rival)
{
	int r = set(holder->locked, true);
	if (r < 0)
		return r;
	int contested = set(rival->locked, true);
	r = set(holder->locked, false);
	if (r == 0)
		r = contested == -EAGAIN ? set(rival->locked, true) : contested == 0 ? WRONG : contested;
	int released = set(rival->locked, false);
	return r < 0 ? r : released;
}

static int try_exclusion_both_ways(locker *set, const struct side sides[2])
{
	int r = try_exclusion(set, &sides[0], &sides[1]);
	return r < 0 ? r : try_exclusion(set, &sides[1], &sides[0]);
}

static int try_turns(turn *take_turn, const struct side sides[2])
{
	int r = 0;
	for (int round = 0; r == 0 && round < ROUNDS; round++) {
		const struct side *side = &sides[round % 2];
		r = set_range(side->locked, true);
		if (r < 0)
			break;
		int outcome = take_turn(side, round);
		r = set_range(side->locked, false);
		r = outcome < 0 ? outcome : r;
	}
	return r;
}

/* Programs that exclude each other with a lock file take no lock that a mount could see. */
static int try_replacing(const struct side sides[2])
{
	int r = try_turns(replace_turn, sides);
	for (int round = ROUNDS; r == 0 && round < 2 * ROUNDS; round++)
		r = replace_turn(&sides[round % 2], round);
	return r;
}

static const struct wording case_wording = {
	"case",
	"names ignore case, and two spellings of one share their locks",
	"two spellings of one name got the same lock",
	"programs must agree on how they spell it",
	FINDING_FAILED,
};

/* It reports nothing where two spellings are two files. */
static void try_spellings(struct report *report, int first, int second)
{
	struct side sides[] = { { .locked = -1 }, { .locked = -1 } };
	sides[0].locked = openat(first, "Spelling", O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (sides[0].locked < 0) {
		report_trial(report, &case_wording, -errno);
		return;
	}
	sides[1].locked = openat(second, "sPELLING", O_RDWR | O_NOFOLLOW | O_CLOEXEC);
	if (sides[1].locked >= 0) {
		report_trial(report, &case_wording, try_exclusion_both_ways(set_range, sides));
		close(sides[1].locked);
	} else if (errno != ENOENT) {
		report_trial(report, &case_wording, -errno);
	}
	close(sides[0].locked);
}

void try_names(struct report *report, int directory)
{
	struct scratch scratch;
	if (!begin(report, &scratch, directory, FINDING_WARNING))
		return;
	report_trial(report, &exclusive_wording, try_exclusive(scratch.fd, scratch.fd));
	report_trial(report, &link_wording, try_link(scratch.fd));
	report_trial(report, &rename_wording, try_rename(scratch.fd));
	try_spellings(report, scratch.fd, scratch.fd);
	end(report, &scratch);
}

static const struct wording range_wording = {
	"fcntl",
	"a lock on either mount keeps the other out",
	"both mounts got the same lock",
	"programs that use fcntl locks are not safe",
	FINDING_FAILED,
};
static const struct wording flock_wording = {
	"flock",
	"a lock on either mount keeps the other out",
	"both mounts got the same lock",
	"programs that use flock are not safe",
	FINDING_FAILED,
};
static const struct wording data_wording = {
	"data",
	"the next holder sees new contents and sizes, in files that were open already",
	"a holder read old contents or an old size",
	"updates can be lost",
	FINDING_FAILED,
};
static const struct wording names_wording = {
	"names",
	"the next holder sees files that were created, replaced and removed",
	"a holder saw a name as it used to be",
	"journals and lock files can be missed",
	FINDING_FAILED,
};
static const struct wording shrink_wording = {
	"shrink",
	"the next holder appends at the end of a file that was truncated",
	"a holder missed that a file had shrunk",
	"logs get holes and lose lines",
	FINDING_FAILED,
};
static const struct wording replace_wording = {
	"replace",
	"a file that was replaced by rename is read anew, with or without a lock",
	"a file was read after it had been replaced",
	"updates can be lost",
	FINDING_FAILED,
};

static int open_side(struct side *side)
{
	side->locked = openat(side->directory, "locked", O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (side->locked >= 0)
		side->other = openat(side->directory, "other", O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (side->other >= 0)
		side->log = openat(side->directory, "log", O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
	return side->log < 0 ? -errno : 0;
}

static void close_side(const struct side *side)
{
	if (side->locked >= 0)
		close(side->locked);
	if (side->other >= 0)
		close(side->other);
	if (side->log >= 0)
		close(side->log);
}

static void try_sides(struct report *report, int first, int second)
{
	struct side sides[] = { { first, -1, -1, -1 }, { second, -1, -1, -1 } };
	int r = open_side(&sides[0]);
	if (r == 0)
		r = open_side(&sides[1]);
	if (r == 0) {
		report_trial(report, &range_wording, try_exclusion_both_ways(set_range, sides));
		report_trial(report, &flock_wording, try_exclusion_both_ways(set_flock, sides));
		report_trial(report, &data_wording, try_turns(data_turn, sides));
		report_trial(report, &names_wording, try_turns(names_turn, sides));
		report_trial(report, &shrink_wording, try_turns(shrink_turn, sides));
		report_trial(report, &replace_wording, try_replacing(sides));
		report_trial(report, &exclusive_wording, try_exclusive(first, second));
		try_spellings(report, first, second);
	} else {
		report_finding(report, "write", FINDING_FAILED, "cannot open a file through both: %s", strerror(-r));
	}
	close_side(&sides[0]);
	close_side(&sides[1]);
}

/* No lock is held yet, so a cache may hide the new directory for a moment. */
static int await_directory(int parent, const char *name)
{
	int64_t deadline = clock_now_ms() + PATIENCE_MS;
	for (;;) {
		int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
		if (fd >= 0 || errno != ENOENT || clock_now_ms() >= deadline)
			return fd < 0 ? -errno : fd;
		poll(NULL, 0, RETRY_MS);
	}
}

void try_pair(struct report *report, int first, int second)
{
	struct scratch scratch;
	if (!begin(report, &scratch, first, FINDING_FAILED))
		return;
	int twin = await_directory(second, scratch.name);
	if (twin >= 0) {
		try_sides(report, scratch.fd, twin);
		close(twin);
	} else {
		report_finding(report, "shared", FINDING_FAILED,
			       "what is made in the first does not show in the second (%s); name the same directory "
			       "through two mounts",
			       strerror(-twin));
	}
	end(report, &scratch);
}
