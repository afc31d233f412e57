/* latchctl locks. */
#include "server/ctl/commands.h"
#include "server/ctl/output.h"
#include "support/clock.h"
#include "support/path.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { RECALL_PATIENCE_MS = 1500, RECALL_POLL_MS = 10 };

struct selection {
	struct listing listing;
	const char *volume, *directory; /* NULL unless PATH is a directory */
};

static const char *cell_range(const json_t *row, const char *field, char out[CELL_BYTES])
{
	if (json_is_integer(json_object_get(row, "end")))
		snprintf(out, CELL_BYTES, "%lld-%lld", number_of(row, "start"), number_of(row, "end"));
	else
		snprintf(out, CELL_BYTES, "%lld-EOF", number_of(row, "start"));
	return out;
}

static const char *cell_blocker(const json_t *row, const char *field, char out[CELL_BYTES])
{
	const json_t *blocker = json_object_get(row, field);
	if (!json_is_object(blocker))
		return "";
	snprintf(out, CELL_BYTES, "%s:%lld(%s)", text_of(blocker, "host"), number_of(blocker, "pid"),
		 text_of(blocker, "command"));
	return out;
}

static const char *cell_path(const json_t *row, const char *field, char out[CELL_BYTES])
{
	return text_of(row, *text_of(row, field) ? field : "key");
}

static const struct column columns[] = {
	{ "HOST", "host", cell_text },
	{ "PID", "pid", cell_number },
	{ "COMMAND", "command", cell_text },
	{ "TYPE", "type", cell_text },
	{ "MODE", "mode", cell_text },
	{ "RANGE", NULL, cell_range },
	{ "STATE", "state", cell_text },
	{ "AGE", "age_ms", cell_duration },
	{ "WAITS-FOR", "blocker", cell_blocker },
	{ "PATH", "path", cell_path },
	{ 0 },
};

/* A row with no path, such as a delegation, could be anywhere in its volume. */
static bool is_selected(const struct selection *selection, const json_t *row)
{
	if (!selection->volume)
		return true;
	const char *key = text_of(row, "key"), *path = text_of(row, "path");
	size_t length = strlen(selection->volume);
	return strncmp(key, selection->volume, length) == 0 && key[length] == ':' &&
	       (!*path || path_is_within(path, selection->directory));
}

static bool add_row(void *context, json_t *row)
{
	struct selection *selection = context;
	if (is_selected(selection, row))
		listing_add(&selection->listing, row);
	return true;
}

/* The server learns of the locks under a delegation when it comes back. One that does not is listed itself. */
static enum exit_status recall(struct service *service, const char *address, json_t *arguments)
{
	for (int64_t deadline = clock_now_ms() + RECALL_PATIENCE_MS;; usleep(RECALL_POLL_MS * 1000)) {
		json_auto_t *reply = NULL;
		enum exit_status status = service_change(service, address, "/v1/recall", arguments, &reply);
		if (status != EXIT_OK || !number_of(reply, "delegations"))
			return status;
		if (clock_now_ms() >= deadline) {
			log_warning("a host has not handed in its locks, so its files are listed as delegated");
			return EXIT_OK;
		}
	}
}

static enum exit_status list_member(struct service *service, const json_t *member, const char *key,
				    struct selection *selection)
{
	const char *address = text_of(member, "address"), *state = text_of(member, "state");
	json_auto_t *arguments = json_pack("{ss*}", "key", key);
	if (!arguments)
		return complain(EXIT_FAILED, "out of memory");
	if (strcmp(state, "granting") != 0)
		log_warning("%s is %s, so lock calls may wait for it and its list may be incomplete", address, state);
	enum exit_status status = service->options->no_recall ? EXIT_OK : recall(service, address, arguments);
	if (status != EXIT_OK)
		return status;
	return service_list(service, address, "/v1/locks", arguments, add_row, selection);
}

static enum exit_status select_path(const struct service *service, struct selection *selection, const char **ret_key)
{
	struct stat file;
	if (!service->mount)
		return EXIT_OK;
	if (stat(service->path, &file) == 0 && S_ISDIR(file.st_mode)) {
		selection->volume = text_of(service->mount, "volume");
		selection->directory = text_of(service->mount, "path");
		return EXIT_OK;
	}
	*ret_key = text_of(service->mount, "key");
	return **ret_key ? EXIT_OK : complain(EXIT_FAILED, "%s cannot be locked through this mount", service->path);
}

enum exit_status command_locks(struct service *service, const char *operand)
{
	struct selection selection = { 0 };
	const char *key = NULL;
	enum exit_status status = select_path(service, &selection, &key);
	if (status == EXIT_OK)
		status = service_find_members(service);
	if (!json_array_size(service->members))
		return status;
	listing_begin(&selection.listing, "locks", columns, service->options->json);
	for (size_t i = 0; i < json_array_size(service->members); i++) {
		const json_t *member = json_array_get(service->members, i);
		if (member_is_reachable(member))
			note_status(&status, list_member(service, member, key, &selection));
	}
	note_status(&status, listing_end(&selection.listing));
	return status;
}
