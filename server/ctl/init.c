/* A wrong marker splits a volume's locks in two. So the service's live mounts are asked before each change, and again
 * after one that they would notice; if they show that the directory was not the one meant, the change is undone. */
#include "server/ctl/init.h"

#include "lockclient/roll_call.h"
#include "server/ctl/output.h"
#include "support/backing.h"
#include "support/clock.h"
#include "support/flags.h"
#include "support/fstab.h"
#include "support/id.h"
#include "support/keyring.h"
#include "support/marker.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* How long the mounts get to see a marker that another host has written. */
enum { NOTICE_MS = 2000, NOTICE_RETRY_MS = 200 };

/* Formats with the directory. */
#define BY_HAND "if you are sure that it is a copy, remove %s/" MARKER_NAME " and run `latchctl init` on it"

struct init {
	const struct ctl_options *options;
	struct transport_config transport;
	char directory[PATH_MAX]; /* canonical */
	struct backing backing;
	struct found_marker found; /* the directory's marker, before and after */
	struct roll_call call;	   /* the last one */
};

bool init_options_given(const struct init_options *options)
{
	return options->restore || options->copy || options->local || options->unsafe_backing || options->volume ||
	       options->keys;
}

static enum exit_status check_usage(const struct ctl_options *options)
{
	const struct init_options *init = &options->init;
	if (init->restore && init->copy)
		return complain(EXIT_USAGE, "give --restore or --copy, not both");
	if (init->keys && strcmp(init->keys, "inode") != 0 && strcmp(init->keys, "path") != 0)
		return complain(EXIT_USAGE, "--keys takes inode or path, not '%s'", init->keys);
	if (init->volume && !init->restore)
		return complain(EXIT_USAGE, "--volume needs --restore; a new volume gets a new id");
	if (init->volume && !marker_is_volume_id(init->volume))
		return complain(EXIT_USAGE, "--volume takes 32 hex digits, not '%s'", init->volume);
	if (init->local && options->server_count)
		return complain(EXIT_USAGE, "give --local or --server, not both");
	return EXIT_OK;
}

/* A file server that squashes root may still let the directory's owner write. The key file has been read by now. */
static enum exit_status gain_access(const char *directory)
{
	struct stat status;
	if (stat(directory, &status) < 0)
		return complain(EXIT_FAILED, "cannot examine %s: %s", directory, strerror(errno));
	int r = marker_try_directory(directory);
	bool may_be_squashed = (r == -EACCES || r == -EPERM) && geteuid() == 0 && status.st_uid != 0;
	if (may_be_squashed && (setegid(status.st_gid) < 0 || seteuid(status.st_uid) < 0))
		return complain(EXIT_FAILED, "cannot act as the owner of %s: %s", directory, strerror(errno));
	if (may_be_squashed)
		r = marker_try_directory(directory);
	if (r < 0)
		return complain(EXIT_FAILED, "cannot write in %s: %s; run this as a user and on a host that can",
				directory, strerror(-r));
	return EXIT_OK;
}

static enum exit_status examine_directory(struct init *init, const char *typed)
{
	char absent[PATH_MAX];
	if (!realpath(typed, init->directory))
		return complain(EXIT_FAILED, "cannot find %s: %s", typed, strerror(errno));
	if (fstab_lists_unmounted(FSTAB_PATH, init->directory, absent))
		return complain(EXIT_FAILED,
				"%s is on %s, which " FSTAB_PATH " lists but is not mounted; mount it first",
				init->directory, absent);
	int fd = open(init->directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0)
		return complain(EXIT_FAILED, "cannot open %s: %s", init->directory, strerror(errno));
	int r = backing_probe(fd, &init->backing);
	close(fd);
	if (r < 0)
		return complain(EXIT_FAILED, "cannot examine %s: %s", init->directory, strerror(-r));
	if (init->backing.family == BACKING_LATCHFS)
		return complain(EXIT_FAILED,
				"%s is in a latchfs mount, which hides the marker; name the backing directory, on a "
				"host or at a path where no latchfs covers it",
				init->directory);
	return gain_access(init->directory);
}

/* Sets `ret_exists` if the directory itself has a marker. */
static enum exit_status read_marker(struct init *init, bool *ret_exists)
{
	const struct found_marker *found = &init->found;
	int r = marker_find(init->directory, init->backing.mount.mountpoint, &init->found);
	*ret_exists = r == 0;
	if (r == -ENOENT)
		return EXIT_OK;
	if (r == -EBADMSG && init->options->init.restore)
		return complain(EXIT_FAILED,
				"the marker %s/" MARKER_NAME " is not one that this version can read; if it "
				"is damaged, remove it and run this again",
				found->root);
	if (r < 0)
		return complain(EXIT_FAILED, "the marker %s/" MARKER_NAME " %s", found->root, found->error);
	if (strcmp(*found->root ? found->root : "/", init->directory) != 0)
		return complain(EXIT_FAILED, "%s is inside the volume %s/; name a volume's own root", init->directory,
				found->root);
	return EXIT_OK;
}

/* With --local there is nobody to ask, as with a server from before roll calls. */
static enum exit_status call_roll(struct init *init, const char *volume)
{
	static const char *const default_servers[] = { DEFAULT_ADDRESS };
	const struct ctl_options *options = init->options;
	if (options->init.local)
		return EXIT_OK;
	const struct roll_call_setup setup = {
		.servers = options->server_count ? options->servers : default_servers,
		.server_count = options->server_count ? options->server_count : 1,
		.transport = &init->transport,
		.timeout_ms = options->timeout_ms,
		.volume = volume,
	};
	char error[ERROR_BYTES];
	int r = roll_call_hold(&setup, &init->call, error);
	if (r == -ECONNREFUSED || r == -ETIMEDOUT)
		return complain(EXIT_UNREACHABLE, "%s", error);
	if (r < 0)
		return complain(r == -EACCES ? EXIT_DENIED : EXIT_FAILED, "%s", error);
	return EXIT_OK;
}

/* `otherwise` is the choice without --keys. */
static enum exit_status choose_keys(const struct init *init, bool otherwise, bool *ret_path_keys)
{
	const char *keys = init->options->init.keys;
	*ret_path_keys = keys ? strcmp(keys, "path") == 0 : otherwise;
	if (!*ret_path_keys && backing_invents_inodes(&init->backing) && !init->options->init.restore)
		return complain(EXIT_FAILED,
				"inode keys cannot work on %s, where each host makes up its own inode numbers; use "
				"--keys path",
				init->backing.mount.type);
	return EXIT_OK;
}

static enum exit_status report(const struct init *init, const char *outcome)
{
	char shown[CELL_BYTES];
	const struct marker *marker = &init->found.marker;
	const char *keys = marker->path_keys ? "path" : "inode";
	text_escape(shown, sizeof shown, init->directory);
	if (init->options->json)
		return print_json(json_pack("{ss ss ss so}", "directory", shown, "volume", marker->volume, "keys", keys,
					    "service", marker->service ? id_json(marker->service) : json_null()));
	printf("%s %s volume %s, with %s keys.\n", shown, outcome, marker->volume, keys);
	return EXIT_OK;
}

static enum exit_status refuse_marker(const struct init *init)
{
	return complain(EXIT_FAILED, "the marker %s/" MARKER_NAME " %s", init->found.root, init->found.error);
}

static enum exit_status check_nothing_below(const struct init *init)
{
	char inner[PATH_MAX];
	if (!marker_exists_below(init->directory, inner))
		return EXIT_OK;
	return complain(EXIT_FAILED, "%s holds the volume %s, and the two would not share locks", init->directory,
			inner);
}

/* With --local there is no other host whose work a cache could hide. */
static enum exit_status check_backing(const struct init *init)
{
	const struct init_options *options = &init->options->init;
	struct backing_advice advice;
	backing_advise(&init->backing, &advice);
	if (options->local || advice.fitness == FITNESS_GOOD)
		return EXIT_OK;
	if (backing_is_unsafe(&init->backing) && !options->unsafe_backing)
		return complain(EXIT_FAILED, "not making %s a volume: %s; or insist with --unsafe-backing",
				init->directory, advice.text);
	log_warning("%s: %s", init->directory, advice.text);
	return EXIT_OK;
}

static enum exit_status make_volume(struct init *init, bool has_marker)
{
	if (has_marker)
		return complain(EXIT_FAILED,
				"%s is volume %s already; if it is a copy of that, give it its own id with --copy",
				init->directory, init->found.marker.volume);
	bool path_keys;
	enum exit_status status = choose_keys(init, !init->backing.inodes_agree, &path_keys);
	if (status != EXIT_OK)
		return status;
	status = check_nothing_below(init);
	if (status != EXIT_OK)
		return status;
	status = check_backing(init);
	if (status != EXIT_OK)
		return status;
	status = call_roll(init, NULL);
	if (status != EXIT_OK)
		return status;
	char error[ERROR_BYTES];
	if (roll_call_allow_new_volume(&init->call, init->directory, error) < 0)
		return complain(EXIT_FAILED, "%s", error);
	if (init->call.held && !init->call.complete)
		log_warning("not every mount of the lock service has checked its marker");
	if (marker_create(init->directory, path_keys, init->call.service, &init->found) < 0)
		return refuse_marker(init);
	return report(init, "is now");
}

/* Restoring. */

/* The one volume whose mounts miss their marker, unless --volume names it. */
static enum exit_status choose_volume(struct init *init, char ret_volume[VOLUME_ID_DIGITS + 1])
{
	const char *volume = init->options->init.volume;
	if (volume) {
		memcpy(ret_volume, volume, VOLUME_ID_DIGITS + 1);
		return EXIT_OK;
	}
	const struct roll_call *call = &init->call;
	const struct testimony *bad = roll_call_find_bad(call);
	if (!bad || !marker_is_volume_id(bad->volume))
		return complain(EXIT_FAILED,
				"no mount reports that its marker is missing; name the volume with --volume, as "
				"`latchctl status MOUNTPOINT` shows it");
	for (const struct testimony *other = call->testimonies; other < call->testimonies + call->count; other++)
		if (strcmp(other->volume, bad->volume) != 0)
			return complain(EXIT_FAILED,
					"both volume %s (%s:%s) and volume %s (%s:%s) miss their markers; choose one "
					"with --volume",
					bad->volume, bad->host, bad->mountpoint, other->volume, other->host,
					other->mountpoint);
	memcpy(ret_volume, bad->volume, VOLUME_ID_DIGITS + 1);
	return EXIT_OK;
}

/* Fills in the rest of the marker from what the volume's mounts have said. */
static enum exit_status complete_marker(const struct init *init, struct marker *marker)
{
	const struct roll_call *call = &init->call;
	const struct testimony *content = roll_call_find(call, MARKER_IS_PRESENT);
	if (content && !roll_call_find_bad(call))
		return complain(EXIT_FAILED,
				"%s has volume %s mounted on %s and sees its marker, so %s is not that volume",
				content->host, marker->volume, content->mountpoint, init->directory);
	if (!call->count && !init->options->init.keys)
		return complain(EXIT_FAILED, "no mount can say how volume %s names its files; add --keys inode or path",
				marker->volume);
	marker->service = call->service;
	const struct testimony *any = call->count ? &call->testimonies[0] : NULL;
	enum exit_status status = choose_keys(init, any && any->path_keys, &marker->path_keys);
	if (status == EXIT_OK && any && any->path_keys != marker->path_keys)
		return complain(EXIT_FAILED, "%s has volume %s mounted with other keys; drop --keys", any->host,
				marker->volume);
	return status;
}

/* `was_seen`: some mount saw a marker even before, so that seeing one proves nothing. */
static enum exit_status await_notice(struct init *init, const char *volume, bool was_seen)
{
	for (int64_t deadline_ms = clock_now_ms() + NOTICE_MS;; poll(NULL, 0, NOTICE_RETRY_MS)) {
		enum exit_status status = call_roll(init, volume);
		if (status != EXIT_OK)
			return status;
		const struct testimony *bad = roll_call_find_bad(&init->call);
		if (!bad || (!was_seen && roll_call_find(&init->call, MARKER_IS_PRESENT)))
			return EXIT_OK;
		if (clock_now_ms() >= deadline_ms)
			return complain(EXIT_FAILED,
					"%s does not see a marker that is written in %s, so that is not the directory "
					"that it has mounted on %s; name the root of that volume's backing",
					bad->host, init->directory, bad->mountpoint);
	}
}

/* A change that may have to be undone is not left half-way. The process ends soon after. */
static void ignore_interruptions(void)
{
	signal(SIGHUP, SIG_IGN);
	signal(SIGINT, SIG_IGN);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGTERM, SIG_IGN);
}

static enum exit_status write_restored(struct init *init, const struct marker *marker)
{
	bool was_seen = roll_call_find(&init->call, MARKER_IS_PRESENT);
	bool is_missed = roll_call_find_bad(&init->call);
	ignore_interruptions();
	if (marker_restore(init->directory, marker, &init->found) < 0)
		return refuse_marker(init);
	if (strcmp(init->found.marker.volume, marker->volume) != 0)
		return complain(EXIT_FAILED, "another host has just made %s volume %s", init->directory,
				init->found.marker.volume);
	if (!is_missed) {
		log_warning("no mount can confirm that %s is the root of volume %s", init->directory, marker->volume);
		return report(init, "is again");
	}
	enum exit_status status = await_notice(init, marker->volume, was_seen);
	if (status == EXIT_OK)
		return report(init, "is again");
	int r = marker_remove(init->directory);
	if (r < 0)
		log_error("cannot take %s/" MARKER_NAME " away again: %s; remove it", init->directory, strerror(-r));
	return status;
}

static enum exit_status restore_marker(struct init *init, bool has_marker)
{
	const char *named = init->options->init.volume;
	enum exit_status status = named ? EXIT_OK : call_roll(init, NULL);
	if (status != EXIT_OK)
		return status;
	if (has_marker && !named && !roll_call_find_bad(&init->call))
		return report(init, "is still");
	struct marker marker = { 0 };
	status = choose_volume(init, marker.volume);
	if (status != EXIT_OK)
		return status;
	status = call_roll(init, marker.volume);
	if (status != EXIT_OK)
		return status;
	bool is_in_place =
		has_marker && strcmp(init->found.marker.volume, marker.volume) == 0 && !roll_call_find_bad(&init->call);
	if (is_in_place)
		return report(init, "is still");
	if (has_marker)
		return complain(EXIT_FAILED,
				"%s has a marker, of volume %s; if that has taken the place of volume %s's, unmount it "
				"wherever it has been mounted since, remove %s/" MARKER_NAME " and run this again",
				init->directory, init->found.marker.volume, marker.volume, init->directory);
	status = complete_marker(init, &marker);
	if (status == EXIT_OK && !roll_call_find_bad(&init->call))
		status = check_nothing_below(init);
	return status == EXIT_OK ? write_restored(init, &marker) : status;
}

/* Copies. */

/* Passes only if every mount of the volume has looked, and has found its own marker. */
static enum exit_status check_mounts_are_content(struct init *init, const char *volume, bool is_set_aside)
{
	enum exit_status status = call_roll(init, volume);
	if (status != EXIT_OK)
		return status;
	const struct roll_call *call = &init->call;
	const char *directory = init->directory;
	const struct testimony *bad = roll_call_find_bad(call);
	const struct testimony *unsure = roll_call_find(call, MARKER_IS_UNKNOWN);
	if (call->service != init->found.marker.service)
		return complain(EXIT_FAILED, "%s belongs to another lock service; name its server or, " BY_HAND,
				directory, directory);
	if (bad && is_set_aside)
		return complain(EXIT_FAILED, "%s is no copy: it is the directory that %s has mounted on %s", directory,
				bad->host, bad->mountpoint);
	if (bad)
		return complain(EXIT_FAILED,
				"%s has the volume mounted on %s and misses its marker; first put that back with "
				"`latchctl init --restore`",
				bad->host, bad->mountpoint);
	if (unsure)
		return complain(EXIT_FAILED, "%s cannot say whether %s is what it has mounted on %s; " BY_HAND,
				unsure->host, directory, unsure->mountpoint, directory);
	if (!call->complete)
		return complain(EXIT_FAILED, "the lock service cannot say whether any host has %s mounted; " BY_HAND,
				directory, directory);
	return EXIT_OK;
}

/* A host that caches names might go on seeing a marker that has been set aside. */
static enum exit_status check_inode_differs(const struct init *init)
{
	const struct testimony *content = roll_call_find(&init->call, MARKER_IS_PRESENT);
	if (!content || content->path_keys || content->marker.inode != init->found.inode)
		return EXIT_OK;
	return complain(
		EXIT_FAILED,
		"%s looks like the very directory that %s has mounted on %s, though a snapshot would too; " BY_HAND,
		init->directory, content->host, content->mountpoint, init->directory);
}

/* While the marker is aside, any mount that has this directory misses it, and so no host can make a volume here. */
static enum exit_status replace_marker(struct init *init, bool path_keys)
{
	const struct marker old = init->found.marker;
	char aside[PATH_MAX];
	ignore_interruptions();
	int r = marker_set_aside(init->directory, aside);
	if (r < 0)
		return complain(EXIT_FAILED, "cannot move %s/" MARKER_NAME ": %s", init->directory, strerror(-r));
	enum exit_status status = check_mounts_are_content(init, old.volume, true);
	if (status == EXIT_OK && marker_create(init->directory, path_keys, old.service, &init->found) < 0)
		status = refuse_marker(init);
	if (status != EXIT_OK) {
		r = marker_put_back(init->directory, aside);
		if (r < 0)
			log_error("cannot put the marker back: %s; rename %s to " MARKER_NAME, strerror(-r), aside);
		return status;
	}
	if (unlink(aside) < 0)
		log_warning("cannot remove the old marker %s: %s", aside, strerror(errno));
	return report(init, "is now");
}

static enum exit_status renew_copy(struct init *init, bool has_marker)
{
	if (!has_marker)
		return complain(EXIT_FAILED, "%s has no marker; make it a volume with `latchctl init` and no --copy",
				init->directory);
	if (!init->found.marker.service)
		return complain(EXIT_FAILED, "%s is a volume for -o local, whose mounts cannot be asked; " BY_HAND,
				init->directory, init->directory);
	bool path_keys;
	enum exit_status status = choose_keys(init, init->found.marker.path_keys, &path_keys);
	if (status != EXIT_OK)
		return status;
	status = check_mounts_are_content(init, init->found.marker.volume, false);
	if (status != EXIT_OK)
		return status;
	status = check_inode_differs(init);
	return status == EXIT_OK ? replace_marker(init, path_keys) : status;
}

static enum exit_status run(struct init *init)
{
	enum exit_status status = examine_directory(init, init->options->words[1]);
	if (status != EXIT_OK)
		return status;
	bool has_marker;
	status = read_marker(init, &has_marker);
	if (status != EXIT_OK)
		return status;
	if (init->options->init.restore)
		return restore_marker(init, has_marker);
	if (init->options->init.copy)
		return renew_copy(init, has_marker);
	return make_volume(init, has_marker);
}

enum exit_status command_init(const struct ctl_options *options)
{
	enum exit_status status = check_usage(options);
	if (status != EXIT_OK)
		return status;
	if (sodium_init() < 0 || transport_global_init() < 0)
		return complain(EXIT_FAILED, "cannot set up libsodium and libcurl");
	char error[ERROR_BYTES];
	struct init init = { .options = options, .transport.ca_file = options->ca_file };
	if (options->key_file && keyring_open(options->key_file, &init.transport.keys, error) < 0)
		return complain(EXIT_DENIED, "%s", error);
	umask(0); /* every host and user that mounts the volume reads the marker */
	status = run(&init);
	keyring_free(init.transport.keys);
	return status;
}
