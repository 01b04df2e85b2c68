#include "libdb/migration.h"

#include <inttypes.h>
#include <stdio.h>

#include "libdb/control.h"
#include "libdb/format1.h"
#include "libdb/manifest_file.h"
#include "libdb/quarantine.h"
#include "libdb/recovery.h"
#include "libdb/segment_directory.h"
#include "libdb/segment_private.h"
#include "libdb/store_private.h"
#include "libutil/error.h"
#include "libutil/file.h"

/* A running daemon that writes format 1 would be unable to commit samples after the migration. */
static int check_no_daemon_running(struct store *store, struct error *err)
{
	cleanup(closedir_p) DIR *listing = file_open_directory(store->directory_fd, "run");
	for (struct dirent *entry; listing && (entry = readdir(listing));) {
		char *suffix = strrchr(entry->d_name, '.');
		if (!suffix || strcmp(suffix, ".lock") != 0)
			continue;
		*suffix = 0;
		if (control_is_locked(store->directory_fd, entry->d_name))
			return error_set(
				err, EBUSY,
				"an older sysprofd is recording session '%s' in %s; restart "
				"it, so that the store can be converted to format %d",
				entry->d_name, store->path, STORE_FORMAT);
	}
	return 0;
}

static int convert_segment(struct store *store, struct database *database, int64_t id,
			   struct segment **result, struct error *err)
{
	cleanup(segment_close_p) struct segment *format1_segment = nullptr;
	int ret = database ? format1_load_segment(store, database, id, &format1_segment, err)
			   : -EBADMSG;
	if (ret < 0)
		return ret;
	if (format1_segment->directory_fd < 0)
		return -EBADMSG;
	*result = segment_create(store, id, take_fd(&format1_segment->directory_fd));
	ret = *result ? manifest_file_write_snapshot(*result, format1_segment) : -ENOMEM;
	if (ret < 0 && ret != -EBADMSG) {
		char name[BLOCK_PATH_SIZE];
		snprintf(name, sizeof(name), "samples/%" PRId64 "/manifest", id);
		return store_describe_write_error(store, name, -ret, err);
	}
	return ret;
}

/* Add segment @id to store->catalog. Returns -EBADMSG if it has no readable metadata. */
static int migrate_segment(struct store *store, struct database *database, int64_t id,
			   struct error *err)
{
	cleanup(segment_close_p) struct segment *segment = nullptr;
	/* An interrupted migration may have written one or both manifest files already. */
	if (segment_load(store, id, &segment) == 0) {
		int ret = manifest_file_restore(segment);
		if (ret < 0)
			return store_describe_write_error(store, "a manifest", -ret, err);
	} else {
		int ret = convert_segment(store, database, id, &segment, err);
		if (ret < 0)
			return ret;
	}
	return catalog_put_segment(&store->catalog, segment) ? 0 : error_no_memory(err);
}

static int migrate_segments(struct store *store, struct database *database,
			    struct segment_ids *damaged_segments, struct error *err)
{
	cleanup(array_free) struct segment_directories directories = {};
	int ret = segment_directory_list(store, &directories);
	if (ret < 0)
		return error_sys(err, -ret, "cannot list %s/samples", store->path);
	array_for_each(directory, &directories.entries) {
		store->catalog.last_id = MAX(store->catalog.last_id, directory->id);
		if (directory->state != DIRECTORY_LIVE)
			continue;
		ret = migrate_segment(store, database, directory->id, err);
		if (ret == -EBADMSG)
			ret = array_push(&damaged_segments->ids, directory->id)
				      ? 0
				      : error_no_memory(err);
		if (ret < 0)
			return ret;
	}
	/*
	 * A month of data has thousands of manifests; syncing each separately would take a minute.
	 */
	if (syncfs(store->directory_fd) < 0)
		return store_describe_write_error(store, "the manifests", errno, err);
	return 0;
}

/* Preserve the rows of segments whose directories are missing, as a record of the lost data. */
static int copy_missing_segment_entries(struct store *store, struct database *database,
					const struct segment_ids *quarantined_segments,
					struct error *err)
{
	cleanup(catalog_free) struct catalog format1_catalog = {};
	(void)format1_read_catalog(store, database, &format1_catalog, nullptr);
	array_for_each(id, &quarantined_segments->ids)
		catalog_remove_entry(&format1_catalog, *id);
	array_for_each(entry, &format1_catalog.entries)
		if (!catalog_find_entry(&store->catalog, entry->info.id) &&
		    !catalog_put_entry(&store->catalog, entry))
			return error_no_memory(err);
	return 0;
}

int migration_run(struct store *store, struct error *err)
{
	int ret = check_no_daemon_running(store, err);
	if (ret < 0)
		return ret;
	cleanup(database_close_p) struct database *database = nullptr;
	ret = format1_open_catalog(store, &database, err);
	if (ret < 0 && ret != -EBADMSG && catalog_read_version(store) > 0)
		return ret;

	catalog_free(&store->catalog);
	bool has_settings = database && format1_read_settings(database, &store->catalog);
	cleanup(array_free) struct segment_ids damaged_segments = {};
	ret = migrate_segments(store, database, &damaged_segments, err);
	if (ret == 0)
		ret = quarantine_move_segments(store, &damaged_segments, QUARANTINE_FORMAT1, err);
	if (ret == 0 && !has_settings && store->catalog.entries.count)
		ret = recovery_suspend_retention(store, err);
	if (ret == 0 && database)
		ret = copy_missing_segment_entries(store, database, &damaged_segments, err);
	if (ret == 0)
		ret = recovery_write_settings(store, err);
	if (ret < 0)
		return ret;
	return catalog_write(store, err);
}
