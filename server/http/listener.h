/* The listening socket. */
#pragma once

#include "core/error.h"

#include <netdb.h>
#include <stdbool.h>

enum { ADDRESS_BYTES = NI_MAXHOST + NI_MAXSERV + 3 };

/* Listens on HOST:PORT, and writes the numeric address that it got to `ret_address`.
 * Returns the socket, or -errno with one line in `error`. */
int listener_open(const char *address, bool loopback_only, char ret_address[ADDRESS_BYTES], char error[ERROR_BYTES]);
