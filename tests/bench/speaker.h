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
/* Its two halves, for a caller that carries the request itself. The first returns a string to free. */
char *speaker_encode(struct speaker *speaker, const struct op *ops, size_t count, int64_t park_ms, size_t *ret_length);
void speaker_take_reply(struct speaker *speaker, size_t op_count, const char *body, size_t length);
