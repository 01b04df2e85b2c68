/* Opening a store for writing, as the supervisor, --reset and --repair do. */
#ifndef STORE_ACCESS_H
#define STORE_ACCESS_H
#include "libdb/store.h"

/*
 * Open the store like store_open(), and log any repairs. Root first sets its effective uid and gid
 * to those of the directory @path, so that replaced files keep their owner.
 */
[[nodiscard]] int store_access_open(const char *path, enum store_mode mode, struct store **store,
				    struct error *err);

/* Log and remove all messages that are queued in @store. */
void store_access_log_messages(struct store *store);

#endif
