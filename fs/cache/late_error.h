/* A write can fail after its call has returned: when a descriptor is published, or a mapped page written back. Anyone's
 * unlock may set that off. So the handle keeps the error for the processes that wrote through it: their next unlock of
 * any file reports it once, and so does the handle's next fsync or close. Nothing here blocks. */
#pragma once

#include "fs/cache/cache.h"

/* What tells a writer from others: its process. Every caller outside the daemon's pid namespace is process 0, so there
 * it is the user. Such a call may be a stranger's, so it hears of an error without using it up. */
int64_t late_error_writer(int32_t process, uid_t uid);

/* Whether the thread is another than last time. Only then need its process be found, and noted. */
bool late_error_writer_changed(struct handle *handle, int32_t thread);
/* Before the write. */
void late_error_note_writer(struct cache *cache, struct handle *handle, int64_t writer);
void late_error_record(struct cache *cache, struct handle *handle, int error);
/* The same for gathered writes. Later changes may rely on those bytes, so their writer's changes to any file fail too:
 * until the error is reported to it, or for a second from the first that it has failed. */
void late_error_record_gap(struct cache *cache, struct handle *handle, int error, int64_t writer);
/* Returns 0 or such an error, which does not count as reported. */
int late_error_check_change(struct cache *cache, int64_t writer);
/* Before the handle is released. No unlock hears of it from then on. */
void late_error_close(struct cache *cache, struct handle *handle);

/* These two read one atomic. */
bool late_error_any(struct cache *cache);
int late_error_peek(struct handle *handle);

/* These return 0 or the error, which then counts as reported. */

int late_error_take_for_fsync(struct cache *cache, struct handle *handle, int64_t writer);
/* A child that merely inherited the descriptor closes it too, and gets nothing. */
int late_error_take_for_close(struct cache *cache, struct handle *handle, int32_t process);
/* Those of all that the writer wrote, and that of the handle with this id, through which it unlocks. */
int late_error_take_for_unlock(struct cache *cache, uint64_t handle_id, int64_t writer);
