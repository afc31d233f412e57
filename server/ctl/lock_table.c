#include "server/ctl/lock_table.h"

#include <string.h>

enum { VOLUME_DIGITS_SHOWN = 8 };

/* `party` is a lock or its blocker. */
static const char *death_mark(const json_t *party)
{
	return json_is_true(json_object_get(party, "is_silent")) ? " (dead)" : "";
}

static const char *cell_host(const json_t *row, const char *field, char out[CELL_BYTES])
{
	snprintf(out, CELL_BYTES, "%s%s", *text_of(row, field) ? text_of(row, field) : "-", death_mark(row));
	return out;
}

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
	snprintf(out, CELL_BYTES, "%s:%lld(%s)%s", text_of(blocker, "host"), number_of(blocker, "pid"),
		 text_of(blocker, "command"), death_mark(blocker));
	return out;
}

/* A file id starts with its volume. */
static const char *cell_volume(const json_t *row, const char *field, char out[CELL_BYTES])
{
	snprintf(out, CELL_BYTES, "%.*s", VOLUME_DIGITS_SHOWN, text_of(row, field));
	out[strcspn(out, ":")] = '\0';
	return out;
}

static const char *cell_path(const json_t *row, const char *field, char out[CELL_BYTES])
{
	return text_of(row, *text_of(row, field) ? field : "key");
}

const struct column lock_columns[] = {
	{ "SERVICE", "service", .format = cell_text, .only_if_varied = true },
	{ "HOST", "host", .format = cell_host },
	{ "PID", "pid", .format = cell_number },
	{ "USER", "user", .format = cell_text },
	{ "COMMAND", "command", .format = cell_text },
	{ "TYPE", "type", .format = cell_text },
	{ "MODE", "mode", .format = cell_text },
	{ "RANGE", NULL, .format = cell_range },
	{ "STATE", "state", .format = cell_text },
	{ "AGE", "age_ms", .format = cell_duration },
	{ "WAITS-FOR", "blocker", .format = cell_blocker },
	{ "VOLUME", "key", .format = cell_volume, .only_if_varied = true },
	{ "PATH", "path", .format = cell_path },
	{ "COMMAND-LINE", "command_line", .format = cell_text },
	{ 0 },
};
