#include "server/store/cluster/map.h"

#include "core/key.h"

#include <string.h>

void map_copy(struct cluster_map *to, const struct cluster_map *from)
{
	memcpy(to, from, offsetof(struct cluster_map, members) + from->count * sizeof from->members[0]);
}

struct map_member *map_find(struct cluster_map *map, uint64_t server)
{
	for (size_t i = 0; i < map->count; i++)
		if (map->members[i].server == server)
			return &map->members[i];
	return NULL;
}

bool map_has_heir(const struct cluster_map *map, uint64_t server)
{
	for (size_t i = 0; i < map->count; i++)
		if (map->members[i].server != server && !map->members[i].gone && !map->members[i].draining)
			return true;
	return false;
}

void map_add(struct cluster_map *map, const struct map_member *member)
{
	map->members[map->count++] = *member;
	map_rebalance(map);
}

void map_remove(struct cluster_map *map, struct map_member *member)
{
	absentees_forget(&map->absentees, member->owned);
	map->count--;
	memmove(member, member + 1, (size_t)(map->members + map->count - member) * sizeof *member);
	map_rebalance(map);
}

static int slot_count(uint64_t slots)
{
	return __builtin_popcountll(slots);
}

static uint64_t first_slots(uint64_t slots, int count)
{
	uint64_t rest = slots;
	while (count-- > 0)
		rest &= rest - 1;
	return slots & ~rest;
}

static void assign_unowned(struct cluster_map *map)
{
	uint64_t unowned = ALL_SLOTS;
	for (size_t i = 0; i < map->count; i++)
		unowned &= ~map->members[i].owned;
	for (size_t i = 0; i < map->count; i++)
		map->members[i].owned |= map->members[i].share & unowned;
}

/* Lists those who get a share, largest owner first. Draining members serve on while there is nobody else. */
static int rank_takers(struct cluster_map *map, struct map_member *takers[LIMIT_MEMBERS])
{
	bool spare_draining = map_has_heir(map, 0);
	int count = 0;
	for (struct map_member *member = map->members; member < map->members + map->count; member++) {
		if (member->gone || (member->draining && spare_draining))
			continue;
		int place = count++;
		for (; place > 0 && slot_count(takers[place - 1]->owned) < slot_count(member->owned); place--)
			takers[place] = takers[place - 1];
		takers[place] = member;
	}
	return count;
}

static int quota(int rank, int takers)
{
	return SLOT_COUNT / takers + (rank < SLOT_COUNT % takers);
}

void map_rebalance(struct cluster_map *map)
{
	struct map_member *takers[LIMIT_MEMBERS];
	int count = rank_takers(map, takers);
	uint64_t spare = ALL_SLOTS;
	for (size_t i = 0; i < map->count; i++) {
		map->members[i].share = 0;
		map->members[i].ready = false;
	}
	for (int rank = 0; rank < count; rank++) {
		takers[rank]->share = first_slots(takers[rank]->owned, quota(rank, count));
		spare &= ~takers[rank]->share;
	}
	for (int rank = 0; rank < count; rank++) {
		takers[rank]->share |= first_slots(spare, quota(rank, count) - slot_count(takers[rank]->share));
		spare &= ~takers[rank]->share;
	}
	assign_unowned(map);
}

uint64_t map_awaited(const struct cluster_map *map, const struct map_member *member)
{
	uint64_t awaited = 0;
	for (size_t i = 0; i < map->count; i++)
		if (map->members[i].ready)
			awaited |= map->members[i].share;
	return awaited & member->owned & ~member->share;
}

uint64_t map_incoming(const struct cluster_map *map, const struct map_member *member)
{
	uint64_t served = 0;
	for (size_t i = 0; i < map->count; i++)
		if (!map->members[i].gone)
			served |= map->members[i].owned;
	return served & member->share & ~member->owned;
}

void map_hand_over(struct cluster_map *map, struct map_member *member, uint64_t slots)
{
	absentees_forget(&map->absentees, slots);
	member->owned &= ~slots;
	assign_unowned(map);
}
