#include "server/ctl/commands.h"
#include "server/ctl/doctor/doctor.h"
#include "server/ctl/init.h"
#include "server/ctl/output.h"
#include "support/keyring.h"

#include <errno.h>
#include <locale.h>
#include <string.h>

struct command {
	const char *name, *operands;
	size_t required, optional; /* what a remote command may take after the required ones is a PATH */
	enum exit_status (*remote)(struct service *service, const char *operand);
	enum exit_status (*local)(const struct ctl_options *options);
};

static enum exit_status command_keygen(const struct ctl_options *options)
{
	char error[ERROR_BYTES], shown[CELL_BYTES];
	if (keyring_generate(options->words[1], error) < 0)
		return complain(EXIT_FAILED, "%s", error);
	text_escape(shown, sizeof shown, options->words[1]);
	if (options->json)
		return print_json(json_pack("{ss}", "key_file", shown));
	printf("Wrote a new key to %s.\n", shown);
	return EXIT_OK;
}

static const struct command commands[] = {
	{ "status", " [PATH]", 0, 1, .local = command_status },
	{ "locks", " [PATH]", 0, 1, .remote = command_locks },
	{ "sessions", " [PATH]", 0, 1, .remote = command_sessions },
	{ "evict", " HOST [PATH]", 1, 1, .remote = command_evict },
	{ "drain", "", 0, 0, .remote = command_drain },
	{ "init", " [--restore | --copy] DIR", 1, 0, .local = command_init },
	{ "keygen", " FILE", 1, 0, .local = command_keygen },
	{ "doctor", " DIR [DIR]", 1, 1, .local = command_doctor },
};

static enum exit_status run_command(const struct command *command, const struct ctl_options *options)
{
	size_t count = options->word_count - 1;
	if (count < command->required || count > command->required + command->optional)
		return complain(EXIT_USAGE, "the usage is: latchctl [OPTION]... %s%s", command->name,
				command->operands);
	if (command->local != command_init && init_options_given(&options->init))
		return complain(EXIT_USAGE,
				"--restore, --copy, --keys, --local, --unsafe-backing and --volume are only for init");
	if (command->local)
		return command->local(options);
	struct service service;
	enum exit_status status = service_open(&service, options, options->words[1 + command->required]);
	if (status == EXIT_OK)
		status = command->remote(&service, command->required ? options->words[1] : NULL);
	service_close(&service);
	return status;
}

static enum exit_status run(const struct ctl_options *options)
{
	if (options->help || options->version) {
		fputs(options->help ? ctl_usage : "latchctl " LATCHFS_VERSION "\n", stdout);
		return EXIT_OK;
	}
	if (!options->word_count)
		return complain(EXIT_USAGE, "name a command; see latchctl --help");
	for (size_t i = 0; i < sizeof commands / sizeof *commands; i++)
		if (strcmp(commands[i].name, options->words[0]) == 0)
			return run_command(&commands[i], options);
	return complain(EXIT_USAGE, "unknown command '%s'; see latchctl --help", options->words[0]);
}

int main(int count, char **arguments)
{
	char error[ERROR_BYTES];
	struct ctl_options options;
	log_open("latchctl");
	setlocale(LC_CTYPE, "C.UTF-8"); /* for the width of labels; without it, columns are merely ragged */
	if (ctl_options_parse(count, arguments, &options, error) < 0)
		return complain(EXIT_USAGE, "%s", error);
	enum exit_status status = run(&options);
	if (fflush(stdout) != 0 || ferror(stdout))
		return complain(EXIT_FAILED, "cannot write the output: %s", strerror(errno));
	return status;
}
