#include "tests/sim/markers.h"

#include "tests/sim/ledger.h"

#include <inttypes.h>

enum { FIRST_INODE = 2 };

static struct markers {
	bool is_rewritten;
	uint64_t inode;
	uint64_t checks;
} markers;

struct check {
	struct host *host;
	uint64_t number;
};

/* An old party refuses a host that sees a new number, which would leave its callers stuck. */
void markers_setup(void)
{
	markers = (struct markers){ .is_rewritten = !world.has_old_parties && chance(30), .inode = FIRST_INODE };
}

static bool any_host_is_joining(void)
{
	for (const struct host *host = hosts; host < hosts + host_count; host++) {
		if (!host->session)
			continue;
		struct session_report report;
		session_report(host->session, machine_clock(&host->machine), &report);
		if (report.phase == PHASE_CONNECTING)
			return true;
	}
	return false;
}

/* A joining host would learn the new number only from its timed check, which is not simulated. */
uint64_t markers_inode_at_mount(void)
{
	if (volume.by_path)
		return 0;
	if (markers.is_rewritten && !any_host_is_joining() && chance(50)) {
		markers.inode++;
		TRACE(NULL, "the marker is rewritten as inode %" PRIu64, markers.inode);
		for (struct host *host = hosts; host < hosts + host_count; host++)
			if (host->session)
				markers_start_check(host);
	}
	return markers.inode;
}

static void end_check(void *context)
{
	const struct check *check = context;
	struct host *host = check->host;
	struct marker_look marker = { MARKER_IS_PRESENT, markers.inode };
	TRACE(&host->machine, "sees the marker as inode %" PRIu64, marker.inode);
	session_marker_checked(host->session, check->number, marker, machine_clock(&host->machine));
	/* In a storm there may have been no memory for the answer, and a real mount's timer then gives it. */
	if (world.weather == WEATHER_STORM && !world.healed)
		world_schedule(&host->machine, MS(1000), end_check, context);
}

uint64_t markers_start_check(void *context)
{
	struct host *host = context;
	struct check *check = world_copy(&(struct check){ host, ++markers.checks }, sizeof *check);
	world_schedule(&host->machine, random_scale(10, MS(50)), end_check, check);
	return check->number;
}

void markers_check_reply(const struct server *server, const struct reply *reply)
{
	CHECK(!server->is_old || (!reply->roll_call && !reply->numbering), "an old server holds a roll call");
	CHECK(reply->witness_count == 0, "a marker that is in place was reported missing");
}
