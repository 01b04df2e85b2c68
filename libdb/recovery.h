/* Restoring the consistency of a store's files after a crash or corruption. Internal to libdb. */
#ifndef RECOVERY_H
#define RECOVERY_H

struct error;
struct store;

/* All of these functions require the store lock. */

/*
 * Load store->catalog and fix the inconsistencies that inventory_load() finds: complete deletions,
 * remove staged segments, move unreadable segments to damaged/, and rewrite the settings and the
 * catalog. Returns 0 or -errno.
 */
[[nodiscard]] int recovery_run(struct store *store, struct error *err);

/* Like recovery_run(), but also verify all pages of catalog.db. */
[[nodiscard]] int recovery_run_with_integrity_check(struct store *store, struct error *err);

/*
 * Replace retention limits lost to corruption with limits that delete nothing, in store->catalog.
 * Returns 0 or -ENOMEM.
 */
[[nodiscard]] int recovery_suspend_retention(struct store *store, struct error *err);

/* Delete the temporary catalog and settings files left by a crash. */
void recovery_remove_temporary_files(struct store *store);

/*
 * Write the settings in store->catalog to the settings file, generating a store identity if there
 * is none. Returns 0 or -errno.
 */
[[nodiscard]] int recovery_write_settings(struct store *store, struct error *err);

#endif
