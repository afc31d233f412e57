/* The inside of struct cluster, shared by cluster.c, which follows etcd, and by the files that change it. */
#pragma once

#include "server/store/cluster/cluster.h"
#include "server/store/cluster/roster.h"

/* What this member has observed of another. */
struct peer {
	uint64_t server;
	bool silent;	    /* it has no sign of life */
	int64_t stopped_at; /* if it is marked as gone, when it has surely stopped; else NEVER */
};

struct cluster {
	const struct cluster_config *config;
	const struct cluster_hooks *hooks;

	/* This incarnation. */
	uint64_t server;
	uint64_t former; /* an earlier one that has stopped, and may still be in the map */
	bool serving;	 /* the authority has begun as `server` */
	bool leaving;
	uint64_t told_epoch;		  /* of the member list that the authority has */
	uint64_t released;		  /* slots that the map says it owns, and that the authority does not serve */
	uint64_t recovered;		  /* slots that the authority grants */
	uint64_t assigned;		  /* slots that the last map said it owns */
	struct absentees absentees;	  /* of `released`, as the authority left them */
	int64_t valid_since, valid_until; /* it has been answering mounts all that time */
	int64_t census_due;

	/* The last snapshot. */
	bool has_view;
	bool trusted; /* the records exist, and have lost no history */
	struct cluster_head head;
	int64_t revision;
	struct cluster_map map;
	struct peer peers[LIMIT_MEMBERS]; /* in the order of the map */
	struct roster roster;
	bool announced;	       /* its own sign of life is there */
	int64_t lenient_until; /* signs may be missing through etcd's fault, so nobody is marked as gone */
	int64_t barred_since;  /* a running member has kept this one from joining; else NEVER */

	/* What outlives a loss of etcd's history. */
	uint64_t service; /* 0 until it has seen one */
	uint64_t least_epoch;
	uint64_t broken_generation;
	int64_t longest_lease_ms, longest_validity_ms;

	/* The exchange with etcd. */
	bool in_flight;
	bool write_failed;
	int64_t sent_at, due, not_before;
	struct cluster_transaction transaction;
};

/* 0 if any will do. */
static inline uint64_t cluster_wanted_service(const struct cluster *cluster)
{
	const struct cluster_config *config = cluster->config;
	return cluster->service ?: config->import ? config->import->service : config->adopt;
}

/* Fills in the writes of the transaction, if this member has any to make. */
void proposal_make(struct cluster *cluster, const struct authority *authority, int64_t now);
/* Whether it would change the map or its sign of life now. Not while a transaction is out. */
bool proposal_is_pending(struct cluster *cluster, int64_t now);
/* Whether this member advertises a loopback address, while `member` may have mounts on other hosts. */
bool proposal_is_out_of_reach(const struct cluster *cluster, const struct map_member *member);
/* The running member that keeps this one from joining, or NULL. */
const struct map_member *proposal_obstacle(const struct cluster *cluster, const struct cluster_map *map);

/* Adds to the writes what this member has found out about idle sessions. */
void census_propose(struct cluster *cluster, const struct authority *authority, int64_t now);
