/* The backing's own name for a file, as name_to_handle_at(2) gives it. */
#pragma once

#include <fcntl.h>
#include <stdalign.h>
#include <stdint.h>

/* Room for a struct file_handle of any size. */
struct any_file_handle {
	alignas(struct file_handle) unsigned char bytes[sizeof(struct file_handle) + MAX_HANDLE_SZ];
};

static inline struct file_handle *file_handle_of(struct any_file_handle *room)
{
	return (struct file_handle *)room->bytes;
}

/* Of a name in a directory or, if it is "", of the descriptor. It follows no symbolic link. Returns 0, -EOPNOTSUPP if
 * the file has none that fits, or another -errno. */
int file_handle_read(int fd, const char *name, struct any_file_handle *ret_handle);

/* A hash of the descriptor's handle, or 0 if it has none. Returns 0 or -errno. */
int file_handle_hash(int fd, uint64_t *ret_hash);
