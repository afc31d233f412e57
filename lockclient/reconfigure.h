/* Gives a running lock client other servers, keys or another CA, without putting its locks at stake. */
#pragma once

#include "lockclient/client.h"

struct server_change {
	const char *const *servers; /* once applied, they must outlive the client */
	size_t server_count;
	bool has_other_servers;
	const struct transport_config *transport; /* to try; the caller then changes the client's own to match */

	/* Set by lock_client_try_change; zero at first. */
	bool is_confirmed;    /* a server has accepted it */
	bool has_timed_out;   /* one may be running, and was too slow to say */
	uint64_t lone_server; /* one that is in no cluster, and so has the address that it is asked at; or 0 */
	const char *lone_address;
};

/* Asks each named server, and each that the client is using, with the new settings. It blocks, holds no lock, and
 * changes nothing. Returns 0 unless the change would cut the mount off, or -errno with one line in `error`. After 0,
 * `error` says why a server did not answer, if one did not. */
int lock_client_try_change(struct lock_client *client, struct server_change *change, char error[ERROR_BYTES]);

/* `config` is the one that the client was started with. */
void lock_client_apply_change(struct lock_client *client, struct session_config *config,
			      const struct server_change *change);
