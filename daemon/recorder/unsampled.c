#include "daemon/recorder/unsampled.h"

#include "daemon/ipc/status.h"
#include "daemon/recorder/ring.h"

/* Caps the accumulated excess, so that it cannot cancel time that is missing much later. */
#define EXCESS_PERIODS_MAX 100
/*
 * The unsampled time of short-lived tasks that triggers a diagnostic: in periods, and as a fraction
 * of the sample count.
 */
#define DIAGNOSTIC_PERIODS_MIN 20
#define DIAGNOSTIC_FRACTION_MIN 0.05

static const char *const row_names[UNSAMPLED_CAUSE_COUNT] = {
	[UNSAMPLED_KERNEL] = "[unsampled: kernel time]",
	[UNSAMPLED_KERNEL_OR_LOST] = "[unsampled: kernel time or lost samples]",
	[UNSAMPLED_EXITED_PROCESSES] = "[unsampled: kernel time of exited processes]",
	[UNSAMPLED_UNFOLLOWED_PROCESSES] = "[unsampled: processes that could not be followed]",
	[UNSAMPLED_SHORT_TASKS] = "[unsampled: first and last period of threads]",
};

/* The measured time minus the sampled time of one task, for one cause. It may be negative. */
struct time_difference {
	uint32_t pid, tid, cpu;
	enum unsampled_cause cause;
	int64_t ns;
};

struct time_comparison {
	struct unsampled_accounting *unsampled;
	struct unsampled_event *event;
	int64_t period;
	bool is_last;
	ARRAY(struct time_difference) shortfalls;
};

/* Count only the losses that are known to be samples. */
static uint64_t count_kernel_losses(const struct unsampled_accounting *unsampled)
{
	const uint64_t *losses = unsampled->processor->table->status->losses;
	return losses[LOSS_THROTTLED] +
	       (unsampled->processor->sources->has_inexact_loss_count ? 0 : losses[LOSS_OVERRUN]);
}

bool unsampled_start(struct unsampled_accounting *unsampled, struct sample_processor *processor,
		     uint32_t target_pid)
{
	unsampled->processor = processor;
	const struct ring_sources *sources = processor->sources;
	for (uint32_t i = 0; i < STORE_EVENTS_MAX && unsampled->event_count < CLOCK_EVENTS_MAX; i++)
		if (sources->task_timer_mask >> i & 1)
			unsampled->events[unsampled->event_count++] =
				(struct unsampled_event){ .index = i,
							  .timer_periods = sources->intervals[i] };
	unsampled->loss_count = count_kernel_losses(unsampled);
	unsampled->interval_start = unsampled->processor->table->scheduler->now_ns;
	return !unsampled->event_count ||
	       task_times_start(&unsampled->times, unsampled->processor->table, target_pid);
}

void unsampled_free(struct unsampled_accounting *unsampled)
{
	for (uint32_t i = 0; i < unsampled->event_count; i++)
		deferred_samples_free(&unsampled->events[i].deferred);
	task_times_free(&unsampled->times);
}

static int64_t get_period(const struct unsampled_accounting *unsampled,
			  const struct unsampled_event *event)
{
	return unsampled->processor->run->events[event->index].period;
}

static int64_t get_total_ns(const struct thread_time *thread)
{
	int64_t total_ns = 0;
	array_for_each(time, &thread->cpus)
		total_ns += time->total_ns;
	return total_ns;
}

/* Return the list for the row of a sample of @thread, or NULL if it need not be deferred. */
static struct row_list *get_deferred_rows(struct unsampled_accounting *unsampled,
					  struct thread_time *thread, uint32_t clock_index)
{
	struct unsampled_event *event = &unsampled->events[clock_index];
	if (!thread->has_fork_record ||
	    get_total_ns(thread) >= DEFERRED_PERIODS_MAX * get_period(unsampled, event))
		return NULL;
	uint32_t *number = &thread->deferred_numbers[clock_index];
	if (!*number) {
		if (!array_add(&event->deferred.threads))
			return NULL;
		*number = event->deferred.threads.count;
	}
	struct deferred_thread *deferred = &event->deferred.threads.items[*number - 1];
	const struct process *process =
		map_get_pointer(&unsampled->processor->table->processes, thread->process->pid);
	if (process)
		strncpy(deferred->comm, process->comm, sizeof(deferred->comm));
	return &deferred->rows;
}

/* Call this before task_times_begin_interval() frees the exited threads. */
static void update_deferred_durations(struct unsampled_accounting *unsampled, uint32_t clock_index)
{
	struct deferred_thread *threads = unsampled->events[clock_index].deferred.threads.items;
	array_for_each(thread, &unsampled->times.threads) {
		uint32_t number = (*thread)->deferred_numbers[clock_index];
		if (number)
			threads[number - 1].duration_ns = get_total_ns(*thread);
	}
}

void unsampled_release_deferred_rows(struct unsampled_accounting *unsampled)
{
	for (uint32_t i = 0; i < unsampled->event_count; i++) {
		struct unsampled_event *event = &unsampled->events[i];
		update_deferred_durations(unsampled, i);
		deferred_samples_release_rows(&event->deferred, unsampled->processor->table,
					      get_period(unsampled, event));
		array_for_each(thread, &unsampled->times.threads)
			(*thread)->deferred_numbers[i] = 0;
	}
}

/*
 * Return true if the time of @thread on its current CPU is nearer to @timer_period than to a later
 * expiry.
 */
static bool is_first_expiry(const struct thread_time *thread, int64_t timer_period)
{
	array_for_each(time, &thread->cpus)
		if (time->cpu == thread->cpu)
			return time->total_ns - timer_period < timer_period / 2;
	return false;
}

bool unsampled_handle_record(struct unsampled_accounting *unsampled, const struct record *record,
			     uint32_t cpu)
{
	if (!unsampled->event_count)
		return true;
	unsampled->processor->deferred_rows = NULL;
	struct thread_time *thread = task_times_handle_record(&unsampled->times, record, cpu);
	for (uint32_t i = 0; thread && i < unsampled->event_count; i++) {
		const struct unsampled_event *event = &unsampled->events[i];
		if (event->index != record->sample.event)
			continue;
		if (is_first_expiry(thread, event->timer_periods[record->sample.timer_index]))
			return false;
		thread->sample_counts[i]++;
		unsampled->processor->deferred_rows = get_deferred_rows(unsampled, thread, i);
	}
	return true;
}

static void add_difference(struct time_comparison *comparison, struct time_difference difference)
{
	const struct unsampled_accounting *unsampled = comparison->unsampled;
	if (difference.cause == UNSAMPLED_KERNEL &&
	    unsampled->processor->sources->has_inexact_loss_count &&
	    unsampled->processor->table->last_loss_ns > unsampled->interval_start)
		difference.cause = UNSAMPLED_KERNEL_OR_LOST;
	if (difference.ns < 0)
		comparison->event->excess_ns -= difference.ns;
	else if (difference.ns > 0 && !array_push(&comparison->shortfalls, difference))
		sample_processor_record_loss(
			comparison->unsampled->processor->table,
			comparison->unsampled->processor->table->scheduler->now_ns, LOSS_DROPPED,
			difference.ns / comparison->period);
}

/*
 * Return the total weight of all timer expiries, except each timer's first, during @running_ns on
 * one CPU.
 */
static int64_t get_expired_ns(const struct time_comparison *comparison, int64_t running_ns)
{
	int64_t expiry_count = 0;
	for (int i = 0; i < CLOCK_TIMER_COUNT; i++)
		expiry_count +=
			MAX(running_ns / (int64_t)comparison->event->timer_periods[i] - 1, 0);
	return expiry_count * comparison->period;
}

/*
 * Return the expected time in a running thread's first and last periods. The exact value replaces
 * it at the thread's exit.
 */
static int64_t estimate_incomplete_ns(const struct time_comparison *comparison, int64_t running_ns)
{
	int64_t expected_ns = comparison->period / 2;
	for (int i = 0; i < CLOCK_TIMER_COUNT; i++)
		if (running_ns >= (int64_t)comparison->event->timer_periods[i])
			expected_ns += comparison->period;
	return MIN(running_ns, expected_ns);
}

static void compare_thread(struct time_comparison *comparison, const struct thread_time *thread,
			   uint64_t sample_count)
{
	int64_t kernel_ns = -(int64_t)sample_count * comparison->period, incomplete_ns = 0;
	array_for_each(time, &thread->cpus) {
		int64_t expired_ns = get_expired_ns(comparison, time->total_ns);
		kernel_ns += expired_ns - get_expired_ns(comparison, time->previous_ns);
		incomplete_ns -= estimate_incomplete_ns(comparison, time->previous_ns);
		if (thread->has_exited || comparison->is_last)
			incomplete_ns += time->total_ns - expired_ns;
		else
			incomplete_ns += estimate_incomplete_ns(comparison, time->total_ns);
	}
	/* Most of a process's correction is the cost of its threads' context switches. */
	const struct process_time *process = thread->process;
	if (process->switch_count)
		kernel_ns += (double)process->correction_ns * thread->switch_count /
			     process->switch_count;

	struct time_difference difference = { process->pid, thread->tid, thread->cpu,
					      UNSAMPLED_KERNEL, kernel_ns };
	add_difference(comparison, difference);
	difference.cause = UNSAMPLED_SHORT_TASKS;
	difference.ns = incomplete_ns;
	add_difference(comparison, difference);
}

static void compare_process(struct time_comparison *comparison, const struct process_time *process)
{
	struct time_difference difference = { process->pid, process->pid, 0, UNSAMPLED_KERNEL,
					      process->switch_count ? 0 : process->correction_ns };
	add_difference(comparison, difference);
	difference.cause = UNSAMPLED_EXITED_PROCESSES;
	difference.ns = process->exited_children_ns;
	add_difference(comparison, difference);
	difference.cause = UNSAMPLED_UNFOLLOWED_PROCESSES;
	difference.ns = process->unfollowed_ns;
	add_difference(comparison, difference);
}

/* Carrying the remainder over keeps the total exact, and each task's value unbiased. */
static void store_shortfall(struct time_comparison *comparison,
			    const struct time_difference *shortfall)
{
	struct unsampled_event *event = comparison->event;
	int64_t offset_ns = MIN(shortfall->ns, event->excess_ns);
	event->excess_ns -= offset_ns;
	int64_t *carry_ns = &event->carry_ns[shortfall->cause];
	*carry_ns += shortfall->ns - offset_ns;
	int64_t period_count = (*carry_ns + comparison->period / 2) / comparison->period;
	if (period_count <= 0)
		return;
	*carry_ns -= period_count * comparison->period;
	event->stored_counts[shortfall->cause] += period_count;

	struct sample sample = { .time = comparison->unsampled->interval_start,
				 .pid = shortfall->pid,
				 .tid = shortfall->tid,
				 .cpu = shortfall->cpu,
				 .event = event->index };
	sample_processor_add_unsampled_time(comparison->unsampled->processor, &sample,
					    row_names[shortfall->cause], period_count);
}

static void add_short_task_diagnostic(struct process_table *table,
				      const struct unsampled_event *event)
{
	uint64_t short_count = event->stored_counts[UNSAMPLED_SHORT_TASKS];
	if (short_count >= DIAGNOSTIC_PERIODS_MIN &&
	    short_count >= DIAGNOSTIC_FRACTION_MIN * table->status->received_count)
		segment_output_add_diagnostic(
			table->output,
			"the first and last sampling period of each thread have no stack: record "
			"as root or with a higher --frequency to sample short-lived threads");
}

/*
 * The kernel swaps the timers of related tasks at a context switch, so one thread may receive the
 * samples for another thread's time. All excesses are therefore summed before any shortfall is
 * stored.
 */
static void compare_event(struct unsampled_accounting *unsampled, uint32_t clock_index,
			  uint64_t loss_count, bool is_last)
{
	struct unsampled_event *event = &unsampled->events[clock_index];
	struct time_comparison comparison = { .unsampled = unsampled,
					      .event = event,
					      .period = get_period(unsampled, event),
					      .is_last = is_last };
	/* Lost samples are already reported as losses, so exclude their time. */
	event->excess_ns += loss_count * comparison.period;
	array_for_each(thread, &unsampled->times.threads)
		compare_thread(&comparison, *thread, (*thread)->sample_counts[clock_index]);
	array_for_each(process, &unsampled->times.processes)
		compare_process(&comparison, *process);

	for (enum unsampled_cause cause = 0; cause < UNSAMPLED_CAUSE_COUNT; cause++)
		array_for_each(shortfall, &comparison.shortfalls)
			if (shortfall->cause == cause)
				store_shortfall(&comparison, shortfall);
	event->excess_ns = MIN(event->excess_ns, EXCESS_PERIODS_MAX * comparison.period);
	array_free(&comparison.shortfalls);
	add_short_task_diagnostic(unsampled->processor->table, event);
}

void unsampled_begin_cycle(struct unsampled_accounting *unsampled, bool is_flushing)
{
	if (!unsampled->event_count)
		return;
	unsampled->is_interval_ending =
		is_flushing ||
		scheduler_to_unix_seconds(unsampled->processor->table->scheduler,
					  units_get_time_ns(CLOCK_MONOTONIC)) !=
			scheduler_to_unix_seconds(unsampled->processor->table->scheduler,
						  unsampled->interval_start);
	if (unsampled->is_interval_ending)
		task_times_read_kernel_totals(&unsampled->times);
}

void unsampled_end_cycle(struct unsampled_accounting *unsampled, bool is_last)
{
	struct process_table *table = unsampled->processor->table;
	if (!unsampled->is_interval_ending)
		return;
	status_begin_work(table->status, 0);
	task_times_end_interval(&unsampled->times, is_last);
	uint64_t loss_count = count_kernel_losses(unsampled);
	for (uint32_t i = 0; i < unsampled->event_count; i++) {
		compare_event(unsampled, i, loss_count - unsampled->loss_count, is_last);
		update_deferred_durations(unsampled, i);
	}
	task_times_begin_interval(&unsampled->times);
	status_end_work(table->status);
	unsampled->loss_count = loss_count;
	unsampled->interval_start = table->scheduler->now_ns;
	unsampled->is_interval_ending = false;
}
