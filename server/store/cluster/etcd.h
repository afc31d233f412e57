/* A member's dealings with etcd: its transactions, and the lease that its sign of life hangs on. */
#pragma once

#include "core/error.h"
#include "server/store/cluster/gateway.h"
#include "server/store/cluster/transaction.h"

enum { LEASE_ID_BYTES = 24 };

struct etcd {
	struct gateway *gateway;
	char prefix[PREFIX_MAX_BYTES + 1];
	int64_t ttl_ms;
	char lease[LEASE_ID_BYTES]; /* "" if it has none */
	uint64_t lease_server;	    /* the incarnation that the lease is for */
	int64_t renewed_ms;
};

/* Sends nothing. Returns 0, or -errno with one line in `error`. */
int etcd_open(struct etcd *etcd, const struct etcd_options *options, int64_t ttl_ms, char error[ERROR_BYTES]);
void etcd_close(struct etcd *etcd);

/* Blocks. It also renews the lease, so a member that stops making transactions soon looks dead.
 * Returns 0, or an error of gateway_call or transaction_decode. */
int etcd_transact(struct etcd *etcd, const struct cluster_transaction *transaction, struct cluster_snapshot *snapshot,
		  char error[ERROR_BYTES]);
