/* Repairing a store on request: store_repair(). */
#include <inttypes.h>

#include "libdb/amendment.h"
#include "libdb/manifest_file.h"
#include "libdb/quarantine.h"
#include "libdb/recovery.h"
#include "libdb/segment.h"
#include "libdb/store.h"
#include "libdb/store_private.h"
#include "libutil/error.h"

static int restore_manifests(struct segment *segment, struct error *err)
{
	struct store *store = segment->store;
	int ret = manifest_file_restore(segment);
	if (ret < 0)
		return store_describe_write_error(store, "a manifest", -ret, err);
	for (size_t i = 0; i < MANIFEST_COPY_COUNT; i++)
		if (segment->intact_commit_counts[i] < segment->commit_count)
			store_add_message(store, "restored samples/%" PRId64 "/%s from its copy",
					  segment->info.id, manifest_file_names[i]);
	if (segment->commit_count < segment->catalog_commit_count)
		store_add_message(store,
				  "both manifests of samples/%" PRId64 " are damaged: %" PRIu64
				  " samples at its end are lost",
				  segment->info.id,
				  segment->catalog_info.sample_count - segment->info.sample_count);
	return catalog_put_segment(&store->catalog, segment) ? 0 : error_no_memory(err);
}

/*
 * Update the catalog entry at *@index from its manifest and increment *@index, or remove the entry
 * if the segment is unreadable.
 */
static int repair_entry(struct store *store, size_t *index, struct segment_ids *unreadable_segments,
			struct error *err)
{
	const struct catalog_entry entry = store->catalog.entries.items[*index];
	cleanup(segment_close_p) struct segment *segment = nullptr;
	int ret = segment_open(store, entry.info.id, &segment, err);
	if (ret == 0) {
		ret = restore_manifests(segment, err);
		struct catalog_entry *restored = &store->catalog.entries.items[(*index)++];
		return ret < 0 ? ret : amendment_persist_session(store, restored, err);
	}
	if (ret != -EBADMSG)
		return ret;
	store_add_message(store, "%s", err->message);
	catalog_remove_entry(&store->catalog, entry.info.id);
	if (!entry.is_missing && !array_push(&unreadable_segments->ids, entry.info.id))
		return error_no_memory(err);
	return 0;
}

int store_repair(struct store *store, struct error *err)
{
	cleanup(store_lock_release) struct store_lock lock = store_lock_acquire(store, err);
	if (lock.result < 0)
		return lock.result;
	cleanup(array_free) struct segment_ids unreadable_segments = {};
	int ret = recovery_run_with_integrity_check(store, err);
	for (size_t index = 0; ret == 0 && index < store->catalog.entries.count;)
		ret = repair_entry(store, &index, &unreadable_segments, err);
	if (ret == 0)
		ret = quarantine_move_segments(store, &unreadable_segments, QUARANTINE_SEGMENTS,
					       err);
	return ret < 0 ? ret : catalog_write(store, err);
}
