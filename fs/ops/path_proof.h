/* An SFTP server follows symbolic links, and a kept directory may have become one:
 *
 *   host A   looks d up, and keeps it
 *   host B   replaces d with a link to e, and locks e/f
 *   host A   opens d/f, which the server takes for e/f, and would lock it under the key d/f
 *
 * So the directories above an open file are asked for again before its first lock. */
#pragma once

#include "fs/ops/request.h"

/* It waits for the backing as long as the lock call would wait. Returns 0, -EINTR, or -ENOLCK if the file's key may be
 * wrong. */
int path_proof_require(fuse_req_t request, struct handle *handle, bool is_blocking);
