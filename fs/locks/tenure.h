/* Getting a token and giving it back. A job, the driver, takes a token through its states while there is work to do. */
#pragma once

#include "fs/cache/refresh.h"
#include "fs/locks/internal.h"
#include "fs/locks/token.h"

enum token_state {
	TOKEN_ABSENT,
	TOKEN_REQUESTED,
	TOKEN_REFRESHING, /* granted; the rest of the volume must be fresh before a program learns anything from it */
	TOKEN_SETTLING,	  /* the kernel is being told the file's size */
	TOKEN_HELD,
	TOKEN_RECALLING,  /* the pages are being taken back */
	TOKEN_PUBLISHING, /* they are back; the last uses end, and the backing gets all that this host has written */
	TOKEN_UNLOCKING,
};

struct token {
	uint64_t id; /* its owner and its handle to the lock client; constant, down to `is_wal_index` */
	struct locks *locks;
	struct node *node; /* a reference; the token counts as one of its handles too, which keeps its key */
	struct recall *recall;
	bool is_wal_index;
	struct wal_guard wal_guard;

	/* The driver's. */
	struct job driver;
	struct lock_call call;
	struct refresh refresh;
	int64_t granted_us, recall_took_us;
	uint64_t late_errors; /* the cache's count at the grant */

	/* What the file's lock calls say of how busy it is here. They only guide how long the token stays. */
	atomic_llong called_us;	     /* when the last began or ended; 0 if another host's lock refused it */
	atomic_bool is_write_locked; /* the last that ended took a write lock */

	/* The tokens' mutex. */
	pthread_cond_t changed;	 /* for the driver */
	pthread_cond_t admitted; /* for the uses that wait */
	enum token_state state;
	unsigned opens;
	TAILQ_HEAD(, token_use) waiters;
	unsigned uses, first_uses; /* in progress; of those, the ones that waited */
	int64_t served_us;	   /* when the last of those ended */
	int64_t blocked_ms;	   /* since when a onehost lock has kept it away, or 0 */
	bool has_driver, call_is_pending, is_being_prepared;
	int prepared;	/* the result of that */
	bool is_wanted; /* by another host */
	bool must_go;	/* at once, for doubt or a loss */
	bool is_broken; /* it has a lost mark on the node */
	UT_hash_handle hh;
};

/* No handle has such an id. */
#define TOKEN_ID_BIT (UINT64_C(1) << 63)

/* These need the tokens' mutex. */

/* tenure.c: after any change that may give the driver work. */
void tenure_wake(struct token *token);

/* token_use.c */
/* Lets in each waiting use that the state allows. */
void token_admit_waiters(struct token *token);
void token_fail_waiters(struct token *token);

/* token.c */
/* Its users on this host get EIO and SIGBUS until they have all closed the file. */
void token_break(struct token *token, const char *cause);
/* Lets go of the mutex. Frees the token if nothing needs it any more. */
void token_unlock_or_free(struct token *token);

/* For the lock client's hooks. They take any lock's `handle`. */
void token_note_wanted(struct locks *locks, uint64_t handle);
void token_on_loss(struct locks *locks, uint64_t handle, const char *cause);
void token_describe(struct locks *locks, uint64_t handle, struct label_buffer *label);
void tokens_on_doubt(struct locks *locks);
/* How many this mount holds. */
size_t tokens_count(struct locks *locks);
/* How many files are fenced by the loss of their token alone, with no lost lock that would show it. */
size_t tokens_count_fenced(struct locks *locks);
