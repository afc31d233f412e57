/* The transport against a scripted server on loopback. TLS is tested end to end. */
#include "lockclient/http/transport.h"
#include "support/keyring.h"
#include "tests/unit/unit.h"

#include <arpa/inet.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REPLY(status, length, body) "HTTP/1.1 " status "\r\nContent-Length: " #length "\r\n\r\n" body
#define GOOD REPLY("200 OK", 2, "{}")

enum { PATIENCE_MS = 60000 };

/* Answers that are not sent as they stand. */
static char hang_up[1], stay_silent[1], cancel[1], seal_it[1], repeat[1];

static struct {
	int listener;
	char address[32];
	pthread_t thread;
	const char *const *script; /* the server's thread only; ends in NULL */
	char sealed[512];	   /* the same */
	atomic_int connections;
	pthread_mutex_t mutex;
	char request[2048]; /* mutex */
} mock = { .mutex = PTHREAD_MUTEX_INITIALIZER };

static struct keyring *keys;
static struct transport_config config;
static struct transport *transport;
static struct transport_reply reply;

static bool receive(int fd)
{
	char text[sizeof mock.request] = "";
	for (size_t length = 0; !strstr(text, text[0] == 'G' ? "\r\n\r\n" : "\r\n\r\nask");) {
		ssize_t got = read(fd, text + length, sizeof text - 1 - length);
		if (got <= 0)
			return false;
		length += got;
	}
	pthread_mutex_lock(&mock.mutex);
	memcpy(mock.request, text, sizeof text);
	pthread_mutex_unlock(&mock.mutex);
	return true;
}

static const char *sealed_answer(void)
{
	char seal[SEAL_BYTES];
	struct seal_context context;
	const char *header = strstr(mock.request, SEAL_HEADER);
	if (!header || sscanf(header, SEAL_HEADER ": %200s", seal) != 1 ||
	    !seal_check_request(keys, "/v1/x", "ask", 3, seal, &context))
		return REPLY("401 No", 0, "");
	seal_reply(&context, 200, "{}", 2, seal);
	snprintf(mock.sealed, sizeof mock.sealed, "HTTP/1.1 200 OK\r\nlatchfs-seal: %s\r\nContent-Length: 2\r\n\r\n{}",
		 seal);
	return mock.sealed;
}

static void converse(int fd)
{
	while (receive(fd) && *mock.script) {
		const char *answer = *mock.script++;
		if (answer == cancel)
			transport_abort(transport);
		answer = answer == seal_it ? sealed_answer() : answer == repeat ? mock.sealed : answer;
		if (send(fd, answer, strlen(answer), MSG_NOSIGNAL) < 0)
			return;
		if (*mock.script == hang_up) {
			mock.script++;
			return;
		}
	}
}

static void *serve(void *unused)
{
	for (int fd; (fd = accept(mock.listener, NULL, NULL)) >= 0; close(fd)) {
		mock.connections++;
		converse(fd);
	}
	return NULL;
}

static void start(struct transport_config wanted, const char *const *script)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	socklen_t size = sizeof address;
	config = wanted;
	transport = transport_new(&config);
	assert_non_null(transport);
	mock.listener = socket(AF_INET, SOCK_STREAM, 0);
	assert_int_equal(bind(mock.listener, (struct sockaddr *)&address, size), 0);
	assert_int_equal(listen(mock.listener, 4), 0);
	assert_int_equal(getsockname(mock.listener, (struct sockaddr *)&address, &size), 0);
	snprintf(mock.address, sizeof mock.address, "127.0.0.1:%d", ntohs(address.sin_port));
	mock.script = script;
	mock.connections = 0;
	assert_int_equal(pthread_create(&mock.thread, NULL, serve, NULL), 0);
}

#define START(wanted, ...)                                                                                             \
	static const char *const script[] = { __VA_ARGS__, NULL };                                                     \
	start((struct transport_config){ wanted }, script)

static int finish(void **state)
{
	transport_free(transport);
	shutdown(mock.listener, SHUT_RDWR);
	return pthread_join(mock.thread, NULL) || close(mock.listener);
}

static int post_within(int64_t timeout_ms)
{
	return transport_post(transport,
			      &(struct transport_request){ mock.address, "/v1/x", "ask", 3, timeout_ms, NULL }, &reply);
}

static void assert_post(int result, const char *cause)
{
	int got = post_within(PATIENCE_MS);
	if (got != result || !strstr(reply.error, cause))
		fail_msg("got %d \"%s\", not %d \"%s\"", got, reply.error, result, cause);
}

static bool was_sent(const char *text)
{
	pthread_mutex_lock(&mock.mutex);
	bool found = strstr(mock.request, text);
	pthread_mutex_unlock(&mock.mutex);
	return found;
}

static void one_connection_carries_posts_and_gets(void **state)
{
	START(0, GOOD, REPLY("200 OK", 1, "x"), GOOD, hang_up, GOOD);
	assert_post(0, "");
	assert_true(was_sent("POST /v1/x HTTP/1.1\r\n"));
	assert_string_equal(reply.body, "{}");
	char url[64];
	snprintf(url, sizeof url, "http://%s/", mock.address);
	struct transport_request get = { url, "/y", NULL, 0, PATIENCE_MS, (const char *[]){ "A: b", NULL } };
	assert_int_equal(transport_post(transport, &get, &reply), 0);
	assert_true(was_sent("GET /y HTTP/1.1\r\n") && was_sent("\r\nA: b\r\n"));
	assert_string_equal(reply.body, "x");
	assert_post(0, "");
	assert_int_equal(mock.connections, 1);
	assert_post(0, "");
	assert_int_equal(mock.connections, 2);
}

static void other_statuses_quote_the_server(void **state)
{
	START(0, REPLY("400 Bad", 19, "{\"error\":\"a\\nline\"}"), REPLY("502 Bad", 6, "<html>"),
	      REPLY("401 No", 0, ""), "HTTP/1.1 307 Moved\r\nLocation: /z\r\nContent-Length: 0\r\n\r\n", GOOD);
	assert_post(-EPROTO, "HTTP 400: a\\x0aline");
	assert_post(-EPROTO, "HTTP 502");
	assert_int_equal(reply.status, 502);
	assert_string_equal(reply.body, "<html>");
	assert_post(-EACCES, "missing key");
	assert_post(-EPROTO, "redirect");
}

static void an_error_of_etcd_3_6_keeps_its_text(void **state)
{
	START(0, REPLY("503 Service Unavailable", 46, "{\"code\":14, \"message\":\"etcdserver: no leader\"}"));
	assert_post(-EPROTO, "HTTP 503: etcdserver: no leader");
}

static void loopback_addresses_are_told_from_others(void **state)
{
	assert_true(transport_is_loopback("127.0.1.1:1"));
	assert_true(transport_is_loopback("https://LocalHost"));
	assert_true(transport_is_loopback("[::1]:1"));
	assert_false(transport_is_loopback("127.example:1"));
	assert_false(transport_is_loopback("10.0.0.1:1"));
}

static void broken_replies_fail(void **state)
{
	START(.max_reply_bytes = 2, REPLY("200 OK", 9, "{}"), hang_up, "garbage\r\n\r\n", hang_up,
	      REPLY("200 OK", 3, "[1]"), GOOD);
	assert_post(-ECONNREFUSED, "no whole reply");
	assert_post(-ECONNREFUSED, "no whole reply");
	assert_post(-EMSGSIZE, "too large");
	assert_post(0, "");
}

static void a_closed_port_is_named(void **state)
{
	START(0, GOOD);
	assert_int_equal(shutdown(mock.listener, SHUT_RDWR), 0);
	assert_post(-ECONNREFUSED, "Connection refused");
}

static void a_timeout_drops_its_connection(void **state)
{
	START(0, GOOD, stay_silent, GOOD);
	assert_post(0, "");
	assert_int_equal(post_within(1000), -ETIMEDOUT);
	assert_post(0, "");
	assert_int_equal(mock.connections, 2);
}

static void an_abort_ends_this_post_and_the_next(void **state)
{
	START(0, cancel, GOOD);
	assert_int_equal(post_within(INT64_MAX), -ECANCELED);
	assert_post(-ECANCELED, "cancelled");
}

static void only_a_reply_sealed_for_this_request_counts(void **state)
{
	START(.keys = keys, seal_it, repeat, GOOD, REPLY("401 No", 0, ""), seal_it);
	assert_post(0, "");
	assert_post(-EACCES, "replayed");
	assert_int_equal(reply.length, 0);
	assert_post(-EACCES, "not sealed");
	assert_post(-EACCES, "wrong key");
	assert_post(0, "");
}

static void addresses_are_checked(void **state)
{
	static const char *const good[] = {
		"a", "[::1]", "a:1", "[::1]:7390", "http://a", "https://a.example:1/", "https://a/below"
	};
	static const char *const bad[] = {
		"",	 "7390",     "a:",    ":1",	   "a:0",	 "a:65536",	  "a:x",
		"a b:1", "a:1/path", "::1:2", "ftp://a:1", "http://a?b", "http://u:pw@a", "http://"
	};
	for (size_t i = 0; i < sizeof good / sizeof *good; i++)
		if (transport_check_address(good[i], reply.error) != 0)
			fail_msg("%s", reply.error);
	for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
		if (transport_check_address(bad[i], reply.error) != -EINVAL || strstr(reply.error, "pw"))
			fail_msg("\"%s\" was accepted or shown", bad[i]);
}

static void assert_completed(const char *address, const char *expected)
{
	char full[FULL_ADDRESS_BYTES];
	transport_complete_address(address, full);
	assert_string_equal(full, expected);
}

static void only_a_bare_host_gets_the_default_port(void **state)
{
	assert_completed("a", "a:7390");
	assert_completed("[::1]", "[::1]:7390");
	assert_completed("[::1]:1", "[::1]:1");
	assert_completed("https://a", "https://a");
	assert_int_equal(transport_check_full_address("a", reply.error), -EINVAL);
}

static void an_ipv6_address_is_told_to_use_brackets(void **state)
{
	static const char *const bad[] = { "::1", "fd00::1:7390", "https://fd00::1/" };
	for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
		assert_int_equal(transport_check_address(bad[i], reply.error), -EINVAL);
		assert_non_null(strstr(reply.error, "in brackets"));
	}
}

static int open_keys(void **state)
{
	char path[64];
	snprintf(path, sizeof path, "/tmp/latchfs-transport.%d.key", getpid());
	return transport_global_init() || keyring_generate(path, reply.error) ||
	       keyring_open(path, &keys, reply.error) || unlink(path);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(one_connection_carries_posts_and_gets, finish),
		cmocka_unit_test_teardown(other_statuses_quote_the_server, finish),
		cmocka_unit_test_teardown(broken_replies_fail, finish),
		cmocka_unit_test(only_a_bare_host_gets_the_default_port),
		cmocka_unit_test(an_ipv6_address_is_told_to_use_brackets),
		cmocka_unit_test_teardown(a_closed_port_is_named, finish),
		cmocka_unit_test_teardown(a_timeout_drops_its_connection, finish),
		cmocka_unit_test_teardown(an_abort_ends_this_post_and_the_next, finish),
		cmocka_unit_test_teardown(only_a_reply_sealed_for_this_request_counts, finish),
		cmocka_unit_test_teardown(an_error_of_etcd_3_6_keeps_its_text, finish),
		cmocka_unit_test(addresses_are_checked),
		cmocka_unit_test(loopback_addresses_are_told_from_others),
	};
	int failures = cmocka_run_group_tests(tests, open_keys, NULL);
	keyring_free(keys);
	return failures;
}
