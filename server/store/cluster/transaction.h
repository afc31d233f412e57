/* A transaction and its snapshot in the JSON of etcd's /v3/kv/txn. No I/O.
 *
 * The keys are PREFIX/head, PREFIX/records/map, PREFIX/records/roster/NN and PREFIX/alive/SERVER.
 */
#pragma once

#include "core/error.h"
#include "server/store/cluster/records.h"

#include <jansson.h>

enum { PREFIX_MAX_BYTES = 200 };

/* `lease` is the id of the etcd lease for a sign of life. Returns NULL if memory is short. */
json_t *transaction_encode(const struct cluster_transaction *transaction, const char *prefix, const char *lease);

/* Fills in a snapshot whose records are empty, and are left so after an error. Returns 0, or with one line in
 * `error`: -EBADMSG or -EPROTONOSUPPORT if the records are damaged or newer; -EPROTO or -ENOMEM, which may pass. */
int transaction_decode(const struct cluster_transaction *transaction, const char *prefix, const json_t *reply,
		       struct cluster_snapshot *snapshot, char error[ERROR_BYTES]);
