/* Which options a remount may change. */
#include "fs/cli/option_table.h"
#include "fs/cli/options.h"

#include <errno.h>
#include <string.h>

static bool is_same_text(const char *a, const char *b)
{
	return a && b ? strcmp(a, b) == 0 : a == b;
}

static bool is_same_value(const struct option_rule *rule, const struct options *one, const struct options *other)
{
	const void *a = (const char *)one + rule->field;
	const void *b = (const char *)other + rule->field;
	switch (rule->kind) {
	case SET:
	case CLEAR:
		return *(const bool *)a == *(const bool *)b;
	case CHOICE:
		return *(const unsigned *)a == *(const unsigned *)b;
	case SECONDS:
	case MILLISECONDS:
	case COUNT:
		return *(const int64_t *)a == *(const int64_t *)b;
	default:
		return is_same_text(*(const char *const *)a, *(const char *const *)b);
	}
}

/* Of a pair such as delegate and nodelegate, only one can have been typed last. */
static bool asks_for_change(const struct option_rule *rule, const struct options *old, const struct options *new)
{
	if (is_same_value(rule, old, new))
		return false;
	if (rule->value)
		return true;
	bool is_set = *(const bool *)((const char *)new + rule->field);
	return is_set == (rule->kind == SET);
}

static bool is_refused(const struct option_rule *rule, const struct options *old, const struct options *new)
{
	if (rule->kind == SERVER)
		return old->local && new->server_count;
	return rule->on_remount == FIXED && asks_for_change(rule, old, new);
}

static int check_fixed(const struct options *old, const struct options *new, char *error)
{
	char names[ERROR_BYTES / 2] = "";
	size_t count = 0;
	for (const struct option_rule *rule = option_rules; rule->name; rule++) {
		if (!is_refused(rule, old, new))
			continue;
		size_t length = strlen(names);
		snprintf(names + length, sizeof names - length, "%s'%s'", count ? ", " : "", rule->name);
		count++;
	}
	if (!count)
		return 0;
	return explain(error, -EINVAL, "%s %s cannot change while mounted; for that, unmount it and mount it again",
		       count == 1 ? "option" : "options", names);
}

int options_change(const struct options *present, char *shown, char *text, bool sloppy, struct options *ret_options,
		   char error[ERROR_BYTES])
{
	struct options old = *present;
	int r = options_apply(shown, true, &old, error);
	if (r < 0)
		return r;
	struct options new = old;
	new.remount = true;
	new.server_count = 0;
	r = options_apply(text, sloppy, &new, error);
	if (r < 0)
		return r;
	if (new.keys == KEYS_AUTO)
		new.keys = old.keys;
	r = check_fixed(&old, &new, error);
	if (r < 0)
		return r;

	/* The kernel's flags may differ from one bind mount to the next, so they are not kept. */
	*ret_options = *present;
	if (new.server_count) {
		memcpy(ret_options->servers, new.servers, sizeof new.servers);
		ret_options->server_count = new.server_count;
	}
	ret_options->key_file = new.key_file;
	ret_options->ca_file = new.ca_file;
	ret_options->timeout_ms = new.timeout_ms;
	ret_options->maxwait_ms = new.maxwait_ms;
	ret_options->backoff_min_ms = new.backoff_min_ms;
	ret_options->backoff_max_ms = new.backoff_max_ms;
	ret_options->write_delay_ms = new.write_delay_ms;
	ret_options->log_level = new.log_level;
	return options_check_together(ret_options, error);
}
