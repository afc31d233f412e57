/* The part of the mount's status that says how it is mounted. */
#pragma once

#include "fs/config.h"

#include <jansson.h>

/* A user's text, made printable; or JSON's null. */
json_t *text_or_null(const char *text);
/* Returns 0, or another number if memory is short. */
int status_add_settings(json_t *status, const struct filesystem_config *config);
