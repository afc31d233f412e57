#include "fs/cli/volume.h"

#include "lockclient/roll_call.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

/* Formats with the volume's root. A new marker is safe only when no mount uses the old one. */
#define START_AFRESH "unmount it on every host, remove %s/" MARKER_NAME " and mount it again"

static int refuse_marker(const struct found_marker *found, int r)
{
	log_error("the marker %s/" MARKER_NAME " %s", found->root, found->error);
	return r;
}

/* A directory with no marker may be a volume that has lost it, and that other hosts still hold locks in. */
static int check_live_markers(const struct places *places, const struct options *options,
			      const struct transport_config *transport)
{
	const struct roll_call_setup setup = {
		.servers = options->servers,
		.server_count = options->server_count,
		.transport = transport,
		.timeout_ms = options->timeout_ms,
	};
	struct roll_call call;
	char error[ERROR_BYTES];
	int r = roll_call_hold(&setup, &call, error);
	if (r < 0) {
		log_error("cannot make %s a volume without its lock server: %s", places->backing_path, error);
		return r;
	}
	r = roll_call_allow_new_volume(&call, places->backing_path, error);
	if (r < 0)
		log_error("%s", error);
	else if (call.held && !call.complete)
		log_warning("making %s a volume, though not every mount of the lock service has checked its marker",
			    places->backing_path);
	return r;
}

/* With -o local there is no other host whose work a cache could hide. */
static int check_backing_is_safe(const struct places *places, const struct options *options)
{
	if (options->local || options->unsafe_backing || !backing_is_unsafe(&places->backing))
		return 0;
	struct backing_advice advice;
	backing_advise(&places->backing, &advice);
	log_error("not making %s a volume: %s; or insist with latchfs's option unsafe_backing", places->backing_path,
		  advice.text);
	return -EINVAL;
}

static int create_volume(const struct places *places, const struct options *options, uint64_t service,
			 const struct transport_config *transport, struct found_marker *found)
{
	if (options->volume) {
		log_error("%s is not volume %s, as it has no marker; mount the shared file system first or, if the "
			  "marker was removed, put it back with `latchctl init --restore`",
			  places->backing_path, options->volume);
		return -ENOENT;
	}
	if (!service && !options->local) {
		log_error("%s has no marker, and only a mount that reaches its server can make a volume; start the "
			  "server",
			  places->backing_path);
		return -ENOTCONN;
	}
	if (options->keys == KEYS_INODE && backing_invents_inodes(&places->backing)) {
		log_error("keys=inode cannot work on %s, where each host makes up its own inode numbers; use keys=path",
			  places->backing.mount.type);
		return -EINVAL;
	}
	if (marker_exists_below(places->backing_path, found->root)) {
		log_error("%s holds the volume %s, and the two would not share locks; mount that one, or unmount it on "
			  "every host and remove its " MARKER_NAME,
			  places->backing_path, found->root);
		return -EEXIST;
	}
	int r = check_backing_is_safe(places, options);
	if (r < 0)
		return r;
	r = options->local ? 0 : check_live_markers(places, options, transport);
	if (r < 0)
		return r;
	bool path_keys = options->keys == KEYS_AUTO ? !places->backing.inodes_agree : options->keys == KEYS_PATH;
	r = marker_create(places->backing_path, path_keys, service, found);
	return r < 0 ? refuse_marker(found, r) : 0;
}

static int check_service(const struct found_marker *found, const char *backing, bool is_local, uint64_t service)
{
	uint64_t wanted = found->marker.service;
	bool server_is_away = !is_local && !service;
	if (server_is_away ? wanted != 0 : wanted == service)
		return 0;
	if (is_local)
		log_error("%s belongs to lock service %016" PRIx64 ", and -o local would ignore other hosts' locks; "
			  "use -o server=HOST:PORT",
			  backing, wanted);
	else if (!wanted)
		log_error("%s is a volume for -o local; to give it a server, " START_AFRESH, backing, found->root);
	else
		log_error("wrong server: %s belongs to lock service %016" PRIx64
			  ", but the server is service %016" PRIx64
			  "; name the volume's own server or, if its state is lost, start `latchd --adopt %016" PRIx64
			  "` on an empty state directory",
			  backing, wanted, service, wanted);
	return -EINVAL;
}

static int check_keys(const struct found_marker *found, const struct places *places, const struct options *options)
{
	bool path_keys = found->marker.path_keys;
	if (options->keys == (path_keys ? KEYS_INODE : KEYS_PATH)) {
		log_error("%s is a volume with keys=%s; drop the keys option or, to change them, " START_AFRESH,
			  places->backing_path, path_keys ? "path" : "inode", found->root);
		return -EINVAL;
	}
	/* The server compares the marker's inode number, but made-up numbers can agree by chance. */
	if (!path_keys && backing_invents_inodes(&places->backing)) {
		log_error("%s is a volume with keys=inode, but %s makes up its own inode numbers; " START_AFRESH
			  " with keys=path",
			  places->backing_path, places->backing.mount.type, found->root);
		return -EINVAL;
	}
	if (!path_keys && !places->backing.inodes_agree && options->keys == KEYS_AUTO)
		log_warning("%s is a volume with keys=inode, which is safe only if %s shows every host the same inode "
			    "numbers; add keys=inode if it does",
			    places->backing_path, places->backing.mount.type);
	return 0;
}

/* The inner marker may have come with a copied tree, so it counts only if volume= asks for it. */
static int check_not_nested(const struct found_marker *found, const char *top, const struct options *options)
{
	struct found_marker outer;
	char parent[PATH_MAX];
	memcpy(parent, found->root, sizeof parent);
	char *slash = strrchr(parent, '/');
	if (!slash || strcmp(parent, top) == 0)
		return 0;
	*slash = '\0';
	if (marker_find(parent, top, &outer) < 0)
		return 0;
	log_at(options->volume ? LEVEL_WARNING : LEVEL_ERROR,
	       "the volume %s is inside the volume %s/, and mounts of the two do not share locks; remove "
	       "the " MARKER_NAME " of the one that no host has mounted, or insist with volume=%s",
	       found->root, outer.root, found->marker.volume);
	return options->volume ? 0 : -EEXIST;
}

static int find_whether_case_counts(const struct found_marker *found, struct backing *backing)
{
	const char *root = *found->root ? found->root : "/";
	int fd = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
	int r = fd < 0 ? -errno : backing_ignores_case(fd, &backing->ignores_case);
	if (fd >= 0)
		close(fd);
	if (r < 0)
		log_error("cannot find out whether names in %s ignore case: %s", root, strerror(-r));
	return r;
}

int volume_open(struct places *places, const struct options *options, uint64_t service,
		const struct transport_config *transport, struct found_marker *ret_found)
{
	/* What lies above the backing's own file system differs from host to host. */
	const char *top = places->backing.mount.mountpoint;
	int r = marker_find(places->backing_path, top, ret_found);
	if (r == -ENOENT)
		r = create_volume(places, options, service, transport, ret_found);
	else if (r < 0)
		refuse_marker(ret_found, r);
	if (r < 0)
		return r;
	if (options->volume && strcmp(options->volume, ret_found->marker.volume) != 0) {
		log_error("%s is volume %s, not %s; mount the right shared file system, or correct volume=",
			  places->backing_path, ret_found->marker.volume, options->volume);
		return -EINVAL;
	}
	r = check_service(ret_found, places->backing_path, options->local, service);
	if (r == 0)
		r = check_keys(ret_found, places, options);
	if (r == 0)
		r = check_not_nested(ret_found, top, options);
	return r < 0 ? r : find_whether_case_counts(ret_found, &places->backing);
}
