/* A decoded message lives in one arena, with the JSON tree that its strings point into. */
#include "core/bounds.h"
#include "core/text.h"
#include "core/wire.h"
#include "core/wire_arena.h"
#include "core/wire_schema.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <sodium.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* In a longer message the head is not worth a copy of the rest. */
enum { SPLIT_BYTES = 2048 };

struct decoded {
	union wire_message message;
	struct wire_arena *arena;
};

struct decoding {
	const struct wire_shape *shape;
	const char *head_end; /* the text that follows a head */
	struct wire_head *head;
	const char *text;
	size_t length;
	struct decoded *result;
	const char *list; /* the list that is being read, or NULL */
	size_t index;
	char *error;
};

static int decode_object(struct decoding *decoding, const struct wire_shape *shape, json_t *object, char *message);

__attribute__((format(printf, 2, 3))) static int refuse(struct decoding *decoding, const char *format, ...)
{
	char line[WIRE_ERROR_BYTES];
	int used = decoding->list ? snprintf(line, sizeof line, "%s[%zu]: ", decoding->list, decoding->index) : 0;
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(line + used, sizeof line - used, format, arguments);
	va_end(arguments);
	text_printable(decoding->error, WIRE_ERROR_BYTES, line);
	return -EBADMSG;
}

static int decode_number(struct decoding *decoding, const char *name, json_t *value, int64_t limit, int64_t *ret_number)
{
	*ret_number = json_integer_value(value);
	if (!json_is_integer(value) || *ret_number < 0 || *ret_number > limit)
		return refuse(decoding, "\"%s\" must be a whole number from 0 to %" PRId64, name, limit);
	return 0;
}

static int decode_pid(struct decoding *decoding, const char *name, json_t *value, int32_t *ret_pid)
{
	int64_t number;
	int r = decode_number(decoding, name, value, INT32_MAX, &number);
	*ret_pid = (int32_t)number;
	return r;
}

static int decode_hex(struct decoding *decoding, const char *name, json_t *value, void *ret_bytes, size_t count)
{
	if (json_string_length(value) != 2 * count ||
	    sodium_hex2bin(ret_bytes, count, json_string_value(value), 2 * count, NULL, NULL, NULL) < 0)
		return refuse(decoding, "\"%s\" must be a string of %zu hex digits", name, 2 * count);
	return 0;
}

static int decode_id(struct decoding *decoding, const char *name, json_t *value, uint64_t *ret_id)
{
	int r = decode_hex(decoding, name, value, ret_id, sizeof *ret_id);
	*ret_id = be64toh(*ret_id);
	return r;
}

static int decode_choice(struct decoding *decoding, const struct wire_field *field, json_t *value, unsigned *ret_choice)
{
	const char *name = json_string_value(value);
	if (!name)
		return refuse(decoding, "\"%s\" must be a string", field->name);
	for (*ret_choice = 0; *ret_choice < field->limit; ++*ret_choice)
		if (strcmp(name, field->choices[*ret_choice]) == 0)
			return 0;
	return refuse(decoding, "unknown %s \"%.40s\"", field->name, name);
}

static int decode_key(struct decoding *decoding, json_t *value, const char **ret_key)
{
	const char *key = *ret_key = json_string_value(value);
	size_t length = json_string_length(value);
	if (!length || length > LIMIT_KEY_BYTES)
		return refuse(decoding, "\"key\" must be a string of 1 to %d bytes", LIMIT_KEY_BYTES);
	for (size_t i = 0; i < length; i++)
		if (key[i] <= ' ' || key[i] > '~')
			return refuse(decoding, "\"key\" must be printable ASCII with no spaces");
	return 0;
}

static int decode_label(struct decoding *decoding, const struct wire_field *field, json_t *value, const char **ret_text)
{
	if (!json_is_string(value) || json_string_length(value) > (size_t)field->limit)
		return refuse(decoding, "\"%s\" must be a string of at most %" PRId64 " bytes", field->name,
			      field->limit);
	*ret_text = wire_label(json_string_value(value), field->limit);
	return 0;
}

static int decode_list(struct decoding *decoding, const struct wire_field *field, json_t *list, char *message)
{
	size_t count = json_array_size(list);
	if (!json_is_array(list) || count > (size_t)field->limit)
		return refuse(decoding, "\"%s\" must be a list of at most %" PRId64 " items", field->name,
			      field->limit);
	char *items = wire_arena_take(count * field->item->size);
	memcpy(message + field->offset, &items, sizeof items);
	*(size_t *)(message + field->count_offset) = count;
	decoding->list = field->name;
	for (size_t i = 0; i < count; i++) {
		decoding->index = i;
		int r = decode_object(decoding, field->item, json_array_get(list, i), items + i * field->item->size);
		if (r < 0)
			return r;
	}
	decoding->list = NULL;
	return 0;
}

static int decode_field(struct decoding *decoding, const struct wire_field *field, json_t *value, char *message)
{
	void *place = message + field->offset;
	switch (field->type) {
	case WIRE_PROTOCOL:
		return 0; /* judged before any other field */
	case WIRE_FLAG:
		*(bool *)place = json_is_true(value);
		return json_is_boolean(value) ? 0 : refuse(decoding, "\"%s\" must be true or false", field->name);
	case WIRE_NUMBER:
		return decode_number(decoding, field->name, value, field->limit, place);
	case WIRE_PID:
		return decode_pid(decoding, field->name, value, place);
	case WIRE_ID:
		return decode_id(decoding, field->name, value, place);
	case WIRE_PROOF:
		return decode_hex(decoding, field->name, value, place, PROOF_BYTES);
	case WIRE_CHOICE:
		return decode_choice(decoding, field, value, place);
	case WIRE_KEY:
		return decode_key(decoding, value, place);
	case WIRE_LABEL:
		return decode_label(decoding, field, value, place);
	case WIRE_LIST:
		return decode_list(decoding, field, value, message);
	}
	return -EBADMSG;
}

static bool fits_depth(json_t *value, int levels)
{
	if (!json_is_object(value) && !json_is_array(value))
		return true;
	if (!levels)
		return false;
	for (size_t i = 0; i < json_array_size(value); i++)
		if (!fits_depth(json_array_get(value, i), levels - 1))
			return false;
	for (void *member = json_object_iter(value); member; member = json_object_iter_next(value, member))
		if (!fits_depth(json_object_iter_value(member), levels - 1))
			return false;
	return true;
}

/* Only an unknown field can nest: the known ones are an object, its lists, and their objects. */
static int skip_unknown(struct decoding *decoding, json_t *value)
{
	if (fits_depth(value, LIMIT_JSON_DEPTH - (decoding->list ? 3 : 1)))
		return 0;
	return refuse(decoding, "the JSON is nested more than %d deep", LIMIT_JSON_DEPTH);
}

static const struct wire_field *find_field(const struct wire_shape *shape, const char *name, size_t length)
{
	for (const struct wire_field *field = shape->fields; field < shape->fields + shape->field_count; field++)
		if (field->name_length == length && field->name[0] == name[0] && memcmp(field->name, name, length) == 0)
			return field;
	return NULL;
}

/* Sets a bit of `present` for each field that it finds. */
static int decode_members(struct decoding *decoding, const struct wire_shape *shape, json_t *object, char *message,
			  uint64_t *present)
{
	if (!json_is_object(object))
		return refuse(decoding, "not a JSON object");
	for (void *member = json_object_iter(object); member; member = json_object_iter_next(object, member)) {
		const struct wire_field *field =
			find_field(shape, json_object_iter_key(member), json_object_iter_key_len(member));
		json_t *value = json_object_iter_value(member);
		int r = field ? decode_field(decoding, field, value, message) : skip_unknown(decoding, value);
		if (r < 0)
			return r;
		if (field)
			*present |= UINT64_C(1) << (field - shape->fields);
	}
	return 0;
}

static int finish_object(struct decoding *decoding, const struct wire_shape *shape, char *message, uint64_t present)
{
	for (size_t i = 0; i < shape->field_count; i++)
		if (shape->fields[i].required && !(present >> i & 1))
			return refuse(decoding, "\"%s\" is missing", shape->fields[i].name);
	const char *fault = shape->finish ? shape->finish(message) : NULL;
	return fault ? refuse(decoding, "%s", fault) : 0;
}

static int decode_object(struct decoding *decoding, const struct wire_shape *shape, json_t *object, char *message)
{
	uint64_t present = 0;
	int r = decode_members(decoding, shape, object, message, &present);
	return r < 0 ? r : finish_object(decoding, shape, message, present);
}

/* `text` is an object with all of a message's fields, or some. */
static int decode_text(struct decoding *decoding, const char *text, size_t length, union wire_message *message,
		       uint64_t *present)
{
	json_error_t syntax;
	decoding->list = NULL;
	json_t *root = json_loadb(text, length, 0, &syntax);
	if (!root && json_error_code(&syntax) == json_error_stack_overflow)
		return refuse(decoding, "the JSON is nested more than %d deep", LIMIT_JSON_DEPTH);
	if (!root) {
		/* What follows "near" quotes the body, and so could show a proof. */
		const char *quote = strstr(syntax.text, " near '");
		int shown = quote ? (int)(quote - syntax.text) : (int)strlen(syntax.text);
		return refuse(decoding, "not JSON: %.*s at byte %d", shown, syntax.text, syntax.position);
	}
	json_t *version = json_object_get(root, "version");
	if (version && json_integer_value(version) != WIRE_VERSION)
		return refuse(decoding, "protocol version %lld is not supported: this program speaks version %d",
			      json_integer_value(version), WIRE_VERSION);
	return decode_members(decoding, decoding->shape, root, (char *)message, present);
}

static bool has_pointer(const struct wire_shape *shape, uint64_t present)
{
	for (size_t i = 0; i < shape->field_count; i++) {
		enum wire_type type = shape->fields[i].type;
		if (present >> i & 1 && (type == WIRE_KEY || type == WIRE_LABEL || type == WIRE_LIST))
			return true;
	}
	return false;
}

/* A head that a brace turns into an object ends between two members, and not in a string or a nested value. */
static bool learn_head(struct decoding *decoding, size_t length)
{
	struct wire_head head = { .length = length };
	memcpy(head.text, decoding->text, length);
	head.text[length] = '}';
	if (decode_text(decoding, head.text, length + 1, &head.fields, &head.present) < 0)
		return false;
	if (!head.present || has_pointer(decoding->shape, head.present))
		return false;
	*decoding->head = head;
	return true;
}

/* Returns whether the remembered head is now that of the text. */
static bool find_head(struct decoding *decoding)
{
	const char *end = memmem(decoding->text, decoding->length, decoding->head_end, strlen(decoding->head_end));
	size_t length = end ? (size_t)(end - decoding->text) : 0;
	if (length == 0 || length >= WIRE_HEAD_BYTES)
		return false;
	/* A proxy may send several sessions down one connection, so the time taken must tell nothing of a proof. */
	if (length == decoding->head->length && sodium_memcmp(decoding->text, decoding->head->text, length) == 0)
		return true;
	return learn_head(decoding, length);
}

/* The comma after the head gives way to a brace, which makes an object of the rest. */
static int decode_after_head(struct decoding *decoding, union wire_message *message)
{
	const struct wire_head *head = decoding->head;
	size_t length = decoding->length - head->length;
	char *rest = memcpy(wire_arena_take(length), decoding->text + head->length, length);
	rest[0] = '{';
	*message = head->fields;
	uint64_t present = head->present;
	int r = decode_text(decoding, rest, length, message, &present);
	return r < 0 ? r : finish_object(decoding, decoding->shape, (char *)message, present);
}

static int decode_whole(struct decoding *decoding, union wire_message *message)
{
	memset(message, 0, sizeof *message);
	uint64_t present = 0;
	int r = decode_text(decoding, decoding->text, decoding->length, message, &present);
	return r < 0 ? r : finish_object(decoding, decoding->shape, (char *)message, present);
}

static int decode_in_arena(void *context)
{
	struct decoding *decoding = context;
	decoding->result = wire_arena_take(sizeof *decoding->result);
	union wire_message *message = &decoding->result->message;
	if (decoding->length <= SPLIT_BYTES && find_head(decoding) && decode_after_head(decoding, message) == 0)
		return 0;
	/* A faulty message is read again as a whole, so that its refusal names the right byte. */
	return decode_whole(decoding, message);
}

static int decode(struct decoding *decoding)
{
	if (!decoding->length)
		return refuse(decoding, "not JSON: the body is empty");
	if (decoding->length > LIMIT_BODY_BYTES)
		return refuse(decoding, "the body is over %d bytes", LIMIT_BODY_BYTES);
	struct wire_arena *arena;
	int r = wire_arena_run(decode_in_arena, decoding, &arena);
	if (r == -E2BIG)
		return refuse(decoding, "the body holds too many JSON values");
	if (r == -ENOMEM)
		strcpy(decoding->error, "out of memory");
	if (r == 0)
		decoding->result->arena = arena;
	return r;
}

int wire_decode_request_after(struct wire_head *last, const char *text, size_t length, struct request **ret_request,
			      char error[WIRE_ERROR_BYTES])
{
	struct decoding decoding = {
		.shape = &wire_request_shape,
		.head_end = ",\"" WIRE_AFTER_REQUEST_HEAD "\"",
		.head = last,
		.text = text,
		.length = length,
		.error = error,
	};
	int r = decode(&decoding);
	if (r == 0)
		*ret_request = &decoding.result->message.request;
	return r;
}

int wire_decode_request(const char *text, size_t length, struct request **ret_request, char error[WIRE_ERROR_BYTES])
{
	static _Thread_local struct wire_head last;
	return wire_decode_request_after(&last, text, length, ret_request, error);
}

int wire_decode_reply(const char *text, size_t length, struct reply **ret_reply, char error[WIRE_ERROR_BYTES])
{
	static _Thread_local struct wire_head last;
	struct decoding decoding = {
		.shape = &wire_reply_shape,
		.head_end = ",\"" WIRE_AFTER_REPLY_HEAD "\"",
		.head = &last,
		.text = text,
		.length = length,
		.error = error,
	};
	int r = decode(&decoding);
	if (r == 0)
		*ret_reply = &decoding.result->message.reply;
	return r;
}

void wire_free_request(struct request *request)
{
	if (request)
		wire_arena_free(((struct decoded *)request)->arena);
}

void wire_free_reply(struct reply *reply)
{
	if (reply)
		wire_arena_free(((struct decoded *)reply)->arena);
}
