#include "daemon/recorder/segments.h"

#include <malloc.h>

#include "daemon/ipc/channel.h"
#include "daemon/recorder/event_loop.h"
#include "libutil/clocks.h"
#include "libutil/error.h"

#define FLUSH_SAMPLE_COUNT 65536

/*
 * A report reads all stacks of a segment, which favors short segments. Each segment stores its
 * stacks again, which favors long ones.
 */
#define SEGMENT_DURATION_NS (600 * NSEC_PER_SEC)
#define SEGMENT_SAMPLES_MIN 20000
#define SEGMENT_DURATION_MAX_NS (3600 * NSEC_PER_SEC)
#define SEGMENT_MEMORY_MAX (16 << 20)

static int64_t convert_to_unix_ms(const struct scheduler *scheduler, int64_t time)
{
	return (time + scheduler->realtime_offset_ns) / NSEC_PER_MSEC;
}

void segments_begin_next(struct event_loop *loop, int64_t start)
{
	const struct recorder_setup *setup = loop->setup;
	if (loop->output.writer)
		memory_tracker_end_segment(loop->drain.memory);
	writer_destroy(loop->output.writer);
	if (!loop->flushed_until_ns)
		loop->memory_since_ms = convert_to_unix_ms(&loop->scheduler, start);
	struct run_info run = *setup->run;
	run.boot_ms = convert_to_unix_ms(&loop->scheduler, -clocks_get_suspended_ns());
	run.memory_since_ms = loop->drain.memory ? loop->memory_since_ms : 0;
	loop->output.writer =
		writer_create(setup->session, &run, convert_to_unix_ms(&loop->scheduler, start), 1);
	if (!loop->output.writer)
		abort();
	for (const char *const *diagnostic = setup->diagnostics; *diagnostic; diagnostic++)
		segment_output_add_diagnostic(&loop->output, "%s", *diagnostic);
	loop->output.generation++;
	/*
	 * Reference the kernel image so that retention preserves its symbol index, which only the
	 * supervisor can recreate.
	 */
	if (setup->kernel->index)
		kernel_get_first_frame(&loop->kernel);
	wait_processor_begin_segment(&loop->drain.hooks.waits, start,
				     loop->flushed_until_ns && start > loop->flushed_until_ns);
	memory_tracker_begin_segment(loop->drain.memory, start);
	loop->segment_start_ns = start;
	loop->segment_sample_count = 0;
	loop->is_segment_new = true;
}

/* Without PERF_FORMAT_LOST, the kernel does not report how many lost records were samples. */
void segments_count_losses(struct event_loop *loop)
{
	const struct perf_events *perf_events = loop->setup->perf_events;
	uint64_t lost_count = loop->drain.lost_record_count;
	loop->drain.lost_record_count = 0;
	if (perf_events->lost_format) {
		uint64_t previous_count = loop->setup->status->perf_lost_count;
		loop->setup->status->perf_lost_count =
			MAX(perf_events_get_lost_count(perf_events), previous_count);
		lost_count = loop->setup->status->perf_lost_count - previous_count;
	}
	sample_processor_record_overrun(&loop->table, perf_events, lost_count);
}

/* Extend the segment to @end, seal its new rows into a batch, and queue the batch. */
static void flush_segment_until(struct event_loop *loop, int64_t end, uint32_t flush_serial)
{
	unsampled_release_deferred_rows(&loop->drain.unsampled);
	memory_tracker_flush(loop->drain.memory);
	steal_time_update(&loop->steal_time, &loop->output, loop->is_segment_new);
	struct batch *batch = writer_finalize_batch(loop->output.writer,
						    convert_to_unix_ms(&loop->scheduler, end));
	if (!batch)
		abort();
	committer_queue_batch(loop->committer, batch, loop->is_segment_new, flush_serial);
	loop->is_segment_new = false;
	loop->flushed_until_ns = end;
	loop->last_flush_ns = loop->scheduler.now_ns;
	loop->unflushed_sample_count = 0;
	loop->sealed_counts = status_get_counts(loop->setup->status);
}

static void flush_segment(struct event_loop *loop, uint32_t flush_serial)
{
	flush_segment_until(loop, loop->scheduler.now_ns, flush_serial);
}

void segments_carry_over_losses(struct event_loop *loop, const struct sample_counts *stored)
{
	struct shared_status *status = loop->setup->status;
	status->losses[LOSS_DROPPED] += status->sample_count - stored->sample_count;
	status->sample_count = stored->sample_count;
	status->truncated_count = stored->truncated_count;
	for (int kind = 0; kind < LOSS_KIND_COUNT; kind++)
		writer_add_loss(loop->output.writer,
				scheduler_to_unix_seconds(&loop->scheduler, loop->segment_start_ns),
				kind, status->losses[kind] - stored->losses[kind]);
}

/* End the segment here, so that reports show the time of the dropped samples as a gap. */
static void begin_dropping_samples(struct event_loop *loop)
{
	flush_segment(loop, 0);
	loop->drain.processor.is_dropping = true;
}

static void end_dropping_samples(struct event_loop *loop)
{
	segments_begin_next(loop, loop->scheduler.now_ns);
	segments_carry_over_losses(loop, &loop->sealed_counts);
	segment_output_add_diagnostic(&loop->output,
				      "samples were dropped while the store could not be "
				      "written, and the timeline has a gap for that interval");
	loop->drain.processor.is_dropping = false;
}

static bool should_end_segment(const struct event_loop *loop)
{
	int64_t age = loop->scheduler.now_ns - loop->segment_start_ns;
	return age >= (loop->segment_sample_count >= SEGMENT_SAMPLES_MIN
			       ? SEGMENT_DURATION_NS
			       : SEGMENT_DURATION_MAX_NS) ||
	       writer_get_memory_usage(loop->output.writer) > SEGMENT_MEMORY_MAX;
}

static bool is_flush_requested_or_late(const struct event_loop *loop, uint32_t flush_serial)
{
	return flush_serial || loop->scheduler.now_ns - loop->last_flush_ns >= FLUSH_INTERVAL_NS;
}

bool segments_is_flush_due(const struct event_loop *loop, uint32_t flush_serial)
{
	return !loop->drain.processor.is_dropping &&
	       (is_flush_requested_or_late(loop, flush_serial) || should_end_segment(loop) ||
		loop->unflushed_sample_count >= FLUSH_SAMPLE_COUNT);
}

void segments_flush_if_due(struct event_loop *loop, uint32_t flush_serial)
{
	loop->runtime_settings.code_quota.max_size =
		status_get_limits(loop->setup->status).max_size;
	struct committer_pressure pressure = committer_get_pressure(loop->committer);
	if (pressure.is_queue_full && !loop->drain.processor.is_dropping)
		begin_dropping_samples(loop);
	else if (!pressure.is_queue_full && loop->drain.processor.is_dropping)
		end_dropping_samples(loop);
	if (is_flush_requested_or_late(loop, flush_serial))
		index_audit_run(&loop->index_audit, &loop->table);
	if (flush_serial)
		memory_tracker_prepare_flush(loop->drain.memory);

	if (loop->drain.processor.is_dropping) {
		if (flush_serial)
			committer_queue_batch(loop->committer, NULL, false, flush_serial);
	} else if (should_end_segment(loop) ||
		   (pressure.should_end_segment && !loop->is_segment_new)) {
		flush_segment(loop, flush_serial);
		segments_begin_next(loop, loop->scheduler.now_ns);
		malloc_trim(0);
	} else if (segments_is_flush_due(loop, flush_serial)) {
		flush_segment(loop, flush_serial);
	}
}

static void add_clock_diagnostic(struct event_loop *loop, int64_t uncertain_ns)
{
	segment_output_add_diagnostic(
		&loop->output,
		"the wall clock was set, or the machine was suspended, while the recorder was not "
		"running: up to %lld s of later samples have times of the earlier clock",
		howmany(uncertain_ns, NSEC_PER_SEC));
}

void segments_handle_clock_change(struct event_loop *loop, const struct clock_change *change)
{
	if (loop->drain.processor.is_dropping) {
		loop->scheduler.realtime_offset_ns = change->realtime_offset_ns;
		return;
	}
	/* The previous poll cycle still read the old offset. */
	int64_t earliest_time = MAX(loop->setup->status->drained_until_ns, loop->segment_start_ns);
	int64_t uncertain_ns = change->is_exact ? 0 : loop->drain.last_sample_time - earliest_time;
	int64_t time = MAX(change->time, earliest_time);
	if (uncertain_ns > 0)
		add_clock_diagnostic(loop, uncertain_ns);
	flush_segment_until(loop, time, 0);
	loop->scheduler.realtime_offset_ns = change->realtime_offset_ns;
	segments_begin_next(loop, time);
	if (uncertain_ns > 0)
		add_clock_diagnostic(loop, uncertain_ns);
}

void segments_end_at_overflow(void *context, int64_t gap_end)
{
	struct event_loop *loop = context;
	/*
	 * Small records still fit into a full ring buffer, each preceded by PERF_RECORD_LOST, so
	 * extend the previous gap.
	 */
	if (loop->is_segment_new && loop->segment_start_ns == loop->last_gap_end &&
	    loop->drain.last_sample_time < loop->last_gap_end) {
		loop->last_gap_end = MAX(gap_end, loop->last_gap_end);
		segments_begin_next(loop, loop->last_gap_end);
		segments_carry_over_losses(loop, &loop->sealed_counts);
		return;
	}
	int64_t covered_until = MAX(loop->setup->status->drained_until_ns, loop->segment_start_ns);
	int64_t gap_start = MAX(loop->drain.last_sample_time, covered_until);
	if (loop->drain.processor.is_dropping || gap_end - gap_start < DRAIN_GAP_MIN_NS)
		return;
	flush_segment_until(loop, gap_start, 0);
	segments_begin_next(loop, gap_end);
	loop->last_gap_end = gap_end;
}

int segments_finish_recording(struct event_loop *loop, int64_t end, struct error *err)
{
	if (loop->drain.processor.is_dropping)
		end_dropping_samples(loop);
	/*
	 * The kernel writes PERF_RECORD_LOST only before a later record, so read the loss counters.
	 */
	segments_count_losses(loop);
	flush_segment_until(loop, end, 0);
	loop->setup->status->drained_until_ns = end;
	return committer_stop(take_ptr(&loop->committer), err);
}

void segments_run_emergency_flush(void *context)
{
	struct event_loop *loop = context;
	struct error err;
	/*
	 * The current record and all later ones remain in the ring buffers for the next recorder.
	 */
	int64_t end = MAX(loop->drain.record.time, loop->setup->status->drained_until_ns);
	if (loop->committer)
		segments_finish_recording(loop, MAX(end, loop->segment_start_ns), &err);
	channel_send_message(loop->setup->supervisor_fd,
			     &(struct channel_message){ .kind = CHANNEL_EMERGENCY_FLUSHED }, NULL,
			     -1);
}
