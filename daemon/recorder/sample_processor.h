/*
 * Converts each sample into a row of the current segment: unwinds it and interns its task and
 * stack.
 */
#ifndef SAMPLE_PROCESSOR_H
#define SAMPLE_PROCESSOR_H
#include "daemon/recorder/multiplexing.h"
#include "daemon/recorder/subsampler.h"
#include "daemon/target/kernel.h"
#include "daemon/target/process_table.h"
#include "daemon/unwind/walk.h"

struct row_list {
	ARRAY(struct sample_row) entries;
};

/* Too large for the stack. Zero-initialize it, then set the first group of fields. */
struct sample_processor {
	struct process_table *table;
	struct kernel *kernel;
	const struct run_info *run;
	const struct ring_sources *sources;
	bool is_dropping; /* the store is unwritable, so samples count as dropped */
	/* If set, it receives the next sample's row instead of the segment (deferred_samples.h). */
	struct row_list *deferred_rows;

	struct subsampler subsampler;
	struct multiplexing multiplexing;
	struct walk walk;
	uint64_t frames[FRAME_DEPTH_MAX];
};

/*
 * Unwind @sample and add it to the segment. Returns false if it was filtered out, for example as
 * idle time, or dropped.
 */
bool sample_processor_add_sample(struct sample_processor *processor, struct sample *sample);

/* The indexes in the current segment of a sample's task and of its innermost frame. */
struct interned_stack {
	uint32_t task, node;
	bool is_truncated;
};

/* Unwind @sample and intern its task and its stack, but add no row. Returns false on failure. */
bool sample_processor_intern_stack(struct sample_processor *processor, struct sample *sample,
				   struct interned_stack *stack);

/*
 * Intern the task that the pid and tid of @sample identify, with the uid and cgroup that it last
 * had. Returns its index, or -1 on failure.
 */
long sample_processor_intern_task(struct sample_processor *processor, struct sample *sample);

/*
 * Add a row named @name for @period_count periods that were measured rather than sampled. @sample
 * supplies only the timestamp, task, CPU and event.
 */
void sample_processor_add_unsampled_time(struct sample_processor *processor, struct sample *sample,
					 const char *name, uint64_t period_count);

/*
 * Record a ring buffer overrun of @lost_count samples. The count is capped at the estimated number
 * of samples that are missing for the recorded tasks.
 */
void sample_processor_record_overrun(struct process_table *table,
				     const struct perf_events *perf_events, uint64_t lost_count);

/* Add @count lost samples of @kind at @time to the status counters and to the segment. */
void sample_processor_record_loss(struct process_table *table, int64_t time, enum loss_kind kind,
				  uint64_t count);

#endif
