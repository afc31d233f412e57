/* What only a directory's listing tells: how a name is spelled, where a lookup ignores case. */
#pragma once

/* Returns 1 if the directory has an entry of exactly that name, 0 if not, or -errno. */
int listing_has_name(int directory_fd, const char *name);
