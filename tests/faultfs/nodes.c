#include "tests/faultfs/nodes.h"

#include "tests/faultfs/spelling.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>
#include <uthash.h>

struct node {
	ino_t inode;
	int fd;
	uint64_t lookups; /* mutex */
	UT_hash_handle hh;
};

static int root_fd;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct node *nodes; /* mutex */

struct link link_to(int fd)
{
	struct link link;
	snprintf(link.text, sizeof link.text, "/proc/self/fd/%d", fd);
	return link;
}

void nodes_init(int root)
{
	root_fd = root;
}

static struct node *node_of(fuse_ino_t id)
{
	return (struct node *)(uintptr_t)id;
}

int node_fd(fuse_ino_t id)
{
	return id == FUSE_ROOT_ID ? root_fd : node_of(id)->fd;
}

/* It takes `fd`. Returns NULL if memory has run out. */
static struct node *count_lookup(ino_t inode, int fd)
{
	struct node *node;
	HASH_FIND(hh, nodes, &inode, sizeof inode, node);
	if (node) {
		close(fd);
		node->lookups++;
		return node;
	}
	node = malloc(sizeof *node);
	if (!node) {
		close(fd);
		return NULL;
	}
	*node = (struct node){ .inode = inode, .fd = fd, .lookups = 1 };
	HASH_ADD(hh, nodes, inode, sizeof inode, node);
	return node;
}

int node_look_up(fuse_ino_t parent, const char *name, struct fuse_entry_param *ret_entry)
{
	*ret_entry = (struct fuse_entry_param){ 0 };
	struct spelling stored = spelling_stored(node_fd(parent), name);
	int fd = openat(node_fd(parent), stored.text, O_PATH | O_NOFOLLOW);
	if (fd < 0)
		return -errno;
	if (fstat(fd, &ret_entry->attr) < 0) {
		int error = errno;
		close(fd);
		return -error;
	}
	/* The kernel skips a rename whose two names lead to one node, so another spelling gets a node of its own. */
	unsigned spelling = 0;
	if (strcmp(stored.text, name) != 0)
		HASH_VALUE(name, strlen(name), spelling);
	pthread_mutex_lock(&mutex);
	ret_entry->ino = (uintptr_t)count_lookup(ret_entry->attr.st_ino ^ (ino_t)spelling << 32, fd);
	pthread_mutex_unlock(&mutex);
	return ret_entry->ino ? 0 : -ENOMEM;
}

void node_forget(fuse_ino_t id, uint64_t lookups)
{
	if (id == FUSE_ROOT_ID)
		return;
	struct node *node = node_of(id);
	pthread_mutex_lock(&mutex);
	node->lookups -= lookups;
	if (node->lookups == 0) {
		HASH_DEL(nodes, node);
		close(node->fd);
		free(node);
	}
	pthread_mutex_unlock(&mutex);
}
