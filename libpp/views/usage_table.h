/*
 * The memory usage of a profile, grouped by the fields of --by, which are attributes of a process.
 * The table describes one interval at a time: the whole range, or one bucket of a timeline.
 */
#ifndef USAGE_TABLE_H
#define USAGE_TABLE_H
#include "libpp/views/report.h"

struct usage_row {
	const struct profile_task *task; /* The group's latest task. */
	/* These two arrays are indexed by diff index. */
	struct usage_summary summaries[2];
	uint32_t oom_kill_counts[2];
	bool is_active; /* The row is in the table's ->active_rows. */
};

struct usage_table {
	const struct profile *profile;
	const struct report_options *options;
	unsigned int fields; /* Bitmask of enum row_field. */
	/* The rows that have usage or an OOM kill in the interval, sorted; and their sum. */
	ARRAY(const struct usage_row *) rows;
	struct usage_row total;
	/* The interval's range in the ->oom_kills of each source. */
	size_t first_kills[2], next_kills[2];

	ARRAY(struct usage_row) all_rows;
	/* The rows with memory, a change or an OOM kill in the interval. The others are zeroed. */
	ARRAY(struct usage_row *) active_rows;
	uint32_t *task_rows; /* For each task: its index in @all_rows. */
	size_t next_changes[2];
};

/*
 * Initialize the zeroed @table, which the caller frees even on failure. Without --by, the rows are
 * services. Returns 0 or -errno.
 */
int usage_table_init(struct usage_table *table, const struct report *report, struct error *err);
void usage_table_free(struct usage_table *table);

/*
 * Describe the interval from the end of the previous one, or from the start of the range, to just
 * before the Unix time @until. INT64_MAX is the end of the range.
 */
void usage_table_advance(struct usage_table *table, int64_t until);

/* Return the change of the usage at the end of the range, from the baseline to the comparison. */
static inline int64_t usage_row_get_change(const struct usage_row *row)
{
	return memory_sizes_get_usage(&row->summaries[1].sizes) -
	       memory_sizes_get_usage(&row->summaries[0].sizes);
}

#endif
