/* The state file's format. */
#include "server/store/directory/state_file.h"

#include "core/bounds.h"
#include "core/error.h"
#include "support/id.h"

#include <errno.h>
#include <jansson.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC "latchfs-state "

enum { VERSION = 1, CHECKSUM_BYTES = 16, HEADER_BYTES = 64 };

static void format_header(char header[HEADER_BYTES], const char *body, size_t length)
{
	unsigned char checksum[CHECKSUM_BYTES];
	char hex[2 * CHECKSUM_BYTES + 1];
	crypto_generichash(checksum, sizeof checksum, (const unsigned char *)body, length, NULL, 0);
	snprintf(header, HEADER_BYTES, MAGIC "%d %s\n", VERSION,
		 sodium_bin2hex(hex, sizeof hex, checksum, sizeof checksum));
}

static json_t *format_sessions(const struct saved_state *state, enum roster_state wanted)
{
	json_t *list = json_array();
	for (size_t i = 0; i < state->entry_count; i++) {
		const struct state_entry *entry = &state->entries[i];
		if (entry->state == wanted && json_array_append_new(list, id_json(entry->session)) < 0) {
			json_decref(list);
			return NULL;
		}
	}
	return list;
}

char *state_format(const struct saved_state *state, size_t *ret_length)
{
	json_auto_t *object = json_pack(
		"{so sI sI sb sb so so}", "service", id_json(state->service), "epoch", (json_int_t)state->epoch,
		"lease_ms", (json_int_t)state->lease_ms, "blind", state->blind, "imported", state->imported, "listed",
		format_sessions(state, ROSTER_LISTED), "revoked", format_sessions(state, ROSTER_REVOKED));
	char *body = json_dumps(object, JSON_COMPACT);
	if (!body)
		return NULL;
	char header[HEADER_BYTES], *text;
	format_header(header, body, strlen(body));
	int length = asprintf(&text, "%s%s", header, body);
	free(body);
	if (length < 0)
		return NULL;
	*ret_length = length;
	return text;
}

/* The version that the first line names, or 0. */
static unsigned long version_of(const char *text, size_t length)
{
	char start[HEADER_BYTES] = "";
	memcpy(start, text, length < sizeof start ? length : sizeof start - 1);
	const char *digits = start + strlen(MAGIC);
	if (strncmp(start, MAGIC, strlen(MAGIC)) != 0 || *digits < '0' || *digits > '9')
		return 0;
	return strtoul(digits, NULL, 10);
}

/* Returns the length of the first line, or -errno. */
static int check_header(const char *text, size_t length, char error[ERROR_BYTES])
{
	unsigned long version = version_of(text, length);
	if (version > VERSION)
		return explain(error, -EPROTONOSUPPORT, "it has format %lu, and this latchd knows format %d", version,
			       VERSION);
	const char *newline = memchr(text, '\n', length);
	if (version == 0 || !newline)
		return explain(error, -EBADMSG, "its first line is not that of a state file");
	size_t header_length = newline + 1 - text;
	char expected[HEADER_BYTES];
	format_header(expected, newline + 1, length - header_length);
	if (header_length != strlen(expected) || memcmp(text, expected, header_length) != 0)
		return explain(error, -EBADMSG, "its checksum is wrong");
	return header_length;
}

static bool parse_sessions(const json_t *list, enum roster_state roster_state, struct saved_state *state)
{
	for (size_t i = 0; i < json_array_size(list); i++) {
		struct state_entry *entry = &state->entries[state->entry_count++];
		entry->state = roster_state;
		if (!id_parse(json_string_value(json_array_get(list, i)), &entry->session))
			return false;
	}
	return json_is_array(list);
}

static int parse_body(json_t *object, struct saved_state *state)
{
	const char *service;
	json_int_t epoch, lease_ms;
	int blind, imported;
	json_t *listed, *revoked;
	if (json_unpack(object, "{ss sI sI sb sb so so}", "service", &service, "epoch", &epoch, "lease_ms", &lease_ms,
			"blind", &blind, "imported", &imported, "listed", &listed, "revoked", &revoked) < 0)
		return -EBADMSG;
	if (epoch < 1 || epoch == INT64_MAX || lease_ms < LIMIT_LEASE_MIN_MS || lease_ms > LIMIT_LEASE_MAX_MS)
		return -EBADMSG;
	*state = (struct saved_state){ .epoch = epoch, .lease_ms = lease_ms, .blind = blind, .imported = imported };
	state->entries = calloc(json_array_size(listed) + json_array_size(revoked) + 1, sizeof *state->entries);
	if (!state->entries)
		return -ENOMEM;
	if (id_parse(service, &state->service) && parse_sessions(listed, ROSTER_LISTED, state) &&
	    parse_sessions(revoked, ROSTER_REVOKED, state))
		return 0;
	state_clear(state);
	return -EBADMSG;
}

int state_parse(const char *text, size_t length, struct saved_state *ret_state, char error[ERROR_BYTES])
{
	int header_length = check_header(text, length, error);
	if (header_length < 0)
		return header_length;
	json_auto_t *object = json_loadb(text + header_length, length - header_length, JSON_REJECT_DUPLICATES, NULL);
	int r = parse_body(object, ret_state);
	if (r < 0)
		return explain(error, r, r == -ENOMEM ? "out of memory" : "a field is missing or out of range");
	return 0;
}

void state_clear(struct saved_state *state)
{
	free(state->entries);
	state->entries = NULL;
	state->entry_count = 0;
}
