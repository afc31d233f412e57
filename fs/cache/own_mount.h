/* The daemon as a user of its own mount. Some of the kernel's state can be read or set in no other way. */
#pragma once

#include "fs/cache/cache.h"

/* An O_PATH descriptor of the node's inode, or -errno. Kernel: call it between kernel_enter and kernel_leave. */
int own_mount_open(struct cache *cache, struct node *node);
/* Keeps such a descriptor, which leads to the file even after `umount -l`, and makes the mount busy. Kernel. */
void own_mount_keep(struct cache *cache, struct node *node);
void own_mount_let_go(struct cache *cache, struct node *node);
/* Whether own_mount_open's error says that no path leads to the file. */
bool own_mount_is_out_of_reach(int result);
/* The i_size of such a descriptor's inode, or -errno. It sends no request. */
off_t own_mount_cached_size(int fd);

/* Whether one of the daemon's threads has made the request. */
bool own_mount_is_caller(fuse_req_t request);
