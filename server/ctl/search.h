/* Which lock services a command line means: the one that PATH or --server names, or else those of this host's mounts,
 * or else this host's server. */
#pragma once

#include "server/ctl/service.h"

enum search {
	SEARCH_ALL,
	SEARCH_ONE_TO_CHANGE, /* several are a usage error; it takes the admin key if this host has it */
	SEARCH_OWN_SERVER,    /* as that, and no mount is looked at */
};

struct services {
	struct service *each;
	size_t count;
};

/* Gives at least one, or logs why not. `path` may be NULL. Close them also after a failure. */
enum exit_status services_open(struct services *services, const struct ctl_options *options, const char *path,
			       enum search search);
void services_close(struct services *services);

/* Calls service_find_members on each. Returns whether any member was found, and notes a failure in `status`. */
bool services_find_members(struct services *services, enum exit_status *status);
