#include "lockclient/http/address.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

static bool is_url(const char *address)
{
	return strstr(address, "://") != NULL;
}

static bool is_bare_host(const char *address)
{
	const char *bracket = strrchr(address, ']');
	return !is_url(address) && !strchr(bracket ? bracket : address, ':');
}

static bool lacks_brackets(const char *address)
{
	const char *host = is_url(address) ? strstr(address, "://") + strlen("://") : address;
	size_t length = strcspn(host, "/");
	const char *first_colon = memchr(host, ':', length);
	bool has_two_colons = first_colon && first_colon != memrchr(host, ':', length);
	bool starts_in_hex = host + strspn(host, "0123456789abcdefABCDEF") == first_colon;
	return has_two_colons && starts_in_hex;
}

static bool has_port(CURLU *url)
{
	char *port = NULL;
	bool found = curl_url_get(url, CURLUPART_PORT, &port, 0) == CURLUE_OK && strcmp(port, "0") != 0;
	curl_free(port);
	return found;
}

void transport_complete_address(const char *address, char ret_full[FULL_ADDRESS_BYTES])
{
	snprintf(ret_full, FULL_ADDRESS_BYTES, "%s%s", address, is_bare_host(address) ? ":" DEFAULT_PORT : "");
}

/* Parses the address into `url`. Returns what is wrong with it, or NULL. */
static const char *address_fault(CURLU *url, const char *address)
{
	bool bare = !is_url(address);
	if (!bare && strncasecmp(address, "http://", 7) != 0 && strncasecmp(address, "https://", 8) != 0)
		return "only http and https are supported";
	if (strlen(address) > LIMIT_LABEL_BYTES)
		return "it is too long";
	if (strpbrk(address, bare ? "?#/" : "?#"))
		return "it has text after the host or port";
	/* libcurl would take a lone port number for an IPv4 address. */
	if (!address[strspn(address, "0123456789")])
		return "it has no host";
	char full[FULL_ADDRESS_BYTES];
	transport_complete_address(address, full);
	CURLUcode code = curl_url_set(url, CURLUPART_URL, full, bare ? CURLU_DEFAULT_SCHEME : 0);
	if (code != CURLUE_OK)
		return curl_url_strerror(code);
	return bare && !has_port(url) ? "it has no port" : NULL;
}

static int refuse(const char *address, const char *fault, char error[ERROR_BYTES])
{
	return explain(error, -EINVAL, "bad server address \"%.255s\" (%s): write HOST:PORT or https://HOST:PORT",
		       address, fault);
}

int transport_check_address(const char *address, char error[ERROR_BYTES])
{
	if (strchr(address, '@'))
		return explain(error, -EINVAL, "a server address may not hold a user name or password");
	if (lacks_brackets(address))
		return explain(
			error, -EINVAL,
			"bad server address \"%.255s\": put an IPv6 address in brackets, as in [fd00::1]:" DEFAULT_PORT,
			address);
	CURLU *url = curl_url();
	const char *fault = url ? address_fault(url, address) : "out of memory";
	curl_url_cleanup(url);
	return fault ? refuse(address, fault, error) : 0;
}

int transport_check_full_address(const char *address, char error[ERROR_BYTES])
{
	int r = transport_check_address(address, error);
	if (r < 0)
		return r;
	return is_bare_host(address) ? refuse(address, "it has no port", error) : 0;
}

static bool is_loopback_host(const char *host)
{
	struct in_addr address;
	if (inet_pton(AF_INET, host, &address) == 1)
		return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
	return strcasecmp(host, "localhost") == 0 || strcmp(host, "[::1]") == 0;
}

bool transport_is_loopback(const char *address)
{
	char *host = NULL;
	CURLU *url = curl_url();
	bool has_host = url && !address_fault(url, address) && !curl_url_get(url, CURLUPART_HOST, &host, 0);
	bool is_loopback = has_host && is_loopback_host(host);
	curl_free(host);
	curl_url_cleanup(url);
	return is_loopback;
}
