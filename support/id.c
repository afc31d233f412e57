#include "support/id.h"

#include <jansson.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

uint64_t id_random(void)
{
	uint64_t id = 0;
	while (id == 0)
		randombytes_buf(&id, sizeof id);
	return id;
}

bool id_parse(const char *text, uint64_t *ret_id)
{
	if (!text || strspn(text, "0123456789abcdefABCDEF") != ID_DIGITS || text[ID_DIGITS])
		return false;
	*ret_id = strtoull(text, NULL, 16);
	return *ret_id != 0;
}

json_t *id_json(uint64_t id)
{
	return json_sprintf(ID_FORMAT, id);
}
