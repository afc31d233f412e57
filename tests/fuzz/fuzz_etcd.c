/* What etcd returns: the input as each kind of record, and as the reply to a transaction. */
#include "server/store/cluster/format.h"
#include "server/store/cluster/transaction.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

static void require_same(char *first, char *second)
{
	REQUIRE(first && second && strcmp(first, second) == 0);
	free(first);
	free(second);
}

static void parse_head(const char *text, size_t length)
{
	struct cluster_head head;
	if (head_parse(text, length, &head) == 0)
		require_same(head_format(head), strndup(text, length));
}

/* Whatever a member makes of a map that it accepts, every other member accepts too. */
static void parse_map(const char *text, size_t length)
{
	static struct cluster_map map, again;
	if (map_parse(text, length, &map) < 0)
		return;
	map_rebalance(&map);
	char *formatted = map_format(&map);
	REQUIRE(formatted && map_parse(formatted, strlen(formatted), &again) == 0);
	require_same(formatted, map_format(&again));
}

static void parse_bucket(const char *text, size_t length)
{
	struct bucket bucket = { 0 }, again = { 0 };
	if (bucket_parse(text, length, 1, &bucket) < 0)
		return;
	char *formatted = bucket_format(&bucket);
	REQUIRE(formatted && bucket_parse(formatted, strlen(formatted), 1, &again) == 0);
	REQUIRE(again.count == bucket.count && again.removals == bucket.removals);
	require_same(formatted, bucket_format(&again));
	bucket_clear(&bucket);
	bucket_clear(&again);
}

static void decode_reply(const char *text, size_t length)
{
	static struct cluster_transaction transaction;
	static struct cluster_snapshot snapshot;
	json_t *reply = json_loadb(text, length, 0, NULL);
	for (transaction.since = 0; transaction.since < 2; transaction.since++) {
		char error[ERROR_BYTES] = "";
		int r = transaction_decode(&transaction, "/latchfs", reply, &snapshot, error);
		REQUIRE(r == 0 || (error[0] && !snapshot.records.has_buckets));
		REQUIRE(r < 0 || !snapshot.records.head.generation || snapshot.revision > 0);
		records_clear(&snapshot.records);
	}
	json_decref(reply);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	parse_head((const char *)data, size);
	parse_map((const char *)data, size);
	parse_bucket((const char *)data, size);
	decode_reply((const char *)data, size);
	return 0;
}
