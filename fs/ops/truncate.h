/* What each way to truncate a file has in common. Another host may have a coherent file's pages, and would write them
 * back past the new end. So the token is needed, even if nobody on this host has the file open. */
#pragma once

#include "fs/locks/token.h"

struct filesystem;

/* It may end after the reply, so it has a reference to the node:
 *
 *   SETATTR   is answered, and its thread is preempted
 *   unlink    removes the file, and the kernel sends FORGET
 *   SETATTR   ends the truncation
 */
struct truncation {
	struct filesystem *filesystem; /* NULL if there is nothing to end */
	struct node *node;
	struct token *token;
	struct token_use use;
};

/* Before change_begin_on. `fd` is any descriptor of the file. Returns as token_open and token_use_begin do.
 *
 * The kernel cuts its pages, dirty ones too, to the size in the reply to any SETATTR. So for a file that is open
 * here, the token is needed until the reply even unless it `sets_size`. */
int truncation_begin(struct truncation *truncation, fuse_req_t request, struct node *node, int fd, bool sets_size);
/* The backing's call has succeeded. */
void truncation_note_size(struct truncation *truncation, off_t size);
void truncation_end(struct truncation *truncation);
/* Declares one that ends with its scope. */
#define AUTO_TRUNCATION(name) __attribute__((cleanup(truncation_end))) struct truncation name = { 0 }
