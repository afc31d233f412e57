#include "fs/cache/acl.h"

#include "fs/backing/descriptor.h"
#include "fs/cache/kernel.h"

#include <linux/limits.h>
#include <sodium.h>
#include <sys/xattr.h>

static uint64_t hash_of(const void *value, size_t size)
{
	if (size == 0)
		return 0;
	uint64_t hash[crypto_generichash_BYTES_MIN / sizeof(uint64_t)];
	crypto_generichash((unsigned char *)hash, sizeof hash, value, size, NULL, 0);
	return hash[0] | 1;
}

/* Some kernels pass a program's getxattr(2) on, and keep the old ACL for their own checks. */
void acl_note_shown(struct cache *cache, struct node *node, const void *value, size_t size)
{
	atomic_ullong *shown = &cached_node_of(node)->shown_acl;
	uint64_t hash = hash_of(value, size);
	uint64_t before = *shown;
	if (before != 0 && before != hash)
		kernel_drop_attributes(cache, node);
	*shown = hash;
}

bool acl_is_as_shown(struct node *node, int fd)
{
	uint64_t shown = cached_node_of(node)->shown_acl;
	if (shown == 0)
		return true;
	void *value = malloc(XATTR_SIZE_MAX);
	if (!value)
		return false;
	ssize_t size = getxattr(descriptor_path(fd).text, ACCESS_ACL_XATTR, value, XATTR_SIZE_MAX);
	bool is_same = size > 0 && hash_of(value, size) == shown;
	free(value);
	return is_same;
}
