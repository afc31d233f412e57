#include "fs/cli/settings.h"

#include "fs/ops/reconfigure.h"
#include "lockclient/reconfigure.h"
#include "support/keyring.h"
#include "support/path.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The options from one remount to the next. Those that it did not name point into older generations. */
struct generation {
	struct generation *older;
	struct options options;
	const char *server_names[LIMIT_MEMBERS + 1]; /* each of the options' servers once, and NULL */
	size_t server_count;
	char *text, *key_file, *ca_file; /* to free; the last two are NULL unless it named them */
};

/* A remount, until it is applied. */
struct proposal {
	const struct remount_request *request;
	const struct generation *present;
	struct generation *next;
	struct keyring *keys; /* NULL unless it names a key file */
	struct transport_config transport;
	struct server_change change;
};

static void generation_free(struct generation *generation)
{
	if (!generation)
		return;
	free(generation->text);
	free(generation->key_file);
	free(generation->ca_file);
	free(generation);
}

static bool names_server(const struct generation *generation, const char *server)
{
	for (size_t i = 0; i < generation->server_count; i++)
		if (strcmp(generation->server_names[i], server) == 0)
			return true;
	return false;
}

/* mount(8) passes the servers in fstab, and then those that were typed. */
static void list_servers(struct generation *generation)
{
	const struct options *options = &generation->options;
	for (size_t i = 0; i < options->server_count; i++)
		if (!names_server(generation, options->servers[i]))
			generation->server_names[generation->server_count++] = options->servers[i];
}

static bool have_same_servers(const struct generation *one, const struct generation *other)
{
	for (size_t i = 0; i < one->server_count; i++)
		if (!names_server(other, one->server_names[i]))
			return false;
	return one->server_count == other->server_count;
}

static int parse(struct proposal *proposal, char error[ERROR_BYTES])
{
	const struct remount_request *request = proposal->request;
	struct generation *next = calloc(1, sizeof *next);
	if (!next)
		return explain(error, -ENOMEM, "out of memory");
	proposal->next = next;
	next->text = strdup(request->options);
	if (!next->text)
		return explain(error, -ENOMEM, "out of memory");
	char shown[sizeof request->shown];
	memcpy(shown, request->shown, sizeof shown);
	int r = options_change(&proposal->present->options, shown, next->text, request->flags & REMOUNT_SLOPPY,
			       &next->options, error);
	if (r < 0)
		return r;
	list_servers(next);
	for (size_t i = 0; i < next->server_count; i++) {
		r = transport_check_address(next->server_names[i], error);
		if (r < 0)
			return r;
	}
	return 0;
}

static int make_absolute(const struct proposal *proposal, const char *path, char **ret_path, char error[ERROR_BYTES])
{
	const char *directory = proposal->request->directory;
	char joined[PATH_MAX];
	bool is_relative = path[0] != '/';
	if (is_relative && (directory[0] != '/' || path_join(directory, path, joined) < 0))
		return explain(error, -ENOENT, "cannot tell where %.200s is; give an absolute path", path);
	*ret_path = strdup(is_relative ? joined : path);
	return *ret_path ? 0 : explain(error, -ENOMEM, "out of memory");
}

static int open_key_file(struct proposal *proposal, char error[ERROR_BYTES])
{
	struct generation *next = proposal->next;
	bool is_named = next->options.key_file != proposal->present->options.key_file;
	if (!is_named)
		return 0;
	int r = make_absolute(proposal, next->options.key_file, &next->key_file, error);
	if (r < 0)
		return r;
	next->options.key_file = next->key_file;
	return keyring_open(next->key_file, &proposal->keys, error);
}

static int find_ca_file(struct proposal *proposal, char error[ERROR_BYTES])
{
	struct generation *next = proposal->next;
	const char *present = proposal->present->options.ca_file;
	bool is_named = next->options.ca_file != present;
	if (!is_named)
		return 0;
	int r = make_absolute(proposal, next->options.ca_file, &next->ca_file, error);
	if (r < 0)
		return r;
	struct stat file;
	if (stat(next->ca_file, &file) < 0 || access(next->ca_file, R_OK) < 0)
		return explain(error, -EACCES, "cannot read the cafile %.200s: %s", next->ca_file, strerror(errno));
	if (!S_ISREG(file.st_mode))
		return explain(error, -EBADF, "the cafile %.200s is not a regular file", next->ca_file);
	bool is_same = present && strcmp(present, next->ca_file) == 0;
	next->options.ca_file = is_same ? present : next->ca_file;
	return 0;
}

static bool sign_alike(struct keyring *one, struct keyring *other)
{
	if (!one || !other)
		return one == other;
	char one_id[KEY_ID_DIGITS + 1], other_id[KEY_ID_DIGITS + 1];
	keyring_signing_id(one, one_id);
	keyring_signing_id(other, other_id);
	return strcmp(one_id, other_id) == 0;
}

/* After 0, `message` is a warning or "". */
static int try_servers(struct proposal *proposal, const struct filesystem_config *config, struct lock_client *client,
		       char message[ERROR_BYTES])
{
	const struct generation *next = proposal->next;
	struct keyring *present_keys = transport_keys(&config->transport);
	proposal->transport.keys = proposal->keys ? proposal->keys : present_keys;
	proposal->transport.ca_file = next->options.ca_file;
	proposal->change = (struct server_change){
		.servers = next->server_names,
		.server_count = next->server_count,
		.has_other_servers = !have_same_servers(next, proposal->present),
		.transport = &proposal->transport,
	};
	message[0] = '\0';
	bool has_other_key = !sign_alike(proposal->transport.keys, present_keys);
	bool has_other_ca = next->options.ca_file != proposal->present->options.ca_file;
	bool concerns_servers = proposal->change.has_other_servers || has_other_key || has_other_ca;
	if (config->session.local || !concerns_servers)
		return 0;
	char cause[ERROR_BYTES];
	int r = lock_client_try_change(client, &proposal->change, cause);
	if (r < 0)
		return explain(message, r, "%s", cause);
	const struct server_change *change = &proposal->change;
	if (change->has_timed_out && !change->is_confirmed && (has_other_key || has_other_ca))
		return explain(message, -ETIMEDOUT, "the new key or cafile cannot be checked, so try again: %s", cause);
	if (!change->is_confirmed)
		explain(message, 0, "no lock server answers, so the new options are unchecked: %s", cause);
	else if (change->has_timed_out)
		explain(message, 0, "the new options are unchecked on one lock server: %s", cause);
	return 0;
}

static void take_keys(struct transport_config *transport, struct keyring *keys)
{
	struct keyring *present = transport_keys(transport);
	if (present)
		keyring_replace(present, keys);
	else
		transport->late_keys = keys;
}

static void apply(struct settings *settings, struct proposal *proposal, struct lock_client *client)
{
	struct filesystem_config *config = settings->config;
	struct generation *next = proposal->next;
	const struct options *options = &next->options;
	config->key_file = options->key_file;
	if (proposal->keys)
		take_keys(&config->transport, proposal->keys);
	config->transport.ca_file = options->ca_file;
	config->server_names = next->server_names;
	config->write_delay_ms = options->write_delay_ms;
	config->session.timeout_ms = options->timeout_ms;
	config->session.maxwait_ms = options->maxwait_ms;
	config->session.backoff_min_ms = options->backoff_min_ms;
	config->session.backoff_max_ms = options->backoff_max_ms;
	lock_client_apply_change(client, &config->session, &proposal->change);
	log_set_level(options->log_level);
	log_info("remounted with: %s", proposal->request->options);

	next->older = settings->newest;
	settings->newest = next;
	proposal->next = NULL;
	proposal->keys = NULL;
}

static enum remount_outcome judge(struct proposal *proposal, const struct filesystem_config *config,
				  struct lock_client *client, char message[ERROR_BYTES])
{
	int r = parse(proposal, message);
	if (r < 0)
		return r == -EINVAL ? REMOUNT_BAD_OPTION : REMOUNT_FAILED;
	if (open_key_file(proposal, message) < 0)
		return REMOUNT_FAILED;
	if (find_ca_file(proposal, message) < 0)
		return REMOUNT_FAILED;
	return try_servers(proposal, config, client, message) < 0 ? REMOUNT_FAILED : REMOUNT_DONE;
}

static void serve_remount(void *context, struct lock_client *client, const struct remount_request *request,
			  struct remount_reply *ret_reply)
{
	struct settings *settings = context;
	if (atomic_exchange(&settings->is_changing, true)) {
		ret_reply->outcome = REMOUNT_FAILED;
		explain(ret_reply->message, 0, "another remount is in progress; try again");
		return;
	}
	struct proposal proposal = { .request = request, .present = settings->newest };
	ret_reply->outcome = judge(&proposal, settings->config, client, ret_reply->message);
	if (ret_reply->outcome == REMOUNT_DONE && !(request->flags & REMOUNT_CHECK_ONLY))
		apply(settings, &proposal, client);
	keyring_free(proposal.keys);
	generation_free(proposal.next);
	settings->is_changing = false;
}

int settings_start(struct settings *settings, const struct options *options, struct filesystem_config *config)
{
	struct generation *first = calloc(1, sizeof *first);
	if (!first)
		return -ENOMEM;
	/* A remount may spell out what the mount found for itself. */
	first->options = *options;
	first->options.volume = config->volume;
	first->options.keys = config->keys;
	first->options.hostname = config->session.introduction.host;
	first->options.key_file = config->key_file;
	first->options.ca_file = config->transport.ca_file;
	list_servers(first);
	settings->config = config;
	settings->newest = first;
	config->server_names = first->server_names;
	config->remount = serve_remount;
	config->remount_context = settings;
	return 0;
}

void settings_done(struct settings *settings)
{
	while (settings->newest) {
		struct generation *generation = settings->newest;
		settings->newest = generation->older;
		generation_free(generation);
	}
}
