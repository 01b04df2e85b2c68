/* A parser for the text format of /proc/kallsyms and System.map. */
#ifndef KALLSYMS_H
#define KALLSYMS_H
#include <stdint.h>

#include "libutil/cursor.h"

#define KALLSYMS_SIZE_MAX (256 << 20)

/* One parsed line. The strings point into the input text and are not NUL-terminated. */
struct kallsyms_line {
	uint64_t address;
	char type;
	const char *name, *module;	   /* @module excludes the brackets */
	size_t name_length, module_length; /* @module_length is 0 for the core kernel */
};

/* Parse the next line of @text into @line, skipping malformed lines. Returns false at the end. */
bool kallsyms_read_line(struct cursor *text, struct kallsyms_line *line);

/* Return whether @line is a text or weak symbol. */
static inline bool kallsyms_is_code(const struct kallsyms_line *line)
{
	return (line->type | 0x20) == 't' || (line->type | 0x20) == 'w';
}

/* Return whether the symbol name of @line equals @name. */
static inline bool kallsyms_has_name(const struct kallsyms_line *line, const char *name)
{
	return strlen(name) == line->name_length &&
	       memcmp(line->name, name, line->name_length) == 0;
}

#endif
