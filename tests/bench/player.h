/* Sends requests that were encoded beforehand, and keeps the replies to be checked afterwards. It works in one thread,
 * with a request in flight on each of several connections. A client that did the JSON meanwhile, or had a thread for
 * each connection, would spend more on a request than latchd does, and so would cap its rate. */
#pragma once

#include <stddef.h>

enum { PLAYER_CONNECTIONS = 8, PLAYER_REQUESTS = 4000, PLAYER_REPLY_BYTES = 512 };

struct recording {
	char *request;
	size_t request_length;
	char reply[PLAYER_REPLY_BYTES];
	size_t reply_length; /* 0 at first */
};

/* Each row goes down a connection of its own, in order. Any fault ends the program. */
void player_run(const char *address, struct recording rows[PLAYER_CONNECTIONS][PLAYER_REQUESTS]);
