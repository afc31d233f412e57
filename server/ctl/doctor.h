/* latchctl doctor: whether a directory is fit to be a backing, and whether two mounts keep the promises. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { DOCTOR_FIT = 0, DOCTOR_UNFIT = 1, DOCTOR_TROUBLE = 2 };

/* Examines one directory or two, and prints the report. Returns one of the above. */
int doctor_run(char *const *paths, size_t count, bool json);
