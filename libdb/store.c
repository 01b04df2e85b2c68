/* Opening a store, listing its segments, and accessing its settings. */
#include "libdb/store.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "libdb/format/segment_data.h"
#include "libdb/format1.h"
#include "libdb/inventory.h"
#include "libdb/migration.h"
#include "libdb/recovery.h"
#include "libdb/settings_file.h"
#include "libdb/store_path.h"
#include "libdb/store_private.h"
#include "libutil/error.h"
#include "libutil/file.h"

static int open_subdirectory(struct store *store, const char *name, bool create, int *fd,
			     struct error *err)
{
	if (*fd >= 0)
		return 0;
	if (create && mkdirat(store->directory_fd, name, 0750) < 0 && errno != EEXIST)
		return error_sys(err, errno, "cannot create %s/%s", store->path, name);
	*fd = openat(store->directory_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	/*
	 * A missing subdirectory is accepted for reading, because some copy tools omit empty
	 * directories.
	 */
	if (*fd < 0 && (create || errno != ENOENT))
		return error_sys(err, errno, "cannot open %s/%s", store->path, name);
	return 0;
}

static int open_subdirectories(struct store *store, bool create, struct error *err)
{
	int ret = open_subdirectory(store, "symbols", create, &store->symbols_fd, err);
	if (ret < 0)
		return ret;
	return open_subdirectory(store, "samples", create, &store->samples_fd, err);
}

/*
 * Infer the store format from the file names in samples/. Returns 0 if there are no segment files.
 */
static int detect_segment_format(struct store *store)
{
	static const struct {
		const char *name;
		int format;
	} markers[] = {
		{ "manifest", 2 }, { "manifest.copy", 2 }, { "common", 1 }, { "stacks", 1 }
	};
	cleanup(array_free) struct segment_directories directories = {};
	if (segment_directory_list(store, &directories) < 0)
		return 0;
	int format = 0;
	array_for_each(directory, &directories.entries) {
		for (size_t i = 0; i < ARRAY_SIZE(markers); i++) {
			char path[BLOCK_PATH_SIZE];
			snprintf(path, sizeof(path), "%" PRId64 "/%s", directory->id,
				 markers[i].name);
			if (faccessat(store->samples_fd, path, F_OK, 0) == 0)
				format = MAX(format, markers[i].format);
		}
	}
	return format;
}

/* Returns the store's format, 0 if the directory holds no store, or -errno. */
static int detect_format(struct store *store, struct error *err)
{
	int format = settings_file_read(store, nullptr);
	if (format)
		return format < 0 ? error_no_memory(err) : format;
	int version = catalog_read_version(store);
	if (version > 0)
		return version;
	if (version < 0 && version != -EBADMSG)
		return error_sys(err, -version, "cannot open %s/" CATALOG_NAME, store->path);
	format = detect_segment_format(store);
	if (!format && version < 0)
		return error_set(err, EBADMSG, "%s/" CATALOG_NAME " is not a catalog of sysprofd",
				 store->path);
	return format;
}

static int check_no_foreign_files(struct store *store, struct error *err)
{
	if (faccessat(store->directory_fd, CATALOG_NAME, F_OK, 0) == 0)
		return 0;
	if (file_get_tree_size(store->directory_fd, "samples") ||
	    file_get_tree_size(store->directory_fd, "symbols"))
		return error_set(err, EEXIST,
				 "%s has samples/ or symbols/ but no " CATALOG_NAME
				 ", and their contents would be deleted; choose another directory",
				 store->path);
	if (faccessat(store->directory_fd, SETTINGS_NAME, F_OK, 0) == 0 &&
	    settings_file_read(store, nullptr) == 0)
		return error_set(err, EEXIST,
				 "%s has a file named " SETTINGS_NAME
				 ", which would be overwritten; choose another directory",
				 store->path);
	return 0;
}

static int append_format1_hint(int result, struct error *err)
{
	if (result != -EBADMSG || !err)
		return result;
	return error_set(err, EBADMSG,
			 "%.300s; restore the catalog from a backup, or run 'sysprofd --repair', "
			 "which keeps the readable segments and moves the others to damaged/",
			 err->message);
}

static int open_format1(struct store *store, struct error *err)
{
	if (catalog_read_version(store) == 1)
		return append_format1_hint(
			format1_open_catalog(store, &store->format1_database, err), err);
	error_set(err, EBADMSG,
		  "%s/" CATALOG_NAME " is damaged, and format 1 cannot be read without it",
		  store->path);
	return append_format1_hint(-EBADMSG, err);
}

static int prepare_for_writing(struct store *store, struct error *err)
{
	int ret = open_subdirectories(store, true, err);
	if (ret < 0)
		return ret;
	cleanup(store_lock_release) struct store_lock lock = store_lock_acquire(store, err);
	if (lock.result < 0)
		return lock.result;
	recovery_remove_temporary_files(store);
	/* Another writer may have converted the store before the lock was taken. */
	ret = detect_format(store, err);
	if (ret == 1)
		ret = migration_run(store, err);
	if (ret >= 0)
		ret = recovery_run(store, err);
	/*
	 * After ENOSPC the in-memory catalog is still valid, and the caller may delete a session to
	 * free space.
	 */
	return ret == -ENOSPC && settings_file_read(store, nullptr) > 0 ? 0 : ret;
}

static int open_contents(struct store *store, struct error *err)
{
	int ret = open_subdirectories(store, false, err);
	if (ret < 0)
		return ret;
	int format = detect_format(store, err);
	if (format < 0)
		return format;
	if (format > STORE_FORMAT)
		return error_set(err, EPROTONOSUPPORT,
				 "the store in %s has format %d, and this version supports only "
				 "formats up to %d; upgrade sysprofd",
				 store->path, format, STORE_FORMAT);
	if (!format && store->mode != STORE_CREATE)
		return error_set(err, ENOENT, "there are no samples in %s yet", store->path);
	if (store->mode == STORE_READ)
		return format == 1 ? open_format1(store, err) : 0;
	ret = format ? 0 : check_no_foreign_files(store, err);
	return ret < 0 ? ret : prepare_for_writing(store, err);
}

int store_open(const char *path, enum store_mode mode, struct store **result, struct error *err)
{
	cleanup(store_close_p) struct store *store = calloc(1, sizeof(*store));
	if (!store)
		return error_no_memory(err);
	store->mode = mode;
	store->symbols_fd = store->samples_fd = store->lock_fd = -1;

	int flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;
	store->directory_fd = open(path, flags);
	if (store->directory_fd < 0 && errno == ENOENT) {
		if (mode != STORE_CREATE)
			return error_set(err, ENOENT, "there are no samples in %s yet", path);
		int ret = file_make_directories(path, 0750);
		if (ret < 0)
			return error_sys(err, -ret, "cannot create %s", path);
		store->directory_fd = open(path, flags);
	}
	if (store->directory_fd < 0 || !(store->path = realpath(path, NULL)))
		return store_path_describe_open_error(path, errno, err);
	int ret = open_contents(store, err);
	if (ret == 0)
		*result = take_ptr(&store);
	return ret;
}

void store_close(struct store *store)
{
	if (!store)
		return;
	segment_close(store->open_segment);
	database_close(store->format1_database);
	catalog_free(&store->catalog);
	pool_free(&store->session_names);
	pool_free(&store->messages);
	close_fd(&store->samples_fd);
	close_fd(&store->symbols_fd);
	close_fd(&store->directory_fd);
	free(store->path);
	free(store);
}

const char *store_get_path(const struct store *store)
{
	return store->path;
}

int store_get_directory_fd(const struct store *store)
{
	return store->directory_fd;
}

int store_get_symbols_fd(const struct store *store)
{
	return store->symbols_fd;
}

static bool is_subdirectory_replaced(const struct store *store, const char *name, int fd)
{
	if (fd < 0)
		return faccessat(store->directory_fd, name, F_OK, 0) == 0;
	return !file_is_at_path(fd, store->directory_fd, name);
}

bool store_is_replaced(const struct store *store)
{
	return !file_is_at_path(store->directory_fd, AT_FDCWD, store->path) ||
	       is_subdirectory_replaced(store, "samples", store->samples_fd) ||
	       is_subdirectory_replaced(store, "symbols", store->symbols_fd) ||
	       (store->format1_database &&
		faccessat(store->directory_fd, SETTINGS_NAME, F_OK, 0) == 0);
}

const char *store_get_next_message(struct store *store)
{
	if (store->delivered_message_count < store->messages.entries.count)
		return store->messages.entries.items[store->delivered_message_count++].data;
	pool_free(&store->messages);
	store->delivered_message_count = 0;
	return nullptr;
}

static void queue_damage_message(const char *text, void *store)
{
	store_add_message(store, "%s", text);
}

static int load_catalog_read_only(struct store *store, struct error *err)
{
	if (store->format1_database) {
		catalog_free(&store->catalog);
		int ret =
			format1_read_catalog(store, store->format1_database, &store->catalog, err);
		return append_format1_hint(ret, err);
	}
	cleanup(inventory_free) struct inventory inventory = {};
	int ret = inventory_load(store, false, &inventory, err);
	if (ret == 0)
		inventory_describe_damage(store, &inventory, queue_damage_message, store);
	return ret;
}

/* Reload store->catalog from disk. */
static int load_catalog(struct store *store, struct error *err)
{
	if (store->mode == STORE_READ)
		return load_catalog_read_only(store, err);
	cleanup(store_lock_release) struct store_lock lock = store_lock_acquire(store, err);
	if (lock.result < 0)
		return lock.result;
	int ret = recovery_run(store, err);
	return ret == -ENOSPC ? 0 : ret;
}

static int64_t seconds_to_milliseconds(int64_t second)
{
	return MAX(MIN(second, INT64_MAX / 1000), INT64_MIN / 1000) * 1000;
}

bool store_segment_overlaps(const struct segment_info *info, int64_t since, int64_t until)
{
	return info->end_ms >= seconds_to_milliseconds(since) &&
	       info->start_ms < seconds_to_milliseconds(until);
}

static int compare_start_times(const void *left, const void *right)
{
	const struct segment_info *a = left, *b = right;
	return COMPARE(a->start_ms, b->start_ms) ?: COMPARE(a->id, b->id);
}

int store_list_segments(struct store *store, const char *session, int64_t since, int64_t until,
			struct segment_list *list, struct error *err)
{
	int ret = load_catalog(store, err);
	if (ret < 0)
		return ret;
	size_t first = list->entries.count;
	array_for_each(entry, &store->catalog.entries) {
		const struct segment_info *info = &entry->info;
		if (!store_segment_overlaps(info, since, until) ||
		    (session && strcmp(info->session, session) != 0))
			continue;
		if (!array_push(&list->entries, *info))
			return error_no_memory(err);
	}
	if (list->entries.count > first)
		qsort(list->entries.items + first, list->entries.count - first,
		      sizeof(*list->entries.items), compare_start_times);
	return 0;
}

bool store_segment_uses_key(const struct store *store, int64_t id, const char *key)
{
	const struct catalog_entry *entry = catalog_find_entry(&store->catalog, id);
	if (!entry || store->format1_database)
		return entry;
	uint32_t hash = catalog_hash_key(key);
	for (struct cursor hashes = entry->key_hashes; cursor_get_remaining(&hashes);)
		if (cursor_read_u32(&hashes) == hash)
			return true;
	return false;
}

int64_t store_get_setting(const struct store *store, const char *name, int64_t fallback)
{
	const struct catalog_setting *setting = catalog_find_setting(&store->catalog, name);
	return setting ? setting->value : fallback;
}

int store_set_setting(struct store *store, const char *name, int64_t value, struct error *err)
{
	cleanup(store_lock_release) struct store_lock lock = store_lock_acquire(store, err);
	if (lock.result < 0)
		return lock.result;
	int ret = recovery_run(store, err);
	const struct catalog_setting *old = catalog_find_setting(&store->catalog, name);
	if (ret < 0 || (old && old->value == value))
		return ret;
	if (!catalog_put_setting(&store->catalog, name, value))
		return error_no_memory(err);
	ret = settings_file_write(store, err);
	return ret < 0 ? ret : catalog_write(store, err);
}

int store_delete_settings(struct store *store,
			  bool (*is_obsolete)(const char *name, const void *context),
			  const void *context, struct error *err)
{
	struct catalog *catalog = &store->catalog;
	bool has_obsolete_setting = false;
	array_for_each(setting, &catalog->settings)
		has_obsolete_setting |= is_obsolete(setting->name, context);
	if (!has_obsolete_setting || store->mode == STORE_READ)
		return 0;

	cleanup(store_lock_release) struct store_lock lock = store_lock_acquire(store, err);
	if (lock.result < 0)
		return lock.result;
	int ret = recovery_run(store, err);
	if (ret < 0)
		return ret;
	size_t retained_count = 0;
	array_for_each(setting, &catalog->settings)
		if (!is_obsolete(setting->name, context))
			catalog->settings.items[retained_count++] = *setting;
	catalog->settings.count = retained_count;
	ret = settings_file_write(store, err);
	return ret < 0 ? ret : catalog_write(store, err);
}
