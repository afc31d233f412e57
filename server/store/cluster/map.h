/* The cluster's map: its members, and who owns which slot. Every edit is a pure function of the map. */
#pragma once

#include "core/bounds.h"
#include "server/store/cluster/absentees.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* No real epoch gets here, and one that is shown must leave room to count on. */
#define EPOCH_LIMIT (UINT64_C(1) << 52)

struct map_member {
	uint64_t server;
	int64_t validity_ms; /* how long it acts on one read of the map */
	uint64_t owned;	     /* the slots that it may serve */
	uint64_t share;	     /* the slots that it is to end up with */
	bool ready;	     /* it has seen its share, and is watching for the rest of it */
	bool draining;
	bool gone; /* for good. It keeps `owned` until it has surely stopped */
	char address[LIMIT_LABEL_BYTES + 1];
};

struct cluster_map {
	uint64_t service;
	uint64_t epoch;
	int64_t lease_ms;	 /* the same on every member */
	uint64_t unsettled;	 /* slots not yet recovered since an import, a change of lease or a loss of history */
	int64_t former_lease_ms; /* the longest that was given for those */
	bool blind;		 /* their roster was lost */
	/* As each slot's last owner left it. A latchd 0.1.0 drops this whenever it writes the map, which is safe. */
	struct absentees absentees;
	size_t count;
	struct map_member members[LIMIT_MEMBERS];
};

/* Copies only the members in use. */
void map_copy(struct cluster_map *to, const struct cluster_map *from);
struct map_member *map_find(struct cluster_map *map, uint64_t server);
/* Whether a member other than `server` could take slots. */
bool map_has_heir(const struct cluster_map *map, uint64_t server);

/* The map must have room. */
void map_add(struct cluster_map *map, const struct map_member *member);
void map_remove(struct cluster_map *map, struct map_member *member);
/* Evens out the shares, moving as few slots as can be. Slots with no owner are given out at once. */
void map_rebalance(struct cluster_map *map);

/* The slots of `member` that their next owners are ready for. */
uint64_t map_awaited(const struct cluster_map *map, const struct map_member *member);
/* The slots that `member` awaits from members that still run. */
uint64_t map_incoming(const struct cluster_map *map, const struct map_member *member);
/* Passes slots to the members whose shares they are. */
void map_hand_over(struct cluster_map *map, struct map_member *member, uint64_t slots);
