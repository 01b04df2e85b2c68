/*
 * Updates to closed segments. Each is stored as an additional manifest commit. Internal to libdb.
 */
#ifndef AMENDMENT_H
#define AMENDMENT_H
#include <stdint.h>

struct catalog_entry;
struct error;
struct store;

/*
 * Record that the totals file of segment @id has @length bytes, or 0 if the segment gets no totals.
 * Returns 0 or -errno.
 */
[[nodiscard]] int amendment_set_totals_length(struct store *store, int64_t id, uint64_t length,
					      struct error *err);

/*
 * Append the session name of @entry, which has already changed in the catalog, to the segment's
 * manifest. Updates @entry; the caller then writes the catalog. Requires the store lock. Returns 0
 * or -errno.
 */
[[nodiscard]] int amendment_persist_session(struct store *store, struct catalog_entry *entry,
					    struct error *err);

#endif
