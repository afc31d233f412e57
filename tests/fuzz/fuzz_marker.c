/* A volume's marker, which anyone who can write to the backing may have changed. */
#include "support/marker.h"
#include "tests/fuzz/fuzz.h"

#include <errno.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char error[ERROR_BYTES] = "";
	struct marker marker;
	int r = marker_parse((const char *)data, size, &marker, error);
	if (r < 0)
		REQUIRE(r == -EBADMSG && error[0] && fuzz_is_printable(error));
	else
		REQUIRE(strspn(marker.volume, "0123456789abcdef") == VOLUME_ID_DIGITS &&
			!marker.volume[VOLUME_ID_DIGITS]);
	return 0;
}
