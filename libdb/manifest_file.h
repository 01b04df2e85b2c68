/*
 * The two identical files that store a segment's manifest. A commit takes effect once either file
 * contains its block, and a reader uses whichever copy of each block is intact. Internal to libdb.
 */
#ifndef MANIFEST_FILE_H
#define MANIFEST_FILE_H
#include "libdb/manifest.h"

extern const char *const manifest_file_names[MANIFEST_COPY_COUNT];

/*
 * Load the empty @segment from the manifest files in its directory, stopping at the first commit
 * that is missing from both. Returns 0, -EBADMSG if the first commit is unreadable, or another
 * -errno.
 */
[[nodiscard]] int manifest_file_read(struct segment *segment);

/*
 * Append @commit to both files and apply it to @segment. Requires the store lock. Returns 0 or
 * -errno; the call can be retried after an I/O error.
 */
[[nodiscard]] int manifest_file_append(struct segment *segment,
				       const struct manifest_commit *commit);

/*
 * Write all metadata of @source as the first commit of the empty @segment, whose directory contains
 * the data files of @source. The caller syncs the file system afterwards. Returns 0 or -errno.
 */
[[nodiscard]] int manifest_file_write_snapshot(struct segment *segment,
					       const struct segment *source);

/*
 * Rewrite each manifest file that lacks a commit of @segment. Requires the store lock. Returns 0 or
 * -errno.
 */
[[nodiscard]] int manifest_file_restore(struct segment *segment);

#endif
