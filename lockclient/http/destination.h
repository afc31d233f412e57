/* Where one libcurl handle connects. It is handed the resolver's addresses and so looks nothing up itself, but its URL
 * keeps the name, which TLS verifies. */
#pragma once

#include "lockclient/http/resolver.h"

#include <curl/curl.h>

/* Starts as all zero. It belongs to the thread that uses the handle. */
struct destination {
	struct host_name *host;	    /* NULL if the URL needs no lookup */
	char *name_and_port;	    /* NAME:PORT */
	struct address_list pinned; /* what the handle has been given */
	struct curl_slist *entry;   /* the same, as libcurl reads it */
	bool failed;		    /* the last request did */
	bool is_outdated;	    /* a kept connection was made before `pinned` last changed */
};

void destination_done(struct destination *destination);

/* Returns 0 or -ENOMEM. */
int destination_set(struct destination *destination, CURLU *url);

/* The rest need a `host`. */

/* Before a request. Returns 0, -ENOMEM, or an error of resolver_get. */
int destination_prepare(struct destination *destination, CURL *easy, int64_t wait_ms, const char **ret_cause);
/* During a request: whether it has got as far as sending. */
bool destination_is_connected(CURL *easy);
/* Until then: looks the name up again, and says whether it has lost the address that was tried first. */
bool destination_has_moved(struct destination *destination);
/* After a request. */
void destination_learn(struct destination *destination, CURL *easy, bool succeeded);
