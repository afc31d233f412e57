/* The policy of each kind of backing, for policy.c. A remote kind starts from the generic one. */
#pragma once

#include "fs/backing/policy.h"
#include "support/backing.h"

struct policy local_policy(const struct backing *backing);
struct policy generic_policy(void);
struct policy cifs_policy(const struct backing *backing);
struct policy ninep_policy(void);
struct policy nfs_policy(const struct backing *backing);
struct policy sshfs_policy(const struct backing *backing);
struct policy virtiofs_policy(const struct backing *backing);

/* Steps that several kinds share. */

int stat_at_server(const struct policy *policy, int fd, const char *name, struct attributes *ret_attributes);
/* On a FUSE backing, fstat asks by name. A seek to the end asks by descriptor, and leaves the answer in the cache. */
int stat_by_descriptor(const struct policy *policy, int fd, struct attributes *ret_attributes);
/* Has the client ask its server for a name that it may have cached. Returns 0 if it exists, or -errno. An NFS client
 * asks only about a name that it has, and takes any other for missing. */
int look_up_at_server(int directory_fd, const char *name);
bool is_removed_but_named(const struct policy *policy, const struct attributes *attributes);
int refresh_nothing(const struct policy *policy, int fd);
int refresh_no_name(const struct policy *policy, int directory_fd, const char *name);
/* For a client that trusts its cached names until it sees the directory change. */
int refresh_directory(const struct policy *policy, int directory_fd, const char *name);
/* A file whose name is gone has no attributes to refresh, and can still be read. */
int refresh_attributes(const struct policy *policy, int fd);
int size_by_stat(const struct policy *policy, int fd, off_t *ret_size);
ssize_t read_once(int fd, char *buffer, size_t size, off_t offset);
ssize_t append_atomically(const struct policy *policy, int fd, const char *data, size_t size, off_t *ret_offset);
/* For a protocol with no append. Two hosts that hold no lock can overwrite each other. */
ssize_t write_at_end(const struct policy *policy, int fd, const char *data, size_t size, off_t *ret_offset);
ssize_t copy_in_backing(int from, off_t from_offset, int to, off_t to_offset, size_t size, unsigned flags);
