/* What reading, writing and the other calls on an open file's data share. */
#pragma once

#include "fs/ops/request.h"

/* A read of the last page that a file can have would overflow. */
static inline off_t end_of(off_t offset, size_t size)
{
	return offset > INT64_MAX - (off_t)size ? INT64_MAX : offset + (off_t)size;
}

static inline struct token *token_of(struct handle *handle)
{
	return handle_locks_of(handle)->token;
}

/* Those that return a number give 0 or -errno. */
int io_prepare_read(fuse_req_t request, struct handle *handle);
void io_note_writer(fuse_req_t request, struct handle *handle, bool is_write_back);
/* After 0, io_end_write must follow. */
int io_begin_write(fuse_req_t request, struct handle *handle, bool is_write_back);
void io_end_write(fuse_req_t request, struct handle *handle, off_t end);
int io_sync(fuse_req_t request, struct handle *handle, bool data_only);

/* Replies with a count or -errno. */
void reply_count(fuse_req_t request, ssize_t result);
