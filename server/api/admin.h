/* The routes behind latchctl. Each answers its call at once, but for a drain. docs/wire.md lists them. */
#pragma once

#include "server/daemon.h"

void admin_status(struct daemon *daemon, struct call *call);
void admin_sessions(struct daemon *daemon, struct call *call);
void admin_locks(struct daemon *daemon, struct call *call);
void admin_ticket(struct daemon *daemon, struct call *call);

/* These change something, so each uses up a ticket. */
void admin_recall(struct daemon *daemon, struct call *call);
void admin_evict(struct daemon *daemon, struct call *call);
void admin_drain(struct daemon *daemon, struct call *call);

/* Answers the call that asked for a drain, if there is one. `failure` is NULL after a success. */
void admin_finish_drain(struct daemon *daemon, const char *failure);
