/* Renames with path keys, done in the steps that lockclient/session/session.h lays down. */
#pragma once

#include "tests/sim/ledger.h"

void renames_setup(void);
/* Returns false if the host is renaming already. Otherwise `then` runs when it is over. */
bool renames_start(struct host *host, void (*then)(void *context), void *context);
/* Whether a rename keeps calls off this file. If so, `then` runs when it is over. */
bool renames_hold_up(struct host *host, const struct file *file, void (*then)(void *context), void *context);
void renames_abandon(const struct host *host);
bool renames_have_happened(void);
