/* A ticket is good for one administrative change, on this process, for a short while. So a replay changes nothing. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { TICKET_COUNT = 256, TICKET_MS = 30000 };

/* Starts as all zero. A new ticket replaces the oldest. */
struct tickets {
	struct {
		uint64_t id;
		int64_t expires_ms;
	} issued[TICKET_COUNT];
	unsigned next;
};

uint64_t ticket_issue(struct tickets *tickets, int64_t now);
bool ticket_redeem(struct tickets *tickets, uint64_t id, int64_t now);
