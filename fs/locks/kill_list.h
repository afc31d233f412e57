/* The processes that must not outlive the daemon with onlost=kill. The list is in shared memory, so that the watchdog
 * can read it after the daemon has been killed at any instant. */
#pragma once

#include "fs/locks/process.h"

struct kill_list;

/* Returns a descriptor for an empty list, or -errno. */
int kill_list_create(void);
/* Returns 0 or -errno. */
int kill_list_map(int fd, struct kill_list **ret_list);
void kill_list_unmap(struct kill_list *list);

/* For one thread at a time. `place` is 0 while the process is not listed. The first returns 0 or -ENOLCK. */
int kill_list_put(struct kill_list *list, size_t *place, struct process_id process);
void kill_list_remove(struct kill_list *list, size_t *place);

/* As process_kill_families. */
int kill_list_kill(const struct kill_list *list);
