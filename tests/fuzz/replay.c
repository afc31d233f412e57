/* Stands in for libFuzzer with any compiler: runs a target on each file of a corpus, whole and cut at every byte. */
#include "tests/fuzz/fuzz.h"

#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_BYTES = 16 << 10 };

/* From a copy of the exact size, so that ASan sees a read past the end. */
static void run(const uint8_t *data, size_t size)
{
	uint8_t *copy = malloc(size ? size : 1);
	REQUIRE(copy);
	LLVMFuzzerTestOneInput(memcpy(copy, data, size), size);
	free(copy);
}

static void replay(int directory, const char *name)
{
	static uint8_t data[MOST_BYTES];
	int fd = openat(directory, name, O_RDONLY);
	ssize_t size = fd < 0 ? -1 : read(fd, data, sizeof data);
	if (size < 0)
		err(1, "%s", name);
	if (size == MOST_BYTES)
		errx(1, "%s is too large for the corpus", name);
	close(fd);
	fprintf(stderr, "%s\n", name);
	for (ssize_t length = 0; length <= size; length++)
		run(data, length);
}

int main(int count, char **arguments)
{
	if (count != 2)
		errx(2, "usage: %s CORPUS_DIRECTORY", arguments[0]);
	DIR *corpus = opendir(arguments[1]);
	if (!corpus)
		err(1, "%s", arguments[1]);
	unsigned files = 0;
	for (const struct dirent *entry; (entry = readdir(corpus));) {
		if (entry->d_name[0] != '.') {
			replay(dirfd(corpus), entry->d_name);
			files++;
		}
	}
	closedir(corpus);
	if (!files)
		errx(1, "%s is empty", arguments[1]);
	return 0;
}
