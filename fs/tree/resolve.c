#include "fs/tree/resolve.h"

#include "fs/backing/credentials.h"
#include "fs/backing/descriptor.h"
#include "fs/tree/kept.h"
#include "fs/tree/relocate.h"
#include "fs/tree/steps.h"
#include "fs/tree/successor.h"
#include "fs/tree/walk.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum { PATH_ONLY = O_PATH | O_CLOEXEC };

static bool is_lost(int result)
{
	return result == -ENOENT || result == -ESTALE;
}

/* Checks that the descriptor is the node's file, as far as numbers can tell. */
static int verify(struct tree *tree, struct node *node, int fd, struct attributes *ret_attributes)
{
	const struct policy *policy = tree->setup.policy;
	bool has_nothing_to_compare = S_ISDIR(node->type) && !policy->has_identity;
	if (!ret_attributes && has_nothing_to_compare)
		return 0;
	struct attributes cached;
	int r = ret_attributes ? policy->stat(policy, fd, "", ret_attributes) : policy_identify(policy, fd, &cached);
	if (r < 0)
		return r;
	return node_matches(tree, node, ret_attributes ? ret_attributes : &cached) ? 0 : -ESTALE;
}

/* Takes over the descriptor, and returns it or -errno. */
static int verified(struct tree *tree, struct node *node, int fd, struct attributes *ret_attributes)
{
	int r = fd < 0 ? fd : verify(tree, node, fd, ret_attributes);
	if (r < 0 && fd >= 0)
		close(fd);
	return r < 0 ? r : fd;
}

/* If the kernel has been checking an old mode or owner of this node, it is told to ask again. */
static bool kernel_knows_access(struct tree *tree, struct node *node, const struct stat *now)
{
	struct stat known;
	node_recall(tree, node, &known);
	if (known.st_mode == now->st_mode && known.st_uid == now->st_uid && known.st_gid == now->st_gid)
		return true;
	tree->setup.discovered(tree->setup.context, node, DISCOVERED_NEW_ACCESS);
	return false;
}

/* The kernel has let the request pass, so a caller who needs the file's group for it is in that group. One who does not
 * gains nothing by it, unless it would keep a set-group-id bit on a program. */
static int credit_group(struct tree *tree, fuse_req_t request, struct node *node, int fd, const struct stat *now)
{
	if (!kernel_knows_access(tree, node, now))
		return -ESTALE;
	mode_t for_group = (now->st_mode & S_IRWXG) >> 3, for_others = now->st_mode & S_IRWXO;
	bool group_has_more = for_group & ~for_others;
	bool is_set_group_id = (now->st_mode & S_ISGID) && !S_ISDIR(now->st_mode);
	if (!group_has_more || is_set_group_id)
		return 0;
	bool is_owner = fuse_req_ctx(request)->uid == now->st_uid; /* for whom the kernel reads no ACL */
	if (!is_owner && !tree->setup.kernel_knows_acl(node, fd)) {
		tree->setup.discovered(tree->setup.context, node, DISCOVERED_NEW_ACCESS);
		return -ESTALE;
	}
	return caller_credit_group(request, now->st_gid);
}

int resolve_credit_group(struct tree *tree, fuse_req_t request, struct node *node, int fd)
{
	if (!caller_hides_groups(request))
		return 0;
	struct attributes now;
	int r = tree->setup.policy->stat(tree->setup.policy, fd, "", &now);
	if (r == 0)
		r = credit_group(tree, request, node, fd, &now.stat);
	return r == -ENOMEM ? r : 0;
}

/* With no identity, the daemon cannot find a file for the caller: it could be a successor, below a directory that is
 * closed to them. So the caller walks the whole path, and is credited with no group on the way. */
static int open_on_loan(struct tree *tree, fuse_req_t request, struct node *node, int root_fd, int flags)
{
	char *path;
	int r = node_backing_path(tree, node, &path);
	if (r < 0)
		return r;
	int found = descriptor_find_on_loan(request, root_fd, path);
	free(path);
	if (found < 0)
		return found;
	struct attributes now;
	r = verify(tree, node, found, &now);
	if (r == 0 && (flags & O_PATH))
		return found;
	if (r == 0 && caller_hides_groups(request))
		r = credit_group(tree, request, node, found, &now.stat);
	int fd = r < 0 ? r : descriptor_open(request, found, "", flags & ~RESOLVE_AS_KNOWN, 0);
	close(found);
	return fd;
}

static int open_whole_path(struct tree *tree, fuse_req_t request, struct node *node, int root_fd, int flags)
{
	char *path;
	int r = node_backing_path(tree, node, &path);
	if (r < 0)
		return r == -ESTALE ? -ENOENT : r;
	int fd = descriptor_open_path(request, root_fd, path, flags & ~RESOLVE_AS_KNOWN);
	free(path);
	return fd;
}

static int open_latest_name(struct tree *tree, fuse_req_t request, const struct walk *walk, int flags,
			    struct attributes *ret_attributes)
{
	struct node *node = walk->node;
	AUTO_BACKING_FD(root);
	int r = backing_fd_of_root(tree, &root);
	if (r < 0)
		return r;
	if (S_ISDIR(node->type))
		flags |= O_DIRECTORY;
	AUTO_TURN(turn);
	successor_take_turn(tree, &turn, node, TURN_BY_NAME);
	int fd;
	if (tree->setup.policy->recall && node != tree->root)
		fd = steps_open(tree, request, walk, root.fd, flags, ret_attributes);
	else
		fd = verified(tree, node, open_whole_path(tree, request, node, root.fd, flags), ret_attributes);
	if (fd == -EACCES && !tree->setup.policy->has_identity && caller_relies_on_loans(request))
		fd = verified(tree, node, open_on_loan(tree, request, node, root.fd, flags), ret_attributes);
	bool is_other_type = fd == -ELOOP || fd == -ENOTDIR || fd == -EISDIR || fd == -ENXIO;
	return is_other_type ? -ESTALE : fd;
}

/* The same, with an answer that no rename on this mount has spoilt. */
static int open_past_renames(struct tree *tree, fuse_req_t request, struct node *node, int flags,
			     struct attributes *ret_attributes)
{
	struct walk walk = walk_begin(tree, node, NULL);
	int fd;
	for (;;) {
		fd = open_latest_name(tree, request, &walk, flags, ret_attributes);
		bool is_proven = fd >= 0 && tree->setup.policy->has_identity;
		if (is_proven || !walk_must_repeat(tree, &walk))
			break;
		if (fd >= 0)
			close(fd);
	}
	walk_end(tree, &walk);
	return fd;
}

static int open_confirmed(struct tree *tree, fuse_req_t request, struct node *node, int flags,
			  struct attributes *ret_attributes)
{
	int fd = open_past_renames(tree, request, node, flags, ret_attributes);
	if (fd >= 0 && ret_attributes && !successor_confirm(tree, node, ret_attributes)) {
		close(fd);
		return -ESTALE;
	}
	return fd;
}

static int open_by_name(struct tree *tree, fuse_req_t request, struct node *node, int flags,
			struct attributes *ret_attributes)
{
	int fd = open_confirmed(tree, request, node, flags, ret_attributes);
	while (is_lost(fd) && node_try_next_name(tree, node)) {
		/* The kernel may have come by the name that failed, so only a descriptor that opens nothing may use
		 * another. */
		if (!(flags & O_PATH))
			break;
		fd = open_confirmed(tree, request, node, flags, ret_attributes);
	}
	if (fd == -ENOENT && !tree->setup.policy->has_identity && !S_ISDIR(node->type))
		node_retire(tree, node); /* or the next file of that name would pass for it */
	return fd;
}

static int check_access_is_current(struct tree *tree, struct node *directory)
{
	struct attributes now;
	int fd = open_by_name(tree, NULL, directory, PATH_ONLY, &now);
	if (fd < 0)
		return fd;
	close(fd);
	if (kernel_knows_access(tree, directory, &now.stat))
		return 0;
	node_present(tree, directory, &now.stat);
	return -ESTALE;
}

static int check_ancestors(struct tree *tree, struct node *node)
{
	struct node *directory = node_parent(tree, node);
	while (directory) {
		int r = check_access_is_current(tree, directory);
		struct node *above = r == 0 ? node_parent(tree, directory) : NULL;
		node_unref(tree, directory);
		if (r < 0)
			return r;
		directory = above;
	}
	return 0;
}

/* A working directory or a descriptor can lie below a directory that its user may not search. The kernel has checked
 * the way that the caller really came by, so the daemon finds the file, and the caller opens it. */
static int open_past_ancestors(struct tree *tree, fuse_req_t request, struct node *node, int flags,
			       struct attributes *ret_attributes)
{
	int r = check_ancestors(tree, node);
	if (r < 0)
		return r;
	struct attributes unwanted;
	struct attributes *attributes = ret_attributes ? ret_attributes : &unwanted;
	int found = open_by_name(tree, NULL, node, PATH_ONLY, attributes);
	if (found < 0 || (flags & O_PATH))
		return found;
	r = caller_hides_groups(request) ? credit_group(tree, request, node, found, &attributes->stat) : 0;
	int fd = r < 0 ? r : descriptor_open(request, found, "", flags & ~RESOLVE_AS_KNOWN, 0);
	close(found);
	return fd;
}

static int open_as_caller(struct tree *tree, fuse_req_t request, struct node *node, int flags,
			  struct attributes *ret_attributes)
{
	int fd = open_by_name(tree, request, node, flags, ret_attributes);
	if (fd == -EACCES && caller_is_foreign(request) && tree->setup.policy->has_identity)
		return open_past_ancestors(tree, request, node, flags, ret_attributes);
	return fd;
}

int resolve_open(struct tree *tree, fuse_req_t request, struct node *node, int flags, struct attributes *ret_attributes)
{
	assert(!(flags & (O_CREAT | O_TRUNC))); /* a path may be tried that turns out to be another file's */
	int fd = open_as_caller(tree, request, node, flags, ret_attributes);
	if (!is_lost(fd) || !request)
		return fd;
	enum relocation relocation = relocate(tree, node);
	if (relocation == RELOCATION_FAILED)
		return fd;
	if (relocation == RELOCATION_DONE)
		return open_as_caller(tree, request, node, flags, ret_attributes);
	/* The kernel must be told ESTALE. It then walks its path again, and comes back to this node only from a working
	 * directory or a descriptor. A GETATTR of a file passes that on only for a name that leads nowhere. */
	return S_ISDIR(node->type) ? -ESTALE : -ENOENT;
}

/* The backing may know an open file's attributes only by its name, or no longer at all. */
static int stat_open_file(struct tree *tree, struct handle *handle, struct attributes *ret_attributes)
{
	const struct policy *policy = tree->setup.policy;
	if (policy->has_identity) {
		int r = policy->stat(policy, handle->fd, "", ret_attributes);
		if (!is_lost(r))
			return r;
	}
	node_recall(tree, handle->node, &ret_attributes->stat);
	ret_attributes->stat.st_nlink = 0;
	if (policy->has_identity)
		return 0;
	struct attributes held;
	int r = successor_stat(tree, handle, &held);
	if (r == 0) {
		ret_attributes->stat.st_size = held.stat.st_size;
		ret_attributes->stat.st_blocks = held.stat.st_blocks;
	}
	return is_lost(r) ? 0 : r;
}

/* Another user's open file would spare the caller the backing's check of the path. */
static bool prefers_handle(struct tree *tree, fuse_req_t request, const struct handle *handle)
{
	if (!handle || !tree->setup.policy->has_identity)
		return false;
	return !caller_is_foreign(request) || fuse_req_ctx(request)->uid == handle->uid;
}

/* An open has shown that the name was this file's, and a name may be as old as attr_timeout. So the descriptor alone
 * is asked, in place of the name and then the descriptor. */
static bool stat_lately_opened(struct tree *tree, struct handle *handle, struct attributes *ret_attributes)
{
	if (!handle || !tree->setup.policy->shares_inodes || !S_ISREG(handle->node->type))
		return false;
	if (!trust_holds(tree, handle->trust) || !node_has_name(tree, handle->node))
		return false;
	return successor_stat(tree, handle, ret_attributes) == 0;
}

typedef int opener(struct tree *tree, fuse_req_t request, struct node *node, int flags,
		   struct attributes *ret_attributes);

static int find_node(struct tree *tree, fuse_req_t request, struct node *node, opener *open_node, int flags,
		     struct backing_fd *ret_file, struct attributes *ret_attributes)
{
	const struct policy *policy = tree->setup.policy;
	if (node == tree->root) {
		int r = backing_fd_of_root(tree, ret_file);
		return r == 0 && ret_attributes ? policy->stat(policy, ret_file->fd, "", ret_attributes) : r;
	}
	struct handle *handle = handle_latest(tree, node);
	if (ret_attributes && stat_lately_opened(tree, handle, ret_attributes)) {
		*ret_file = (struct backing_fd){ .fd = handle->fd, .tree = tree, .handle = handle };
		return 0;
	}
	if (!prefers_handle(tree, request, handle)) {
		/* An open file would stand in, and the kernel would never hear that the node has moved. */
		opener *open_name = handle ? open_as_caller : open_node;
		int fd = open_name(tree, request, node, flags, ret_attributes);
		bool name_is_useless = is_lost(fd) || (fd == -EACCES && !policy->has_identity);
		/* The backing may know an open directory only by its name too, which is now another's. */
		bool handle_may_stray = is_lost(fd) && S_ISDIR(node->type) && !policy->has_identity;
		if (!handle || !name_is_useless || handle_may_stray) {
			handle_unref(tree, handle);
			*ret_file = fd < 0 ? BACKING_FD_NONE : (struct backing_fd){ .fd = fd, .owned = true };
			return fd < 0 ? fd : 0;
		}
	}
	*ret_file = (struct backing_fd){ .fd = handle->fd, .tree = tree, .handle = handle };
	return ret_attributes ? stat_open_file(tree, handle, ret_attributes) : 0;
}

int resolve_node(struct tree *tree, fuse_req_t request, struct node *node, struct backing_fd *ret_file,
		 struct attributes *ret_attributes)
{
	return find_node(tree, request, node, resolve_open, PATH_ONLY, ret_file, ret_attributes);
}

int resolve_node_in_place(struct tree *tree, fuse_req_t request, struct node *node, struct backing_fd *ret_file)
{
	return find_node(tree, request, node, open_as_caller, PATH_ONLY, ret_file, NULL);
}

int resolve_node_as_known(struct tree *tree, fuse_req_t request, struct node *node, bool relocates,
			  struct backing_fd *ret_file)
{
	opener *open_node = relocates ? resolve_open : open_as_caller;
	return find_node(tree, request, node, open_node, PATH_ONLY | RESOLVE_AS_KNOWN, ret_file, NULL);
}

struct backing_fd backing_fd_of_handle(struct tree *tree, struct handle *handle)
{
	handle_ref(handle);
	return (struct backing_fd){ .fd = handle->fd, .tree = tree, .handle = handle };
}

int backing_fd_of_root(struct tree *tree, struct backing_fd *ret_file)
{
	struct root_directory *root = backing_root_get(tree->setup.config->root);
	*ret_file = root ? (struct backing_fd){ .fd = root->fd, .root = root } : BACKING_FD_NONE;
	return root ? 0 : -ENOTCONN;
}

void backing_fd_done(struct backing_fd *file)
{
	if (file->owned)
		close(file->fd);
	if (file->handle)
		handle_unref(file->tree, file->handle);
	root_directory_unref(file->root);
	*file = BACKING_FD_NONE;
}
