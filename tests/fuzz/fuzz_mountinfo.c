/* A line of /proc/self/mountinfo, in which any user who can mount chooses the names. */
#include "support/mountinfo.h"
#include "tests/fuzz/fuzz.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define IS_TERMINATED(field) (memchr(field, '\0', sizeof(field)) != NULL)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct mount_entry entry;
	memset(&entry, 'x', sizeof entry);
	char *line = fuzz_string(data, size);
	int r = mountinfo_parse(line, &entry);
	REQUIRE(r == 0 || r == -EBADMSG);
	REQUIRE(r < 0 || (IS_TERMINATED(entry.mountpoint) && IS_TERMINATED(entry.type) && IS_TERMINATED(entry.source) &&
			  IS_TERMINATED(entry.options)));
	free(line);
	return 0;
}
