#include "daemon/recorder/drain.h"

#include <sys/sysmacros.h>

#include "daemon/ipc/status.h"
#include "daemon/recorder/followed.h"
#include "daemon/target/process_table.h"
#include "libutil/procfs.h"

/*
 * The kernel unthrottles an event at the next tick, but writes the record only when the task runs
 * again. This caps the measured duration.
 */
#define THROTTLE_MAX_NS (10 * NSEC_PER_MSEC)

void drain_free(struct drain *drain)
{
	array_free(&drain->rings);
	array_free(&drain->heap);
	map_free(&drain->change_times);
	array_free(&drain->processor.multiplexing.cpus);
	memory_tracker_destroy(take_ptr(&drain->memory));
	unsampled_free(&drain->unsampled);
	hook_processor_free(&drain->hooks);
}

static void handle_mmap_record(struct process_table *table, struct record *record)
{
	struct cursor *body = &record->body;
	uint32_t pid = cursor_read_u32(body);
	cursor_read_bytes(body, sizeof(uint32_t)); /* skip the tid */
	struct procfs_mapping mapped = { .start = cursor_read_u64(body) };
	mapped.end = mapped.start + cursor_read_u64(body);
	mapped.offset = cursor_read_u64(body);
	uint32_t major = cursor_read_u32(body), minor = cursor_read_u32(body);
	mapped.device = makedev(major, minor);
	mapped.inode = cursor_read_u64(body);
	cursor_read_bytes(body, 16); /* skip ino_generation, prot and flags */
	mapped.path = cursor_read_string(body);

	if (!body->failed)
		process_table_handle_mmap(table, pid, &mapped, record->time);
}

static void handle_comm_record(struct process_table *table, struct record *record)
{
	uint32_t pid = cursor_read_u32(&record->body), tid = cursor_read_u32(&record->body);
	const char *comm = cursor_read_string(&record->body);
	if (!record->body.failed)
		process_table_handle_comm(table, pid, tid, comm,
					  record->misc & PERF_RECORD_MISC_COMM_EXEC, record->time);
}

static void handle_task_record(struct process_table *table, struct record *record)
{
	uint32_t pid = cursor_read_u32(&record->body), parent_pid = cursor_read_u32(&record->body);
	uint32_t tid = cursor_read_u32(&record->body), parent_tid = cursor_read_u32(&record->body);
	if (record->type == PERF_RECORD_FORK)
		process_table_handle_fork(table, pid, tid, parent_pid, parent_tid, record->time);
	else if (!followed_detect_detach(table, pid, tid, record->time))
		process_table_handle_exit(table, pid, tid, record->time);
}

static void handle_ksymbol_record(struct kernel *kernel, struct record *record)
{
	uint64_t start = cursor_read_u64(&record->body), size = cursor_read_u32(&record->body);
	cursor_read_bytes(&record->body, sizeof(uint16_t)); /* skip ksym_type */
	bool is_unregistered =
		cursor_read_u16(&record->body) & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER;
	const char *name = cursor_read_string(&record->body);
	if (!record->body.failed)
		dynamic_ksyms_apply_record(&kernel->modules.symbols, start, size,
					   is_unregistered ? NULL : name);
}

/*
 * Return the number of samples that a timer with @period misses in @throttled_ns. A throttled timer
 * restarts at a tick, so all its throttled intervals have the same length, and rounding each one
 * would bias the total. The remainder is carried over in *@remainder_ns instead.
 */
static uint64_t estimate_throttled_samples(uint64_t throttled_ns, uint64_t period,
					   uint64_t *remainder_ns)
{
	/* An event without a time interval gives no estimate, so count one lost sample. */
	if (!period)
		return 1;
	uint64_t total_ns = *remainder_ns + MIN(throttled_ns, THROTTLE_MAX_NS);
	*remainder_ns = total_ns % period;
	return total_ns / period;
}

static void handle_throttle_record(struct drain *drain, struct ring *ring, struct record *record)
{
	cursor_read_u64(&record->body);
	uint64_t source = map_get(&ring->sources->by_id, cursor_read_u64(&record->body));
	uint32_t event = source_get_event(source), timer = source_get_kind(source);
	if (event >= drain->processor.run->event_count || timer >= CLOCK_TIMER_COUNT)
		return;
	int64_t *throttle_start_ns = &ring->throttled_since[event][timer];
	if (record->type == PERF_RECORD_UNTHROTTLE && *throttle_start_ns) {
		uint64_t sample_count = estimate_throttled_samples(
			record->time - *throttle_start_ns, ring->sources->intervals[event][timer],
			&ring->throttled_remainder_ns[event][timer]);
		sample_processor_record_loss(drain->processor.table, record->time, LOSS_THROTTLED,
					     sample_count);
	}
	*throttle_start_ns = record->type == PERF_RECORD_THROTTLE ? record->time : 0;
}

/*
 * Without PERF_FORMAT_LOST, the kernel reports only @record_count, which includes stack chunks and
 * sideband records. If all events are clocks, cap it at the number of timer expiries between the
 * last sample of @ring and @time.
 */
static uint64_t estimate_lost_samples(const struct drain *drain, struct ring *ring, int64_t time,
				      uint64_t record_count)
{
	if (!ring->sources->has_inexact_loss_count)
		return record_count;
	segment_output_add_diagnostic(drain->processor.table->output,
				      "the count of lost samples is an upper bound: before Linux "
				      "6.0, the kernel counts only lost records of all types");
	const struct run_info *run = drain->processor.run;
	double samples_per_ns = 0;
	for (uint32_t i = 0; i < run->event_count && event_is_on_cpu(&run->events[i]); i++) {
		if (!run->events[i].period_ns)
			return record_count;
		samples_per_ns += 1.0 / run->events[i].period_ns;
	}
	int64_t start = MAX(ring->counted_until, drain->processor.table->status->sampling_start_ns);
	uint64_t sample_count =
		MIN((uint64_t)(MAX(time - start, 0) * samples_per_ns), record_count);
	ring->counted_until = start + (int64_t)(sample_count / samples_per_ns);
	return sample_count;
}

static void handle_cgroup_record(struct process_table *table, struct record *record)
{
	uint64_t id = cursor_read_u64(&record->body);
	const char *path = cursor_read_string(&record->body);
	if (!record->body.failed)
		process_table_set_cgroup_path(table, id, path);
}

/*
 * This scans every ring buffer, so it runs at most once per poll cycle, and only after a fork
 * record.
 */
static void scan_pending_exits(struct drain *drain)
{
	if (drain->exit_scan_cycle == drain->processor.table->scheduler->poll_cycle)
		return;
	drain->exit_scan_cycle = drain->processor.table->scheduler->poll_cycle;
	array_for_each(ring, &drain->rings)
		ring_scan_pending_exits(ring, &drain->processor.table->pending_exit_pids);
}

bool drain_has_unread_change(void *context, const struct process *process)
{
	struct drain *drain = context;
	array_for_each(ring, &drain->rings)
		if (!ring_scan_task_changes(ring, &drain->change_times))
			return true;
	int64_t last_change_ns = MAX(MAX(process->fork_ns, process->exec_ns),
				     MAX(process->exit_ns, process->credentials_change_ns));
	return (int64_t)map_get(&drain->change_times, process->pid) > last_change_ns;
}

static void reset_change_scan(struct drain *drain)
{
	map_free(&drain->change_times);
	array_for_each(ring, &drain->rings)
		ring->change_scan_position = 0;
}

/* Returns true if @record was a sample and was stored. */
static bool handle_record(struct drain *drain, struct ring *ring, struct record *record)
{
	struct process_table *table = drain->processor.table;
	if (record->type == PERF_RECORD_SAMPLE) {
		ring->counted_until = record->time;
		drain->read_counts[record->sample.event]++;
	}
	if (!unsampled_handle_record(&drain->unsampled, record, ring->cpu))
		return false;
	switch (record->type) {
	case PERF_RECORD_SAMPLE:
		return sample_processor_add_sample(&drain->processor, &record->sample);
	case PERF_RECORD_MMAP2:
		handle_mmap_record(table, record);
		break;
	case PERF_RECORD_COMM:
		handle_comm_record(table, record);
		break;
	case PERF_RECORD_FORK:
		scan_pending_exits(drain);
		handle_task_record(table, record);
		break;
	case PERF_RECORD_EXIT:
		wait_processor_handle_exit(&drain->hooks.waits, record->tid, record->time);
		handle_task_record(table, record);
		break;
	case PERF_RECORD_KSYMBOL:
		handle_ksymbol_record(drain->processor.kernel, record);
		break;
	case PERF_RECORD_CGROUP:
		handle_cgroup_record(table, record);
		break;
	case PERF_RECORD_THROTTLE:
	case PERF_RECORD_UNTHROTTLE:
		handle_throttle_record(drain, ring, record);
		break;
	case PERF_RECORD_LOST:
		cursor_read_u64(&record->body);
		drain->lost_record_count += estimate_lost_samples(drain, ring, record->time,
								  cursor_read_u64(&record->body));
		table->last_loss_ns = table->status->record_loss_time = record->time;
		break;
	default:
		break;
	}
	return false;
}

/* Restore the min-heap property by moving the element at @index down. */
static void sift_down(struct ring **heap, size_t ring_count, size_t index)
{
	for (size_t child; (child = 2 * index + 1) < ring_count; index = child) {
		child += child + 1 < ring_count && heap[child + 1]->time < heap[child]->time;
		if (heap[index]->time <= heap[child]->time)
			return;
		struct ring *parent = heap[index];
		heap[index] = heap[child];
		heap[child] = parent;
	}
}

/*
 * Return true if the next record of @heap[0] ends a long interval in which a ring buffer was full
 * and lost its samples.
 */
static bool is_end_of_gap(const struct drain *drain, struct ring *const *heap, size_t ring_count)
{
	int64_t time = heap[0]->time;
	if (time - drain->last_sample_time < DRAIN_GAP_MIN_NS)
		return false;
	/*
	 * The kernel writes PERF_RECORD_LOST only once space is free, so a record of another ring
	 * buffer may precede it.
	 */
	for (size_t i = 0; i < ring_count; i++)
		if (ring_get_peeked_type(heap[i]) == PERF_RECORD_LOST &&
		    heap[i]->time - time < DRAIN_GAP_MIN_NS / 2)
			return true;
	return false;
}

void drain_enforce_limits(struct drain *drain)
{
	struct process_table *table = drain->processor.table;
	process_table_enforce_mapping_limit(table);
	if (table->open_file_count + table->images->open_file_count > drain->open_files_max) {
		image_close_idle_files(table->images, INT64_MAX);
		process_table_close_idle_files(table, INT64_MAX);
	}
}

static void process_hook_events_until(struct drain *drain, int64_t time)
{
	while (hook_processor_handle_next_event(&drain->hooks, drain->memory, time))
		drain_enforce_limits(drain);
}

size_t drain_process_records(struct drain *drain, int64_t end)
{
	struct process_table *table = drain->processor.table;
	if (!array_reserve(&drain->heap, drain->rings.count))
		return 0;
	struct ring **heap = drain->heap.items;
	size_t ring_count = 0, sample_count = 0;
	array_for_each(ring, &drain->rings) {
		ring_update_head(ring);
		if (ring_peek_record(ring))
			heap[ring_count++] = ring;
	}
	for (size_t index = ring_count / 2; index--;)
		sift_down(heap, ring_count, index);

	while (ring_count && heap[0]->time <= end) {
		struct ring *ring = heap[0];
		struct record *record = &drain->record;
		if (drain->on_gap && is_end_of_gap(drain, heap, ring_count))
			drain->on_gap(drain->gap_context, ring->time);
		process_hook_events_until(drain, ring->time);
		ring_read_record(ring, record);
		status_begin_work(table->status, record->pid);
		if (handle_record(drain, ring, record)) {
			sample_count++;
			drain->last_sample_time = record->time;
		}
		ring_release_record(ring);
		status_end_work(table->status);

		drain_enforce_limits(drain);
		if (!ring_peek_record(ring))
			heap[0] = heap[--ring_count];
		sift_down(heap, ring_count, 0);
	}
	process_hook_events_until(drain, end);
	if (end == table->scheduler->now_ns)
		hook_processor_end_cycle(&drain->hooks, drain->memory);
	map_free(&table->pending_exit_pids);
	reset_change_scan(drain);
	return sample_count;
}
