/*
 * Cache of frames in the "[ruby]" dynamic symbol table. The key changes whenever the code does, so
 * a cache hit needs no validation and reads nothing from the process.
 */
#ifndef RUBY_CACHE_H
#define RUBY_CACHE_H
#include "daemon/runtime/ruby/names.h"

struct ruby_cache {
	struct map frames;	/* frames, by key and instruction position */
	struct map functions;	/* dynamic symbol entries, by key */
	struct map c_functions; /* C function addresses, by key */
};

struct ruby_resolved_frame {
	uint64_t frame;	     /* 0 if the code could not be symbolized */
	uint64_t c_function; /* address of a C method's function; 0 if unknown */
};

/* Look up @frame under @key. The result's ->frame is 0 unless its function and line are cached. */
struct ruby_resolved_frame ruby_cache_find_frame(const struct ruby_cache *cache, uint64_t key,
						 const struct ruby_frame *frame);

/*
 * Read the uncached data of @frame through @names, and cache it under @key. If the function is
 * cached but its code cannot be read, the result has no line number.
 */
struct ruby_resolved_frame ruby_cache_read_frame(struct ruby_cache *cache, uint64_t key,
						 const struct ruby_names *names,
						 const struct ruby_frame *frame);

/* Return the placeholder frame for code that was freed before it could be read. */
uint64_t ruby_cache_get_unknown_frame(struct process *process);

static inline size_t ruby_cache_get_memory_usage(const struct ruby_cache *cache)
{
	return map_get_memory_usage(&cache->frames) + map_get_memory_usage(&cache->functions) +
	       map_get_memory_usage(&cache->c_functions);
}

/* Free all entries. @cache remains usable. */
void ruby_cache_free(struct ruby_cache *cache);

#endif
