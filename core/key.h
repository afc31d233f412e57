/* Keys name files: "VOLUME:hl:[DEVICE.]NUMBER" or "VOLUME:path:/DIR/NAME", in printable ASCII. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { SLOT_COUNT = 64 };

/* A set of slots is a uint64_t, one bit each. */
#define ALL_SLOTS UINT64_MAX
#define SLOT_BIT(slot) (UINT64_C(1) << (slot))
#define FOR_EACH_SLOT(slot, set)                                                                                       \
	for (unsigned slot = 0; (slot) < SLOT_COUNT; (slot)++)                                                         \
		if ((set)&SLOT_BIT(slot))

/* Each returns a string to free, or NULL if memory is short. `device` is 0 to leave it out. */
char *key_for_inode(const char *volume, uint64_t device, uint64_t inode);
/* `path` is any bytes, starts with '/', and runs from the volume's root. */
char *key_for_path(const char *volume, const char *path);

/* The path that key_for_path was given, to free. NULL if it is another kind of key, or memory is short. */
char *key_path(const char *key);

/* All path keys of a volume share a slot, so that one owner can judge a rename. */
unsigned key_slot(const char *key);

/* Whether `key` is `ancestor`, or a path below it. */
bool key_is_within(const char *key, const char *ancestor);
