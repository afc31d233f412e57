#include "fs/locks/status_settings.h"

#include "core/text.h"

#include <limits.h>

json_t *text_or_null(const char *text)
{
	char escaped[4 * PATH_MAX];
	return text ? json_string(text_escape(escaped, sizeof escaped, text)) : json_null();
}

int status_add_settings(json_t *status, const struct filesystem_config *config)
{
	static const char *const onlost[] = {
		[ONLOST_HOLDER] = "holder", [ONLOST_MOUNT] = "mount", [ONLOST_KILL] = "kill"
	};
	int failed = 0;
	json_t *servers = json_array();
	for (size_t i = 0; i < config->session.server_count; i++)
		failed |= json_array_append_new(servers, text_or_null(config->session.servers[i]));
	failed |= json_object_set_new(status, "mountpoint", text_or_null(config->mountpoint));
	failed |= json_object_set_new(status, "backing", text_or_null(config->backing_path));
	failed |= json_object_set_new(status, "volume", text_or_null(config->volume));
	failed |= json_object_set_new(status, "keys", json_string(config->keys == KEYS_PATH ? "path" : "inode"));
	failed |= json_object_set_new(status, "onlost", json_string(onlost[config->onlost]));
	failed |= json_object_set_new(status, "local", json_boolean(config->session.local));
	failed |= json_object_set_new(status, "servers", servers);
	failed |= json_object_set_new(status, "key_file", text_or_null(config->key_file));
	failed |= json_object_set_new(status, "ca_file", text_or_null(config->transport.ca_file));
	return failed;
}
