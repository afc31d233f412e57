/* What the fence says of one request, now. It never waits; fence.c does that. */
#pragma once

#include "fs/locks/internal.h"

/* What a request is covered by. Each part may be absent. */
struct fence_subject {
	struct handle *handle;	       /* that it goes through */
	const struct lineage *lineage; /* of the process that asks for a change */
	struct node *mapped;	       /* whose pages are being written back */
	bool is_publish;	       /* the writes were made before the doubt began */
	bool covered_by_all;
};

enum verdict_kind {
	VERDICT_PASS,
	VERDICT_WAIT, /* a lock that covers it is in doubt, or is lost and may be about to be closed */
	VERDICT_LOST,
};

struct verdict {
	enum verdict_kind kind;
	int64_t again_ms; /* when to ask again, even if nothing has changed; or NEVER */
};

/* Whether nothing on the mount is in doubt or lost. It reads a clock and three atomics. */
bool verdict_all_is_well(struct locks *locks);

/* Hold no lock. Unless the subject is covered by all, other processes' locks add nothing to the cost. */
struct verdict verdict_for(struct locks *locks, const struct fence_subject *subject);
/* Takes the locks in doubt that cover the subject for lost. Hold no lock. */
void verdict_give_up(struct locks *locks, const struct fence_subject *subject, const char *cause);
