/* The addresses that a session uses, for a change of its servers. */
#pragma once

#include "lockclient/session/session.h"

struct link_address {
	uint64_t server;
	char address[LIMIT_LABEL_BYTES + 1];
};

/* Returns how many servers the session has a link to. */
size_t session_list_links(const struct session *session, struct link_address ret_links[LIMIT_MEMBERS]);
/* Later requests to that server go to this address. Nothing else about the link changes, so no lock is at stake. */
void session_move_link(struct session *session, const struct link_address *to);
/* Ends the pauses that failures have earned, as the cause may be gone. */
void session_retry_now(struct session *session);
