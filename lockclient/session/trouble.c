/* Why a lock call would now fail or wait for a server, for health checks. It looks at every slot, held or not. */
#include "lockclient/session/internal.h"

#include <stdio.h>

static void blame(struct session_report *report, const struct link *link, const char *what)
{
	(void)snprintf(report->lock_error, sizeof report->lock_error, "the lock server at %s %s", link->address, what);
}

static void blame_silence(struct session_report *report, const struct link *link)
{
	blame(report, link, "has not answered");
	report->failing_link = link->index;
}

static void describe_missing_owner(const struct session *session, struct session_report *report)
{
	FOR_EACH_LINK(link, session) {
		if (!link->in_touch) {
			blame_silence(report, link);
			return;
		}
	}
	if (link_after(session, NULL)) {
		(void)snprintf(report->lock_error, sizeof report->lock_error,
			       "no lock server has taken over some of the files yet");
		return;
	}
	(void)snprintf(report->lock_error, sizeof report->lock_error, "no lock server has answered yet");
	report->failing_link = 0;
}

static void describe_slot(const struct session *session, const struct slot *slot, int64_t now,
			  struct session_report *report)
{
	if (!slot->link)
		describe_missing_owner(session, report);
	else if (!slot->link->in_touch || now >= slot->lease.doubt_ms)
		blame_silence(report, slot->link);
	else if (slot->link->recovering)
		blame(report, slot->link, "is not ready: it waits for the mounts to hand in their locks");
}

void trouble_describe(const struct session *session, int64_t now, struct session_report *report)
{
	report->lock_error[0] = '\0';
	report->failing_link = LINK_COUNT;
	if (session->closing) {
		(void)snprintf(report->lock_error, sizeof report->lock_error, "the mount is stopping");
		return;
	}
	if (session->is_displaced) {
		(void)snprintf(report->lock_error, sizeof report->lock_error,
			       "another volume's marker has taken the place of this one's");
		return;
	}
	if (session->config->local)
		return;
	for (unsigned slot = 0; slot < SLOT_COUNT && !report->lock_error[0]; slot++)
		describe_slot(session, &session->slots[slot], now, report);
}
