#include "daemon/recorder/steal_time.h"

#include <unistd.h>

#include "daemon/target/process_table_state.h"

/* Smaller totals are dominated by the resolution of /proc/stat. */
#define STEAL_TICKS_MIN 10

static bool read_cpu_times(int stat_fd, struct procfs_cpu_times *times)
{
	char text[256] = "";
	return pread(stat_fd, text, sizeof(text) - 1, 0) > 0 && procfs_parse_cpu_times(text, times);
}

void steal_time_start(struct steal_time *steal_time, struct process_table *table,
		      const struct run_info *run)
{
	bool has_clock_event = false;
	for (uint32_t i = 0; i < run->event_count; i++)
		has_clock_event |= run->events[i].period_ns != 0;
	if (!has_clock_event)
		return;
	steal_time->stat_fd = access_open_file(table->access, BROKER_CPU_TIMES, 0);
	steal_time->is_active = read_cpu_times(steal_time->stat_fd, &steal_time->last_update);
}

void steal_time_update(struct steal_time *steal_time, struct segment_output *output,
		       bool is_segment_new)
{
	if (is_segment_new)
		steal_time->segment_start = steal_time->last_update;
	if (!steal_time->is_active ||
	    !read_cpu_times(steal_time->stat_fd, &steal_time->last_update))
		return;
	const struct procfs_cpu_times *start = &steal_time->segment_start,
				      *end = &steal_time->last_update;
	int64_t steal_ticks = end->steal_ticks - start->steal_ticks;
	int64_t busy_ticks = end->busy_ticks - start->busy_ticks;
	int percent = segment_output_round_percent(steal_ticks, steal_ticks + busy_ticks);
	if (percent && steal_ticks >= STEAL_TICKS_MIN)
		segment_output_add_diagnostic(
			output,
			"steal time was over %d%% of the machine's busy time: CPU times include "
			"time in which the hypervisor did not run the virtual CPU",
			percent);
}
