#include "server/store/cluster/transaction.h"

#include "server/store/cluster/format.h"
#include "support/id.h"

#include <errno.h>
#include <sodium.h>
#include <string.h>

#define HEAD_KEY "head"
#define RECORDS_FOLDER "records/"
#define MAP_KEY RECORDS_FOLDER "map"
#define ROSTER_FOLDER RECORDS_FOLDER "roster/"
#define SIGNS_FOLDER "alive/"

enum { NAME_BYTES = 32, KEY_BYTES = PREFIX_MAX_BYTES + 1 + NAME_BYTES };

/* Each branch of a transaction ends in these reads. */
enum { READ_HEAD, READ_SIGNS, READ_RECORDS, READ_COUNT };

static json_t *base64_json(const char *text)
{
	size_t size = sodium_base64_ENCODED_LEN(strlen(text), sodium_base64_VARIANT_ORIGINAL);
	char *encoded = malloc(size);
	if (!encoded)
		return NULL;
	sodium_bin2base64(encoded, size, (const unsigned char *)text, strlen(text), sodium_base64_VARIANT_ORIGINAL);
	json_t *string = json_string_nocheck(encoded);
	free(encoded);
	return string;
}

static json_t *key_json(const char *prefix, const char *name)
{
	char key[KEY_BYTES];
	snprintf(key, sizeof key, "%s/%s", prefix, name);
	return base64_json(key);
}

/* Takes `text`, which is NULL if memory was short. */
static json_t *value_json(char *text)
{
	json_t *value = text ? base64_json(text) : NULL;
	free(text);
	return value;
}

static json_t *put(const char *prefix, const char *name, char *text)
{
	return json_pack("{s{so so}}", "request_put", "key", key_json(prefix, name), "value", value_json(text));
}

static json_t *put_sign(const char *prefix, uint64_t server, const char *lease)
{
	char name[NAME_BYTES];
	snprintf(name, sizeof name, SIGNS_FOLDER ID_FORMAT, server);
	return json_pack("{s{so ss}}", "request_put", "key", key_json(prefix, name), "lease", lease);
}

/* Reads what was written in a folder after the revision `since`. */
static json_t *read_folder(const char *prefix, const char *folder, int64_t since)
{
	char end[NAME_BYTES];
	snprintf(end, sizeof end, "%s", folder);
	end[strlen(end) - 1]++;
	return json_pack("{s{so so so}}", "request_range", "key", key_json(prefix, folder), "range_end",
			 key_json(prefix, end), "min_mod_revision", json_sprintf("%" PRId64, since + 1));
}

static json_t *read_key(const char *prefix, const char *name)
{
	return json_pack("{s{so}}", "request_range", "key", key_json(prefix, name));
}

/* To filter a folder etcd reads all of it, so a poll that finds the head unchanged reads the head again instead. */
static bool add_reads(json_t *steps, const char *prefix, int64_t since, bool unchanged)
{
	return json_array_append_new(steps, read_key(prefix, HEAD_KEY)) == 0 &&
	       json_array_append_new(steps, read_folder(prefix, SIGNS_FOLDER, 0)) == 0 &&
	       json_array_append_new(steps, unchanged ? read_key(prefix, HEAD_KEY)
						      : read_folder(prefix, RECORDS_FOLDER, since)) == 0;
}

static void bucket_name(char name[NAME_BYTES], unsigned index)
{
	snprintf(name, NAME_BYTES, ROSTER_FOLDER "%02u", index);
}

static bool add_writes(json_t *steps, const struct cluster_transaction *transaction, const char *prefix,
		       const char *lease)
{
	const struct cluster_records *writes = &transaction->writes;
	int r = json_array_append_new(steps, put(prefix, HEAD_KEY, head_format(writes->head)));
	if (writes->has_map)
		r |= json_array_append_new(steps, put(prefix, MAP_KEY, map_format(&writes->map)));
	if (transaction->announce)
		r |= json_array_append_new(steps, put_sign(prefix, transaction->server, lease));
	for (unsigned i = 0; i < BUCKET_COUNT; i++) {
		char name[NAME_BYTES];
		if (!(writes->has_buckets & BUCKET_BIT(i)))
			continue;
		bucket_name(name, i);
		r |= json_array_append_new(steps, put(prefix, name, bucket_format(&writes->buckets[i])));
	}
	return r == 0;
}

/* A comparison of values never holds for a missing key. */
static json_t *compare_head(const char *prefix, struct cluster_head head)
{
	if (!head.generation)
		return json_pack("{so ss ss ss}", "key", key_json(prefix, HEAD_KEY), "result", "EQUAL", "target",
				 "CREATE", "create_revision", "0");
	return json_pack("{so ss ss so}", "key", key_json(prefix, HEAD_KEY), "result", "EQUAL", "target", "VALUE",
			 "value", value_json(head_format(head)));
}

json_t *transaction_encode(const struct cluster_transaction *transaction, const char *prefix, const char *lease)
{
	bool writes = transaction->writes.head.generation;
	json_t *success = json_array(), *failure = json_array(), *request = NULL;
	if ((!writes || add_writes(success, transaction, prefix, lease)) &&
	    add_reads(success, prefix, transaction->since, !writes) &&
	    add_reads(failure, prefix, transaction->since, false))
		request = json_pack("{s[o] sO sO}", "compare", compare_head(prefix, transaction->expected), "success",
				    success, "failure", failure);
	json_decref(success);
	json_decref(failure);
	return request;
}

/* One key and its value, as etcd returned them. */
struct pair {
	char *key, *value;
	const char *name; /* the key without the prefix */
	size_t length;
	int64_t revision;
};

/* etcd leaves an empty value out. */
static int base64_decode(const json_t *string, char **ret_bytes, size_t *ret_length)
{
	size_t length = json_string_length(string);
	*ret_bytes = calloc(1, length + 1);
	if (!*ret_bytes)
		return -ENOMEM;
	return sodium_base642bin((unsigned char *)*ret_bytes, length, json_string_value(string) ?: "", length, NULL,
				 ret_length, NULL, sodium_base64_VARIANT_ORIGINAL)
		       ? -EPROTO
		       : 0;
}

static int decode_pair(const json_t *object, const char *prefix, struct pair *pair)
{
	size_t key_length;
	const char *revision = json_string_value(json_object_get(object, "mod_revision"));
	int r = base64_decode(json_object_get(object, "key"), &pair->key, &key_length)
			?: base64_decode(json_object_get(object, "value"), &pair->value, &pair->length);
	if (r < 0)
		return r;
	pair->revision = revision ? strtoll(revision, NULL, 10) : 0;
	if (key_length <= strlen(prefix) || pair->revision <= 0 || pair->revision == INT64_MAX)
		return -EPROTO;
	pair->name = pair->key + strlen(prefix) + 1;
	return 0;
}

static int take_bucket(const struct pair *pair, struct cluster_records *records)
{
	char name[NAME_BYTES];
	unsigned index = strtoul(pair->name + strlen(ROSTER_FOLDER), NULL, 10) % BUCKET_COUNT;
	bucket_name(name, index);
	if (strcmp(name, pair->name) != 0 || (records->has_buckets & BUCKET_BIT(index)))
		return 0;
	records->has_buckets |= BUCKET_BIT(index);
	return bucket_parse(pair->value, pair->length, index, &records->buckets[index]);
}

/* Unknown keys are passed over, and so is what a deleted head has left behind. */
static int take_pair(const struct pair *pair, struct cluster_snapshot *snapshot)
{
	struct cluster_records *records = &snapshot->records;
	if (strcmp(pair->name, HEAD_KEY) == 0) {
		snapshot->revision = pair->revision;
		return head_parse(pair->value, pair->length, &records->head);
	}
	if (!records->head.generation)
		return 0;
	if (strcmp(pair->name, MAP_KEY) == 0) {
		records->has_map = true;
		return map_parse(pair->value, pair->length, &records->map);
	}
	if (strncmp(pair->name, ROSTER_FOLDER, strlen(ROSTER_FOLDER)) == 0)
		return take_bucket(pair, records);
	if (strncmp(pair->name, SIGNS_FOLDER, strlen(SIGNS_FOLDER)) == 0 && snapshot->sign_count < SIGNS_MAX)
		snapshot->sign_count +=
			id_parse(pair->name + strlen(SIGNS_FOLDER), &snapshot->signs[snapshot->sign_count]);
	return 0;
}

static int explain_damage(const char *prefix, const char *name, const char *fault, char error[ERROR_BYTES])
{
	return explain(error, -EBADMSG,
		       "etcd's key %s/%s is %s; stop every member, delete the keys under that prefix, and start one "
		       "with --adopt and the service id in a volume's .latchfs file",
		       prefix, name, fault);
}

static int explain_failure(int code, const char *prefix, const char *name, char error[ERROR_BYTES])
{
	if (code == -EBADMSG)
		return explain_damage(prefix, name, "damaged", error);
	if (code == -EPROTONOSUPPORT)
		return explain(error, code, "etcd's keys under %s/ are from a newer latchd; upgrade this one", prefix);
	return explain(error, code, code == -ENOMEM ? "out of memory" : "the reply to a transaction is malformed");
}

static int take_range(const json_t *response, const char *prefix, struct cluster_snapshot *snapshot,
		      char error[ERROR_BYTES])
{
	const json_t *range = json_object_get(response, "response_range"), *pairs = json_object_get(range, "kvs");
	if (!json_is_object(range) || json_is_true(json_object_get(range, "more")))
		return explain_failure(-EPROTO, prefix, NULL, error);
	int r = 0;
	for (size_t i = 0; r == 0 && i < json_array_size(pairs); i++) {
		struct pair pair = { 0 };
		r = decode_pair(json_array_get(pairs, i), prefix, &pair) ?: take_pair(&pair, snapshot);
		if (r < 0)
			explain_failure(r, prefix, pair.name, error);
		free(pair.key);
		free(pair.value);
	}
	return r;
}

static int check_whole(const struct cluster_records *records, const char *prefix, char error[ERROR_BYTES])
{
	char name[NAME_BYTES] = MAP_KEY;
	if (!records->head.generation || (records->has_map && records->has_buckets == ALL_BUCKETS))
		return 0;
	if (records->has_map)
		bucket_name(name, __builtin_ctzll(~records->has_buckets));
	return explain_damage(prefix, name, "missing", error);
}

int transaction_decode(const struct cluster_transaction *transaction, const char *prefix, const json_t *reply,
		       struct cluster_snapshot *snapshot, char error[ERROR_BYTES])
{
	const json_t *responses = json_object_get(reply, "responses");
	size_t count = json_array_size(responses);
	int r = count < READ_COUNT ? explain_failure(-EPROTO, prefix, NULL, error) : 0;
	snapshot->revision = 0;
	snapshot->sign_count = 0;
	for (size_t i = count - READ_COUNT; r == 0 && i < count; i++)
		r = take_range(json_array_get(responses, i), prefix, snapshot, error);
	if (r == 0 && transaction->since == 0)
		r = check_whole(&snapshot->records, prefix, error);
	if (r < 0)
		records_clear(&snapshot->records);
	return r;
}
