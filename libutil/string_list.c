#include "libutil/string_list.h"

#include <ctype.h>

#include "libutil/cleanup.h"

void string_list_free(struct string_list *strings)
{
	array_for_each(entry, &strings->entries)
		free(*entry);
	array_free(&strings->entries);
}

bool string_list_add(struct string_list *strings, const char *text)
{
	char *copy = strdup(text);
	if (copy && array_push(&strings->entries, copy))
		return true;
	free(copy);
	return false;
}

/* Return the change in bracket depth at @cursor. The `<` of `operator<` is not a bracket. */
static int get_nesting_delta(const char *list, const char *cursor)
{
	const char *operator_start = cursor;
	while (operator_start > list && strchr("<>-=", operator_start[-1]))
		operator_start--;
	if (strchr("<>", *cursor) && operator_start - list >= 8 &&
	    strncmp(operator_start - 8, "operator", 8) == 0)
		return 0;
	if (strchr("(<[", *cursor))
		return 1;
	return strchr(")>]", *cursor) ? -1 : 0;
}

bool string_list_split(struct string_list *strings, const char *list, bool allow_nested)
{
	autofree char *item = malloc(strlen(list) + 1);
	if (!item)
		return false;
	size_t length = 0;
	int depth = 0;
	for (const char *cursor = list;; cursor++) {
		if (*cursor && (*cursor != ',' || depth > 0)) {
			cursor += cursor[0] == '\\' && cursor[1] == ',';
			depth += allow_nested ? get_nesting_delta(list, cursor) : 0;
			if (length || !isspace((unsigned char)*cursor))
				item[length++] = *cursor;
			continue;
		}
		while (length && isspace((unsigned char)item[length - 1]))
			length--;
		item[length] = 0;
		if (length && !string_list_add(strings, item))
			return false;
		if (!*cursor)
			return true;
		length = depth = 0;
	}
}

bool string_list_contains(const struct string_list *strings, const char *text)
{
	array_for_each(entry, &strings->entries)
		if (strcmp(*entry, text) == 0)
			return true;
	return false;
}
