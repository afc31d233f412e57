#include "fs/ops/lookup.h"

#include "core/fold.h"
#include "fs/backing/credentials.h"
#include "fs/backing/descriptor.h"
#include "fs/cache/access.h"
#include "fs/cache/alias.h"
#include "fs/cache/blocks.h"
#include "fs/cache/dentries.h"
#include "fs/cache/gather.h"
#include "fs/cache/kernel.h"
#include "fs/ops/operations.h"
#include "fs/tree/kept.h"
#include "fs/tree/opening.h"
#include "fs/tree/relocate.h"
#include "fs/tree/successor.h"
#include "fs/tree/walk.h"
#include "support/backing.h"
#include "support/marker.h"

#include <unistd.h>

enum { CREATION_TRIES = 32 };

bool entry_is_hidden(struct filesystem *filesystem, struct node *parent, const char *name)
{
	bool in_volume_root = parent == filesystem->tree.root && !*filesystem->config->subdirectory;
	if (!in_volume_root || name[0] != '.')
		return false;
	char marker[] = MARKER_NAME, start[4 * sizeof marker] = ""; /* a character may fold from four bytes to one */
	memcpy(start, name, strnlen(name, sizeof start - 1));
	if (filesystem->config->backing->ignores_case) {
		fold_text(marker);
		fold_text(start);
	}
	size_t length = strlen(marker);
	return strncmp(start, marker, length) == 0 && (start[length] == '\0' || start[length] == '.');
}

struct finding entry_begin(struct filesystem *filesystem, struct node *parent, const char *name)
{
	return (struct finding){
		.parent = parent,
		.name = name,
		.generation = filesystem->cache.generation,
		.bindings = filesystem->tree.bindings,
		.trust = trust_begin(&filesystem->tree),
	};
}

struct finding entry_begin_creation(struct filesystem *filesystem, struct node *parent, const char *name)
{
	struct finding finding = entry_begin(filesystem, parent, name);
	finding.bindings = UINT64_MAX;
	return finding;
}

/* If the node that the name would get has been replaced, it is retired, and a new one is made. */
static void retire_if_replaced(struct filesystem *filesystem, struct finding *finding)
{
	if (!filesystem->policy.was_replaced)
		return;
	struct node *node = node_find(&filesystem->tree, finding);
	if (node)
		(void)successor_confirm(&filesystem->tree, node, &finding->attributes);
	node_unref(&filesystem->tree, node);
}

/* A server may keep root out of a directory that it lets the caller into. */
static bool can_be_revoked(fuse_req_t request, const struct finding *finding)
{
	struct filesystem *filesystem = filesystem_of(request);
	bool may_squash_root = filesystem->policy.is_remote && !filesystem->policy.asks_by_path;
	if (!dentries_are_rechecked(&filesystem->cache) || !may_squash_root || !caller_is_foreign(request))
		return true;
	return node_is_open_to_all(&filesystem->tree, finding->parent);
}

int entry_record(fuse_req_t request, struct finding *finding, struct fuse_entry_param *ret_entry)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct tree *tree = &filesystem->tree;
	retire_if_replaced(filesystem, finding);
	struct node *node;
	bool known;
	int r = node_link(tree, finding, &node, &known);
	if (r < 0)
		return r;
	*ret_entry = (struct fuse_entry_param){ .ino = node_id(tree, node), .attr = finding->attributes.stat };
	node_present(tree, node, &ret_entry->attr);
	access_remember(&filesystem->cache, node, finding->trust, &ret_entry->attr);
	if (successor_size_may_mislead(tree, node, ret_entry->attr.st_size))
		kernel_drop_attributes(&filesystem->cache, node);
	if (blocks_present(node, &ret_entry->attr))
		ret_entry->attr_timeout = dentries_allow_attributes(&filesystem->cache, node, finding->generation);

	/* An open does not say by which name it came, so it could not notice that one of several is out of date. */
	bool has_several_names = !S_ISDIR(node->type) && ret_entry->attr.st_nlink > 1;
	if (has_several_names || !can_be_revoked(request, finding))
		return 0;
	bool is_lookup = finding->walk;
	if (is_lookup && !opening_note_lookup(tree, request, node, finding->trust))
		return 0;
	opening_note_cached(node);
	bool may_be_revalidation = known && is_lookup;
	pid_t revalidator = may_be_revalidation ? fuse_req_ctx(request)->pid : NO_REVALIDATOR;
	ret_entry->entry_timeout = dentries_allow_name(&filesystem->cache, finding, node, revalidator);
	return 0;
}

void entry_reply(fuse_req_t request, const struct fuse_entry_param *entry)
{
	struct tree *tree = &filesystem_of(request)->tree;
	if (fuse_reply_entry(request, entry) != 0 && entry->ino)
		node_unref(tree, node_of(tree, entry->ino));
}

int entry_resolve_parent(fuse_req_t request, struct node *parent, const char *name, struct backing_fd *ret_directory)
{
	if (entry_is_hidden(filesystem_of(request), parent, name))
		return -EPERM;
	return request_resolve(request, parent, ret_directory);
}

/* `ret_fd` may be NULL. Otherwise it gets an O_PATH descriptor if the backing needed one, or -1. */
static int stat_as_caller(fuse_req_t request, int directory_fd, const char *name, struct attributes *ret_attributes,
			  int *ret_fd)
{
	const struct policy *policy = &filesystem_of(request)->policy;
	int r = caller_assume(request);
	if (r < 0)
		return r;
	caller_borrow_for(directory_fd, "", LOAN_SEARCH);
	if (ret_fd && policy->recall)
		r = *ret_fd = policy_find(policy, directory_fd, name, ret_attributes);
	else
		r = policy_look_up(policy, directory_fd, name, ret_attributes);
	caller_resume();
	return r < 0 ? r : 0;
}

/* Once a finding is recorded. `fd` is the file's own, or negative. */
static void prepare_for_use(fuse_req_t request, const struct finding *finding, struct node *node, int directory_fd,
			    int fd)
{
	struct tree *tree = &filesystem_of(request)->tree;
	if (fd >= 0 && S_ISDIR(node->type) && !finding->attributes.is_automount)
		kept_add(tree, request, node, fd, finding->trust, finding->walk);
	relocate_prepare(tree, request, node, directory_fd, finding->name);
}

static void close_if_open(const int *fd)
{
	if (*fd >= 0)
		close(*fd);
}

int entry_record_made(fuse_req_t request, int directory_fd, struct finding *finding, struct fuse_entry_param *ret_entry)
{
	const struct policy *policy = &filesystem_of(request)->policy;
	int r = caller_assume(request);
	if (r < 0)
		return r;
	caller_borrow_for(directory_fd, "", LOAN_SEARCH);
	__attribute__((cleanup(close_if_open))) int fd = -1;
	if (policy->recall)
		r = fd = policy_find_made(policy, directory_fd, finding->name, &finding->attributes);
	else
		r = policy->stat(policy, directory_fd, finding->name, &finding->attributes);
	caller_resume();
	if (r < 0)
		return r;
	r = entry_record(request, finding, ret_entry);
	if (r == 0)
		prepare_for_use(request, finding, request_node(request, ret_entry->ino), directory_fd, fd);
	return r;
}

int entry_prepare_retry(fuse_req_t request, struct node *parent, int directory_fd, const char *name)
{
	struct filesystem *filesystem = filesystem_of(request);
	if (!filesystem->policy.recall)
		return 0;
	struct attributes attributes;
	int r = filesystem->policy.stat(&filesystem->policy, directory_fd, "", &attributes);
	if (r == -ENOENT || r == -ESTALE) {
		kept_drop(&filesystem->tree, parent);
		return -ESTALE;
	}
	(void)stat_as_caller(request, directory_fd, name, &attributes, NULL); /* it renews the backing's cached name */
	return 0;
}

int entry_explain_refusal(fuse_req_t request, int directory_fd, const char *name, int error, unsigned *tries)
{
	if (error != -EPERM || !filesystem_of(request)->policy.hides_eexist)
		return error;
	struct attributes attributes;
	if (stat_as_caller(request, directory_fd, name, &attributes, NULL) == 0)
		return -EEXIST;
	++*tries;
	return *tries < CREATION_TRIES ? -EAGAIN : error;
}

/* A name that another host has created must be found at once, so the kernel may not remember that one is missing.
 * The exception is FILE-SUFFIX beside a FILE that is locked here: a database looks for its journal at every lock. */
static bool is_companion_of_locked_file(struct tree *tree, const struct finding *finding)
{
	const char *dash = strrchr(finding->name, '-');
	if (!dash || (strcmp(dash, "-journal") != 0 && strcmp(dash, "-wal") != 0))
		return false;
	char *stem = strndup(finding->name, dash - finding->name);
	if (!stem)
		return false;
	struct node *file = node_child(tree, finding->parent, stem);
	bool locked = file && node_locks_of(file)->has_key;
	node_unref(tree, file);
	free(stem);
	return locked;
}

static int record_missing(struct filesystem *filesystem, const struct finding *finding,
			  struct fuse_entry_param *ret_entry)
{
	*ret_entry = (struct fuse_entry_param){ 0 };
	int r = node_missing(&filesystem->tree, finding);
	if (r < 0)
		return r;
	if (is_companion_of_locked_file(&filesystem->tree, finding))
		ret_entry->entry_timeout = dentries_allow_name(&filesystem->cache, finding, NULL, NO_REVALIDATOR);
	return 0;
}

/* This open is the name's latest, so a node whose handles are on another file has lost the name. */
static int identify_opened(struct filesystem *filesystem, const struct finding *finding, struct handle *handle,
			   struct attributes *ret_attributes)
{
	struct tree *tree = &filesystem->tree;
	if (!filesystem->policy.shares_inodes)
		return policy_identify(&filesystem->policy, handle->fd, ret_attributes);
	struct node *node = node_find(tree, finding);
	int r = successor_compare(tree, node, handle, ret_attributes);
	bool was_replaced = node && r == -ESTALE;
	if (was_replaced)
		successor_retire(tree, node);
	node_unref(tree, node);
	return was_replaced ? 0 : r;
}

/* For the second try of an open; see estale_retry.h. Any failure but a missing name is left for the open to meet. */
static int open_ahead(fuse_req_t request, int directory_fd, struct finding *finding, struct turn *turn,
		      struct handle **ret_handle)
{
	struct filesystem *filesystem = filesystem_of(request);
	int flags;
	if (!S_ISREG(finding->attributes.stat.st_mode) || !retry_is_expected(request, finding->name, &flags))
		return 0;
	successor_take_turn_on(&filesystem->tree, turn, finding->parent, finding->name, turn);
	struct handle *handle;
	if (handle_reserve(&filesystem->tree, fuse_req_ctx(request)->uid, &handle) < 0)
		return 0;
	handle->flags = policy_open_flags(&filesystem->policy, flags);
	caller_drop_credit(request); /* it was for the directory */
	handle->fd = descriptor_open(request, directory_fd, finding->name, handle->flags, 0);
	struct attributes opened;
	int r = handle->fd < 0 ? handle->fd : identify_opened(filesystem, finding, handle, &opened);
	if (r == 0 && S_ISREG(opened.stat.st_mode)) {
		finding->attributes = opened;
		*ret_handle = handle;
		return 0;
	}
	handle_unref(&filesystem->tree, handle);
	if (r == -ESTALE)
		return -EAGAIN;
	return r == -ENOENT ? r : 0;
}

/* The size must count the writes that have been gathered, but only the answer tells whose name it is. */
static int stat_with_writes(fuse_req_t request, int directory_fd, struct finding *finding, int *ret_fd)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct node *unsent = gather_file(&filesystem->cache);
	int r = stat_as_caller(request, directory_fd, finding->name, &finding->attributes, ret_fd);
	if (r == 0 && unsent && node_matches(&filesystem->tree, unsent, &finding->attributes)) {
		gather_send_file(&filesystem->cache, unsent);
		r = stat_as_caller(request, directory_fd, finding->name, &finding->attributes, NULL);
		close_if_open(ret_fd);
		*ret_fd = -1;
	}
	node_unref(&filesystem->tree, unsent);
	return r;
}

static int look_up_once(fuse_req_t request, const struct finding *start, int directory_fd,
			struct fuse_entry_param *ret_entry)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct tree *tree = &filesystem->tree;
	struct finding finding = *start;
	finding.bindings = tree->bindings;
	struct handle *handle = NULL;
	AUTO_TURN(turn); /* an open ahead keeps it until its handle is attached */
	successor_take_turn_on(tree, &turn, finding.parent, finding.name, TURN_BY_NAME);
	__attribute__((cleanup(close_if_open))) int fd = -1;
	int r = stat_with_writes(request, directory_fd, &finding, &fd);
	turn_end(&turn);
	if (r == 0)
		r = open_ahead(request, directory_fd, &finding, &turn, &handle);
	if (r == -ENOENT)
		return record_missing(filesystem, &finding, ret_entry);
	if (r < 0)
		return r;
	r = entry_record(request, &finding, ret_entry);
	if (r < 0) {
		handle_unref(tree, handle);
		return r;
	}
	prepare_for_use(request, &finding, node_of(tree, ret_entry->ino), directory_fd, fd);
	if (handle) {
		if (fuse_req_ctx(request)->pid == 0)
			ret_entry->entry_timeout = 0; /* see estale_retry.h */
		handle_attach(tree, handle, node_of(tree, ret_entry->ino));
		retry_keep(request, handle);
	}
	return 0;
}

/* Finding a renamed directory again ends in ESTALE. mkdir(2) and its kin start again after that only if it answers
 * their own request, and not the lookup before. So a name that is missing either way is reported so.
 *
 * Nor does a path walk start again if the lookup was to revalidate a name:
 *
 *   open     passes the directory's old dentry; fuse_dentry_revalidate sends LOOKUP for the name below
 *   daemon   moves the directory's node, and answers ESTALE
 *   open     drops that name alone, looks it up again, and finds it in the renamed directory
 *
 * So a known name gives -EREMCHG, and is repeated. The request that follows on its node gets the ESTALE. */
static int resolve_directory(fuse_req_t request, struct node *parent, const char *name,
			     struct backing_fd *ret_directory)
{
	struct tree *tree = &filesystem_of(request)->tree;
	int r = resolve_node_in_place(tree, request, parent, ret_directory);
	if (r == 0)
		return resolve_credit_group(tree, request, parent, ret_directory->fd);
	if (r != -ENOENT && r != -ESTALE)
		return r;
	if (!parent->file_handle)
		return -ESTALE;
	if (relocate_lacks_name(tree, parent, name))
		return -ENOENT;
	struct node *known = node_child(tree, parent, name);
	bool may_be_revalidation = known != NULL;
	node_unref(tree, known);
	if (may_be_revalidation && relocate_may_mislead(tree, parent))
		return -EREMCHG;
	backing_fd_done(ret_directory);
	return request_resolve(request, parent, ret_directory);
}

/* It is cached for no time, and takes over the reference. */
static int look_up_alias(struct filesystem *filesystem, struct node *node, struct fuse_entry_param *ret_entry)
{
	struct tree *tree = &filesystem->tree;
	gather_send_file(&filesystem->cache, node);
	AUTO_BACKING_FD(file);
	struct attributes attributes;
	int r = resolve_node(tree, NULL, node, &file, &attributes);
	if (r < 0) {
		node_unref(tree, node);
		return r;
	}
	*ret_entry = (struct fuse_entry_param){ .ino = node_id(tree, node), .attr = attributes.stat };
	node_present(tree, node, &ret_entry->attr);
	return 0;
}

/* It is cached for no time. */
static int repeat_known_name(struct tree *tree, struct node *parent, const char *name,
			     struct fuse_entry_param *ret_entry)
{
	struct node *node = node_child(tree, parent, name);
	if (!node)
		return -ESTALE;
	*ret_entry = (struct fuse_entry_param){ .ino = node_id(tree, node) };
	node_recall(tree, node, &ret_entry->attr);
	return 0;
}

/* The finding begins before the directory is found, as a refresh may make that one out of date. */
static int look_up_in_directory(fuse_req_t request, struct node *parent, const char *name,
				struct fuse_entry_param *ret_entry, bool *ret_is_stale)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct finding start = entry_begin(filesystem, parent, name);
	AUTO_BACKING_FD(directory);
	int r = resolve_directory(request, parent, name, &directory);
	if (r == -EREMCHG)
		return repeat_known_name(&filesystem->tree, parent, name, ret_entry);
	if (r < 0)
		return r;

	struct walk walk = walk_begin(&filesystem->tree, parent, name);
	start.walk = &walk;
	for (unsigned tries = 0; tries < CREATION_TRIES; tries++) {
		r = look_up_once(request, &start, directory.fd, ret_entry);
		if (ret_is_stale && (r == -ESTALE || r == -EIO) && kept_drop(&filesystem->tree, parent)) {
			*ret_is_stale = true;
			break;
		}
		if (r != -EAGAIN && r != -ESTALE)
			break;
		(void)walk_must_repeat(&filesystem->tree, &walk); /* it is repeated for another host's change too */
	}
	walk_end(&filesystem->tree, &walk);
	return r == -EAGAIN ? -ESTALE : r;
}

static int look_up(fuse_req_t request, struct node *parent, const char *name, struct fuse_entry_param *ret_entry)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct node *aliased = parent == filesystem->tree.root ? alias_find(&filesystem->cache, name) : NULL;
	if (aliased)
		return look_up_alias(filesystem, aliased, ret_entry);
	if (entry_is_hidden(filesystem, parent, name))
		return -ENOENT;
	int r = detour_wait(request, parent, name);
	if (r < 0)
		return r;
	bool kept_directory_was_stale = false;
	r = look_up_in_directory(request, parent, name, ret_entry, &kept_directory_was_stale);
	return kept_directory_was_stale ? look_up_in_directory(request, parent, name, ret_entry, NULL) : r;
}

/* The kernel takes any error in revalidating a name for "gone", and detaches that directory for everybody: getcwd(3)
 * fails in it, and the mounts below it are removed. So a caller whom the kernel let pass, but the backing refuses, is
 * told what is known already, to be cached for no time. Its next request meets the refusal. */
static int repeat_known_directory(struct filesystem *filesystem, struct node *parent, const char *name,
				  struct fuse_entry_param *ret_entry)
{
	struct tree *tree = &filesystem->tree;
	struct node *node = node_child(tree, parent, name);
	if (!node || !S_ISDIR(node->type)) {
		node_unref(tree, node);
		return -EACCES;
	}
	kernel_drop_attributes(&filesystem->cache, parent);
	*ret_entry = (struct fuse_entry_param){ .ino = node_id(tree, node) };
	node_recall(tree, node, &ret_entry->attr);
	return 0;
}

static void on_lookup(fuse_req_t request, fuse_ino_t ino, const char *name)
{
	struct node *parent = request_node(request, ino);
	struct fuse_entry_param entry;
	int r = look_up(request, parent, name, &entry);
	if (r == -EACCES && filesystem_of(request)->config->allow_other)
		r = repeat_known_directory(filesystem_of(request), parent, name, &entry);
	if (r < 0)
		reply_status(request, r);
	else
		entry_reply(request, &entry);
}

static void on_forget(fuse_req_t request, fuse_ino_t ino, uint64_t lookups)
{
	node_forget(&filesystem_of(request)->tree, request_node(request, ino), lookups);
	fuse_reply_none(request);
}

void lookup_operations(struct fuse_lowlevel_ops *operations)
{
	operations->lookup = on_lookup;
	operations->forget = on_forget;
}
