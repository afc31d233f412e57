/* Where a service's durable state lives: a state directory, or etcd. Used from latchd's one event thread. */
#pragma once

#include "core/error.h"
#include "server/authority/authority.h"

struct store;

struct store_ops {
	/* Takes the authority's tasks and tells it what has become known. Never waits for a disk or the network.
	 * latchd calls it after each batch of requests, when `fd` is readable, and at least every 100 ms.
	 * Returns 0, or -errno with `error` set if latchd must stop. */
	int (*step)(struct store *store, struct authority *authority, int64_t now, char error[ERROR_BYTES]);
	/* Starts handing every slot to other members. Returns 0, or -errno with `error` set if nobody can take them. */
	int (*drain)(struct store *store, char error[ERROR_BYTES]);
	bool (*is_drained)(const struct store *store);
	void (*close)(struct store *store);
};

struct store {
	const struct store_ops *ops;
	int fd;		      /* readable when `step` has work; `step` clears it */
	_Atomic bool failing; /* a state directory that cannot be written; its writer thread sets it */
};

struct etcd_options {
	const char *urls; /* separated by commas */
	const char *advertise;
	bool trust_advertise; /* it is not checked */
	const char *prefix;   /* NULL: the default */
	const char *ca_file, *certificate_file, *private_key_file;
	const char *user, *password_file;
	int64_t ttl_ms; /* 0: the default */
};

struct store_options {
	const char *state_directory; /* with etcd: one to import, if it is not empty; may be NULL */
	int64_t lease_ms;
	uint64_t adopt; /* a service id, or 0 */
	struct etcd_options etcd;
};

/* Each returns 0, or -errno with one line in `error`. `options` must outlive the store. */
int directory_store_open(const struct store_options *options, struct store **ret_store, char error[ERROR_BYTES]);
int etcd_store_open(const struct store_options *options, struct store **ret_store, char error[ERROR_BYTES]);

/* Each finds what would make the store's open fail. It writes, locks and sends nothing, so a latchd may be running. */
int directory_store_check(const struct store_options *options, char error[ERROR_BYTES]);
int etcd_store_check(const struct store_options *options, char error[ERROR_BYTES]);
