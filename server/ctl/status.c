/* The commands about servers: status and drain. */
#include "server/ctl/commands.h"
#include "server/ctl/mount.h"
#include "server/ctl/output.h"
#include "server/ctl/status_view.h"

#include <stdlib.h>

/* Prints the checks, and closes them. */
static enum exit_status report(struct health *checks, size_t count, bool lists_mounts)
{
	const struct health *worst = &checks[0];
	for (size_t i = 1; i < count; i++)
		if (checks[i].state > worst->state)
			worst = &checks[i];
	enum exit_status status = worst->status;
	note_status(&status, status_print(checks, count, worst, lists_mounts));
	fflush(stdout); /* the verdict comes first on a terminal too; main checks the stream for errors */
	for (size_t i = 0; i < json_array_size(worst->service.errors); i++)
		log_error("%s", json_string_value(json_array_get(worst->service.errors, i)));
	for (size_t i = 0; i < count; i++)
		service_close(&checks[i].service);
	return status;
}

/* `checks` has room for each mount and the server. Returns how many it has filled, which is at least one. */
static size_t check_host(struct health *checks, const struct ctl_options *options, const struct host_mounts *mounts)
{
	size_t count = 0;
	bool has_service = false;
	for (size_t i = 0; i < mounts->count; i++) {
		const struct host_mount *mount = &mounts->each[i];
		if (mount->condition != MOUNT_DENIED)
			health_check_mount(&checks[count++], options, mount);
		if (mount->status && !mount_is_local(mount->status))
			has_service = true;
	}
	if (has_service)
		return count;
	struct host_server server;
	host_server_find(&server);
	if (server.is_configured || count == 0)
		health_check_server(&checks[count++], options, &server);
	return count;
}

static enum exit_status report_on_host(const struct ctl_options *options, const struct host_mounts *mounts)
{
	struct health *checks = calloc(mounts->count + 1, sizeof *checks);
	if (!checks)
		return complain(EXIT_FAILED, "out of memory");
	enum exit_status status = report(checks, check_host(checks, options, mounts), true);
	free(checks);
	return status;
}

enum exit_status command_status(const struct ctl_options *options)
{
	const char *path = options->words[1];
	if (path || options->server_count > 0) {
		struct health health;
		health_check(&health, options, path);
		return report(&health, 1, false);
	}
	struct host_mounts mounts;
	enum exit_status status = host_mounts_find(options, NULL, TRUSTED_MOUNTS, &mounts);
	if (status == EXIT_OK)
		status = report_on_host(options, &mounts);
	host_mounts_free(&mounts);
	return status;
}

enum exit_status command_drain(struct services *services, const char *operand)
{
	char shown[CELL_BYTES];
	struct service *service = &services->each[0];
	const struct ctl_options *options = service->options;
	if (options->server_count > 1)
		return complain(EXIT_USAGE, "drain takes one --server: the member that is to stop");
	const char *address = service_candidate(service, 0);
	json_auto_t *arguments = json_object();
	json_auto_t *reply = NULL;
	enum exit_status status = service_change(service, address, "/v1/drain", arguments, &reply);
	if (status != EXIT_OK)
		return status;
	if (!json_is_true(json_object_get(reply, "drained")))
		return complain(EXIT_FAILED, "%s does not answer as a latchd does", address);
	text_printable(shown, sizeof shown, address);
	if (options->json)
		return print_json(json_pack("{ss}", "drained", shown));
	printf("%s has handed over its slots, and is stopping.\n", shown);
	return EXIT_OK;
}
