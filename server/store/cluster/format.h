/* The records as etcd stores them: one JSON object each. The head carries the version of them all. */
#pragma once

#include "server/store/cluster/records.h"

enum { CLUSTER_FORMAT = 1 };

/* Each returns a string to free, or NULL if memory is short. Equal heads give equal strings. */
char *head_format(struct cluster_head head);
char *map_format(const struct cluster_map *map);
char *bucket_format(const struct bucket *bucket);

/* Each returns 0, -EBADMSG or -ENOMEM. A head from a newer latchd gives -EPROTONOSUPPORT. */
int head_parse(const char *text, size_t length, struct cluster_head *ret_head);
int map_parse(const char *text, size_t length, struct cluster_map *ret_map);
/* `bucket` must be empty, and is left so after an error. */
int bucket_parse(const char *text, size_t length, unsigned index, struct bucket *bucket);
