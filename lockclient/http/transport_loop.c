#include "lockclient/http/transport_loop.h"

#include "core/timing.h"
#include "support/clock.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* The abort, a resolver, and a connection in each address family, with room to spare. */
enum { WATCH_COUNT = 8 };

struct transport_loop {
	CURLM *multi;
	struct pollfd watches[WATCH_COUNT]; /* the first is `abort_fd` */
	nfds_t watch_count;
	int abort_fd;
	atomic_bool aborted;
};

static int on_socket(CURL *easy, curl_socket_t fd, int what, void *context, void *unused)
{
	struct transport_loop *loop = context;
	nfds_t i = 1;
	while (i < loop->watch_count && loop->watches[i].fd != fd)
		i++;
	if (what == CURL_POLL_REMOVE) {
		if (i < loop->watch_count)
			loop->watches[i] = loop->watches[--loop->watch_count];
		return 0;
	}
	if (i == WATCH_COUNT)
		return -1;
	if (i == loop->watch_count)
		loop->watch_count++;
	short events = (what & CURL_POLL_IN ? POLLIN : 0) | (what & CURL_POLL_OUT ? POLLOUT : 0);
	loop->watches[i] = (struct pollfd){ .fd = fd, .events = events };
	return 0;
}

struct transport_loop *transport_loop_new(void)
{
	struct transport_loop *loop = calloc(1, sizeof *loop);
	if (!loop)
		return NULL;
	loop->abort_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	loop->watches[loop->watch_count++] = (struct pollfd){ .fd = loop->abort_fd, .events = POLLIN };
	loop->multi = curl_multi_init();
	if (loop->abort_fd < 0 || !loop->multi || curl_multi_setopt(loop->multi, CURLMOPT_SOCKETFUNCTION, on_socket) ||
	    curl_multi_setopt(loop->multi, CURLMOPT_SOCKETDATA, loop) ||
	    curl_multi_setopt(loop->multi, CURLMOPT_MAXCONNECTS, 1L)) {
		transport_loop_free(loop);
		return NULL;
	}
	return loop;
}

void transport_loop_free(struct transport_loop *loop)
{
	if (!loop)
		return;
	curl_multi_cleanup(loop->multi);
	if (loop->abort_fd >= 0)
		close(loop->abort_fd);
	free(loop);
}

static int act(struct transport_loop *loop, curl_socket_t fd, short events)
{
	int running;
	int mask = (events & ~POLLOUT ? CURL_CSELECT_IN : 0) | (events & POLLOUT ? CURL_CSELECT_OUT : 0);
	return curl_multi_socket_action(loop->multi, fd, mask, &running) == CURLM_OK ? 0 : -ENOMEM;
}

/* Lets libcurl handle its timer or one ready socket, waiting up to `left_ms` for either. */
static int step(struct transport_loop *loop, int64_t left_ms)
{
	long timer_ms;
	if (curl_multi_timeout(loop->multi, &timer_ms) != CURLM_OK)
		return -ENOMEM;
	if (timer_ms == 0)
		return act(loop, CURL_SOCKET_TIMEOUT, 0);
	if (poll(loop->watches, loop->watch_count, (int)earlier(timer_ms < 0 ? INT_MAX : timer_ms, left_ms)) < 0)
		return errno == EINTR ? 0 : -ENOMEM;
	for (nfds_t i = 1; i < loop->watch_count; i++)
		if (loop->watches[i].revents)
			return act(loop, loop->watches[i].fd, loop->watches[i].revents);
	return 0;
}

int transport_loop_begin(struct transport_loop *loop, CURL *easy)
{
	return curl_multi_add_handle(loop->multi, easy) == CURLM_OK ? 0 : -ENOMEM;
}

int transport_loop_run(struct transport_loop *loop, int64_t deadline_ms, CURLcode *ret_code)
{
	for (;;) {
		int64_t now = clock_now_ms();
		if (atomic_load(&loop->aborted))
			return -ECANCELED;
		if (now >= deadline_ms)
			return -ETIMEDOUT;
		int queued, r = step(loop, deadline_ms - now);
		if (r < 0)
			return r;
		const CURLMsg *message = curl_multi_info_read(loop->multi, &queued);
		if (message && message->msg == CURLMSG_DONE) {
			*ret_code = message->data.result;
			return 0;
		}
	}
}

/* This closes the connection of an unfinished transfer, so a late reply cannot answer the next request. */
void transport_loop_end(struct transport_loop *loop, CURL *easy)
{
	curl_multi_remove_handle(loop->multi, easy);
}

bool transport_loop_is_aborted(const struct transport_loop *loop)
{
	return atomic_load(&loop->aborted);
}

void transport_loop_abort(struct transport_loop *loop)
{
	atomic_store(&loop->aborted, true);
	eventfd_write(loop->abort_fd, 1); /* fails only when it is readable already */
}
