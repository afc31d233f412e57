/* A lock service as latchctl reaches it. Every function that fails has said why. */
#pragma once

#include "lockclient/http/transport.h"
#include "server/ctl/host_server.h"
#include "server/ctl/options.h"

#include <jansson.h>
#include <limits.h>

struct service {
	const struct ctl_options *options;
	const char *path;			    /* or NULL */
	json_t *mount;				    /* the status of the mount that leads to the service, or NULL */
	char address[SERVER_ADDRESS_BYTES];	    /* of this host's server, or "" */
	char key_file[PATH_MAX], ca_file[PATH_MAX]; /* "" for the mount's; an option overrides either */
	struct transport_config config;
	struct transport *transport;
	json_t *failed;	 /* an object whose names are the addresses that did not answer */
	json_t *members; /* each one's status and "address"; with state "unreachable" if it gave none */
	json_t *errors;	 /* if it is an array, errors are added to it in place of the log */
};

/* Says why, and returns `status`. */
__attribute__((format(printf, 3, 4))) enum exit_status service_fail(struct service *service, enum exit_status status,
								    const char *format, ...);

/* Reads the mount's status, and talks to no server. Close the service also after a failure. */
enum exit_status service_open(struct service *service, const struct ctl_options *options, const char *path);
void service_close(struct service *service);
/* Makes a service that has no mount mean this host's server. */
void service_use_server(struct service *service, const struct host_server *server);

/* The key file that signs its requests, or NULL if there is none or it has not been opened. */
const char *service_key_file(const struct service *service);
/* NULL until a member has answered. */
const char *service_id(const struct service *service);

/* The addresses to try, in order; NULL after the last. One may come twice. */
const char *service_candidate(const struct service *service, size_t index);

/* Fills `members`, from the first server that answers. If only some answer, it also returns a failure. */
enum exit_status service_find_members(struct service *service);
bool member_is_reachable(const json_t *member);

/* Posts `arguments` to a route that older servers lack. Returns a new object or, with no complaint, NULL. */
json_t *service_try(struct service *service, const char *address, const char *route, const json_t *arguments);
/* Posts `arguments`, with a ticket added to them. `*ret_reply` is a new object. */
enum exit_status service_change(struct service *service, const char *address, const char *route, json_t *arguments,
				json_t **ret_reply);
/* Visits the rows of every page, for as long as `visit` returns true. */
enum exit_status service_list(struct service *service, const char *address, const char *route, const json_t *arguments,
			      bool (*visit)(void *context, json_t *row), void *context);

/* Keeps the first failure. */
static inline void note_status(enum exit_status *status, enum exit_status next)
{
	if (*status == EXIT_OK)
		*status = next;
}
