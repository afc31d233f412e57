/* One session, and a server that answers what a test tells it to. */
#pragma once

#include "lockclient/session/session.h"

#define LOCKED_KEY "v:path:/d/x"

enum { LEASE_MS = 1000, TIMEOUT_MS = 500 };

extern struct script {
	struct session_config config;
	struct session *session;
	int64_t now;
	uint64_t identities, server, events;
	uint64_t server_features;
	bool is_stale; /* a grant needs a refresh */

	/* What the hooks have heard. */
	unsigned lost, publishes;
	uint64_t recalled_handle;
	struct event warning;
} script;

/* A new session in which owner 1 holds LOCKED_KEY. The test frees it. */
void start_with_a_lock(void);
void pass(int64_t ms);

struct request next_request(struct ticket *ret_ticket);
/* Answers the next request, as the script's current server. A grant is for the last op. */
void answer(enum reply_status status, struct event *event);
void meet_next_server(void);
void offer_slots(void);

/* A write lock on the whole file: held by owner 1, or as a call of owner 2. */
void take(const char *key, enum lock_class class);
struct lock_call call_on(const char *key, enum call_action action, enum lock_class class);
void submit(struct lock_call *call);
void assert_finished(const struct lock_call *call, int result);
