/* Sessions that a slot's next owner need not wait for. Its last owner knew all that was held there, and says on handing
 * it over which silent sessions had nothing. That is no verdict on a session, which may be alive at another member. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Any more are waited for. */
enum { ABSENTEES_MAX = 128 };

struct absentee {
	uint64_t session;
	uint64_t slots; /* in which it has nothing; never 0 */
};

/* All zero is empty. */
struct absentees {
	size_t count;
	struct absentee entries[ABSENTEES_MAX];
};

/* Does nothing if the list is full. */
void absentees_add(struct absentees *absentees, uint64_t session, uint64_t slots);
/* Forgets all that is said about these slots. */
void absentees_forget(struct absentees *absentees, uint64_t slots);
