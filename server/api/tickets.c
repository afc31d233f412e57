#include "server/api/tickets.h"

#include "support/id.h"

uint64_t ticket_issue(struct tickets *tickets, int64_t now)
{
	unsigned place = tickets->next++ % TICKET_COUNT;
	tickets->issued[place].id = id_random();
	tickets->issued[place].expires_ms = now + TICKET_MS;
	return tickets->issued[place].id;
}

bool ticket_redeem(struct tickets *tickets, uint64_t id, int64_t now)
{
	for (unsigned place = 0; place < TICKET_COUNT; place++) {
		if (tickets->issued[place].id == id && now < tickets->issued[place].expires_ms) {
			tickets->issued[place].expires_ms = 0;
			return true;
		}
	}
	return false;
}
