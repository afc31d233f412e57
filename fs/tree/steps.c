#include "fs/tree/steps.h"

#include "fs/backing/credentials.h"
#include "fs/backing/descriptor.h"
#include "fs/tree/kept.h"
#include "fs/tree/resolve.h"
#include "support/syscall.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum { DIRECTORY_ONLY = O_PATH | O_DIRECTORY | O_CLOEXEC };

struct steps {
	struct tree *tree;
	const struct policy *policy;
	fuse_req_t request;
	const struct walk *walk;
	int flags; /* as the backing takes them */
	bool is_known;
	struct attributes *attributes; /* NULL if they are not wanted */
	struct trust trust;
};

static int open_name(const struct steps *steps, int directory_fd, const char *name, int flags, bool refreshes)
{
	if (refreshes) {
		int r = caller_assume(steps->request);
		if (r < 0)
			return r;
		r = steps->policy->refresh_name(steps->policy, directory_fd, name);
		caller_resume();
		if (r < 0)
			return r;
	}
	return descriptor_open(steps->request, directory_fd, name, flags, 0);
}

/* With the attributes that the backing has cached. Returns 0, -ESTALE or -errno. */
static int identify(const struct steps *steps, struct node *node, int fd)
{
	struct attributes cached;
	int r = policy_identify(steps->policy, fd, &cached);
	if (r < 0)
		return r;
	return node_matches(steps->tree, node, &cached) ? 0 : -ESTALE;
}

/* The reply to a write also makes FUSE drop that to a lookup; see policy_stat_refreshed. */
static int verify(const struct steps *steps, int fd, bool was_refreshed)
{
	const struct policy *policy = steps->policy;
	struct node *node = steps->walk->node;
	if (!steps->attributes)
		return identify(steps, node, fd);
	bool may_be_written = policy->shares_inodes && node_is_open(steps->tree, node);
	int r = was_refreshed && !may_be_written ? policy_stat_refreshed(policy, fd, steps->attributes)
						 : policy->stat(policy, fd, "", steps->attributes);
	if (r < 0)
		return r;
	return node_matches(steps->tree, node, steps->attributes) ? 0 : -ESTALE;
}

/* The functions that open return a descriptor or -errno. This one takes one over. */
static int verified(const struct steps *steps, int fd, bool was_refreshed)
{
	int r = fd < 0 ? fd : verify(steps, fd, was_refreshed);
	if (r < 0 && fd >= 0)
		close(fd);
	return r < 0 ? r : fd;
}

static int open_directory(const struct steps *steps, int parent_fd, const char *name, bool refreshes)
{
	int fd = verified(steps, open_name(steps, parent_fd, name, steps->flags, refreshes), refreshes);
	if (fd >= 0 && (steps->flags & O_PATH) && !steps->is_known)
		kept_add(steps->tree, steps->request, steps->walk->node, fd, steps->trust, steps->walk);
	return fd;
}

static int open_kept_directory(const struct steps *steps, int kept_fd)
{
	if (steps->flags & O_PATH)
		return verified(steps, or_errno(fcntl(kept_fd, F_DUPFD_CLOEXEC, 0)), false);
	return verified(steps, descriptor_open(steps->request, kept_fd, "", steps->flags, 0), false);
}

/* An SFTP server would follow a symbolic link that has taken the name. A change to a file that is open here mostly
 * comes through its descriptor, and is spared the request. */
static bool must_refresh_last_name(const struct steps *steps)
{
	if (steps->is_known)
		return false;
	bool is_for_change = (steps->flags & O_PATH) && !steps->attributes;
	return !(steps->policy->asks_by_path && is_for_change && node_is_open(steps->tree, steps->walk->node));
}

static bool has_other_type(const struct steps *steps, int parent_fd, const char *name)
{
	int fd = verified(steps, open_name(steps, parent_fd, name, O_PATH | O_CLOEXEC, false), false);
	if (fd >= 0)
		close(fd);
	return fd == -ESTALE;
}

static int open_last_name(const struct steps *steps, int parent_fd, const char *name)
{
	bool refreshes = must_refresh_last_name(steps);
	if (S_ISDIR(steps->walk->node->type))
		return open_directory(steps, parent_fd, name, refreshes);
	int fd = open_name(steps, parent_fd, name, steps->flags, refreshes);
	if (fd == -EINVAL && has_other_type(steps, parent_fd, name)) /* only a regular file takes O_DIRECT */
		return -ESTALE;
	return verified(steps, fd, refreshes || steps->is_known);
}

/* It overwrites the route's path. */
static int follow(const struct steps *steps, struct route *route, int root_fd)
{
	int start_fd = route->start_fd >= 0 ? route->start_fd : root_fd;
	char *rest = route->path;
	strsep(&rest, "/");
	if (!rest)
		return open_kept_directory(steps, start_fd);

	int parent_fd = start_fd;
	const char *name = strsep(&rest, "/");
	for (; rest; name = strsep(&rest, "/")) {
		int next = open_name(steps, parent_fd, name, DIRECTORY_ONLY, true);
		if (parent_fd != start_fd)
			close(parent_fd);
		if (next < 0)
			return next;
		parent_fd = next;
	}
	int fd = open_last_name(steps, parent_fd, name);
	if (parent_fd != start_fd) {
		if (identify(steps, route->parent, parent_fd) == 0)
			kept_add(steps->tree, steps->request, route->parent, parent_fd, steps->trust, steps->walk);
		close(parent_fd);
	}
	return fd;
}

static int open_from(const struct steps *steps, enum route_start nearest, int root_fd, bool *ret_from_kept)
{
	struct route route;
	int r = kept_find_route(steps->tree, steps->request, steps->walk->node, nearest, &route);
	int fd = r < 0 ? r : follow(steps, &route, root_fd);
	*ret_from_kept = route.start_fd >= 0;
	route_done(steps->tree, &route);
	return fd;
}

int steps_open(struct tree *tree, fuse_req_t request, const struct walk *walk, int root_fd, int flags,
	       struct attributes *ret_attributes)
{
	struct steps steps = {
		.tree = tree,
		.policy = tree->setup.policy,
		.request = request,
		.walk = walk,
		.flags = flags & ~RESOLVE_AS_KNOWN,
		.is_known = flags & RESOLVE_AS_KNOWN,
		.attributes = ret_attributes,
		.trust = trust_begin(tree),
	};
	bool from_kept;
	bool may_use_own = (flags & O_PATH) || steps.policy->checks_opens;
	int fd = open_from(&steps, may_use_own ? FROM_KEPT_NODE : FROM_KEPT_ANCESTOR, root_fd, &from_kept);
	/* EIO is FUSE's word for an inode that has been found to be of another type. */
	bool may_be_out_of_date = (fd == -ESTALE || fd == -EIO) && (from_kept || steps.is_known);
	if (!may_be_out_of_date)
		return fd;
	kept_drop(tree, walk->node);
	steps.is_known = false;
	return open_from(&steps, FROM_ROOT, root_fd, &from_kept);
}

/* Returns a descriptor, -ELOOP or -errno. */
static int open_unless_link(const struct policy *policy, int directory_fd, const char *name)
{
	int r = policy->refresh_name(policy, directory_fd, name);
	int fd = r < 0 ? r : descriptor_open(NULL, directory_fd, name, O_PATH | O_CLOEXEC, 0);
	if (fd < 0)
		return fd;
	struct attributes found;
	r = policy_identify(policy, fd, &found);
	if (r == 0 && !S_ISLNK(found.stat.st_mode))
		return fd;
	close(fd);
	return r < 0 ? r : -ELOOP;
}

/* It overwrites the path. */
static int find_link(struct tree *tree, int root_fd, char *path)
{
	int fd = root_fd;
	for (const char *name = strsep(&path, "/"); path && fd >= 0; name = strsep(&path, "/")) {
		int next = open_unless_link(tree->setup.policy, fd, name);
		if (fd != root_fd)
			close(fd);
		fd = next;
	}
	if (fd >= 0 && fd != root_fd)
		close(fd);
	bool ends_early = fd == -ENOENT || fd == -ENOTDIR || fd == -EACCES; /* then nobody gets to a file by it */
	return fd >= 0 || ends_early ? 0 : fd;
}

int steps_find_link(struct tree *tree, struct node *node)
{
	AUTO_BACKING_FD(root);
	int r = backing_fd_of_root(tree, &root);
	if (r < 0)
		return r;
	char *path = node_volume_path(tree, node);
	if (!path)
		return -ENOMEM;
	r = find_link(tree, root.fd, path + strlen(tree->setup.config->subdirectory) + 1);
	free(path);
	return r;
}
