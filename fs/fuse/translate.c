#include "fs/fuse/translate.h"

#include "fs/ops/request.h"

#include <linux/fuse.h>

/* FUSE_TMPFILE and FUSE_STATX, which older headers lack. */
enum { OPCODE_TMPFILE = 51, OPCODE_STATX = 52 };

void translate_request(const struct fuse_buf *request)
{
	struct fuse_in_header *header = request->mem;
	switch (header->opcode) {
	case OPCODE_TMPFILE:
		request_set_origin(ORIGIN_TMPFILE);
		header->opcode = FUSE_CREATE;
		break;
	case OPCODE_STATX:
		request_set_origin(ORIGIN_STATX);
		header->opcode = FUSE_GETATTR;
		break;
	default:
		request_set_origin(ORIGIN_SAME);
	}
}
