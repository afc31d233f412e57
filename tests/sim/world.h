/* The simulation's time, chance and memory. One thread runs one schedule at a time, and its seed decides all. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* True time is in microseconds. Only a machine's own clock is in milliseconds. */
#define MS(count) ((int64_t)(count)*1000)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

enum weather {
	WEATHER_CALM,	/* no fault at all */
	WEATHER_BENIGN, /* only what must cost no lock: restarts, slot moves, repeated messages */
	WEATHER_STORM,	/* anything */
};

struct machine {
	char name[16];
	bool up;
	unsigned life; /* rises with each crash */
	int64_t paused_until, isolated_until;
	int64_t clock_offset, clock_rate;
	int64_t alarm;
	void (*run)(struct machine *machine); /* after each of its actions, and at its alarm; may be NULL */
};

struct world {
	uint64_t seed;
	int64_t now;
	enum weather weather;
	bool healed;	      /* faults have stopped for good */
	bool has_old_parties; /* some mounts and servers may be from before every feature */
	bool tracing;
	uint64_t steps;
};

extern struct world world;

void world_reset(uint64_t seed);
/* Runs the next action or alarm. */
void world_step(void);

uint64_t random_bits(void);
uint32_t random_below(uint32_t bound);
int64_t random_between(int64_t least, int64_t most);
/* Each power of two between the bounds is about as likely as the next. `least` is above 0. */
int64_t random_scale(int64_t least, int64_t most);
bool chance(unsigned percent);

/* Zeroed memory that lasts until the schedule ends. It never fails, unlike malloc, which is also checked for leaks. */
void *world_allocate(size_t size);
void *world_copy(const void *memory, size_t size);
const char *world_copy_text(const char *text);

/* Adds a machine that is up, with a clock that drifts within the bound of core/timing.h. */
void machine_add(struct machine *machine, const char *kind, unsigned index, void (*run)(struct machine *machine));
int64_t machine_clock(const struct machine *machine);
/* `run` is called once the machine's own clock reads `clock_ms`. Replaces the last alarm; NEVER clears it. */
void machine_set_alarm(struct machine *machine, int64_t clock_ms);
/* Takes it down and drops its actions. Set `up` to bring it back. */
void machine_crash(struct machine *machine);
bool machine_is_isolated(const struct machine *machine);

/* Runs `action` after `delay`, or when the machine's pause ends; never if it crashes first. `machine` may be NULL. */
void world_schedule(struct machine *machine, int64_t delay, void (*action)(void *context), void *context);

/* Ends the schedule as failed. */
__attribute__((format(printf, 1, 2), noreturn)) void world_fail(const char *format, ...);
__attribute__((format(printf, 2, 3))) void world_print(const struct machine *machine, const char *format, ...);

#define CHECK(condition, ...) ((condition) ? (void)0 : world_fail(__VA_ARGS__))
#define TRACE(machine, ...) (world.tracing ? world_print(machine, __VA_ARGS__) : (void)0)
