/* The state of an open store, and the operations that its modules share. Internal to libdb. */
#ifndef STORE_PRIVATE_H
#define STORE_PRIVATE_H
#include "libdb/catalog.h"

struct segment;
struct segment_cache;

struct store {
	char *path;
	enum store_mode mode;
	int directory_fd, symbols_fd, samples_fd;
	struct pool session_names;

	/* The segments and settings as of the last inventory_load() or change. */
	struct catalog catalog;
	/* The catalog of a format 1 store that is open for reading; otherwise NULL. */
	struct database *format1_database;

	int lock_fd;
	unsigned int lock_depth;
	/* The segments that store_commit_batch() and batch_write() last appended to, or NULL. */
	struct segment *open_segment, *staged_segment;
	/* The ids of the segments that @staged_segment replaces. */
	struct segment_ids replaced_segments;

	/* While the store has a cache (see segment_cache.h), segment_open() calls this function. */
	int (*open_cached_segment)(struct segment_cache *cache, int64_t id,
				   struct segment **segment, struct error *err);
	struct segment_cache *segment_cache;

	struct pool messages; /* see store_get_next_message() */
	size_t delivered_message_count;
};

/* A scoped hold on the store lock, which excludes other writers. Readers never take the lock. */
struct store_lock {
	struct store *store;
	int result; /* 0 if the lock is held, otherwise -errno */
};

/*
 * Lock @store; calls may nest. Assign the result to a cleanup(store_lock_release) variable and
 * check its result field, which is -EBUSY if another process holds the lock until the timeout.
 */
[[nodiscard]] struct store_lock store_lock_acquire(struct store *store, struct error *err);
/* Release @lock. Does nothing if its acquisition failed. */
void store_lock_release(struct store_lock *lock);

/*
 * Delete the settings for which @is_obsolete returns true, as of the last listing. Does nothing if
 * there are none or if @store is read-only. Returns 0 or -errno.
 */
[[nodiscard]] int store_delete_settings(struct store *store,
					bool (*is_obsolete)(const char *name, const void *context),
					const void *context, struct error *err);

/* Queue one line for store_get_next_message(), unless an equal one is queued. */
[[gnu::format(printf, 2, 3)]] void store_add_message(struct store *store, const char *format, ...);

/*
 * Describe the failure @code of writing @name, which is relative to the store. Returns -@code, or
 * -ESTALE if its directory has been deleted.
 */
int store_describe_write_error(const struct store *store, const char *name, int code,
			       struct error *err);

#endif
