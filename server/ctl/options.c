#include "server/ctl/options.h"

#include "lockclient/http/transport.h"
#include "support/flags.h"

#include <errno.h>
#include <getopt.h>
#include <stdlib.h>

enum { DEFAULT_TIMEOUT_MS = 10000, DEFAULT_SEARCH_TIMEOUT_MS = 3000, MAX_TIMEOUT_SECONDS = 3600 };

const char ctl_usage[] =
	"Usage: latchctl [OPTION]... COMMAND\n"
	"Inspect and repair a latchfs lock service. A PATH inside a mount finds its server and key.\n"
	"With no PATH and no --server, it uses this host's mounts, or else this host's server.\n"
	"\n"
	"  status [PATH]        the servers, and the mount that PATH is in\n"
	"  locks [PATH]         holders, waiters and who waits for whom, on or below PATH; a file needs no key\n"
	"  sessions [PATH]      the mounts that the service knows\n"
	"  metrics [PATH]       the state and counters of this host's mounts, for Prometheus\n"
	"  evict HOST [PATH]    fence a host's mounts, or one session, and pass their locks on\n"
	"  drain                hand the slots of this host's server, or --server, to the others, and stop it\n"
	"  init DIR             make a backing directory a volume, without mounting it\n"
	"  keygen FILE          write a new key, and show its id\n"
	"  doctor DIR [DIR]     check a backing directory, or two mounts of one volume\n"
	"\n"
	"  --server HOST:PORT   any server of the service (" DEFAULT_ADDRESS "); repeatable, and may be a URL\n"
	"  --key-file FILE      the shared key, or the admin key; evict and drain need the admin key\n"
	"  --ca-file FILE       the CA of an https server\n"
	"  --timeout SECONDS    how long to wait for each reply (10)\n"
	"  --no-recall          list delegations themselves, instead of the locks under them\n"
	"  --restore            with init: put back the marker that a mounted volume has lost\n"
	"  --copy               with init: give a copy of a volume its own id\n"
	"  --keys inode|path    with init: how the volume names its files; by default, as suits the backing\n"
	"  --local              with init: the volume is for -o local, with no server\n"
	"  --unsafe-backing     with init: go on even if the backing's caches would make data wrong\n"
	"  --volume ID          with init --restore: which volume, if no mount can say\n"
	"  --json               print JSON\n"
	"  -h, --help           show this text\n"
	"  -V, --version        show the version\n"
	"\n"
	"Exit status: 0 done, 1 failed or not healthy, 2 bad usage, 3 a server is unreachable, 4 key refused.\n";

static const struct option long_options[] = {
	{ "ca-file", required_argument, NULL, 'c' },
	{ "copy", no_argument, NULL, 'C' },
	{ "help", no_argument, NULL, 'h' },
	{ "json", no_argument, NULL, 'j' },
	{ "key-file", required_argument, NULL, 'k' },
	{ "keys", required_argument, NULL, 'K' },
	{ "local", no_argument, NULL, 'L' },
	{ "no-recall", no_argument, NULL, 'n' },
	{ "restore", no_argument, NULL, 'R' },
	{ "server", required_argument, NULL, 's' },
	{ "timeout", required_argument, NULL, 't' },
	{ "unsafe-backing", no_argument, NULL, 'U' },
	{ "version", no_argument, NULL, 'V' },
	{ "volume", required_argument, NULL, 'I' },
	/* Abbreviations that scripts may use, and that init's options would make ambiguous. */
	{ "c", required_argument, NULL, 'c' },
	{ "k", required_argument, NULL, 'k' },
	{ "ke", required_argument, NULL, 'k' },
	{ "key", required_argument, NULL, 'k' },
	{ "v", no_argument, NULL, 'V' },
	{ 0 },
};

static int set_timeout(struct ctl_options *options, const char *text, char error[ERROR_BYTES])
{
	double ms = parse_duration_ms(text);
	if (!(ms >= 1 && ms <= MAX_TIMEOUT_SECONDS * 1000))
		return explain(error, -EINVAL, "--timeout takes seconds from 0.001 to %d, not '%s'",
			       MAX_TIMEOUT_SECONDS, text);
	options->timeout_ms = (int64_t)ms;
	options->search_timeout_ms = options->timeout_ms;
	return 0;
}

static int add_server(struct ctl_options *options, const char *address, char error[ERROR_BYTES])
{
	if (options->server_count == MAX_SERVERS)
		return explain(error, -EINVAL, "give --server at most %d times", MAX_SERVERS);
	options->servers[options->server_count++] = address;
	return transport_check_address(address, error);
}

int ctl_options_parse(int count, char **arguments, struct ctl_options *ret_options, char error[ERROR_BYTES])
{
	struct ctl_options options = { .timeout_ms = DEFAULT_TIMEOUT_MS,
				       .search_timeout_ms = DEFAULT_SEARCH_TIMEOUT_MS };
	for (int code; (code = getopt_long(count, arguments, ":hV", long_options, NULL)) != -1;) {
		if (code == ':')
			return explain(error, -EINVAL, "%s needs a value", arguments[optind - 1]);
		if (code == '?')
			return explain_unknown_option(error, "latchctl", arguments);
		if ((code == 's' && add_server(&options, optarg, error) < 0) ||
		    (code == 't' && set_timeout(&options, optarg, error) < 0))
			return -EINVAL;
		options.key_file = code == 'k' ? optarg : options.key_file;
		options.ca_file = code == 'c' ? optarg : options.ca_file;
		options.init.keys = code == 'K' ? optarg : options.init.keys;
		options.init.volume = code == 'I' ? optarg : options.init.volume;
		options.init.restore |= code == 'R';
		options.init.copy |= code == 'C';
		options.init.local |= code == 'L';
		options.init.unsafe_backing |= code == 'U';
		options.json |= code == 'j';
		options.no_recall |= code == 'n';
		options.help |= code == 'h';
		options.version |= code == 'V';
	}
	options.words = arguments + optind;
	options.word_count = count - optind;
	*ret_options = options;
	return 0;
}
