/* The volume's marker: answering roll calls, taking a new inode number, and giving way to another volume. */
#include "lockclient/session/internal.h"

void marker_on_question(struct session *session, struct link *link, const struct event *event)
{
	if (!(link->stream.features & FEATURE_MARKERS))
		return;
	link->stream.marker_question = event->question;
	link->stream.marker_check = session->hooks.check_marker(session->hooks.context);
}

/* With no memory for the op, the next check answers. */
static void answer(struct link *link, uint64_t check, struct marker_look marker)
{
	struct stream_state *stream = &link->stream;
	if (!stream->marker_question || check < stream->marker_check)
		return;
	struct op op = { .kind = OP_MARKER, .question = stream->marker_question, .marker = marker };
	if (op_push(link, NULL, &op))
		stream->marker_question = 0;
}

/* Unasked, so that each server knows it before a host that joined elsewhere names it. With no memory, a server asks. */
static void announce(struct session *session, struct marker_look marker)
{
	struct op op = { .kind = OP_MARKER, .marker = marker };
	FOR_EACH_LINK(link, session)
		if (link->stream.features & FEATURE_MARKERS && !session->closing)
			(void)op_push(link, NULL, &op);
}

void session_marker_checked(struct session *session, uint64_t check, struct marker_look marker, int64_t now)
{
	session_enter(session, now);
	bool has_inode_keys = session->numbering != 0;
	if (has_inode_keys && marker.state == MARKER_IS_PRESENT && marker.inode != session->marker_seen) {
		session->marker_seen = marker.inode;
		announce(session, marker);
	}
	FOR_EACH_LINK(link, session)
		answer(link, check, marker);
	session_leave(session);
}

/* The other volume's hosts lock the same files under other keys, so no lock of this one keeps them out. */
void session_set_displaced(struct session *session, bool is_displaced, int64_t now)
{
	session_enter(session, now);
	if (is_displaced && !session->is_displaced && !session->closing)
		session_mark_lost(session, "another volume's marker has taken the place of this one's");
	session->is_displaced = is_displaced;
	session_leave(session);
}

/* Once a server has accepted the session, every other must hear the same number. */
void marker_on_reply(struct session *session, struct link *link, const struct reply *reply)
{
	link->roll_call = reply->roll_call;
	if (reply->numbering && session->numbering && !session->enrolled)
		session->numbering = reply->numbering;
}
