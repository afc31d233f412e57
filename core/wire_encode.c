/* Everything here runs in an arena, where no allocation fails and nothing needs freeing. */
#include "core/wire.h"
#include "core/wire_arena.h"
#include "core/wire_schema.h"

#include <endian.h>
#include <errno.h>
#include <jansson.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

enum { USUAL_TEXT_BYTES = 1000 };

static json_t *encode_object(const struct wire_shape *shape, const char *message);

static json_t *encode_hex(const void *bytes, size_t count)
{
	char hex[2 * PROOF_BYTES + 1];
	if (sodium_is_zero(bytes, count))
		return NULL;
	return json_stringn_nocheck(sodium_bin2hex(hex, sizeof hex, bytes, count), 2 * count);
}

static json_t *encode_id(uint64_t id)
{
	uint64_t bytes = htobe64(id);
	return id ? encode_hex(&bytes, sizeof bytes) : NULL;
}

static json_t *encode_number(int64_t number)
{
	return number > 0 ? json_integer(number) : NULL;
}

static json_t *encode_text(const struct wire_field *field, const char *text)
{
	if (!text)
		return NULL;
	return json_string_nocheck(field->type == WIRE_LABEL ? wire_label(text, field->limit) : text);
}

static json_t *encode_list(const struct wire_field *field, const char *message)
{
	size_t count = *(const size_t *)(message + field->count_offset);
	if (!count)
		return NULL;
	const char *items;
	memcpy(&items, message + field->offset, sizeof items);
	json_t *list = json_array();
	for (size_t i = 0; i < count; i++)
		json_array_append_new(list, encode_object(field->item, items + i * field->item->size));
	return list;
}

/* NULL if the field has its default. */
static json_t *encode_field(const struct wire_field *field, const char *message)
{
	const void *place = message + field->offset;
	switch (field->type) {
	case WIRE_PROTOCOL:
		return json_integer(WIRE_VERSION);
	case WIRE_FLAG:
		return *(const bool *)place ? json_true() : NULL;
	case WIRE_NUMBER:
		return encode_number(*(const int64_t *)place);
	case WIRE_PID:
		return encode_number(*(const int32_t *)place);
	case WIRE_ID:
		return encode_id(*(const uint64_t *)place);
	case WIRE_PROOF:
		return encode_hex(place, PROOF_BYTES);
	case WIRE_CHOICE: {
		unsigned choice = *(const unsigned *)place;
		return choice || field->required ? json_string_nocheck(field->choices[choice]) : NULL;
	}
	case WIRE_KEY:
	case WIRE_LABEL:
		return encode_text(field, *(const char *const *)place);
	case WIRE_LIST:
		return encode_list(field, message);
	}
	return NULL;
}

static json_t *encode_fields(const struct wire_field *fields, size_t count, const char *message)
{
	json_t *object = json_object();
	for (const struct wire_field *field = fields; field < fields + count; field++) {
		json_t *value = encode_field(field, message);
		if (value)
			json_object_setn_new_nocheck(object, field->name, field->name_length, value);
	}
	return object;
}

static json_t *encode_object(const struct wire_shape *shape, const char *message)
{
	return encode_fields(shape->fields, shape->field_count, message);
}

struct encoding {
	const struct wire_shape *shape;
	const char *after_head; /* a field's name */
	struct wire_head *head;
	const char *message;
	char *text; /* in the arena */
	size_t length, size;
};

static int append(const char *piece, size_t length, void *context)
{
	struct encoding *encoding = context;
	if (length > encoding->size - encoding->length) {
		encoding->size = 2 * (encoding->length + length);
		encoding->text = memcpy(wire_arena_take(encoding->size), encoding->text, encoding->length);
	}
	memcpy(encoding->text + encoding->length, piece, length);
	encoding->length += length;
	return 0;
}

static int append_members(struct encoding *encoding, json_t *object)
{
	return json_dump_callback(object, append, encoding, JSON_COMPACT | JSON_EMBED) < 0 ? -EINVAL : 0;
}

/* A field that points to something never is, as that may have changed under the pointer. */
static bool is_unchanged(const struct wire_field *field, const char *message, const char *last)
{
	const char *place = message + field->offset, *last_place = last + field->offset;
	switch (field->type) {
	case WIRE_PROTOCOL:
		return true;
	case WIRE_CHOICE:
		return *(const unsigned *)place == *(const unsigned *)last_place;
	case WIRE_NUMBER:
	case WIRE_ID:
		return *(const uint64_t *)place == *(const uint64_t *)last_place;
	case WIRE_PROOF:
		return memcmp(place, last_place, PROOF_BYTES) == 0;
	case WIRE_LABEL:
		return !*(const char *const *)place && !*(const char *const *)last_place;
	default:
		return false;
	}
}

static bool has_last_head(const struct encoding *encoding, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (!is_unchanged(&encoding->shape->fields[i], encoding->message,
				  (const char *)&encoding->head->fields))
			return false;
	return encoding->head->length > 0;
}

/* The head is the first `count` fields. It always has `version`, so it is never empty. */
static int append_head(struct encoding *encoding, size_t count)
{
	struct wire_head *head = encoding->head;
	if (has_last_head(encoding, count))
		return append(head->text, head->length, encoding);
	append("{", 1, encoding);
	int r = append_members(encoding, encode_fields(encoding->shape->fields, count, encoding->message));
	if (r < 0 || encoding->length > WIRE_HEAD_BYTES)
		return r;
	head->length = encoding->length;
	memcpy(head->text, encoding->text, encoding->length);
	memcpy(&head->fields, encoding->message, encoding->shape->size);
	return 0;
}

static size_t count_head_fields(const struct encoding *encoding)
{
	const struct wire_shape *shape = encoding->shape;
	size_t count = 0;
	while (count < shape->field_count && strcmp(shape->fields[count].name, encoding->after_head) != 0)
		count++;
	return count;
}

static int encode_in_arena(void *context)
{
	struct encoding *encoding = context;
	const struct wire_shape *shape = encoding->shape;
	encoding->size = USUAL_TEXT_BYTES;
	encoding->text = wire_arena_take(encoding->size);
	size_t count = count_head_fields(encoding);
	int r = append_head(encoding, count);
	if (r < 0)
		return r;
	json_t *rest = encode_fields(shape->fields + count, shape->field_count - count, encoding->message);
	if (json_object_size(rest))
		append(",", 1, encoding);
	r = append_members(encoding, rest);
	return r < 0 ? r : append("}", 1, encoding);
}

static char *encode(struct encoding *encoding, size_t *ret_length)
{
	struct wire_arena *arena;
	if (wire_arena_run(encode_in_arena, encoding, &arena) < 0)
		return NULL;
	char *text = malloc(encoding->length + 1);
	if (text) {
		memcpy(text, encoding->text, encoding->length);
		text[encoding->length] = '\0';
		*ret_length = encoding->length;
	}
	wire_arena_free(arena);
	return text;
}

char *wire_encode_request(const struct request *request, size_t *ret_length)
{
	static _Thread_local struct wire_head last;
	struct encoding encoding = {
		.shape = &wire_request_shape,
		.after_head = WIRE_AFTER_REQUEST_HEAD,
		.head = &last,
		.message = (const char *)request,
	};
	return encode(&encoding, ret_length);
}

char *wire_encode_reply(const struct reply *reply, size_t *ret_length)
{
	static _Thread_local struct wire_head last;
	struct encoding encoding = {
		.shape = &wire_reply_shape,
		.after_head = WIRE_AFTER_REPLY_HEAD,
		.head = &last,
		.message = (const char *)reply,
	};
	return encode(&encoding, ret_length);
}

uint64_t wire_session_of(const uint8_t proof[PROOF_BYTES])
{
	uint64_t digest[crypto_generichash_BYTES_MIN / sizeof(uint64_t)];
	crypto_generichash((unsigned char *)digest, sizeof digest, proof, PROOF_BYTES, NULL, 0);
	return digest[0] ? be64toh(digest[0]) : 1;
}
