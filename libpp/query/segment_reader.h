/*
 * The state for reading one segment during a scan. It records which of the segment's images, tasks
 * and events are selected, and adds the frames and tasks of rows to the batch and the profile.
 */
#ifndef SEGMENT_READER_H
#define SEGMENT_READER_H
#include "libdb/segment.h"
#include "libpp/query/scan_state.h"

struct image_state {
	unsigned int tags; /* The result of select_get_image_tags(). */
	/* The index in the batch's images plus 1, or 0 if not yet added. */
	uint32_t batch_image_number;
};

struct task_state {
	bool is_selected;
	uint32_t profile_task_number; /* The id in the profile plus 1, or 0 if not yet added. */
};

struct event_state {
	bool is_selected;
	bool measures_cpu_time;
	/* The sum over all rows in the time range, including unselected ones. */
	uint64_t value;
	struct profile_event *event; /* NULL until a row of the event is selected. */
};

/* The state for reading one segment. Its arrays use the segment's indexes. */
struct segment_reader {
	struct scan *scan;
	struct segment *segment;
	struct error *err;
	int64_t since, until;
	bool hides_internal_frames, needs_stacks;
	bool selects_samples; /* At least one of @events is selected. */
	bool selects_waits;
	struct image_state *images;
	struct task_state *tasks;
	struct event_state events[STORE_EVENTS_MAX];
	struct map classes;    /* Maps an event, CPU and task to the class id plus 1. */
	uint32_t *nodes;       /* The batch node of each segment node; 0 if not yet added. */
	struct map leaf_nodes; /* Maps a batch node and a frame index to their child node. */
	ARRAY(uint32_t) path;  /* Scratch space for segment_reader_add_stack(). */
	/* Rows with an interpreter-internal leaf, deferred until the stacks are read. */
	ARRAY(struct sample_row) internal_rows;
	bool needs_restart;
};

/* Initialize @reader, whose ->scan, ->segment and ->err are set. Returns 0 or -ENOMEM. */
int segment_reader_init(struct segment_reader *reader);
void segment_reader_free(struct segment_reader *reader);

/* Load the segment's stacks unless already loaded. Returns 0 or -errno. */
int segment_reader_read_stacks(struct segment_reader *reader);

/* Return the index of @frame in the batch's ->unique_frames, adding it if needed; or -ENOMEM. */
long segment_reader_add_frame(struct segment_reader *reader, uint64_t frame);

/*
 * Return the batch node for the segment's @node, adding it and its callers if needed; or -ENOMEM.
 * The stacks must be loaded.
 */
long segment_reader_add_stack(struct segment_reader *reader, uint32_t node);

/* Like segment_reader_add_stack(), for the callee @frame of the segment's @caller_node. */
long segment_reader_add_leaf_node(struct segment_reader *reader, uint32_t caller_node,
				  uint64_t frame);

bool segment_reader_has_selected_task(const struct segment_reader *reader);

/* Return whether the usage of the segment's @task is selected, or @kill is. */
bool segment_reader_accepts_process(const struct segment_reader *reader, uint32_t task);
bool segment_reader_accepts_oom_kill(const struct segment_reader *reader,
				     const struct oom_kill *kill);

/* Return the id in the profile of the segment's task @task_index, or -ENOMEM. */
long segment_reader_add_task(struct segment_reader *reader, uint32_t task_index);

/* Return the class of @event for a row of the segment's task @task_index on @cpu. */
struct profile_class segment_reader_make_class(const struct segment_reader *reader,
					       const struct profile_event *event,
					       uint32_t task_index, uint32_t cpu);

#endif
