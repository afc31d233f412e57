/* Logs a request that kept its worker for long. */
#pragma once

#include <stdint.h>

struct fuse_in_header;
struct workers;

/* After each request. Its file may be gone by then, so the line names only its kind and its caller. */
void slow_check_request(struct workers *workers, const struct fuse_in_header *header, int64_t took_ms);
