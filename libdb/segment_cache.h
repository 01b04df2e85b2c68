/*
 * The segments of one session, for a reader that follows a recording. The cache retains the most
 * recently used segments, and adds the samples of a preview to those in the store. Not thread-safe.
 */
#ifndef SEGMENT_CACHE_H
#define SEGMENT_CACHE_H
#include "libdb/preview.h"
#include "libdb/segment.h"

struct segment_cache;

/*
 * Create an empty cache for @session of @store, which both must outlive it. segment_open() then
 * uses the cache. Returns NULL when out of memory.
 */
struct segment_cache *segment_cache_create(struct store *store, const char *session);
void segment_cache_destroy(struct segment_cache *cache);
DEFINE_CLEANUP(struct segment_cache *, segment_cache_destroy)

/*
 * Read the commits since the last call, and take the contents of the decoded @preview, which may be
 * empty. The preview must have been received before this call, so that every batch is in the store
 * or in the preview; one that is in both counts once. No segment of @cache may be open. Returns 0
 * or -errno.
 */
[[nodiscard]] int segment_cache_update(struct segment_cache *cache, struct preview *preview,
				       struct error *err);

/*
 * Like store_list_segments(), as of the last update. A segment without any commit has a negative
 * id. Returns false when out of memory.
 */
[[nodiscard]] bool segment_cache_list_segments(const struct segment_cache *cache, int64_t since,
					       int64_t until, struct segment_list *list);

#endif
