#include "libdb/recovery.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/random.h>

#include "libdb/inventory.h"
#include "libdb/manifest_file.h"
#include "libdb/quarantine.h"
#include "libdb/retention_limits.h"
#include "libdb/segment_private.h"
#include "libdb/settings_file.h"
#include "libdb/store_private.h"
#include "libutil/error.h"
#include "libutil/file.h"

#define UNLIMITED_RETENTION_MS (100 * 365 * 86400000LL)

int recovery_suspend_retention(struct store *store, struct error *err)
{
	uint64_t size = file_get_tree_size(store->samples_fd, ".") +
			file_get_tree_size(store->symbols_fd, ".");
	uint64_t max_size = MAX(2 * size, RETENTION_DEFAULT_SIZE);
	if (!catalog_put_setting(&store->catalog, "retain_ms", UNLIMITED_RETENTION_MS) ||
	    !catalog_put_setting(&store->catalog, "max_size", max_size))
		return error_no_memory(err);
	store_add_message(store, "the store's limits are lost, so its samples do not expire until "
				 "--retain is given; also specify --max-size again");
	return 0;
}

void recovery_remove_temporary_files(struct store *store)
{
	cleanup(closedir_p) DIR *listing = file_open_directory(store->directory_fd, ".");
	for (struct dirent *entry; listing && (entry = readdir(listing));)
		if (fnmatch(CATALOG_NAME ".[0-9]*.tmp", entry->d_name, 0) == 0 ||
		    fnmatch(SETTINGS_NAME ".[0-9]*.tmp", entry->d_name, 0) == 0)
			unlinkat(store->directory_fd, entry->d_name, 0);
}

int recovery_write_settings(struct store *store, struct error *err)
{
	if (!catalog_find_setting(&store->catalog, SETTING_IDENTITY)) {
		uint64_t identity;
		autoclose int fd = openat(store->directory_fd, IDENTITY_FORMAT1_NAME,
					  O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
		if (file_read_at(fd, &identity, sizeof(identity), 0) < 0 &&
		    getentropy(&identity, sizeof(identity)) < 0)
			return error_sys(err, errno,
					 "cannot generate a store id with getentropy()");
		if (!catalog_put_setting(&store->catalog, SETTING_IDENTITY, le64toh(identity)))
			return error_no_memory(err);
	}
	return settings_file_write(store, err);
}

/*
 * Delete the files in `ID.deleted` directories. The directories remain as tombstones until the
 * catalog is updated.
 */
static void clear_deleted_directories(struct store *store, const struct inventory *inventory)
{
	array_for_each(directory, &inventory->directories.entries) {
		if (directory->state != DIRECTORY_DELETED)
			continue;
		char name[BLOCK_PATH_SIZE];
		segment_directory_get_name(name, directory->id, DIRECTORY_DELETED);
		cleanup(closedir_p) DIR *listing = file_open_directory(store->samples_fd, name);
		for (struct dirent *entry; listing && (entry = readdir(listing));)
			unlinkat(dirfd(listing), entry->d_name, 0);
	}
}

static void remove_directories(struct store *store, const struct inventory *inventory,
			       enum directory_state state)
{
	array_for_each(directory, &inventory->directories.entries)
		if (directory->state == state)
			segment_directory_remove(store, directory->id, state);
}

static int rewrite_metadata(struct store *store, const struct inventory *inventory,
			    struct error *err)
{
	const struct catalog *catalog = &store->catalog;
	if (inventory->settings_are_damaged) {
		bool are_limits_lost = *catalog->damage_description && catalog->entries.count;
		int ret = are_limits_lost ? recovery_suspend_retention(store, err) : 0;
		if (ret == 0)
			ret = recovery_write_settings(store, err);
		if (ret < 0)
			return ret;
		if (catalog->entries.count)
			store_add_message(store, "rebuilt the damaged file " SETTINGS_NAME);
	}
	if (!inventory->catalog_is_outdated && !inventory->settings_are_damaged)
		return 0;
	char damage[sizeof(catalog->damage_description)];
	memcpy(damage, catalog->damage_description, sizeof(damage));
	int ret = catalog_write(store, err);
	if (ret == 0 && *damage)
		store_add_message(store,
				  "rebuilt " CATALOG_NAME " from %zu segment%s, because it was "
				  "damaged (%s)",
				  catalog->entries.count, catalog->entries.count == 1 ? "" : "s",
				  damage);
	return ret;
}

/* Mark the segments replaced by a roll-up as deleted. Returns their count, or -errno. */
static int delete_superseded_segments(struct store *store, const struct inventory *inventory,
				      struct error *err)
{
	int count = 0;
	array_for_each(id, &inventory->superseded_segments.ids) {
		int ret = segment_directory_rename(store, *id, DIRECTORY_LIVE, DIRECTORY_DELETED);
		if (ret < 0 && ret != -ENOENT)
			return store_describe_write_error(store, "samples", -ret, err);
		count += ret == 0;
	}
	if (count)
		fsync(store->samples_fd);
	return count;
}

/* Errors are ignored: the commits remain in one manifest copy, which --check reports. */
static void restore_incomplete_manifests(struct store *store, const struct inventory *inventory)
{
	array_for_each(id, &inventory->incomplete_segments.ids) {
		cleanup(segment_close_p) struct segment *segment = nullptr;
		if (segment_load(store, *id, &segment) == 0)
			(void)manifest_file_restore(segment);
	}
}

static int recover_store(struct store *store, bool verify_structure, struct error *err)
{
	cleanup(inventory_free) struct inventory inventory = {};
	int ret = inventory_load(store, verify_structure, &inventory, err);
	if (ret == 0)
		ret = delete_superseded_segments(store, &inventory, err);
	if (ret > 0)
		ret = inventory_load(store, verify_structure, &inventory, err);
	if (ret < 0)
		return ret;

	/* Delete files first, to free the space that the catalog needs if the disk is full. */
	clear_deleted_directories(store, &inventory);
	remove_directories(store, &inventory, DIRECTORY_STAGED);
	restore_incomplete_manifests(store, &inventory);
	/*
	 * A failure to quarantine segments is not fatal, because they do not block other
	 * operations.
	 */
	struct error failure;
	if (quarantine_move_segments(store, &inventory.unreadable_segments, QUARANTINE_SEGMENTS,
				     &failure) < 0)
		store_add_message(store, "%s", failure.message);
	ret = rewrite_metadata(store, &inventory, err);
	if (ret == 0)
		remove_directories(store, &inventory, DIRECTORY_DELETED);
	return ret;
}

int recovery_run(struct store *store, struct error *err)
{
	return recover_store(store, false, err);
}

int recovery_run_with_integrity_check(struct store *store, struct error *err)
{
	return recover_store(store, true, err);
}
