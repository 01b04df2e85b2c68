/* Loading a segment directly from its manifest. Internal to libdb. */
#ifndef SEGMENT_PRIVATE_H
#define SEGMENT_PRIVATE_H
#include "libdb/format/segment_data.h"

/*
 * Read the manifest of the segment @id, without consulting the catalog. Returns 0, -ENOENT if it
 * has no directory, -EBADMSG if it has no readable manifest, or another -errno.
 */
[[nodiscard]] int segment_load(struct store *store, int64_t id, struct segment **segment);

#endif
