#include "fs/locks/sharing.h"

#include <fnmatch.h>
#include <limits.h>
#include <string.h>

/* A glob with a slash is matched against the path from the volume's root, and any other against the name. */
static bool matches_any(const struct filesystem_config *config, const char *globs, const char *path)
{
	char glob[PATH_MAX];
	while (globs && *globs) {
		size_t length = strcspn(globs, ":");
		if (length < sizeof glob) {
			*(char *)mempcpy(glob, globs, length) = '\0';
			const char *subject = strchr(glob, '/') ? path + (glob[0] != '/') : strrchr(path, '/') + 1;
			if (fnmatch(glob, subject, config_has_spellings(config) ? FNM_CASEFOLD : 0) == 0)
				return true;
		}
		globs += length + (globs[length] == ':');
	}
	return false;
}

enum sharing sharing_of_path(const struct filesystem_config *config, const char *path)
{
	if (matches_any(config, "__db.[0-9][0-9][0-9]", path))
		return SHARING_BERKELEY_REGION;
	bool is_onehost = matches_any(config, config->onehost, path);
	bool is_coherent = matches_any(config, config->coherent, path) && !(is_onehost && config->onehost_is_given);
	if (is_coherent)
		return matches_any(config, "*-shm", path) ? SHARING_WAL_INDEX : SHARING_COHERENT;
	if (is_onehost)
		return matches_any(config, "lock.mdb:*-lock", path) ? SHARING_LMDB : SHARING_ONEHOST;
	if (matches_any(config, "*-wal", path))
		return SHARING_WAL_LOG;
	return matches_any(config, "*-lock", path) ? SHARING_MAYBE_LMDB : SHARING_NONE;
}
