/*
 * Removes duplicates from a cluster. A row supersedes the row with the same key only on its own
 * shard. If the cluster's shards change, a row that is sent again can reach a different shard than
 * its predecessor.
 */
#ifndef SHARDS_H
#define SHARDS_H
#include "libpp/fleet/upload.h"

/*
 * For each key of @source and @segment_keys that has a row of @table on several shards, supersede
 * all rows but the one with the highest version. An interrupted call loses no samples. Returns 0 or
 * -errno.
 */
int shards_remove_duplicates(struct upload *upload, enum schema_table table, uint64_t source,
			     const struct client_set *segment_keys, struct error *err);

#endif
