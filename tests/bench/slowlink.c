/* A TCP relay on loopback that holds every byte back for a fixed time, each way, and does not limit the rate.
 *
 *   slowlink PORT TARGET_PORT MICROSECONDS
 *
 * It prints "listening" when it is. It stands in for netem, which not every kernel has.
 */
#include <err.h>
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>
#include <utlist.h>

enum { CHUNK_BYTES = 256 << 10, NS_PER_US = 1000, NS_PER_S = 1000000000, MOST_DELAY_US = 10000000 };

struct chunk {
	struct chunk *prev, *next;
	int64_t due_ns;
	size_t length;
	size_t sent;
	char bytes[];
};

/* One way of a connection. Its own thread alone uses it. */
struct direction {
	int source;
	int sink;
	int64_t delay_ns;
	bool source_ended;
	struct chunk *in_flight; /* oldest first */
};

static int64_t now_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (int64_t)now.tv_sec * NS_PER_S + now.tv_nsec;
}

static void receive(struct direction *direction)
{
	int64_t due_ns = now_ns() + direction->delay_ns;
	struct chunk *chunk = malloc(sizeof *chunk + CHUNK_BYTES);
	if (!chunk)
		err(1, "malloc");
	ssize_t length = recv(direction->source, chunk->bytes, CHUNK_BYTES, 0);
	if (length <= 0) {
		direction->source_ended = true;
		free(chunk);
		return;
	}
	chunk = realloc(chunk, sizeof *chunk + length);
	if (!chunk)
		err(1, "realloc");
	*chunk = (struct chunk){ .due_ns = due_ns, .length = length };
	DL_APPEND(direction->in_flight, chunk);
}

/* Sends what the sink takes of the oldest chunk. If the far end has gone, the chunk is dropped. */
static void deliver(struct direction *direction)
{
	struct chunk *chunk = direction->in_flight;
	size_t left = chunk->length - chunk->sent;
	ssize_t sent = send(direction->sink, chunk->bytes + chunk->sent, left, MSG_DONTWAIT | MSG_NOSIGNAL);
	if (sent < 0 && errno == EAGAIN)
		return;
	if (sent >= 0 && (size_t)sent < left) {
		chunk->sent += sent;
		return;
	}
	DL_DELETE(direction->in_flight, chunk);
	free(chunk);
}

static void step(struct direction *direction)
{
	int64_t wait_ns = direction->in_flight ? direction->in_flight->due_ns - now_ns() : 0;
	bool due = direction->in_flight && wait_ns <= 0;
	struct timespec wait = { .tv_sec = wait_ns / NS_PER_S, .tv_nsec = wait_ns % NS_PER_S };
	struct pollfd ends[] = {
		{ .fd = direction->source_ended ? -1 : direction->source, .events = POLLIN },
		{ .fd = due ? direction->sink : -1, .events = POLLOUT },
	};
	if (ppoll(ends, 2, wait_ns > 0 ? &wait : NULL, NULL) < 0 && errno != EINTR)
		err(1, "ppoll");
	if (due && ends[1].revents)
		deliver(direction);
	if (ends[0].revents)
		receive(direction);
}

static void *carry(void *context)
{
	struct direction *direction = context;
	while (!direction->source_ended || direction->in_flight)
		step(direction);
	shutdown(direction->sink, SHUT_WR); /* fails only if the far end has gone */
	close(direction->source);
	close(direction->sink);
	free(direction);
	return NULL;
}

/* The thread gets descriptors of its own, so that either direction may end first. */
static void start_direction(int source, int sink, int64_t delay_ns)
{
	int on = 1;
	if (setsockopt(sink, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) < 0)
		err(1, "TCP_NODELAY");
	struct direction *direction = malloc(sizeof *direction);
	if (!direction)
		err(1, "malloc");
	*direction = (struct direction){ .source = dup(source), .sink = dup(sink), .delay_ns = delay_ns };
	if (direction->source < 0 || direction->sink < 0)
		err(1, "dup");
	pthread_t thread;
	if (pthread_create(&thread, NULL, carry, direction) || pthread_detach(thread))
		errx(1, "cannot start a thread");
}

static long parse_number(const char *text, long most)
{
	char *end;
	long number = strtol(text, &end, 10);
	if (end == text || *end || number < 0 || number > most)
		errx(2, "\"%s\" is not a number from 0 to %ld", text, most);
	return number;
}

static struct sockaddr_in loopback(const char *port)
{
	return (struct sockaddr_in){ .sin_family = AF_INET,
				     .sin_port = htons(parse_number(port, UINT16_MAX)),
				     .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
}

static void relay_next(int listener, const struct sockaddr_in *target, int64_t delay_ns)
{
	int client = accept(listener, NULL, NULL);
	if (client < 0)
		err(1, "accept");
	int server = socket(AF_INET, SOCK_STREAM, 0);
	if (server < 0)
		err(1, "socket");
	if (connect(server, (const struct sockaddr *)target, sizeof *target) == 0) {
		start_direction(client, server, delay_ns);
		start_direction(server, client, delay_ns);
	} else {
		warn("connect");
	}
	close(client);
	close(server);
}

int main(int argc, char **argv)
{
	if (argc != 4)
		errx(2, "usage: slowlink PORT TARGET_PORT MICROSECONDS");
	struct sockaddr_in own = loopback(argv[1]);
	struct sockaddr_in target = loopback(argv[2]);
	int64_t delay_ns = (int64_t)parse_number(argv[3], MOST_DELAY_US) * NS_PER_US;

	/* By default the kernel may end a sleep 50 µs late. */
	if (prctl(PR_SET_TIMERSLACK, 1) < 0)
		err(1, "PR_SET_TIMERSLACK");
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	if (listener < 0 || bind(listener, (struct sockaddr *)&own, sizeof own) < 0 || listen(listener, SOMAXCONN) < 0)
		err(1, "cannot listen on port %s", argv[1]);
	if (puts("listening") < 0 || fflush(stdout))
		err(1, "stdout");
	for (;;)
		relay_next(listener, &target, delay_ns);
}
