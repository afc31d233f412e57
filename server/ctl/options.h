/* latchctl's command line and exit statuses. */
#pragma once

#include "core/bounds.h"
#include "core/error.h"
#include "support/log.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum exit_status {
	EXIT_OK,
	EXIT_FAILED, /* also: nothing matched, or something is not healthy */
	EXIT_USAGE,
	EXIT_UNREACHABLE,
	EXIT_DENIED,
};

enum { MAX_SERVERS = LIMIT_MEMBERS };

/* The strings point into the arguments. */
struct ctl_options {
	const char *servers[MAX_SERVERS];
	size_t server_count;
	const char *key_file, *ca_file;
	int64_t timeout_ms;
	int64_t search_timeout_ms; /* for mounts that were not named; shorter, unless --timeout is given */
	bool json, no_recall, help, version;
	struct init_options {
		bool restore, copy, local, unsafe_backing;
		const char *volume, *keys; /* NULL unless given */
	} init;
	char **words; /* the command and its operands, ending in NULL */
	size_t word_count;
};

extern const char ctl_usage[];

/* Returns 0, or -EINVAL with one line in `error`. */
int ctl_options_parse(int count, char **arguments, struct ctl_options *ret_options, char error[ERROR_BYTES]);

/* Logs one line, and gives `status`. */
#define complain(status, ...) (log_error(__VA_ARGS__), (status))
