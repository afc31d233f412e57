#include "fs/locks/heir.h"

#include "fs/cache/open_files.h"
#include "fs/locks/internal.h"

enum { MOST_STRANGERS = 256 };

/* From the least likely. */
enum kinship { OPENED_ANOTHER, DESCENDS_FROM_ANOTHER, UNRELATED, OPENED_THIS };

struct search {
	ino_t inode;
	struct process_id opener;
	struct process_id strangers[MOST_STRANGERS]; /* those that opened the file's other handles, as waiters have */
	size_t stranger_count;

	struct ancestor best;
	enum kinship best_kinship;
};

bool heir_is_taker(struct locks *locks, struct handle *handle, int32_t pid)
{
	struct process_id taker = { 0 };
	pthread_mutex_lock(&locks->mutex);
	const struct holder *holder = handle_locks_of(handle)->holder;
	const struct locker *locker = holder ? LIST_FIRST(&holder->lockers) : NULL;
	for (; locker && !taker.pid; locker = LIST_NEXT(locker, holder_entry))
		if (locker->process.pid == pid)
			taker = locker->process;
	pthread_mutex_unlock(&locks->mutex);
	return taker.pid && process_may_be_running(taker);
}

static void list_openers(struct tree *tree, struct handle *handle, struct search *search)
{
	struct handle *other;
	pthread_mutex_lock(&tree->handles.mutex);
	LIST_FOREACH(other, &handle->node->handles, node_entry)
		if (other != handle && handle_locks_of(other)->has_opener && search->stranger_count < MOST_STRANGERS)
			search->strangers[search->stranger_count++] = handle_locks_of(other)->opener;
	pthread_mutex_unlock(&tree->handles.mutex);
	for (size_t i = 0; i < search->stranger_count; i++)
		search->strangers[i].pid = process_of_thread(search->strangers[i].pid);
	search->opener = handle_locks_of(handle)->opener;
	search->opener.pid = process_of_thread(search->opener.pid);
}

static bool is_stranger(const struct search *search, struct ancestor process)
{
	for (size_t i = 0; i < search->stranger_count; i++)
		if (ancestor_is(process, search->strangers[i]))
			return true;
	return false;
}

static enum kinship kinship_of(const struct search *search, const struct lineage *lineage)
{
	if (ancestor_is(lineage->ancestors[0], search->opener))
		return OPENED_THIS;
	for (size_t i = 0; i < lineage->count; i++)
		if (is_stranger(search, lineage->ancestors[i]))
			return i == 0 ? OPENED_ANOTHER : DESCENDS_FROM_ANOTHER;
	return UNRELATED;
}

static void consider(struct search *search, int32_t pid)
{
	struct lineage lineage;
	lineage_read(NULL, pid, &lineage);
	if (lineage.count == 0)
		return;
	enum kinship kinship = kinship_of(search, &lineage);
	bool is_older = lineage.ancestors[0].started_ms < search->best.started_ms;
	if (kinship > search->best_kinship || (kinship == search->best_kinship && is_older)) {
		search->best = lineage.ancestors[0];
		search->best_kinship = kinship;
	}
}

static bool consider_if_same_file(void *context, const struct open_file *file)
{
	struct search *search = context;
	if (file->inode == search->inode)
		consider(search, file->pid);
	return false;
}

int32_t heir_find(struct locks *locks, struct handle *handle)
{
	struct stat shown;
	node_recall(locks->tree, handle->node, &shown);
	struct search search = { .inode = shown.st_ino };
	list_openers(locks->tree, handle, &search);
	/* If some processes cannot be inspected, the best of the others will do. */
	(void)open_files_search(locks->cache->kernel.device, consider_if_same_file, &search);
	return search.best.pid;
}
