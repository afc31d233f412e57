#include "lockclient/http/resolver.h"

#include "support/clock.h"

#include <errno.h>
#include <netdb.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>

/* Every mount asks again and again while its server is away. */
enum { LOOKUP_GAP_MS = 500 };

struct host_name {
	struct host_name *next;	  /* mutex */
	struct address_list list; /* mutex; the last good answer */
	const char *failure;	  /* mutex; why there is none */
	bool looking_up;	  /* mutex */
	int64_t next_lookup_ms;	  /* mutex */
	char name[];
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t lookup_ended = PTHREAD_COND_INITIALIZER;
static struct host_name *hosts; /* mutex */

static struct host_name *find_or_add(const char *name)
{
	for (struct host_name *host = hosts; host; host = host->next)
		if (strcmp(host->name, name) == 0)
			return host;
	size_t size = strlen(name) + 1;
	struct host_name *host = calloc(1, sizeof *host + size);
	if (!host)
		return NULL;
	memcpy(host->name, name, size);
	host->next = hosts;
	hosts = host;
	return host;
}

struct host_name *resolver_find(const char *name)
{
	pthread_mutex_lock(&mutex);
	struct host_name *host = find_or_add(name);
	pthread_mutex_unlock(&mutex);
	return host;
}

/* The list's count if it is not there. */
static size_t place_of(const struct address_list *list, const char *address)
{
	size_t place = 0;
	while (place < list->count && strcmp(list->addresses[place], address) != 0)
		place++;
	return place;
}

static bool has_address(const struct address_list *list, const char *address)
{
	return place_of(list, address) < list->count;
}

static bool is_same_set(const struct address_list *a, const struct address_list *b)
{
	for (size_t i = 0; i < a->count; i++)
		if (!has_address(b, a->addresses[i]))
			return false;
	return a->count == b->count;
}

/* Returns 0 or an error of getaddrinfo. */
static int ask_system(const char *name, struct address_list *ret_list)
{
	struct addrinfo *answers, hints = { .ai_socktype = SOCK_STREAM };
	*ret_list = (struct address_list){ 0 };
	int r = getaddrinfo(name, NULL, &hints, &answers);
	if (r != 0)
		return r;
	for (const struct addrinfo *each = answers; each && ret_list->count < MOST_ADDRESSES; each = each->ai_next) {
		char *text = ret_list->addresses[ret_list->count];
		r = getnameinfo(each->ai_addr, each->ai_addrlen, text, INET6_ADDRSTRLEN, NULL, 0, NI_NUMERICHOST);
		bool is_usable = r == 0 && !strchr(text, '%'); /* libcurl takes no zone in a list of addresses */
		if (is_usable && !has_address(ret_list, text))
			ret_list->count++;
	}
	freeaddrinfo(answers);
	return ret_list->count ? 0 : EAI_NODATA;
}

static void end_lookup(struct host_name *host, const char *failure)
{
	host->failure = failure;
	host->looking_up = false;
	host->next_lookup_ms = clock_now_ms() + LOOKUP_GAP_MS;
	pthread_cond_broadcast(&lookup_ended);
}

static void *look_up(void *context)
{
	struct host_name *host = context;
	struct address_list list;
	pthread_setname_np(pthread_self(), "resolver");
	int r = ask_system(host->name, &list);
	pthread_mutex_lock(&mutex);
	if (r == 0 && !is_same_set(&list, &host->list))
		host->list = list;
	end_lookup(host, r == 0 ? NULL : gai_strerror(r));
	pthread_mutex_unlock(&mutex);
	return NULL;
}

/* Nothing can interrupt getaddrinfo, so nobody joins its thread, and an exit does not wait for it. */
static void start_lookup(struct host_name *host)
{
	if (host->looking_up || clock_now_ms() < host->next_lookup_ms)
		return;
	pthread_t thread;
	sigset_t all, before;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	host->looking_up = pthread_create(&thread, NULL, look_up, host) == 0;
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (host->looking_up)
		pthread_detach(thread);
	else
		end_lookup(host, "cannot start a thread for the lookup");
}

void resolver_refresh(struct host_name *host)
{
	pthread_mutex_lock(&mutex);
	start_lookup(host);
	pthread_mutex_unlock(&mutex);
}

static int await_first_answer(struct host_name *host, int64_t wait_ms)
{
	struct timespec deadline = clock_deadline(CLOCK_MONOTONIC, wait_ms);
	start_lookup(host);
	while (host->looking_up)
		if (pthread_cond_clockwait(&lookup_ended, &mutex, CLOCK_MONOTONIC, &deadline) != 0)
			return -EINPROGRESS;
	return host->list.count ? 0 : -ENOENT;
}

int resolver_get(struct host_name *host, int64_t wait_ms, struct address_list *ret_list, const char **ret_cause)
{
	pthread_mutex_lock(&mutex);
	int r = host->list.count ? 0 : await_first_answer(host, wait_ms);
	*ret_list = host->list;
	*ret_cause = host->failure;
	pthread_mutex_unlock(&mutex);
	return r;
}

bool resolver_lists(struct host_name *host, const char *address)
{
	pthread_mutex_lock(&mutex);
	bool found = has_address(&host->list, address);
	pthread_mutex_unlock(&mutex);
	return found;
}

static void swap_with_next(struct address_list *list, size_t place)
{
	char kept[INET6_ADDRSTRLEN];
	memcpy(kept, list->addresses[place], sizeof kept);
	memcpy(list->addresses[place], list->addresses[place + 1], sizeof kept);
	memcpy(list->addresses[place + 1], kept, sizeof kept);
}

void resolver_prefer(struct host_name *host, const char *address)
{
	pthread_mutex_lock(&mutex);
	for (size_t place = place_of(&host->list, address); place > 0 && place < host->list.count; place--)
		swap_with_next(&host->list, place - 1);
	pthread_mutex_unlock(&mutex);
}

void resolver_demote(struct host_name *host, const char *address)
{
	pthread_mutex_lock(&mutex);
	for (size_t place = place_of(&host->list, address); place + 1 < host->list.count; place++)
		swap_with_next(&host->list, place);
	pthread_mutex_unlock(&mutex);
}
