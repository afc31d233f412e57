/* Whether a lock and a read would work now and, if not, why not and what to do. */
#pragma once

#include "server/ctl/host_mounts.h"
#include "server/ctl/service.h"

enum { VERDICT_BYTES = 2048 };

enum health_state {
	HEALTH_GOOD,
	HEALTH_UNKNOWN, /* nothing is known to be wrong, but the servers do not accept latchctl's key */
	HEALTH_BAD,
};

struct health {
	struct service service; /* what the mount and the servers said */
	int path_error;		/* 0, or the -errno of asking the path for its mount's status */
	bool in_mount;		/* the path leads into a latchfs mount, dead or alive */
	enum health_state state;
	enum exit_status status;
	char verdict[VERDICT_BYTES]; /* one printable line */
};

/* Checks the mount that `path` is in and its servers or, if `path` is NULL, the servers that the options name.
 * It logs nothing: the errors are in `service.errors`. Close `service` afterwards. */
void health_check(struct health *health, const struct ctl_options *options, const char *path);
/* The same for a mount that has been asked already, which must outlive `health`, and for this host's server. */
void health_check_mount(struct health *health, const struct ctl_options *options, const struct host_mount *mount);
void health_check_server(struct health *health, const struct ctl_options *options, const struct host_server *server);
