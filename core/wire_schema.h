/* Describes each message's fields once, for both the encoder and the decoder. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { WIRE_VERSION = 1 };

/* Counters and times stay exact in any JSON reader, and sums of them cannot overflow. */
#define WIRE_NUMBER_MAX (INT64_C(1) << 53)

enum wire_type {
	WIRE_PROTOCOL, /* stored nowhere: always WIRE_VERSION */
	WIRE_FLAG,     /* bool */
	WIRE_NUMBER,   /* int64_t or uint64_t, from 0 to `limit` */
	WIRE_PID,      /* int32_t, not negative */
	WIRE_ID,       /* uint64_t, in hex */
	WIRE_PROOF,    /* PROOF_BYTES, in hex */
	WIRE_CHOICE,   /* an enum, as one of `limit` names */
	WIRE_KEY,      /* const char * */
	WIRE_LABEL,    /* const char *, of up to `limit` bytes, made printable */
	WIRE_LIST,     /* a pointer to up to `limit` items, and their size_t count */
};

struct wire_field {
	const char *name;
	size_t name_length;
	enum wire_type type;
	bool required; /* written even when it is zero */
	size_t offset;
	int64_t limit;
	const char *const *choices;
	const struct wire_shape *item;
	size_t count_offset;
};

struct wire_shape {
	const struct wire_field *fields;
	size_t field_count; /* at most 64 */
	size_t size;
	/* Judges the fields together, and may fill in gaps. Returns what is wrong, or NULL. */
	const char *(*finish)(void *decoded);
};

extern const struct wire_shape wire_request_shape, wire_reply_shape;

/* `text` itself if it is plain ASCII that fits, else a printable copy in the arena, cut to `limit` bytes. */
const char *wire_label(const char *text, size_t limit);
