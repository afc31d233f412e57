#include "fs/tree/spelling.h"

#include "core/fold.h"
#include "fs/tree/name.h"

#include <errno.h>
#include <limits.h>

/* Moves on past "/NAME". Returns false at the end. A name that is too long comes out empty, which matches nothing. */
static bool take_name(const char **path, char ret_name[NAME_MAX + 1])
{
	if (**path != '/' || !(*path)[1])
		return false;
	const char *start = *path + 1;
	size_t length = strcspn(start, "/");
	*(char *)mempcpy(ret_name, start, length <= NAME_MAX ? length : 0) = '\0';
	*path = start + length;
	return true;
}

/* Replaces directories by their children of that name. It needs the tree's mutex, and takes no references. */
static int descend(struct tree *tree, struct spelled_nodes *level, const char *text)
{
	struct spelled_nodes below = { 0 };
	for (size_t i = 0; i < level->count; i++) {
		for (struct name *name = NULL; (name = name_next_spelling(tree, level->nodes[i], text, name));) {
			if (below.count == LIMIT_SPELLINGS)
				return -E2BIG;
			below.nodes[below.count++] = name->node;
		}
	}
	*level = below;
	return 0;
}

int spelling_find_nodes(struct tree *tree, const char *path, struct spelled_nodes *ret_found)
{
	ret_found->count = 0;
	char text[NAME_MAX + 1], own[NAME_MAX + 1];
	for (const char *subdirectory = tree->setup.config->subdirectory; take_name(&subdirectory, own);) {
		if (!take_name(&path, text))
			return -EXDEV;
		if (!fold_texts_are_alike(text, own))
			return 0;
	}
	if (!take_name(&path, text))
		return -EXDEV;

	struct spelled_nodes level = { .count = 1, .nodes = { tree->root } };
	pthread_mutex_lock(&tree->mutex);
	int r = descend(tree, &level, text);
	while (r == 0 && take_name(&path, text))
		r = descend(tree, &level, text);
	for (size_t i = 0; r == 0 && i < level.count; i++)
		level.nodes[i]->references++;
	pthread_mutex_unlock(&tree->mutex);
	if (r == 0)
		*ret_found = level;
	return r;
}
