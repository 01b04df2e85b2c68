/* Migrating a store from format 1 to format 2. Internal to libdb. */
#ifndef MIGRATION_H
#define MIGRATION_H

struct error;
struct store;

/*
 * Create a manifest for each segment that is readable in the format 1 catalog, and move the other
 * segments to damaged/ with a copy of that catalog. Sample files are not modified. The format
 * changes only in the final step, so a crash or an error loses no data. Requires the store lock.
 * Returns 0 or -errno.
 */
[[nodiscard]] int migration_run(struct store *store, struct error *err);

#endif
