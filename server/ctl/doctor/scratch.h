/* A directory for the doctor's experiments, and small files in it. Each function returns 0 or -errno. */
#pragma once

#include <stdbool.h>

struct scratch {
	char name[40];
	int parent, fd;
};

int scratch_create(struct scratch *scratch, int parent);
/* It must hold files alone. */
int scratch_remove(struct scratch *scratch);

/* `flags` are added to O_WRONLY | O_CREAT. */
int scratch_write(int directory, const char *name, int flags, const char *text);
/* Writes a new file, and renames it to `name`. */
int scratch_replace(int directory, const char *name, const char *text);

/* These return -ESTALE if they find something other than `text`. */
int scratch_expect(int directory, const char *name, const char *text);
int scratch_expect_open(int fd, const char *text);

/* Returns 1 if a listing shows the name, 0 if not, or -errno. */
int scratch_lists(int directory, const char *name);
