/* The routes behind latchctl, and those that a mount uses outside its session. Each answers its call at once, but for a
 * drain. docs/wire.md lists them. */
#pragma once

#include "server/api/api.h"

void admin_status(struct api *api, struct call *call);
void admin_sessions(struct api *api, struct call *call);
void admin_locks(struct api *api, struct call *call);
void admin_describe(struct api *api, struct call *call);
void admin_fencing_token(struct api *api, struct call *call);
void admin_ticket(struct api *api, struct call *call);

/* These change something, so each uses up a ticket. */
void admin_recall(struct api *api, struct call *call);
void admin_evict(struct api *api, struct call *call);
void admin_drain(struct api *api, struct call *call);
