/* Programs that keep a futex or a process id in a shared mapping. No token can carry those between hosts, so such a
 * program is recognised and kept to one host at a time. The option `onehost` does that for files with known names. */
#pragma once

#include "fs/locks/locks.h"

/* Those that return a number may wait for another host, and give 0 or the error for the request. */

/* Berkeley DB takes no lock, so one is taken for it. Call it last before the reply to an open. */
int onehost_after_open(struct locks *locks, fuse_req_t request, struct handle *handle, bool is_created);
/* Before an fcntl lock or unlock is submitted. It may take another lock first. */
int onehost_before_call(struct locks *locks, fuse_req_t request, struct handle *handle, const struct lock_call *call);

/* After any lock call. It does not block. */
void onehost_note_result(struct handle *handle, const struct lock_call *call, int result);

/* For lock_client_hooks.onehost. */
void onehost_explain(struct locks *locks, const char *key, const char *host);
