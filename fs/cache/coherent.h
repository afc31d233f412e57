/* What the cache does differently for a coherent file: one whose pages the kernel has only while this host has its
 * token. No refresh or publish touches those pages, as fs/cache/recall.h takes them back.
 *
 * A READ that waits for the token keeps its pages locked. So does a WRITE of part of a page. And the kernel invalidates
 * all pages when it is told of a new size or time:
 *
 *   fault    sends READ, which waits for the token
 *   daemon   needs a stat(2) through the mount before the token can be used, or handed over
 *   stat     gets its reply, sets i_size, and waits for the READ's page
 *
 * So the daemon never waits for such a stat, and has the kernel ignore the attributes in its other replies to itself.
 * So it does for a program's stat while requests wait, as no signal would end that wait for the page.
 */
#pragma once

#include "fs/cache/cache.h"

static inline struct node_coherence *coherence_of(struct node *node)
{
	return &cached_node_of(node)->coherence;
}

static inline bool is_coherent(struct node *node)
{
	return coherence_of(node)->is_on;
}

/* Whether another host may change the file at any moment, so that the kernel must not cache its attributes. */
static inline bool coherent_lacks_token(struct node *node)
{
	return is_coherent(node) && !coherence_of(node)->has_token;
}

/* Just before the reply to a LOOKUP of any node; and to a GETATTR that has found `size`. The second's wait has an end.
 */
void coherent_before_entry(struct cache *cache, fuse_req_t request, struct node *node);
void coherent_before_attributes(struct cache *cache, fuse_req_t request, struct node *node, off_t size);

/* These have the kernel take the backing's size, and return 0 or -errno. Kernel, but their waits for it have an end. */

/* With no token. It gives -EAGAIN if requests wait for the token, which will bring the size. */
int coherent_renew_size(struct cache *cache, struct node *node);
/* The token has come. Waiting changes must be served meanwhile, as the kernel takes no size during one. */
int coherent_settle_size(struct cache *cache, struct node *node);
