/* The names and attributes that the kernel has been allowed to cache. A refresh takes back exactly these, so its
 * cost follows what was used lately and not what is cached. */
#pragma once

#include "fs/locks.h"

#include <pthread.h>

enum { REVALIDATION_SLOTS = 64 };

struct promises {
	bool can_expire; /* the kernel can expire a name without detaching it; set before the first request */
	pthread_mutex_t mutex;
	STAILQ_HEAD(promise_list, promise) list; /* mutex; oldest first */
	struct revalidation {
		atomic_int thread;	 /* 0 if the slot is free */
		struct promise *promise; /* mutex */
	} revalidations[REVALIDATION_SLOTS];
};

/* What a reply is about to say of a name. */
struct lookup_result {
	struct node *parent;
	const char *name;
	struct node *node;   /* NULL if there is no such name */
	uint64_t generation; /* from before the backing was asked */
	pid_t revalidator;   /* the asking thread, if the kernel may have the name already and so holds no lock */
};

void promises_init(struct filesystem *filesystem);
void promises_free(struct filesystem *filesystem);

/* Each returns for how many seconds the kernel may cache the answer; 0 if a refresh has overtaken it. */
double promise_name(struct filesystem *filesystem, const struct lookup_result *result);
double promise_attributes(struct filesystem *filesystem, struct node *node, uint64_t generation);

/* The kernel carries a name's time-out along in a rename. Call it before the rename. Returns 0 or -ENOMEM. */
int promise_moved_name(struct filesystem *filesystem, struct node *parent, const char *name);
/* A thread that makes a new request has dealt with the reply to its last. */
void promise_settle(struct filesystem *filesystem, pid_t thread);

/* Once the generation has risen. Returns 0, or -errno with the rest still listed. */
int promises_revoke(struct filesystem *filesystem);
