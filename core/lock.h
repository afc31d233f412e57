/* The vocabulary of locks, shared by the table, the protocol and the mount. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Both ends are inclusive and not negative. `last` may be INT64_MAX, so never compute `last + 1` unchecked. */
struct range {
	int64_t first, last;
};

#define WHOLE_FILE ((struct range){ 0, INT64_MAX })

static inline bool range_overlaps(struct range a, struct range b)
{
	return a.first <= b.last && b.first <= a.last;
}

/* They overlap. */
static inline struct range range_overlap(struct range a, struct range b)
{
	return (struct range){ a.first > b.first ? a.first : b.first, a.last < b.last ? a.last : b.last };
}

static inline bool range_contains(struct range outer, struct range inner)
{
	return outer.first <= inner.first && inner.last <= outer.last;
}

enum lock_class {
	CLASS_FCNTL, /* POSIX and OFD byte ranges */
	CLASS_FLOCK, /* always WHOLE_FILE */
	CLASS_NAME,  /* guards a rename: keeps other sessions off one path key */
	CLASS_TREE,  /* the same, for a path key and every key below it */
	CLASS_TOKEN, /* the right to have a coherent file's pages: always MODE_WRITE on WHOLE_FILE, and coherent */
};

/* Whether programs take such locks, and not the mount itself. */
static inline bool class_is_programs(enum lock_class class)
{
	return class == CLASS_FCNTL || class == CLASS_FLOCK;
}

static inline bool class_is_guard(enum lock_class class)
{
	return class == CLASS_NAME || class == CLASS_TREE;
}

/* Ordered by strength. A delegation's mode is the strongest lock that it lets a mount grant. */
enum lock_mode { MODE_NONE, MODE_READ, MODE_WRITE };

struct lock {
	uint64_t owner; /* the kernel's lock owner or, for flock, the handle */
	struct range range;
	enum lock_class class;
	enum lock_mode mode;
	bool onehost;  /* to other sessions, this is a write lock on the whole file */
	bool coherent; /* with `onehost`: its session uses the file's token, so that rule spares others that do */
	/* A key may stand for several files, such as a removed one and its successor. If not 0, this says which, within
	 * one session. */
	int32_t incarnation;
};

static inline bool incarnations_differ(int32_t a, int32_t b)
{
	return a != 0 && b != 0 && a != b;
}

/* For people to read. The strings are printable UTF-8 (see text_escape), or NULL. */
struct lock_label {
	int32_t pid;
	const char *command;
	const char *path;
	const char *user, *command_line; /* only in answer to EVENT_DESCRIBE */
};

/* One edge of the wait-for graph. */
struct wait_edge {
	uint64_t session, owner; /* who waits */
	uint64_t stamp;		 /* when it began, by its host's wall clock; names the wait and picks the victim */
	uint64_t blocker_session, blocker_owner;
};
