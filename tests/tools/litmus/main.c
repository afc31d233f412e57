/* Checks that shared mappings of one file are sequentially consistent between directories that show the same files.
 *
 * It takes no locks. What each process has finished is noted in memory that no mount touches, and compared with what
 * the others see in the file. Send the output to a file, as a hung mount leaves children that cannot be killed.
 */
#include "tests/tools/litmus/litmus.h"

#include <err.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const char USAGE[] = "usage: litmus [-s SECONDS] [-p PROCESSES] [-n NOISE] KIND DIR DIR...\n"
			    "\n"
			    "  -s  how long to run; the default is 5. SIGINT or a violation ends the run\n"
			    "  -p  workers for each DIR; the default is 2\n"
			    "\n"
			    "KIND is one of:\n"
			    "  add   fetch-add on counters, and stores to private bytes beside them\n"
			    "  mp    message passing: data in one page, then a flag in another\n"
			    "  sb    store buffering: Dekker's mutual exclusion\n"
			    "  file  pwrite to another, growing file, then a flag in the mapping\n"
			    "  size  one worker grows the file and says so in it; the rest touch the new page\n"
			    "\n"
			    "Each letter of NOISE adds a process for each DIR, which:\n"
			    "  s     spins on a counter\n"
			    "  p     pages the file out\n"
			    "  g     grows and shrinks the file; not with the kind size\n"
			    "  o     opens, maps, stores, unmaps and closes\n"
			    "  k     kills children while they fault\n"
			    "\n"
			    "The exit status is 1 for a violation or an error, 2 for a hang and 3 for starvation.\n";

struct oracle *oracle;
char **directories;
int host_count;
int worker_count;

static enum status conclude(const struct kind *kind, bool progress)
{
	uint64_t total = 0;
	uint64_t fewest = UINT64_MAX;
	for (int id = 0; id < worker_count; id++) {
		total += oracle->rounds[id];
		if (oracle->rounds[id] < fewest)
			fewest = oracle->rounds[id];
	}
	for (int host = 0; host < host_count && !oracle->violations; host++)
		check_totals(kind, host, total);

	static const char *const VERDICTS[] = { [PASSED] = "ok", [FAILED] = "FAIL", [STARVED] = "STARVED" };
	enum status status = progress ? PASSED : STARVED;
	if (oracle->violations)
		status = FAILED;
	printf("%s %s: %" PRIu64 " rounds, %" PRIu64 " by the slowest worker\n", VERDICTS[status], kind->name, total,
	       fewest);
	return status;
}

/* The command line. */

struct plan {
	const struct kind *kind;
	const char *noises;
	double seconds;
};

static _Noreturn void misused(void)
{
	fputs(USAGE, stderr);
	exit(MISUSED);
}

static const struct kind *kind_named(const char *name)
{
	for (const struct kind *kind = KINDS; kind->name; kind++)
		if (strcmp(kind->name, name) == 0)
			return kind;
	misused();
}

static const struct noise *noise_named(char letter)
{
	for (const struct noise *noise = NOISES; noise->letter; noise++)
		if (noise->letter == letter)
			return noise;
	misused();
}

static double parse_number(const char *text, double most)
{
	char *end;
	double value = strtod(text, &end);
	if (*end || !(value > 0 && value <= most))
		misused();
	return value;
}

static struct plan parse_arguments(int argc, char **argv)
{
	struct plan plan = { .noises = "", .seconds = 5 };
	int workers_each = 2;
	int flag;
	while ((flag = getopt(argc, argv, "s:p:n:")) != -1) {
		if (flag == 's')
			plan.seconds = parse_number(optarg, INT_MAX);
		else if (flag == 'p')
			workers_each = (int)parse_number(optarg, MOST_WORKERS);
		else if (flag == 'n')
			plan.noises = optarg;
		else
			misused();
	}
	host_count = argc - optind - 1;
	worker_count = workers_each * host_count;
	if (host_count < 2 || worker_count < 2 || worker_count > MOST_WORKERS)
		misused();
	if (worker_count + strlen(plan.noises) * host_count > MOST_CHILDREN)
		misused();
	directories = argv + optind + 1;
	plan.kind = kind_named(argv[optind]);
	for (const char *letter = plan.noises; *letter; letter++)
		if (noise_named(*letter)->resizes && plan.kind->resizes)
			misused();
	return plan;
}

int main(int argc, char **argv)
{
	struct plan plan = parse_arguments(argc, argv);
	setbuf(stdout, NULL);
	oracle = mmap(NULL, sizeof(*oracle), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (oracle == MAP_FAILED)
		err(FAILED, "mmap");

	end_early_on_interrupt();
	make_files(plan.kind);
	for (int id = 0; id < worker_count; id++)
		start_worker(plan.kind, id);
	for (const char *letter = plan.noises; *letter; letter++)
		for (int host = 0; host < host_count; host++)
			start_noise(noise_named(*letter), host);
	bool progress = all_make_progress(plan.seconds);
	stop_children();
	return conclude(plan.kind, progress);
}
