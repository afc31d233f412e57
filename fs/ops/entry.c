#include "fs/ops/entry.h"

#include "core/fold.h"
#include "fs/backing/credentials.h"
#include "fs/backing/descriptor.h"
#include "fs/cache/access.h"
#include "fs/cache/blocks.h"
#include "fs/cache/coherent.h"
#include "fs/cache/dentries.h"
#include "fs/cache/kernel.h"
#include "fs/tree/kept.h"
#include "fs/tree/opening.h"
#include "fs/tree/relocate.h"
#include "fs/tree/successor.h"
#include "support/backing.h"
#include "support/marker.h"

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
	coherent_before_entry(&filesystem->cache, request, node);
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

int entry_look_up(fuse_req_t request, int directory_fd, const char *name, struct attributes *ret_attributes,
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

void entry_prepare_use(fuse_req_t request, const struct finding *finding, struct node *node, int directory_fd, int fd)
{
	struct tree *tree = &filesystem_of(request)->tree;
	if (fd >= 0 && S_ISDIR(node->type) && !finding->attributes.is_automount)
		kept_add(tree, request, node, fd, finding->trust, finding->walk);
	relocate_prepare(tree, request, node, directory_fd, finding->name);
}

int entry_record_made(fuse_req_t request, int directory_fd, struct finding *finding, struct fuse_entry_param *ret_entry)
{
	const struct policy *policy = &filesystem_of(request)->policy;
	int r = caller_assume(request);
	if (r < 0)
		return r;
	caller_borrow_for(directory_fd, "", LOAN_SEARCH);
	AUTO_DESCRIPTOR(fd);
	if (policy->recall)
		r = fd = policy_find_made(policy, directory_fd, finding->name, &finding->attributes);
	else
		r = policy->stat(policy, directory_fd, finding->name, &finding->attributes);
	caller_resume();
	if (r < 0)
		return r;
	r = entry_record(request, finding, ret_entry);
	if (r == 0)
		entry_prepare_use(request, finding, request_node(request, ret_entry->ino), directory_fd, fd);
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
	(void)entry_look_up(request, directory_fd, name, &attributes, NULL); /* it renews the backing's cached name */
	return 0;
}

int entry_explain_refusal(fuse_req_t request, int directory_fd, const char *name, int error, unsigned *tries)
{
	if (error != -EPERM || !filesystem_of(request)->policy.hides_eexist)
		return error;
	struct attributes attributes;
	if (entry_look_up(request, directory_fd, name, &attributes, NULL) == 0)
		return -EEXIST;
	++*tries;
	return *tries < CREATION_TRIES ? -EAGAIN : error;
}
