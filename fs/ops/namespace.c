/* The requests that make and remove names. */
#include "fs/ops/namespace.h"

#include "fs/backing/credentials.h"
#include "fs/backing/descriptor.h"
#include "fs/cache/kernel.h"
#include "fs/cache/notices.h"
#include "fs/ops/change.h"
#include "fs/ops/dirsync.h"
#include "fs/ops/entry.h"
#include "fs/ops/operations.h"
#include "support/clock.h"

#include <fcntl.h>
#include <unistd.h>

enum { RELEASE_MS = 100 };

struct creation {
	mode_t mode; /* with the type; 0 for a hard link */
	dev_t device;
	const char *target;  /* of a symbolic link */
	struct node *source; /* of a hard link */
};

/* fs.protected_hardlinks asks for the right to the source. */
static void borrow_to_link(int directory_fd, int source_fd)
{
	if (!caller_may_borrow_for(source_fd, ""))
		return;
	caller_borrow(LOAN_OWNER);
	caller_borrow_for(directory_fd, "", LOAN_MODES);
}

static int create_once(fuse_req_t request, int directory_fd, const char *name, const struct creation *what,
		       int source_fd)
{
	int r = change_begin(request, NULL);
	if (r < 0)
		return r;
	if (what->source)
		borrow_to_link(directory_fd, source_fd);
	else
		caller_borrow_for(directory_fd, "", LOAN_ALL);
	if (what->source)
		r = linkat(AT_FDCWD, descriptor_path(source_fd).text, directory_fd, name, AT_SYMLINK_FOLLOW);
	else if (what->target)
		r = symlinkat(what->target, directory_fd, name);
	else if (S_ISDIR(what->mode))
		r = mkdirat(directory_fd, name, caller_creation_mode(request, what->mode));
	else
		r = mknodat(directory_fd, name, caller_creation_mode(request, what->mode), what->device);
	change_end(request);
	return or_errno(r);
}

static int create_and_record(fuse_req_t request, struct finding *finding, const struct creation *what,
			     struct fuse_entry_param *ret_entry)
{
	bool is_bind = S_ISSOCK(what->mode); /* the one call that the kernel does not start again after ESTALE */
	int r = is_bind ? 0 : detour_offer(request, finding->parent);
	if (r < 0)
		return r;
	AUTO_BACKING_FD(source);
	r = what->source ? request_resolve(request, what->source, &source) : 0;
	if (r < 0)
		return r;
	AUTO_BACKING_FD(directory);
	r = entry_resolve_parent(request, finding->parent, finding->name, &directory);
	if (r < 0)
		return r;

	unsigned tries = 0;
	do {
		r = create_once(request, directory.fd, finding->name, what, source.fd);
		r = entry_explain_refusal(request, directory.fd, finding->name, r, &tries);
	} while (r == -EAGAIN && tries > 0);
	if (r < 0)
		return r;
	r = dirsync_after_change(request, directory.fd);
	if (r < 0)
		return r;
	return entry_record_made(request, directory.fd, finding, ret_entry);
}

/* With a node for each name, neither the kernel nor other hosts know that the source has gained a link. */
static void note_new_link(struct filesystem *filesystem, struct node *source)
{
	kernel_drop_attributes(&filesystem->cache, source);
	notices_distrust(&filesystem->cache, source);
	locks_note_changed_file(filesystem->locks, source);
}

static void create(fuse_req_t request, fuse_ino_t parent, const char *name, const struct creation *what)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct finding finding = entry_begin_creation(filesystem, request_node(request, parent), name);
	finding.link_source = what->source;
	struct fuse_entry_param entry;
	int r = create_and_record(request, &finding, what, &entry);
	if (r < 0) {
		reply_status(request, r);
		return;
	}
	if (what->source && entry.ino != node_id(&filesystem->tree, what->source))
		note_new_link(filesystem, what->source);
	entry_reply(request, &entry);
}

static void on_mknod(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode, dev_t device)
{
	create(request, parent, name, &(struct creation){ .mode = mode, .device = device });
}

static void on_mkdir(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode)
{
	create(request, parent, name, &(struct creation){ .mode = S_IFDIR | mode });
}

static void on_symlink(fuse_req_t request, const char *target, fuse_ino_t parent, const char *name)
{
	create(request, parent, name, &(struct creation){ .target = target });
}

static void on_link(fuse_req_t request, fuse_ino_t ino, fuse_ino_t parent, const char *name)
{
	create(request, parent, name, &(struct creation){ .source = request_node(request, ino) });
}

/* sshfs in its turn hears of a close late. With libfuse 3.14, a file that it hides just then stays for good:
 *
 *   UNLINK    finds the file open, and begins to rename it to .fuse_hidden
 *   RELEASE   finds it not hidden, and so leaves it
 *
 * A round trip to the server lets the RELEASE get there first. */
static void let_backing_close(struct tree *tree, struct node *node)
{
	if (!tree->setup.policy->shares_inodes || clock_now_ms() - node->closed_ms > RELEASE_MS)
		return;
	AUTO_BACKING_FD(file);
	struct attributes unwanted;
	(void)resolve_node(tree, NULL, node, &file, &unwanted); /* the removal meets any error */
}

bool namespace_prepare_removal(struct filesystem *filesystem, struct node *parent, const char *name)
{
	struct tree *tree = &filesystem->tree;
	struct node *node = node_child(tree, parent, name);
	if (!node)
		return false;
	if (filesystem->policy.is_remote && S_ISREG(node->type)) {
		handles_await_closing(tree, node);
		let_backing_close(tree, node);
	}
	struct stat known;
	node_recall(tree, node, &known);
	bool is_last = S_ISDIR(node->type) || known.st_nlink <= 1;
	node_unref(tree, node);
	return is_last;
}

static int remove_name(fuse_req_t request, struct node *parent, const char *name, int flags)
{
	struct filesystem *filesystem = filesystem_of(request);
	int r = detour_offer(request, parent);
	if (r < 0)
		return r;
	AUTO_BACKING_FD(directory);
	r = entry_resolve_parent(request, parent, name, &directory);
	if (r < 0)
		return r;
	bool is_last = namespace_prepare_removal(filesystem, parent, name);

	r = change_begin(request, NULL);
	if (r < 0)
		return r;
	caller_borrow_for(directory.fd, "", LOAN_MODES);
	caller_borrow_for(directory.fd, name, LOAN_OWNER); /* for a sticky directory */
	r = or_errno(unlinkat(directory.fd, name, flags));
	change_end(request);
	if (r < 0)
		return r;
	node_unlink(&filesystem->tree, parent, name, is_last);
	locks_note_lost_name(filesystem->locks, parent, name, false);
	return dirsync_after_change(request, directory.fd);
}

static void on_unlink(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	reply_status(request, remove_name(request, request_node(request, parent), name, 0));
}

static void on_rmdir(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	reply_status(request, remove_name(request, request_node(request, parent), name, AT_REMOVEDIR));
}

void namespace_operations(struct fuse_lowlevel_ops *operations)
{
	operations->mknod = on_mknod;
	operations->mkdir = on_mkdir;
	operations->symlink = on_symlink;
	operations->link = on_link;
	operations->unlink = on_unlink;
	operations->rmdir = on_rmdir;
}
