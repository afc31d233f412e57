/* Which files other hosts have said that they changed. A notice names a file by the hash of its key.
 *
 * An open file is found at once, and is owed a check by the next refresh. For closed files only the latest notice in
 * each bucket of hashes is remembered. Either way, its pages are to be dropped.
 */
#pragma once

#include "fs/cache/cache.h"

/* These do not block, and take no lock but the pages' mutex and the tree's. */

void notices_take_everything(struct cache *cache);
/* A write on this host may have left wrong bytes in some file's pages. */
void notices_suspect_all(struct cache *cache);
void notices_take_file(struct cache *cache, uint64_t key_hash);
/* Some file has changed whose writer does not know its key. */
void notices_take_unnamed(struct cache *cache);
/* With path keys: by that time, the file with this key had lost its name. */
void notices_take_lost_name(struct cache *cache, uint64_t key_hash, int64_t made_by_ms);
/* The same for every file below a path from the volume's root. */
void notices_take_lost_tree(struct cache *cache, const char *path, int64_t made_by_ms);

/* Other hosts may know the file, or those below the directory, by another key than it had when it was opened. So each
 * refresh treats it as changed, until it is closed. */
void notices_distrust(struct cache *cache, struct node *node);
/* The same, and this host does not know its key either. */
void notices_mark_astray(struct cache *cache, struct node *node);
/* It reads one atomic. */
bool notices_is_astray(struct node *node);
/* Leaves an open file to the next refresh. */
void notices_owe_check(struct cache *cache, struct node *node);

/* For notices_each_owed. Call it before a refresh revokes names. */
uint64_t notices_count(struct cache *cache);

/* The rest need the pages' mutex. */

/* At a file's first open. `key_hash` is 0 if it is not known. Returns whether a notice has named it since it closed. */
bool notices_watch(struct cache *cache, struct handle *handle, uint64_t key_hash);
void notices_unwatch(struct cache *cache, struct node *node);
/* Visits the files that are owed a check, of which there are `owed_count`, and takes that as done. Returns whether
 * there has been a notice of everything since it last ran. */
bool notices_each_owed(struct cache *cache, uint64_t revoked_after, void (*visit)(void *context, struct node *node),
		       void *context);
