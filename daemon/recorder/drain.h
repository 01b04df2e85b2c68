/*
 * Merges the per-CPU ring buffers and the hook ring in timestamp order and dispatches each record.
 */
#ifndef DRAIN_H
#define DRAIN_H
#include "daemon/recorder/hook_processor.h"
#include "daemon/recorder/ring.h"
#include "daemon/recorder/sample_processor.h"
#include "daemon/recorder/unsampled.h"

/* A ring buffer that stays full for this long causes a gap in the timeline. */
#define DRAIN_GAP_MIN_NS (2 * NSEC_PER_SEC)

/* Too large for the stack. Zero-initialize it, then set the first group of fields. */
struct drain {
	struct sample_processor processor;
	struct memory_tracker *memory; /* NULL if memory is not recorded; the drain frees it */
	struct hook_processor hooks;
	ARRAY(struct ring) rings;
	unsigned int open_files_max; /* limit on the descriptors of images and processes */
	/*
	 * Called between records if a ring buffer overflowed and no sample was read in the
	 * DRAIN_GAP_MIN_NS before @end. Called again with a later @end if the loss continues. May
	 * be NULL.
	 */
	void (*on_gap)(void *context, int64_t end);
	void *gap_context;

	int64_t last_sample_time; /* timestamp of the last stored sample */
	struct unsampled_accounting unsampled;
	/* See estimate_lost_samples() in drain.c. The caller reports and resets it. */
	uint64_t lost_record_count;
	uint64_t read_counts[STORE_EVENTS_MAX]; /* each event's samples, including discarded ones */

	ARRAY(struct ring *) heap;
	uint64_t exit_scan_cycle;
	struct map change_times; /* see ring_scan_task_changes() */
	struct record record;
};

void drain_free(struct drain *drain);

/*
 * Process all records up to the time @end, oldest first, and return the number of samples
 * stored. The kernel writes the records that a sample depends on before the sample itself, so
 * records that are not yet visible cannot affect the result.
 */
size_t drain_process_records(struct drain *drain, int64_t end);

/* The has_unread_change function of a process table. @context is its struct drain. */
bool drain_has_unread_change(void *context, const struct process *process);

/* Close files and drop mappings if there are too many. Call it between records. */
void drain_enforce_limits(struct drain *drain);

#endif
