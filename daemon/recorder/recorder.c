#include "daemon/recorder/recorder.h"

#include <poll.h>

#include "daemon/ipc/channel.h"
#include "daemon/recorder/detached.h"
#include "daemon/recorder/event_loop.h"
#include "daemon/recorder/preview_sender.h"
#include "daemon/recorder/segments.h"
#include "daemon/recorder/startup.h"
#include "daemon/recorder/wait_sweep.h"
#include "daemon/target/process_table.h"
#include "daemon/unwind/lookup.h"
#include "libutil/error.h"

/* Intervals between poll cycles. A ring buffer that reaches its watermark ends the wait early. */
#define IDLE_POLL_INTERVAL_MS 250
#define BUSY_POLL_INTERVAL_MS 100
#define FAST_POLL_INTERVAL_MS 10
/*
 * Interpreter frames are captured only after the runtime is detected, and a new process may be
 * short-lived.
 */
#define STARTUP_POLL_INTERVAL_MS 20

#define MAINTENANCE_INTERVAL_NS NSEC_PER_SEC
#define TASK_SWEEP_INTERVAL_NS (NSEC_PER_SEC / 2)
#define IDLE_FILE_TIMEOUT_NS (2 * NSEC_PER_SEC)
#define EVICTION_INTERVAL_NS (10 * NSEC_PER_SEC)

static bool has_full_ring(struct event_loop *loop)
{
	array_for_each(ring, &loop->drain.rings) {
		ring_update_head(ring);
		if (ring_is_full_since_checkpoint(ring))
			return true;
	}
	return false;
}

/*
 * A ring buffer can overflow while a poll cycle is stalled. The rest of that cycle frees space, so
 * the next cycle must check against the earlier checkpoint.
 */
static void update_ring_checkpoints(struct event_loop *loop)
{
	if (units_get_time_ns(CLOCK_MONOTONIC) - loop->scheduler.now_ns >= DRAIN_GAP_MIN_NS)
		return;
	array_for_each(ring, &loop->drain.rings)
		ring_set_checkpoint(ring);
}

static void run_maintenance(struct event_loop *loop)
{
	struct subsampler *subsampler = &loop->drain.processor.subsampler;
	int64_t cpu_ns = hook_processor_update_thinning(&loop->drain.hooks,
							units_get_time_ns(CLOCK_THREAD_CPUTIME_ID));
	subsampler_update(subsampler, loop->scheduler.now_ns, cpu_ns,
			  loop->table.last_loss_ns > loop->last_maintenance_ns);
	loop->last_maintenance_ns = loop->scheduler.now_ns;
	if (subsampler->weight > 1)
		segment_output_add_diagnostic(
			&loop->output, "under high load, only a random subset of the samples was "
				       "unwound, and their weights were scaled up");

	status_begin_work(loop->setup->status, 0);
	process_table_remove_exited(&loop->table);
	process_table_close_idle_files(&loop->table, loop->scheduler.now_ns - IDLE_FILE_TIMEOUT_NS);
	image_close_idle_files(&loop->images, loop->scheduler.now_ns - IDLE_FILE_TIMEOUT_NS);
	if (loop->scheduler.now_ns - loop->last_eviction_ns >= EVICTION_INTERVAL_NS) {
		if (loop->table.last_loss_ns > loop->last_eviction_ns)
			process_table_detect_lost_exits(&loop->table);
		image_evict_unused(&loop->images);
		lookup_enforce_cache_limit(&loop->images);
		loop->last_eviction_ns = loop->scheduler.now_ns;
	}
	status_end_work(loop->setup->status);
}

/* Process the records up to @end, and return the number of samples stored. */
static size_t drain_rings_until(struct event_loop *loop, int64_t end, bool has_overflowed)
{
	size_t sample_count = drain_process_records(&loop->drain, end);
	if (has_overflowed)
		segments_end_at_overflow(loop, end);
	loop->segment_sample_count += sample_count;
	loop->unflushed_sample_count += sample_count;
	return sample_count;
}

/* Returns the number of samples stored. */
static size_t run_poll_cycle(struct event_loop *loop, bool is_flushing, bool is_last)
{
	unsampled_begin_cycle(&loop->drain.unsampled, is_flushing || is_last);
	count_audit_begin_cycle(&loop->count_audit, loop->setup->perf_events,
				is_flushing || is_last);
	int64_t realtime_offset_ns = scheduler_read_clocks(&loop->scheduler);
	loop->scheduler.poll_cycle++;
	loop->scheduler.fast_poll_requested =
		loop->scheduler.now_ns < loop->scheduler.fast_poll_until_ns;
	/* A ring buffer that is still full has no PERF_RECORD_LOST yet. */
	bool has_overflowed = loop->scheduler.now_ns - loop->setup->status->drained_until_ns >=
				      DRAIN_GAP_MIN_NS &&
			      has_full_ring(loop);
	multiplexing_update(&loop->drain.processor.multiplexing, loop->setup->perf_events,
			    loop->scheduler.now_ns, &loop->output);
	size_t sample_count = 0;
	for (struct clock_change change; clock_monitor_read_change(
		     &loop->clock_monitor, &loop->scheduler, realtime_offset_ns, &change);) {
		sample_count += drain_rings_until(loop, change.time, has_overflowed);
		segments_handle_clock_change(loop, &change);
	}
	sample_count += drain_rings_until(loop, loop->scheduler.now_ns, has_overflowed);
	loop->setup->status->drained_until_ns = loop->scheduler.now_ns;
	update_ring_checkpoints(loop);
	if (loop->drain.lost_record_count)
		segments_count_losses(loop);
	unsampled_end_cycle(&loop->drain.unsampled, is_last);
	detached_record_time(&loop->drain.processor, is_last);
	count_audit_end_cycle(&loop->count_audit, loop->setup->perf_events, &loop->drain);
	memory_tracker_end_cycle(loop->drain.memory);
	malloc_targets_update(&loop->malloc_targets);
	if (loop->scheduler.now_ns - loop->last_maintenance_ns >= MAINTENANCE_INTERVAL_NS)
		run_maintenance(loop);
	return sample_count;
}

/* The poll cycles keep the ring buffers from overflowing during a sweep of many threads. */
static void run_sweep(struct event_loop *loop, enum sweep_purpose purpose)
{
	struct wait_sweep sweep;
	loop->last_sweep_ns = loop->scheduler.now_ns;
	if (!wait_sweep_begin(&sweep, &loop->drain.hooks.waits, purpose))
		return;
	for (bool has_more = true; has_more;) {
		run_poll_cycle(loop, false, false);
		has_more = wait_sweep_continue(&sweep);
		drain_enforce_limits(&loop->drain);
	}
	run_poll_cycle(loop, false, false);
}

/*
 * The names in a wait that lasts until its process exits can be read only by a sweep. A command's
 * processes often exit before the first flush. A preview also needs the waits in progress.
 */
static bool is_early_sweep_due(const struct event_loop *loop, bool is_previewing)
{
	return (is_previewing || run_scope_is_per_task(loop->setup->run->scope)) &&
	       !loop->drain.processor.is_dropping &&
	       loop->scheduler.now_ns - loop->last_sweep_ns >= TASK_SWEEP_INTERVAL_NS;
}

static int get_poll_interval_ms(const struct event_loop *loop, size_t sample_count, bool was_idle)
{
	if (loop->scheduler.fast_poll_requested && !loop->drain.processor.subsampler.is_over_limit)
		return FAST_POLL_INTERVAL_MS;
	if (was_idle || loop->setup->run->scope == SCOPE_COMMAND)
		return STARTUP_POLL_INTERVAL_MS;
	return sample_count > 1 ? BUSY_POLL_INTERVAL_MS : IDLE_POLL_INTERVAL_MS;
}

/*
 * Return the poll timeout while no samples arrive: the time until the next flush or pending
 * maintenance.
 */
static int get_idle_timeout_ms(const struct event_loop *loop)
{
	/*
	 * A detached process generates no samples, so it must be detected and polled while it runs.
	 */
	if (loop->table.followed.is_command && loop->table.followed.clock_period)
		return STARTUP_POLL_INTERVAL_MS;
	if (loop->table.followed.detached_pids.count)
		return BUSY_POLL_INTERVAL_MS;
	int64_t remaining_ns = loop->last_flush_ns + FLUSH_INTERVAL_NS - loop->scheduler.now_ns;
	if (loop->table.open_file_count || loop->images.open_file_count ||
	    loop->table.followed.clock_period || loop->drain.processor.subsampler.weight > 1)
		remaining_ns = MIN(remaining_ns, MAINTENANCE_INTERVAL_NS);
	return MAX(howmany(remaining_ns, NSEC_PER_MSEC), IDLE_POLL_INTERVAL_MS);
}

static int limit_timeout_ms(const struct event_loop *loop, int timeout_ms)
{
	int64_t remaining_ns =
		memory_tracker_get_deadline(loop->drain.memory) - loop->scheduler.now_ns;
	return MIN(timeout_ms, MAX(remaining_ns / NSEC_PER_MSEC + 1, FAST_POLL_INTERVAL_MS));
}

static void run_event_loop(struct event_loop *loop)
{
	struct pollfd *poll_fds = loop->poll_fds.items;
	bool is_idle = false;
	if (loop->setup->run->scope != SCOPE_COMMAND)
		run_sweep(loop, SWEEP_PREPARE);
	for (int timeout_ms = FAST_POLL_INTERVAL_MS;;) {
		poll(poll_fds, loop->poll_fds.count - !is_idle, timeout_ms);
		struct channel_message request;
		request.kind = CHANNEL_FLUSH;
		request.serial = 0;
		bool should_stop = poll_fds[POLL_SUPERVISOR].revents &&
				   (channel_receive_message(poll_fds[POLL_SUPERVISOR].fd, &request,
							    NULL) <= 0 ||
				    request.kind == CHANNEL_STOP);
		bool was_idle = is_idle;
		is_idle = loop->wakeup.data && !ringbuf_discard_records(&loop->wakeup);
		if (should_stop)
			run_sweep(loop, SWEEP_LAST);
		size_t sample_count = run_poll_cycle(loop, request.serial != 0, should_stop);
		if (should_stop)
			return;
		if (segments_is_flush_due(loop, request.serial) ||
		    is_early_sweep_due(loop, request.kind == CHANNEL_PREVIEW))
			run_sweep(loop, SWEEP_FLUSH);
		uint32_t generation = loop->output.generation;
		segments_flush_if_due(loop, request.serial);
		/* Reopen the waits at once, in case the new segment ends before its first flush. */
		if (loop->output.generation != generation)
			run_sweep(loop, SWEEP_FLUSH);
		if (request.kind == CHANNEL_PREVIEW)
			preview_sender_send(loop);
		timeout_ms = is_idle ? get_idle_timeout_ms(loop)
				     : get_poll_interval_ms(loop, sample_count, was_idle);
		timeout_ms = limit_timeout_ms(loop, timeout_ms);
	}
}

int recorder_main(const struct recorder_setup *setup)
{
	/* Static, because it is too large for the stack. Process exit releases its resources. */
	static struct event_loop loop;
	loop.setup = setup;

	struct error err = {};
	int ret = startup_begin_recording(&loop, &err);
	if (ret < 0) {
		channel_send_message(
			setup->supervisor_fd,
			&(struct channel_message){ .kind = CHANNEL_FAILED, .result = ret },
			err.message, -1);
		return EXIT_FAILURE;
	}
	run_event_loop(&loop);
	memory_tracker_prepare_flush(loop.drain.memory);
	index_audit_run(&loop.index_audit, &loop.table);
	if (segments_finish_recording(&loop, loop.scheduler.now_ns, &err) < 0)
		channel_send_message(setup->supervisor_fd,
				     &(struct channel_message){ .kind = CHANNEL_COMMIT_FAILED },
				     err.message, -1);
	return EXIT_SUCCESS;
}
