/* Has a service's live mounts look at their markers afresh, and collects what they find. It needs no session. */
#pragma once

#include "core/bounds.h"
#include "core/message.h"
#include "lockclient/http/transport.h"

struct roll_call_setup {
	const char *const *servers; /* the first that answers leads to the rest */
	size_t server_count;
	const struct transport_config *transport;
	int64_t timeout_ms; /* for each request */
	const char *volume; /* ask only its mounts, and name them whatever they find; or NULL */
};

/* As struct witness, with its own text. */
struct testimony {
	char host[LIMIT_LABEL_BYTES + 1], mountpoint[LIMIT_LABEL_BYTES + 1], volume[LIMIT_LABEL_BYTES + 1];
	bool path_keys;
	struct marker_look marker;
};

struct roll_call {
	uint64_t service;
	bool held;     /* false if the servers are from before roll calls */
	bool complete; /* it was held, and no mount that could be asked has failed to answer */
	size_t count;
	struct testimony testimonies[LIMIT_WITNESSES]; /* one for each volume and marker state */
};

/* Blocks until every mount has answered, but for at most a lease. Till then a server may quote an old answer.
 * Returns 0, or -errno as transport_post does, with one line in `error`. */
int roll_call_hold(const struct roll_call_setup *setup, struct roll_call *ret_call, char error[ERROR_BYTES]);

/* The first with that state, or NULL. */
const struct testimony *roll_call_find(const struct roll_call *call, enum marker_state state);
/* The first whose marker is gone or changed, or NULL. */
const struct testimony *roll_call_find_bad(const struct roll_call *call);

/* Judges a roll call of every volume. Returns 0, or -EBUSY with the host and the cure in `error`. */
int roll_call_allow_new_volume(const struct roll_call *call, const char *directory, char error[ERROR_BYTES]);
