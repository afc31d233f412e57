/* A single server's durable state, and the directory that holds it.
 *
 * The file is one line, "latchfs-state VERSION CHECKSUM", and then the JSON object that the checksum covers.
 */
#pragma once

#include "core/error.h"
#include "server/store/store.h"

#define STATE_FILE_NAME "state"

struct state_entry {
	uint64_t session;
	enum roster_state state; /* listed or revoked */
};

struct saved_state {
	uint64_t service;
	uint64_t epoch;
	int64_t lease_ms; /* the longest that a mount may still be counting */
	bool blind;	  /* an adoption has not finished, so the roster may lack sessions */
	bool imported;	  /* a cluster has taken the service over: it must never be served alone again */
	size_t entry_count;
	struct state_entry *entries;
};

/* Returns a string to free, or NULL if memory is short. */
char *state_format(const struct saved_state *state, size_t *ret_length);
/* Returns 0, or with the cause in `error`: -EBADMSG if damaged, -EPROTONOSUPPORT if newer, -ENOMEM. */
int state_parse(const char *text, size_t length, struct saved_state *ret_state, char error[ERROR_BYTES]);
/* Frees the entries. */
void state_clear(struct saved_state *state);

struct state_directory {
	const char *path;
	int fd; /* holds the lock against a second latchd; -1 when closed */
};

/* Each blocks, and returns 0, or -errno with one line in `error`. `path` must outlive the directory.
 * Without `create`, a missing directory gives -ENOENT. */
int state_directory_open(struct state_directory *directory, const char *path, bool create, char error[ERROR_BYTES]);
/* Reads the state of a directory that another latchd may hold. -ENOENT if there is no directory or no state. */
int state_directory_peek(const char *path, struct saved_state *ret_state, char error[ERROR_BYTES]);
/* Whether the directory could be written or, if it is missing, made. */
int state_directory_check_writable(const char *path, char error[ERROR_BYTES]);
/* -ENOENT if the directory holds no state. */
int state_directory_read(const struct state_directory *directory, struct saved_state *ret_state,
			 char error[ERROR_BYTES]);
/* Durable on success. After a failure or a crash, the directory holds the old state or the new one. */
int state_directory_write(const struct state_directory *directory, const struct saved_state *state,
			  char error[ERROR_BYTES]);
void state_directory_close(struct state_directory *directory);
