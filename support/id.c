#include "support/id.h"

#include <jansson.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

uint64_t id_random(void)
{
	uint64_t id = 0;
	while (id == 0)
		randombytes_buf(&id, sizeof id);
	return id;
}

uint64_t id_of_boot(void)
{
	FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
	if (!file)
		return 0;
	char text[64];
	size_t length = fread(text, 1, sizeof text, file);
	fclose(file);
	uint64_t digest[crypto_generichash_BYTES_MIN / sizeof(uint64_t)];
	crypto_generichash((unsigned char *)digest, sizeof digest, (const unsigned char *)text, length, NULL, 0);
	return length > 0 ? digest[0] : 0;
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
