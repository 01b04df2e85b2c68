/*
 * A store: one directory with a catalog, sample files and symbol indexes. See
 * doc/internals/store.md.
 */
#ifndef STORE_H
#define STORE_H
#include "libdb/format/session_name.h"
#include "libdb/format/store_types.h"
#include "libutil/array.h"
#include "libutil/cleanup.h"

/*
 * Open the store at @path. Returns 0, -ENOENT if @path contains no store, or another -errno. A
 * store of a newer format is rejected without modification. A store and its segments are not
 * thread-safe, and must not be used across fork().
 */
int store_open(const char *path, enum store_mode mode, struct store **store, struct error *err);
void store_close(struct store *store);
DEFINE_CLEANUP(struct store *, store_close)

/*
 * Return the next queued message about damage that was detected in the catalog or repaired, or NULL
 * if there is none. The string is valid until the next call.
 */
const char *store_get_next_message(struct store *store);

/*
 * Rebuild the catalog from the manifests, restore damaged manifests from their copies, and move
 * unreadable segments to damaged/. Queues a message for each action; see store_get_next_message().
 * Returns 0 or -errno.
 */
[[nodiscard]] int store_repair(struct store *store, struct error *err);

/*
 * Return the setting @name as of the last listing or the opening for writing, or @fallback if it is
 * unset.
 */
int64_t store_get_setting(const struct store *store, const char *name, int64_t fallback);
[[nodiscard]] int store_set_setting(struct store *store, const char *name, int64_t value,
				    struct error *err);

/*
 * Return the absolute path of @store, the descriptor of its directory, and the descriptor of
 * symbols/, respectively. @store retains ownership.
 */
const char *store_get_path(const struct store *store);
int store_get_directory_fd(const struct store *store);
int store_get_symbols_fd(const struct store *store);

/*
 * Return whether @store must be opened again, because one of its directories was replaced or it was
 * converted to another format.
 */
bool store_is_replaced(const struct store *store);

/* Return whether the segment @info overlaps [@since, @until), in seconds. */
bool store_segment_overlaps(const struct segment_info *info, int64_t since, int64_t until);

/*
 * Append to @list, sorted by start time, the segments of @session that overlap [@since, @until), in
 * seconds. A NULL @session selects all sessions. Returns 0 or -errno.
 */
int store_list_segments(struct store *store, const char *session, int64_t since, int64_t until,
			struct segment_list *list, struct error *err);

/*
 * Return whether the listed segment @id may contain an image with the build key @key. False
 * positives are possible.
 */
bool store_segment_uses_key(const struct store *store, int64_t id, const char *key);

struct session_info {
	const char *name; /* valid until the store is closed */
	int64_t start_ms, end_ms;
	uint64_t segment_count, sample_count;
};

struct session_list {
	ARRAY(struct session_info) entries;
};

/* Append all sessions to @list, oldest first. */
int store_list_sessions(struct store *store, struct session_list *list, struct error *err);

/* Rename the session `previous` to a timestamped name, and `current` to `previous`. */
int store_rotate_sessions(struct store *store, struct error *err);

/* Delete @session and its samples. Returns 0, -ENOENT if it does not exist, or another -errno. */
int store_delete_session(struct store *store, const char *session, struct error *err);

#endif
