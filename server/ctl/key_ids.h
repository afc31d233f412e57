/* The public ids of the keys in a key file. */
#pragma once

#include <jansson.h>

/* Returns a new array of strings, with the key that signs first; or NULL if the file is not a readable key file. */
json_t *key_ids_read(const char *path);
