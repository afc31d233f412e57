/* A write(2) puts its bytes into a page that is whole, and unlocks that before it sends WRITE. So a READ can overtake:
 *
 *   write    changes the cached page
 *   other    invalidates it, as a refresh or a new mtime does
 *   read     fills the page again from the backing
 *   WRITE    lands, and the cache keeps the old bytes
 *
 * The kernel drops them only if the mtime moves, and a backing's clock may not have ticked. The daemon cannot see the
 * first step, but it comes after the file's last WRITE. So a write's pages are dropped if another thread has read any
 * of them since. */
#pragma once

#include "fs/cache/cache.h"

/* Before gathered writes are sent for a READ. `thread` is 0 if it cannot be seen. Neither function blocks. */
void overtaken_note_read(struct cache *cache, struct node *node, pid_t thread, off_t offset, off_t end);
/* Once a WRITE through the cache has landed or been gathered, and before its reply. */
void overtaken_check_write(struct cache *cache, struct node *node, pid_t thread, off_t offset, off_t end);

/* Before a lock call notes the cache's suspicions. It waits a moment for all such drops, and then raises the suspicions
 * instead. */
void overtaken_await_drops(struct cache *cache);

/* While this holds, the kernel must not cache the file's attributes, so that each read starts with a GETATTR. */
bool overtaken_is_dropping(struct node *node);
/* Before the reply to that GETATTR. It gives up on a drop that has taken a second. */
void overtaken_await_file(struct cache *cache, struct node *node);
