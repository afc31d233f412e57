#include "server/ctl/service.h"

#include "server/ctl/mount.h"
#include "server/ctl/output.h"
#include "support/flags.h"
#include "support/keyring.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_REPLY_BYTES = 32 << 20 };

enum exit_status service_fail(struct service *service, enum exit_status status, const char *format, ...)
{
	char text[CELL_BYTES], shown[CELL_BYTES];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(text, sizeof text, format, arguments);
	va_end(arguments);
	text_printable(shown, sizeof shown, text);
	bool kept = service->errors && json_array_append_new(service->errors, json_string(shown)) == 0;
	return kept ? status : complain(status, "%s", text);
}

enum exit_status service_open(struct service *service, const struct ctl_options *options, const char *path)
{
	char error[ERROR_BYTES];
	*service = (struct service){ .options = options, .path = path };
	if (path && mount_read_status(path, options->timeout_ms, &service->mount, error) < 0)
		return service_fail(service, EXIT_FAILED, "%s", error);
	return EXIT_OK;
}

void service_close(struct service *service)
{
	transport_free(service->transport);
	keyring_free(service->config.keys);
	json_decref(service->mount);
	json_decref(service->members);
	json_decref(service->failed);
	json_decref(service->errors);
}

void service_use_server(struct service *service, const struct host_server *server)
{
	strcpy(service->address, server->address);
	strcpy(service->key_file, server->key_file);
	strcpy(service->ca_file, server->ca_file);
}

/* The option, or else what `buffer` has, or else the mount's file, or else NULL. */
static const char *choose_file(const char *option, const json_t *mount, const char *field, char buffer[PATH_MAX])
{
	if (option)
		return option;
	if (!*buffer)
		mount_file_name(mount, field, buffer);
	return *buffer ? buffer : NULL;
}

const char *service_key_file(const struct service *service)
{
	if (!service->config.keys)
		return NULL;
	return service->options->key_file ?: service->key_file;
}

static enum exit_status open_keys(struct service *service, const char *key_file)
{
	char error[ERROR_BYTES];
	int r = keyring_open(key_file, &service->config.keys, error);
	if (r == -EACCES && !service->options->key_file)
		return service_fail(service, EXIT_DENIED,
				    "%s; run it as root, or use latchctl locks FILE, which needs no key from 0.2.0 on",
				    error);
	return r < 0 ? service_fail(service, EXIT_DENIED, "%s", error) : EXIT_OK;
}

static enum exit_status prepare_transport(struct service *service)
{
	const struct ctl_options *options = service->options;
	if (service->transport)
		return EXIT_OK;
	const char *key_file = choose_file(options->key_file, service->mount, "key_file", service->key_file);
	service->config.ca_file = choose_file(options->ca_file, service->mount, "ca_file", service->ca_file);
	service->config.max_reply_bytes = MAX_REPLY_BYTES;
	if (key_file && open_keys(service, key_file) != EXIT_OK)
		return EXIT_DENIED;
	if (transport_global_init() < 0 || !(service->transport = transport_new(&service->config)))
		return service_fail(service, EXIT_FAILED, "cannot start libcurl");
	return EXIT_OK;
}

/* Connects, unless it has, and posts `arguments`. `*ret_reply` is a new object. */
static enum exit_status service_ask(struct service *service, const char *address, const char *route,
				    const json_t *arguments, json_t **ret_reply)
{
	enum exit_status status = prepare_transport(service);
	if (status != EXIT_OK)
		return status;
	char *body = arguments ? json_dumps(arguments, JSON_COMPACT) : strdup("{}");
	if (!body)
		return service_fail(service, EXIT_FAILED, "out of memory");
	struct transport_request request = { address, route, body, strlen(body), service->options->timeout_ms, NULL };
	struct transport_reply reply;
	int r = transport_post(service->transport, &request, &reply);
	free(body);
	if (r == -ECONNREFUSED || r == -ETIMEDOUT)
		return service_fail(service, EXIT_UNREACHABLE, "%s", reply.error);
	if (r < 0)
		return service_fail(service, r == -EACCES ? EXIT_DENIED : EXIT_FAILED, "%s", reply.error);
	json_auto_t *object = json_loadb(reply.body, reply.length, 0, NULL);
	if (!json_is_object(object))
		return service_fail(service, EXIT_FAILED,
				    "the reply from %s is not a JSON object: check that it is a latchd", address);
	*ret_reply = json_incref(object);
	return EXIT_OK;
}

json_t *service_try(struct service *service, const char *address, const char *route, const json_t *arguments)
{
	json_t *errors = service->errors, *reply = NULL;
	json_auto_t *unreported = json_array();
	service->errors = unreported;
	service_ask(service, address, route, arguments, &reply);
	service->errors = errors;
	return reply;
}

enum exit_status service_change(struct service *service, const char *address, const char *route, json_t *arguments,
				json_t **ret_reply)
{
	json_auto_t *reply = NULL;
	enum exit_status status = service_ask(service, address, "/v1/ticket", NULL, &reply);
	if (status != EXIT_OK)
		return status;
	if (json_object_set_new(arguments, "ticket", json_string(text_of(reply, "ticket"))) < 0)
		return service_fail(service, EXIT_FAILED, "out of memory");
	return service_ask(service, address, route, arguments, ret_reply);
}

enum exit_status service_list(struct service *service, const char *address, const char *route, const json_t *arguments,
			      bool (*visit)(void *context, json_t *row), void *context)
{
	json_auto_t *request = arguments ? json_deep_copy(arguments) : json_object();
	for (bool intact = request; intact;) {
		json_auto_t *page = NULL;
		enum exit_status status = service_ask(service, address, route, request, &page);
		if (status != EXIT_OK)
			return status;
		json_t *rows = json_object_get(page, "rows"), *cursor = json_object_get(page, "cursor");
		if (!json_is_array(rows) || json_equal(cursor, json_object_get(request, "cursor")))
			return service_fail(service, EXIT_FAILED, "%s sent a malformed page of %s", address, route);
		for (size_t i = 0; intact && i < json_array_size(rows); i++)
			intact = visit(context, json_array_get(rows, i));
		if (intact && !cursor)
			return EXIT_OK;
		intact = intact && json_object_set(request, "cursor", cursor) == 0;
	}
	return service_fail(service, EXIT_FAILED, "out of memory");
}

bool member_is_reachable(const json_t *member)
{
	return strcmp(text_of(member, "state"), "unreachable") != 0;
}

const char *service_id(const struct service *service)
{
	for (size_t i = 0; i < json_array_size(service->members); i++)
		if (member_is_reachable(json_array_get(service->members, i)))
			return text_of(json_array_get(service->members, i), "service");
	return NULL;
}

static enum exit_status ask_status(struct service *service, const char *address, json_t **ret_status)
{
	json_auto_t *reply = NULL;
	enum exit_status status = service_ask(service, address, "/v1/status", NULL, &reply);
	if (status == EXIT_OK && (!*text_of(reply, "service") || !*text_of(reply, "state")))
		return service_fail(service, EXIT_FAILED, "%s does not answer as a latchd does", address);
	*ret_status = json_incref(reply);
	return status;
}

/* The servers that a mount was given may all have left its cluster since. */
static const char *candidate_of_mount(const json_t *mount, size_t index)
{
	const json_t *given = json_object_get(mount, "servers");
	if (index < json_array_size(given))
		return json_string_value(json_array_get(given, index));
	return json_string_value(json_array_get(json_object_get(mount, "members"), index - json_array_size(given)));
}

const char *service_candidate(const struct service *service, size_t index)
{
	const struct ctl_options *options = service->options;
	if (options->server_count)
		return index < options->server_count ? options->servers[index] : NULL;
	if (service->mount)
		return candidate_of_mount(service->mount, index);
	if (index > 0)
		return NULL;
	return *service->address ? service->address : DEFAULT_ADDRESS;
}

static enum exit_status add_member(struct service *service, const char *address, const json_t *status)
{
	char shown[CELL_BYTES];
	json_auto_t *member = json_pack("{ss}", "address", text_printable(shown, sizeof shown, address));
	if (!status || json_object_update_missing(member, (json_t *)status) < 0 ||
	    json_array_append(service->members, member) < 0)
		return service_fail(service, EXIT_FAILED, "out of memory");
	json_object_del(member, "members");
	return EXIT_OK;
}

static bool has_failed(const struct service *service, const char *address)
{
	return json_object_get(service->failed, address);
}

static enum exit_status add_other_member(struct service *service, const json_t *listed)
{
	const char *address = text_of(listed, "address");
	json_auto_t *reply = NULL;
	enum exit_status status =
		has_failed(service, address) ? EXIT_UNREACHABLE : ask_status(service, address, &reply);
	if (status != EXIT_OK)
		reply = json_pack("{ss ss}", "server", text_of(listed, "server"), "state", "unreachable");
	note_status(&status, add_member(service, address, reply));
	return status;
}

/* A server that is starting or leaving may not be in its own list. */
static enum exit_status add_members(struct service *service, const char *address, const json_t *first)
{
	enum exit_status status = EXIT_OK;
	bool found = false;
	const json_t *list = json_object_get(first, "members");
	for (size_t i = 0; i < json_array_size(list); i++) {
		const json_t *listed = json_array_get(list, i);
		bool is_first = strcmp(text_of(listed, "server"), text_of(first, "server")) == 0;
		note_status(&status,
			    is_first ? add_member(service, address, first) : add_other_member(service, listed));
		found |= is_first;
	}
	if (!found)
		note_status(&status, add_member(service, address, first));
	return status;
}

enum exit_status service_find_members(struct service *service)
{
	service->members = json_array();
	service->failed = json_object();
	if (!service->members || !service->failed)
		return service_fail(service, EXIT_FAILED, "out of memory");
	if (!service_candidate(service, 0))
		return service_fail(service, EXIT_FAILED, "%s is mounted with -o local, so no server knows its locks",
				    service->path);
	const char *address;
	for (size_t i = 0; (address = service_candidate(service, i)); i++) {
		if (!*address || has_failed(service, address))
			continue;
		json_auto_t *first = NULL;
		enum exit_status status = ask_status(service, address, &first);
		if (status != EXIT_UNREACHABLE)
			return status == EXIT_OK ? add_members(service, address, first) : status;
		if (json_object_set_new_nocheck(service->failed, address, json_true()) < 0)
			return service_fail(service, EXIT_FAILED, "out of memory");
	}
	return EXIT_UNREACHABLE;
}
