/* What must come to hold once faults have stopped. */
#pragma once

/* NULL if every mount is connected, the servers' tables equal the mirrors, and each call that is still open waits
 * for a lock that somebody holds. Otherwise what is amiss, good until the next call. */
const char *agreement_missing(void);
/* The same, for: no server has a lock, waiter or delegation of a mount that has closed its session. */
const char *agreement_leftovers(void);
