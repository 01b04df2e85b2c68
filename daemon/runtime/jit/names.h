/* Extracts source-level function names from the symbol names that JITs generate. */
#ifndef JIT_NAMES_H
#define JIT_NAMES_H
#include "libdb/format/dynsym.h"

/*
 * Parse @text and set the name of @entry, as well as its file and first line if @text contains
 * them. @text is modified, and the strings in @entry point into it. A name in an unrecognized
 * format is used unchanged. Returns whether the format identifies a compiler that always maintains
 * a frame pointer.
 */
bool jit_name_parse(char *text, struct dynsym_entry *entry);

#endif
