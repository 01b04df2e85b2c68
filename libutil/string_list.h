/* Lists of strings, and parsing of comma-separated lists. */
#ifndef STRING_LIST_H
#define STRING_LIST_H
#include "libutil/array.h"

/* A list that owns its strings. The zero-initialized value is an empty list. */
struct string_list {
	ARRAY(char *) entries;
};

void string_list_free(struct string_list *strings);

/* Append a copy of @text. Returns false when out of memory. */
bool string_list_add(struct string_list *strings, const char *text);

/*
 * Append the items of the comma-separated @list, trimming whitespace and skipping empty items. `\,`
 * is a literal comma. With @allow_nested, so is a comma inside brackets, as in a C++ name. Returns
 * false when out of memory.
 */
bool string_list_split(struct string_list *strings, const char *list, bool allow_nested);

bool string_list_contains(const struct string_list *strings, const char *text);

#endif
