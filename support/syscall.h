#pragma once

#include <errno.h>
#include <sys/types.h>

/* A system call's result, with -errno in place of -1. */
static inline ssize_t or_errno(ssize_t result)
{
	return result < 0 ? -errno : result;
}

/* For steps that must all be tried, whichever of them fails. */
static inline int first_error(int earlier_result, int result)
{
	return earlier_result < 0 ? earlier_result : result;
}
