#include "tests/faultfs/spelling.h"

#include <dirent.h>
#include <err.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

static atomic_bool ignores_case;

void spelling_ignore_case(void)
{
	ignores_case = true;
}

struct spelling spelling_stored(int directory_fd, const char *name)
{
	struct spelling spelling;
	snprintf(spelling.text, sizeof spelling.text, "%s", name);
	if (!ignores_case)
		return spelling;
	struct dirent **entries;
	int count = scandirat(directory_fd, ".", &entries, NULL, NULL);
	if (count < 0)
		err(1, "cannot list the directory of %s", name);
	for (int i = 0; i < count; i++) {
		if (strcasecmp(entries[i]->d_name, name) == 0)
			snprintf(spelling.text, sizeof spelling.text, "%s", entries[i]->d_name);
		free(entries[i]);
	}
	free(entries);
	return spelling;
}
