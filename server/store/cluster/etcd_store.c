/* The store of a cluster member. The event thread decides; a thread of its own carries each transaction to etcd. */
#include "core/timing.h"
#include "lockclient/http/transport.h"
#include "server/store/cluster/etcd.h"
#include "server/store/cluster/import.h"
#include "support/clock.h"
#include "support/id.h"
#include "support/log.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/timerfd.h>
#include <unistd.h>

enum {
	DEFAULT_TTL_MS = 3000,
	ETCD_SLACK_MS =
		3000,	    /* etcd raises a short lease, checks for its end twice a second, and may hold an election */
	FAREWELL_MS = 1000, /* how long a member that stops tries to give up its place */
	COMPLAINT_GAP_MS = 10000,
};

struct outcome {
	int result;
	int64_t received_ms;
	struct cluster_snapshot snapshot;
	char error[ERROR_BYTES];
};

struct etcd_store {
	struct store store; /* its `fd` is a timer: for the next transaction, or at once for an outcome */
	pthread_t thread;
	bool has_thread;

	pthread_mutex_t mutex;
	pthread_cond_t wanted;
	const struct cluster_transaction *transaction; /* mutex; not NULL while the store's thread has it */
	bool has_outcome, closing;		       /* mutex */

	/* The store's thread's while it has a transaction; else the event thread's. */
	struct etcd etcd;
	struct import import;
	struct outcome outcome;

	/* Event thread only. */
	struct cluster_config config;
	struct cluster *cluster;
	int64_t alarm_ms;
	uint64_t complaints; /* a bit for each error code logged since `complained_ms`; 0 while etcd works */
	int64_t complained_ms, failed_ms;
	bool has_joined;
	int fatal;
};

static uint64_t new_id(void *context)
{
	return id_random();
}

static void log_notice(void *context, bool warning, const char *text)
{
	if (warning)
		log_warning("cluster: %s", text);
	else
		log_info("cluster: %s", text);
}

/* Setting the timer also clears it. If that failed, latchd would still call `step` often enough. */
static void set_timer(const struct etcd_store *store, int64_t due)
{
	struct itimerspec timer = { 0 };
	if (due != NEVER)
		timer.it_value = (struct timespec){ due / 1000, due % 1000 * 1000000 + 1 };
	timerfd_settime(store->store.fd, TFD_TIMER_ABSTIME, &timer, NULL);
}

/* An imported directory is barred before the first write, or a crash could leave two services with one id. */
static void carry(struct etcd_store *store, const struct cluster_transaction *transaction)
{
	struct outcome *outcome = &store->outcome;
	if (transaction->writes.head.generation && import_mark(&store->import, true, outcome->error) < 0)
		outcome->result = -EROFS;
	else
		outcome->result = etcd_transact(&store->etcd, transaction, &outcome->snapshot, outcome->error);
	outcome->received_ms = clock_now_ms();
}

static void *run_transactions(void *context)
{
	struct etcd_store *store = context;
	pthread_mutex_lock(&store->mutex);
	while (!store->closing) {
		const struct cluster_transaction *transaction = store->transaction;
		if (!transaction) {
			pthread_cond_wait(&store->wanted, &store->mutex);
			continue;
		}
		pthread_mutex_unlock(&store->mutex);
		carry(store, transaction);
		pthread_mutex_lock(&store->mutex);
		store->transaction = NULL;
		store->has_outcome = true;
		set_timer(store, 0);
	}
	pthread_mutex_unlock(&store->mutex);
	return NULL;
}

/* Each kind of failure is logged once in a while, so that one URL's does not hide another's. */
static void complain(struct etcd_store *store, int64_t now)
{
	uint64_t kind = UINT64_C(1) << (-store->outcome.result % 64);
	if (!store->complaints || now - store->complained_ms >= COMPLAINT_GAP_MS) {
		store->complaints = 0;
		store->complained_ms = now;
	}
	if (!(store->complaints & kind))
		log_warning("waiting for etcd: %s", store->outcome.error);
	store->complaints |= kind;
	store->failed_ms = now;
}

/* A refusal stops only a latchd that is starting. One that serves waits for the administrator to put it right. */
static int take_failure(struct etcd_store *store, int64_t now, char error[ERROR_BYTES])
{
	int r = store->outcome.result;
	cluster_on_failure(store->cluster, now);
	if (r == -EBADMSG || r == -EPROTONOSUPPORT || r == -EROFS)
		return explain(error, r, "%s", store->outcome.error);
	if (r == -EACCES && !store->has_joined)
		return explain(error, r, "etcd: %s", store->outcome.error);
	complain(store, now);
	return 0;
}

static int take_snapshot(struct etcd_store *store, struct authority *authority, int64_t now, char error[ERROR_BYTES])
{
	if (store->complaints && now - store->failed_ms >= store->config.validity_ms) {
		store->complaints = 0;
		log_info("etcd is working");
	}
	int r = cluster_on_snapshot(store->cluster, authority, &store->outcome.snapshot, now, error);
	records_clear(&store->outcome.snapshot.records);
	store->has_joined |= cluster_is_member(store->cluster);
	return r;
}

static bool claim_outcome(struct etcd_store *store)
{
	pthread_mutex_lock(&store->mutex);
	bool has_outcome = store->has_outcome;
	store->has_outcome = false;
	pthread_mutex_unlock(&store->mutex);
	return has_outcome;
}

static void dispatch(struct etcd_store *store, const struct cluster_transaction *transaction)
{
	pthread_mutex_lock(&store->mutex);
	store->transaction = transaction;
	pthread_cond_signal(&store->wanted);
	pthread_mutex_unlock(&store->mutex);
}

static int step(struct store *base, struct authority *authority, int64_t now, char error[ERROR_BYTES])
{
	struct etcd_store *store = (struct etcd_store *)base;
	bool has_outcome = claim_outcome(store);
	if (has_outcome) {
		/* The wait for a dead member counts from here, and `now` may have been read before a stall. */
		now = later(now, store->outcome.received_ms);
		store->fatal = store->outcome.result < 0 ? take_failure(store, now, error)
							 : take_snapshot(store, authority, now, error);
		if (store->fatal)
			return store->fatal;
	}
	const struct cluster_transaction *transaction = cluster_next(store->cluster, authority, now);
	int64_t due = cluster_due(store->cluster);
	if (has_outcome || due != store->alarm_ms)
		set_timer(store, due);
	store->alarm_ms = due;
	if (transaction)
		dispatch(store, transaction);
	return 0;
}

static int drain(struct store *base, char error[ERROR_BYTES])
{
	if (cluster_drain(((struct etcd_store *)base)->cluster))
		return 0;
	return explain(error, -ENOTSUP, "no other member can take this one's slots; start another first");
}

static bool is_drained(const struct store *base)
{
	return cluster_has_left(((const struct etcd_store *)base)->cluster);
}

/* Otherwise the next latchd would have to wait until this one has surely stopped. */
static void give_up_place(struct etcd_store *store)
{
	char error[ERROR_BYTES];
	struct pollfd timer = { .fd = store->store.fd, .events = POLLIN };
	int64_t now = clock_now_ms(), deadline = now + FAREWELL_MS;
	cluster_stop(store->cluster);
	for (; now < deadline; now = clock_now_ms()) {
		if (step(&store->store, NULL, now, error) < 0 || cluster_has_left(store->cluster))
			return;
		poll(&timer, 1, (int)(deadline - now));
	}
}

static void stop_thread(struct etcd_store *store)
{
	pthread_mutex_lock(&store->mutex);
	store->closing = true;
	pthread_cond_signal(&store->wanted);
	pthread_mutex_unlock(&store->mutex);
	gateway_abort(store->etcd.gateway);
	pthread_join(store->thread, NULL);
}

static void close_store(struct store *base)
{
	struct etcd_store *store = (struct etcd_store *)base;
	char error[ERROR_BYTES];
	if (store->has_thread && !store->fatal)
		give_up_place(store);
	if (store->has_thread)
		stop_thread(store);
	/* Another service got into etcd first, so the directory is still the only home of its own. */
	if (store->fatal == -EEXIST && !store->has_joined && import_mark(&store->import, false, error) < 0)
		log_warning("%s", error);
	if (store->store.fd >= 0)
		close(store->store.fd);
	records_clear(&store->outcome.snapshot.records);
	cluster_free(store->cluster);
	etcd_close(&store->etcd);
	import_close(&store->import);
	free(store);
}

static int check_advertised(const char *address, char error[ERROR_BYTES])
{
	char cause[ERROR_BYTES];
	const char *scheme_end = strstr(address, "://"), *host = scheme_end ? scheme_end + strlen("://") : address;
	if (transport_check_full_address(address, cause) < 0)
		return explain(error, -EINVAL, "--advertise: %s", cause);
	for (const char *each = address; *each; each++)
		if (*each <= ' ' || *each > '~')
			return explain(error, -EINVAL, "--advertise takes printable ASCII with no spaces");
	if (strncmp(host, "0.0.0.0:", strlen("0.0.0.0:")) == 0 || strncmp(host, "[::]:", strlen("[::]:")) == 0)
		return explain(error, -EINVAL, "--advertise %s names no host; give the address that mounts reach",
			       address);
	return 0;
}

/* `imported` is the service in the state directory, or 0. */
static int check_adoption(const struct store_options *options, uint64_t imported, char error[ERROR_BYTES])
{
	if (options->adopt && imported && options->adopt != imported)
		return explain(error, -EEXIST, "cannot adopt " ID_FORMAT ": %s holds service " ID_FORMAT,
			       options->adopt, options->state_directory, imported);
	return 0;
}

static int configure(struct etcd_store *store, const struct store_options *options, char error[ERROR_BYTES])
{
	const struct cluster_import *import = &store->import.state;
	int64_t ttl_ms = store->etcd.ttl_ms;
	int r = check_adoption(options, import->service, error);
	if (r < 0)
		return r;
	store->config = (struct cluster_config){
		.address = options->etcd.advertise,
		.lease_ms = options->lease_ms,
		.validity_ms = earlier(ttl_ms * 2 / 3, options->lease_ms / 2),
		.patience_ms = 2 * ttl_ms + ETCD_SLACK_MS,
		.date = time(NULL),
		.adopt = options->adopt,
		.import = import->service ? import : NULL,
		.is_loopback = options->etcd.trust_advertise ? NULL : transport_is_loopback,
	};
	return check_advertised(options->etcd.advertise, error);
}

static int start(struct etcd_store *store, char error[ERROR_BYTES])
{
	static const struct cluster_hooks hooks = { .new_id = new_id, .notice = log_notice };
	store->cluster = cluster_new(&store->config, &hooks);
	if (!store->cluster)
		return explain(error, -ENOMEM, "out of memory");
	store->store.fd = timerfd_create(CLOCK_BOOTTIME, TFD_CLOEXEC | TFD_NONBLOCK);
	int r = store->store.fd < 0 ? errno : pthread_create(&store->thread, NULL, run_transactions, store);
	store->has_thread = r == 0;
	return r ? explain(error, -r, "cannot start the thread that talks to etcd: %s", strerror(r)) : 0;
}

int etcd_store_open(const struct store_options *options, struct store **ret_store, char error[ERROR_BYTES])
{
	static const struct store_ops ops = { step, drain, is_drained, close_store };
	struct etcd_store *store = transport_global_init() == 0 ? calloc(1, sizeof *store) : NULL;
	if (!store)
		return explain(error, -ENOMEM, "out of memory");
	store->store = (struct store){ .ops = &ops, .fd = -1 };
	store->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	store->wanted = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	int r = import_open(&store->import, options->state_directory, error);
	if (r == 0)
		r = etcd_open(&store->etcd, &options->etcd, options->etcd.ttl_ms ?: DEFAULT_TTL_MS, error);
	if (r == 0)
		r = configure(store, options, error) ?: start(store, error);
	if (r < 0)
		close_store(&store->store);
	else
		*ret_store = &store->store;
	return r;
}

static int check_import(const struct store_options *options, char error[ERROR_BYTES])
{
	struct saved_state state = { 0 };
	if (!options->state_directory)
		return 0;
	int r = state_directory_peek(options->state_directory, &state, error);
	if (r == 0)
		r = check_adoption(options, state.service, error);
	if (r == 0 && !state.imported)
		r = state_directory_check_writable(options->state_directory, error);
	state_clear(&state);
	return r == -ENOENT ? 0 : r;
}

int etcd_store_check(const struct store_options *options, char error[ERROR_BYTES])
{
	struct etcd etcd;
	if (transport_global_init() < 0)
		return explain(error, -EIO, "cannot start libcurl");
	int r = etcd_open(&etcd, &options->etcd, DEFAULT_TTL_MS, error);
	if (r < 0)
		return r;
	etcd_close(&etcd);
	r = check_advertised(options->etcd.advertise, error);
	return r < 0 ? r : check_import(options, error);
}
