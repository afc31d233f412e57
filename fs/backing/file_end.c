#include "fs/backing/file_end.h"

#include "fs/backing/kinds.h"

#include <stdint.h>

int file_end_is_at(int fd, off_t size)
{
	char bytes[2];
	ssize_t count = read_once(fd, bytes, sizeof bytes, size > 0 ? size - 1 : 0);
	if (count < 0)
		return (int)count;
	return count == (size > 0 ? 1 : 0);
}

/* Steps grow until one passes the end, and then a bisection finds it. */
static int search_for_end(int fd, off_t *ret_size)
{
	off_t least = 0;
	off_t most = INT64_MAX / 2;
	while (least < most) {
		off_t step = (most - least) / 2;
		off_t offset = least + (step < least ? step : least);
		char byte;
		ssize_t count = read_once(fd, &byte, 1, offset);
		if (count < 0)
			return (int)count;
		if (count > 0)
			least = offset + 1;
		else
			most = offset;
	}
	*ret_size = least;
	return 0;
}

int file_end_find(int fd, off_t likely_size, off_t *ret_size)
{
	int r = file_end_is_at(fd, likely_size);
	if (r < 0)
		return r;
	if (r == 0)
		return search_for_end(fd, ret_size);
	*ret_size = likely_size;
	return 0;
}
