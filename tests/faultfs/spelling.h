/* Names that ignore the case of ASCII letters and keep it, as on macOS or Windows. It is off until asked for. */
#pragma once

#include <limits.h>

struct spelling {
	char text[NAME_MAX + 1];
};

void spelling_ignore_case(void);
/* The name of the directory's entry that `name` leads to; or `name` itself, if there is none. */
struct spelling spelling_stored(int directory_fd, const char *name);
