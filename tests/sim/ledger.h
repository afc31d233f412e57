/* What each application believes that it holds, kept with none of the product's code, and the safety checks on it. */
#pragma once

#include "tests/sim/hosts.h"

#define VOLUME_ID "0123456789abcdef0123456789abcdef"

/* A file is a few cells: single bytes, and a last one that runs to the end. */
enum { MAX_FILES = 4, CELLS = 4, ALL_CELLS = (1 << CELLS) - 1, MAX_HOLDS = 128 };

/* A lock that is held or asked for. */
struct claim {
	struct host *host;
	struct file *file;
	uint64_t owner, handle;
	enum lock_class class;
	enum lock_mode mode;
	unsigned cells;
};

struct hold {
	struct claim claim;
	int64_t since;
	bool overtaken; /* a conflicting lock has been granted since, so this one must never act again */
};

/* With path keys this is a name, and a rename moves locks between two of them. */
struct file {
	unsigned index;
	char key[64];
	struct file *twin; /* the same file under another spelling, which a mount takes for another file; or NULL */
	bool coherent;	   /* to the hosts that use tokens */
	bool onehost;	   /* to the others */
	bool merged;	   /* a rename may have put one host's locks on two files under this name */
	size_t hold_count;
	struct hold holds[MAX_HOLDS];
};

extern struct volume {
	bool by_path, ignores_case;
	bool has_tokens; /* its first file is coherent, and others may be */
	unsigned file_count;
	struct file files[MAX_FILES];
} volume;

/* Where a rename takes each file's locks; NULL if they stay. */
struct moves {
	struct file *to[MAX_FILES];
};

#define FOR_EACH_FILE(each) for (struct file *each = volume.files; (each) < volume.files + volume.file_count; (each)++)
#define FOR_EACH_HOLD(each, file)                                                                                      \
	for (struct hold *each = (file)->holds; (each) < (file)->holds + (file)->hold_count; (each)++)

void ledger_setup(void);
struct file *file_of_key(const char *key);
/* How many of the files, from the first on, the host uses. Old mounts agree on a spelling, as no server can know that
 * the volume ignores case while they are alone. */
unsigned files_used_by(const struct host *host);
struct lock lock_of_claim(const struct claim *claim);
unsigned cells_of_range(struct range range);
/* Whether the two must never be held at once. */
bool claims_conflict(const struct claim *a, const struct claim *b);
/* Whether one may be kept out by the other: also if only a server without tokens would do that. */
bool claims_may_conflict(const struct claim *a, const struct claim *b);
/* The same, unless `held` is a token, which is recalled instead. */
bool claim_may_block(const struct claim *held, const struct claim *wanted);
bool same_owner(const struct claim *a, const struct claim *b);
enum standing hold_standing(const struct hold *hold);

/* Records a grant. What it replaces of the owner's stronger locks goes to `released`. */
void ledger_grant(const struct claim *claim, void (*released)(void *context, const struct hold *hold), void *context);
/* Drops the owner's locks on the cells or, if `owner` is 0, all that were set through the handle. */
void ledger_release(const struct claim *claim, void (*released)(void *context, const struct hold *hold), void *context);
void ledger_lose(struct host *host, uint64_t handle);
/* The host has crashed. */
void ledger_forget(struct host *host);
/* Marks other hosts' locks on the file and its twin as overtaken, by a rename. */
void ledger_overtake_all(struct host *host, struct file *file);
void ledger_move(const struct host *host, const struct moves *moves);

/* No two hosts may act on conflicting locks. */
void ledger_check_safety(void);
/* The mount's table has exactly what its applications believe. */
void ledger_check_mirror(struct host *host);

/* Digests add up, so that how ranges are split does not matter. `mirror` may be NULL; its guards are left out. */
uint64_t lock_digest(const struct lock *lock, uint64_t handle);
uint64_t mirror_digest(const struct lock_file *mirror, bool with_handles);
