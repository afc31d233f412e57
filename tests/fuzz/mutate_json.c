/* Most changes to bytes only break the JSON, which tests jansson. This edits the values in one line instead. */
#include <jansson.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);

enum { STRING_ROOM = 300 };

static size_t below(unsigned *seed, size_t bound)
{
	return bound ? (size_t)rand_r(seed) % bound : 0;
}

/* NULL if `object` is empty, or no object. */
static void *any_member(unsigned *seed, json_t *object)
{
	void *member = json_object_iter(object);
	for (size_t skip = below(seed, json_object_size(object)); skip; skip--)
		member = json_object_iter_next(object, member);
	return member;
}

static json_t *any_object(unsigned *seed, json_t *object)
{
	for (size_t tries = json_object_size(object); tries; tries--) {
		json_t *value = json_object_iter_value(any_member(seed, object));
		if (json_is_array(value))
			value = json_array_get(value, below(seed, json_array_size(value)));
		if (json_is_object(value))
			return any_object(seed, value);
	}
	return object;
}

static json_t *changed_integer(unsigned *seed, json_int_t number)
{
	static const json_int_t edges[] = { 0, 1, -1, INT32_MAX, 1LL << 53, INT64_MAX - 1, INT64_MAX };
	if (below(seed, 2))
		return json_integer((json_int_t)((uint64_t)number + below(seed, 5) - 2));
	if (below(seed, 2))
		return json_integer(edges[below(seed, sizeof edges / sizeof *edges)]);
	LLVMFuzzerMutate((uint8_t *)&number, sizeof number, sizeof number);
	return json_integer(number);
}

static json_t *changed_string(const json_t *value)
{
	char text[STRING_ROOM];
	size_t length = json_string_length(value) < sizeof text ? json_string_length(value) : sizeof text;
	memcpy(text, json_string_value(value), length);
	return json_stringn(text, LLVMFuzzerMutate((uint8_t *)text, length, sizeof text));
}

static json_t *changed_list(unsigned *seed, json_t *list)
{
	size_t count = json_array_size(list);
	if (below(seed, 3))
		json_array_insert_new(list, below(seed, count + 1),
				      json_deep_copy(json_array_get(list, below(seed, count))));
	else
		json_array_remove(list, below(seed, count));
	return json_incref(list);
}

static json_t *changed(unsigned *seed, json_t *value)
{
	if (json_is_integer(value))
		return changed_integer(seed, json_integer_value(value));
	if (json_is_string(value))
		return changed_string(value);
	return json_is_array(value) ? changed_list(seed, value) : json_boolean(!json_is_true(value));
}

static void edit(unsigned *seed, json_t *root)
{
	json_t *object = any_object(seed, root);
	void *member = any_member(seed, object), *other = any_member(seed, any_object(seed, root));
	if (!member || !other)
		return;
	switch (below(seed, 8)) {
	case 0:
		json_object_del(object, json_object_iter_key(member));
		break;
	case 1:
		json_object_iter_set_new(object, member, json_deep_copy(json_object_iter_value(other)));
		break;
	case 2:
	case 3:
		json_object_set_new(object, json_object_iter_key(other), json_deep_copy(json_object_iter_value(other)));
		break;
	default:
		json_object_iter_set_new(object, member, changed(seed, json_object_iter_value(member)));
	}
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
	size_t first = below(&seed, size), end = first;
	while (first && data[first - 1] != '\n')
		first--;
	while (end < size && data[end] != '\n')
		end++;
	json_auto_t *root = below(&seed, 4) ? json_loadb((char *)data + first, end - first, 0, NULL) : NULL;
	if (!json_is_object(root))
		return LLVMFuzzerMutate(data, size, room);
	edit(&seed, root);
	size_t length = json_dumpb(root, NULL, 0, JSON_COMPACT), rest = size - end;
	if (first + length + rest > room)
		return LLVMFuzzerMutate(data, size, room);
	memmove(data + first + length, data + end, rest);
	json_dumpb(root, (char *)data + first, length, JSON_COMPACT);
	return first + length + rest;
}
