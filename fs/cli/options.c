#include "fs/cli/options.h"

#include "support/marker.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { DAY_MS = 86400 * 1000, MINUTE_MS = 60 * 1000, NAME_BYTES = 32 };

enum value_kind { SET, CLEAR, TEXT, GLOBS, SERVER, VOLUME, CHOICE, SECONDS, MILLISECONDS, COUNT };

#define FIELD(name) offsetof(struct options, name)

static const struct option_rule {
	const char *name;
	const char *value; /* as --help shows it; a choice lists its words in the order of their numbers */
	enum value_kind kind;
	size_t field;
	const char *help;
	int64_t least, most; /* a duration's are in milliseconds */
} rules[] = {
	{ "server", "HOST:PORT", SERVER, 0, "the lock server, or its URL; repeat it for a cluster", 0, 0 },
	{ "local", NULL, SET, FIELD(local), "no server: locks hold within this mount alone", 0, 0 },
	{ "keyfile", "FILE", TEXT, FIELD(key_file), "the shared key; SIGHUP rereads it", 0, 0 },
	{ "cafile", "FILE", TEXT, FIELD(ca_file), "the certificate authority of an https server", 0, 0 },
	{ "volume", "ID", VOLUME, FIELD(volume), "mount only this volume, and create none", 0, 0 },
	{ "keys", "auto|inode|path", CHOICE, FIELD(keys), "how a new volume identifies files (auto)", 0, 0 },
	{ "unsafe_backing", NULL, SET, FIELD(unsafe_backing), "create a volume even where locked data can be stale", 0,
	  0 },
	{ "attr_timeout", "SECONDS", SECONDS, FIELD(attr_timeout_ms),
	  "how old attributes and names may be outside a lock (1)", 0, DAY_MS },
	{ "write_delay", "SECONDS", SECONDS, FIELD(write_delay_ms), "how long small writes to NFS are gathered (0.5)",
	  0, MINUTE_MS },
	{ "cache_files", "COUNT", COUNT, FIELD(cache_files), "how many unused files stay cached (100000)", 100,
	  INT32_MAX },
	{ "connect", "now|background", CHOICE, FIELD(connects_in_background),
	  "whether a mount needs its server at once (now)", 0, 0 },
	{ "startwait", "SECONDS", SECONDS, FIELD(startwait_ms), "wait this long for a late server (0)", 0, DAY_MS },
	{ "timeout", "SECONDS", SECONDS, FIELD(timeout_ms), "how long a try waits for an absent server (5)", 10,
	  DAY_MS },
	{ "maxwait", "SECONDS", SECONDS, FIELD(maxwait_ms), "end a blocking call after this long (0: never)", 0,
	  365LL * DAY_MS },
	{ "backoff_min", "MS", MILLISECONDS, FIELD(backoff_min_ms), "the first poll interval (5)", 1, MINUTE_MS },
	{ "backoff_max", "MS", MILLISECONDS, FIELD(backoff_max_ms), "the longest poll interval (200)", 1, MINUTE_MS },
	{ "wait", "wake|poll", CHOICE, FIELD(poll), "whether the server wakes waiters (wake)", 0, 0 },
	{ "delegate", NULL, SET, FIELD(delegate), "lock locally while no other host wants the file (default)", 0, 0 },
	{ "nodelegate", NULL, CLEAR, FIELD(delegate), "ask the server for every lock", 0, 0 },
	{ "onlost", "holder|mount|kill", CHOICE, FIELD(onlost), "what is fenced after a lock is lost (holder)", 0, 0 },
	{ "coherent", "GLOB[:GLOB...]", GLOBS, FIELD(coherent), "files whose mappings all hosts share (*-shm:*.tdb)", 0,
	  0 },
	{ "onehost", "GLOB[:GLOB...]", GLOBS, FIELD(onehost), "files that one host at a time may lock", 0, 0 },
	{ "hostname", "NAME", TEXT, FIELD(hostname), "this host's name in latchctl and the server's log", 0, 0 },
	{ "loglevel", "error|warning|info|debug", CHOICE, FIELD(log_level), "how much to log (info)", 0, 0 },
	{ "syslog", NULL, SET, FIELD(syslog), "log to syslog with -f too", 0, 0 },
	{ "allow_other", NULL, SET, FIELD(allow_other), "let every user in, with the backing's permissions", 0, 0 },
	{ "allow_suid", NULL, SET, FIELD(suid), "honour setuid and setgid bits (nosuid)", 0, 0 },
	{ "allow_dev", NULL, SET, FIELD(dev), "honour device files (nodev)", 0, 0 },
	{ "default_permissions", NULL, SET, FIELD(default_permissions), "have the kernel check file modes", 0, 0 },
	{ "ro", NULL, SET, FIELD(read_only), "read-only", 0, 0 },
	{ "noexec", NULL, SET, FIELD(noexec), "run no programs from the mount", 0, 0 },
	{ "noatime", NULL, SET, FIELD(noatime), "as in mount(8)", 0, 0 },
	{ "sync", NULL, SET, FIELD(sync), "as in mount(8)", 0, 0 },
	{ "dirsync", NULL, SET, FIELD(dirsync), "as in mount(8)", 0, 0 },
	{ "nosymfollow", NULL, SET, FIELD(nosymfollow), "as in mount(8)", 0, 0 },
	{ "context", "CONTEXT", TEXT, FIELD(contexts[0]), "the SELinux context of every file", 0, 0 },
	{ "fscontext", "CONTEXT", TEXT, FIELD(contexts[1]), "as in mount(8)", 0, 0 },
	{ "defcontext", "CONTEXT", TEXT, FIELD(contexts[2]), "as in mount(8)", 0, 0 },
	{ "rootcontext", "CONTEXT", TEXT, FIELD(contexts[3]), "as in mount(8)", 0, 0 },
	{ "symfollow", NULL, CLEAR, FIELD(nosymfollow), NULL, 0, 0 },
	{ "rw", NULL, CLEAR, FIELD(read_only), NULL, 0, 0 },
	{ "nosuid", NULL, CLEAR, FIELD(suid), NULL, 0, 0 },
	{ "nodev", NULL, CLEAR, FIELD(dev), NULL, 0, 0 },
	/* mount(8) drops these two where they were typed, and mount.fuse3 adds them where they were not. */
	{ "suid", NULL, SET, FIELD(bare_suid_or_dev), NULL, 0, 0 },
	{ "dev", NULL, SET, FIELD(bare_suid_or_dev), NULL, 0, 0 },
	{ "exec", NULL, CLEAR, FIELD(noexec), NULL, 0, 0 },
	{ "atime", NULL, CLEAR, FIELD(noatime), NULL, 0, 0 },
	{ "async", NULL, CLEAR, FIELD(sync), NULL, 0, 0 },
};

/* These are meant for mount(8) and systemd, or concern what the backing decides. So is every x-NAME. */
static const char *const ignored[] = {
	"_netdev",	 "auto",   "comment",	 "defaults", "diratime",   "group",	  "iversion", "lazytime",
	"loud",		 "noauto", "nodiratime", "nofail",   "noiversion", "nolazytime",  "nomand",   "norelatime",
	"nostrictatime", "nouser", "owner",	 "relatime", "silent",	   "strictatime", "user",     "users",
};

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

enum { RULE_COUNT = sizeof rules / sizeof *rules, IGNORED_COUNT = sizeof ignored / sizeof *ignored };

static size_t smaller(size_t a, size_t b)
{
	return a < b ? a : b;
}

/* Levenshtein's, ignoring case. `known` is shorter than NAME_BYTES. */
static size_t edit_distance(const char *typed, const char *known)
{
	size_t row[NAME_BYTES], length = strlen(known);
	for (size_t j = 0; j <= length; j++)
		row[j] = j;
	for (; *typed; typed++) {
		size_t diagonal = row[0]++;
		for (size_t j = 1; j <= length; j++) {
			size_t replaced = diagonal + (tolower((unsigned char)*typed) != known[j - 1]);
			diagonal = row[j];
			row[j] = smaller(replaced, smaller(row[j], row[j - 1]) + 1);
		}
	}
	return row[length];
}

static int unknown_option(const char *name, char error[ERROR_BYTES])
{
	if (strchr(name, ':'))
		return explain(error, -EINVAL, "unknown option '%.100s'; write server= before each server", name);
	const char *nearest = rules[0].name;
	for (const struct option_rule *rule = rules; rule < rules + RULE_COUNT; rule++)
		if (edit_distance(name, rule->name) < edit_distance(name, nearest))
			nearest = rule->name;
	for (size_t i = 0; i < IGNORED_COUNT; i++)
		if (edit_distance(name, ignored[i]) < edit_distance(name, nearest))
			nearest = ignored[i];
	if (edit_distance(name, nearest) > (strlen(name) + 1) / 2)
		return explain(error, -EINVAL, "unknown option '%.100s'; `latchfs --help` lists the options", name);
	return explain(error, -EINVAL, "unknown option '%.100s'; did you mean '%s'?", name, nearest);
}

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
	double unit = rule->kind == SECONDS ? 1000 : 1;
	char *end;
	double ms = strtod(value, &end) * unit;
	if (*end || value[strspn(value, "0123456789.")] || ms < rule->least || ms > rule->most)
		return explain(error, -EINVAL, "%s=%.100s is not valid; give a number of %s from %.10g to %.10g",
			       rule->name, value, rule->kind == SECONDS ? "seconds" : "milliseconds",
			       rule->least / unit, rule->most / unit);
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

static int apply_option(char *option, bool sloppy, struct options *options, char *error)
{
	const char *name = trim(strsep(&option, "="));
	for (const struct option_rule *rule = rules; rule < rules + RULE_COUNT; rule++)
		if (strcmp(name, rule->name) == 0)
			return apply_rule(rule, option ? trim(option) : NULL, options, error);
	for (size_t i = 0; i < IGNORED_COUNT; i++)
		if (strcmp(name, ignored[i]) == 0)
			return 0;
	if (strcmp(name, "remount") == 0)
		return explain(error, -EINVAL, "a mount's options cannot be changed; unmount it and mount it again");
	if (sloppy || (!*name && !option) || strncasecmp(name, "x-", 2) == 0)
		return 0;
	return unknown_option(name, error);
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

int options_parse(char *text, bool sloppy, struct options *ret_options, char error[ERROR_BYTES])
{
	*ret_options = defaults;
	while (text) {
		char *option = next_option(&text);
		int r = option ? apply_option(option, sloppy, ret_options, error)
			       : explain(error, -EINVAL, "a quote in the options is not closed");
		if (r < 0)
			return r;
	}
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
	print_contexts(out, options);
	bool failed = ferror(out);
	if (fclose(out) != 0 || failed) {
		free(text);
		return NULL;
	}
	return text;
}

void options_print_help(FILE *out)
{
	for (const struct option_rule *rule = rules; rule < rules + RULE_COUNT; rule++) {
		char usage[2 * NAME_BYTES];
		snprintf(usage, sizeof usage, "%s%s%s", rule->name, rule->value ? "=" : "",
			 rule->value ? rule->value : "");
		if (rule->help)
			fprintf(out, "  -o %-*s %s\n", NAME_BYTES + 1, usage, rule->help);
	}
}
