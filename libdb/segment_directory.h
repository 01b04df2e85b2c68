/*
 * The segment directories in samples/. A segment is staged as `ID.tmp`, published by a rename to
 * `ID`, and deleted by a rename to `ID.deleted`. A directory named `ID` is therefore never left
 * incomplete by a crash. Internal to libdb.
 */
#ifndef SEGMENT_DIRECTORY_H
#define SEGMENT_DIRECTORY_H
#include "libdb/format/block.h"
#include "libdb/format/store_types.h"

enum directory_state {
	DIRECTORY_LIVE,
	DIRECTORY_STAGED,
	DIRECTORY_DELETED,
};

struct segment_directory {
	int64_t id;
	enum directory_state state;
};

struct segment_directories {
	ARRAY(struct segment_directory) entries; /* sorted by id */
};

/* Write the name of the directory of the segment @id in @state to @name, and return @name. */
const char *segment_directory_get_name(char name[static BLOCK_PATH_SIZE], int64_t id,
				       enum directory_state state);

/* The following functions return -errno on failure. */

/*
 * List samples/ into the zero-initialized @directories, ignoring names that are not segment
 * directories.
 */
[[nodiscard]] int segment_directory_list(struct store *store,
					 struct segment_directories *directories);
/* Returns a descriptor that the caller closes. */
int segment_directory_open(struct store *store, int64_t id, enum directory_state state);
int segment_directory_rename(struct store *store, int64_t id, enum directory_state from,
			     enum directory_state to);
/* Remove the directory and its files. */
int segment_directory_remove(struct store *store, int64_t id, enum directory_state state);

/* Return whether the path samples/@id currently exists, even if samples/ has been replaced. */
bool segment_directory_exists(struct store *store, int64_t id);

#endif
