#include "server/check.h"

#include "server/http/certificate.h"
#include "server/http/listener.h"
#include "support/defaults.h"
#include "support/keyring.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SERVICE_USER "latchd"

typedef int check_function(const struct server_options *options, char error[ERROR_BYTES]);

static int check_key_file(const char *path, char error[ERROR_BYTES])
{
	struct keyring *keys = NULL;
	int r = path ? keyring_open(path, &keys, error) : 0;
	keyring_free(keys);
	return r;
}

static int check_key(const struct server_options *options, char error[ERROR_BYTES])
{
	return check_key_file(options->key_file, error);
}

static int check_admin_key(const struct server_options *options, char error[ERROR_BYTES])
{
	return check_key_file(options->admin_key_file, error);
}

static int check_certificate(const struct server_options *options, char error[ERROR_BYTES])
{
	struct certificate *certificate = NULL;
	if (!options->tls_certificate_file)
		return 0;
	int r = certificate_load(options->tls_certificate_file, options->tls_key_file, &certificate, error);
	certificate_release(certificate);
	return r;
}

/* Returns the length of the address up to its port, or 0 if it does not end in a valid one. */
static size_t length_before_port(const char *address)
{
	const char *colon = strrchr(address, ':');
	if (!colon || !colon[1] || colon[1 + strspn(colon + 1, "0123456789")])
		return 0;
	return strtoul(colon + 1, NULL, 10) <= UINT16_MAX ? colon + 1 - address : 0;
}

/* The real port belongs to the server, which may be running or about to start. So this binds port 0 of the same host,
 * and accepts nothing. An address with no valid port is tried as it is, for listener_open to refuse. */
static int check_listen(const struct server_options *options, char error[ERROR_BYTES])
{
	char trial[ADDRESS_BYTES], bound[ADDRESS_BYTES], cause[ERROR_BYTES];
	size_t length = length_before_port(options->listen);
	snprintf(trial, sizeof trial, "%.*s0", (int)length, options->listen);
	const char *tried = length > 0 ? trial : options->listen;
	int fd = listener_open(tried, !options->key_file && !options->insecure, bound, cause);
	if (fd >= 0) {
		close(fd);
		return 0;
	}
	const char *quoted = strstr(cause, tried);
	if (!quoted)
		return explain(error, fd, "%s", cause);
	return explain(error, fd, "%.*s%s%s", (int)(quoted - cause), cause, options->listen, quoted + strlen(tried));
}

static int check_store(const struct server_options *options, char error[ERROR_BYTES])
{
	if (options->store.etcd.urls)
		return etcd_store_check(&options->store, error);
	return options->store.state_directory ? directory_store_check(&options->store, error) : 0;
}

int check_options(const struct server_options *options)
{
	static check_function *const checks[] = {
		check_key, check_admin_key, check_certificate, check_listen, check_store,
	};
	if (sodium_init() < 0) {
		log_error("libsodium cannot start");
		return EXIT_FAILURE;
	}
	int status = EXIT_SUCCESS;
	for (size_t i = 0; i < sizeof checks / sizeof *checks; i++) {
		char error[ERROR_BYTES];
		if (checks[i](options, error) < 0) {
			log_error("%s", error);
			status = EXIT_FAILURE;
		}
	}
	if (status == EXIT_SUCCESS)
		puts("The configuration is good.");
	return fflush(stdout) == 0 ? status : EXIT_FAILURE;
}

/* Root can read a key that the service cannot, which is the usual mistake. */
static int act_as_service(void)
{
	if (chdir("/") < 0)
		return -errno;
	const struct passwd *user = geteuid() == 0 ? getpwnam(SERVICE_USER) : NULL;
	if (!user)
		return 0;
	uid_t uid = user->pw_uid;
	gid_t gid = user->pw_gid;
	if (initgroups(SERVICE_USER, gid) < 0)
		return -errno;
	if (setgid(gid) < 0)
		return -errno;
	return setuid(uid) < 0 ? -errno : 0;
}

static int read_service_options(struct server_options *ret_options)
{
	static struct defaults defaults;
	char error[ERROR_BYTES];
	int r = defaults_read(DEFAULTS_PATH, &defaults, error);
	if (r < 0 && r != -ENOENT) {
		log_error("%s", error);
		return EXIT_FAILURE;
	}
	if (server_options_parse(defaults.count, defaults.words, ret_options, error) < 0) {
		log_error(DEFAULTS_PATH ": %s", error);
		return EXIT_USAGE;
	}
	return EXIT_SUCCESS;
}

static void announce(void)
{
	bool has_file = access(DEFAULTS_PATH, F_OK) == 0;
	const struct passwd *user = getpwuid(geteuid());
	printf("Checking %s", has_file ? DEFAULTS_PATH : "the defaults, for want of " DEFAULTS_PATH);
	if (user)
		printf(", as the user %s", user->pw_name);
	puts(".");
}

int check_service(void)
{
	struct server_options options;
	int status = read_service_options(&options);
	if (status != EXIT_SUCCESS)
		return status;
	int r = act_as_service();
	if (r < 0) {
		log_error("cannot act as the user " SERVICE_USER ": %s", strerror(-r));
		return EXIT_FAILURE;
	}
	const char *directory = options.store.state_directory;
	bool systemd_makes_it = directory && strcmp(directory, DEFAULT_STATE_DIRECTORY) == 0;
	if (systemd_makes_it && access(directory, F_OK) < 0 && errno == ENOENT)
		options.store.state_directory = NULL;

	announce();
	return check_options(&options);
}
