#include "server/ctl/search.h"

#include "server/ctl/host_mounts.h"
#include "server/ctl/mount.h"

#include <stdlib.h>
#include <string.h>

/* A mount that has never reached a server does not know its service. */
static bool have_one_service(const json_t *mount, const json_t *other)
{
	if (mount_service(mount) && mount_service(other))
		return strcmp(mount_service(mount), mount_service(other)) == 0;
	return json_equal(json_object_get(mount, "servers"), json_object_get(other, "servers"));
}

static void add_service_of(struct services *services, const struct ctl_options *options, json_t *mount)
{
	for (size_t i = 0; i < services->count; i++) {
		struct service *service = &services->each[i];
		if (!have_one_service(service->mount, mount))
			continue;
		if (!mount_key_is_readable(service->mount)) {
			json_decref(service->mount);
			service->mount = json_incref(mount);
		}
		return;
	}
	services->each[services->count++] = (struct service){ .options = options, .mount = json_incref(mount) };
}

static bool has_unknown_service(const struct host_mount *mount)
{
	return mount->condition == MOUNT_DEAD || mount->condition == MOUNT_HUNG;
}

static void add_services(struct services *services, const struct ctl_options *options, const struct host_mounts *mounts)
{
	for (size_t i = 0; i < mounts->count; i++) {
		const struct host_mount *mount = &mounts->each[i];
		if (has_unknown_service(mount))
			log_warning("%s; going on without it", mount->error);
		if (mount->condition == MOUNT_ANSWERS && !mount_is_local(mount->status))
			add_service_of(services, options, mount->status);
	}
}

/* This host's server may belong to another service than its mounts do, so the key is tried first. */
static void try_admin_key(struct service *service, const struct host_server *server)
{
	if (service->options->key_file || !*server->admin_key_file)
		return;
	struct service trial = {
		.options = service->options,
		.mount = json_incref(service->mount),
		.errors = json_array(),
	};
	strcpy(trial.key_file, server->admin_key_file);
	if (trial.errors && service_find_members(&trial) != EXIT_DENIED && json_array_size(trial.members) > 0)
		strcpy(service->key_file, server->admin_key_file);
	service_close(&trial);
}

static enum exit_status choose(struct services *services, const struct ctl_options *options,
			       const struct host_mounts *mounts, enum search search)
{
	for (size_t i = 0; search != SEARCH_ALL && i < mounts->count; i++)
		if (has_unknown_service(&mounts->each[i]))
			return complain(EXIT_USAGE, "%s; name the lock service by a PATH or --server",
					mounts->each[i].error);
	add_services(services, options, mounts);
	if (services->count > 0 && search == SEARCH_ALL)
		return EXIT_OK;
	if (services->count > 1)
		return complain(EXIT_USAGE, "this host has mounts of %zu lock services; name one by a PATH or --server",
				services->count);

	struct host_server server;
	struct service *service = &services->each[0];
	host_server_find(&server);
	if (services->count == 1) {
		try_admin_key(service, &server);
		return EXIT_OK;
	}
	services->count = 1;
	*service = (struct service){ .options = options };
	service_use_server(service, &server);
	if (search != SEARCH_ALL && *server.admin_key_file)
		strcpy(service->key_file, server.admin_key_file);
	return EXIT_OK;
}

static enum exit_status allocate(struct services *services, size_t count)
{
	services->each = calloc(count, sizeof *services->each);
	return services->each ? EXIT_OK : complain(EXIT_FAILED, "out of memory");
}

static enum exit_status search_host(struct services *services, const struct ctl_options *options, enum search search)
{
	struct host_mounts mounts = { 0 };
	enum exit_status status =
		search == SEARCH_OWN_SERVER ? EXIT_OK : host_mounts_find(options, NULL, TRUSTED_MOUNTS, &mounts);
	if (status == EXIT_OK)
		status = allocate(services, mounts.count + 1);
	if (status == EXIT_OK)
		status = choose(services, options, &mounts, search);
	host_mounts_free(&mounts);
	return status;
}

enum exit_status services_open(struct services *services, const struct ctl_options *options, const char *path,
			       enum search search)
{
	*services = (struct services){ 0 };
	if (!path && options->server_count == 0)
		return search_host(services, options, search);
	enum exit_status status = allocate(services, 1);
	if (status != EXIT_OK)
		return status;
	services->count = 1;
	return service_open(&services->each[0], options, path);
}

void services_close(struct services *services)
{
	for (size_t i = 0; i < services->count; i++)
		service_close(&services->each[i]);
	free(services->each);
}

bool services_find_members(struct services *services, enum exit_status *status)
{
	bool found = false;
	for (size_t i = 0; i < services->count; i++) {
		note_status(status, service_find_members(&services->each[i]));
		if (json_array_size(services->each[i].members) > 0)
			found = true;
	}
	return found;
}
