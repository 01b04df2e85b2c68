/* Symbols of the cold code that compilers split from functions: `NAME.cold` and `NAME.cold.N`. */
#ifndef COLD_SYMBOL_H
#define COLD_SYMBOL_H
#include "libutil/map.h"

/* Return the length of @name without its `.cold` suffix, or @length if it has no such suffix. */
size_t cold_symbol_get_base_length(const char *name, size_t length);

/*
 * Maps cold symbols to their parent functions. Zero-initialize it, call
 * cold_symbol_request_parent() for every cold symbol, and then cold_symbol_add_candidate() for
 * every function. A @unit argument identifies the source file of a local symbol, and is 0 for other
 * symbols.
 */
struct cold_symbol_resolver {
	struct map requested_names, addresses;
	bool allocation_failed; /* an allocation failed */
};

void cold_symbol_resolver_free(struct cold_symbol_resolver *resolver);
void cold_symbol_request_parent(struct cold_symbol_resolver *resolver, const char *cold_name,
				size_t length);
void cold_symbol_add_candidate(struct cold_symbol_resolver *resolver, const char *name,
			       size_t length, uint32_t unit, uint64_t address);

/*
 * Set *@address to the address of the parent function of @cold_name. Returns false if @cold_name is
 * not a cold symbol, or if its parent is unknown or ambiguous.
 */
bool cold_symbol_find_parent(const struct cold_symbol_resolver *resolver, const char *cold_name,
			     size_t length, uint32_t unit, uint64_t *address);

#endif
