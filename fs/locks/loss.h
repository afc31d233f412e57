/* What a lost lock leaves behind: the marks that the fence reads, until the file is closed. */
#pragma once

#include "fs/locks/internal.h"

enum { LOST_CLOSE_GRACE_MS = 500 }; /* waiting too long for a RELEASE only delays an error */

/* Runs under the client's mutex. */
void loss_record(struct locks *locks, const struct held_lock *held, const char *cause);
/* A descriptor of a lost handle was closed, so its RELEASE may be on its way. */
void loss_note_flush(struct locks *locks, struct holder *holder);
/* Lifts the marks of a lost handle that is being released. Kernel, if the file's pages may be dirty. */
void loss_forget(struct locks *locks, struct holder *holder);
