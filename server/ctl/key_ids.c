#include "server/ctl/key_ids.h"

#include "support/keyfile.h"

#include <fcntl.h>
#include <sodium.h>
#include <unistd.h>

static bool read_keys(const char *path, struct key_list *ret_list)
{
	char text[KEYFILE_MAX_BYTES], error[ERROR_BYTES];
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
	if (fd < 0)
		return false;
	size_t length = 0;
	ssize_t got;
	while ((got = read(fd, text + length, sizeof text - length)) > 0)
		length += got;
	close(fd);
	bool parsed = got == 0 && keyfile_parse(text, length, ret_list, error) == 0;
	sodium_memzero(text, length);
	return parsed;
}

json_t *key_ids_read(const char *path)
{
	struct key_list list;
	json_t *ids = read_keys(path, &list) ? json_array() : NULL;
	for (size_t i = 0; ids && i < list.count; i++) {
		if (json_array_append_new(ids, json_string(list.keys[i].id)) < 0) {
			json_decref(ids);
			ids = NULL;
		}
	}
	sodium_memzero(&list, sizeof list);
	return ids;
}
