#include "core/key.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char path_scheme[] = ":path:";

char *key_for_inode(const char *volume, uint64_t device, uint64_t inode)
{
	char *key;
	int length = device ? asprintf(&key, "%s:hl:%" PRIx64 ".%" PRIu64, volume, device, inode)
			    : asprintf(&key, "%s:hl:%" PRIu64, volume, inode);
	return length < 0 ? NULL : key;
}

char *key_for_path(const char *volume, const char *path)
{
	static const char hex[] = "0123456789ABCDEF";
	char *key = malloc(strlen(volume) + sizeof path_scheme + 3 * strlen(path));
	if (!key)
		return NULL;
	char *end = stpcpy(stpcpy(key, volume), path_scheme);
	for (const unsigned char *byte = (const unsigned char *)path; *byte; byte++) {
		if (*byte > ' ' && *byte <= '~' && !strchr("%\"\\", *byte)) {
			*end++ = (char)*byte;
			continue;
		}
		*end++ = '%';
		*end++ = hex[*byte >> 4];
		*end++ = hex[*byte & 15];
	}
	*end = '\0';
	return key;
}

static bool is_escape(const char *text)
{
	return text[0] == '%' && isxdigit((unsigned char)text[1]) && isxdigit((unsigned char)text[2]);
}

char *key_path(const char *key)
{
	const char *text = key + strcspn(key, ":");
	if (strncmp(text, path_scheme, sizeof path_scheme - 1) != 0)
		return NULL;
	text += sizeof path_scheme - 1;
	char *path = malloc(strlen(text) + 1);
	if (!path)
		return NULL;
	char *end = path;
	while (*text) {
		if (is_escape(text)) {
			*end++ = (char)strtol((const char[]){ text[1], text[2], '\0' }, NULL, 16);
			text += 3;
		} else {
			*end++ = *text++;
		}
	}
	*end = '\0';
	return path;
}

/* Part of the protocol: FNV-1a, then a multiply so that the top bits depend on the last byte. */
unsigned key_slot(const char *key)
{
	size_t length = strcspn(key, ":");
	if (strncmp(key + length, path_scheme, sizeof path_scheme - 1) != 0)
		length = strlen(key);
	uint64_t hash = UINT64_C(0xcbf29ce484222325);
	for (size_t i = 0; i < length; i++)
		hash = (hash ^ (unsigned char)key[i]) * UINT64_C(0x100000001b3);
	return (unsigned)(((hash ^ hash >> 32) * UINT64_C(0x9e3779b97f4a7c15)) >> 58);
}

bool key_is_within(const char *key, const char *ancestor)
{
	size_t length = strlen(ancestor);
	return strncmp(key, ancestor, length) == 0 && (key[length] == '\0' || key[length] == '/');
}
