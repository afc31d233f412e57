#include "fs/tree/idle.h"

#include "fs/tree/name.h"

#include <stdlib.h>
#include <string.h>

/* The reference keeps the node's place in the list while the mutex is let go. */
void idle_each_name(struct tree *tree, size_t spared,
		    void (*visit)(void *context, fuse_ino_t directory, const char *name), void *context)
{
	pthread_mutex_lock(&tree->mutex);
	struct node *node = LIST_FIRST(&tree->all);
	for (size_t i = 0; i < spared && LIST_NEXT(node, entry); i++)
		node = LIST_NEXT(node, entry);
	node->references++;
	while (node) {
		const struct name *name = S_ISDIR(node->type) || node->open_files > 0 ? NULL : name_of(node);
		char *text = name ? strdup(name->text) : NULL;
		fuse_ino_t directory = name ? node_id(tree, name->parent) : 0;
		struct node *next = name && !text ? NULL : LIST_NEXT(node, entry);
		if (next)
			next->references++;
		name_release_node(tree, node, 1);
		node = next;

		pthread_mutex_unlock(&tree->mutex);
		if (text)
			visit(context, directory, text);
		free(text);
		pthread_mutex_lock(&tree->mutex);
	}
	pthread_mutex_unlock(&tree->mutex);
}
