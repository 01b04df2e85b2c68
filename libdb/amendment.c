#include "libdb/amendment.h"

#include "libdb/manifest_file.h"
#include "libdb/recovery.h"
#include "libdb/segment.h"
#include "libdb/store_private.h"
#include "libutil/error.h"

/* Open the segment of @entry. *@result remains NULL if the manifest is missing commits. */
static int open_intact_segment(struct store *store, const struct catalog_entry *entry,
			       struct segment **result, struct error *err)
{
	cleanup(segment_close_p) struct segment *segment = nullptr;
	int ret = segment_open(store, entry->info.id, &segment, err);
	if (ret == 0 && !segment->damaged_block_count)
		*result = take_ptr(&segment);
	return ret == -EBADMSG ? 0 : ret;
}

static int append_state(struct segment *segment, const struct manifest_state *state,
			struct error *err)
{
	struct store *store = segment->store;
	int ret = manifest_file_restore(segment);
	if (ret == 0)
		ret = manifest_file_append(segment, &(struct manifest_commit){ .state = *state });
	if (ret < 0)
		return store_describe_write_error(store, "a manifest", -ret, err);
	return catalog_put_segment(&store->catalog, segment) ? 0 : error_no_memory(err);
}

int amendment_set_totals_length(struct store *store, int64_t id, uint64_t length, struct error *err)
{
	cleanup(store_lock_release) struct store_lock lock = store_lock_acquire(store, err);
	if (lock.result < 0)
		return lock.result;
	int ret = recovery_run(store, err);
	struct catalog_entry *entry = catalog_find_entry(&store->catalog, id);
	if (ret < 0 || !entry)
		return ret;
	cleanup(segment_close_p) struct segment *segment = nullptr;
	ret = open_intact_segment(store, entry, &segment, err);
	entry->info.needs_totals_attempt = false;
	if (segment) {
		struct manifest_state state = manifest_get_state(segment);
		state.is_totals_attempted = true;
		state.totals_length = length;
		ret = append_state(segment, &state, err);
	}
	return ret < 0 ? ret : catalog_write(store, err);
}

int amendment_persist_session(struct store *store, struct catalog_entry *entry, struct error *err)
{
	cleanup(segment_close_p) struct segment *segment = nullptr;
	int ret = open_intact_segment(store, entry, &segment, err);
	if (!segment || segment->manifest_session == segment->info.session)
		return ret;
	const struct manifest_state state = manifest_get_state(segment);
	return append_state(segment, &state, err);
}
