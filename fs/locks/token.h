/* The token of a coherent file, as its requests see it. One host at a time has it, and only that host's kernel has the
 * file's pages. docs/architecture.md gives the account.
 */
#pragma once

#include "fs/cache/recall.h"
#include "fs/locks/signal_watch.h"
#include "fs/locks/wal_guard.h"

struct token;

/* For each open of a regular file, before the cache hears of it; and around a truncation by name. `fd` is any
 * descriptor of the file. Gives NULL if it is not coherent, which stays so until it is closed everywhere on this host.
 * Returns 0, and token_close must follow; -ENOMEM; or -EIO while programs that have lost its locks or pages have it
 * open. */
int token_open(struct locks *locks, struct node *node, int fd, enum sharing *ret_sharing, struct token **ret_token);
/* One more such open, of a token that is open. It does not block. */
void token_reopen(struct token *token);
/* The same for the node's token, if the file is open on this host. Otherwise it gives NULL, which is not to be closed.
 */
struct token *token_reopen_of(struct locks *locks, struct node *node);
void token_close(struct locks *locks, struct node *node, struct token *token);

enum token_purpose {
	USE_FILL_PAGES,	 /* a READ for the page cache */
	USE_LOOK,	 /* any other read, or the GETATTR before one */
	USE_WRITE_PAGES, /* a WRITE through the page cache */
	USE_WRITE_BACK,
	USE_TRUNCATE,
	USE_CHANGE, /* any other change to the data */
};

/* One request's use of a token, which cannot go meanwhile. */
struct token_use {
	struct token *token; /* NULL if there is nothing to end */
	enum token_purpose purpose;
	struct signal_watch signals;

	struct waiting_read read; /* its `pages` are those that the kernel gets; this and the rest: the tokens' mutex */
	bool is_waiting, has_waited, extends_recall;
	int result;
	TAILQ_ENTRY(token_use) entry;
};

/* Waits for the token, for as long as another host or a server takes; so hold no lock. With a NULL token it does
 * nothing. Returns 0, -EIO, -EINTR after a fatal signal, or -EBUSY if it is a look or a truncation that has
 * waited `timeout` behind another host's onehost lock, which may stay for days. */
int token_use_begin(struct token_use *use, struct token *token, fuse_req_t request, enum token_purpose purpose,
		    off_t offset, size_t size);
/* After a read: false if the token has come into doubt or been lost meanwhile. Another use would wait, or fail. */
bool token_use_is_sound(const struct token_use *use);
/* Once the backing has been used, and before any call to the kernel that has no deadline. It may be repeated. */
void token_use_end(struct token_use *use);
/* Declares one that ends with its scope at the latest. */
#define AUTO_TOKEN_USE(name) __attribute__((cleanup(token_use_end))) struct token_use name = { 0 }

/* NULL unless the file is the index of an SQLite log. `token` may be NULL. */
struct wal_guard *token_wal_guard(struct token *token);
/* Stores to a mapping have not reached the backing, so the file's users on this host must not go on. */
void token_note_lost_stores(struct token *token, int error);
/* The same for any other cause. */
void token_note_loss(struct token *token, const char *cause);
/* A call on the node has met another host's onehost lock. */
void token_note_onehost(struct locks *locks, struct node *node);
/* Each lock call on its file has begun, and has ended with `result`. `token` may be NULL. */
void token_note_call(struct token *token);
void token_note_result(struct token *token, const struct lock_call *call, int result);
/* For the READ of a probe; see fs/cache/recall.h. */
void token_note_probe(struct locks *locks, struct node *node, off_t offset, size_t size);

/* Once the mount is publishing: ends every wait, and returns when no page of a coherent file is left unwritten. */
void tokens_publish(struct locks *locks);
