#include "fs/cache/overwrite.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

void overwrite_begin(struct cache *cache, struct overwrite *write)
{
	pthread_mutex_lock(&cache->overwrites.mutex);
	LIST_INSERT_HEAD(&cache->overwrites.list, write, entry);
	pthread_mutex_unlock(&cache->overwrites.mutex);
}

void overwrite_end(struct cache *cache, struct overwrite *write)
{
	pthread_mutex_lock(&cache->overwrites.mutex);
	LIST_REMOVE(write, entry);
	pthread_mutex_unlock(&cache->overwrites.mutex);
}

/* How many of its bytes lie at or after `offset`, which is not before its start. */
static size_t size_from(const struct overwrite *write, off_t offset)
{
	uint64_t skipped = offset - write->offset;
	return skipped < write->size ? write->size - skipped : 0;
}

/* Needs the mutex. */
static int repair(struct cache *cache, const struct overwrite *write_back, char **data)
{
	const struct overwrite *write;
	LIST_FOREACH(write, &cache->overwrites.list, entry) {
		off_t start = write->offset > write_back->offset ? write->offset : write_back->offset;
		size_t wanted = size_from(write, start), room = size_from(write_back, start);
		if (write->node != write_back->node || wanted == 0 || room == 0)
			continue;
		if (!*data) {
			*data = malloc(write_back->size);
			if (!*data)
				return -ENOMEM;
			memcpy(*data, write_back->data, write_back->size);
		}
		memcpy(*data + (start - write_back->offset), write->data + (start - write->offset),
		       wanted < room ? wanted : room);
	}
	return *data != NULL;
}

int overwrite_repair(struct cache *cache, const struct overwrite *write_back, char **ret_data)
{
	*ret_data = NULL;
	pthread_mutex_lock(&cache->overwrites.mutex);
	int r = repair(cache, write_back, ret_data);
	pthread_mutex_unlock(&cache->overwrites.mutex);
	return r;
}
