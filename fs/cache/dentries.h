/* The names and attributes that the kernel has been allowed to cache. A refresh takes back exactly these, so its
 * cost follows what was used lately and not what is cached. */
#pragma once

#include "fs/tree/node.h"

/* During a scan of many files, promises are brief, so that few are outstanding. */
enum promise_term { TERM_FULL, TERM_BRIEF, TERMS };
enum { REVALIDATION_SLOTS = 251 };

struct promises {
	bool can_expire; /* the kernel can expire a name without detaching it; set before the first request */
	pthread_mutex_t mutex;
	STAILQ_HEAD(promise_list, promise) lists[TERMS]; /* mutex; oldest first */
	size_t counts[TERMS];				 /* mutex */
	uint64_t revocations; /* mutex; a refresh also takes promises of the generation that it has just begun */
	/* The kernel checks a name that it has without locking the directory, so it may act on the answer after a
	 * refresh has passed. Such a promise is unsettled until the asking thread is heard from again. */
	struct revalidation {
		atomic_int thread;	 /* 0 once it is settled */
		struct promise *promise; /* mutex */
	} revalidations[REVALIDATION_SLOTS];
};

void promises_init(struct filesystem *filesystem);
void promises_free(struct filesystem *filesystem);

/* Each returns for how many seconds the kernel may cache the answer; 0 if a refresh has overtaken it.
 * `generation` is from before the backing was asked. */

/* `node` is NULL if there is no such name. `revalidator` is the asking thread if the kernel may have the name already,
 * or else -1. */
double promise_name(struct filesystem *filesystem, const struct finding *finding, struct node *node, pid_t revalidator);
double promise_attributes(struct filesystem *filesystem, struct node *node, uint64_t generation);

/* The kernel carries a name's time-out along in a rename. Call it before the rename. Returns 0 or -ENOMEM. */
int promise_moved_name(struct filesystem *filesystem, struct node *parent, const char *name);
/* A thread that makes a new request has dealt with the reply to its last. */
void promise_settle(struct filesystem *filesystem, pid_t thread);

/* Once the generation has risen. Returns 0, or -errno with the rest still listed. */
int promises_revoke(struct filesystem *filesystem);
