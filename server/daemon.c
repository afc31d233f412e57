#include "server/daemon.h"

#include "core/timing.h"
#include "server/api/drain.h"
#include "server/api/routes.h"
#include "server/http/certificate.h"
#include "server/http/listener.h"
#include "server/notify.h"
#include "server/self_check.h"
#include "support/clock.h"
#include "support/id.h"

#include <errno.h>
#include <signal.h>
#include <sodium.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

enum {
	STORE_STEP_MS = 100,
	DRAIN_MS = 5000, /* after this, the other members take over as from one that crashed */
	SPARE_DESCRIPTORS = 128,
};

/* Event thread only. */
struct daemon {
	const struct server_options *options;
	struct api api;
	struct self_check *self_check; /* NULL once it has passed, or if none is needed */
	int signals;		       /* a signalfd */
	bool signalled, store_readable;
	int64_t stop_by_ms; /* NEVER until a signal asks it to stop */
};

static void on_notice(void *context, enum authority_notice notice, uint64_t session, const char *host, const char *text)
{
	const char *name = *host ? host : "an unknown host";
	switch (notice) {
	case AUTHORITY_JOINED:
		log_info("session " ID_FORMAT " of %s joined", session, name);
		break;
	case AUTHORITY_LEFT:
		log_info("session " ID_FORMAT " of %s left", session, name);
		break;
	case AUTHORITY_REVOKED:
		log_warning("session " ID_FORMAT " of %s is revoked: %s", session, name, text);
		break;
	case AUTHORITY_REFUSED:
		log_warning("refused a mount: %s", text);
		break;
	case AUTHORITY_RECOVERED:
		log_info("recovery has finished: granting locks");
		break;
	}
}

static int load_certificate(const struct server_options *options, struct certificate **ret_certificate,
			    char error[ERROR_BYTES])
{
	*ret_certificate = NULL;
	if (!options->tls_certificate_file)
		return 0;
	return certificate_load(options->tls_certificate_file, options->tls_key_file, ret_certificate, error);
}

static bool reloaded(int result, const char *error)
{
	if (result < 0)
		log_error("%s; the old one stays in use", error);
	return result == 0;
}

static void reload(struct daemon *daemon)
{
	char error[ERROR_BYTES];
	struct certificate *certificate;
	bool whole = reloaded(load_certificate(daemon->options, &certificate, error), error);
	if (certificate)
		http_set_certificate(daemon->api.http, certificate);
	if (daemon->api.keys)
		whole &= reloaded(keyring_reload(daemon->api.keys, error), error);
	if (daemon->api.admin_keys)
		whole &= reloaded(keyring_reload(daemon->api.admin_keys, error), error);
	daemon->api.failed_reloads += !whole;
	if (whole)
		log_info("reloaded the keys and the certificate");
}

/* A second signal does not wait for the drain. */
static void begin_stop(struct daemon *daemon)
{
	char why_not[ERROR_BYTES];
	notify_manager("STOPPING=1");
	bool wait = daemon->stop_by_ms == NEVER && drain_begin(&daemon->api, why_not) == 0;
	daemon->stop_by_ms = clock_now_ms() + (wait ? DRAIN_MS : 0);
}

static void handle_signals(struct daemon *daemon)
{
	struct signalfd_siginfo signal;
	daemon->signalled = false;
	while (read(daemon->signals, &signal, sizeof signal) == sizeof signal) {
		if (signal.ssi_signo == SIGHUP)
			reload(daemon);
		else
			begin_stop(daemon);
	}
}

static bool is_finished(struct daemon *daemon, int64_t now)
{
	if (daemon->api.draining && drain_advance(&daemon->api))
		return true;
	if (!daemon->api.draining)
		return daemon->stop_by_ms != NEVER;
	if (now < daemon->stop_by_ms)
		return false;
	log_warning("stopping before the drain has finished; the other members will take over after a delay");
	return true;
}

/* A member joins its cluster in its store's first steps, so those wait for the self-check. */
static int step_store(struct daemon *daemon, int64_t now, char error[ERROR_BYTES])
{
	if (daemon->self_check && !self_check_has_passed(daemon->self_check, now))
		return 0;
	self_check_free(daemon->self_check);
	daemon->self_check = NULL;
	return daemon->api.store->ops->step(daemon->api.store, daemon->api.authority, now, error);
}

static int serve(struct daemon *daemon, char error[ERROR_BYTES])
{
	struct api *api = &daemon->api;
	for (;;) {
		int64_t now = clock_now_ms();
		authority_tick(api->authority, now);
		int r = step_store(daemon, now, error);
		if (r < 0 || is_finished(daemon, now))
			return r;
		int64_t idle_ms = earlier(authority_tick_due(api->authority) - now, STORE_STEP_MS);
		r = http_run(api->http, later(idle_ms, 0));
		if (r < 0)
			return explain(error, r, "the HTTP server failed: %s", strerror(-r));
		if (daemon->signalled)
			handle_signals(daemon);
	}
}

/* Before the store's threads start, so that each inherits the mask. The log's thread blocks every signal. */
static int catch_signals(struct daemon *daemon, char error[ERROR_BYTES])
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, SIGHUP);
	sigaddset(&set, SIGINT);
	sigaddset(&set, SIGTERM);
	if (signal(SIGPIPE, SIG_IGN) == SIG_ERR || signal(SIGXFSZ, SIG_IGN) == SIG_ERR ||
	    sigprocmask(SIG_BLOCK, &set, NULL) < 0 ||
	    (daemon->signals = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK)) < 0)
		return explain(error, -errno, "cannot catch signals: %s", strerror(errno));
	return 0;
}

/* Connections must never take the descriptors that the store needs. */
static unsigned affordable_connections(unsigned wanted)
{
	struct rlimit limit;
	if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
		return wanted;
	if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max }) == 0)
		limit.rlim_cur = limit.rlim_max;
	if (limit.rlim_cur >= (rlim_t)wanted + SPARE_DESCRIPTORS)
		return wanted;
	unsigned room = later((int64_t)limit.rlim_cur - SPARE_DESCRIPTORS, 1);
	log_info("the limit on open files leaves room for %u connections", room);
	return room;
}

static int open_keys(const char *path, struct keyring **ret_keys, char error[ERROR_BYTES])
{
	return path ? keyring_open(path, ret_keys, error) : 0;
}

static int open_http(struct daemon *daemon, char address[ADDRESS_BYTES], char error[ERROR_BYTES])
{
	const struct server_options *options = daemon->options;
	struct certificate *certificate;
	int r = load_certificate(options, &certificate, error);
	if (r < 0)
		return r;
	int listener = listener_open(options->listen, !options->key_file && !options->insecure, address, error);
	if (listener < 0) {
		certificate_release(certificate);
		return listener;
	}
	struct http_hooks hooks = { &daemon->api, route_is_urgent, route_request, route_hangup };
	return http_start(listener, certificate, affordable_connections(options->max_connections), &hooks,
			  &daemon->api.http, error);
}

static int open_authority(struct daemon *daemon, char error[ERROR_BYTES])
{
	const struct store_options *options = &daemon->options->store;
	struct authority_hooks hooks = { &daemon->api, route_reply, on_notice };
	daemon->api.authority = authority_new(options->lease_ms, &hooks);
	if (!daemon->api.authority)
		return explain(error, -ENOMEM, "out of memory");
	int r = (options->etcd.urls ? etcd_store_open : directory_store_open)(options, &daemon->api.store, error);
	if (r < 0)
		return r;
	r = http_watch(daemon->api.http, daemon->api.store->fd, &daemon->store_readable);
	if (r == 0)
		r = http_watch(daemon->api.http, daemon->signals, &daemon->signalled);
	return r < 0 ? explain(error, r, "cannot watch a descriptor: %s", strerror(-r)) : 0;
}

static int open_self_check(struct daemon *daemon, char error[ERROR_BYTES])
{
	const struct etcd_options *etcd = &daemon->options->store.etcd;
	if (!etcd->urls || etcd->trust_advertise)
		return 0;
	daemon->self_check = self_check_new(daemon->options, &daemon->api);
	return daemon->self_check ? 0 : explain(error, -ENOMEM, "out of memory");
}

/* The store comes last, so that a mistake in the options leaves the state untouched. */
static int start(struct daemon *daemon, char error[ERROR_BYTES])
{
	const struct server_options *options = daemon->options;
	char address[ADDRESS_BYTES];
	if (sodium_init() < 0)
		return explain(error, -EIO, "libsodium cannot start");
	int r = catch_signals(daemon, error);
	if (r < 0)
		return r;
	r = open_keys(options->key_file, &daemon->api.keys, error);
	if (r < 0)
		return r;
	r = open_keys(options->admin_key_file, &daemon->api.admin_keys, error);
	if (r < 0)
		return r;
	r = open_http(daemon, address, error);
	if (r < 0)
		return r;
	r = open_authority(daemon, error);
	if (r < 0)
		return r;
	r = open_self_check(daemon, error);
	if (r < 0)
		return r;
	log_info("version " LATCHFS_VERSION " is listening on %s://%s, with %s and a lease of %g s",
		 options->tls_certificate_file ? "https" : "http", address, daemon->api.keys ? "a key" : "no key",
		 options->store.lease_ms / 1000.0);
	notify_manager("READY=1");
	return 0;
}

int daemon_run(const struct server_options *options, char error[ERROR_BYTES])
{
	struct daemon daemon = {
		.options = options,
		.api.started_ms = clock_now_ms(),
		.signals = -1,
		.stop_by_ms = NEVER,
	};
	int r = start(&daemon, error);
	if (r == 0)
		r = serve(&daemon, error);
	self_check_free(daemon.self_check);
	drain_abandon(&daemon.api);
	authority_free(daemon.api.authority);
	http_stop(daemon.api.http);
	if (daemon.api.store)
		daemon.api.store->ops->close(daemon.api.store);
	keyring_free(daemon.api.keys);
	keyring_free(daemon.api.admin_keys);
	if (daemon.signals >= 0)
		close(daemon.signals);
	if (r == 0)
		log_info("stopped");
	return r;
}
