/* latchctl locks. */
#include "server/ctl/commands.h"
#include "server/ctl/file_locks.h"
#include "server/ctl/lock_table.h"
#include "support/clock.h"
#include "support/path.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { RECALL_PATIENCE_MS = 1500, DESCRIBE_PATIENCE_MS = 1000, POLL_MS = 10 };

struct selection {
	struct listing listing;
	const char *service;		/* whose rows are coming */
	const char *key;		/* NULL unless PATH is a file */
	const char *volume, *directory; /* NULL unless PATH is a directory */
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
	if (!is_selected(selection, row))
		return true;
	if (!row_name_service(row, selection->service))
		return false;
	listing_add(&selection->listing, row);
	return true;
}

/* The server learns of the locks under a delegation when it comes back. One that does not is listed itself. */
static enum exit_status recall(struct service *service, const char *address, json_t *arguments)
{
	for (int64_t deadline = clock_now_ms() + RECALL_PATIENCE_MS;; usleep(POLL_MS * 1000)) {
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

/* Has the server ask the mounts for users and command lines. Without them the list is still of use, so nothing fails.
 */
static void describe(struct service *service, const char *address, const char *key)
{
	int64_t deadline = clock_now_ms() + DESCRIBE_PATIENCE_MS;
	json_auto_t *start = json_pack("{ss*}", "key", key);
	json_auto_t *reply = start ? service_try(service, address, "/v1/describe", start) : NULL;
	json_auto_t *again = json_pack("{sI}", "question", number_of(reply, "question"));
	while (again && number_of(reply, "unanswered") > 0 && clock_now_ms() < deadline) {
		usleep(POLL_MS * 1000);
		json_decref(reply);
		reply = service_try(service, address, "/v1/describe", again);
	}
}

static enum exit_status list_member(struct service *service, const json_t *member, struct selection *selection)
{
	const char *address = text_of(member, "address"), *state = text_of(member, "state");
	json_auto_t *arguments = json_pack("{ss*}", "key", selection->key);
	if (!arguments)
		return complain(EXIT_FAILED, "out of memory");
	if (strcmp(state, "granting") != 0)
		log_warning("%s is %s, so lock calls may wait for it and its list may be incomplete", address, state);
	enum exit_status status = service->options->no_recall ? EXIT_OK : recall(service, address, arguments);
	if (status != EXIT_OK)
		return status;
	describe(service, address, selection->key);
	selection->service = text_of(member, "service");
	return service_list(service, address, "/v1/locks", arguments, add_row, selection);
}

static enum exit_status list_service(struct service *service, struct selection *selection)
{
	enum exit_status status = EXIT_OK;
	for (size_t i = 0; i < json_array_size(service->members); i++) {
		const json_t *member = json_array_get(service->members, i);
		if (member_is_reachable(member))
			note_status(&status, list_member(service, member, selection));
	}
	return status;
}

static enum exit_status select_path(const struct service *service, struct selection *selection)
{
	struct stat file;
	if (!service->path)
		return EXIT_OK;
	if (stat(service->path, &file) == 0 && S_ISDIR(file.st_mode)) {
		selection->volume = text_of(service->mount, "volume");
		selection->directory = text_of(service->mount, "path");
		return EXIT_OK;
	}
	selection->key = text_of(service->mount, "key");
	if (!*selection->key)
		return complain(EXIT_FAILED, "%s cannot be locked through this mount", service->path);
	return EXIT_OK;
}

enum exit_status command_locks(struct services *services, const char *operand)
{
	const struct service *first = &services->each[0];
	struct selection selection = { 0 };
	enum exit_status status = select_path(first, &selection);
	if (status != EXIT_OK)
		return status;
	if (selection.key && file_locks_print(first, &status))
		return status;
	if (!services_find_members(services, &status))
		return status;
	listing_begin(&selection.listing, "locks", lock_columns, first->options->json);
	for (size_t i = 0; i < services->count; i++)
		note_status(&status, list_service(&services->each[i], &selection));
	note_status(&status, listing_end(&selection.listing));
	return status;
}
