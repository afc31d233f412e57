/* Telling the kernel what a name leads to. */
#pragma once

#include "fs/tree/node.h"

/* The marker and its temporary files. */
bool entry_is_hidden(struct filesystem *filesystem, struct node *parent, const char *name);

/* Call it before the backing is asked. */
struct finding entry_begin(struct filesystem *filesystem, struct node *parent, const char *name);

/* Records a finding whose attributes are filled in, with one reference for the kernel. `asker` is the thread of a
 * LOOKUP, and -1 for a request during which the kernel has the directory locked. Returns what node_link does. */
int entry_record(struct filesystem *filesystem, const struct finding *finding, pid_t asker,
		 struct fuse_entry_param *ret_entry);
/* Takes the reference back if the kernel does not get the reply. */
void entry_reply(fuse_req_t request, const struct fuse_entry_param *entry);

/* SFTP has no error for "exists", so sshfs reports EPERM to the loser of a race for a name, which may be free again
 * by now. Returns the true error, or -EAGAIN for another try. `tries` starts at 0. */
int entry_explain_refusal(fuse_req_t request, int directory_fd, const char *name, int error, unsigned *tries);
