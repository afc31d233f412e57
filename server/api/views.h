/* The authority's state as JSON. Each function returns a new object, or NULL if memory is short.
 *
 * Listings come in pages of {"rows", "cursor"}, so that none holds up the server. The last page has no cursor.
 */
#pragma once

#include "server/authority/inspect.h"

#include <jansson.h>

json_t *view_status(const struct authority *authority, const char *state, int64_t uptime_ms, int64_t now);
json_t *view_sessions(const struct authority *authority, int64_t skip, int64_t now);
json_t *view_locks(struct authority *authority, const char *key, struct lock_cursor cursor, int64_t now);
