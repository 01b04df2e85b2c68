/*
 * catalog.db: an index with one checksummed row per segment, and a second copy of the settings. All
 * of its data can be reconstructed from the store's other files (see inventory.h). Readers parse an
 * in-memory copy and take no lock. Internal to libdb.
 */
#ifndef CATALOG_H
#define CATALOG_H
#include "libdb/format/store_types.h"
#include "libutil/cursor.h"
#include "libutil/pool.h"

#define CATALOG_NAME "catalog.db"
#define CATALOG_JOURNAL_NAME CATALOG_NAME "-journal"
#define CATALOG_VERSION 2

struct segment;

struct catalog_entry {
	struct segment_info info;
	uint64_t commit_count, manifest_size;
	/*
	 * An array of u32 hashes of the build keys of the segment's images; see catalog_hash_key().
	 */
	struct cursor key_hashes;
	/* The following fields exist only in memory. */
	bool is_missing;       /* the segment's directory does not exist */
	bool is_from_manifest; /* the row in catalog.db is absent or outdated */
};

struct catalog_setting {
	const char *name;
	int64_t value;
};

/* A zero-initialized catalog is empty. */
struct catalog {
	ARRAY(struct catalog_entry) entries; /* sorted by id */
	ARRAY(struct catalog_setting) settings;
	int64_t last_id;     /* highest segment id ever allocated */
	struct pool strings; /* key hashes and the names of settings */
	/* A description of the first corruption found in the file, or "" if it is intact. */
	char damage_description[200];
};

void catalog_free(struct catalog *catalog);

/*
 * Return the entry of segment @id, or NULL. The pointer is valid until an entry is added or
 * removed.
 */
struct catalog_entry *catalog_find_entry(const struct catalog *catalog, int64_t id);
/* Add or replace the entry of @segment. Returns it, or NULL when out of memory. */
struct catalog_entry *catalog_put_segment(struct catalog *catalog, const struct segment *segment);
/* Add or replace an entry, and copy its key hashes. Returns it, or NULL when out of memory. */
struct catalog_entry *catalog_put_entry(struct catalog *catalog, const struct catalog_entry *entry);
void catalog_remove_entry(struct catalog *catalog, int64_t id);

/* Return the setting @name, or NULL if it does not exist. */
struct catalog_setting *catalog_find_setting(const struct catalog *catalog, const char *name);
/* Add or replace a setting. Returns false when out of memory. */
bool catalog_put_setting(struct catalog *catalog, const char *name, int64_t value);

/* Return the hash of the build key @key. An extension such as `.sym` is ignored. */
uint32_t catalog_hash_key(const char *key);
/* Insert the key hashes of all entries into the set @hashes. Returns false when out of memory. */
bool catalog_collect_key_hashes(const struct catalog *catalog, struct map *hashes);

/*
 * Return the version in the header of catalog.db, 0 if the file is missing or empty, -EBADMSG if it
 * is not a catalog, or another -errno.
 */
int catalog_read_version(struct store *store);

/*
 * Load the rows with valid checksums into the zero-initialized @catalog. Corruption is not an
 * error; it is described in @catalog->damage_description. If @verify_structure is set, SQLite also
 * checks the pages that contain no rows. Returns 0 or -ENOMEM.
 */
[[nodiscard]] int catalog_read(struct store *store, bool verify_structure, struct catalog *catalog,
			       struct error *err);

/* The following functions require the store lock, and return 0 or -errno. */

/* Replace catalog.db atomically by the contents of store->catalog. */
[[nodiscard]] int catalog_write(struct store *store, struct error *err);
/* Insert or replace the row of @entry without rewriting the whole file. */
[[nodiscard]] int catalog_write_entry(struct store *store, const struct catalog_entry *entry,
				      struct error *err);

#endif
