#include "fs/locks/kill_list.h"

#include "support/syscall.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PLACES = 1 << 22 }; /* only those that are used take memory */

struct kill_list {
	atomic_size_t last_used; /* place 0 is never used */
	size_t first_free;
	struct listed_process {
		atomic_int pid; /* 0 in a free place; written last */
		atomic_llong seen_ms;
		size_t next_free;
	} places[PLACES];
};

int kill_list_create(void)
{
	int fd = or_errno(memfd_create("kill list", MFD_CLOEXEC));
	if (fd < 0)
		return fd;
	int r = or_errno(ftruncate(fd, sizeof(struct kill_list)));
	if (r < 0) {
		close(fd);
		return r;
	}
	return fd;
}

int kill_list_map(int fd, struct kill_list **ret_list)
{
	void *memory = mmap(NULL, sizeof(struct kill_list), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (memory == MAP_FAILED)
		return -errno;
	*ret_list = memory;
	return 0;
}

void kill_list_unmap(struct kill_list *list)
{
	munmap(list, sizeof *list);
}

/* Returns 0 if there is none. */
static size_t take_place(struct kill_list *list)
{
	size_t place = list->first_free;
	if (place) {
		list->first_free = list->places[place].next_free;
		return place;
	}
	return list->last_used + 1 < PLACES ? ++list->last_used : 0;
}

int kill_list_put(struct kill_list *list, size_t *place, struct process_id process)
{
	if (!*place)
		*place = take_place(list);
	if (!*place)
		return -ENOLCK;
	list->places[*place].seen_ms = process.seen_ms;
	list->places[*place].pid = process.pid;
	return 0;
}

void kill_list_remove(struct kill_list *list, size_t *place)
{
	assert(*place > 0 && *place <= list->last_used);
	list->places[*place].pid = 0;
	list->places[*place].next_free = list->first_free;
	list->first_free = *place;
	*place = 0;
}

int kill_list_kill(const struct kill_list *list)
{
	size_t last_used = list->last_used;
	struct process_id *heads = calloc(last_used + 1, sizeof *heads);
	if (!heads)
		return -ENOMEM;
	size_t count = 0;
	for (size_t place = 1; place <= last_used; place++) {
		heads[count].pid = list->places[place].pid;
		heads[count].seen_ms = list->places[place].seen_ms;
		if (heads[count].pid != 0)
			count++;
	}
	int r = process_kill_families(heads, count);
	free(heads);
	return r;
}
