#include "fs/ops/lookup.h"

#include "fs/backing/credentials.h"
#include "fs/ops/filesystem.h"
#include "fs/ops/operations.h"
#include "fs/tree/resolve.h"

enum { CREATION_TRIES = 32 };

bool entry_is_hidden(struct filesystem *filesystem, struct node *parent, const char *name)
{
	size_t length = strlen(MARKER_NAME);
	return parent == filesystem->nodes.root && !*filesystem->config->subdirectory &&
	       strncmp(name, MARKER_NAME, length) == 0 && (name[length] == '\0' || name[length] == '.');
}

struct finding entry_begin(struct filesystem *filesystem, struct node *parent, const char *name)
{
	return (struct finding){
		.parent = parent,
		.name = name,
		.generation = coherence_generation(filesystem),
		.bindings = filesystem->nodes.bindings,
	};
}

int entry_record(struct filesystem *filesystem, const struct finding *finding, pid_t asker,
		 struct fuse_entry_param *ret_entry)
{
	struct node *node = filesystem->recipe.remote ? node_find(filesystem, finding) : NULL;
	if (node)
		(void)reach_confirm(filesystem, node, &finding->attributes); /* if not, a new node is made */
	node_unref(filesystem, node);
	bool known;
	int r = node_link(filesystem, finding, &node, &known);
	if (r < 0)
		return r;
	*ret_entry = (struct fuse_entry_param){ .ino = node_id(filesystem, node), .attr = finding->attributes.stat };
	node_present(filesystem, node, &ret_entry->attr);
	ret_entry->attr_timeout = promise_attributes(filesystem, node, finding->generation);
	/* An open does not say by which name it came, so it could not notice that one of several is out of date. */
	if (S_ISDIR(node->type) || ret_entry->attr.st_nlink <= 1)
		ret_entry->entry_timeout = promise_name(filesystem, finding, node, known ? asker : -1);
	return 0;
}

void entry_reply(fuse_req_t request, const struct fuse_entry_param *entry)
{
	struct filesystem *filesystem = filesystem_of(request);
	if (fuse_reply_entry(request, entry) != 0 && entry->ino)
		node_unref(filesystem, node_of(filesystem, entry->ino));
}

static int stat_as_caller(fuse_req_t request, int directory_fd, const char *name, struct attributes *ret_attributes)
{
	const struct recipe *recipe = &filesystem_of(request)->recipe;
	int r = caller_assume(request);
	if (r == 0)
		r = recipe_refresh_names(recipe, directory_fd);
	if (r == 0)
		r = recipe_stat(recipe, directory_fd, name, ret_attributes);
	caller_resume();
	return r;
}

int entry_explain_refusal(fuse_req_t request, int directory_fd, const char *name, int error, unsigned *tries)
{
	struct attributes attributes;
	if (error != -EPERM || !filesystem_of(request)->recipe.sshfs)
		return error;
	if (stat_as_caller(request, directory_fd, name, &attributes) == 0)
		return -EEXIST;
	return ++*tries < CREATION_TRIES ? -EAGAIN : error;
}

/* A name that another host has created must be found at once, so the kernel may not remember that one is missing.
 * The exception is FILE-SUFFIX beside a FILE that is locked here: a database looks for its journal at every lock. */
static bool is_companion_of_locked_file(struct filesystem *filesystem, const struct finding *finding)
{
	const char *dash = strrchr(finding->name, '-');
	if (!dash || (strcmp(dash, "-journal") != 0 && strcmp(dash, "-wal") != 0))
		return false;
	char *stem = strndup(finding->name, dash - finding->name);
	struct node *file = stem ? node_child(filesystem, finding->parent, stem) : NULL;
	bool locked = file && file->locks.has_key;
	node_unref(filesystem, file);
	free(stem);
	return locked;
}

static int record_missing(struct filesystem *filesystem, const struct finding *finding,
			  struct fuse_entry_param *ret_entry)
{
	*ret_entry = (struct fuse_entry_param){ 0 };
	int r = node_missing(filesystem, finding);
	if (r == 0 && is_companion_of_locked_file(filesystem, finding))
		ret_entry->entry_timeout = promise_name(filesystem, finding, NULL, -1);
	return r;
}

/* For the second try of an open; see retry.h. Any failure but a missing name is left for the open to meet. */
static int open_ahead(fuse_req_t request, int directory_fd, struct finding *finding, struct handle **ret_handle)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct handle *handle;
	struct attributes opened;
	int flags;
	if (!S_ISREG(finding->attributes.stat.st_mode) || !retry_is_expected(request, finding->name, &flags) ||
	    handle_reserve(filesystem, request, &handle) < 0)
		return 0;
	handle->flags = recipe_open_flags(&filesystem->recipe, flags);
	handle->fd = reach_open_at(request, directory_fd, finding->name, handle->flags, 0);
	int r = handle->fd < 0 ? handle->fd : recipe_identify(&filesystem->recipe, handle->fd, &opened);
	if (r == 0 && S_ISREG(opened.stat.st_mode)) {
		finding->attributes = opened;
		*ret_handle = handle;
		return 0;
	}
	handle_unref(filesystem, handle);
	return r == -ENOENT ? r : r == -ESTALE ? -EAGAIN : 0;
}

static int look_up_once(fuse_req_t request, struct node *parent, int directory_fd, const char *name,
			struct fuse_entry_param *ret_entry)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct finding finding = entry_begin(filesystem, parent, name);
	struct handle *handle = NULL;
	int r = stat_as_caller(request, directory_fd, name, &finding.attributes);
	if (r == 0)
		r = open_ahead(request, directory_fd, &finding, &handle);
	if (r == -ENOENT)
		return record_missing(filesystem, &finding, ret_entry);
	if (r == 0)
		r = entry_record(filesystem, &finding, fuse_req_ctx(request)->pid, ret_entry);
	if (r == 0 && handle) {
		handle_attach(filesystem, handle, node_of(filesystem, ret_entry->ino));
		retry_keep(request, handle);
	} else {
		handle_unref(filesystem, handle);
	}
	return r;
}

static void on_lookup(fuse_req_t request, fuse_ino_t ino, const char *name)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct node *parent = node_of(filesystem, ino);
	struct reach directory = { .fd = -1 };
	struct fuse_entry_param entry;
	int r = entry_is_hidden(filesystem, parent, name) ? -ENOENT : reach_for(request, parent, &directory);
	if (r == 0) {
		pthread_rwlock_rdlock(&filesystem->nodes.renaming);
		unsigned tries = 0;
		do
			r = look_up_once(request, parent, directory.fd, name, &entry);
		while ((r == -EAGAIN || r == -ESTALE) && ++tries < CREATION_TRIES);
		pthread_rwlock_unlock(&filesystem->nodes.renaming);
	}
	reach_end(filesystem, &directory);
	if (r < 0)
		reply_status(request, r == -EAGAIN ? -ESTALE : r);
	else
		entry_reply(request, &entry);
}

static void on_forget(fuse_req_t request, fuse_ino_t ino, uint64_t lookups)
{
	struct filesystem *filesystem = filesystem_of(request);
	node_forget(filesystem, node_of(filesystem, ino), lookups);
	fuse_reply_none(request);
}

void lookup_operations(struct fuse_lowlevel_ops *operations)
{
	operations->lookup = on_lookup;
	operations->forget = on_forget;
}
