/* Keyed worker requests for a build (protocol.h). The response for each key is cached. */
#ifndef SYMBOLS_WORKER_REQUEST_H
#define SYMBOLS_WORKER_REQUEST_H
#include "libpp/symbols/symtab_private.h"

struct request_type {
	/* Name of the handler in sysprofd-symbols, and suffix of the cache file. */
	const char *name;
	bool needs_dwarf;   /* skip the request if there is no debug information */
	bool cached_only;   /* only read the cache; never start a worker */
	bool is_persistent; /* responses have the lifetime of the symbol table */
};

/* The response for one key. It comes from a sandboxed process and is untrusted. */
struct worker_response {
	uint64_t key;
	/* Valid only during the callback, unless the request type is persistent. */
	struct cursor record, strings;
};

/* Read a string offset from the record of @response, and return that string. */
static inline const char *worker_response_read_string(struct worker_response *response)
{
	struct cursor strings = response->strings;
	cursor_read_bytes(&strings, cursor_read_uleb(&response->record));
	return cursor_read_string(&strings);
}

/*
 * Call @callback once for each distinct key in @keys that has a response. Invalid build files cause
 * a warning. Returns 0, -ENOMEM, or the first negative result of @callback.
 */
int worker_request_keys(struct symtab *symtab, const struct request_type *type,
			const uint64_t *keys, size_t key_count,
			int (*callback)(struct worker_response *response, void *context),
			void *context);

#endif
