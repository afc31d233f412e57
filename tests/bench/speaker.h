/* The least of a mount that latchd will serve: one session that sends ops and counts its grants. Any fault ends the
 * program, so that no figure comes from a server that was refusing. */
#pragma once

#include "core/message.h"

struct speaker {
	const char *address;
	struct transport *transport;
	struct request request; /* what the next request carries, but for its ops */
	uint64_t grants;
	struct op claim; /* of the slots on offer */
};

void speaker_join(struct speaker *speaker, const char *address);
void speaker_leave(struct speaker *speaker);

/* One request. `park_ms` lets the server hold the reply while it has no event. */
void speaker_send(struct speaker *speaker, const struct op *ops, size_t count, int64_t park_ms);
