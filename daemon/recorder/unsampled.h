/*
 * Adds rows for the CPU time that per-task timers cannot sample. An unprivileged user can open no
 * other timers. The kernel discards samples in kernel code. It also starts a thread's timers from
 * zero on each CPU, so the last, incomplete period has no sample. The first expiry is at the same
 * offset in every thread, so its sample is biased and is discarded. Each second, this module
 * compares the samples with the measured time (task_times.h) and stores the difference under its
 * cause.
 */
#ifndef UNSAMPLED_H
#define UNSAMPLED_H
#include "daemon/recorder/deferred_samples.h"
#include "daemon/recorder/sample_processor.h"
#include "daemon/recorder/task_times.h"

enum unsampled_cause {
	UNSAMPLED_KERNEL,
	UNSAMPLED_KERNEL_OR_LOST,
	UNSAMPLED_EXITED_PROCESSES,
	UNSAMPLED_UNFOLLOWED_PROCESSES,
	UNSAMPLED_SHORT_TASKS,
	UNSAMPLED_CAUSE_COUNT
};

struct unsampled_event {
	uint32_t index;
	const uint64_t *timer_periods;
	/* Sampled time in excess of the measured time. It is subtracted from later differences. */
	int64_t excess_ns;
	/*
	 * Rows contain integer multiples of the period. The remainder is carried over to the next
	 * task.
	 */
	int64_t carry_ns[UNSAMPLED_CAUSE_COUNT];
	uint64_t stored_counts[UNSAMPLED_CAUSE_COUNT]; /* in periods, since the recorder started */
	struct deferred_samples deferred;
};

/* A zero-initialized struct is inactive. */
struct unsampled_accounting {
	struct sample_processor *processor;
	struct unsampled_event events[CLOCK_EVENTS_MAX];
	uint32_t event_count;
	struct task_times times;
	int64_t interval_start;
	bool is_interval_ending;
	uint64_t loss_count; /* at the start of the interval */
};

/*
 * Start measuring @target_pid for the events in @processor->sources->task_timer_mask, if any.
 * Returns false when out of memory.
 */
bool unsampled_start(struct unsampled_accounting *unsampled, struct sample_processor *processor,
		     uint32_t target_pid);
void unsampled_free(struct unsampled_accounting *unsampled);

/*
 * Process @record from the ring buffer of @cpu. Returns false for a sample that must be discarded.
 */
bool unsampled_handle_record(struct unsampled_accounting *unsampled, const struct record *record,
			     uint32_t cpu);

/*
 * Call these before and after each drain_process_records(), the first before the scheduler's now_ns
 * is set. They add the rows if @is_flushing is set or a new second has begun. @is_last is true in
 * the recording's last poll cycle.
 */
void unsampled_begin_cycle(struct unsampled_accounting *unsampled, bool is_flushing);
void unsampled_end_cycle(struct unsampled_accounting *unsampled, bool is_last);

/* Add the rows of deferred samples to the current segment. Call it before sealing a batch. */
void unsampled_release_deferred_rows(struct unsampled_accounting *unsampled);

#endif
