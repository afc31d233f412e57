#include "server/store/cluster/password.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* Returns NULL, or what is wrong with the text. */
static const char *trim(char text[PASSWORD_BYTES], size_t length)
{
	if (length == PASSWORD_BYTES)
		return "is too long";
	if (memchr(text, '\0', length))
		return "is not UTF-8 text";
	text[length] = '\0';
	size_t first = strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) ? 0 : strlen(BYTE_ORDER_MARK);
	while (first < length && isspace((unsigned char)text[first]))
		first++;
	while (first < length && isspace((unsigned char)text[length - 1]))
		length--;
	memmove(text, text + first, length - first);
	text[length - first] = '\0';
	if (!text[0])
		return "is empty";
	return strpbrk(text, "\r\n") ? "has more than one line" : NULL;
}

int password_read(const char *path, char ret_password[PASSWORD_BYTES], char error[ERROR_BYTES])
{
	struct stat status;
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	ssize_t length = fd >= 0 && fstat(fd, &status) == 0 ? read(fd, ret_password, PASSWORD_BYTES) : -1;
	int cause = errno;
	if (fd >= 0)
		close(fd);
	if (length < 0)
		return explain(error, -EACCES, "cannot read the password file %s: %s", path, strerror(cause));
	const char *fault =
		status.st_mode & S_IRWXO ? "is open to other users; run chmod 600 on it" : trim(ret_password, length);
	return fault ? explain(error, -EACCES, "the password file %s %s", path, fault) : 0;
}
