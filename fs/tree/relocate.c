#include "fs/tree/relocate.h"

#include "fs/backing/credentials.h"
#include "fs/backing/descriptor.h"
#include "fs/backing/file_handle.h"
#include "fs/tree/resolve.h"
#include "fs/tree/walk.h"
#include "support/path.h"
#include "support/syscall.h"

#include <unistd.h>

enum { DIRECTORY_ONLY = O_PATH | O_DIRECTORY | O_CLOEXEC, PATH_WALK_US = 20 * 1000 };

/* If the name has changed since the lookup, the handle is another directory's, and merely fails to find this one. */
void relocate_prepare(struct tree *tree, fuse_req_t request, struct node *node, int directory_fd, const char *name)
{
	if (!tree->setup.follows_renames || !S_ISDIR(node->type) || node->file_handle)
		return;
	struct any_file_handle found;
	if (caller_assume(request) < 0)
		return;
	caller_borrow_for(directory_fd, "", LOAN_SEARCH);
	int r = file_handle_read(directory_fd, name, &found);
	caller_resume();
	if (r < 0)
		return;
	size_t size = sizeof(struct file_handle) + file_handle_of(&found)->handle_bytes;
	struct file_handle *copy = malloc(size), *none = NULL;
	if (!copy)
		return;
	memcpy(copy, &found, size);
	if (!atomic_compare_exchange_strong(&node->file_handle, &none, copy))
		free(copy);
}

/* Where the backing has the directory now, as "./DIR/DIR". Returns 0 or -errno. */
static int locate(int root_fd, struct file_handle *handle, char ret_path[PATH_MAX])
{
	char root_path[PATH_MAX], path[PATH_MAX];
	int fd = or_errno(open_by_handle_at(root_fd, handle, DIRECTORY_ONLY));
	if (fd < 0)
		return fd;
	int r = path_of_fd(fd, path);
	close(fd);
	if (r < 0)
		return r;
	r = path_of_fd(root_fd, root_path);
	if (r < 0)
		return r;
	if (!path_is_within(path, root_path))
		return -EXDEV;
	const char *below = path + strlen(root_path);
	return path_join(".", below + (*below == '/'), ret_path);
}

/* Returns as tree_setup.expire_name. */
static int expire_name_of(struct tree *tree, struct node *node)
{
	if (node == tree->root || !node_has_name(tree, node))
		return 0;
	struct node *parent = node_parent(tree, node);
	char *path = node_volume_path(tree, node);
	int r = parent && path ? tree->setup.expire_name(tree->setup.context, parent, strrchr(path, '/') + 1) : -ENOMEM;
	free(path);
	node_unref(tree, parent);
	return r;
}

/* A request names a node, and not the path that led to it. So a node may move only once no dentry leads to it:
 *
 *   host B   mv d old; mkdir d
 *   host A   moves the node of d to old, for a process that works in it
 *   host A   open("d/f") follows the cached dentry, and gets old/f
 *
 * The same goes for the node that loses the name. A path walk that has just passed the dentry is given a moment to
 * make its request, which then fails with ESTALE. Returns 0 or -errno. */
static int expire_old_names(struct tree *tree, const struct finding *finding, bool *was_cached)
{
	struct node *moving = node_find(tree, finding);
	struct node *displaced = node_child(tree, finding->parent, finding->name);
	int of_moving = moving && moving != displaced ? expire_name_of(tree, moving) : 0;
	int of_displaced = displaced && moving != displaced ? expire_name_of(tree, displaced) : 0;
	node_unref(tree, moving);
	node_unref(tree, displaced);
	if (of_moving < 0)
		return of_moving;
	if (of_displaced < 0)
		return of_displaced;
	if (of_moving || of_displaced)
		usleep(PATH_WALK_US);
	if (of_moving)
		*was_cached = true;
	return 0;
}

/* Records what a name leads to. Returns its descriptor and a reference to its node, or -errno. */
static int look_up(struct tree *tree, struct node *parent, int parent_fd, const char *name, struct node **ret_node,
		   bool *was_cached)
{
	struct walk walk = walk_begin(tree, parent, name);
	struct finding finding = { .parent = parent, .name = name, .bindings = tree->bindings, .walk = &walk };
	int fd = descriptor_open(NULL, parent_fd, name, DIRECTORY_ONLY, 0);
	int r = fd < 0 ? fd : policy_identify(tree->setup.policy, fd, &finding.attributes);
	if (r == 0)
		r = expire_old_names(tree, &finding, was_cached);
	bool known;
	if (r == 0)
		r = node_link(tree, &finding, ret_node, &known);
	walk_end(tree, &walk);
	if (r < 0 && fd >= 0)
		close(fd);
	return r < 0 ? r : fd;
}

/* Records each name of a path, which it overwrites. It fails unless they lead to `wanted`. */
static enum relocation look_up_path(struct tree *tree, int root_fd, char *path, const struct node *wanted)
{
	struct node *node = tree->root;
	node_ref(tree, node);
	int fd = root_fd;
	bool was_cached = false;
	strsep(&path, "/");
	while (path && fd >= 0) {
		struct node *child = NULL;
		int child_fd = look_up(tree, node, fd, strsep(&path, "/"), &child, &was_cached);
		if (fd != root_fd)
			close(fd);
		node_unref(tree, node);
		node = child;
		fd = child_fd;
	}
	if (fd >= 0 && fd != root_fd)
		close(fd);
	bool arrived = node == wanted;
	node_unref(tree, node);
	if (!arrived)
		return RELOCATION_FAILED;
	return was_cached ? RELOCATION_WAS_CACHED : RELOCATION_DONE;
}

static bool has_path(struct tree *tree, struct node *node, const char *path)
{
	char *known;
	bool same = node_backing_path(tree, node, &known) == 0 && strcmp(known, path) == 0;
	free(known);
	return same;
}

static enum relocation relocate_directory(struct tree *tree, struct node *directory)
{
	struct file_handle *handle = directory->file_handle;
	AUTO_BACKING_FD(root);
	char path[PATH_MAX];
	if (!handle || backing_fd_of_root(tree, &root) < 0 || locate(root.fd, handle, path) < 0)
		return RELOCATION_FAILED;
	return has_path(tree, directory, path) ? RELOCATION_FAILED : look_up_path(tree, root.fd, path, directory);
}

static bool is_missing(int root_fd, const char *directory, const char *name)
{
	char path[PATH_MAX];
	if (path_join(directory, name, path) < 0)
		return false;
	int fd = descriptor_open_path(NULL, root_fd, path, O_PATH | O_CLOEXEC);
	if (fd >= 0)
		close(fd);
	return fd == -ENOENT;
}

bool relocate_lacks_name(struct tree *tree, struct node *directory, const char *name)
{
	struct file_handle *handle = directory->file_handle;
	AUTO_BACKING_FD(root);
	char path[PATH_MAX], *old_path;
	if (!handle || backing_fd_of_root(tree, &root) < 0 || locate(root.fd, handle, path) < 0)
		return false;
	if (node_backing_path(tree, directory, &old_path) < 0)
		return false;
	/* A removed directory that is still in use has a path too, which ends in " (deleted)" and leads nowhere. */
	bool lacks = !is_missing(root.fd, path, ".") && is_missing(root.fd, path, name) &&
		     is_missing(root.fd, old_path, name);
	free(old_path);
	return lacks;
}

bool relocate_may_mislead(struct tree *tree, struct node *directory)
{
	struct file_handle *handle = directory->file_handle;
	AUTO_BACKING_FD(root);
	char path[PATH_MAX];
	if (!handle || backing_fd_of_root(tree, &root) < 0 || locate(root.fd, handle, path) < 0)
		return false;
	if (is_missing(root.fd, path, "."))
		return false;
	bool was_cached = false;
	node_ref(tree, directory);
	while (directory) {
		if (expire_name_of(tree, directory) != 0)
			was_cached = true;
		struct node *above = node_parent(tree, directory);
		node_unref(tree, directory);
		directory = above;
	}
	return was_cached;
}

enum relocation relocate(struct tree *tree, struct node *node)
{
	if (S_ISDIR(node->type))
		return relocate_directory(tree, node);
	struct node *parent = node_has_name(tree, node) ? node_parent(tree, node) : NULL;
	enum relocation result = parent ? relocate_directory(tree, parent) : RELOCATION_FAILED;
	node_unref(tree, parent);
	return result;
}
