/* Whether a file's attributes prove that its cached pages are current.
 *
 * A second change within one tick of the file server's clock leaves the attributes as they are. So equal ones are proof
 * only if that clock had already passed the tick when the pages were cached. It cannot be read, and this host's may
 * differ by any amount. But each time of change that the server shows is a reading of it from the past.
 *
 * The caller guards these structures. They start zeroed. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

/* When this host's clock_now_ms read `seen_ms`, the file server's clock read `server_ms` or more. */
struct server_clock {
	int64_t server_ms, seen_ms;
};

struct stamp {
	struct timespec changed, modified;
	off_t size;
	int64_t seen_ms;     /* when these were first seen; 0 if they never were */
	int64_t cached_ms;   /* no cached page is older */
	bool is_settled;     /* they were known to be old enough by then */
	bool has_fine_clock; /* the caller knows that the server's ticks are far shorter than a second */
};

/* `changed` has just been read, and was set by the file server's own clock. */
void server_clock_observe(struct server_clock *clock, struct timespec changed);

bool stamp_proves_unchanged(struct stamp *stamp, const struct server_clock *clock, const struct stat *attributes);
/* The pages are about to be dropped, and `attributes` have been read. */
void stamp_renew(struct stamp *stamp, const struct stat *attributes);
