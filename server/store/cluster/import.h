/* A single server's state directory, on its way into a cluster. Every call blocks. */
#pragma once

#include "core/error.h"
#include "server/store/cluster/cluster.h"
#include "server/store/directory/state_file.h"

struct import {
	struct state_directory directory;
	struct saved_state saved;
	struct cluster_import state; /* its `service` is 0 if there is nothing to import */
};

/* `path` may be NULL, missing or empty. Each returns 0, or -errno with one line in `error`. */
int import_open(struct import *import, const char *path, char error[ERROR_BYTES]);
/* Durably bars the directory from being served alone, or lifts a bar that this process set. */
int import_mark(struct import *import, bool imported, char error[ERROR_BYTES]);
/* Also after import_open has failed. */
void import_close(struct import *import);
