#include "server/http/listener.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Every mount reconnects at once after a restart. The kernel caps this at net.core.somaxconn. */
enum { BACKLOG = 65535 };

/* Returns the port, or NULL if `address` is not HOST:PORT. */
static const char *split_address(const char *address, char host[NI_MAXHOST])
{
	const char *colon = strrchr(address, ':');
	if (!colon || !colon[1] || colon[1 + strspn(colon + 1, "0123456789")] || strtoul(colon + 1, NULL, 10) > 65535)
		return NULL;
	size_t length = colon - address;
	bool bracketed = length >= 2 && address[0] == '[' && colon[-1] == ']';
	if (length >= NI_MAXHOST || (!bracketed && memchr(address, ':', length)))
		return NULL;
	snprintf(host, NI_MAXHOST, "%.*s", (int)length - 2 * bracketed, address + bracketed);
	return colon + 1;
}

static bool is_loopback(const struct sockaddr *address)
{
	if (address->sa_family == AF_INET)
		return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
	return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
}

static int describe(int fd, char text[ADDRESS_BYTES])
{
	struct sockaddr_storage address = { 0 };
	socklen_t length = sizeof address;
	char host[NI_MAXHOST], port[NI_MAXSERV];
	if (getsockname(fd, (struct sockaddr *)&address, &length) < 0)
		return -errno;
	if (getnameinfo((struct sockaddr *)&address, length, host, sizeof host, port, sizeof port,
			NI_NUMERICHOST | NI_NUMERICSERV) != 0)
		return -EINVAL;
	snprintf(text, ADDRESS_BYTES, address.ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, port);
	return 0;
}

static int listen_on(const struct addrinfo *candidate, char ret_address[ADDRESS_BYTES])
{
	int on = 1, fd = socket(candidate->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return -errno;
	bool failed = setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) < 0 ||
		      bind(fd, candidate->ai_addr, candidate->ai_addrlen) < 0 || listen(fd, BACKLOG) < 0;
	int r = failed ? -errno : describe(fd, ret_address);
	if (r < 0)
		close(fd);
	return r < 0 ? r : fd;
}

/* A port in use ends the search, or two servers could share one name. */
static int listen_on_first(const struct addrinfo *candidates, bool loopback_only, char ret_address[ADDRESS_BYTES])
{
	int r = -EPERM;
	for (const struct addrinfo *each = candidates; each && r < 0 && r != -EADDRINUSE; each = each->ai_next)
		if (!loopback_only || is_loopback(each->ai_addr))
			r = listen_on(each, ret_address);
	return r;
}

int listener_open(const char *address, bool loopback_only, char ret_address[ADDRESS_BYTES], char error[ERROR_BYTES])
{
	char host[NI_MAXHOST];
	const char *port = split_address(address, host);
	if (!port)
		return explain(error, -EINVAL, "--listen takes HOST:PORT, such as 0.0.0.0:7390 or [::1]:7390, not '%s'",
			       address);
	struct addrinfo *candidates, hints = { .ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM };
	int r = getaddrinfo(*host ? host : NULL, port, &hints, &candidates);
	if (r != 0)
		return explain(error, -EINVAL, "cannot listen on %s: %s", address, gai_strerror(r));
	r = listen_on_first(candidates, loopback_only, ret_address);
	freeaddrinfo(candidates);
	if (r == -EPERM && loopback_only)
		return explain(error, r,
			       "%s is beyond loopback, where anyone could take locks away; give --key-file (latchctl "
			       "keygen makes one), or --insecure",
			       address);
	return r < 0 ? explain(error, r, "cannot listen on %s: %s", address, strerror(-r)) : r;
}
