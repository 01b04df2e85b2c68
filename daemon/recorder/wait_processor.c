#include "daemon/recorder/wait_processor.h"

#include "daemon/ipc/status.h"
#include "daemon/recorder/remote_capture.h"
#include "daemon/runtime/runtime.h"

/* What is known about the current wait of a thread before the thread resumes. */
struct thread_wait {
	int64_t waker_start_ns; /* the start of the wait that @waker ended */
	struct waker waker;
	int64_t open_start_ns; /* the start of the open wait; 0 if there is none */
	int64_t captured_ns;   /* when the capture of the open wait's stack was complete */
	long handle;
};

static struct process_table *get_table(const struct wait_processor *waits)
{
	return waits->stacks->processor->table;
}

static struct writer *get_writer(const struct wait_processor *waits)
{
	return get_table(waits)->output->writer;
}

static int64_t convert_to_unix_ns(const struct wait_processor *waits, int64_t time)
{
	return time + get_table(waits)->scheduler->realtime_offset_ns;
}

void wait_processor_free(struct wait_processor *waits)
{
	map_free_pointers(&waits->threads);
	map_free(&waits->pending_claims);
}

static void invalidate_claims(struct wait_processor *waits, int64_t start_ns)
{
	map_free_pointers(&waits->threads);
	map_free(&waits->pending_claims);
	waits->control->claims_valid_ns = units_get_time_ns(CLOCK_MONOTONIC);
	waits->claims_start_ns = start_ns;
	waits->has_claims = false;
}

void wait_processor_begin_segment(struct wait_processor *waits, int64_t start_ns, bool follows_gap)
{
	if (follows_gap)
		waits->gap_end_ns = start_ns;
	if (waits->control)
		invalidate_claims(waits, start_ns);
}

/* Close the open wait of @thread, if it has one, although its end is not known exactly. */
static void abandon_open_wait(struct wait_processor *waits, struct thread_wait *thread,
			      int64_t end_ns)
{
	if (thread && thread->open_start_ns) {
		writer_close_wait(get_writer(waits), thread->handle,
				  convert_to_unix_ns(waits, end_ns), &(struct waker){});
		thread->open_start_ns = 0;
	}
}

void wait_processor_handle_exit(struct wait_processor *waits, uint32_t tid, int64_t time)
{
	autofree struct thread_wait *thread = map_get_pointer(&waits->threads, tid);
	map_remove(&waits->threads, tid);
	abandon_open_wait(waits, thread, time);
}

void wait_processor_handle_lost_events(struct wait_processor *waits)
{
	if (!waits->control)
		return;
	int64_t now_ns = get_table(waits)->scheduler->now_ns;
	map_for_each(slot, &waits->threads)
		abandon_open_wait(waits, slot->pointer, now_ns);
	invalidate_claims(waits, waits->has_claims ? now_ns : waits->claims_start_ns);
	segment_output_add_diagnostic(
		get_table(waits)->output,
		"some off-CPU time is missing, because its ring buffer was full");
}

static struct thread_wait *get_or_create_thread_wait(struct wait_processor *waits, uint32_t tid)
{
	struct thread_wait *thread = map_get_pointer(&waits->threads, tid);
	if (thread)
		return thread;
	thread = calloc(1, sizeof(*thread));
	if (thread && !map_put_pointer(&waits->threads, tid, thread))
		free(take_ptr(&thread));
	return thread;
}

static void cancel_open_wait(struct wait_processor *waits, struct thread_wait *thread)
{
	abandon_open_wait(waits, thread, thread->open_start_ns);
}

/* Add a sample of @weight_ns, unless that is 0, for the wait @info from @start_ns to @end_ns. */
static void add_wait(struct wait_processor *waits, const struct wait_info *info, int64_t start_ns,
		     int64_t end_ns, uint64_t weight_ns)
{
	/* Like CPU samples, the part of a wait that lies in a gap is not stored. */
	if (end_ns <= waits->gap_end_ns)
		return;
	if (start_ns < waits->gap_end_ns) {
		weight_ns = (unsigned __int128)weight_ns * (end_ns - waits->gap_end_ns) /
			    MAX(end_ns - start_ns, 1);
		start_ns = waits->gap_end_ns;
	}
	if (weight_ns &&
	    writer_add_wait(get_writer(waits), info, convert_to_unix_ns(waits, start_ns),
			    convert_to_unix_ns(waits, end_ns), weight_ns) == 0)
		get_table(waits)->status->wait_sample_count++;
}

struct process *wait_processor_prepare_process(struct wait_processor *waits,
					       const struct hook_event *event)
{
	struct hook_stacks *stacks = waits->stacks;
	hook_stacks_begin_event(stacks, event);
	if (!hook_stacks_is_target(stacks))
		return NULL;
	struct thread *thread;
	struct process *process =
		process_table_get_for_sample(get_table(waits), &stacks->sample, &thread);
	if (process && event->flags & HOOK_HAS_MEMORY)
		runtime_prepare_process(process);
	return process;
}

void wait_processor_open_wait(struct wait_processor *waits, const struct hook_event *event)
{
	struct hook_stacks *stacks = waits->stacks;
	struct process *process = wait_processor_prepare_process(waits, event);
	if (!process || stacks->processor->is_dropping)
		return;
	if (stacks->sample.word_size && event->flags & HOOK_HAS_MEMORY)
		remote_capture_run(process, &event->thread, &stacks->sample);
	struct wait_info info;
	struct thread_wait *thread = get_or_create_thread_wait(waits, event->task.tid);
	if (!thread || !hook_stacks_intern_waiter(stacks, event, &info))
		return;

	cancel_open_wait(waits, thread);
	info.waker.kind = WAKER_PENDING;
	int64_t start_ns = MAX((int64_t)event->start_ns, waits->claims_start_ns);
	if (!(event->flags & WAIT_WAS_CLAIMED))
		add_wait(waits, &info, event->start_ns, start_ns, start_ns - event->start_ns);
	thread->handle =
		writer_open_wait(get_writer(waits), &info, convert_to_unix_ns(waits, start_ns));
	if (thread->handle < 0)
		return;
	thread->open_start_ns = event->start_ns;
	thread->captured_ns = units_get_time_ns(CLOCK_MONOTONIC);
	get_table(waits)->status->wait_sample_count++;
}

static void handle_waking(struct wait_processor *waits, const struct hook_event *event)
{
	if (run_scope_is_per_task(waits->stacks->processor->run->scope) &&
	    !map_get(&get_table(waits)->processes, event->wakee_pid))
		return;
	struct thread_wait *thread = get_or_create_thread_wait(waits, event->wakee_tid);
	if (!thread)
		return;
	thread->waker = hook_stacks_intern_waker(waits->stacks, event);
	thread->waker_start_ns = event->start_ns;
}

static bool was_preempted(const struct hook_event *event)
{
	return event->kind == WAIT_RUNNABLE || event->kind == WAIT_THROTTLED;
}

/* One of the two parts of a wait: blocked, and then runnable. */
struct wait_part {
	int64_t start_ns, end_ns;
	uint64_t weight_ns;
};

static void add_runnable_part(struct wait_processor *waits, const struct hook_event *event,
			      struct wait_info info, const struct wait_part *part)
{
	uint64_t throttled_weight_ns = event->runnable_ns
					       ? (unsigned __int128)part->weight_ns *
							 event->throttled_ns / event->runnable_ns
					       : 0;
	info.object = WAIT_OBJECT_NONE;
	info.kind = WAIT_THROTTLED;
	info.waker = (struct waker){};
	add_wait(waits, &info, part->start_ns, part->end_ns, throttled_weight_ns);
	if (throttled_weight_ns >= part->weight_ns)
		return;
	info.kind = WAIT_RUNNABLE;
	info.waker = hook_stacks_intern_cpu_holder(waits->stacks, event);
	add_wait(waits, &info, part->start_ns, part->end_ns, part->weight_ns - throttled_weight_ns);
}

/*
 * A sweep has claimed @part, so it counts with its exact duration. Either close the open wait of
 * @thread and leave @part without weight, or give @part that duration as its weight.
 */
static void resolve_claim(struct wait_processor *waits, const struct hook_event *event,
			  struct thread_wait *thread, struct waker waker, struct wait_part *part)
{
	part->start_ns = MIN(MAX(part->start_ns, waits->claims_start_ns), part->end_ns);
	part->weight_ns = part->end_ns - part->start_ns;
	/* A stack that was read while the thread ran is not the stack of the wait. */
	if (thread->open_start_ns != (int64_t)event->start_ns ||
	    (int64_t)event->time <= thread->captured_ns)
		return;
	if (event->kind == WAIT_RUNNABLE)
		waker = hook_stacks_intern_cpu_holder(waits->stacks, event);
	writer_close_wait(get_writer(waits), thread->handle,
			  convert_to_unix_ns(waits, part->end_ns), &waker);
	thread->open_start_ns = part->weight_ns = 0;
}

static void handle_resume(struct wait_processor *waits, const struct hook_event *event)
{
	autofree struct thread_wait *stored = map_get_pointer(&waits->threads, event->task.tid);
	struct thread_wait thread = stored ? *stored : (struct thread_wait){};
	map_remove(&waits->threads, event->task.tid);
	struct waker waker = {};
	if (event->flags & WAIT_NESTED_WAKER)
		waker.kind = WAKER_INTERRUPT;
	else if (thread.waker_start_ns == (int64_t)event->start_ns)
		waker = thread.waker;

	int64_t queued_ns = event->time - event->runnable_ns;
	struct wait_part blocked = { event->start_ns, queued_ns, event->blocked_weight_ns };
	struct wait_part runnable = { queued_ns, event->time, event->runnable_weight_ns };
	const struct hook_event *claim = map_get_pointer(&waits->pending_claims, event->task.tid);
	if (claim && claim->start_ns <= event->start_ns)
		map_remove(&waits->pending_claims, event->task.tid);
	/* The kernel skips a hook that would nest in other BPF code. */
	if (thread.open_start_ns != (int64_t)event->start_ns)
		abandon_open_wait(waits, &thread, event->start_ns);
	if (event->claimed_start_ns == event->start_ns) {
		resolve_claim(waits, event, &thread, waker,
			      was_preempted(event) ? &runnable : &blocked);
	}
	cancel_open_wait(waits, &thread);

	struct wait_info info;
	if ((!blocked.weight_ns && !runnable.weight_ns) || !hook_stacks_is_target(waits->stacks) ||
	    !hook_stacks_intern_waiter(waits->stacks, event, &info))
		return;
	info.waker = waker;
	add_wait(waits, &info, blocked.start_ns, blocked.end_ns, blocked.weight_ns);
	add_runnable_part(waits, event, info, &runnable);
}

void wait_processor_handle_event(struct wait_processor *waits, const struct hook_event *event)
{
	if (event->type == HOOK_EVENT_WAKING)
		handle_waking(waits, event);
	else
		handle_resume(waits, event);
}
