#include "fs/locks/status_settings.h"

#include "core/text.h"
#include "support/keyring.h"
#include "support/log.h"

#include <limits.h>

json_t *text_or_null(const char *text)
{
	char escaped[4 * PATH_MAX];
	return text ? json_string(text_escape(escaped, sizeof escaped, text)) : json_null();
}

static json_t *key_id_or_null(struct keyring *keys)
{
	if (!keys)
		return json_null();
	char id[KEY_ID_DIGITS + 1];
	keyring_signing_id(keys, id);
	return json_string(id);
}

static int add_durations(json_t *status, const struct filesystem_config *config)
{
	int failed = json_object_set_new(status, "timeout_ms", json_integer(config->session.timeout_ms));
	failed |= json_object_set_new(status, "maxwait_ms", json_integer(config->session.maxwait_ms));
	failed |= json_object_set_new(status, "backoff_min_ms", json_integer(config->session.backoff_min_ms));
	failed |= json_object_set_new(status, "backoff_max_ms", json_integer(config->session.backoff_max_ms));
	failed |= json_object_set_new(status, "attr_timeout_ms", json_integer(config->attr_timeout_ms));
	failed |= json_object_set_new(status, "write_delay_ms", json_integer(config->write_delay_ms));
	return failed;
}

int status_add_settings(json_t *status, const struct filesystem_config *config)
{
	static const char *const onlost[] = {
		[ONLOST_HOLDER] = "holder", [ONLOST_MOUNT] = "mount", [ONLOST_KILL] = "kill"
	};
	int failed = 0;
	json_t *servers = json_array();
	for (const char *const *name = config->server_names; name && *name; name++)
		failed |= json_array_append_new(servers, text_or_null(*name));
	failed |= json_object_set_new(status, "mountpoint", text_or_null(config->mountpoint));
	failed |= json_object_set_new(status, "backing", text_or_null(config->backing_path));
	failed |= json_object_set_new(status, "volume", text_or_null(config->volume));
	failed |= json_object_set_new(status, "keys", json_string(config->keys == KEYS_PATH ? "path" : "inode"));
	failed |= json_object_set_new(status, "onlost", json_string(onlost[config->onlost]));
	failed |= json_object_set_new(status, "local", json_boolean(config->session.local));
	failed |= json_object_set_new(status, "servers", servers);
	failed |= json_object_set_new(status, "key_file", text_or_null(config->key_file));
	failed |= json_object_set_new(status, "ca_file", text_or_null(config->transport.ca_file));
	failed |= json_object_set_new(status, "key_id", key_id_or_null(transport_keys(&config->transport)));
	failed |= json_object_set_new(status, "log_level", json_string(log_level_name()));
	return failed | add_durations(status, config);
}
