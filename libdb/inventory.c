#include "libdb/inventory.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "libdb/manifest_file.h"
#include "libdb/segment_private.h"
#include "libdb/settings_file.h"
#include "libdb/store_private.h"
#include "libutil/error.h"

/* The maximum number of scans when a concurrent writer keeps changing the store. */
#define SCAN_COUNT_MAX 20

void inventory_free(struct inventory *inventory)
{
	array_free(&inventory->directories.entries);
	array_free(&inventory->unreadable_segments.ids);
	array_free(&inventory->superseded_segments.ids);
	array_free(&inventory->incomplete_segments.ids);
	*inventory = (struct inventory){};
}

/* Return a hash that changes with every write to the store's file @name, or 0 on error. */
static uint64_t get_file_version(struct store *store, const char *name)
{
	struct stat status;
	if (fstatat(store->directory_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
		return 0;
	return map_mix_hash(map_mix_hash(status.st_ino, status.st_size),
			    map_mix_hash(status.st_mtim.tv_sec, status.st_mtim.tv_nsec));
}

uint64_t inventory_get_version(struct store *store)
{
	return map_mix_hash(get_file_version(store, CATALOG_NAME),
			    get_file_version(store, "samples"));
}

static uint64_t get_file_size(int directory_fd, const char *path)
{
	struct stat status;
	return fstatat(directory_fd, path, &status, AT_SYMLINK_NOFOLLOW) < 0 ? 0 : status.st_size;
}

/* Return whether either manifest copy is longer than the size recorded in @entry. */
static bool has_unlisted_commits(struct store *store, const struct catalog_entry *entry)
{
	for (size_t i = 0; i < MANIFEST_COPY_COUNT; i++) {
		char path[BLOCK_PATH_SIZE];
		snprintf(path, sizeof(path), "%" PRId64 "/%s", entry->info.id,
			 manifest_file_names[i]);
		if (get_file_size(store->samples_fd, path) > entry->manifest_size)
			return true;
	}
	return false;
}

static int add_superseded_ids(struct inventory *inventory, const struct segment *replacement)
{
	array_for_each(id, &replacement->replaced_ids)
		if (*id < replacement->info.id &&
		    !array_push(&inventory->superseded_segments.ids, *id))
			return -ENOMEM;
	return 0;
}

/*
 * A segment absent from the catalog may have been restored from a backup after it was rolled up.
 * Find the cataloged roll-ups that supersede it.
 */
static int find_listed_replacements(struct store *store, const struct segment_info *unlisted,
				    struct inventory *inventory)
{
	const struct catalog *catalog = &store->catalog;
	for (size_t i = catalog->entries.count;
	     i-- && catalog->entries.items[i].info.id > unlisted->id;) {
		const struct segment_info *info = &catalog->entries.items[i].info;
		cleanup(segment_close_p) struct segment *segment = nullptr;
		if (info->start_ms > unlisted->end_ms || info->end_ms < unlisted->start_ms ||
		    segment_load(store, info->id, &segment) < 0)
			continue;
		if (add_superseded_ids(inventory, segment) < 0)
			return -ENOMEM;
	}
	return 0;
}

static bool has_incomplete_manifest(const struct segment *segment)
{
	for (size_t i = 0; i < MANIFEST_COPY_COUNT; i++)
		if (segment->intact_commit_counts[i] < segment->commit_count)
			return true;
	return false;
}

/* Update the catalog entry of segment @id from its manifest, unless the entry is up to date. */
static int read_manifest(struct store *store, int64_t id, struct inventory *inventory)
{
	const struct catalog_entry *listed = catalog_find_entry(&store->catalog, id);
	cleanup(segment_close_p) struct segment *segment = nullptr;
	int ret = segment_load(store, id, &segment);
	if (ret == -EBADMSG && !listed)
		return array_push(&inventory->unreadable_segments.ids, id) ? 0 : -ENOMEM;
	if (ret < 0)
		return ret == -ENOENT || listed ? 0 : ret;
	if (listed && listed->commit_count >= segment->commit_count)
		return 0;
	inventory->catalog_is_outdated = true;
	if (listed)
		segment->info.session = listed->info.session;
	else if (add_superseded_ids(inventory, segment) < 0 ||
		 find_listed_replacements(store, &segment->info, inventory) < 0)
		return -ENOMEM;
	if (has_incomplete_manifest(segment) &&
	    !array_push(&inventory->incomplete_segments.ids, id))
		return -ENOMEM;
	return catalog_put_segment(&store->catalog, segment) ? 0 : -ENOMEM;
}

/* Only the latest segment of a session can have been open when the catalog was last written. */
static int update_open_segments(struct store *store, struct inventory *inventory)
{
	cleanup(map_free) struct map latest_ids = {};
	array_for_each(entry, &store->catalog.entries)
		if (entry->info.bucket_seconds == 1 && !entry->is_missing &&
		    !map_put(&latest_ids, (uintptr_t)entry->info.session, entry->info.id))
			return -ENOMEM;
	for (size_t i = 0; i < store->catalog.entries.count; i++) {
		const struct catalog_entry *entry = &store->catalog.entries.items[i];
		if (map_get(&latest_ids, (uintptr_t)entry->info.session) !=
			    (uint64_t)entry->info.id ||
		    !has_unlisted_commits(store, entry))
			continue;
		int ret = read_manifest(store, entry->info.id, inventory);
		if (ret < 0)
			return ret;
	}
	return 0;
}

static int reconcile_directories(struct store *store, struct inventory *inventory)
{
	struct catalog *catalog = &store->catalog;
	int ret = segment_directory_list(store, &inventory->directories);
	if (ret < 0)
		return ret;
	array_for_each(entry, &catalog->entries)
		entry->is_missing = true;
	array_for_each(directory_entry, &inventory->directories.entries) {
		catalog->last_id = MAX(catalog->last_id, directory_entry->id);
		struct catalog_entry *entry = catalog_find_entry(catalog, directory_entry->id);
		if (directory_entry->state == DIRECTORY_LIVE && entry) {
			entry->is_missing = false;
		} else if (directory_entry->state == DIRECTORY_LIVE) {
			ret = read_manifest(store, directory_entry->id, inventory);
			if (ret < 0)
				return ret;
		} else if (directory_entry->state == DIRECTORY_DELETED && entry &&
			   entry->is_missing) {
			catalog_remove_entry(catalog, directory_entry->id);
			inventory->catalog_is_outdated = true;
		}
	}
	ret = update_open_segments(store, inventory);
	array_for_each(id, &inventory->superseded_segments.ids)
		catalog_remove_entry(catalog, *id);
	return ret;
}

static int scan_store(struct store *store, bool verify_structure, struct inventory *inventory,
		      struct error *err)
{
	struct catalog *catalog = &store->catalog;
	catalog_free(catalog);
	inventory_free(inventory);
	bool has_journal = get_file_size(store->directory_fd, CATALOG_JOURNAL_NAME);
	int ret = catalog_read(store, verify_structure, catalog, err);
	if (ret < 0)
		return ret;
	has_journal |= get_file_size(store->directory_fd, CATALOG_JOURNAL_NAME) != 0;

	ret = settings_file_read(store, catalog);
	inventory->settings_are_damaged = ret == 0;
	if (ret >= 0)
		ret = reconcile_directories(store, inventory);
	if (ret < 0)
		return error_sys(err, -ret, "cannot read %s/samples", store->path);

	inventory->catalog_is_outdated |= has_journal || *catalog->damage_description;
	/* An incomplete transaction or an incomplete store creation does not count as damage. */
	if (has_journal || !catalog->last_id)
		*catalog->damage_description = 0;
	return 0;
}

int inventory_load(struct store *store, bool verify_structure, struct inventory *inventory,
		   struct error *err)
{
	for (unsigned int scan_count = 1; scan_count <= SCAN_COUNT_MAX; scan_count++) {
		uint64_t catalog_version = get_file_version(store, CATALOG_NAME);
		uint64_t samples_version = get_file_version(store, "samples");
		int ret = scan_store(store, verify_structure, inventory, err);
		if (ret < 0)
			return ret;
		if (samples_version != get_file_version(store, "samples"))
			continue;
		/*
		 * The directories are unchanged, so any apparent damage was caused by a concurrent
		 * commit.
		 */
		if (catalog_version != get_file_version(store, CATALOG_NAME))
			*store->catalog.damage_description = 0;
		return 0;
	}
	return error_set(err, ESTALE,
			 "segments in %s are being added or removed; run the command again",
			 store->path);
}

void inventory_describe_damage(const struct store *store, const struct inventory *inventory,
			       void (*report)(const char *text, void *context), void *context)
{
	char text[sizeof(store->catalog.damage_description) + 128];
	if (*store->catalog.damage_description) {
		snprintf(text, sizeof(text),
			 CATALOG_NAME " is damaged (%s): no samples are lost with it, and "
				      "'sysprofd --repair' rebuilds it",
			 store->catalog.damage_description);
		report(text, context);
	}
	if (inventory->settings_are_damaged && store->catalog.entries.count)
		report(SETTINGS_NAME " is damaged: no samples are lost with it, and "
				     "'sysprofd --repair' rebuilds it",
		       context);
	array_for_each(id, &inventory->unreadable_segments.ids) {
		snprintf(text, sizeof(text),
			 "samples/%" PRId64
			 " is described neither by a manifest nor by " CATALOG_NAME
			 ": all its samples are lost",
			 *id);
		report(text, context);
	}
}
