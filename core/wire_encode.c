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

static json_t *encode_object(const struct wire_shape *shape, const char *message)
{
	json_t *object = json_object();
	for (const struct wire_field *field = shape->fields; field < shape->fields + shape->field_count; field++) {
		json_t *value = encode_field(field, message);
		if (value)
			json_object_setn_new_nocheck(object, field->name, field->name_length, value);
	}
	return object;
}

struct encoding {
	const struct wire_shape *shape;
	const void *message;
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

static int encode_in_arena(void *context)
{
	struct encoding *encoding = context;
	encoding->size = USUAL_TEXT_BYTES;
	encoding->text = wire_arena_take(encoding->size);
	json_t *root = encode_object(encoding->shape, encoding->message);
	return json_dump_callback(root, append, encoding, JSON_COMPACT) < 0 ? -EINVAL : 0;
}

static char *encode(const struct wire_shape *shape, const void *message, size_t *ret_length)
{
	struct encoding encoding = { .shape = shape, .message = message };
	struct wire_arena *arena;
	if (wire_arena_run(encode_in_arena, &encoding, &arena) < 0)
		return NULL;
	char *text = malloc(encoding.length + 1);
	if (text) {
		memcpy(text, encoding.text, encoding.length);
		text[encoding.length] = '\0';
		*ret_length = encoding.length;
	}
	wire_arena_free(arena);
	return text;
}

char *wire_encode_request(const struct request *request, size_t *ret_length)
{
	return encode(&wire_request_shape, request, ret_length);
}

char *wire_encode_reply(const struct reply *reply, size_t *ret_length)
{
	return encode(&wire_reply_shape, reply, ret_length);
}

uint64_t wire_session_of(const uint8_t proof[PROOF_BYTES])
{
	uint64_t digest[crypto_generichash_BYTES_MIN / sizeof(uint64_t)];
	crypto_generichash((unsigned char *)digest, sizeof digest, proof, PROOF_BYTES, NULL, 0);
	return digest[0] ? be64toh(digest[0]) : 1;
}
