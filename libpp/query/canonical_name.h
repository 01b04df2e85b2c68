/* The name by which rules recognize a function, which must not depend on --demangle. */
#ifndef CANONICAL_NAME_H
#define CANONICAL_NAME_H
#include "libpp/model/profile.h"
#include "libpp/query/load_options.h"
#include "libpp/symbols/symtab.h"

/* Return the demangled name of @function, which was loaded with @options; "" if it has none. */
static inline const char *canonical_name_get(const struct profile_function *function,
					     const struct load_options *options)
{
	struct symbol symbol;
	if (!function->has_symbol)
		return "";
	if (options->symbols.demangle != DEMANGLE_NORMAL && function->symtab &&
	    symtab_find_symbol(function->symtab, function->start, &symbol) == 0 &&
	    symbol.demangled_name)
		return symbol.demangled_name;
	return function->name;
}

#endif
