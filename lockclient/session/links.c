/* Which servers there are. A needless link costs a few requests, but retiring a live one loses its streams and so the
 * session. So links are added on any hint, and retired only on proof. */
#include "lockclient/session/links.h"

#include "lockclient/session/internal.h"

#include <stdio.h>
#include <stdlib.h>

unsigned session_link_count(const struct session *session)
{
	return session->link_count;
}

struct link *link_after(const struct session *session, const struct link *link)
{
	for (unsigned index = link ? link->index + 1 : 1; index < session->link_count; index++)
		if (session->links[index]->server)
			return session->links[index];
	return NULL;
}

struct link *link_make(struct session *session, unsigned index)
{
	struct link *link = calloc(1, sizeof *link);
	if (!link)
		return NULL;
	link->index = index;
	TAILQ_INIT(&link->ops);
	session->links[index] = link;
	session->link_count = index + 1;
	return link;
}

/* No call waits on it any more. */
void link_reset_stream(struct session *session, struct link *link)
{
	ops_truncate(session, link, 0);
	closing_forget_link(session, link);
	link->stream = (struct stream_state){ 0 };
	link->in_touch = false;
}

void link_retire(struct session *session, struct link *link)
{
	link->server = 0;
	slots_withdraw(session, link, ALL_SLOTS);
	probe_link_done(session, link);
	link_reset_stream(session, link);
}

static struct link *link_to(const struct session *session, uint64_t server)
{
	FOR_EACH_LINK(link, session)
		if (link->server == server)
			return link;
	return NULL;
}

static struct link *spare_link(struct session *session)
{
	for (unsigned index = 1; index < session->link_count; index++) {
		struct link *link = session->links[index];
		if (!link->server && !link->lanes[LANE_OPS].in_flight && !link->lanes[LANE_PARK].in_flight)
			return link;
	}
	return session->link_count < LINK_COUNT ? link_make(session, session->link_count) : NULL;
}

static struct link *add_link(struct session *session, const struct reply *reply, uint64_t server, const char *address)
{
	struct link *link = link_to(session, server);
	if (!link && (link = spare_link(session))) {
		/* Its first request shows the server the highest epoch that this mount has seen. */
		*link = (struct link){ .index = link->index, .server = server, .epoch = session->epoch };
		TAILQ_INIT(&link->ops);
	}
	if (!link)
		return NULL;
	(void)snprintf(link->address, sizeof link->address, "%s", address);
	if (link->listed_epoch < reply->epoch)
		link->listed_epoch = reply->epoch;
	if (server == reply->server)
		link->clock = reply->clock;
	return link;
}

static void retire_omitted(struct session *session, const struct reply *reply)
{
	FOR_EACH_LINK(link, session) {
		size_t i = 0;
		while (i < reply->member_count && reply->members[i].server != link->server)
			i++;
		if (i == reply->member_count && link->listed_epoch < reply->epoch && link->server != reply->server)
			link_retire(session, link);
	}
}

/* A server sends its list only to a link that shows another epoch. */
static void ask_for_list_again(struct session *session)
{
	FOR_EACH_LINK(link, session)
		link->epoch = 0;
}

/* An older list is trusted only about its sender, which may be continuing a service whose state was lost. */
bool links_learn(struct session *session, const struct ticket *ticket, const struct reply *reply)
{
	if (!reply->member_count)
		return true;
	bool is_current = reply->epoch >= session->epoch, complete = true;
	if (is_current) {
		session->epoch = reply->epoch;
		retire_omitted(session, reply);
	}
	for (size_t i = 0; i < reply->member_count; i++) {
		const struct member *member = &reply->members[i];
		const char *address = member->address && *member->address ? member->address : ticket->address;
		if (member->server && (is_current || member->server == reply->server))
			complete &= add_link(session, reply, member->server, address) != NULL;
	}
	if (is_current && !complete)
		ask_for_list_again(session);
	return complete;
}

size_t session_list_links(const struct session *session, struct link_address ret_links[LIMIT_MEMBERS])
{
	size_t count = 0;
	FOR_EACH_LINK(link, session) {
		ret_links[count].server = link->server;
		memcpy(ret_links[count].address, link->address, sizeof link->address);
		count++;
	}
	return count;
}

void session_move_link(struct session *session, const struct link_address *to)
{
	struct link *link = link_to(session, to->server);
	if (link)
		memcpy(link->address, to->address, sizeof link->address);
}

void session_retry_now(struct session *session)
{
	for (unsigned index = 0; index < session->link_count; index++) {
		struct link *link = session->links[index];
		link->refused_pause_ms = 0;
		for (enum lane lane = 0; lane < LANE_COUNT; lane++)
			if (link->lanes[lane].failed)
				link->lanes[lane].not_before_ms = 0;
	}
}
