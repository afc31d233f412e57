#include "fs/cli/options.h"

#include "fs/cli/option_table.h"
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

/* In milliseconds; 0 if the suffix is no unit. */
static double unit_of(const char *suffix, double usual)
{
	if (strcmp(suffix, "s") == 0)
		return 1000;
	if (strcmp(suffix, "ms") == 0)
		return 1;
	return *suffix ? 0 : usual;
}

static int set_duration(const struct option_rule *rule, const char *value, int64_t *field, char *error)
{
	double usual_unit = rule->kind == SECONDS ? 1000 : 1;
	const char *suffix = value + strspn(value, "0123456789.");
	double unit = unit_of(suffix, usual_unit);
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

static int check_together(const struct options *options, char *error)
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

static int apply_options(char *text, bool sloppy, struct options *options, char *error)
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
	int r = apply_options(text, sloppy, ret_options, error);
	if (r < 0 || ret_options->remount)
		return r;
	return check_together(ret_options, error);
}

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

static int check_fixed(const struct options *old, const struct options *new, char *error)
{
	char names[ERROR_BYTES / 2] = "";
	size_t count = 0;
	for (const struct option_rule *rule = option_rules; rule->name; rule++) {
		bool is_fixed = rule->on_remount == FIXED;
		bool is_refused = rule->kind == SERVER ? old->local && new->server_count
						       : is_fixed &&asks_for_change(rule, old, new);
		if (!is_refused)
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
	int r = apply_options(shown, true, &old, error);
	if (r < 0)
		return r;
	struct options new = old;
	new.remount = true;
	new.server_count = 0;
	r = apply_options(text, sloppy, &new, error);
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
	return check_together(ret_options, error);
}

static void print_escaped(FILE *out, const char *value)
{
	for (; *value; value++) {
		if (*value == ',' || *value == '\\')
			fputc('\\', out);
		fputc(*value, out);
	}
}

/* libfuse takes the backslashes away, and the kernel the quotes. */
static void print_contexts(FILE *out, const struct options *options)
{
	static const char *const names[SELINUX_OPTIONS] = { "context", "fscontext", "defcontext", "rootcontext" };
	for (size_t i = 0; i < SELINUX_OPTIONS; i++) {
		if (!options->contexts[i])
			continue;
		fprintf(out, ",%s=\"", names[i]);
		print_escaped(out, options->contexts[i]);
		fputc('"', out);
	}
}

char *options_for_kernel(const struct options *options, const char *source)
{
	char *text = NULL;
	size_t length;
	FILE *out = open_memstream(&text, &length);
	if (!out)
		return NULL;
	fputs("subtype=latchfs,fsname=", out);
	print_escaped(out, source);
	fputs(options->read_only ? ",ro" : ",rw", out);
	fputs(options->suid ? ",suid" : ",nosuid", out);
	fputs(options->dev ? ",dev" : ",nodev", out);
	fputs(options->noexec ? ",noexec" : "", out);
	fputs(options->noatime ? ",noatime" : "", out);
	fputs(options->sync ? ",sync" : "", out);
	fputs(options->dirsync ? ",dirsync" : "", out);
	fputs(options->allow_other ? ",allow_other" : "", out);
	fputs(options->default_permissions ? ",default_permissions" : "", out);
	if (!options->skips_contexts)
		print_contexts(out, options);
	bool failed = ferror(out);
	if (fclose(out) != 0 || failed) {
		free(text);
		return NULL;
	}
	return text;
}
