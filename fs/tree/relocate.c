#include "fs/tree/relocate.h"

#include "fs/backing/credentials.h"
#include "fs/backing/descriptor.h"
#include "fs/backing/file_handle.h"
#include "fs/tree/resolve.h"
#include "fs/tree/walk.h"
#include "support/path.h"
#include "support/syscall.h"

#include <unistd.h>

enum { DIRECTORY_ONLY = O_PATH | O_DIRECTORY | O_CLOEXEC };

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

/* Records what a name leads to. Returns its descriptor and a reference to its node, or -errno. */
static int look_up(struct tree *tree, struct node *parent, int parent_fd, const char *name, struct node **ret_node)
{
	struct walk walk = walk_begin(tree, parent, name);
	struct finding finding = { .parent = parent, .name = name, .bindings = tree->bindings, .walk = &walk };
	int fd = descriptor_open(NULL, parent_fd, name, DIRECTORY_ONLY, 0);
	int r = fd < 0 ? fd : policy_identify(tree->setup.policy, fd, &finding.attributes);
	bool known;
	if (r == 0)
		r = node_link(tree, &finding, ret_node, &known);
	walk_end(tree, &walk);
	if (r < 0 && fd >= 0)
		close(fd);
	return r < 0 ? r : fd;
}

/* Records each name of a path, which it overwrites. Returns whether they led to `wanted`. */
static bool look_up_path(struct tree *tree, int root_fd, char *path, const struct node *wanted)
{
	struct node *node = tree->root;
	node_ref(tree, node);
	int fd = root_fd;
	strsep(&path, "/");
	while (path && fd >= 0) {
		struct node *child = NULL;
		int child_fd = look_up(tree, node, fd, strsep(&path, "/"), &child);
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
	return arrived;
}

static bool has_path(struct tree *tree, struct node *node, const char *path)
{
	char *known;
	bool same = node_backing_path(tree, node, &known) == 0 && strcmp(known, path) == 0;
	free(known);
	return same;
}

static bool relocate_directory(struct tree *tree, struct node *directory)
{
	struct file_handle *handle = directory->file_handle;
	AUTO_BACKING_FD(root);
	char path[PATH_MAX];
	if (!handle || backing_fd_of_root(tree, &root) < 0 || locate(root.fd, handle, path) < 0)
		return false;
	return !has_path(tree, directory, path) && look_up_path(tree, root.fd, path, directory);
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

bool relocate(struct tree *tree, struct node *node)
{
	if (S_ISDIR(node->type))
		return relocate_directory(tree, node);
	struct node *parent = node_has_name(tree, node) ? node_parent(tree, node) : NULL;
	bool moved = parent && relocate_directory(tree, parent);
	node_unref(tree, parent);
	return moved;
}
