#include "server/ctl/file_locks.h"

#include "server/ctl/lock_table.h"
#include "server/ctl/mount.h"

#include <errno.h>
#include <string.h>

static bool options_ask_for_servers(const struct ctl_options *options)
{
	return options->server_count > 0 || options->key_file || options->ca_file || options->no_recall;
}

static enum exit_status explain_failure(const char *path, int code)
{
	switch (code) {
	case -EACCES:
		return complain(EXIT_DENIED, "you may not open %s, so you may not see its locks", path);
	case -ENOLCK:
	case -ETIMEDOUT:
		return complain(EXIT_UNREACHABLE, "the mount got no answer from a lock server; run latchctl status %s",
				path);
	case -EBUSY:
		return complain(EXIT_FAILED, "the mount of %s is busy with other listings of locks; try again", path);
	default:
		return complain(EXIT_FAILED, "cannot list the locks of %s: %s", path, strerror(-code));
	}
}

static enum exit_status print_rows(const struct service *service, const json_t *rows)
{
	struct listing listing;
	listing_begin(&listing, "locks", lock_columns, service->options->json);
	for (size_t i = 0; i < json_array_size(rows); i++) {
		json_t *row = json_array_get(rows, i);
		listing.failed |= !row_name_service(row, text_of(service->mount, "service"));
		listing_add(&listing, row);
	}
	return listing_end(&listing);
}

bool file_locks_print(const struct service *service, enum exit_status *ret_status)
{
	if (options_ask_for_servers(service->options) || mount_is_local(service->mount))
		return false;
	/* A mount that has lost its servers would only wait for them, and they may still answer latchctl. */
	bool has_key = mount_key_is_readable(service->mount);
	if (has_key && !mount_can_lock(service->mount))
		return false;

	json_auto_t *reply = NULL;
	int r = mount_read_locks(service->path, service->options->timeout_ms, &reply);
	bool is_complete = json_is_true(json_object_get(reply, "is_complete"));
	bool is_old_mount = r == -ENODATA;
	if (is_old_mount || (has_key && !is_complete))
		return false;
	if (r < 0) {
		*ret_status = explain_failure(service->path, r);
		return true;
	}
	*ret_status = print_rows(service, json_object_get(reply, "locks"));
	if (!is_complete)
		*ret_status = complain(EXIT_FAILED, "the mount gave only a part of the list; with the key, as root has "
						    "it, latchctl asks the servers for all of it");
	return true;
}
