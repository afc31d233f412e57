/* The wait-for graph of fcntl waiters, and the search for a cycle in it. */
#pragma once

#include "core/queue.h"
#include "core/table.h"

struct wait_graph {
	struct wait_edge *edges;
	size_t count, capacity;
};

/* An edge that does not fit is left out, which can hide a cycle but never invent one. */
void wait_graph_add(struct wait_graph *graph, const struct wait_edge *edge);
/* Adds an edge from the wait to each owner in its way. */
void wait_graph_add_wait(struct wait_graph *graph, const struct lock_file *file, const struct lock_wait *wait,
			 uint64_t stamp);
void wait_graph_clear(struct wait_graph *graph);

/* Keeps only the edges that `other` has too. Edges read from several servers are not one snapshot, but a cycle
 * whose edges all show in two readings, one after the other, was whole between them. */
void wait_graph_intersect(struct wait_graph *graph, struct wait_graph *other);

/* A wait of `session` that is the youngest in some cycle, or NULL. Every host agrees on the youngest, so a cycle
 * has one victim: the call that closed it, as on Linux. */
const struct wait_edge *wait_graph_victim(struct wait_graph *graph, uint64_t session);
