/*
 * Reading stores of format 1, which keep all segment metadata in the catalog. Readers use such a
 * store unmodified; a writer first migrates it by creating a manifest for each segment. Internal to
 * libdb.
 */
#ifndef FORMAT1_H
#define FORMAT1_H
#include "libdb/catalog.h"
#include "libdb/database.h"

/*
 * Open the format 1 catalog of @store, rolling back any journal left by a crash. Without write
 * permission, a temporary copy is rolled back instead. Returns 0 or -errno.
 */
[[nodiscard]] int format1_open_catalog(struct store *store, struct database **database,
				       struct error *err);

/*
 * Load the segments in @database into the zero-initialized @catalog, without key hashes. Returns 0
 * or -errno.
 */
[[nodiscard]] int format1_read_catalog(struct store *store, struct database *database,
				       struct catalog *catalog, struct error *err);

/*
 * Add the settings and the last segment id in @database to @catalog. Returns false if the settings
 * are damaged.
 */
bool format1_read_settings(struct database *database, struct catalog *catalog);

/* Like segment_open(). Returns -EBADMSG if the segment's rows are damaged or missing. */
[[nodiscard]] int format1_load_segment(struct store *store, struct database *database, int64_t id,
				       struct segment **segment, struct error *err);

#endif
