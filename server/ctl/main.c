#include "server/ctl/commands.h"
#include "server/ctl/doctor/doctor.h"
#include "server/ctl/init.h"
#include "server/ctl/key_ids.h"
#include "server/ctl/output.h"
#include "support/keyring.h"

#include <errno.h>
#include <locale.h>
#include <string.h>

struct command {
	const char *name, *operands;
	size_t required, optional; /* what a remote command may take after the required ones is a PATH */
	enum exit_status (*remote)(struct services *services, const char *operand);
	enum search search; /* of a remote command */
	enum exit_status (*local)(const struct ctl_options *options);
};

static enum exit_status command_keygen(const struct ctl_options *options)
{
	char error[ERROR_BYTES], shown[CELL_BYTES];
	if (keyring_generate(options->words[1], error) < 0)
		return complain(EXIT_FAILED, "%s", error);
	text_escape(shown, sizeof shown, options->words[1]);
	json_auto_t *ids = key_ids_read(options->words[1]);
	const char *id = json_string_value(json_array_get(ids, 0));
	if (!id)
		return complain(EXIT_FAILED, "cannot read the new key back from %s", shown);
	if (options->json)
		return print_json(json_pack("{ss ss}", "key_file", shown, "key_id", id));
	printf("Wrote a new key to %s. Its id is %s.\n", shown, id);
	return EXIT_OK;
}

static const struct command commands[] = {
	{ "status", " [PATH]", 0, 1, .local = command_status },
	{ "locks", " [PATH]", 0, 1, .remote = command_locks },
	{ "sessions", " [PATH]", 0, 1, .remote = command_sessions },
	{ "metrics", " [PATH]", 0, 1, .local = command_metrics },
	{ "evict", " HOST [PATH]", 1, 1, .remote = command_evict, .search = SEARCH_ONE_TO_CHANGE },
	{ "drain", "", 0, 0, .remote = command_drain, .search = SEARCH_OWN_SERVER },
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
	struct services services;
	const char *path = options->words[1 + command->required];
	enum exit_status status = services_open(&services, options, path, command->search);
	if (status == EXIT_OK)
		status = command->remote(&services, command->required ? options->words[1] : NULL);
	services_close(&services);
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
