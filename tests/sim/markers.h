/* The volume's marker: it is rewritten now and then, and the hosts look at it when a roll call asks them to. */
#pragma once

#include "tests/sim/hosts.h"

void markers_setup(void);
/* What a host that mounts now finds. The marker may have been rewritten just before. */
uint64_t markers_inode_at_mount(void);
/* The session's `check_marker` hook. */
uint64_t markers_start_check(void *host);
/* Call with each reply that a server makes. */
void markers_check_reply(const struct server *server, const struct reply *reply);
