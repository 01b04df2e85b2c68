/*
 * The store identity, which distinguishes the segments of different stores when they are exported.
 */
#ifndef IDENTITY_H
#define IDENTITY_H
#include "libdb/store.h"

/*
 * Read the store's random identifier into *@identity; copies of the directory share it. Returns a
 * descriptor that holds an exclusive lock until it is closed, -EBUSY if another caller holds the
 * lock, or another -errno.
 */
int identity_read_and_lock(struct store *store, uint64_t *identity, struct error *err);

#endif
