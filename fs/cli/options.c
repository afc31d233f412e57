#include "fs/cli/options.h"

#include "fs/cli/option_table.h"
#include "support/flags.h"
#include "support/marker.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

static const struct options defaults = {
	.onehost = "*-shm:lock.mdb:*.mdb-lock",
	.coherent = "*-shm:*.tdb",
	.attr_timeout_ms = 1000,
	.write_delay_ms = 500,
	.cache_files = 100000,
	.timeout_ms = 5000,
	.backoff_min_ms = 5,
	.backoff_max_ms = 200,
	.keys = KEYS_AUTO,
	.onlost = ONLOST_HOLDER,
	.log_level = LEVEL_INFO,
	.delegate = true,
};

static int set_choice(const struct option_rule *rule, const char *value, unsigned *field, char *error)
{
	const char *word = rule->value;
	for (unsigned number = 0; *word; number++) {
		size_t length = strcspn(word, "|");
		if (strlen(value) == length && strncmp(word, value, length) == 0) {
			*field = number;
			return 0;
		}
		word += length + (word[length] == '|');
	}
	return explain(error, -EINVAL, "%s=%.100s is not valid; write %s=%s", rule->name, value, rule->name,
		       rule->value);
}

static int set_duration(const struct option_rule *rule, const char *value, int64_t *field, char *error)
{
	double usual_unit = rule->kind == SECONDS ? 1000 : 1;
	const char *suffix = value + strspn(value, "0123456789.");
	double unit = duration_unit_ms(suffix, usual_unit);
	char *end;
	double ms = strtod(value, &end) * unit;
	bool is_duration = end != value && end == suffix && unit > 0;
	if (!is_duration || ms < rule->least || ms > rule->most)
		return explain(
			error, -EINVAL,
			"%s=%.100s is not valid; give a number of %s from %.10g to %.10g, or one that ends in s or ms",
			rule->name, value, rule->kind == SECONDS ? "seconds" : "milliseconds", rule->least / usual_unit,
			rule->most / usual_unit);
	/* Nothing rounds down to 0, which can mean no limit. */
	*field = ms > 0 && ms < 1 ? 1 : (int64_t)(ms + 0.5);
	return 0;
}

static int set_count(const struct option_rule *rule, const char *value, int64_t *field, char *error)
{
	long long count = strtoll(value, NULL, 10);
	if (value[strspn(value, "0123456789")] || count < rule->least || count > rule->most)
		return explain(error, -EINVAL, "%s=%.100s is not valid; give a whole number from %lld to %lld",
			       rule->name, value, (long long)rule->least, (long long)rule->most);
	*field = count;
	return 0;
}

static int set_volume(char *value, struct options *options, char *error)
{
	if (strlen(value) != VOLUME_ID_DIGITS || strspn(value, "0123456789abcdefABCDEF") != VOLUME_ID_DIGITS)
		return explain(error, -EINVAL,
			       "volume=%.100s is not 32 hex digits; `latchctl doctor BACKING` shows the id", value);
	for (char *digit = value; *digit; digit++)
		*digit = (char)tolower((unsigned char)*digit);
	options->volume = value;
	return 0;
}

static int apply_rule(const struct option_rule *rule, char *value, struct options *options, char *error)
{
	void *field = (char *)options + rule->field;
	if (!rule->value) {
		options->read_only_is_given |= field == &options->read_only;
		*(bool *)field = rule->kind == SET;
		return value ? explain(error, -EINVAL, "option '%s' takes no value", rule->name) : 0;
	}
	/* An empty list of globs is the way to turn such an option off. */
	if (!value || (!*value && rule->kind != GLOBS))
		return explain(error, -EINVAL, "option '%s' needs a value: %s=%s", rule->name, rule->name, rule->value);
	switch (rule->kind) {
	case SERVER:
		if (options->server_count == LIMIT_MEMBERS)
			return explain(error, -EINVAL, "too many servers; name at most %d", LIMIT_MEMBERS);
		options->servers[options->server_count++] = value;
		return 0;
	case VOLUME:
		return set_volume(value, options, error);
	case CHOICE:
		return set_choice(rule, value, field, error);
	case SECONDS:
	case MILLISECONDS:
		return set_duration(rule, value, field, error);
	case COUNT:
		return set_count(rule, value, field, error);
	default:
		options->onehost_is_given |= field == &options->onehost;
		*(const char **)field = value;
		return 0;
	}
}

static char *trim(char *text)
{
	while (isspace((unsigned char)*text))
		text++;
	for (char *end = text + strlen(text); end > text && isspace((unsigned char)end[-1]);)
		*--end = '\0';
	return text;
}

struct parser {
	struct options *options;
	bool sloppy;
	bool follows_server;
	const char *kernels_option; /* one that only a remount may have, or NULL */
};

static int apply_option(struct parser *parser, char *option, char *error)
{
	const char *name = trim(strsep(&option, "="));
	bool may_be_server = parser->follows_server && !option;
	parser->follows_server = strcmp(name, "server") == 0;
	for (const struct option_rule *rule = option_rules; rule->name; rule++)
		if (strcmp(name, rule->name) == 0)
			return apply_rule(rule, option ? trim(option) : NULL, parser->options, error);
	if (parser->sloppy || (!*name && !option) || option_is_ignored(name))
		return 0;
	if (!option_is_kernels(name))
		return option_refuse_unknown(name, may_be_server, error);
	parser->kernels_option = name;
	return 0;
}

/* Cuts off the next option. A comma stays in it if it is quoted, as in fstab, or escaped, as in libfuse.
 * Returns NULL if a quote is left open. */
static char *next_option(char **text)
{
	char *option = *text, *in = option, *out = option;
	bool quoted = false;
	for (; *in && (quoted || *in != ','); in++) {
		if (*in == '"')
			quoted = !quoted;
		else
			*out++ = in[0] == '\\' && in[1] == ',' ? *++in : *in;
	}
	*text = *in ? in + 1 : NULL;
	*out = '\0';
	return quoted ? NULL : option;
}

int options_check_together(const struct options *options, char *error)
{
	if (options->local && options->server_count)
		return explain(error, -EINVAL, "options 'local' and 'server' exclude each other; remove one");
	if (!options->local && !options->server_count)
		return explain(error, -EINVAL,
			       "no lock server is named; add -o server=HOST:PORT, or -o local for one host");
	if (options->backoff_min_ms > options->backoff_max_ms)
		return explain(error, -EINVAL, "backoff_min (%lld) is above backoff_max (%lld); raise backoff_max",
			       (long long)options->backoff_min_ms, (long long)options->backoff_max_ms);
	if (options->hostname && strlen(options->hostname) > LIMIT_LABEL_BYTES)
		return explain(error, -EINVAL, "hostname= is longer than %d bytes", LIMIT_LABEL_BYTES);
	return 0;
}

int options_apply(char *text, bool sloppy, struct options *options, char *error)
{
	struct parser parser = { .options = options, .sloppy = sloppy };
	while (text) {
		char *option = next_option(&text);
		if (!option)
			return explain(error, -EINVAL, "a quote in the options is not closed");
		int r = apply_option(&parser, option, error);
		if (r < 0)
			return r;
	}
	if (parser.kernels_option && !options->remount)
		return option_refuse_unknown(parser.kernels_option, false, error);
	return 0;
}

int options_parse(char *text, bool sloppy, struct options *ret_options, char error[ERROR_BYTES])
{
	*ret_options = defaults;
	int r = options_apply(text, sloppy, ret_options, error);
	if (r < 0 || ret_options->remount)
		return r;
	return options_check_together(ret_options, error);
}
