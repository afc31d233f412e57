/* Telling the kernel what a name leads to. */
#pragma once

#include "fs/ops/request.h"

/* The marker and its temporary files. */
bool entry_is_hidden(struct filesystem *filesystem, struct node *parent, const char *name);

/* Call it before the backing is asked. */
struct finding entry_begin(struct filesystem *filesystem, struct node *parent, const char *name);
/* The same for a name that is being made. Nothing can overtake it, as the kernel has the directory locked. */
struct finding entry_begin_creation(struct filesystem *filesystem, struct node *parent, const char *name);

/* Asks the backing as the caller. `ret_fd` may be NULL. Otherwise it gets an O_PATH descriptor of the file if one was
 * needed, and is left negative if not. Returns 0 or -errno. */
int entry_look_up(fuse_req_t request, int directory_fd, const char *name, struct attributes *ret_attributes,
		  int *ret_fd);
/* Records a finding whose attributes are filled in, with one reference for the kernel. Returns what node_link does. */
int entry_record(fuse_req_t request, struct finding *finding, struct fuse_entry_param *ret_entry);
/* After that, with the descriptor from entry_look_up: keeps what later requests on a directory need. */
void entry_prepare_use(fuse_req_t request, const struct finding *finding, struct node *node, int directory_fd, int fd);
/* Reads the attributes of a name that the request has just made, and records it. Returns 0 or -errno. */
int entry_record_made(fuse_req_t request, int directory_fd, struct finding *finding,
		      struct fuse_entry_param *ret_entry);
/* Takes the reference back if the kernel does not get the reply. */
void entry_reply(fuse_req_t request, const struct fuse_entry_param *entry);

/* For a request that makes, moves or removes the name. Returns 0 or -errno; either way, call backing_fd_done. */
int entry_resolve_parent(fuse_req_t request, struct node *parent, const char *name, struct backing_fd *ret_directory);

/* Before another try to create a name. Returns 0, or -ESTALE if it is the directory that has gone. */
int entry_prepare_retry(fuse_req_t request, struct node *parent, int directory_fd, const char *name);
/* SFTP has no error for "exists", so sshfs reports EPERM to the loser of a race for a name, which may be free again
 * by now. Returns the true error, or -EAGAIN for another try. `tries` starts at 0. */
int entry_explain_refusal(fuse_req_t request, int directory_fd, const char *name, int error, unsigned *tries);
