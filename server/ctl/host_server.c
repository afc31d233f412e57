#include "server/ctl/host_server.h"

#include "support/defaults.h"
#include "support/flags.h"
#include "support/log.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum flag { LISTEN, ADVERTISE, KEY_FILE, ADMIN_KEY_FILE, CERTIFICATE, FLAG_COUNT };

/* It passes over latchd's other flags and their values. */
static void pick_flags(struct defaults *defaults, const char *values[FLAG_COUNT])
{
	static const struct option flags[] = {
		[LISTEN] = { "listen", required_argument, NULL, 0 },
		[ADVERTISE] = { "advertise", required_argument, NULL, 0 },
		[KEY_FILE] = { "key-file", required_argument, NULL, 0 },
		[ADMIN_KEY_FILE] = { "admin-key-file", required_argument, NULL, 0 },
		[CERTIFICATE] = { "tls-cert", required_argument, NULL, 0 },
		[FLAG_COUNT] = { 0 },
	};
	optind = 0;
	for (int code, index; (code = getopt_long(defaults->count, defaults->words, "-:", flags, &index)) != -1;)
		if (code == 0)
			values[index] = optarg;
}

/* The loopback host that reaches a server which listens on every address, or NULL if it listens on one. */
static const char *loopback_for(const char *listen)
{
	if (listen[0] == ':' || strncmp(listen, "0.0.0.0:", strlen("0.0.0.0:")) == 0)
		return "127.0.0.1";
	return strncmp(listen, "[::]:", strlen("[::]:")) == 0 ? "[::1]" : NULL;
}

/* A certificate is for a name that other hosts use, and so seldom for loopback. */
static void choose_address(const char *const values[FLAG_COUNT], char ret_address[SERVER_ADDRESS_BYTES])
{
	char own_name[HOST_NAME_MAX + 1];
	bool has_tls = *values[CERTIFICATE];
	const char *given = has_tls && *values[ADVERTISE] ? values[ADVERTISE] : values[LISTEN];
	const char *scheme = has_tls && !strstr(given, "://") ? "https://" : "";
	const char *host = loopback_for(given);
	if (host && has_tls && gethostname(own_name, sizeof own_name) == 0)
		host = own_name;
	if (host)
		snprintf(ret_address, SERVER_ADDRESS_BYTES, "%s%s%s", scheme, host, strrchr(given, ':'));
	else
		snprintf(ret_address, SERVER_ADDRESS_BYTES, "%s%s", scheme, given);
}

/* The service runs in the root directory. */
static void copy_file_name(const char *name, char ret_path[PATH_MAX])
{
	bool is_relative = *name && *name != '/';
	snprintf(ret_path, PATH_MAX, "%s%s", is_relative ? "/" : "", name);
}

void host_server_find(struct host_server *ret_server)
{
	static struct defaults defaults;
	char error[ERROR_BYTES];
	const char *values[FLAG_COUNT] = { DEFAULT_ADDRESS, "", "", "", "" };
	int r = defaults_read(DEFAULTS_PATH, &defaults, error);
	if (r == 0)
		pick_flags(&defaults, values);
	else if (r != -ENOENT)
		log_warning("%s", error);
	ret_server->is_configured = r == 0;
	choose_address(values, ret_server->address);
	copy_file_name(values[KEY_FILE], ret_server->key_file);
	copy_file_name(values[ADMIN_KEY_FILE], ret_server->admin_key_file);
	copy_file_name(values[CERTIFICATE], ret_server->ca_file); /* the server's own certificate vouches for it */
}
