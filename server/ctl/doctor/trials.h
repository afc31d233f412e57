/* The doctor's experiments. Each works in a scratch directory, which it removes. */
#pragma once

#include "server/ctl/doctor/report.h"

/* Whether O_EXCL, link and rename work in `directory`, and whether its names ignore case. */
void try_names(struct report *report, int directory);

/* Whether locks taken through two mounts exclude each other, and each holder sees the other's work. */
void try_pair(struct report *report, int first, int second);
