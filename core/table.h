/* The lock table, with Linux's rules. The server, a mount's mirror and a mount with no server all use it.
 *
 * A file has a holding for each owner with locks on it, and a holding has spans. The user embeds files and parties
 * in its own records, zeroed, and may read every structure here.
 */
#pragma once

#include "core/container_of.h"
#include "core/hash.h"
#include "core/interval.h"

#include <stddef.h>
#include <sys/queue.h>

/* A session. */
struct lock_party {
	uint64_t id;
	uint64_t kernel; /* if not 0: sessions with the same one number their files' incarnations alike */
	size_t span_count;
	struct lock_owner *owners; /* hash */
};

struct lock_owner {
	struct lock_owner_name {
		uint64_t id, class;
	} name;
	struct lock_party *party;
	LIST_HEAD(, lock_holding) holdings;
	size_t wait_count;
	UT_hash_handle hh;
};

struct lock_file {
	struct interval *spans[2][2]; /* by class (fcntl, flock) and mode (read, write) */
	LIST_HEAD(, lock_holding) holdings;
	uint32_t onehost_count, guard_count; /* of holdings */
};

struct lock_holding {
	struct lock_file *file;
	struct lock_owner *owner;
	struct interval *spans; /* disjoint, and never empty */
	LIST_ENTRY(lock_holding) by_file;
	LIST_ENTRY(lock_holding) by_owner;
	size_t *account;     /* counts its spans, if not NULL */
	uint64_t only_tag;   /* the tag of every span, or 0 if they may differ */
	bool onehost;	     /* any of its locks was */
	bool coherent;	     /* all were */
	int32_t incarnation; /* of every span, or 0 if they may differ */

	/* The user's to set. */
	bool is_recalled; /* on a server, of a token */
	int32_t pid;
	int64_t since_ms, closing_until_ms;
	uint64_t going; /* not 0 once a RELEASE is under way: in a mirror its handle, on a server the question */
	struct going_parts
		*going_parts; /* on a server, if only these are going; freed with the holding, like the next */
	char *label;
};

struct lock_span {
	struct interval in_holding, in_file;
	struct lock_holding *holding;
	uint64_t tag; /* the handle that it was last set through; spans with different tags do not merge */
	enum lock_mode mode;
};

/* Spare spans, so that an edit allocates first and then cannot fail halfway. */
struct lock_table {
	struct interval *spares;
	size_t spare_count;
	uint32_t spans_made;  /* ranks spans, so that no answer depends on where memory happens to be */
	size_t most_reserved; /* so many are kept, as an edit takes back the spans that it gives up */
};

enum { SPANS_PER_EDIT = 4 };

/* After this, that many edits of existing holdings cannot fail. Returns 0 or -ENOMEM. */
int lock_table_reserve(struct lock_table *table, size_t edits);
void lock_table_trim(struct lock_table *table);

/* The edits check for no conflict. Each returns 0, or -ENOMEM with nothing changed. */

/* Gives the owner exactly `lock` over its range. A new holding counts its spans in `account`. */
int lock_table_set(struct lock_table *table, struct lock_file *file, struct lock_party *party, const struct lock *lock,
		   uint64_t tag, size_t *account);
/* The same with no tag, but a read lock leaves the owner's write locks as they are. */
int lock_table_raise(struct lock_table *table, struct lock_file *file, struct lock_party *party,
		     const struct lock *lock);
/* Weakens to `mode` whatever is stronger in `range`. This frees the holding if nothing is left of it. */
int lock_table_lower(struct lock_table *table, struct lock_holding *holding, struct range range, enum lock_mode mode);

/* These cannot fail. The first returns whether the holding is still there. */
bool lock_table_drop_span(struct lock_table *table, struct lock_span *span);
void lock_table_drop(struct lock_table *table, struct lock_holding *holding);

struct lock_holding *lock_holding_find(const struct lock_file *file, const struct lock_party *party,
				       const struct lock *lock);
/* The lowest span that overlaps `range` and is at least as strong as `mode`. */
struct lock_span *lock_holding_span(const struct lock_holding *holding, struct range range, enum lock_mode mode);
struct lock_span *lock_holding_first(const struct lock_holding *holding);
struct lock_span *lock_span_next(const struct lock_span *span);
/* Whether the holding, which may be NULL, has all of `range` in `mode` or a stronger one. */
bool lock_holding_covers(const struct lock_holding *holding, struct range range, enum lock_mode mode);
struct lock lock_of_span(const struct lock_span *span);
/* As F_GETLK shows it: joined with neighbours that differ only in their tag. */
struct lock lock_around_span(const struct lock_span *span);

/* An owner lasts while it has holdings or waits. */
struct lock_owner *lock_owner_find(const struct lock_party *party, enum lock_class class, uint64_t id);
struct lock_owner *lock_owner_get(struct lock_party *party, const struct lock *lock); /* NULL if memory is short */
void lock_owner_put(struct lock_owner *owner);
