#include "server/store/cluster/import.h"

#include "core/error.h"

#include <errno.h>

static int convert(const struct saved_state *saved, struct cluster_import *state, char error[ERROR_BYTES])
{
	*state = (struct cluster_import){ .service = saved->service,
					  .epoch = saved->epoch,
					  .lease_ms = saved->lease_ms,
					  .blind = saved->blind,
					  .outdated = saved->imported };
	for (size_t i = 0; i < saved->entry_count; i++) {
		const struct state_entry *entry = &saved->entries[i];
		if (bucket_set(&state->buckets[bucket_of(entry->session)], entry->session, entry->state) < 0)
			return explain(error, -ENOMEM, "out of memory");
	}
	return 0;
}

int import_open(struct import *import, const char *path, char error[ERROR_BYTES])
{
	*import = (struct import){ .directory.fd = -1 };
	if (!path)
		return 0;
	int r = state_directory_open(&import->directory, path, false, error)
			?: state_directory_read(&import->directory, &import->saved, error);
	if (r != -ENOENT)
		return r ?: convert(&import->saved, &import->state, error);
	state_directory_close(&import->directory);
	return 0;
}

int import_mark(struct import *import, bool imported, char error[ERROR_BYTES])
{
	if (!import->state.service || import->state.outdated || import->saved.imported == imported)
		return 0;
	struct saved_state marked = import->saved;
	marked.imported = imported;
	int r = state_directory_write(&import->directory, &marked, error);
	if (r == 0)
		import->saved.imported = imported;
	return r;
}

void import_close(struct import *import)
{
	for (unsigned i = 0; i < BUCKET_COUNT; i++)
		bucket_clear(&import->state.buckets[i]);
	state_clear(&import->saved);
	state_directory_close(&import->directory);
}
