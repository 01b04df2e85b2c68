/*
 * The memory usage records of a roll-up. Records keep their exact times, and are thinned so that
 * each time bucket retains
 *
 * - the usage of each process at the bucket's end, and before an exit or a change of its task;
 * - the peak of each process, of each service and of all processes together.
 *
 * At any other time, the thinned usage of a process is at most its recorded usage, so that no sum
 * has a peak that did not occur. Peaks are those of anonymous memory plus swap. Internal to libdb.
 */
#ifndef USAGE_HISTORY_H
#define USAGE_HISTORY_H
#include "libdb/segment_copier.h"

struct usage_entry {
	struct memory_usage record; /* with a task of the destination */
	uint32_t tgid;
	uint32_t service; /* an index in the history's ->services */
	uint64_t process_key;
	size_t sequence;
};

/* Zero-initialize before use. */
struct usage_history {
	ARRAY(struct usage_entry) entries;
	struct pool services;
	size_t last_segment_start; /* the index of the first entry of the latest segment */
	int64_t end_second;	   /* of the latest segment */
};

void usage_history_free(struct usage_history *history);

/*
 * Add the records of @source, which must follow the segments that were added before. @copier has
 * that source. Returns 0 or -errno.
 */
[[nodiscard]] int usage_history_add_segment(struct usage_history *history, struct segment *source,
					    struct segment_copier *copier, struct error *err);

/*
 * Add the records, thinned for buckets of @bucket_seconds, to @writer. Afterwards, @history can
 * only be freed. Returns 0 or -ENOMEM.
 */
[[nodiscard]] int usage_history_write_records(struct usage_history *history,
					      uint32_t bucket_seconds, struct writer *writer);

#endif
