/* Opening a segment. */
#include "libdb/segment.h"

#include <inttypes.h>

#include "libdb/format1.h"
#include "libdb/segment_directory.h"
#include "libdb/segment_private.h"
#include "libdb/settings_file.h"
#include "libdb/store_private.h"
#include "libutil/error.h"

static int describe_removal(int64_t id, struct error *err)
{
	return error_set(err, ESTALE,
			 "segment %" PRId64 " was rolled up or deleted while it was being read; "
			 "run the command again",
			 id);
}

int segment_check_present(const struct segment *segment, struct error *err)
{
	struct store *store = segment->store;
	/* A negative id belongs to a segment that exists only in a preview. */
	if (segment->info.id < 0 || segment_directory_exists(store, segment->info.id))
		return 0;
	/* Segments are never removed from a format 1 store until a writer has migrated it. */
	if (store->format1_database && settings_file_read(store, nullptr) <= 0)
		return 0;
	return describe_removal(segment->info.id, err);
}

static int describe_load_error(struct store *store, int64_t id, int code, struct error *err)
{
	const struct catalog_entry *entry = catalog_find_entry(&store->catalog, id);
	if (code != ENOENT && code != EBADMSG)
		return error_sys(err, code, "cannot read %s/samples/%" PRId64, store->path, id);
	if (code == ENOENT && !(entry && entry->is_missing))
		return describe_removal(id, err);
	if (!entry)
		return error_set(err, EBADMSG, "samples/%" PRId64 " has no readable manifest", id);
	char description[SEGMENT_DESCRIPTION_SIZE];
	return error_set(err, EBADMSG, "samples/%" PRId64 " %s: %" PRIu64 " samples %s are lost",
			 id, code == ENOENT ? "is missing" : "has no readable manifest",
			 entry->info.sample_count,
			 segment_format_description(&entry->info, description));
}

int segment_open_uncached(struct store *store, int64_t id, struct segment **result,
			  struct error *err)
{
	if (store->format1_database)
		return format1_load_segment(store, store->format1_database, id, result, err);
	struct segment *segment = nullptr;
	int ret = segment_load(store, id, &segment);
	if (ret < 0)
		return describe_load_error(store, id, -ret, err);
	const struct catalog_entry *entry = catalog_find_entry(&store->catalog, id);
	if (entry)
		segment->info.session = entry->info.session;
	segment->catalog_info = entry ? entry->info : segment->info;
	segment->catalog_commit_count = entry ? entry->commit_count : 0;
	segment->damaged_block_count = segment->commit_count < segment->catalog_commit_count;
	*result = segment;
	return 0;
}

int segment_open(struct store *store, int64_t id, struct segment **segment, struct error *err)
{
	if (store->open_cached_segment)
		return store->open_cached_segment(store->segment_cache, id, segment, err);
	return segment_open_uncached(store, id, segment, err);
}
