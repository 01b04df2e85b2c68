/*
 * Converts symbol names to their display form. Malicious input can crash or hang a demangler, so
 * demangling runs only in sysprofd-symbols: during indexing, or on request for names that are not
 * in an index.
 */
#ifndef SYMBOLS_NAMES_H
#define SYMBOLS_NAMES_H
#include "libpp/symbols/symtab_private.h"

static inline bool names_is_mangled(const char *name)
{
	return name[0] == '_' && (name[1] == 'Z' || name[1] == 'R');
}

/*
 * Demangle @names in one request, and cache the results for names_get_display_name(). Returns 0 or
 * -ENOMEM.
 */
int names_demangle_batch(struct symtab *symtab, const char *const *names, size_t name_count);

/*
 * Return the display form of @raw in the populator's demangle mode. @demangled is "" if it equals
 * @raw, and NULL if it is unknown. The result is @raw, @demangled or a string owned by the
 * populator; NULL if out of memory.
 */
const char *names_get_display_name(struct symtab *symtab, const char *raw, const char *demangled);

/* Append @name to @out without `std::` and the default arguments of standard templates. */
void names_simplify_templates(const char *name, struct buffer *out);

#endif
