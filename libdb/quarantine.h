/* The directory damaged/, which holds unreadable segments. Its contents are never deleted. */
#ifndef QUARANTINE_H
#define QUARANTINE_H
#include "libdb/segment_directory.h"

enum quarantine_contents {
	QUARANTINE_SEGMENTS,
	/*
	 * Also copy the catalog, and move the symbol files that no segment in store->catalog
	 * references.
	 */
	QUARANTINE_FORMAT1,
};

/*
 * Move the directories of @segments into a new subdirectory of damaged/ with the layout of a store,
 * and queue a message that reports the move. Does nothing if @segments is empty. Requires the store
 * lock. Returns 0 or -errno.
 */
[[nodiscard]] int quarantine_move_segments(struct store *store, const struct segment_ids *segments,
					   enum quarantine_contents contents, struct error *err);

#endif
