#include "tests/faultfs/faults.h"

#include "tests/faultfs/spelling.h"

#include "tests/faultfs/nodes.h"

#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MOST_FAULTS = 256, LONGEST_PATTERN = 256, BAD_COMMAND = -1 };
enum effect { HANG, DELAY, FAIL };

struct fault {
	enum effect effect;
	long amount; /* milliseconds, or an errno */
	char call[LONGEST_PATTERN], path[LONGEST_PATTERN];
	bool lifted;
	long met;
};

static size_t root_length;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t lifted = PTHREAD_COND_INITIALIZER;
static struct fault faults[MOST_FAULTS]; /* mutex */
static long fault_count;		 /* mutex */

static int read_path(int fd, char ret_path[PATH_MAX])
{
	ssize_t length = readlink(link_to(fd).text, ret_path, PATH_MAX - 1);
	if (length < 0)
		return -errno;
	ret_path[length] = '\0';
	return 0;
}

int faults_init(int root)
{
	char path[PATH_MAX];
	int r = read_path(root, path);
	if (r < 0)
		return r;
	root_length = strlen(path);
	return 0;
}

static long add(enum effect effect, long amount, const char *call, const char *path)
{
	if (!call || !path || fault_count == MOST_FAULTS)
		return BAD_COMMAND;
	if (strlen(call) >= LONGEST_PATTERN || strlen(path) >= LONGEST_PATTERN)
		return BAD_COMMAND;
	struct fault *fault = &faults[fault_count];
	*fault = (struct fault){ .effect = effect, .amount = amount };
	snprintf(fault->call, sizeof fault->call, "%s", call);
	snprintf(fault->path, sizeof fault->path, "%s", path);
	return fault_count++;
}

static long lift(struct fault *fault)
{
	fault->lifted = true;
	pthread_cond_broadcast(&lifted);
	return fault->met;
}

static long obey(char *line)
{
	if (strcmp(line, "ignore-case\n") == 0) {
		spelling_ignore_case();
		return 0;
	}
	const char *verb = strsep(&line, " ");
	const char *digits = strsep(&line, " \n");
	const char *call = strsep(&line, " ");
	const char *path = strsep(&line, "\n");
	if (!digits)
		return BAD_COMMAND;
	char *end;
	long number = strtol(digits, &end, 10);
	if (end == digits || *end || number < 0)
		return BAD_COMMAND;

	if (strcmp(verb, "hang") == 0)
		return add(HANG, number, call, path);
	if (strcmp(verb, "delay") == 0)
		return add(DELAY, number, call, path);
	if (strcmp(verb, "fail") == 0)
		return add(FAIL, number, call, path);
	if (strcmp(verb, "met") == 0 && number < fault_count)
		return faults[number].met;
	if (strcmp(verb, "lift") == 0 && number < fault_count)
		return lift(&faults[number]);
	return BAD_COMMAND;
}

void faults_serve(FILE *commands, FILE *answers)
{
	char line[4 * LONGEST_PATTERN];
	while (fgets(line, sizeof line, commands)) {
		pthread_mutex_lock(&mutex);
		long answer = obey(line);
		pthread_mutex_unlock(&mutex);
		if (fprintf(answers, "%ld\n", answer) < 0 || fflush(answers) != 0)
			break;
	}
	pthread_mutex_lock(&mutex);
	for (long i = 0; i < fault_count; i++)
		lift(&faults[i]);
	pthread_mutex_unlock(&mutex);
}

static struct timespec deadline_after(long milliseconds)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	long nanoseconds = now.tv_nsec + milliseconds % 1000 * 1000000;
	return (struct timespec){ .tv_sec = now.tv_sec + milliseconds / 1000 + nanoseconds / 1000000000,
				  .tv_nsec = nanoseconds % 1000000000 };
}

/* A signal to the caller ends no wait here, just as it ends none for a file server that has gone silent. */
static int suffer(struct fault *fault)
{
	fault->met++;
	if (fault->effect == FAIL)
		return (int)fault->amount;
	struct timespec deadline = deadline_after(fault->amount);
	while (!fault->lifted) {
		if (fault->effect == HANG)
			pthread_cond_wait(&lifted, &mutex);
		else if (pthread_cond_clockwait(&lifted, &mutex, CLOCK_MONOTONIC, &deadline) == ETIMEDOUT)
			break;
	}
	return 0;
}

int faults_meet(const char *call, int fd, const char *name)
{
	char full[PATH_MAX], path[PATH_MAX + NAME_MAX + 1];
	int r = read_path(fd, full);
	if (r < 0)
		return -r;
	const char *inside = full + strnlen(full, root_length);
	if (name)
		snprintf(path, sizeof path, "%s/%s", inside, name);
	else
		snprintf(path, sizeof path, "%s", *inside ? inside : "/");

	int error = 0;
	pthread_mutex_lock(&mutex);
	for (long i = 0; i < fault_count && error == 0; i++) {
		struct fault *fault = &faults[i];
		if (!fault->lifted && fnmatch(fault->call, call, FNM_EXTMATCH) == 0 &&
		    fnmatch(fault->path, path, 0) == 0)
			error = suffer(fault);
	}
	pthread_mutex_unlock(&mutex);
	return error;
}
