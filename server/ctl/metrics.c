/* latchctl metrics: this host's mounts in Prometheus's text format, which wants each metric's samples together. */
#include "server/ctl/commands.h"
#include "server/ctl/host_mounts.h"
#include "server/ctl/mount.h"
#include "server/ctl/output.h"

#include <string.h>
#include <time.h>

#define PREFIX "latchfs_mount_"

enum { NAME_BYTES = 128 };

static const struct gauge {
	const char *name, *field, *help;
} gauges[] = {
	{ "locks", "locks", "Locks that it holds." },
	{ "waiters", "waiters", "Lock calls that wait." },
	{ "delegations", "delegations", "Files that it locks without asking the server." },
	{ "memory_tokens", "tokens", "Memory tokens that it holds." },
	{ "fenced_files", "fenced", "Open files whose lock or memory token was lost." },
	{ "cached_files", "cached_files", "Files and directories that the kernel remembers." },
};

static void print_header(const char *name, const char *type, const char *help)
{
	printf("# HELP " PREFIX "%s %s\n", name, help);
	printf("# TYPE " PREFIX "%s %s\n", name, type);
}

static void print_label(char before, const char *name, const char *value)
{
	char shown[4 * PATH_MAX];
	printf("%c%s=\"", before, name);
	for (const char *each = text_printable(shown, sizeof shown, value); *each; each++) {
		if (*each == '"' || *each == '\\')
			putchar('\\');
		putchar(*each);
	}
	putchar('"');
}

/* Backslashes are escaped too, so that no two mount points give one label. */
static void begin_sample(const char *name, const struct host_mount *mount)
{
	char escaped[4 * PATH_MAX];
	printf(PREFIX "%s", name);
	print_label('{', "mountpoint", text_escape(escaped, sizeof escaped, mount->mountpoint));
}

static void end_sample(json_int_t value)
{
	printf("} %lld\n", value);
}

static void print_sample(const char *name, const struct host_mount *mount, json_int_t value)
{
	begin_sample(name, mount);
	end_sample(value);
}

static const char *state_of(const struct host_mount *mount)
{
	static const char *const names[] = {
		[MOUNT_DEAD] = "dead",
		[MOUNT_HUNG] = "hung",
		[MOUNT_MISSING] = "missing",
		[MOUNT_DENIED] = "denied",
	};
	if (mount->condition != MOUNT_ANSWERS)
		return names[mount->condition];
	return field_is(mount->status, "state", "in doubt") ? "in_doubt" : text_of(mount->status, "state");
}

static void print_states(const struct host_mounts *mounts)
{
	static const char *const states[] = { "live", "connecting", "in_doubt", "closed",
					      "dead", "hung",	    "missing",	"denied" };
	print_header("state", "gauge", "1 for the state that it is in.");
	for (size_t i = 0; i < mounts->count; i++) {
		for (size_t j = 0; j < sizeof states / sizeof *states; j++) {
			begin_sample("state", &mounts->each[i]);
			print_label(',', "state", states[j]);
			end_sample(strcmp(state_of(&mounts->each[i]), states[j]) == 0);
		}
	}
}

static bool is_healthy(const struct host_mount *mount, int64_t timeout_ms)
{
	if (!mount_can_lock(mount->status))
		return false;
	json_auto_t *found = mount_examine_backing(mount->status, mount->mountpoint, timeout_ms);
	if (!field_is(found, "backing_state", "ok"))
		return false;
	return !field_is(found, "marker", "gone") && !field_is(found, "marker", "changed");
}

static void print_health(const struct host_mounts *mounts, int64_t timeout_ms)
{
	print_header("up", "gauge", "1 if it answered.");
	for (size_t i = 0; i < mounts->count; i++)
		print_sample("up", &mounts->each[i], mounts->each[i].condition == MOUNT_ANSWERS);
	print_header("healthy", "gauge", "1 if locks and reads would work.");
	for (size_t i = 0; i < mounts->count; i++)
		print_sample("healthy", &mounts->each[i], is_healthy(&mounts->each[i], timeout_ms));
}

static void print_info(const struct host_mounts *mounts)
{
	print_header("info", "gauge", "Its version, and what it has mounted.");
	for (size_t i = 0; i < mounts->count; i++) {
		const json_t *status = mounts->each[i].status;
		if (!status)
			continue;
		begin_sample("info", &mounts->each[i]);
		print_label(',', "version", *text_of(status, "release") ? text_of(status, "release") : "0.1.0");
		print_label(',', "backing", text_of(status, "backing"));
		print_label(',', "volume", text_of(status, "volume"));
		print_label(',', "service", mount_service(status) ?: "");
		end_sample(1);
	}
}

static void print_gauge(const struct host_mounts *mounts, const struct gauge *gauge)
{
	print_header(gauge->name, "gauge", gauge->help);
	for (size_t i = 0; i < mounts->count; i++)
		if (json_is_integer(json_object_get(mounts->each[i].status, gauge->field)))
			print_sample(gauge->name, &mounts->each[i], number_of(mounts->each[i].status, gauge->field));
}

static json_t *counters_of(const struct host_mount *mount)
{
	return json_object_get(mount->status, "counters");
}

static void print_counter(const struct host_mounts *mounts, const char *field)
{
	char name[NAME_BYTES], help[2 * NAME_BYTES];
	bool is_plain = field[strspn(field, "abcdefghijklmnopqrstuvwxyz0123456789_")] == '\0';
	if (!is_plain || snprintf(name, sizeof name, "%s_total", field) >= NAME_BYTES)
		return;
	snprintf(help, sizeof help, "The counter %s of latchctl status.", field);
	print_header(name, "counter", help);
	for (size_t i = 0; i < mounts->count; i++)
		if (json_is_integer(json_object_get(counters_of(&mounts->each[i]), field)))
			print_sample(name, &mounts->each[i], number_of(counters_of(&mounts->each[i]), field));
}

/* Mounts of different versions have different counters. */
static enum exit_status print_counters(const struct host_mounts *mounts)
{
	json_auto_t *all = json_object();
	if (!all)
		return complain(EXIT_FAILED, "out of memory");
	for (size_t i = 0; i < mounts->count; i++) {
		json_t *counters = counters_of(&mounts->each[i]);
		if (json_is_object(counters) && json_object_update(all, counters) < 0)
			return complain(EXIT_FAILED, "out of memory");
	}
	for (void *at = json_object_iter(all); at; at = json_object_iter_next(all, at))
		print_counter(mounts, json_object_iter_key(at));
	return EXIT_OK;
}

static enum exit_status print_metrics(const struct host_mounts *mounts, int64_t timeout_ms)
{
	puts("# HELP latchfs_metrics_timestamp_seconds When latchctl wrote these metrics.");
	puts("# TYPE latchfs_metrics_timestamp_seconds gauge");
	printf("latchfs_metrics_timestamp_seconds %lld\n", (long long)time(NULL));
	print_states(mounts);
	print_health(mounts, timeout_ms);
	print_info(mounts);
	for (size_t i = 0; i < sizeof gauges / sizeof *gauges; i++)
		print_gauge(mounts, &gauges[i]);
	return print_counters(mounts);
}

enum exit_status command_metrics(const struct ctl_options *options)
{
	if (options->json)
		return complain(EXIT_USAGE, "metrics prints Prometheus's format; for JSON, use latchctl --json status");
	if (options->server_count > 0)
		return complain(EXIT_USAGE, "metrics is about this host's mounts; a server has its own at /metrics");
	struct host_mounts mounts;
	enum exit_status status = host_mounts_find(options, options->words[1], SHARED_MOUNTS_TOO, &mounts);
	if (status == EXIT_OK)
		status = print_metrics(&mounts, options->search_timeout_ms);
	host_mounts_free(&mounts);
	return status;
}
