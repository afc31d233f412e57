/* How to reach the latchd that this host's latchd.service starts. */
#pragma once

#include <limits.h>
#include <stdbool.h>

enum { SERVER_ADDRESS_BYTES = 1024 };

/* A file that is not named is "". */
struct host_server {
	bool is_configured; /* otherwise the rest is latchd's defaults */
	char address[SERVER_ADDRESS_BYTES];
	char key_file[PATH_MAX], admin_key_file[PATH_MAX], ca_file[PATH_MAX];
};

/* If the configuration cannot be read, it warns and gives the defaults. */
void host_server_find(struct host_server *ret_server);
