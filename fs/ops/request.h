/* What most request handlers need. */
#pragma once

#include "fs/ops/filesystem.h"
#include "fs/tree/resolve.h"
#include "support/syscall.h"

enum { LARGEST_TRANSFER = 1024 * 1024 };

/* Each worker lends LARGEST_TRANSFER bytes, for the reply to its present request. */
void request_lend_scratch(char *scratch);
char *request_scratch(void);

/* What the kernel sent, if the worker's present request stands for another; see fs/fuse/translate.h. */
enum request_origin { ORIGIN_SAME, ORIGIN_TMPFILE, ORIGIN_STATX };
void request_set_origin(enum request_origin origin);
enum request_origin request_origin(void);

struct node *request_node(fuse_req_t request, fuse_ino_t ino);

/* Finds the node's file as the caller. A name that is gone gives -ESTALE, on which the kernel looks the path up again.
 * Returns 0 or -errno; either way, call backing_fd_done. */
int request_resolve(fuse_req_t request, struct node *node, struct backing_fd *ret_file);

/* Replies with 0 or -errno. */
void reply_status(fuse_req_t request, int result);
