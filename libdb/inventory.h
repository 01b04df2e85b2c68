/*
 * Enumerating the segments of a store. The directories in samples/ are authoritative, and the
 * catalog caches their manifests: a manifest is read only if its catalog row is missing, damaged or
 * outdated. A row whose directory is missing is retained as a record of the lost data. This module
 * takes no lock and writes nothing. Internal to libdb.
 */
#ifndef INVENTORY_H
#define INVENTORY_H
#include "libdb/segment_directory.h"

/* The inconsistencies found in a store's files. A zero-initialized inventory is empty. */
struct inventory {
	struct segment_directories directories;
	struct segment_ids unreadable_segments; /* have neither a catalog row nor a manifest */
	struct segment_ids superseded_segments; /* replaced by a roll-up */
	/* have uncataloged commits in only one manifest copy */
	struct segment_ids incomplete_segments;
	bool catalog_is_outdated; /* for example after a crash or a concurrent commit */
	bool settings_are_damaged;
};

void inventory_free(struct inventory *inventory);

/*
 * Reload store->catalog with the current segments and settings, and fill the zero-initialized
 * @inventory. The catalog's damage description is set if catalog.db is invalid, unless a crash or a
 * concurrent writer accounts for that. @verify_structure is passed to catalog_read(). Returns 0,
 * -ESTALE if a writer keeps adding or removing segments, or another -errno.
 */
[[nodiscard]] int inventory_load(struct store *store, bool verify_structure,
				 struct inventory *inventory, struct error *err);

/* Pass one line for each damaged file in @inventory to @report. */
void inventory_describe_damage(const struct store *store, const struct inventory *inventory,
			       void (*report)(const char *text, void *context), void *context);

/* Return a hash that changes when the catalog is written, or a segment is added or removed. */
uint64_t inventory_get_version(struct store *store);

#endif
