#include "server/options.h"

#include "core/bounds.h"
#include "server/http/connections.h"
#include "support/flags.h"
#include "support/id.h"

#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_LEASE_MS = 10000, MIN_CONNECTIONS = 16, MAX_CONNECTIONS = 1 << 20 };

const char server_usage[] =
	"Usage: latchd [OPTION]...\n"
	"Serve locks to latchfs mounts. It stays in the foreground.\n"
	"\n"
	"  --listen HOST:PORT         where to listen (" DEFAULT_ADDRESS "); port 0 picks a free one\n"
	"  --state-dir DIR            where the service's identity is kept (" DEFAULT_STATE_DIRECTORY ")\n"
	"  --lease SECONDS            how long a silent mount keeps its locks (10)\n"
	"  --adopt SERVICE_ID         continue a service whose state is gone\n"
	"  --key-file FILE            the key that mounts must have\n"
	"  --admin-key-file FILE      the key for latchctl evict and drain\n"
	"  --tls-cert FILE            serve https with this certificate chain\n"
	"  --tls-key FILE             the certificate's private key\n"
	"  --insecure                 listen beyond loopback with no key\n"
	"  --max-connections N        connections to keep open (65536)\n"
	"  --log-level LEVEL          error, warning, info or debug (info)\n"
	"  --syslog                   log to syslog instead of stderr\n"
	"  --check                    test the other flags and their files, and exit; alone, test the service's\n"
	"  -h, --help                 show this text\n"
	"  -V, --version              show the version\n"
	"\n"
	"In a cluster:\n"
	"  --etcd URL[,URL...]        etcd's client URLs\n"
	"  --advertise HOST:PORT      where mounts reach this member; may be an https URL\n"
	"  --trust-advertise          join without checking that address\n"
	"  --etcd-prefix PREFIX       where in etcd the service lives\n"
	"  --etcd-cacert FILE         the CA of etcd's certificate\n"
	"  --etcd-cert FILE           a client certificate for etcd\n"
	"  --etcd-key FILE            its private key\n"
	"  --etcd-user NAME           log in to etcd as this user\n"
	"  --etcd-password-file FILE  the user's password\n"
	"  --etcd-ttl SECONDS         how long a silent member keeps its slots\n";

static const struct option long_options[] = {
	{ "admin-key-file", required_argument, NULL, 'K' },
	{ "adopt", required_argument, NULL, 'a' },
	{ "advertise", required_argument, NULL, 'A' },
	{ "check", no_argument, NULL, 'n' },
	{ "etcd", required_argument, NULL, 'e' },
	{ "etcd-cacert", required_argument, NULL, 'C' },
	{ "etcd-cert", required_argument, NULL, 'E' },
	{ "etcd-key", required_argument, NULL, 'Y' },
	{ "etcd-password-file", required_argument, NULL, 'W' },
	{ "etcd-prefix", required_argument, NULL, 'P' },
	{ "etcd-ttl", required_argument, NULL, 'T' },
	{ "etcd-user", required_argument, NULL, 'U' },
	{ "help", no_argument, NULL, 'h' },
	{ "insecure", no_argument, NULL, 'i' },
	{ "key-file", required_argument, NULL, 'k' },
	{ "lease", required_argument, NULL, 't' },
	{ "listen", required_argument, NULL, 'l' },
	{ "log-level", required_argument, NULL, 'v' },
	{ "max-connections", required_argument, NULL, 'm' },
	{ "state-dir", required_argument, NULL, 'd' },
	{ "syslog", no_argument, NULL, 's' },
	{ "tls-cert", required_argument, NULL, 'c' },
	{ "tls-key", required_argument, NULL, 'y' },
	{ "trust-advertise", no_argument, NULL, 'r' },
	{ "version", no_argument, NULL, 'V' },
	{ 0 },
};

static const char **text_option(struct server_options *options, int code)
{
	struct etcd_options *etcd = &options->store.etcd;
	const char **fields[] = {
		['A'] = &etcd->advertise,
		['C'] = &etcd->ca_file,
		['E'] = &etcd->certificate_file,
		['K'] = &options->admin_key_file,
		['P'] = &etcd->prefix,
		['U'] = &etcd->user,
		['W'] = &etcd->password_file,
		['Y'] = &etcd->private_key_file,
		['c'] = &options->tls_certificate_file,
		['d'] = &options->store.state_directory,
		['e'] = &etcd->urls,
		['k'] = &options->key_file,
		['l'] = &options->listen,
		['y'] = &options->tls_key_file,
	};
	return (size_t)code < sizeof fields / sizeof *fields ? fields[code] : NULL;
}

static int parse_seconds(const char *name, const char *text, int64_t *ret_ms, char error[ERROR_BYTES])
{
	double ms = parse_duration_ms(text) + 0.5;
	if (!(ms >= LIMIT_LEASE_MIN_MS && ms < LIMIT_LEASE_MAX_MS + 1))
		return explain(error, -EINVAL, "--%s takes seconds from %g to %d, not '%s'", name,
			       LIMIT_LEASE_MIN_MS / 1000.0, LIMIT_LEASE_MAX_MS / 1000, text);
	*ret_ms = (int64_t)ms;
	return 0;
}

static int parse_connections(const char *text, unsigned *ret_count, char error[ERROR_BYTES])
{
	char *end;
	long count = strtol(text, &end, 10);
	if (*end || count < MIN_CONNECTIONS || count > MAX_CONNECTIONS)
		return explain(error, -EINVAL, "--max-connections takes a number from %d to %d, not '%s'",
			       MIN_CONNECTIONS, MAX_CONNECTIONS, text);
	*ret_count = count;
	return 0;
}

static int apply_value(struct server_options *options, const struct option *option, const char *value,
		       char error[ERROR_BYTES])
{
	if (!*value)
		return explain(error, -EINVAL, "--%s needs a value", option->name);
	switch (option->val) {
	case 't':
		return parse_seconds(option->name, value, &options->store.lease_ms, error);
	case 'T':
		return parse_seconds(option->name, value, &options->store.etcd.ttl_ms, error);
	case 'm':
		return parse_connections(value, &options->max_connections, error);
	case 'a':
		if (!id_parse(value, &options->store.adopt))
			return explain(error, -EINVAL, "--adopt takes a service id of 16 hex digits, not '%s'", value);
		return 0;
	case 'v':
		if (log_parse_level(value, &options->log_level) < 0)
			return explain(error, -EINVAL, "--log-level takes error, warning, info or debug, not '%s'",
				       value);
		return 0;
	default:
		*text_option(options, option->val) = value;
		return 0;
	}
}

static int check_cluster(const struct etcd_options *etcd, char error[ERROR_BYTES])
{
	if (!etcd->urls && (etcd->advertise || etcd->prefix || etcd->ca_file || etcd->certificate_file ||
			    etcd->private_key_file || etcd->user || etcd->password_file || etcd->ttl_ms))
		return explain(error, -EINVAL, "--advertise and the --etcd-* options need --etcd");
	if (etcd->trust_advertise && !etcd->advertise)
		return explain(error, -EINVAL, "--trust-advertise needs --advertise");
	if (etcd->urls && !etcd->advertise)
		return explain(error, -EINVAL,
			       "--etcd needs --advertise, the address at which mounts reach this member");
	if (!etcd->certificate_file != !etcd->private_key_file)
		return explain(error, -EINVAL, "--etcd-cert and --etcd-key go together");
	if (!etcd->user != !etcd->password_file)
		return explain(error, -EINVAL, "--etcd-user and --etcd-password-file go together");
	return 0;
}

static int read_arguments(int count, char **arguments, struct server_options *options, char error[ERROR_BYTES])
{
	optind = 0;
	for (int code, index = 0; (code = getopt_long(count, arguments, "+:hV", long_options, &index)) != -1;) {
		if (code == ':')
			return explain(error, -EINVAL, "%s needs a value", arguments[optind - 1]);
		if (code == '?')
			return explain_unknown_option(error, "latchd", arguments);
		options->check |= code == 'n';
		options->help |= code == 'h';
		options->version |= code == 'V';
		options->insecure |= code == 'i';
		options->syslog |= code == 's';
		options->store.etcd.trust_advertise |= code == 'r';
		if (optarg && apply_value(options, &long_options[index], optarg, error) < 0)
			return -EINVAL;
	}
	if (optind < count)
		return explain(error, -EINVAL, "unexpected argument '%s'; see latchd --help", arguments[optind]);
	return 0;
}

int server_options_parse(int count, char **arguments, struct server_options *ret_options, char error[ERROR_BYTES])
{
	*ret_options = (struct server_options){
		.listen = DEFAULT_ADDRESS,
		.max_connections = DEFAULT_CONNECTIONS,
		.log_level = LEVEL_INFO,
		.store.lease_ms = DEFAULT_LEASE_MS,
	};
	if (read_arguments(count, arguments, ret_options, error) < 0)
		return -EINVAL;
	if (!ret_options->tls_certificate_file != !ret_options->tls_key_file)
		return explain(error, -EINVAL, "--tls-cert and --tls-key go together");
	if (!ret_options->store.state_directory && !ret_options->store.etcd.urls)
		ret_options->store.state_directory = DEFAULT_STATE_DIRECTORY;
	return check_cluster(&ret_options->store.etcd, error);
}
