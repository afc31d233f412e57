/* The addresses of host names, for the whole process. Lookups run in the background, and the last good answer stays in
 * use until there is a better one. So a resolver that is slow or down holds up only the very first use of a name.
 *
 * Any thread may call these, but not while it acts for a user: a lookup's thread inherits its credentials. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MOST_ADDRESSES = 32 };

struct host_name;

/* Numeric, in the order in which to try them. */
struct address_list {
	size_t count;
	char addresses[MOST_ADDRESSES][INET6_ADDRSTRLEN];
};

/* The entry lasts as long as the process. Returns NULL if memory is short. */
struct host_name *resolver_find(const char *name);

/* Starts a lookup, unless one is running or has only just ended. Never waits. */
void resolver_refresh(struct host_name *host);

/* Copies the addresses. If none is known yet, it looks the name up and waits for that, up to `wait_ms`.
 * Returns 0, -EINPROGRESS, or -ENOENT with a constant text in `ret_cause`. */
int resolver_get(struct host_name *host, int64_t wait_ms, struct address_list *ret_list, const char **ret_cause);
bool resolver_lists(struct host_name *host, const char *address);

/* These move an address to the front or the back, so that one connection's lesson serves the others. */
void resolver_prefer(struct host_name *host, const char *address);
void resolver_demote(struct host_name *host, const char *address);
