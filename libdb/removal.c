#include "libdb/removal.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <time.h>

#include "libdb/batch.h"
#include "libdb/recovery.h"
#include "libdb/segment_directory.h"
#include "libdb/segment_private.h"
#include "libdb/store_private.h"
#include "libutil/error.h"
#include "libutil/file.h"

/*
 * A recorder updates an index's mtime on first use, and commits a reference to it well within this
 * time.
 */
#define SYMBOLS_GRACE_S 60

/*
 * Add @id, and the ids that segment @id had replaced, to the store's list of replaced segments.
 * Returns false when out of memory.
 */
static bool add_replaced_ids(struct store *store, int64_t id)
{
	cleanup(segment_close_p) struct segment *segment = nullptr;
	if (segment_load(store, id, &segment) == 0)
		array_for_each(replaced_id, &segment->replaced_ids)
			if (!array_push(&store->replaced_segments.ids, *replaced_id))
				return false;
	return array_push(&store->replaced_segments.ids, id);
}

static int write_replacement(struct store *store, const struct removal_group *group,
			     struct error *err)
{
	int ret = 0;
	for (size_t i = 0; ret == 0 && i < group->segment_count; i++)
		ret = add_replaced_ids(store, group->segments[i].id) ? 0 : error_no_memory(err);
	if (ret == 0)
		ret = group->write_segment(store, group->context, err);
	if (ret == 0 && store->staged_segment)
		ret = batch_publish_staged_segment(store, err);
	batch_discard_staged_segment(store);
	array_free(&store->replaced_segments.ids);
	return ret;
}

/*
 * If the segment's directory is missing, create an empty tombstone so that recovery removes the
 * catalog row.
 */
static int mark_segment_deleted(struct store *store, int64_t id)
{
	int ret = segment_directory_rename(store, id, DIRECTORY_LIVE, DIRECTORY_DELETED);
	if (ret != -ENOENT)
		return ret;
	char name[BLOCK_PATH_SIZE];
	segment_directory_get_name(name, id, DIRECTORY_DELETED);
	return mkdirat(store->samples_fd, name, 0750) < 0 ? -errno : 0;
}

static int check_unmodified(struct store *store, const struct removal_group *group,
			    struct error *err)
{
	for (size_t i = 0; i < group->segment_count; i++) {
		const struct segment_info *listed = &group->segments[i];
		const struct catalog_entry *entry = catalog_find_entry(&store->catalog, listed->id);
		if (!entry || entry->info.session != listed->session ||
		    entry->info.sample_count != listed->sample_count ||
		    entry->info.end_ms != listed->end_ms)
			return error_set(err, EBUSY,
					 "segment %" PRId64 " was modified concurrently by another "
					 "process; run the command again",
					 listed->id);
	}
	return 0;
}

/*
 * Continue after an error such as ENOSPC, so that the remaining segments still free their space.
 * Returns 0 or the first -errno.
 */
static int mark_groups_deleted(struct store *store, const struct removal_group *groups,
			       size_t group_count)
{
	int first_error = 0;
	for (const struct removal_group *group = groups; group < groups + group_count; group++) {
		for (size_t i = 0; i < group->segment_count; i++) {
			int ret = mark_segment_deleted(store, group->segments[i].id);
			if (first_error == 0)
				first_error = ret;
		}
	}
	return first_error;
}

int removal_replace_segments(struct store *store, const struct removal_group *groups,
			     size_t group_count, struct error *err)
{
	cleanup(store_lock_release) struct store_lock lock = store_lock_acquire(store, err);
	if (lock.result < 0)
		return lock.result;
	/*
	 * Recovery can fail with ENOSPC after loading the catalog; the deletion must still proceed.
	 */
	int ret = recovery_run(store, err);
	if (ret < 0 && ret != -ENOSPC)
		return ret;
	/* After a failure, the next recovery deletes the segments that were already replaced. */
	for (size_t i = 0; i < group_count; i++) {
		ret = check_unmodified(store, &groups[i], err);
		if (ret == 0 && groups[i].write_segment)
			ret = write_replacement(store, &groups[i], err);
		if (ret < 0)
			return ret;
	}
	int first_error = mark_groups_deleted(store, groups, group_count);
	if (fsync(store->samples_fd) < 0)
		return store_describe_write_error(store, "samples", errno, err);
	ret = recovery_run(store, err);
	return first_error ? store_describe_write_error(store, "samples", -first_error, err) : ret;
}

int removal_delete_segments(struct store *store, const struct segment_list *list, struct error *err)
{
	const struct removal_group group = { list->entries.items,
					     .segment_count = list->entries.count };
	return removal_replace_segments(store, &group, 1, err);
}

int removal_delete_unreferenced_symbols(struct store *store, uint64_t *retained_size,
					struct error *err)
{
	*retained_size = 0;
	cleanup(store_lock_release) struct store_lock lock = store_lock_acquire(store, err);
	if (lock.result < 0)
		return lock.result;
	int ret = recovery_run(store, err);
	if (ret < 0)
		return ret;
	cleanup(map_free) struct map key_hashes = {};
	if (!catalog_collect_key_hashes(&store->catalog, &key_hashes))
		return error_no_memory(err);
	cleanup(closedir_p) DIR *listing = file_open_directory(store->symbols_fd, ".");
	for (struct dirent *entry; listing && (entry = readdir(listing));) {
		const char *name = entry->d_name;
		struct stat st;
		if (*name == '.' ||
		    (map_get(&key_hashes, catalog_hash_key(name)) && !strstr(name, ".tmp")) ||
		    fstatat(store->symbols_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
			continue;
		if (llabs(time(NULL) - st.st_mtime) > SYMBOLS_GRACE_S)
			unlinkat(store->symbols_fd, name, 0);
		else
			*retained_size += st.st_size;
	}
	return 0;
}
