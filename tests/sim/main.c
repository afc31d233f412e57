/* Runs schedules in a child process, so that a crash or a hang names its seed just as a failed check does. */
#include "tests/sim/schedule.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { HANG_SECONDS = 120, REPLAY_EVERY = 64 };

static const char usage[] = "Usage: simulate [--store NAME] [--first SEED] [--count N] [--failures N]\n"
			    "       simulate [--store NAME] --replay SEED\n"
			    "Runs N schedules (1000) until N have failed (1), or prints each step of one.\n";

static const struct store_model *const stores[] = { &directory_model, &cluster_model };

struct plan {
	const struct store_model *store;
	uint64_t first, count, most_failures;
};

/* Shared with the child. */
static struct progress {
	uint64_t seed, steps;
	int64_t simulated;
	bool explained;
} * progress;

void world_fail(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	printf("seed %" PRIu64 " at %.3f ms: ", world.seed, (double)world.now / MS(1));
	vprintf(format, arguments);
	putchar('\n');
	va_end(arguments);
	progress->explained = fflush(stdout) == 0;
	_exit(EXIT_FAILURE);
}

static uint64_t run_for_fingerprint(uint64_t seed, const struct store_model *store)
{
	schedule_run(seed, store);
	return random_bits() ^ world.steps ^ (uint64_t)world.now;
}

static void run_rest(const struct plan *plan)
{
	for (; progress->seed - plan->first < plan->count; progress->seed++) {
		alarm(HANG_SECONDS);
		uint64_t fingerprint = run_for_fingerprint(progress->seed, plan->store);
		progress->steps += world.steps;
		progress->simulated += world.now;
		if (progress->seed % REPLAY_EVERY == 0 && !world.tracing)
			CHECK(run_for_fingerprint(progress->seed, plan->store) == fingerprint,
			      "the schedule ran differently the second time");
	}
}

/* Returns whether the child got to the end. */
static bool run_child(const struct plan *plan)
{
	int status;
	progress->explained = false;
	pid_t child = fflush(stdout) == 0 ? fork() : -1;
	if (child == 0) {
		run_rest(plan);
		exit(EXIT_SUCCESS);
	}
	if (child < 0 || waitpid(child, &status, 0) < 0) {
		perror("simulate");
		exit(2);
	}
	if (status && !progress->explained)
		printf("seed %" PRIu64 ": %s\n", progress->seed,
		       WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "a sanitizer stopped it");
	return status == 0;
}

static bool parse_number(const char *text, uint64_t *ret_number)
{
	char *end;
	*ret_number = strtoull(text, &end, 10);
	return *text >= '0' && *text <= '9' && !*end;
}

static bool parse_option(int option, const char *text, struct plan *plan)
{
	switch (option) {
	case 's':
		plan->store = NULL;
		for (size_t i = 0; i < COUNT_OF(stores); i++)
			if (strcmp(stores[i]->name, text) == 0)
				plan->store = stores[i];
		return plan->store != NULL;
	case 'r':
		world.tracing = true;
		plan->count = 1;
		return parse_number(text, &plan->first) && setvbuf(stdout, NULL, _IOLBF, 0) == 0;
	case 'f':
		return parse_number(text, &plan->first);
	case 'c':
		return parse_number(text, &plan->count);
	case 'x':
		return parse_number(text, &plan->most_failures) && plan->most_failures;
	default:
		return false;
	}
}

static bool parse_arguments(int argc, char **argv, struct plan *plan)
{
	static const struct option options[] = {
		{ "store", required_argument, NULL, 's' },    { "replay", required_argument, NULL, 'r' },
		{ "first", required_argument, NULL, 'f' },    { "count", required_argument, NULL, 'c' },
		{ "failures", required_argument, NULL, 'x' }, { 0 },
	};
	for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;)
		if (!parse_option(option, optarg, plan))
			return false;
	return optind == argc;
}

int main(int argc, char **argv)
{
	struct plan plan = { stores[0], 1, 1000, 1 };
	if (!parse_arguments(argc, argv, &plan)) {
		(void)fputs(usage, stderr);
		return 2;
	}
	progress = mmap(NULL, sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (progress == MAP_FAILED) {
		perror("simulate");
		return 2;
	}
	uint64_t failures = 0, last_failed = 0;
	for (progress->seed = plan.first; failures < plan.most_failures && !run_child(&plan); failures++)
		last_failed = progress->seed++;
	printf("%s: %" PRIu64 " schedules, %" PRIu64 " failed; %" PRIu64 " steps, %" PRId64 " simulated seconds\n",
	       plan.store->name, progress->seed - plan.first, failures, progress->steps,
	       progress->simulated / MS(1000));
	if (failures && !world.tracing)
		printf("To see each step: %s --store %s --replay %" PRIu64 "\n", argv[0], plan.store->name,
		       last_failed);
	return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
