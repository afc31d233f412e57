#include "server/store/cluster/etcd.h"

#include "core/timing.h"
#include "support/clock.h"

#include <errno.h>
#include <string.h>

#define DEFAULT_PREFIX "/latchfs"

enum { RENEWALS_PER_TTL = 6, LEAST_TIMEOUT_MS = 500 };

int etcd_open(struct etcd *etcd, const struct etcd_options *options, int64_t ttl_ms, char error[ERROR_BYTES])
{
	const char *prefix = options->prefix ?: DEFAULT_PREFIX;
	size_t length = strlen(prefix);
	*etcd = (struct etcd){ .ttl_ms = ttl_ms };
	while (length && prefix[length - 1] == '/')
		length--;
	if (length > PREFIX_MAX_BYTES)
		return explain(error, -EINVAL, "--etcd-prefix may have at most %d bytes", PREFIX_MAX_BYTES);
	memcpy(etcd->prefix, prefix, length);
	/* There is time to try a second URL before the lease ends. */
	return gateway_open(options, later(ttl_ms / 3, LEAST_TIMEOUT_MS), &etcd->gateway, error);
}

void etcd_close(struct etcd *etcd)
{
	gateway_close(etcd->gateway);
}

static int renew_lease(struct etcd *etcd, char error[ERROR_BYTES])
{
	json_t *reply;
	int64_t now = clock_now_ms();
	if (!etcd->lease[0] || now < etcd->renewed_ms + etcd->ttl_ms / RENEWALS_PER_TTL)
		return 0;
	int r = gateway_call(etcd->gateway, "/v3/lease/keepalive", json_pack("{ss}", "ID", etcd->lease), &reply, error);
	if (r < 0)
		return r;
	/* A lease that has ended is no error to etcd: it has no time left. */
	if (!json_object_get(reply, "TTL"))
		etcd->lease[0] = '\0';
	etcd->renewed_ms = now;
	json_decref(reply);
	return 0;
}

static int obtain_lease(struct etcd *etcd, char error[ERROR_BYTES])
{
	json_t *reply;
	json_int_t seconds = (etcd->ttl_ms + 999) / 1000;
	etcd->renewed_ms = clock_now_ms();
	int r = gateway_call(etcd->gateway, "/v3/lease/grant", json_pack("{sI}", "TTL", seconds), &reply, error);
	if (r < 0)
		return r;
	const char *id = json_string_value(json_object_get(reply, "ID"));
	if (id && id[0] && strlen(id) < sizeof etcd->lease)
		snprintf(etcd->lease, sizeof etcd->lease, "%s", id);
	else
		r = explain(error, -EPROTO, "the reply to a request for a lease holds none");
	json_decref(reply);
	return r;
}

/* Each incarnation has a lease of its own, so that the sign of an earlier one lapses. */
static int tend_lease(struct etcd *etcd, const struct cluster_transaction *transaction, char error[ERROR_BYTES])
{
	if (etcd->lease_server != transaction->server)
		etcd->lease[0] = '\0';
	etcd->lease_server = transaction->server;
	int r = renew_lease(etcd, error);
	return r == 0 && transaction->announce && !etcd->lease[0] ? obtain_lease(etcd, error) : r;
}

int etcd_transact(struct etcd *etcd, const struct cluster_transaction *transaction, struct cluster_snapshot *snapshot,
		  char error[ERROR_BYTES])
{
	json_t *reply = NULL;
	int r = tend_lease(etcd, transaction, error);
	if (r == 0)
		r = gateway_call(etcd->gateway, "/v3/kv/txn",
				 transaction_encode(transaction, etcd->prefix, etcd->lease), &reply, error);
	if (r == -ENOENT)
		etcd->lease[0] = '\0';
	if (r == 0)
		r = transaction_decode(transaction, etcd->prefix, reply, snapshot, error);
	json_decref(reply);
	return r;
}
