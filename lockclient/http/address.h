/* A server's address, as people write it: HOST, HOST:PORT or a URL. Nothing here looks a name up. */
#pragma once

#include "core/bounds.h"
#include "core/error.h"

#include <stdbool.h>

#define DEFAULT_PORT "7390"

enum { FULL_ADDRESS_BYTES = LIMIT_LABEL_BYTES + sizeof ":" DEFAULT_PORT };

/* Each returns 0, or -EINVAL with the cause. The second refuses a bare HOST, for where DEFAULT_PORT would be a guess.
 */
int transport_check_address(const char *address, char error[ERROR_BYTES]);
int transport_check_full_address(const char *address, char error[ERROR_BYTES]);

/* Copies a good address, and adds DEFAULT_PORT to a bare HOST. */
void transport_complete_address(const char *address, char ret_full[FULL_ADDRESS_BYTES]);

/* Whether a good address is localhost or a numeric loopback one, and so means another machine to each host. */
bool transport_is_loopback(const char *address);
