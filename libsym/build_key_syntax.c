/* The operations on the text of a build key, which read no file. */
#include <stdlib.h>
#include <string.h>

#include "libsym/build_key.h"

size_t build_key_get_base_length(const char *key)
{
	const char *owner = strstr(key, "-u");
	return owner ? (size_t)(owner - key) : strlen(key);
}

uid_t build_key_get_owner(const char *key)
{
	const char *owner = key + build_key_get_base_length(key);
	return *owner ? strtoul(owner + strlen("-u"), NULL, 10) : 0;
}

bool build_key_is_same_build(const char *a, const char *b)
{
	size_t length = build_key_get_base_length(a);
	return length && length == build_key_get_base_length(b) && memcmp(a, b, length) == 0;
}
