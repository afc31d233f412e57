#include "server/notify.h"

#include "support/log.h"

#include <errno.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static int send_to(const char *path, const char *message)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	size_t length = strlen(path);
	if (length >= sizeof address.sun_path)
		return -ENAMETOOLONG;
	memcpy(address.sun_path, path, length + 1);
	if (path[0] == '@')
		address.sun_path[0] = '\0';
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (fd < 0)
		return -errno;
	socklen_t size = offsetof(struct sockaddr_un, sun_path) + length;
	int r = sendto(fd, message, strlen(message), 0, (struct sockaddr *)&address, size) < 0 ? -errno : 0;
	close(fd);
	return r;
}

void notify_manager(const char *message)
{
	const char *path = getenv("NOTIFY_SOCKET");
	int r = path && *path ? send_to(path, message) : 0;
	if (r < 0)
		log_warning("cannot notify the service manager at %s: %s", path, strerror(-r));
}
