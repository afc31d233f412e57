#include "lockclient/http/destination.h"

#include <arpa/inet.h>
#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

void destination_done(struct destination *destination)
{
	free(destination->name_and_port);
	curl_slist_free_all(destination->entry);
}

static bool is_below_localhost(const char *name)
{
	const char *last_dot = strrchr(name, '.');
	return strcasecmp(last_dot ? last_dot + 1 : name, "localhost") == 0;
}

/* libcurl answers for localhost and its subdomains itself, and knows a name that is not ASCII by another spelling. */
static bool needs_lookup(const char *name)
{
	struct in_addr address;
	if (name[0] == '[' || inet_pton(AF_INET, name, &address) == 1 || is_below_localhost(name))
		return false;
	for (const char *each = name; *each; each++)
		if ((unsigned char)*each > '~')
			return false;
	return true;
}

static int set_name(struct destination *destination, const char *name, const char *port)
{
	if (!needs_lookup(name)) {
		destination->host = NULL;
		return 0;
	}
	char *name_and_port;
	struct host_name *host = resolver_find(name);
	if (!host || asprintf(&name_and_port, "%s:%s", name, port) < 0)
		return -ENOMEM;
	if (host != destination->host || strcmp(name_and_port, destination->name_and_port) != 0)
		destination->pinned.count = 0;
	free(destination->name_and_port);
	destination->name_and_port = name_and_port;
	destination->host = host;
	return 0;
}

int destination_set(struct destination *destination, CURLU *url)
{
	char *name = NULL, *port = NULL;
	int r = -ENOMEM;
	if (curl_url_get(url, CURLUPART_HOST, &name, 0) == CURLUE_OK &&
	    curl_url_get(url, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) == CURLUE_OK)
		r = set_name(destination, name, port);
	curl_free(name);
	curl_free(port);
	return r;
}

static bool is_pinned(const struct destination *destination, const struct address_list *list)
{
	if (list->count != destination->pinned.count)
		return false;
	for (size_t i = 0; i < list->count; i++)
		if (strcmp(list->addresses[i], destination->pinned.addresses[i]) != 0)
			return false;
	return true;
}

/* NAME:PORT:ADDRESS,[ADDRESS]... Returns NULL if memory is short. */
static struct curl_slist *make_entry(const char *name_and_port, const struct address_list *list)
{
	char addresses[MOST_ADDRESSES * (INET6_ADDRSTRLEN + sizeof "[],")], *end = addresses, *text;
	for (size_t i = 0; i < list->count; i++) {
		bool is_ipv6 = strchr(list->addresses[i], ':');
		end = stpcpy(end, i ? "," : "");
		end = stpcpy(end, is_ipv6 ? "[" : "");
		end = stpcpy(end, list->addresses[i]);
		end = stpcpy(end, is_ipv6 ? "]" : "");
	}
	if (asprintf(&text, "%s:%.*s", name_and_port, (int)(end - addresses), addresses) < 0)
		return NULL;
	struct curl_slist *entry = curl_slist_append(NULL, text);
	free(text);
	return entry;
}

static int pin(struct destination *destination, CURL *easy, const struct address_list *list)
{
	struct curl_slist *entry = make_entry(destination->name_and_port, list);
	if (!entry || curl_easy_setopt(easy, CURLOPT_RESOLVE, entry)) {
		curl_slist_free_all(entry);
		return -ENOMEM;
	}
	curl_slist_free_all(destination->entry);
	destination->entry = entry;
	destination->pinned = *list;
	return 0;
}

int destination_prepare(struct destination *destination, CURL *easy, int64_t wait_ms, const char **ret_cause)
{
	assert(destination->host);
	struct address_list list;
	int r = resolver_get(destination->host, wait_ms, &list, ret_cause);
	if (r < 0)
		return r;
	bool is_news = !is_pinned(destination, &list);
	destination->is_outdated |= is_news;
	/* A refusal leaves its connection open, and may be from whoever has the server's old address now. libcurl keeps
	 * that connection until another has been made, which can take many tries if the server has yet to start. */
	if (curl_easy_setopt(easy, CURLOPT_FRESH_CONNECT, (long)(destination->is_outdated && destination->failed)))
		return -ENOMEM;
	return is_news ? pin(destination, easy, &list) : 0;
}

bool destination_is_connected(CURL *easy)
{
	long bytes_sent = 0;
	return curl_easy_getinfo(easy, CURLINFO_REQUEST_SIZE, &bytes_sent) != CURLE_OK || bytes_sent > 0;
}

bool destination_has_moved(struct destination *destination)
{
	assert(destination->host);
	resolver_refresh(destination->host);
	return !resolver_lists(destination->host, destination->pinned.addresses[0]);
}

/* Whether the request had a reply on a new connection, which libcurl then keeps in place of the last. */
static bool has_reconnected(CURL *easy)
{
	long new_connections = 0, status = 0;
	if (curl_easy_getinfo(easy, CURLINFO_NUM_CONNECTS, &new_connections) || !new_connections)
		return false;
	return curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &status) == CURLE_OK && status != 0;
}

void destination_learn(struct destination *destination, CURL *easy, bool succeeded)
{
	assert(destination->host);
	bool is_new_connection = has_reconnected(easy);
	if (is_new_connection)
		destination->is_outdated = false;
	destination->failed = !succeeded;
	if (!succeeded) {
		if (destination->pinned.count)
			resolver_demote(destination->host, destination->pinned.addresses[0]);
		resolver_refresh(destination->host);
		return;
	}
	char *address = NULL;
	if (is_new_connection && curl_easy_getinfo(easy, CURLINFO_PRIMARY_IP, &address) == CURLE_OK && address)
		resolver_prefer(destination->host, address);
}
