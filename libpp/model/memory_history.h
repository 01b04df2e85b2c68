/*
 * The lifetimes and the memory usage of the processes of one source, for every loader. A process
 * that calls exec ends, and another one begins with the same pid.
 *
 * A loader calls memory_history_begin_recording() for each session or host, passes that recording's
 * segments to memory_history_add_segment() in time order, and finally calls
 * memory_history_finish().
 */
#ifndef MEMORY_HISTORY_H
#define MEMORY_HISTORY_H
#include "libpp/model/memory_netting.h"
#include "libpp/model/profile.h"

struct memory_process {
	/* The loader sets these fields. The strings are interned in the profile. */
	const char *executable, *script;
	uint32_t tgid;
	enum run_scope scope;
	int64_t start_ms, boot_ms; /* as in struct task_info and struct run_info */

	uint32_t recording;
	uint32_t previous_number; /* the previous process with this tgid plus 1, or 0 */
	uint32_t segment_number;  /* the latest segment with a usage record, counted from 1 */
	uint32_t task;		  /* of the latest record; PROFILE_ALL if that is not selected */
	struct memory_sizes sizes;
	struct memory_sizes initial_sizes; /* at the start of the range */
	int64_t last_second;  /* the latest time at which the process is known to have existed */
	bool is_alive;	      /* at the end of the segments that were added */
	uint32_t kill_number; /* the index in the source's ->oom_kills plus 1, or 0 */
	/* The ->tracking_since_ms of the latest segment with a record or a sample in the range. */
	int64_t tracking_since_ms;

	/*
	 * An exec of the same executable preserves the loader's fields. The first process with
	 * those fields lists the indexes of the later ones, in time order.
	 */
	ARRAY(uint32_t) successors;
	int64_t exec_second;	  /* the start of a successor; 0 for other processes */
	int64_t first_row_second; /* @exec_second, rounded up to its segment's resolution */
	bool has_usage;		  /* It has a nonzero record, in or outside the range. */
	int64_t end_second;	  /* the time of the zero record that follows those, or 0 */

	/* The loader sets the sum of the process's samples, and the function with most of them. */
	uint64_t held_bytes, top_function_bytes;
	const char *top_function;
	/* The sum of the samples that predate a restart of the recorder, and so get no release. */
	uint64_t untracked_bytes;
	bool is_omitted; /* set by memory_history_omit_runs() */
};

/* A usage record of the process with index @process. */
struct process_usage {
	int64_t second;
	struct memory_sizes sizes;
	uint32_t process;
	uint32_t task; /* a profile task, or PROFILE_ALL if the task is not selected */
};

struct memory_segment {
	int64_t start_ms, end_second;
	int64_t tracking_since_ms;   /* ->memory_since_ms of struct run_info */
	uint32_t resolution_seconds; /* of the times of its rows; at least 1 */
	/* The time range, at the segment's resolution. @since is at least the segment's start. */
	int64_t since, until;
	/* All of the segment's records, also those outside the range; each pid's in time order. */
	const struct process_usage *records;
	size_t record_count;
};

struct loaded_interval {
	int64_t since, until;
};

/* Zero-initialize it, and set @profile and @source. */
struct memory_history {
	struct profile *profile;
	struct profile_source *source;
	ARRAY(struct memory_process) processes;
	uint32_t recording, segment_number;
	bool has_records; /* The current recording has had a usage record. */

	/* The remaining fields describe the current recording. */
	struct map latest_processes;  /* maps a tgid to its latest added process plus 1 */
	struct map running_processes; /* maps a tgid to its living process plus 1 */
	ARRAY(struct loaded_interval) intervals;
	int64_t tracking_since_ms; /* of the latest segment */
};

void memory_history_free(struct memory_history *history);
void memory_history_begin_recording(struct memory_history *history);

/*
 * Find or add the first process that the loader's fields of @prototype identify. Returns its index,
 * which stands for its successors too in the arguments of the following functions, or -ENOMEM.
 */
long memory_history_add_process(struct memory_history *history,
				const struct memory_process *prototype);

/*
 * Record that the last element of the source's ->oom_kills ended @process. Call this before adding
 * the segment of the kill.
 */
void memory_history_set_killed(struct memory_history *history, uint32_t process);

/* Append the source's ->usage_changes for @segment. Returns 0 or -ENOMEM. */
int memory_history_add_segment(struct memory_history *history,
			       const struct memory_segment *segment);

/*
 * Replace the ->process of @row with the one that ran at @acquired_second, and set the row's
 * ->tracking_since_ms. The row was stored at @second, in the latest segment.
 */
void memory_history_assign_row(struct memory_history *history, struct memory_row *row,
			       int64_t acquired_second, int64_t second);

/* Return whether @second is in the loaded part of a segment of the current recording. */
bool memory_history_is_loaded(const struct memory_history *history, int64_t second);

/*
 * Sort the source's ->usage_changes, and set its ->memory.usage, and with NEED_USAGE in @needs its
 * ->usage. Returns 0 or -ENOMEM.
 */
int memory_history_finish(struct memory_history *history, unsigned int needs);

/*
 * A thousand runs of a compiler hold more memory at their exits than the machine has. So, of the
 * exited processes of one program, keep only those that ran at the moment at which the sum of their
 * ->held_bytes is highest, and set ->is_omitted for the others. This does not apply to OOM victims,
 * nor to the recording of a command or a pid. Returns 0 or -ENOMEM.
 */
int memory_history_omit_runs(struct memory_history *history);

#endif
