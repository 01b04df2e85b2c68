/*
 * Reports significant steal time. The timers of a clock event run on while the hypervisor has
 * descheduled the CPU, so samples include steal time, which the kernel measures only per CPU.
 */
#ifndef STEAL_TIME_H
#define STEAL_TIME_H
#include "libutil/procfs.h"

struct process_table;
struct run_info;
struct segment_output;

/* A zero-initialized struct is inactive. */
struct steal_time {
	bool is_active;
	int stat_fd;
	struct procfs_cpu_times segment_start, last_update;
};

/* Start measuring if @run has a clock event. /proc/stat is opened through @table. */
void steal_time_start(struct steal_time *steal_time, struct process_table *table,
		      const struct run_info *run);

/*
 * Add a diagnostic to @output if the steal time of the current segment is significant. Call it
 * before sealing each batch, with @is_segment_new set for a segment's first batch.
 */
void steal_time_update(struct steal_time *steal_time, struct segment_output *output,
		       bool is_segment_new);

#endif
