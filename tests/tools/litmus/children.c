/* Starting, watching and stopping the processes. Each exits with its dirty pages mapped. */
#include "tests/tools/litmus/litmus.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static pid_t children[MOST_CHILDREN]; /* 0 once reaped */
static int child_count;
static volatile sig_atomic_t interrupted;

static double now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static bool start_child(void)
{
	pid_t pid = fork_or_fail();
	children[child_count++] = pid;
	srandom(child_count);
	return pid == 0;
}

void start_worker(const struct kind *kind, int id)
{
	if (!start_child())
		return;
	struct view view = map_on(id % host_count);
	view.id = id;
	view.peer = id - view.host + (view.host + 1) % host_count;
	for (uint64_t round = 1; !oracle->stop; round++) {
		kind->round(&view, round);
		oracle->rounds[id] = round;
	}
	_exit(PASSED);
}

void start_noise(const struct noise *noise, int host)
{
	if (!start_child())
		return;
	struct view view = noise->maps_at_each_step ? (struct view){ .host = host } : map_on(host);
	while (!oracle->stop) {
		noise->step(&view);
		if (!noise->never_pauses)
			usleep(random_below(2000));
	}
	_exit(PASSED);
}

/* Returns how many are left. */
static int reap_children(void)
{
	int left = 0;
	for (int i = 0; i < child_count; i++) {
		int status = 0;
		if (children[i] && waitpid(children[i], &status, WNOHANG) > 0)
			children[i] = 0;
		if (status != 0 && oracle->violations++ < MOST_REPORTS)
			printf("ERROR a child ended with %s\n",
			       WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "a failed call");
		left += children[i] != 0;
	}
	return left;
}

static void note_interrupt(int number)
{
	interrupted = true;
}

void end_early_on_interrupt(void)
{
	signal(SIGINT, note_interrupt);
}

static bool ends_early(void)
{
	return interrupted || oracle->violations;
}

static void watch_for(double seconds)
{
	double end = now() + seconds;
	while (now() < end && !ends_early()) {
		usleep(10000);
		reap_children();
	}
}

/* Whether each worker finishes a round in the second half. On a slow machine, that half is drawn out. */
bool all_make_progress(double seconds)
{
	uint64_t halfway[MOST_WORKERS] = { 0 };
	watch_for(seconds / 2);
	for (int id = 0; id < worker_count && !interrupted; id++)
		halfway[id] = oracle->rounds[id];
	watch_for(seconds / 2);

	double deadline = now() + PATIENCE_SECONDS;
	for (int id = 0; id < worker_count; id++) {
		while (oracle->rounds[id] == halfway[id]) {
			if (ends_early() || now() > deadline)
				return false;
			watch_for(0.01);
		}
	}
	return true;
}

void stop_children(void)
{
	double deadline = now() + PATIENCE_SECONDS;
	oracle->stop = true;
	while (reap_children() > 0 && now() < deadline)
		usleep(10000);
	int left = reap_children();
	if (left == 0)
		return;
	for (int i = 0; i < child_count; i++)
		if (children[i])
			kill(children[i], SIGKILL);
	printf("HANG of %d processes\n", left);
	exit(HUNG);
}
