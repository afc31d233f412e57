#include "fs/cli/arguments.h"

#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void print_help(void)
{
	fputs("Usage: latchfs BACKING MOUNTPOINT [-f] -o server=HOST[:PORT][,OPTION...]\n"
	      "       mount -t latchfs BACKING MOUNTPOINT -o server=HOST[:PORT][,OPTION...]\n"
	      "       mount -o remount,OPTION[,OPTION...] MOUNTPOINT\n"
	      "\n"
	      "Shows the shared directory BACKING at MOUNTPOINT, with file locks that hold across hosts.\n"
	      "Returns once the mount works. Unmount it with umount or fusermount3 -u.\n"
	      "\n"
	      "  -f, --foreground  stay in the foreground, and log to standard error\n"
	      "  -s, --sloppy      skip unknown mount options\n"
	      "  -v, --verbose     say what was mounted\n"
	      "  -h, --help        show this text\n"
	      "  -V, --version     show the version\n"
	      "\n"
	      "Mount options, with defaults in brackets:\n",
	      stdout);
	options_print_help(stdout);
	puts("\nA duration may end in s or ms.\n"
	     "The generic options of mount(8) and fstab are accepted too. See latchfs(8).");
}

static int add_options(struct arguments *arguments, const char *more)
{
	char *joined;
	if (asprintf(&joined, "%s,%s", arguments->option_text ? arguments->option_text : "", more) < 0) {
		log_error("out of memory");
		return -ENOMEM;
	}
	free(arguments->option_text);
	arguments->option_text = joined;
	return 0;
}

static int bad_flag(int flag, const char *word)
{
	if (flag == ':')
		log_error("-%c needs a value; see `latchfs --help`", optopt);
	else if (strncmp(word, "--", 2) == 0)
		log_error("unknown flag '%s'; mount options follow -o, as `latchfs --help` shows", word);
	else
		log_error("unknown flag '-%c'; see `latchfs --help`", optopt);
	return -EINVAL;
}

static int apply_flag(int flag, bool helper, struct arguments *arguments)
{
	switch (flag) {
	case 'h':
		print_help();
		return ARGUMENTS_ANSWERED;
	case 'V':
		puts("latchfs " LATCHFS_VERSION);
		return ARGUMENTS_ANSWERED;
	case 'o':
		return add_options(arguments, optarg);
	case 'f':
		*(helper ? &arguments->dry_run : &arguments->foreground) = true;
		return 0;
	case 'F':
		arguments->foreground = true;
		return 0;
	case 's':
		arguments->sloppy = true;
		return 0;
	case 'v':
		arguments->verbose = true;
		return 0;
	case 'N':
		arguments->namespace = optarg;
		return 0;
	default: /* -n and -t: there is no mtab to skip, and one type */
		return 0;
	}
}

static int parse_flags(int count, char **words, struct arguments *arguments)
{
	static const struct option long_flags[] = {
		{ "foreground", no_argument, NULL, 'F' }, { "help", no_argument, NULL, 'h' },
		{ "sloppy", no_argument, NULL, 's' },	  { "verbose", no_argument, NULL, 'v' },
		{ "version", no_argument, NULL, 'V' },	  { 0 },
	};
	bool helper = strncmp(program_invocation_short_name, "mount.", strlen("mount.")) == 0;
	const char *short_flags = helper ? ":fhnN:o:st:vV" : ":fho:svV";
	int r = 0;
	for (int flag; r == 0 && (flag = getopt_long(count, words, short_flags, long_flags, NULL)) != -1;)
		r = flag == '?' || flag == ':' ? bad_flag(flag, words[optind - 1])
					       : apply_flag(flag, helper, arguments);
	return r;
}

static int parse_options(struct arguments *arguments)
{
	char error[ERROR_BYTES], address_error[ERROR_BYTES];
	const struct options *options = &arguments->options;
	arguments->typed_options = strdup(arguments->option_text ? arguments->option_text + 1 : "");
	if (!arguments->typed_options) {
		log_error("out of memory");
		return -ENOMEM;
	}
	if (options_parse(arguments->option_text, arguments->sloppy, &arguments->options, error) < 0) {
		log_error("%s", error);
		return -EINVAL;
	}
	for (size_t i = 0; i < options->server_count; i++) {
		if (transport_check_address(options->servers[i], address_error) < 0) {
			log_error("server=: %s", address_error);
			return -EINVAL;
		}
	}
	/* A kernel without SELinux would refuse them, so mount(8) leaves them out there too. */
	arguments->options.skips_contexts = access("/sys/fs/selinux/enforce", F_OK) < 0;
	if (options->bare_suid_or_dev && !options->suid && !options->dev)
		log_warning("the options suid and dev have no effect; if you want them, write allow_suid or allow_dev");
	return 0;
}

int arguments_parse(int count, char **words, struct arguments *ret_arguments)
{
	*ret_arguments = (struct arguments){ 0 };
	int r = parse_flags(count, words, ret_arguments);
	if (r != 0)
		return r;
	if (count - optind > 2) {
		log_error("unexpected argument '%s'; mount options follow -o, joined by commas", words[optind + 2]);
		return -EINVAL;
	}
	if (count - optind < 2) {
		log_error("name a backing directory and a mount point: latchfs BACKING MOUNTPOINT -o server=HOST:PORT");
		return -EINVAL;
	}
	ret_arguments->backing = words[optind];
	ret_arguments->mountpoint = words[optind + 1];
	return parse_options(ret_arguments);
}
