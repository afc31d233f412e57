/* Whether a call's answer was right, and came in time, given all that the applications have done. */
#pragma once

#include "tests/sim/calls.h"

void verdicts_setup(void);
/* The lock may stand in others' way until the call that let it go has returned. */
void verdicts_note_release(const struct hold *hold, const struct call *by);
/* Its locks may stay at a server, though the ledger has forgotten them. */
void verdicts_note_session_end(void);
/* It may be struck from the map while it serves. A host that knows stops telling it of unlocks. */
void verdicts_note_member_cut_off(void);
/* The call has its result, which the ledger does not know yet. */
void verdicts_check(const struct call *call);
/* For a call that has just been submitted. */
void verdicts_check_age(const struct call *call);
/* Whether the call's refresh has lasted so long that only a server can now give it the lock. */
bool verdicts_grant_is_overdue(const struct call *call);
