#include "tests/sim/world.h"

#include "core/timing.h"
#include "tests/unit/seeded.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
	MAX_MACHINES = 16,
	MAX_ACTIONS = 1 << 14,
	ARENA_BYTES = 256 << 20,
	RATE_UNIT = 1000,
	/* A little under the 5% of core/timing.h, as clocks are read in whole milliseconds. */
	MAX_DRIFT = 49,
	ALARM_DELAY = 20,
};

struct action {
	int64_t due;
	uint64_t serial;
	struct machine *machine;
	unsigned life;
	void (*run)(void *context);
	void *context;
};

struct world world;

static uint64_t random_state, next_serial;
static struct machine *machines[MAX_MACHINES];
static size_t machine_count;
static struct action heap[MAX_ACTIONS];
static size_t action_count;
static _Alignas(16) char arena[ARENA_BYTES];
static size_t arena_used;

void world_reset(uint64_t seed)
{
	world = (struct world){ .seed = seed, .tracing = world.tracing };
	random_state = seed;
	random_state = random_bits();
	next_serial = machine_count = action_count = arena_used = 0;
}

uint64_t random_bits(void)
{
	return seeded_bits(&random_state);
}

uint32_t random_below(uint32_t bound)
{
	return seeded_below(&random_state, bound);
}

int64_t random_between(int64_t least, int64_t most)
{
	return least + random_below((uint32_t)(most - least + 1));
}

int64_t random_scale(int64_t least, int64_t most)
{
	int doublings = __builtin_clzll((uint64_t)least) - __builtin_clzll((uint64_t)most);
	int64_t floor = least << random_below(doublings > 0 ? (uint32_t)doublings : 1);
	return random_between(floor, 4 * floor > most ? most : 2 * floor);
}

bool chance(unsigned percent)
{
	return random_below(100) < percent;
}

static void *take_memory(size_t size)
{
	void *memory = arena + arena_used;
	arena_used += (size + 15) & ~(size_t)15;
	CHECK(arena_used <= ARENA_BYTES, "runaway: the schedule used up its memory");
	return memory;
}

void *world_allocate(size_t size)
{
	return memset(take_memory(size), 0, size);
}

void *world_copy(const void *memory, size_t size)
{
	return size ? memcpy(take_memory(size), memory, size) : NULL;
}

const char *world_copy_text(const char *text)
{
	return text ? world_copy(text, strlen(text) + 1) : NULL;
}

void machine_add(struct machine *machine, const char *kind, unsigned index, void (*run)(struct machine *machine))
{
	CHECK(machine_count < MAX_MACHINES, "too many machines");
	*machine = (struct machine){ .up = true, .alarm = NEVER, .run = run };
	snprintf(machine->name, sizeof machine->name, "%s%u", kind, index);
	machine->clock_offset = random_scale(1000, 1000000000);
	machine->clock_rate = RATE_UNIT + (chance(70) ? MAX_DRIFT * random_below(2) : random_below(MAX_DRIFT));
	machines[machine_count++] = machine;
}

int64_t machine_clock(const struct machine *machine)
{
	return machine->clock_offset + world.now * machine->clock_rate / MS(RATE_UNIT);
}

void machine_set_alarm(struct machine *machine, int64_t clock_ms)
{
	if (clock_ms == NEVER) {
		machine->alarm = NEVER;
		return;
	}
	int64_t elapsed_ms = later(clock_ms, machine->clock_offset) - machine->clock_offset;
	machine->alarm = later(elapsed_ms * MS(RATE_UNIT) / machine->clock_rate + 1, world.now + ALARM_DELAY);
}

void machine_crash(struct machine *machine)
{
	machine->up = false;
	machine->life++;
	machine->alarm = NEVER;
	machine->paused_until = 0;
}

bool machine_is_isolated(const struct machine *machine)
{
	return world.now < machine->isolated_until;
}

static bool comes_before(const struct action *a, const struct action *b)
{
	return a->due != b->due ? a->due < b->due : a->serial < b->serial;
}

static void push(struct action action)
{
	CHECK(action_count < MAX_ACTIONS, "runaway: too many actions are pending");
	size_t at = action_count++;
	for (; at && comes_before(&action, &heap[(at - 1) / 2]); at = (at - 1) / 2)
		heap[at] = heap[(at - 1) / 2];
	heap[at] = action;
}

static struct action pop(void)
{
	struct action first = heap[0], moved = heap[--action_count];
	size_t at = 0;
	for (size_t child; (child = 2 * at + 1) < action_count; at = child) {
		child += child + 1 < action_count && comes_before(&heap[child + 1], &heap[child]);
		if (!comes_before(&heap[child], &moved))
			break;
		heap[at] = heap[child];
	}
	heap[at] = moved;
	return first;
}

void world_schedule(struct machine *machine, int64_t delay, void (*action)(void *context), void *context)
{
	push((struct action){ world.now + delay, next_serial++, machine, machine ? machine->life : 0, action,
			      context });
}

static void run_machine(struct machine *machine)
{
	if (machine && machine->up && machine->run)
		machine->run(machine);
}

/* What a pause held back runs in any order afterwards, as threads do. */
static void run_action(struct action action)
{
	struct machine *machine = action.machine;
	if (machine && machine->life != action.life)
		return;
	if (machine && machine->paused_until > world.now) {
		action.due = machine->paused_until + random_below(200);
		push(action);
		return;
	}
	action.run(action.context);
	run_machine(machine);
}

static void ring(struct machine *machine)
{
	if (machine->paused_until > world.now) {
		machine->alarm = machine->paused_until + random_below(200);
		return;
	}
	machine->alarm = NEVER;
	run_machine(machine);
}

void world_step(void)
{
	struct machine *ringing = NULL;
	int64_t due = action_count ? heap[0].due : NEVER;
	for (size_t i = 0; i < machine_count; i++) {
		if (machines[i]->alarm < due) {
			ringing = machines[i];
			due = ringing->alarm;
		}
	}
	CHECK(due != NEVER, "nothing is left to happen");
	world.now = due;
	world.steps++;
	if (ringing)
		ring(ringing);
	else
		run_action(pop());
}

void world_print(const struct machine *machine, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	printf("%10.3f %-8s ", (double)world.now / MS(1), machine ? machine->name : "");
	vprintf(format, arguments);
	putchar('\n');
	va_end(arguments);
}
