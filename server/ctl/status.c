/* The commands about servers: status and drain. */
#include "server/ctl/commands.h"
#include "server/ctl/health.h"
#include "server/ctl/output.h"
#include "support/flags.h"

#include <string.h>

enum { NAME_WIDTH = 18 };

static const struct column member_columns[] = {
	{ "SERVER", "address", cell_text },
	{ "STATE", "state", cell_text },
	{ "VERSION", "version", cell_text },
	{ "UPTIME", "uptime_ms", cell_duration },
	{ "LEASE", "lease_ms", cell_duration },
	{ "EPOCH", "epoch", cell_number },
	{ "SLOTS", "slots", cell_number },
	{ "SESSIONS", "sessions", cell_number },
	{ "LOCKS", "locks", cell_number },
	{ "WAITERS", "waiters", cell_number },
	{ "DELEGATIONS", "delegations", cell_number },
	{ 0 },
};

static void print_value(const json_t *value)
{
	char shown[CELL_BYTES];
	if (json_is_string(value))
		printf(" %s", text_printable(shown, sizeof shown, json_string_value(value)));
	else if (json_is_integer(value))
		printf(" %lld", json_integer_value(value));
	else if (json_is_boolean(value))
		printf(" %s", json_is_true(value) ? "yes" : "no");
	else if (!json_array_size(value))
		fputs(" -", stdout);
	for (size_t i = 0; i < json_array_size(value); i++)
		print_value(json_array_get(value, i));
}

/* The fields of a nested object line up with the rest. */
static void print_fields(json_t *object)
{
	char shown[CELL_BYTES];
	const char *name;
	json_t *value;
	json_object_foreach(object, name, value) {
		if (json_is_object(value)) {
			print_fields(value);
		} else if (strcmp(name, "version") != 0) {
			printf("  %-*s", NAME_WIDTH, text_printable(shown, sizeof shown, name));
			print_value(value);
			putchar('\n');
		}
	}
}

static const char *service_id(const struct service *service)
{
	for (size_t i = 0; i < json_array_size(service->members); i++)
		if (member_is_reachable(json_array_get(service->members, i)))
			return text_of(json_array_get(service->members, i), "service");
	return NULL;
}

static enum exit_status print_status(const struct health *health)
{
	char shown[CELL_BYTES];
	const struct service *service = &health->service;
	const char *id = service_id(service);
	if (service->options->json)
		return print_json(json_pack("{ss sb ss? so sO?}", "verdict", health->verdict, "healthy",
					    health->state == HEALTH_GOOD, "service", id, "members",
					    service->members ? json_incref(service->members) : json_array(), "mount",
					    service->mount));
	puts(health->verdict);
	if (service->mount) {
		puts("\nMount");
		print_fields(service->mount);
	}
	if (id)
		printf("\nService %s\n", text_printable(shown, sizeof shown, id));
	struct listing listing;
	listing_begin(&listing, NULL, member_columns, false);
	for (size_t i = 0; i < json_array_size(service->members); i++)
		listing_add(&listing, json_array_get(service->members, i));
	return listing_end(&listing);
}

enum exit_status command_status(const struct ctl_options *options)
{
	struct health health;
	health_check(&health, options, options->words[1]);
	enum exit_status status = health.status;
	note_status(&status, print_status(&health));
	fflush(stdout); /* the verdict comes first on a terminal too; main checks the stream for errors */
	for (size_t i = 0; i < json_array_size(health.service.errors); i++)
		log_error("%s", json_string_value(json_array_get(health.service.errors, i)));
	service_close(&health.service);
	return status;
}

enum exit_status command_drain(struct service *service, const char *operand)
{
	const struct ctl_options *options = service->options;
	if (options->server_count > 1)
		return complain(EXIT_USAGE, "drain takes one --server: the member that is to stop");
	const char *address = options->server_count ? options->servers[0] : DEFAULT_ADDRESS;
	json_auto_t *arguments = json_object();
	json_auto_t *reply = NULL;
	enum exit_status status = service_change(service, address, "/v1/drain", arguments, &reply);
	if (status != EXIT_OK)
		return status;
	if (!json_is_true(json_object_get(reply, "drained")))
		return complain(EXIT_FAILED, "%s does not answer as a latchd does", address);
	if (options->json)
		return print_json(json_pack("{ss}", "drained", address));
	printf("%s has handed over its slots, and is stopping.\n", address);
	return EXIT_OK;
}
