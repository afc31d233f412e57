/* What a mount asks a server outside its session, for a program or a person. These block for up to `timeout`, on a
 * thread that is not acting for a user. Each returns 0, -ENOLCK if no server answers, or -ENOMEM. */
#pragma once

#include "lockclient/client.h"

#include <jansson.h>

/* The first page of the server's listing of one key, as an object with "rows", and "cursor" if there are more. */
int lock_client_list(struct lock_client *client, const char *key, json_t **ret_page);

/* Also -ENODATA if no program here has a lock on the key, -EOPNOTSUPP from a server that has no such tokens, and
 * -EOVERFLOW from one that has run out. */
int lock_client_fencing_token(struct lock_client *client, const char *key, uint64_t *ret_value);
