#include "fs/cli/option_table.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

enum { DAY_MS = 86400 * 1000, MINUTE_MS = 60 * 1000, NAME_BYTES = 32 };

#define FIELD(name) offsetof(struct options, name)

const struct option_rule option_rules[] = {
	{ "server", CHANGES, "HOST[:PORT]", SERVER, 0,
	  "the lock server (port 7390), or its URL; repeat it for a cluster", 0, 0 },
	{ "local", FIXED, NULL, SET, FIELD(local), "no server: locks hold within this mount alone", 0, 0 },
	{ "keyfile", CHANGES, "FILE", TEXT, FIELD(key_file), "the shared key; SIGHUP rereads it", 0, 0 },
	{ "cafile", CHANGES, "FILE", TEXT, FIELD(ca_file), "the certificate authority of an https server", 0, 0 },
	{ "volume", FIXED, "ID", VOLUME, FIELD(volume), "mount only this volume, and create none", 0, 0 },
	{ "keys", FIXED, "auto|inode|path", CHOICE, FIELD(keys), "how a new volume identifies files (auto)", 0, 0 },
	{ "unsafe_backing", CHANGES, NULL, SET, FIELD(unsafe_backing),
	  "create a volume even where locked data can be stale", 0, 0 },
	{ "attr_timeout", FIXED, "SECONDS", SECONDS, FIELD(attr_timeout_ms),
	  "how old attributes and names may be outside a lock (1)", 0, DAY_MS },
	{ "write_delay", CHANGES, "SECONDS", SECONDS, FIELD(write_delay_ms),
	  "how long small writes to NFS are gathered (0.5)", 0, MINUTE_MS },
	{ "cache_files", FIXED, "COUNT", COUNT, FIELD(cache_files), "how many unused files stay cached (100000)", 100,
	  INT32_MAX },
	{ "connect", CHANGES, "now|background", CHOICE, FIELD(connects_in_background),
	  "whether a mount needs its server at once (now)", 0, 0 },
	{ "startwait", CHANGES, "SECONDS", SECONDS, FIELD(startwait_ms), "wait this long for a late server (0)", 0,
	  DAY_MS },
	{ "timeout", CHANGES, "SECONDS", SECONDS, FIELD(timeout_ms), "how long a try waits for an absent server (5)",
	  10, DAY_MS },
	{ "maxwait", CHANGES, "SECONDS", SECONDS, FIELD(maxwait_ms), "end a blocking call after this long (0: never)",
	  0, 365LL * DAY_MS },
	{ "backoff_min", CHANGES, "MS", MILLISECONDS, FIELD(backoff_min_ms), "the first poll interval (5)", 1,
	  MINUTE_MS },
	{ "backoff_max", CHANGES, "MS", MILLISECONDS, FIELD(backoff_max_ms), "the longest poll interval (200)", 1,
	  MINUTE_MS },
	{ "wait", FIXED, "wake|poll", CHOICE, FIELD(poll), "whether the server wakes waiters (wake)", 0, 0 },
	{ "delegate", FIXED, NULL, SET, FIELD(delegate), "lock locally while no other host wants the file (default)", 0,
	  0 },
	{ "nodelegate", FIXED, NULL, CLEAR, FIELD(delegate), "ask the server for every lock", 0, 0 },
	{ "onlost", FIXED, "holder|mount|kill", CHOICE, FIELD(onlost), "what is fenced after a lock is lost (holder)",
	  0, 0 },
	{ "coherent", FIXED, "GLOB[:GLOB...]", GLOBS, FIELD(coherent),
	  "files whose mappings all hosts share (*-shm:*.tdb)", 0, 0 },
	{ "onehost", FIXED, "GLOB[:GLOB...]", GLOBS, FIELD(onehost), "files that one host at a time may lock", 0, 0 },
	{ "hostname", FIXED, "NAME", TEXT, FIELD(hostname), "this host's name in latchctl and the server's log", 0, 0 },
	{ "loglevel", CHANGES, "error|warning|info|debug", CHOICE, FIELD(log_level), "how much to log (info)", 0, 0 },
	{ "syslog", FIXED, NULL, SET, FIELD(syslog), "log to syslog with -f too", 0, 0 },
	{ "allow_other", FIXED, NULL, SET, FIELD(allow_other), "let every user in, with the backing's permissions", 0,
	  0 },
	{ "allow_suid", FIXED, NULL, SET, FIELD(suid), "honour setuid and setgid bits (nosuid)", 0, 0 },
	{ "allow_dev", FIXED, NULL, SET, FIELD(dev), "honour device files (nodev)", 0, 0 },
	{ "default_permissions", FIXED, NULL, SET, FIELD(default_permissions), "have the kernel check file modes", 0,
	  0 },
	{ "ro", CHANGES, NULL, SET, FIELD(read_only), "read-only", 0, 0 },
	{ "remount", CHANGES, NULL, SET, FIELD(remount), "change the options of a running mount", 0, 0 },
	{ "noexec", FIXED, NULL, SET, FIELD(noexec), "run no programs from the mount", 0, 0 },
	{ "noatime", FIXED, NULL, SET, FIELD(noatime), "as in mount(8)", 0, 0 },
	{ "sync", FIXED, NULL, SET, FIELD(sync), "as in mount(8)", 0, 0 },
	{ "dirsync", FIXED, NULL, SET, FIELD(dirsync), "as in mount(8)", 0, 0 },
	{ "nosymfollow", FIXED, NULL, SET, FIELD(nosymfollow), "as in mount(8)", 0, 0 },
	{ "context", FIXED, "CONTEXT", TEXT, FIELD(contexts[0]), "the SELinux context of every file", 0, 0 },
	{ "fscontext", FIXED, "CONTEXT", TEXT, FIELD(contexts[1]), "as in mount(8)", 0, 0 },
	{ "defcontext", FIXED, "CONTEXT", TEXT, FIELD(contexts[2]), "as in mount(8)", 0, 0 },
	{ "rootcontext", FIXED, "CONTEXT", TEXT, FIELD(contexts[3]), "as in mount(8)", 0, 0 },
	{ "symfollow", FIXED, NULL, CLEAR, FIELD(nosymfollow), NULL, 0, 0 },
	{ "rw", CHANGES, NULL, CLEAR, FIELD(read_only), NULL, 0, 0 },
	{ "nosuid", FIXED, NULL, CLEAR, FIELD(suid), NULL, 0, 0 },
	{ "nodev", FIXED, NULL, CLEAR, FIELD(dev), NULL, 0, 0 },
	/* mount(8) drops these two where they were typed, and mount.fuse3 adds them where they were not. */
	{ "suid", CHANGES, NULL, SET, FIELD(bare_suid_or_dev), NULL, 0, 0 },
	{ "dev", CHANGES, NULL, SET, FIELD(bare_suid_or_dev), NULL, 0, 0 },
	{ "exec", FIXED, NULL, CLEAR, FIELD(noexec), NULL, 0, 0 },
	{ "atime", FIXED, NULL, CLEAR, FIELD(noatime), NULL, 0, 0 },
	{ "async", FIXED, NULL, CLEAR, FIELD(sync), NULL, 0, 0 },
	{ 0 },
};

/* These are meant for mount(8) and systemd, or concern what the backing decides. So is every x-NAME. */
static const char *const ignored[] = {
	"_netdev",     "auto",	     "comment",	      "defaults",   "diratime", "group",      "iversion",
	"lazytime",    "loud",	     "noauto",	      "nodiratime", "nofail",	"noiversion", "nolazytime",
	"nomand",      "norelatime", "nostrictatime", "nouser",	    "owner",	"relatime",   "silent",
	"strictatime", "user",	     "users",	      NULL,
};

static const char *const kernels[] = { "group_id", "idmapped", "max_read", "seclabel", "user_id", NULL };

/* Well-known options of NFS, CIFS, sshfs, libfuse and disk file systems. */
static const char *const foreign[] = {
	"ac",	       "acl",		"actimeo",    "allow_root", "auto_cache",   "auto_unmount", "bg",
	"cache",       "credentials",	"dir_cache",  "dir_mode",   "direct_io",    "discard",	    "dmask",
	"domain",      "entry_timeout", "errors",     "fg",	    "file_mode",    "fmask",	    "gid",
	"hard",	       "idmap",		"intr",	      "iocharset",  "kernel_cache", "local_lock",   "lock",
	"lookupcache", "mode",		"nconnect",   "nfsvers",    "noac",	    "noacl",	    "nobrl",
	"nocto",       "nolock",	"nonempty",   "password",   "proto",	    "reconnect",    "retrans",
	"rsize",       "sec",		"size",	      "soft",	    "tcp",	    "timeo",	    "udp",
	"uid",	       "umask",		"user_xattr", "username",   "vers",	    "wsize",	    NULL,
};

static bool is_listed(const char *name, const char *const *list)
{
	for (; *list; list++)
		if (strcmp(name, *list) == 0)
			return true;
	return false;
}

bool option_is_ignored(const char *name)
{
	return is_listed(name, ignored) || strncasecmp(name, "x-", 2) == 0;
}

bool option_is_kernels(const char *name)
{
	return is_listed(name, kernels);
}

static size_t smaller(size_t a, size_t b)
{
	return a < b ? a : b;
}

/* How many letters must be added, dropped, changed or swapped with the next. Both are shorter than NAME_BYTES. */
static size_t edit_distance(const char *typed, const char *known)
{
	size_t rows = strlen(typed), columns = strlen(known);
	size_t distance[NAME_BYTES][NAME_BYTES] = { 0 };
	for (size_t i = 0; i <= rows; i++)
		distance[i][0] = i;
	for (size_t j = 0; j <= columns; j++)
		distance[0][j] = j;
	for (size_t i = 1; i <= rows; i++) {
		for (size_t j = 1; j <= columns; j++) {
			size_t least = distance[i - 1][j - 1] + (typed[i - 1] != known[j - 1]);
			least = smaller(least, smaller(distance[i - 1][j], distance[i][j - 1]) + 1);
			bool is_swap = i > 1 && j > 1 && typed[i - 1] == known[j - 2] && typed[i - 2] == known[j - 1];
			distance[i][j] = is_swap ? smaller(least, distance[i - 2][j - 2] + 1) : least;
		}
	}
	return distance[rows][columns];
}

/* The option that was probably meant, or NULL. Case aside, one slip is allowed for every four letters, and two at most.
 */
static const char *close_option(const char *name)
{
	char typed[NAME_BYTES] = "";
	size_t length = strlen(name);
	if (length >= sizeof typed)
		return NULL;
	for (size_t i = 0; i < length; i++)
		typed[i] = (char)tolower((unsigned char)name[i]);
	size_t most_slips = smaller(length / 4, 2);
	for (size_t slips = 0; slips <= most_slips; slips++) {
		for (const struct option_rule *rule = option_rules; rule->name; rule++)
			if (edit_distance(typed, rule->name) == slips)
				return rule->name;
		for (const char *const *known = ignored; *known; known++)
			if (edit_distance(typed, *known) == slips)
				return *known;
	}
	return NULL;
}

int option_refuse_unknown(const char *name, bool may_be_server, char error[ERROR_BYTES])
{
	if (strpbrk(name, ":."))
		return explain(error, -EINVAL, "unknown option '%.100s'; write server= before each server", name);
	if (strcmp(name, "port") == 0)
		return explain(error, -EINVAL, "unknown option 'port'; write server=HOST:PORT");
	if (option_is_kernels(name))
		return explain(error, -EINVAL, "option '%s' is set by the kernel; leave it out", name);
	if (is_listed(name, foreign))
		return explain(
			error, -EINVAL,
			"option '%s' does not apply to latchfs; if the backing takes it, mount the backing with it",
			name);
	const char *meant = close_option(name);
	if (meant)
		return explain(error, -EINVAL, "unknown option '%.100s'; did you mean '%s'?", name, meant);
	return explain(error, -EINVAL, "unknown option '%.100s'; %s`latchfs --help` lists the options", name,
		       may_be_server ? "if it is a host, write server= before each server; " : "");
}

void options_print_help(FILE *out)
{
	for (const struct option_rule *rule = option_rules; rule->name; rule++) {
		char usage[2 * NAME_BYTES];
		snprintf(usage, sizeof usage, "%s%s%s", rule->name, rule->value ? "=" : "",
			 rule->value ? rule->value : "");
		if (rule->help)
			fprintf(out, "  -o %-*s %s\n", NAME_BYTES + 1, usage, rule->help);
	}
}
