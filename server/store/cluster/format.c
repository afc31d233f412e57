#include "server/store/cluster/format.h"

#include "support/id.h"

#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

static char *dump(json_t *root)
{
	char *text = root ? json_dumps(root, JSON_COMPACT) : NULL;
	json_decref(root);
	return text;
}

static int load(const char *text, size_t length, json_t **ret_root)
{
	json_error_t error;
	*ret_root = json_loadb(text, length, JSON_REJECT_DUPLICATES, &error);
	if (*ret_root)
		return 0;
	/* When its own allocation fails, jansson may leave the cause blank. */
	return !error.text[0] || json_error_code(&error) == json_error_out_of_memory ? -ENOMEM : -EBADMSG;
}

/* A set of slots is written like an id, but may be empty. */
static bool slots_parse(const char *text, uint64_t *ret_slots)
{
	*ret_slots = 0;
	return text && (strcmp(text, "0000000000000000") == 0 || id_parse(text, ret_slots));
}

static bool is_count(json_int_t number)
{
	return number >= 0 && (uint64_t)number < 2 * EPOCH_LIMIT;
}

static bool is_duration(json_int_t ms)
{
	return ms >= 0 && ms <= LIMIT_LEASE_MAX_MS;
}

/* Takes `value`. After a failure `*array` is NULL, which fails whatever it is packed into. */
static void append(json_t **array, json_t *value)
{
	if (json_array_append_new(*array, value) == 0)
		return;
	json_decref(*array);
	*array = NULL;
}

char *head_format(struct cluster_head head)
{
	return dump(json_pack("{si so sI so}", "format", CLUSTER_FORMAT, "generation", id_json(head.generation),
			      "serial", (json_int_t)head.serial, "stamp", id_json(head.stamp)));
}

static int read_head(json_t *root, struct cluster_head *head)
{
	json_int_t format = json_integer_value(json_object_get(root, "format")), serial;
	const char *generation, *stamp;
	if (format > CLUSTER_FORMAT)
		return -EPROTONOSUPPORT;
	if (json_unpack(root, "{ss sI ss}", "generation", &generation, "serial", &serial, "stamp", &stamp) < 0 ||
	    !id_parse(generation, &head->generation) || !id_parse(stamp, &head->stamp) || !is_count(serial))
		return -EBADMSG;
	head->serial = serial;
	return 0;
}

/* Writes are made on a comparison of the head's text, so it has one spelling. */
static int check_spelling(struct cluster_head head, const char *text, size_t length)
{
	char *proper = head_format(head);
	if (!proper)
		return -ENOMEM;
	bool same = strlen(proper) == length && memcmp(proper, text, length) == 0;
	free(proper);
	return same ? 0 : -EBADMSG;
}

int head_parse(const char *text, size_t length, struct cluster_head *ret_head)
{
	json_t *root;
	int r = load(text, length, &root) ?: read_head(root, ret_head);
	json_decref(root);
	return r ?: check_spelling(*ret_head, text, length);
}

static json_t *member_json(const struct map_member *member)
{
	return json_pack("{so ss sI so so sb sb sb}", "server", id_json(member->server), "address", member->address,
			 "validity_ms", (json_int_t)member->validity_ms, "owned", id_json(member->owned), "share",
			 id_json(member->share), "ready", member->ready, "draining", member->draining, "gone",
			 member->gone);
}

static json_t *absentees_json(const struct absentees *absentees)
{
	json_t *pairs = json_array();
	for (const struct absentee *each = absentees->entries; each < absentees->entries + absentees->count; each++)
		append(&pairs, json_pack("[oo]", id_json(each->session), id_json(each->slots)));
	return pairs;
}

char *map_format(const struct cluster_map *map)
{
	json_t *members = json_array();
	for (size_t i = 0; i < map->count; i++)
		append(&members, member_json(&map->members[i]));
	return dump(json_pack("{so sI sI so sI sb so so}", "service", id_json(map->service), "epoch",
			      (json_int_t)map->epoch, "lease_ms", (json_int_t)map->lease_ms, "unsettled",
			      id_json(map->unsettled), "former_lease_ms", (json_int_t)map->former_lease_ms, "blind",
			      map->blind, "members", members, "absentees", absentees_json(&map->absentees)));
}

static bool read_member(json_t *object, struct map_member *member)
{
	const char *server, *address, *owned, *share;
	json_int_t validity_ms;
	int ready, draining, gone;
	if (json_unpack(object, "{ss ss sI ss ss sb sb sb}", "server", &server, "address", &address, "validity_ms",
			&validity_ms, "owned", &owned, "share", &share, "ready", &ready, "draining", &draining, "gone",
			&gone) < 0)
		return false;
	*member = (struct map_member){ .validity_ms = validity_ms, .ready = ready, .draining = draining, .gone = gone };
	return id_parse(server, &member->server) && slots_parse(owned, &member->owned) &&
	       slots_parse(share, &member->share) && is_duration(validity_ms) &&
	       memccpy(member->address, address, '\0', sizeof member->address);
}

static bool read_members(json_t *members, struct cluster_map *map)
{
	uint64_t owned = 0, shared = 0;
	if (!json_is_array(members) || json_array_size(members) > LIMIT_MEMBERS)
		return false;
	for (map->count = 0; map->count < json_array_size(members); map->count++) {
		struct map_member *member = &map->members[map->count];
		if (!read_member(json_array_get(members, map->count), member) || map_find(map, member->server) ||
		    (member->owned & owned) || (member->share & shared))
			return false;
		owned |= member->owned;
		shared |= member->share;
	}
	return true;
}

static bool id_at(json_t *array, size_t index, uint64_t *ret_id)
{
	return id_parse(json_string_value(json_array_get(array, index)), ret_id);
}

/* `pairs` is NULL in a map that latchd 0.1.0 wrote. */
static bool read_absentees(json_t *pairs, struct absentees *absentees)
{
	absentees->count = 0;
	for (size_t i = 0; i < json_array_size(pairs); i++) {
		json_t *pair = json_array_get(pairs, i);
		uint64_t session, slots;
		if (!id_at(pair, 0, &session) || !id_at(pair, 1, &slots))
			return false;
		absentees_add(absentees, session, slots);
	}
	return true;
}

static bool read_map(json_t *root, struct cluster_map *map)
{
	const char *service, *unsettled;
	json_int_t epoch, lease_ms, former_lease_ms;
	int blind;
	json_t *members;
	if (json_unpack(root, "{ss sI sI ss sI sb so}", "service", &service, "epoch", &epoch, "lease_ms", &lease_ms,
			"unsettled", &unsettled, "former_lease_ms", &former_lease_ms, "blind", &blind, "members",
			&members) < 0)
		return false;
	map->epoch = epoch;
	map->lease_ms = lease_ms;
	map->former_lease_ms = former_lease_ms;
	map->blind = blind;
	return id_parse(service, &map->service) && slots_parse(unsettled, &map->unsettled) && is_count(epoch) &&
	       is_duration(lease_ms) && is_duration(former_lease_ms) && read_members(members, map) &&
	       read_absentees(json_object_get(root, "absentees"), &map->absentees);
}

int map_parse(const char *text, size_t length, struct cluster_map *ret_map)
{
	json_t *root;
	int r = load(text, length, &root) ?: read_map(root, ret_map) ? 0 : -EBADMSG;
	json_decref(root);
	return r;
}

char *bucket_format(const struct bucket *bucket)
{
	json_t *listed = json_array(), *revoked = json_array(), *idle = json_array(), *removed = json_array();
	for (size_t i = 0; i < bucket->count; i++) {
		const struct bucket_entry *entry = &bucket->entries[i];
		append(entry->state == ROSTER_LISTED ? &listed : &revoked, id_json(entry->session));
		if (entry->idle)
			append(&idle, json_pack("[oo]", id_json(entry->session), id_json(entry->idle)));
	}
	for (size_t i = 0; i < BUCKET_MEMORY && bucket->removed[i]; i++)
		append(&removed, id_json(bucket->removed[i]));
	return dump(json_pack("{so so so sI so}", "listed", listed, "revoked", revoked, "idle", idle, "removals",
			      (json_int_t)bucket->removals, "removed", removed));
}

static int read_entries(json_t *sessions, enum roster_state state, unsigned index, struct bucket *bucket)
{
	int r = json_is_array(sessions) ? 0 : -EBADMSG;
	for (size_t i = 0; r == 0 && i < json_array_size(sessions); i++) {
		uint64_t session;
		bool fits =
			id_at(sessions, i, &session) && bucket_of(session) == index && !bucket_find(bucket, session);
		r = fits ? bucket_set(bucket, session, state) : -EBADMSG;
	}
	return r;
}

static int read_idle(json_t *pairs, struct bucket *bucket)
{
	for (size_t i = 0; i < json_array_size(pairs); i++) {
		json_t *pair = json_array_get(pairs, i);
		uint64_t session;
		struct bucket_entry *entry = id_at(pair, 0, &session) ? bucket_find(bucket, session) : NULL;
		if (!entry || !id_at(pair, 1, &entry->idle))
			return -EBADMSG;
	}
	return 0;
}

static int read_bucket(json_t *root, unsigned index, struct bucket *bucket)
{
	json_t *listed, *revoked, *idle, *removed;
	json_int_t removals;
	if (json_unpack(root, "{so so so sI so}", "listed", &listed, "revoked", &revoked, "idle", &idle, "removals",
			&removals, "removed", &removed) < 0 ||
	    !is_count(removals) || json_array_size(removed) > BUCKET_MEMORY)
		return -EBADMSG;
	bucket->removals = removals;
	for (size_t i = 0; i < json_array_size(removed); i++)
		if (!id_at(removed, i, &bucket->removed[i]))
			return -EBADMSG;
	int r = read_entries(listed, ROSTER_LISTED, index, bucket);
	return r ?: read_entries(revoked, ROSTER_REVOKED, index, bucket) ?: read_idle(idle, bucket);
}

int bucket_parse(const char *text, size_t length, unsigned index, struct bucket *bucket)
{
	json_t *root;
	int r = load(text, length, &root) ?: read_bucket(root, index, bucket);
	json_decref(root);
	if (r < 0)
		bucket_clear(bucket);
	return r;
}
