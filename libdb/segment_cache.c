#include "libdb/segment_cache.h"

#include <inttypes.h>
#include <stdio.h>

#include "libdb/cached_segment.h"
#include "libdb/inventory.h"
#include "libdb/store_private.h"
#include "libutil/error.h"
#include "libutil/file.h"
#include "libutil/units.h"

/* This excludes the segments of the preview. One segment can need about 20 MB. */
#define CACHED_SEGMENTS_MAX 3
/* A commit is missing from the catalog if its update failed. A new listing finds that commit. */
#define LISTING_AGE_MAX_NS (30 * NSEC_PER_SEC)

struct segment_cache {
	struct store *store;
	const char *session;
	struct preview preview;
	/* @list is @stored_list with the changes that @preview makes. */
	struct segment_list stored_list, list;
	uint64_t listed_version;
	int64_t listing_time_ns;
	ARRAY(struct cached_segment *) segments; /* least recently used first */
};

void segment_cache_destroy(struct segment_cache *cache)
{
	if (!cache)
		return;
	cache->store->open_cached_segment = nullptr;
	array_for_each(cached, &cache->segments)
		cached_segment_destroy(*cached);
	array_free(&cache->segments);
	array_free(&cache->stored_list.entries);
	array_free(&cache->list.entries);
	preview_free(&cache->preview);
	free(cache);
}

bool segment_cache_list_segments(const struct segment_cache *cache, int64_t since, int64_t until,
				 struct segment_list *list)
{
	array_for_each(info, &cache->list.entries)
		if (store_segment_overlaps(info, since, until) &&
		    !array_push(&list->entries, *info))
			return false;
	return true;
}

/* Remove the segment at @index from ->segments, and return it. */
static struct cached_segment *take_segment(struct segment_cache *cache, size_t index)
{
	struct cached_segment **items = cache->segments.items, *cached = items[index];
	memmove(items + index, items + index + 1,
		(--cache->segments.count - index) * sizeof(*items));
	return cached;
}

static void evict_old_segments(struct segment_cache *cache)
{
	size_t retained_count = 0;
	for (size_t index = cache->segments.count; index--;) {
		const struct cached_segment *cached = cache->segments.items[index];
		if (!cached->pending_batches.count && ++retained_count > CACHED_SEGMENTS_MAX &&
		    !cached->snapshot_count)
			cached_segment_destroy(take_segment(cache, index));
	}
}

/* Add @segment, which starts at @start_ms, as the most recently used one. Takes ownership of it. */
static int add_segment(struct segment_cache *cache, struct segment *segment, int64_t start_ms,
		       struct error *err)
{
	cleanup(cached_segment_destroy_p) struct cached_segment *cached =
		segment ? calloc(1, sizeof(*cached)) : nullptr;
	if (!cached) {
		segment_close(segment);
		return error_no_memory(err);
	}
	cached->committed = segment;
	int ret = cached_segment_extend(cached, &cache->preview, start_ms);
	if (ret < 0)
		return error_sys(err, -ret, "cannot read %s/samples/%" PRId64, cache->store->path,
				 segment->info.id);
	if (!array_push(&cache->segments, cached))
		return error_no_memory(err);
	cached = nullptr;
	return 0;
}

/* Make segment @id the last element of ->segments. */
static int load_segment(struct segment_cache *cache, int64_t id, struct error *err)
{
	for (size_t index = 0; index < cache->segments.count; index++) {
		if (cache->segments.items[index]->committed->info.id != id)
			continue;
		struct cached_segment *cached = take_segment(cache, index);
		cache->segments.items[cache->segments.count++] = cached;
		return 0;
	}
	struct segment *segment = nullptr;
	int ret = segment_open_uncached(cache->store, id, &segment, err);
	return ret < 0 ? ret : add_segment(cache, segment, segment->info.start_ms, err);
}

static int open_segment(struct segment_cache *cache, int64_t id, struct segment **segment,
			struct error *err)
{
	int ret = load_segment(cache, id, err);
	if (ret < 0)
		return ret;
	ret = cached_segment_open_snapshot(cache->segments.items[cache->segments.count - 1],
					   segment);
	evict_old_segments(cache);
	if (ret == -EBADMSG)
		return error_set(err, EPROTO, "the daemon's preview has an invalid batch");
	return ret < 0 ? error_no_memory(err) : 0;
}

struct segment_cache *segment_cache_create(struct store *store, const char *session)
{
	struct segment_cache *cache = calloc(1, sizeof(*cache));
	if (!cache)
		return nullptr;
	cache->store = store;
	cache->session = session;
	store->segment_cache = cache;
	store->open_cached_segment = open_segment;
	return cache;
}

static int update_stored_list(struct segment_cache *cache, struct error *err)
{
	uint64_t version = inventory_get_version(cache->store);
	int64_t now = units_get_time_ns(CLOCK_MONOTONIC);
	if (version == cache->listed_version && now - cache->listing_time_ns < LISTING_AGE_MAX_NS)
		return 0;
	/* The segments of format 1 have no manifests from which they could be extended. */
	while (cache->store->format1_database && cache->segments.count)
		cached_segment_destroy(take_segment(cache, 0));
	cache->stored_list.entries.count = 0;
	int ret = store_list_segments(cache->store, cache->session, INT64_MIN, INT64_MAX,
				      &cache->stored_list, err);
	cache->listed_version = ret < 0 ? 0 : version;
	cache->listing_time_ns = now;
	return ret;
}

/* Return false if @segment has no commit, or was deleted or replaced. */
static bool is_segment_stored(const struct segment *segment)
{
	char path[BLOCK_PATH_SIZE];
	snprintf(path, sizeof(path), "samples/%" PRId64, segment->info.id);
	return segment->directory_fd >= 0 &&
	       file_is_at_path(segment->directory_fd, segment->store->directory_fd, path);
}

static void extend_segments(struct segment_cache *cache)
{
	for (size_t index = cache->segments.count; index--;) {
		struct cached_segment *cached = cache->segments.items[index];
		const struct segment *committed = cached->committed;
		if (!is_segment_stored(committed) ||
		    cached_segment_extend(cached, &cache->preview, committed->info.start_ms) < 0)
			cached_segment_destroy(take_segment(cache, index));
	}
}

/* Add to ->list the segment of @batch, or update its entry. */
static int list_previewed_segment(struct segment_cache *cache, const struct preview_batch *batch,
				  struct error *err)
{
	auto entries = &cache->list.entries;
	size_t index = bisect(i, entries->count, entries->items[i].start_ms <= batch->start_ms);
	bool is_listed = index && entries->items[index - 1].start_ms == batch->start_ms;
	if (!is_listed && batch->sequence)
		return 0;
	int64_t id = is_listed ? entries->items[index - 1].id
			       : -1 - (batch - cache->preview.batches.items);
	int ret = is_listed ? 0
			    : add_segment(cache, segment_create(cache->store, id, -1),
					  batch->start_ms, err);
	cleanup(segment_close_p) struct segment *segment = nullptr;
	if (ret == 0)
		ret = open_segment(cache, id, &segment, err);
	/* The load that opens a damaged or deleted segment reports it. */
	if (ret != 0)
		return ret == -EBADMSG || ret == -ESTALE ? 0 : ret;

	if (is_listed) {
		entries->items[index - 1] = segment->info;
		return 0;
	}
	if (!array_add(entries))
		return error_no_memory(err);
	memmove(entries->items + index + 1, entries->items + index,
		(entries->count - 1 - index) * sizeof(*entries->items));
	entries->items[index] = segment->info;
	return 0;
}

int segment_cache_update(struct segment_cache *cache, struct preview *preview, struct error *err)
{
	cache->list.entries.count = 0;
	int ret = update_stored_list(cache, err);
	if (ret < 0)
		return ret;
	preview_free(&cache->preview);
	cache->preview = *preview;
	*preview = (struct preview){};
	extend_segments(cache);

	array_for_each(info, &cache->stored_list.entries)
		if (!array_push(&cache->list.entries, *info))
			return error_no_memory(err);
	for (size_t i = 0; ret == 0 && i < cache->preview.batches.count; i++)
		ret = list_previewed_segment(cache, &cache->preview.batches.items[i], err);
	return ret;
}
