/* Has a holder's change to a directory wait for the fence outside the directory's lock.
 *
 *   mkdir   takes the directory's i_rwsem, sends MKDIR, and would wait in the fence for a server
 *   ls      waits for the i_rwsem
 *
 * So the request is sent back with ESTALE. The kernel lets go of the directory and walks the path again with
 * LOOKUP_REVAL, which asks about the directory before it locks it: with a LOOKUP if the path names it, and with a
 * GETATTR if the kernel checks permissions. The holder waits in that request.
 *
 * The kernel starts again only once, and a second ESTALE would reach the program. So a thread that may be on its second
 * try is never sent back, and waits with the directory locked. So does one whose walk asked nothing.
 */
#pragma once

#include "fs/tree/node.h"

struct detours {
	atomic_uint count;	  /* changed under the mutex */
	pthread_mutex_t mutex;	  /* guards the rest; no other lock is taken under it */
	struct detour *by_thread; /* oldest first */
	int64_t blind_until_ms;	  /* an ESTALE could not be recorded */
};

void detours_init(struct detours *detours);
void detours_free(struct detours *detours);

/* Before every reply of ESTALE. */
void detour_note_estale(fuse_req_t request);

/* First thing in a request during which the kernel has `directory` locked for a change. Returns 0 to go on, or -ESTALE
 * to reply with. */
int detour_offer(fuse_req_t request, struct node *directory);

/* In a LOOKUP of `name` in the node or, with NULL, in a GETATTR of it. Returns 0, or -EINTR after a fatal signal. */
int detour_wait(fuse_req_t request, struct node *node, const char *name);
/* Whether the kernel must not cache the node's attributes, so that it asks for them. */
bool detour_needs_getattr(fuse_req_t request, const struct node *node);
