#include "daemon/recorder/hook_processor.h"

#include <sys/mman.h>

#include "daemon/ipc/status.h"
#include "daemon/recorder/memory_events.h"
#include "libutil/error.h"

#define HOOK_BUDGET_SHARE 0.75

static struct process_table *get_table(const struct hook_processor *hooks)
{
	return hooks->stacks.processor->table;
}

int hook_processor_start(struct hook_processor *hooks, struct sample_processor *processor,
			 const struct hook_maps *maps, struct error *err)
{
	struct hook_control *control = mmap(NULL, sizeof(*control), PROT_READ | PROT_WRITE,
					    MAP_SHARED, maps->control_fd, 0);
	if (control == MAP_FAILED)
		return error_sys(err, errno, "cannot map the control block of the BPF hooks");
	int ret = hook_ring_map(&hooks->ring, maps->ring_fd, maps->ring_size);
	if (ret == 0)
		ret = ringbuf_map(&hooks->watermark, maps->watermark_fd, 0);
	if (ret < 0)
		return error_sys(err, -ret, "cannot map the ring buffers of the BPF hooks");
	control->recorder_pid = getpid();
	hooks->control = control;
	hooks->stacks.processor = processor;
	hooks->lost_count = control->lost_count;
	hooks->cycle_position = hooks->ring.position;
	hooks->subsampler.cpu_limit = processor->subsampler.cpu_limit;
	if (processor->run->has_waits)
		hooks->waits =
			(struct wait_processor){ .stacks = &hooks->stacks, .control = control };
	return 0;
}

void hook_processor_free(struct hook_processor *hooks)
{
	wait_processor_free(&hooks->waits);
	map_free(&hooks->stacks.frame_classes);
	array_free(&hooks->ring.pending_records);
}

static void handle_capture(struct hook_processor *hooks, struct memory_tracker *memory,
			   const struct hook_event *event)
{
	status_begin_work(get_table(hooks)->status, event->task.pid);
	hook_stacks_begin_event(&hooks->stacks, event);
	hook_ring_consume_event(&hooks->ring, &hooks->stacks.sample);
	if (!hooks->stacks.processor->is_dropping) {
		if (event->type == HOOK_EVENT_MEMORY)
			memory_events_add_sample(memory, &hooks->stacks, event);
		else if (hooks->waits.control)
			wait_processor_handle_event(&hooks->waits, event);
	}
}

bool hook_processor_handle_next_event(struct hook_processor *hooks, struct memory_tracker *memory,
				      int64_t time)
{
	const struct copy_header *header =
		hooks->control ? hook_ring_peek_event(&hooks->ring) : NULL;
	if (!header || hook_ring_get_event_time(header) > time)
		return false;
	struct shared_status *status = get_table(hooks)->status;
	const void *payload = header + 1;
	hooks->busy_ns -= units_get_time_ns(CLOCK_MONOTONIC);
	if (header->kind == COPY_HOOK_EVENT) {
		handle_capture(hooks, memory, payload);
	} else if (header->kind == COPY_MEMORY_EVENT) {
		status_begin_work(status, ((const struct memory_event *)payload)->pid);
		hook_ring_consume_event(&hooks->ring, NULL);
		memory_events_apply(memory, hooks->stacks.processor, payload);
	} else {
		status_begin_work(status, ((const struct oom_event *)payload)->pid);
		hook_ring_consume_event(&hooks->ring, NULL);
		memory_events_add_oom_kill(memory, hooks->stacks.processor, payload);
	}
	hook_ring_release_records(&hooks->ring);
	status_end_work(status);
	hooks->busy_ns += units_get_time_ns(CLOCK_MONOTONIC);
	return true;
}

static void handle_lost_events(struct hook_processor *hooks, struct memory_tracker *memory)
{
	uint64_t lost_count = hooks->control->lost_count;
	if (lost_count == hooks->lost_count)
		return;
	hooks->lost_count = lost_count;
	wait_processor_handle_lost_events(&hooks->waits);
	memory_tracker_handle_lost_events(memory);
	if (memory)
		segment_output_add_diagnostic(
			get_table(hooks)->output,
			"some memory samples may be missing, because their ring buffer was full");
}

void hook_processor_end_cycle(struct hook_processor *hooks, struct memory_tracker *memory)
{
	if (!hooks->control)
		return;
	struct scheduler *scheduler = get_table(hooks)->scheduler;
	handle_lost_events(hooks, memory);
	if (hooks->watermark.data)
		ringbuf_discard_records(&hooks->watermark);
	hooks->control->drained_ns = scheduler->now_ns;
	hooks->control->page_period_factor = memory_tracker_get_period_factor(memory, MEMORY_PAGES);
	hooks->control->allocation_period_factor =
		memory_tracker_get_period_factor(memory, MEMORY_ALLOCATIONS);
	size_t read_size = hooks->ring.position - hooks->cycle_position;
	hooks->cycle_position = hooks->ring.position;
	hooks->has_overflowed |= read_size > hooks->ring.buffer.size / 4 * 3;
}

int64_t hook_processor_update_thinning(struct hook_processor *hooks, int64_t recorder_cpu_ns)
{
	if (!hooks->control)
		return recorder_cpu_ns;
	struct subsampler *subsampler = &hooks->subsampler;
	int64_t previous_cpu_ns = subsampler->cpu_time - hooks->counted_hook_ns;
	hooks->event_cpu_ns +=
		MIN(hooks->busy_ns + hooks->waits.sweep_ns, recorder_cpu_ns - previous_cpu_ns);
	hooks->busy_ns = hooks->waits.sweep_ns = 0;
	struct shared_status *status = get_table(hooks)->status;
	int64_t now_ns = get_table(hooks)->scheduler->now_ns;
	uint64_t hook_ns = hooks->control->hook_ns;
	/*
	 * Thinning cannot lower the cost of a context switch, so samples keep a part of the budget.
	 */
	hooks->counted_hook_ns += MIN((int64_t)(hook_ns - status->scheduler_hook_ns),
				      (int64_t)(HOOK_BUDGET_SHARE * subsampler->cpu_limit *
						(double)(now_ns - subsampler->time)));
	subsampler_update(subsampler, now_ns, recorder_cpu_ns + hooks->counted_hook_ns,
			  hooks->has_overflowed);
	hooks->has_overflowed = false;
	status->scheduler_hook_ns = hook_ns;
	hooks->control->thinning = status->hook_thinning = subsampler->weight;
	return recorder_cpu_ns - hooks->event_cpu_ns;
}
