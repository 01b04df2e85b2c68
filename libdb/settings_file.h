/* The file `settings`, which also identifies a store and its format. Internal to libdb. */
#ifndef SETTINGS_FILE_H
#define SETTINGS_FILE_H
#include "libdb/catalog.h"

#define SETTINGS_NAME "settings"
/* The setting that holds the store's random identifier, which the fleet database uses. */
#define SETTING_IDENTITY "identity"
/* The file that holds the identity of a format 1 store. Format 2 has it among the settings. */
#define IDENTITY_FORMAT1_NAME "identity"

/*
 * Add the settings in the file to @catalog, unless that is NULL. Returns the store's format, 0 if
 * the file is missing or damaged, or -ENOMEM.
 */
int settings_file_read(struct store *store, struct catalog *catalog);

/*
 * Atomically replace the file with the settings in store->catalog. Requires the store lock. Returns
 * 0 or -errno.
 */
[[nodiscard]] int settings_file_write(struct store *store, struct error *err);

#endif
