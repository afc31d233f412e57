/* One member's decisions, with no I/O, clock or thread. etcd_store.c drives it, and so does the simulation.
 *
 * With a validity V, and t = 0 when a write marks a member as gone:
 *
 *   t <  0         its last read that did not show the mark was SENT
 *   t <  V         it stops serving, by its own clock
 *   t >= V + V/8   another member, counting from when it RECEIVED the mark, passes its slots on
 *
 * The eighth absorbs clock drift.
 */
#pragma once

#include "core/error.h"
#include "server/store/cluster/records.h"

/* A single server's state, from which to found the cluster. */
struct cluster_import {
	uint64_t service, epoch;
	int64_t lease_ms;
	bool blind;
	bool outdated; /* a cluster may have gone on from it, so its roster proves nothing */
	struct bucket buckets[BUCKET_COUNT];
};

struct cluster_config {
	const char *address;
	int64_t lease_ms;
	int64_t validity_ms; /* less than the lease */
	int64_t patience_ms; /* by when a dead member's sign of life has ended */
	int64_t date;	     /* in seconds; likely above every epoch of a history that is lost */
	uint64_t adopt;	     /* a service id, or 0 */
	const struct cluster_import *import;
	/* Whether only its own host can reach an address. NULL: addresses are not compared. */
	bool (*is_loopback)(const char *address);
};

struct cluster_hooks {
	void *context;
	uint64_t (*new_id)(void *context); /* random, never 0 */
	void (*notice)(void *context, bool warning, const char *text);
};

struct cluster;

/* Both arguments must outlive it. Returns NULL if memory is short. */
struct cluster *cluster_new(const struct cluster_config *config, const struct cluster_hooks *hooks);
void cluster_free(struct cluster *cluster);

/* Takes the authority's tasks, and returns a transaction if one is due. There is one at a time: it stays good and
 * unchanged until it ends in cluster_on_snapshot or cluster_on_failure. */
const struct cluster_transaction *cluster_next(struct cluster *cluster, struct authority *authority, int64_t now);
/* When to call cluster_next, besides after the authority has run. NEVER while a transaction is out. */
int64_t cluster_due(const struct cluster *cluster);

/* May take the snapshot's buckets; the caller still clears it. Returns 0, or -errno if latchd must stop. */
int cluster_on_snapshot(struct cluster *cluster, struct authority *authority, struct cluster_snapshot *snapshot,
			int64_t now, char error[ERROR_BYTES]);
/* The transaction may have been applied, or may be at any later time. */
void cluster_on_failure(struct cluster *cluster, int64_t now);

/* Starts handing the slots over, or goes on. Returns false if no other member can take them: it then serves on. */
bool cluster_drain(struct cluster *cluster);
/* The authority has stopped for good, and later calls pass NULL for it. The member gives up its place. */
void cluster_stop(struct cluster *cluster);
/* After either of those: whether it is out of the map. */
bool cluster_has_left(const struct cluster *cluster);
/* Whether it is in the map and its authority has begun. */
bool cluster_is_member(const struct cluster *cluster);
