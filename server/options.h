/* latchd's command line. */
#pragma once

#include "core/error.h"
#include "server/store/store.h"
#include "support/log.h"

#define DEFAULT_STATE_DIRECTORY "/var/lib/latchfs"

enum { EXIT_USAGE = 2 };

/* The strings point into the arguments. */
struct server_options {
	const char *listen;
	const char *key_file, *admin_key_file;
	const char *tls_certificate_file, *tls_key_file;
	unsigned max_connections;
	enum log_level log_level;
	bool insecure, syslog, check, help, version;
	struct store_options store;
};

extern const char server_usage[];

/* Returns 0, or -EINVAL with one line in `error`. */
int server_options_parse(int count, char **arguments, struct server_options *ret_options, char error[ERROR_BYTES]);
