/* What two mounts do in turn, so that each has cached what the other then changes. */
#pragma once

#include <errno.h>

enum { ROUNDS = 6 };

/* A trial or a turn returns 0, WRONG if every call worked but the outcome was wrong, or another -errno. */
enum { WRONG = -ESTALE };

/* The scratch directory through one mount, with files that stay open. The last is opened to append. */
struct side {
	int directory, locked, other, log;
};

/* A turn looks for the work of the round before, if there was one, and then does its own. */
typedef int turn(const struct side *side, int round);

turn data_turn;	   /* overwrites open files */
turn names_turn;   /* creates, replaces and removes names */
turn shrink_turn;  /* appends to a file that the other has truncated */
turn replace_turn; /* renames a new counter over one of the same size */
