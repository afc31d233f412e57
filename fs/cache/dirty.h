/* The open files with writes that may not have left this host. */
#pragma once

#include "fs/locks/locks.h"

#include <pthread.h>

struct dirty_handles {
	pthread_mutex_t mutex;
	LIST_HEAD(, handle) list; /* mutex */
	atomic_size_t count;	  /* changed under the mutex */
};

/* After each change through a descriptor, before the reply. */
void dirty_note_write(struct filesystem *filesystem, struct handle *handle);
/* For close and fsync. Returns 0, or the error of this or an earlier publish of the handle. */
int dirty_publish_handle(struct filesystem *filesystem, struct handle *handle);
/* Returns 0 or the first error; it tries them all. */
int dirty_publish_all(struct filesystem *filesystem);
