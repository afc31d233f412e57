#include "server/ctl/status_view.h"

#include "server/ctl/key_ids.h"
#include "server/ctl/output.h"

#include <string.h>

static const struct column member_columns[] = {
	{ "SERVER", "address", .format = cell_text },
	{ "STATE", "state", .format = cell_text },
	{ "VERSION", "version", .format = cell_text },
	{ "UPTIME", "uptime_ms", .format = cell_duration },
	{ "LEASE", "lease_ms", .format = cell_duration },
	{ "EPOCH", "epoch", .format = cell_number },
	{ "SLOTS", "slots", .format = cell_number },
	{ "SESSIONS", "sessions", .format = cell_number },
	{ "LOCKS", "locks", .format = cell_number },
	{ "WAITERS", "waiters", .format = cell_number },
	{ "DELEGATIONS", "delegations", .format = cell_number },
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

static int longest_name(json_t *object)
{
	int longest = 0;
	const char *name;
	json_t *value;
	json_object_foreach(object, name, value) {
		int length = json_is_object(value) ? longest_name(value) : (int)strlen(name);
		if (length > longest)
			longest = length;
	}
	return longest;
}

/* The fields of a nested object line up with the rest. */
static void print_fields(json_t *object, int name_width)
{
	char shown[CELL_BYTES];
	const char *name;
	json_t *value;
	json_object_foreach(object, name, value) {
		if (json_is_object(value)) {
			print_fields(value, name_width);
		} else if (strcmp(name, "version") != 0) {
			printf("  %-*s", name_width, text_printable(shown, sizeof shown, name));
			print_value(value);
			putchar('\n');
		}
	}
}

/* Returns a new array, or NULL if no key was used. */
static json_t *key_ids_of(const struct service *service)
{
	return service_key_file(service) ? key_ids_read(service_key_file(service)) : NULL;
}

static void print_keys(const struct service *service)
{
	char shown[CELL_BYTES];
	json_auto_t *ids = key_ids_of(service);
	if (!ids)
		return;
	printf("\nKey file %s: %s (signs)", text_escape(shown, sizeof shown, service_key_file(service)),
	       json_string_value(json_array_get(ids, 0)));
	for (size_t i = 1; i < json_array_size(ids); i++)
		printf(", %s", json_string_value(json_array_get(ids, i)));
	putchar('\n');
}

static enum exit_status print_service(const struct service *service)
{
	char shown[CELL_BYTES];
	print_keys(service);
	if (service_id(service))
		printf("\nService %s\n", text_printable(shown, sizeof shown, service_id(service)));
	struct listing listing;
	listing_begin(&listing, NULL, member_columns, false);
	for (size_t i = 0; i < json_array_size(service->members); i++)
		listing_add(&listing, json_array_get(service->members, i));
	return listing_end(&listing);
}

static enum exit_status print_one(const struct health *health)
{
	json_t *mount = health->service.mount;
	puts(health->verdict);
	if (mount) {
		puts("\nMount");
		print_fields(mount, longest_name(mount));
	}
	return print_service(&health->service);
}

static bool is_first_of_its_service(const struct health *checks, size_t index)
{
	const char *id = service_id(&checks[index].service);
	for (size_t i = 0; id && i < index; i++)
		if (strcmp(service_id(&checks[i].service) ?: "", id) == 0)
			return false;
	return id;
}

static enum exit_status print_several(const struct health *checks, size_t count, const struct health *worst)
{
	char shown[CELL_BYTES];
	puts(worst->state == HEALTH_GOOD ? "Healthy: locks and reads work on every mount of this host"
					 : worst->verdict);
	putchar('\n');
	for (size_t i = 0; i < count; i++) {
		const char *name = checks[i].service.path ?: "this host's server";
		printf("%s\n  %s\n", text_escape(shown, sizeof shown, name), checks[i].verdict);
	}
	enum exit_status status = EXIT_OK;
	for (size_t i = 0; i < count; i++)
		if (is_first_of_its_service(checks, i))
			note_status(&status, print_service(&checks[i].service));
	return status;
}

static json_t *json_of_file_name(const char *name)
{
	char escaped[4 * PATH_MAX];
	return name ? json_string(text_escape(escaped, sizeof escaped, name)) : json_null();
}

static json_t *json_of_health(const struct health *health)
{
	const struct service *service = &health->service;
	/* clang-format off */
	return json_pack("{ss sb ss? so sO? so so}",
			 "verdict", health->verdict,
			 "healthy", health->state == HEALTH_GOOD,
			 "service", service_id(service),
			 "members", service->members ? json_incref(service->members) : json_array(),
			 "mount", service->mount,
			 "key_file", json_of_file_name(service_key_file(service)),
			 "key_ids", key_ids_of(service) ?: json_array());
	/* clang-format on */
}

static json_t *json_of_mounts(const struct health *checks, size_t count)
{
	json_auto_t *mounts = json_array();
	for (size_t i = 0; i < count; i++) {
		if (!checks[i].service.path)
			continue;
		json_auto_t *mount = json_of_health(&checks[i]);
		if (json_object_set_new(mount, "mountpoint", json_of_file_name(checks[i].service.path)) < 0)
			return NULL;
		if (json_array_append(mounts, mount) < 0)
			return NULL;
	}
	return json_incref(mounts);
}

enum exit_status status_print(const struct health *checks, size_t count, const struct health *worst, bool lists_mounts)
{
	if (!worst->service.options->json)
		return count == 1 ? print_one(worst) : print_several(checks, count, worst);
	json_auto_t *object = json_of_health(worst);
	if (lists_mounts && json_object_set_new(object, "mounts", json_of_mounts(checks, count)) < 0)
		return complain(EXIT_FAILED, "out of memory");
	return print_json(json_incref(object));
}
