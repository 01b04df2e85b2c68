/* Reading and writing catalog.db. doc/internals/store.md describes its tables. */
#include <fcntl.h>
#include <stdio.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "libdb/database.h"
#include "libdb/store_private.h"
#include "libutil/error.h"
#include "libutil/file.h"

#define APPLICATION_ID 1397772868 /* "SPRD" */
/* Offsets of big-endian 32-bit fields in the SQLite file header. */
#define USER_VERSION_OFFSET 60
#define APPLICATION_ID_OFFSET 68
#define CATALOG_SIZE_MAX (1 << 30)
/* Only an external SQLite client can lock the file. After this timeout, the file is replaced. */
#define BUSY_TIMEOUT_MS 200
/* The row of `settings` that holds catalog.last_id. */
#define LAST_ID_NAME "last_segment"
#define STRINGIFY_TOKEN(token) #token
#define STRINGIFY(macro) STRINGIFY_TOKEN(macro)

#define SEGMENT_COLUMNS                                                                            \
	"session,start_ms,end_ms,step,samples,scope,host,boot_id,boot_ms,totals_tried,commits,"    \
	"manifest_size,key_hashes,checksum"

static const char schema[] =
	"PRAGMA page_size=1024;"
	"PRAGMA application_id=" STRINGIFY(
		APPLICATION_ID) ";"
				"PRAGMA user_version=" STRINGIFY(
					CATALOG_VERSION) ";"
							 "CREATE TABLE segments(id INTEGER PRIMARY "
							 "KEY," SEGMENT_COLUMNS ");"
							 "CREATE TABLE "
							 "settings(name,value,checksum)";

static uint64_t hash_string(const char *text, uint64_t seed)
{
	return XXH3_64bits_withSeed(text, strlen(text), seed);
}

static int64_t compute_entry_checksum(const struct catalog_entry *entry)
{
	const struct segment_info *info = &entry->info;
	uint64_t numbers[] = {
		info->id,
		info->start_ms,
		info->end_ms,
		info->bucket_seconds,
		info->sample_count,
		info->scope,
		info->boot_id,
		info->boot_ms,
		!info->needs_totals_attempt,
		entry->commit_count,
		entry->manifest_size,
	};
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		numbers[i] = htole64(numbers[i]);
	uint64_t hash = XXH3_64bits(numbers, sizeof(numbers));
	hash = hash_string(info->host, hash_string(info->session, hash));
	return XXH3_64bits_withSeed(entry->key_hashes.data, entry->key_hashes.size, hash);
}

static int open_catalog_file(struct store *store)
{
	int fd = openat(store->directory_fd, CATALOG_NAME,
			O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

static int parse_version(const struct buffer *contents)
{
	if (!contents->size)
		return 0;
	uint32_t version, application_id;
	if (contents->size < APPLICATION_ID_OFFSET + sizeof(application_id))
		return -EBADMSG;
	memcpy(&version, contents->data + USER_VERSION_OFFSET, sizeof(version));
	memcpy(&application_id, contents->data + APPLICATION_ID_OFFSET, sizeof(application_id));
	if (be32toh(application_id) != APPLICATION_ID || (int32_t)be32toh(version) <= 0)
		return -EBADMSG;
	return be32toh(version);
}

int catalog_read_version(struct store *store)
{
	autoclose int fd = open_catalog_file(store);
	if (fd < 0)
		return fd == -ENOENT ? 0 : fd;
	uint8_t header[APPLICATION_ID_OFFSET + sizeof(uint32_t)];
	ssize_t size = pread(fd, header, sizeof(header), 0);
	return size < 0 ? -errno : parse_version(&(struct buffer){ .data = header, .size = size });
}

static void set_damage_description(struct catalog *catalog, const char *description)
{
	if (!*catalog->damage_description)
		snprintf(catalog->damage_description, sizeof(catalog->damage_description), "%.190s",
			 description);
}

static int read_entries(struct store *store, struct database *database, struct catalog *catalog,
			struct error *err)
{
	cleanup(query_end) struct query query =
		query_start(database, err, "SELECT id," SEGMENT_COLUMNS " FROM segments", "");
	while (query_next_row(&query)) {
		struct catalog_entry entry = { .info.id = query_read_integer(&query) };
		struct segment_info *info = &entry.info;
		info->session = pool_intern_string(&store->session_names, query_read_text(&query));
		info->start_ms = query_read_integer(&query);
		info->end_ms = query_read_integer(&query);
		info->bucket_seconds = query_read_integer(&query);
		info->sample_count = query_read_integer(&query);
		info->scope = query_read_integer(&query);
		info->host = pool_intern_string(&store->session_names, query_read_text(&query));
		info->boot_id = query_read_integer(&query);
		info->boot_ms = query_read_integer(&query);
		info->needs_totals_attempt = !query_read_integer(&query);
		entry.commit_count = query_read_integer(&query);
		entry.manifest_size = query_read_integer(&query);
		entry.key_hashes = query_read_blob(&query);
		if (!info->session || !info->host)
			return error_no_memory(err);
		if (query_read_integer(&query) != compute_entry_checksum(&entry))
			set_damage_description(
				catalog, "a row of the table 'segments' has a checksum mismatch");
		else if (!catalog_put_entry(catalog, &entry))
			return error_no_memory(err);
	}
	return query.result;
}

static int read_settings(struct database *database, struct catalog *catalog, struct error *err)
{
	cleanup(query_end) struct query query =
		query_start(database, err, "SELECT name,value,checksum FROM settings", "");
	while (query_next_row(&query)) {
		const char *name = query_read_text(&query);
		int64_t value = query_read_integer(&query);
		if ((uint64_t)query_read_integer(&query) != hash_string(name, value))
			set_damage_description(
				catalog, "a row of the table 'settings' has a checksum mismatch");
		else if (strcmp(name, LAST_ID_NAME) == 0)
			catalog->last_id = MAX(catalog->last_id, value);
		else if (!catalog_put_setting(catalog, name, value))
			return error_no_memory(err);
	}
	return query.result;
}

static int verify_pages(struct database *database, struct error *err)
{
	cleanup(query_end) struct query query =
		query_start(database, err, "PRAGMA integrity_check(1)", "");
	const char *check_result = query_next_row(&query) ? query_read_text(&query) : "ok";
	if (strcmp(check_result, "ok") != 0)
		return error_set(err, EBADMSG, "SQLite's integrity check failed");
	return query.result;
}

static int parse_catalog(struct store *store, const struct buffer *contents, bool verify_structure,
			 struct catalog *catalog, struct error *err)
{
	if (!contents->size)
		return error_set(err, EBADMSG, "the file is empty");
	if (parse_version(contents) != CATALOG_VERSION)
		return error_set(err, EBADMSG, "the header is not that of catalog version %d",
				 CATALOG_VERSION);
	cleanup(database_close_p) struct database *database = nullptr;
	int ret = database_open_memory("SQLite", contents, &database, err);
	if (ret == 0)
		ret = read_settings(database, catalog, err);
	if (ret == 0)
		ret = read_entries(store, database, catalog, err);
	if (ret == 0 && verify_structure)
		ret = verify_pages(database, err);
	return ret;
}

int catalog_read(struct store *store, bool verify_structure, struct catalog *catalog,
		 struct error *err)
{
	cleanup(buffer_free) struct buffer contents = {};
	autoclose int fd = open_catalog_file(store);
	int ret = fd < 0 ? fd : file_read_to_end(fd, &contents, CATALOG_SIZE_MAX);
	struct error cause;
	if (ret < 0)
		error_set(&cause, -ret, "%s",
			  ret == -ENOENT ? "the file is missing" : strerror(-ret));
	else
		ret = parse_catalog(store, &contents, verify_structure, catalog, &cause);
	if (ret == -ENOMEM)
		return error_no_memory(err);
	if (ret < 0)
		set_damage_description(catalog, cause.message);
	return 0;
}

static int insert_entry(struct database *database, const struct catalog_entry *entry,
			struct error *err)
{
	const struct segment_info *info = &entry->info;
	return database_run_statement(
		database, err, "REPLACE INTO segments VALUES(?,?,?,?,?,?,?,?,?,?,?,?,?,?,?)",
		"lslllllslllllbl", info->id, info->session, info->start_ms, info->end_ms,
		(int64_t)info->bucket_seconds, info->sample_count, (int64_t)info->scope, info->host,
		info->boot_id, info->boot_ms, (int64_t)!info->needs_totals_attempt,
		entry->commit_count, entry->manifest_size, &entry->key_hashes,
		compute_entry_checksum(entry));
}

static int insert_setting(struct database *database, const char *name, int64_t value,
			  struct error *err)
{
	return database_run_statement(database, err, "INSERT INTO settings VALUES(?,?,?)", "sll",
				      name, value, hash_string(name, value));
}

static int serialize_catalog(const struct catalog *catalog, struct buffer *contents,
			     struct error *err)
{
	cleanup(database_close_p) struct database *database = nullptr;
	int ret = database_open_memory(CATALOG_NAME, &(struct buffer){}, &database, err);
	if (ret == 0)
		ret = database_execute_script(database, schema, err);
	if (ret == 0)
		ret = insert_setting(database, LAST_ID_NAME, catalog->last_id, err);
	array_for_each(setting, &catalog->settings)
		if (ret == 0)
			ret = insert_setting(database, setting->name, setting->value, err);
	array_for_each(entry, &catalog->entries)
		if (ret == 0)
			ret = insert_entry(database, entry, err);
	if (ret < 0)
		return ret;
	database_serialize(database, contents);
	return contents->failed ? error_no_memory(err) : 0;
}

int catalog_write(struct store *store, struct error *err)
{
	cleanup(buffer_free) struct buffer contents = {};
	int ret = serialize_catalog(&store->catalog, &contents, err);
	if (ret < 0)
		return ret;
	/* SQLite would apply a journal of the old file to the new one. */
	unlinkat(store->directory_fd, CATALOG_JOURNAL_NAME, 0);
	ret = file_replace(store->directory_fd, CATALOG_NAME, contents.data, contents.size);
	if (ret == 0 && fsync(store->directory_fd) < 0)
		ret = -errno;
	if (ret < 0)
		return store_describe_write_error(store, CATALOG_NAME, -ret, err);
	*store->catalog.damage_description = 0;
	return 0;
}

int catalog_write_entry(struct store *store, const struct catalog_entry *entry, struct error *err)
{
	autofree char *path = nullptr;
	if (asprintf(&path, "%s/" CATALOG_NAME, store->path) < 0)
		return error_no_memory(err);
	cleanup(database_close_p) struct database *database = nullptr;
	int ret = database_open(path, BUSY_TIMEOUT_MS, &database, err);
	if (ret == 0)
		ret = database_execute_script(
			database,
			"PRAGMA journal_mode=TRUNCATE;PRAGMA synchronous=FULL;"
			"PRAGMA temp_store=MEMORY",
			err);
	if (ret < 0)
		return ret;
	return insert_entry(database, entry, err);
}
