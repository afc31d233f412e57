/* What a check of the backing and the marker has found. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum health_state {
	HEALTH_OK,
	BACKING_HUNG,	/* the check has not ended in time */
	BACKING_FAILED, /* see `error` */
	MARKER_GONE,
	MARKER_CHANGED, /* it is damaged, or names another volume, service or kind of keys */
};

struct health_report {
	enum health_state state;
	int error;	       /* -errno with BACKING_FAILED, otherwise 0 */
	uint64_t marker_inode; /* of the volume's own marker, as last seen; it changes when a marker is put back */
	uint64_t check;	       /* rises with each report; 0 stands for the checks made while mounting */

	/* These two last until the volume's own marker is seen again, whatever else is found meanwhile. */
	enum health_state marker_fault; /* MARKER_GONE or MARKER_CHANGED, as last seen; otherwise HEALTH_OK */
	bool is_displaced;		/* a valid marker of another volume has been in its place */
};
