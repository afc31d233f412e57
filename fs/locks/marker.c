#include "fs/locks/marker.h"

static enum marker_state marker_state_of(enum health_state state)
{
	switch (state) {
	case HEALTH_OK:
		return MARKER_IS_PRESENT;
	case MARKER_GONE:
		return MARKER_IS_GONE;
	case MARKER_CHANGED:
		return MARKER_IS_CHANGED;
	case BACKING_HUNG:
	case BACKING_FAILED:
		break;
	}
	return MARKER_IS_UNKNOWN;
}

static void on_report(void *context, const struct health_report *report)
{
	struct locks *locks = context;
	enum health_state state = report->marker_fault != HEALTH_OK ? report->marker_fault : report->state;
	struct marker_look marker = { .state = marker_state_of(state) };
	if (marker.state == MARKER_IS_PRESENT)
		marker.inode = report->marker_inode;
	lock_client_set_displaced(locks->client, report->is_displaced);
	lock_client_marker_checked(locks->client, report->check, marker);
}

void marker_report_checks(struct locks *locks)
{
	health_listen(locks->health, on_report, locks);
}

uint64_t marker_start_check(struct locks *locks)
{
	return health_request_check(locks->health);
}
