/*
 * Reading a segment's memory usage without the records that cannot affect a time range. A short
 * range then does not pay for every process that exited earlier in the segment.
 */
#ifndef USAGE_PRUNING_H
#define USAGE_PRUNING_H
#include "libdb/segment.h"

/*
 * Like segment_read_memory(), but of each pid's records before @since, pass only the last one, and
 * not even that if the process has exited. The segment's last record is always passed.
 */
[[nodiscard]] int usage_pruning_read_memory(struct segment *segment, int64_t since,
					    const struct segment_memory_visitor *visitor,
					    struct error *err);

#endif
