#include "libpp/annotate/definitions.h"

#include <ctype.h>

/* The maximum distance between the name of a function and its recorded line. */
#define DEFINITION_LINES_MAX 50
#define IDENTIFIER_SIZE 128

/*
 * Copy the unqualified name of the function @name to @identifier. Returns false if @name is not an
 * identifier, such as `<module>`.
 */
static bool get_identifier(const char *name, char identifier[static IDENTIFIER_SIZE])
{
	const char *end = name + strcspn(name, "("), *start = end;
	while (start > name && (isalnum((uint8_t)start[-1]) || start[-1] == '_'))
		start--;
	snprintf(identifier, IDENTIFIER_SIZE, "%.*s", (int)(end - start), start);
	return start < end && (start == name || strchr(".#:", start[-1]));
}

/* Return true if @identifier is in the definition of @function at its recorded line of @file. */
static bool has_definition(const struct source_file *file, const struct profile_function *function,
			   const char *identifier)
{
	/* The recorded line of a Python function is that of its first decorator. */
	const char *text = source_file_get_line(file, function->line);
	bool is_decorated = text[strspn(text, " \t")] == '@';
	for (int offset = 0; offset <= (is_decorated ? DEFINITION_LINES_MAX : 0); offset++)
		if (strstr(source_file_get_line(file, function->line + offset), identifier))
			return true;
	/*
	 * The recorded line can be that of the parameters or, in native code, of the first
	 * statement. An unindented closing brace ends the previous function.
	 */
	int preceding_line_count =
		function->image->info.kind == IMAGE_ELF ? DEFINITION_LINES_MAX : 1;
	for (int offset = 1; offset <= preceding_line_count && *text != '}'; offset++) {
		text = source_file_get_line(file, function->line - offset);
		if (strstr(text, identifier))
			return true;
	}
	return false;
}

static bool is_interpreted(const struct profile_function *function)
{
	static const char *const images[] = { "[python]", "[ruby]", "[javascript]" };
	for (size_t i = 0; i < ARRAY_SIZE(images); i++)
		if (strcmp(function->image->info.path, images[i]) == 0)
			return true;
	return false;
}

void definitions_compare_function(struct source_file *file, const struct profile_function *function)
{
	char identifier[IDENTIFIER_SIZE];
	if (!get_identifier(function->name, identifier))
		return;
	file->is_interpreted |= is_interpreted(function);
	file->definition_balance += has_definition(file, function, identifier) ? 1 : -1;
}
