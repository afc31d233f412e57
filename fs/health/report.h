/* What a check of the backing and the marker has found. */
#pragma once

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
};
