/* The 64-bit ids of services, servers, sessions and tickets, and their form as text. */
#pragma once

#include <inttypes.h>
#include <stdbool.h>

#define ID_FORMAT "%016" PRIx64

enum { ID_DIGITS = 16 };

/* Never 0. */
uint64_t id_random(void);

/* Stands for this run of the kernel. 0 if that cannot be read. */
uint64_t id_of_boot(void);

/* Whether `text`, which may be NULL, is a service, server or session id: 16 hex digits, not all zero. */
bool id_parse(const char *text, uint64_t *ret_id);

/* Returns a new JSON string, or NULL if memory is short. */
struct json_t *id_json(uint64_t id);
