/* The routes behind latchctl. Each answers its call. docs/monitoring.md lists them. */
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
