#include "fs/fuse/ending.h"

#include "fs/locks/census.h"
#include "support/clock.h"
#include "support/log.h"

#include <stdio.h>
#include <unistd.h>

enum {
	POLL_US = 20 * 1000,
	STAYING_POLL_US = 100 * 1000,
	CLOSING_GRACE_MS = 200, /* the kernel reports a last close late */
	DYING_GRACE_MS = 2000,
};

static void log_staying(const struct mount *mount, struct census census)
{
	log_warning("%s has been detached, but programs such as pid %d hold locks through it; the daemon keeps those "
		    "locks, and ends when the programs do",
		    mount->connection.mountpoint, census.pid);
}

void ending_serve_holders(struct mount *mount)
{
	const struct connection *connection = &mount->connection;
	if (mount->filesystem.config->onlost == ONLOST_KILL)
		return;
	for (bool first = true; !workers_stop_is_wanted(&mount->workers); first = false) {
		struct census census = census_take(mount->filesystem.locks);
		if (census.holders == 0 || connection_is_attached(connection))
			return;
		if (first)
			log_staying(mount, census);
		usleep(STAYING_POLL_US);
	}
}

/* Returns what is left after the wait. */
static struct census await_closes(struct mount *mount, int64_t patience_ms)
{
	int64_t deadline = clock_awake_ms() + patience_ms;
	for (;;) {
		struct census census = census_take(mount->filesystem.locks);
		bool can_change = connection_is_alive(&mount->connection) && clock_awake_ms() < deadline;
		if (census.holders + census.lost == 0 || !can_change)
			return census;
		usleep(POLL_US);
	}
}

/* An aborted connection reports no close, so the processes themselves are watched. */
static bool holders_would_go_unfenced(struct mount *mount)
{
	const struct connection *connection = &mount->connection;
	struct locks *locks = mount->filesystem.locks;
	if (connection_is_attached(connection) || connection_is_dropped(connection))
		return false;
	if (connection_is_alive(connection))
		return census_take(locks).holders > 0;
	return census_has_survivor(locks, connection->device);
}

/* A connection ends a moment before the mount is detached or dropped, and takes the last RELEASE with it:
 *
 *   close    queues the RELEASE
 *   umount   aborts the connection, which discards its queue
 *   umount   removes the connection's control files
 *
 * Until then, a program that has closed its file still looks like a holder. */
static bool await_drop(const struct connection *connection)
{
	int64_t deadline = clock_awake_ms() + CLOSING_GRACE_MS;
	while (!connection_is_dropped(connection)) {
		if (clock_awake_ms() >= deadline)
			return false;
		usleep(POLL_US);
	}
	return true;
}

void ending_settle_holders(struct mount *mount, atomic_ullong *progress)
{
	struct census census = census_take(mount->filesystem.locks);
	if (census.holders + census.lost == 0 ||
	    (!connection_is_alive(&mount->connection) && await_drop(&mount->connection))) {
		mount->has_holders = false;
		return;
	}
	bool kills = mount->filesystem.config->onlost == ONLOST_KILL;
	if (kills)
		census_kill(mount->filesystem.locks, "the mount is ending");
	census = await_closes(mount, kills ? DYING_GRACE_MS : CLOSING_GRACE_MS);
	mount->last_holder = census.pid;
	mount->has_holders = census.holders + census.lost > 0;

	for (bool first = true; census.holders > 0 && holders_would_go_unfenced(mount); first = false) {
		if (first)
			log_staying(mount, census);
		++*progress;
		usleep(STAYING_POLL_US);
	}
}

/* The order matters: a mount that is alive now still had its device number when the mount point was looked at. */
bool ending_may_unmount(struct mount *mount)
{
	const struct connection *connection = &mount->connection;
	if (!connection_is_attached(connection) || connection_is_dropped(connection))
		return false;
	const char *mountpoint = connection->mountpoint;
	if (mount->has_holders) {
		char who[sizeof "such as pid -2147483648"] = "that latchfs cannot see";
		if (mount->last_holder != 0)
			snprintf(who, sizeof who, "such as pid %d", (int)mount->last_holder);
		log_warning("%s stays mounted and dead, as programs %s had locks there and must not write on; once "
			    "they have ended, `umount '%s'` clears it",
			    mountpoint, who, mountpoint);
		return false;
	}
	bool is_alive = connection_is_alive(connection);
	if (is_alive && mount->filesystem.config->given_device) {
		log_info("%s stays mounted and dead until the program that mounted it unmounts it", mountpoint);
		return false;
	}
	return is_alive;
}
