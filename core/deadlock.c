#include "core/deadlock.h"

#include "core/bounds.h"
#include "core/conflict.h"

#include <stdlib.h>

enum { EDGES_PER_WAIT = 64, MOST_EDGES = LIMIT_WAIT_EDGES * 16 };

void wait_graph_add(struct wait_graph *graph, const struct wait_edge *edge)
{
	if (graph->count == graph->capacity) {
		size_t capacity = graph->capacity ? 2 * graph->capacity : 8;
		struct wait_edge *edges =
			capacity > MOST_EDGES ? NULL : realloc(graph->edges, capacity * sizeof *edges);
		if (!edges)
			return;
		graph->edges = edges;
		graph->capacity = capacity;
	}
	graph->edges[graph->count++] = *edge;
}

struct blocker_search {
	struct wait_graph *graph;
	struct wait_edge edge;
	const struct lock_owner *previous;
	unsigned found;
};

static bool add_blocker(void *context, const struct lock_span *span, bool onehost)
{
	struct blocker_search *search = context;
	const struct lock_owner *owner = span->holding->owner;
	if (owner == search->previous || owner->name.class != CLASS_FCNTL)
		return false;
	search->previous = owner;
	search->edge.blocker_session = owner->party->id;
	search->edge.blocker_owner = owner->name.id;
	wait_graph_add(search->graph, &search->edge);
	return ++search->found == EDGES_PER_WAIT;
}

void wait_graph_add_wait(struct wait_graph *graph, const struct lock_file *file, const struct lock_wait *wait,
			 uint64_t stamp)
{
	struct blocker_search search = {
		.graph = graph,
		.edge = { .session = wait->party->id, .owner = wait->lock.owner, .stamp = stamp },
	};
	conflict_each(file, wait->party, &wait->lock, add_blocker, &search);
}

void wait_graph_clear(struct wait_graph *graph)
{
	free(graph->edges);
	*graph = (struct wait_graph){ 0 };
}

static int order(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

static int order_waiters(const struct wait_edge *a, const struct wait_edge *b)
{
	return a->session != b->session ? order(a->session, b->session) : order(a->owner, b->owner);
}

static int order_edges(const void *left, const void *right)
{
	const struct wait_edge *a = left, *b = right;
	if (order_waiters(a, b))
		return order_waiters(a, b);
	if (a->stamp != b->stamp)
		return order(a->stamp, b->stamp);
	if (a->blocker_session != b->blocker_session)
		return order(a->blocker_session, b->blocker_session);
	return order(a->blocker_owner, b->blocker_owner);
}

static void sort(struct wait_graph *graph)
{
	if (graph->count)
		qsort(graph->edges, graph->count, sizeof *graph->edges, order_edges);
}

void wait_graph_intersect(struct wait_graph *graph, struct wait_graph *other)
{
	sort(other);
	size_t kept = 0;
	for (size_t i = 0; i < graph->count && other->count; i++)
		if (bsearch(&graph->edges[i], other->edges, other->count, sizeof *other->edges, order_edges))
			graph->edges[kept++] = graph->edges[i];
	graph->count = kept;
}

/* In a sorted graph, where the edges of this waiter start. */
static size_t first_edge_of(const struct wait_graph *graph, const struct wait_edge *waiter)
{
	size_t low = 0, high = graph->count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (order_waiters(&graph->edges[middle], waiter) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static bool is_older(const struct wait_edge *a, const struct wait_edge *b)
{
	return a->stamp != b->stamp ? a->stamp < b->stamp : order_waiters(a, b) < 0;
}

/* `marks[i] == start + 1` says that this search has reached edge i. */
static bool closes_cycle(const struct wait_graph *graph, size_t start, size_t *marks, size_t *stack)
{
	const struct wait_edge *victim = &graph->edges[start];
	size_t depth = 0;
	stack[depth++] = start;
	while (depth) {
		const struct wait_edge *edge = &graph->edges[stack[--depth]];
		struct wait_edge blocker = { .session = edge->blocker_session, .owner = edge->blocker_owner };
		if (order_waiters(&blocker, victim) == 0)
			return true;
		for (size_t i = first_edge_of(graph, &blocker);
		     i < graph->count && order_waiters(&graph->edges[i], &blocker) == 0; i++) {
			if (marks[i] != start + 1 && is_older(&graph->edges[i], victim)) {
				marks[i] = start + 1;
				stack[depth++] = i;
			}
		}
	}
	return false;
}

const struct wait_edge *wait_graph_victim(struct wait_graph *graph, uint64_t session)
{
	size_t *scratch = graph->count ? calloc(2 * graph->count, sizeof *scratch) : NULL;
	if (!scratch)
		return NULL;
	sort(graph);
	const struct wait_edge *victim = NULL;
	for (size_t i = 0; i < graph->count && !victim; i++)
		if (graph->edges[i].session == session && closes_cycle(graph, i, scratch, scratch + graph->count))
			victim = &graph->edges[i];
	free(scratch);
	return victim;
}
