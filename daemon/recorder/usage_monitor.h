/*
 * Stores the memory usage of the target processes, from the kernel's counters.
 *
 * A process is measured once a second while it runs or its usage changes, and rarely otherwise. The
 * reads have a budget, and a record is stored only for a significant change.
 */
#ifndef USAGE_MONITOR_H
#define USAGE_MONITOR_H
#include "daemon/recorder/retained_stacks.h"

/* The state of one address space. Zero-initialize it. */
struct usage_state {
	struct memory_sizes stored; /* of the last record */
	struct memory_sizes latest; /* of the last measurement */
	struct stack_reference task;
	int64_t stored_second; /* 0 before the first record */
	int64_t measured_ns, labeled_ns;
	int64_t event_ns; /* of the last memory event since the last read, or 0 */
	bool has_memory_samples;
	bool is_changing; /* it had a memory event, or its last measurement was stored */
	bool is_final;	  /* it was killed or has exited, so further measurements are ignored */
};

/* Set the first group of fields, and zero the rest. */
struct usage_monitor {
	struct sample_processor *processor;
	struct retained_stacks *stacks;
	/* Return the state of @process, creating it if necessary; NULL when out of memory. */
	struct usage_state *(*get_state)(struct process *process);

	int64_t start_ns;	/* of the first segment */
	int64_t segment_second; /* the Unix time at which the current segment began */
	int64_t last_pass_ns;
	int64_t deadline_ns; /* for the next pass, or INT64_MAX if no process needs one soon */
	double read_credit;
	bool has_baselines; /* the processes that predate @start_ns have been measured */
	bool has_backlog;   /* the last pass reached its time limit */
};

/* Measure the processes that are due. With @is_flushing, those are all that may have changed. */
void usage_monitor_run_pass(struct usage_monitor *monitor, bool is_flushing);

/* Measure the process with @state in the next pass, because it had a memory event at @time. */
void usage_monitor_expect_change(struct usage_monitor *monitor, struct usage_state *state,
				 int64_t time);

/*
 * Store the measurement @sizes of @process at @time, unless the change is insignificant or the
 * process already has a record for that second.
 */
void usage_monitor_add_measurement(struct usage_monitor *monitor, struct process *process,
				   const struct memory_sizes *sizes, int64_t time);

/* Store @sizes as the last measurement of @process, which was killed at @time. */
void usage_monitor_add_final_measurement(struct usage_monitor *monitor, struct process *process,
					 const struct memory_sizes *sizes, int64_t time);

/* Store the last measurement of @state, and that its address space ended at @time. */
void usage_monitor_end_address_space(struct usage_monitor *monitor, struct usage_state *state,
				     int64_t time);

/* Return whether @state has a record in force, and therefore a valid task. */
static inline bool usage_state_is_stored(const struct usage_state *state)
{
	return state->stored.anon_bytes || state->stored.shared_bytes || state->stored.swap_bytes;
}

/* Continue in the segment that began at @start_ns. Then repeat each state's record in it. */
void usage_monitor_begin_segment(struct usage_monitor *monitor, int64_t start_ns);
void usage_monitor_repeat_record(struct usage_monitor *monitor, struct usage_state *state);

#endif
