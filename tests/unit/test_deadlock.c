#include "core/deadlock.h"
#include "tests/unit/allocation.h"
#include "tests/unit/seeded.h"
#include "tests/unit/unit.h"

/* Node n is owner n / SESSIONS of session n % SESSIONS. */
enum { SESSIONS = 3, NODES = 9 };

static void add(struct wait_graph *graph, unsigned waiter, unsigned blocker, uint64_t stamp)
{
	struct wait_edge edge = { waiter % SESSIONS, waiter / SESSIONS, stamp, blocker % SESSIONS, blocker / SESSIONS };
	wait_graph_add(graph, &edge);
}

static unsigned node_of(const struct wait_edge *edge)
{
	return (unsigned)(edge->owner * SESSIONS + edge->session);
}

struct model {
	uint64_t stamps[NODES];
	unsigned blockers[NODES]; /* bits */
};

static bool is_older(const struct model *model, unsigned a, unsigned b)
{
	if (model->stamps[a] != model->stamps[b])
		return model->stamps[a] < model->stamps[b];
	return a % SESSIONS != b % SESSIONS ? a % SESSIONS < b % SESSIONS : a < b;
}

static bool is_youngest_of_a_cycle(const struct model *model, unsigned node)
{
	unsigned reached = model->blockers[node];
	for (int round = 0; round < NODES; round++)
		for (unsigned other = 0; other < NODES; other++)
			if (reached >> other & 1 && is_older(model, other, node))
				reached |= model->blockers[other];
	return reached >> node & 1;
}

static void random_graph(uint64_t seed, struct model *ret_model, struct wait_graph *graph)
{
	*ret_model = (struct model){ 0 };
	for (unsigned node = 0; node < NODES; node++)
		ret_model->stamps[node] = 1 + seeded_below(&seed, 6);
	for (uint32_t edges = seeded_below(&seed, 16); edges; edges--) {
		unsigned waiter = seeded_below(&seed, NODES);
		unsigned blocker = (waiter + 1 + seeded_below(&seed, NODES - 1)) % NODES;
		ret_model->blockers[waiter] |= 1U << blocker;
		add(graph, waiter, blocker, ret_model->stamps[waiter]);
	}
}

static void victims_are_exactly_the_youngest_of_each_cycle(void **state)
{
	unsigned victims = 0;
	for (uint64_t seed = 0; seed < 5000; seed++) {
		struct model model;
		struct wait_graph graph = { 0 };
		random_graph(seed, &model, &graph);
		for (unsigned session = 0; session < SESSIONS; session++) {
			bool expected = false;
			for (unsigned node = session; node < NODES; node += SESSIONS)
				expected |= is_youngest_of_a_cycle(&model, node);
			const struct wait_edge *victim = wait_graph_victim(&graph, session);
			assert_int_equal(victim != NULL, expected);
			assert_true(!victim ||
				    (victim->session == session && is_youngest_of_a_cycle(&model, node_of(victim))));
			victims += expected;
		}
		wait_graph_clear(&graph);
	}
	assert_true(victims > 1000);
}

static void a_cycle_must_show_in_both_readings(void **state)
{
	for (uint64_t second_stamp = 2; second_stamp <= 3; second_stamp++) {
		struct wait_graph first = { 0 }, second = { 0 };
		add(&first, 0, 1, 1);
		add(&first, 1, 0, 2);
		add(&second, 1, 0, second_stamp);
		add(&second, 0, 1, 1);
		wait_graph_intersect(&first, &second);
		assert_int_equal(wait_graph_victim(&first, 1) != NULL, second_stamp == 2);
		wait_graph_clear(&second);
		wait_graph_intersect(&first, &second);
		assert_int_equal(first.count, 0);
		wait_graph_clear(&first);
	}
}

static void a_wait_has_an_edge_to_each_owner_in_its_way(void **state)
{
	struct lock_table table = { 0 };
	struct lock_file file = { 0 };
	struct lock_party party = { .id = 7 };
	const struct lock held[] = {
		{ .owner = 1, .range = { 0, 0 }, .class = CLASS_FCNTL, .mode = MODE_READ },
		{ .owner = 2, .range = { 1, 1 }, .class = CLASS_FCNTL, .mode = MODE_READ },
		{ .owner = 2, .range = { 3, 3 }, .class = CLASS_FCNTL, .mode = MODE_READ },
		{ .owner = 3, .range = { 5, 5 }, .class = CLASS_FCNTL, .mode = MODE_WRITE },
		{ .owner = 4, .range = { 6, 6 }, .class = CLASS_FCNTL, .mode = MODE_WRITE },
		{ .owner = 5, .range = WHOLE_FILE, .class = CLASS_FLOCK, .mode = MODE_WRITE },
	};
	for (size_t i = 0; i < sizeof held / sizeof *held; i++)
		assert_int_equal(lock_table_set(&table, &file, &party, &held[i], 0, NULL), 0);
	struct lock_wait wait = { .lock = { .owner = 1, .range = { 0, 5 }, .class = CLASS_FCNTL, .mode = MODE_WRITE },
				  .party = &party };
	struct wait_graph graph = { 0 };
	wait_graph_add_wait(&graph, &file, &wait, 9);
	assert_int_equal(graph.count, 2);
	assert_memory_equal(graph.edges, ((struct wait_edge[]){ { 7, 1, 9, 7, 3 }, { 7, 1, 9, 7, 2 } }),
			    2 * sizeof *graph.edges);
	wait_graph_clear(&graph);
	while (!LIST_EMPTY(&file.holdings))
		lock_table_drop(&table, LIST_FIRST(&file.holdings));
	lock_table_trim(&table);
}

static void short_memory_never_invents_a_victim(void **state)
{
	for (uint64_t seed = 0; seed < 2000; seed++) {
		struct model model;
		struct wait_graph graph = { 0 };
		allocations_fail_after((long)seed % 4, seed & 4);
		random_graph(seed, &model, &graph);
		const struct wait_edge *victim = wait_graph_victim(&graph, 0);
		allocations_succeed();
		assert_true(!victim || is_youngest_of_a_cycle(&model, node_of(victim)));
		wait_graph_clear(&graph);
	}
	assert_int_equal(allocations.live, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(victims_are_exactly_the_youngest_of_each_cycle),
		cmocka_unit_test(a_cycle_must_show_in_both_readings),
		cmocka_unit_test(a_wait_has_an_edge_to_each_owner_in_its_way),
		cmocka_unit_test(short_memory_never_invents_a_victim),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
