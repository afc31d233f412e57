/* Each judge_ function returns true if it has given the verdict. They run from cause to effect, so that a mount is not
 * blamed for its server. */
#include "server/ctl/health.h"

#include "server/ctl/mount.h"
#include "server/ctl/output.h"
#include "server/ctl/server_metrics.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>

__attribute__((format(printf, 3, 4))) static bool conclude(struct health *health, enum health_state state,
							   const char *format, ...)
{
	static const char *const openings[] = {
		[HEALTH_GOOD] = "Healthy",
		[HEALTH_UNKNOWN] = "Cannot tell",
		[HEALTH_BAD] = "Not healthy",
	};
	char line[VERDICT_BYTES];
	int used = snprintf(line, sizeof line, "%s: ", openings[state]);
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(line + used, sizeof line - used, format, arguments);
	va_end(arguments);
	text_printable(health->verdict, sizeof health->verdict, line);
	health->state = state;
	note_status(&health->status, state == HEALTH_GOOD ? EXIT_OK : EXIT_FAILED);
	return true;
}

static const char *last_error(const struct service *service)
{
	const char *error = json_string_value(json_array_get(service->errors, json_array_size(service->errors) - 1));
	return error ? error : "out of memory";
}

/* `code` and `error` are from mount_read_status. */
static bool conclude_no_answer(struct health *health, const char *root, int code, const char *error)
{
	if (code == -ENOTCONN || code == -ECONNABORTED)
		return conclude(health, HEALTH_BAD,
				"the mount at %s is dead, as its latchfs has ended; "
				"end the programs that have files open there, run umount on it, and mount it again",
				root);
	if (code == -ETIMEDOUT)
		return conclude(health, HEALTH_BAD,
				"the latchfs of %s does not answer; if it is stopped, send it SIGCONT, "
				"and otherwise check its backing",
				root);
	return conclude(health, HEALTH_BAD, "%s", error);
}

/* A path below the root also fails if only the backing is dead or hung. The root tells the two apart. */
static bool judge_daemon(struct health *health, char root[PATH_MAX])
{
	char error[ERROR_BYTES];
	struct service *service = &health->service;
	int64_t timeout_ms = service->options->timeout_ms;
	int r = mount_read_status(service->path, timeout_ms, &service->mount, error);
	health->path_error = r;
	health->in_mount = r == 0;
	if (r == 0)
		return false;
	bool is_bad_path = r == -ENODATA || r == -ENOENT || r == -ENOTDIR || r == -EACCES;
	if (is_bad_path || mount_find_root(service->path, timeout_ms, root) < 0) {
		service_fail(service, EXIT_FAILED, "%s", error);
		return conclude(health, HEALTH_BAD, "%s", error);
	}

	health->in_mount = true;
	if (strcmp(root, service->path) != 0)
		r = mount_read_status(root, timeout_ms, &service->mount, error);
	if (r == 0)
		return false;
	service_fail(service, EXIT_FAILED, "%s", error);
	return conclude_no_answer(health, root, r, error);
}

static bool judge_backing(struct health *health, const char *path)
{
	json_t *mount = health->service.mount;
	json_auto_t *found = mount_examine_backing(mount, path, health->service.options->timeout_ms);
	const char *backing = text_of(mount, "backing");
	if (!found)
		return conclude(health, HEALTH_UNKNOWN, "out of memory");
	if (field_is(found, "backing_state", "hung"))
		return conclude(health, HEALTH_BAD, "the backing %s hangs; repair its file server or the link to it",
				backing);
	if (!field_is(found, "backing_state", "ok"))
		return conclude(health, HEALTH_BAD, "the backing %s has failed (%s); repair it, or mount it again",
				backing, text_of(found, "backing_error"));
	if (field_is(found, "marker", "gone"))
		return conclude(health, HEALTH_BAD,
				"the volume's marker is gone from %s; put it back with latchctl init --restore",
				backing);
	if (field_is(found, "marker", "changed"))
		return conclude(health, HEALTH_BAD,
				"the marker of %s has changed, and is not that of this mount's volume %s; "
				"put the right one back with latchctl init --restore",
				backing, text_of(mount, "volume"));
	return false;
}

static bool judge_path(struct health *health)
{
	const char *path = health->service.path;
	if (health->path_error == -ETIMEDOUT)
		return conclude(health, HEALTH_BAD, "%s hangs, though its mount answers; check it on the backing",
				path);
	if (health->path_error < 0)
		return conclude(health, HEALTH_BAD, "%s fails (%s), though its mount answers; check it on the backing",
				path, strerror(-health->path_error));
	return false;
}

static const char *cure_for_server(const char *state)
{
	static const struct {
		const char *state, *cure;
	} cures[] = {
		{ "starting", "its log says whether it cannot reach etcd, or itself at its --advertise address" },
		{ "recovering", "it waits for mounts to hand in their locks, for at most one lease" },
		{ "unconfirmed", "check etcd and the link to it" },
		{ "draining", "wait until it has handed its slots over" },
	};
	for (size_t i = 0; i < sizeof cures / sizeof *cures; i++)
		if (strcmp(cures[i].state, state) == 0)
			return cures[i].cure;
	return "read its log";
}

/* A server may be granting, and yet be of no use to a mount. */
static bool judge_metrics(struct health *health, const json_t *member)
{
	const char *address = text_of(member, "address");
	struct server_metrics metrics = metrics_fetch(&health->service, address);
	if (metrics.state_unwritable)
		return conclude(health, HEALTH_BAD,
				"%s cannot write its state, so no mount joins and no dead host's locks pass on; "
				"free space on its disk",
				address);
	bool has_own_mounts = metrics.joins > 0 || number_of(member, "sessions") > 0;
	if (metrics.foreign_requests > 0 && !has_own_mounts)
		return conclude(health, HEALTH_BAD,
				"%s has met only mounts of another lock service; if its state was lost, "
				"start it with an empty state directory and --adopt, as its log says",
				address);
	return false;
}

static bool judge_member(struct health *health, const json_t *member)
{
	const char *address = text_of(member, "address"), *state = text_of(member, "state");
	const char *wanted = mount_service(health->service.mount);
	bool has_service = !field_is(member, "state", "starting");
	if (wanted && has_service && !field_is(member, "service", wanted))
		return conclude(health, HEALTH_BAD,
				"%s runs lock service %s, and this mount belongs to %s; if the state was lost, "
				"start latchd with an empty state directory and --adopt %s",
				address, text_of(member, "service"), wanted, wanted);
	if (!field_is(member, "state", "granting"))
		return conclude(health, HEALTH_BAD, "%s is %s, and does not grant locks; %s", address, state,
				cure_for_server(state));
	return judge_metrics(health, member);
}

/* `asked` is the outcome of service_find_members. */
static bool judge_servers(struct health *health, enum exit_status asked)
{
	const struct service *service = &health->service;
	if (asked == EXIT_UNREACHABLE)
		return conclude(health, HEALTH_BAD, "a lock server is away; start it, or repair the link: %s",
				last_error(service));
	if (asked == EXIT_FAILED)
		return conclude(health, HEALTH_BAD, "%s", last_error(service));
	for (size_t i = 0; i < json_array_size(service->members); i++) {
		const json_t *member = json_array_get(service->members, i);
		if (member_is_reachable(member) && judge_member(health, member))
			return true;
	}
	return false;
}

static bool judge_session(struct health *health)
{
	const json_t *mount = health->service.mount;
	if (*text_of(mount, "lock_error"))
		return conclude(health, HEALTH_BAD, "lock calls on this mount fail or wait: %s",
				text_of(mount, "lock_error"));
	if (!field_is(mount, "state", "live"))
		return conclude(health, HEALTH_BAD, "the mount is %s, so lock calls fail or wait; its log says why",
				text_of(mount, "state"));
	return false;
}

struct session_search {
	const char *session;
	bool is_live;
};

static bool note_session(void *context, json_t *row)
{
	struct session_search *search = context;
	if (field_is(row, "session", search->session) && field_is(row, "state", "live"))
		search->is_live = true;
	return true;
}

/* A mount of version 0.1.0 has no `lock_error`, and may call itself live while every server refuses it. */
static bool judge_old_session(struct health *health)
{
	struct service *service = &health->service;
	if (json_object_get(service->mount, "lock_error") || !json_array_size(service->members))
		return false;
	struct session_search search = { .session = text_of(service->mount, "session") };
	for (size_t i = 0; !search.is_live && i < json_array_size(service->members); i++) {
		const char *address = text_of(json_array_get(service->members, i), "address");
		enum exit_status status = service_list(service, address, "/v1/sessions", NULL, note_session, &search);
		note_status(&health->status, status);
		if (status != EXIT_OK)
			return conclude(health, HEALTH_BAD, "%s", last_error(service));
	}
	if (search.is_live)
		return false;
	return conclude(health, HEALTH_BAD, "no server has a live session of this mount; its log says why");
}

static void conclude_healthy(struct health *health)
{
	const struct service *service = &health->service;
	const char *mountpoint = text_of(service->mount, "mountpoint");
	json_int_t fenced = number_of(service->mount, "fenced");
	if (!service->mount)
		conclude(health, HEALTH_GOOD, "every server grants locks");
	else if (fenced == 0)
		conclude(health, HEALTH_GOOD, "locks and reads work on %s", mountpoint);
	else
		conclude(health, HEALTH_GOOD,
			 "locks and reads work on %s, but not through open files that lost a lock (%lld); "
			 "restart the programs that its log names",
			 mountpoint, fenced);
}

/* `path` leads to the mount, which has answered, or is NULL if there is none. */
static void judge_service(struct health *health, const char *path)
{
	struct service *service = &health->service;
	bool serverless = mount_is_local(service->mount) && !service->options->server_count;
	enum exit_status asked = serverless ? EXIT_OK : service_find_members(service);
	health->status = asked;
	if (path && judge_backing(health, path))
		return;
	if (judge_path(health))
		return;
	if (judge_servers(health, asked))
		return;
	if (path && judge_session(health))
		return;
	if (asked == EXIT_DENIED) {
		conclude(health, HEALTH_UNKNOWN, "%s", last_error(service));
		return;
	}
	if (path && judge_old_session(health))
		return;
	conclude_healthy(health);
}

static void begin(struct health *health, const struct ctl_options *options, const char *path)
{
	*health = (struct health){ .service = { .options = options, .path = path, .errors = json_array() } };
}

void health_check(struct health *health, const struct ctl_options *options, const char *path)
{
	char root[PATH_MAX] = "";
	begin(health, options, path);
	if (path && judge_daemon(health, root))
		return;
	judge_service(health, *root ? root : path);
}

void health_check_mount(struct health *health, const struct ctl_options *options, const struct host_mount *mount)
{
	begin(health, options, mount->mountpoint);
	health->in_mount = mount->condition != MOUNT_MISSING;
	health->service.mount = json_incref(mount->status);
	if (mount->status)
		judge_service(health, mount->mountpoint);
	else
		conclude_no_answer(health, mount->mountpoint, mount->code, mount->error);
}

void health_check_server(struct health *health, const struct ctl_options *options, const struct host_server *server)
{
	begin(health, options, NULL);
	service_use_server(&health->service, server);
	judge_service(health, NULL);
}
