/*
 * Frame cache shared by all Ruby processes, keyed by digest (ruby_digest.h). Forked processes
 * run the same code and cannot be read after they exit, so a name read from any process is reused
 * for all others with the same user and build. Not thread-safe.
 */
#ifndef RUBY_SHARED_CACHE_H
#define RUBY_SHARED_CACHE_H
#include "daemon/runtime/ruby/cache.h"

/* Like ruby_cache_find_frame(), for a frame of @sample, whose process @names describes. */
struct ruby_resolved_frame ruby_shared_cache_find_frame(const struct ruby_names *names,
							const struct sample *sample,
							const struct ruby_frame *frame);

/* Like ruby_cache_read_frame(), but tries the sampled process and then its fork ancestors. */
struct ruby_resolved_frame ruby_shared_cache_read_frame(const struct ruby_names *names,
							const struct sample *sample,
							const struct ruby_frame *frame);

#endif
