#include "daemon/recorder/memory_tracker.h"

#include "daemon/recorder/page_audit.h"

#define ARCHIVE_SIZE_MAX (32 << 20)
#define PERIOD_FACTOR_MAX 1024
#define PERIOD_DECREASE_INTERVAL_NS (60 * NSEC_PER_SEC)

static const struct {
	enum memory_role acquired, released;
} kind_roles[MEMORY_KIND_COUNT] = {
	[MEMORY_PAGES] = { MEMORY_ROLE_TOUCHED, MEMORY_ROLE_RELEASED },
	[MEMORY_ALLOCATIONS] = { MEMORY_ROLE_ALLOCATED, MEMORY_ROLE_FREED },
};

struct kind_state {
	int acquired_event, released_event; /* negative if the run lacks the event */
	size_t live_count;		    /* over all address spaces */
	size_t thinning_count;		    /* the value of @live_count that causes thinning */
	uint32_t period_factor;
	int64_t period_change_ns;
};

/*
 * Rows and OOM kills are buffered until a flush, because the recorder discards a segment in which
 * it had to drop samples. A lost release would leave its bytes in the profile forever.
 */
struct pending_row {
	int64_t second, acquired_second;
	uint64_t weight_bytes;
	struct stack_reference stack;
	uint32_t sample_count;
	uint8_t event;
	bool is_release;
};

struct pending_kill {
	struct oom_kill kill; /* owns its @limit_cgroup */
	struct stack_reference task;
};

struct memory_tracker {
	struct sample_processor *processor;
	struct process_table *table;
	struct retained_stacks stacks;
	struct usage_monitor usage;
	struct page_audit audit;
	struct kind_state kinds[MEMORY_KIND_COUNT];
	ARRAY(struct pending_row) rows;
	ARRAY(struct pending_kill) kills;
	int64_t segment_start_ms;
	uint64_t last_serial, random_state;
};

#define for_each_state(state, tracker)                                                             \
	map_for_each(process_slot, &(tracker)->table->processes)                                   \
		for (struct memory_state *state =                                                  \
			     ((struct process *)process_slot->pointer)->memory;                    \
		     state; state = NULL)

static struct memory_state *get_or_create_state(struct process *process)
{
	struct memory_tracker *tracker = process->table->memory_context;
	if (!process->memory && (process->memory = calloc(1, sizeof(*process->memory))))
		process->memory->serial = ++tracker->last_serial;
	return process->memory;
}

static struct usage_state *get_usage_state(struct process *process)
{
	struct memory_state *state = get_or_create_state(process);
	return state ? &state->usage : NULL;
}

static void clear_state(struct memory_tracker *tracker, struct memory_state *state)
{
	for (int kind = 0; kind < MEMORY_KIND_COUNT; kind++) {
		tracker->kinds[kind].live_count -= state->samples[kind].count;
		live_samples_free(&state->samples[kind]);
	}
	*state = (struct memory_state){ .serial = ++tracker->last_serial };
}

/* The samples that are still live get no release, so they stay in the profile. */
static void end_address_space(struct process *process)
{
	struct memory_tracker *tracker = process->table->memory_context;
	int64_t end_ns = process->pending_exec_ns ?: process->exit_ns;
	usage_monitor_end_address_space(&tracker->usage, &process->memory->usage,
					end_ns ?: process->scheduler->now_ns);
	clear_state(tracker, process->memory);
}

static struct process *find_process(const struct memory_tracker *tracker, uint32_t pid)
{
	struct process *process = tracker ? map_get_pointer(&tracker->table->processes, pid) : NULL;
	return process && process_has_address_space(process) ? process : NULL;
}

static void add_row(struct memory_tracker *tracker, enum memory_kind kind, bool is_release,
		    const struct live_sample *sample, int64_t second)
{
	const struct kind_state *kind_state = &tracker->kinds[kind];
	int event = is_release ? kind_state->released_event : kind_state->acquired_event;
	struct pending_row *row = array_add(&tracker->rows);
	if (row)
		*row = (struct pending_row){ .second = second,
					     .acquired_second = sample->second,
					     .weight_bytes = sample->weight_bytes,
					     .stack = sample->stack,
					     .sample_count = sample->sample_count,
					     .event = event,
					     .is_release = is_release };
}

static int64_t get_row_second(const struct memory_tracker *tracker, int64_t time)
{
	return MAX(scheduler_to_unix_seconds(tracker->table->scheduler, time),
		   tracker->segment_start_ms / 1000);
}

static void release_range(struct memory_tracker *tracker, enum memory_kind kind,
			  struct memory_state *state, uint64_t start, uint64_t end, int64_t time)
{
	struct live_sample *next = live_samples_extract(&state->samples[kind], start, end);
	while (next) {
		autofree struct live_sample *sample = next;
		next = sample->next;
		add_row(tracker, kind, true, sample, get_row_second(tracker, time));
		tracker->kinds[kind].live_count--;
		usage_monitor_expect_change(&tracker->usage, &state->usage, time);
	}
}

static void release_audited_page(void *context, struct process *process, uint64_t address)
{
	struct memory_tracker *tracker = context;
	release_range(tracker, MEMORY_PAGES, process->memory, address, address + 1,
		      tracker->audit.start_ns);
}

static int find_event(const struct run_info *run, enum memory_role role)
{
	for (uint32_t i = 0; i < run->event_count; i++)
		if (memory_get_event_role(&run->events[i]) == role)
			return i;
	return -1;
}

bool memory_tracker_is_needed(const struct run_info *run)
{
	return run->has_memory || find_event(run, MEMORY_ROLE_ALLOCATED) >= 0;
}

struct memory_tracker *memory_tracker_create(struct sample_processor *processor)
{
	struct memory_tracker *tracker = calloc(1, sizeof(*tracker));
	if (!tracker)
		return NULL;
	struct process_table *table = processor->table;
	tracker->processor = processor;
	tracker->table = table;
	tracker->stacks.output = table->output;
	tracker->usage = (struct usage_monitor){ .processor = processor,
						 .stacks = &tracker->stacks,
						 .get_state = get_usage_state };
	tracker->audit = (struct page_audit){ .table = table,
					      .release_page = release_audited_page,
					      .context = tracker };
	for (int kind = 0; kind < MEMORY_KIND_COUNT; kind++)
		tracker->kinds[kind] = (struct kind_state){
			.acquired_event = find_event(processor->run, kind_roles[kind].acquired),
			.released_event = find_event(processor->run, kind_roles[kind].released),
			.thinning_count = MEMORY_LIVE_SAMPLES_MAX,
			.period_factor = 1,
		};
	table->reset_memory_state = end_address_space;
	table->memory_context = tracker;
	return tracker;
}

static void clear_kills(struct memory_tracker *tracker)
{
	array_for_each(pending, &tracker->kills)
		free((char *)pending->kill.limit_cgroup);
	array_free(&tracker->kills);
}

void memory_tracker_destroy(struct memory_tracker *tracker)
{
	if (!tracker)
		return;
	map_for_each(slot, &tracker->table->processes) {
		autofree struct memory_state *state =
			take_ptr(&((struct process *)slot->pointer)->memory);
		if (state)
			clear_state(tracker, state);
	}
	page_audit_free(&tracker->audit);
	retained_stacks_free(&tracker->stacks);
	array_free(&tracker->rows);
	clear_kills(tracker);
	free(tracker);
}

/* Thin the tables that hold more than their share of half of the samples, and double the period. */
static void thin_samples(struct memory_tracker *tracker, enum memory_kind kind)
{
	struct kind_state *kind_state = &tracker->kinds[kind];
	size_t table_count = 0;
	for_each_state(state, tracker)
		table_count += state->samples[kind].count != 0;
	if (!table_count)
		return;
	size_t share = kind_state->live_count / 2 / table_count;
	for_each_state(state, tracker) {
		struct live_samples *samples = &state->samples[kind];
		if (samples->count <= share)
			continue;
		kind_state->live_count -= samples->count;
		live_samples_thin(samples, &tracker->random_state);
		kind_state->live_count += samples->count;
	}
	/* A table with a single sample cannot be thinned. */
	kind_state->thinning_count =
		MAX(MEMORY_LIVE_SAMPLES_MAX, kind_state->live_count + MEMORY_LIVE_SAMPLES_MAX / 8);
	kind_state->period_factor = MIN(2 * kind_state->period_factor, PERIOD_FACTOR_MAX);
	kind_state->period_change_ns = tracker->table->scheduler->now_ns;
}

void memory_tracker_add_sample(struct memory_tracker *tracker, enum memory_kind kind,
			       const struct memory_sample *sample)
{
	struct process *process = find_process(tracker, sample->pid);
	if (!process)
		return;
	struct kind_state *kind_state = &tracker->kinds[kind];
	struct memory_state *state = get_or_create_state(process);
	if (!state || kind_state->acquired_event < 0 || kind_state->released_event < 0 ||
	    sample->address == UINT64_MAX)
		return;
	release_range(tracker, kind, state, sample->address, sample->address + 1, sample->time);
	struct live_sample *live = malloc(sizeof(*live));
	if (!live)
		return;
	*live = (struct live_sample){ .address = sample->address,
				      .weight_bytes = sample->weight_bytes,
				      .second = get_row_second(tracker, sample->time),
				      .placed_ns = sample->time,
				      .stack = stack_reference_create(sample->stack),
				      .sample_count = 1 };
	if (!live_samples_insert(&state->samples[kind], live))
		return;
	add_row(tracker, kind, false, live, live->second);
	state->usage.has_memory_samples = true;
	usage_monitor_expect_change(&tracker->usage, &state->usage, sample->time);
	state->audited_ns = state->audited_ns ?: sample->time;
	state->last_touch_ns = sample->time;
	process_mark_sampled(process, sample->time);
	if (++kind_state->live_count >= kind_state->thinning_count)
		thin_samples(tracker, kind);
}

void memory_tracker_release_extent(struct memory_tracker *tracker, enum memory_kind kind,
				   const struct memory_extent *extent, int64_t time)
{
	struct process *process = find_process(tracker, extent->pid);
	if (!process || !process->memory)
		return;
	if (kind == MEMORY_ALLOCATIONS) {
		/* A free that was resent can arrive after a later allocation at its address. */
		const struct live_sample *sample =
			live_samples_find(&process->memory->samples[kind], extent->start);
		if (sample && sample->placed_ns > time)
			return;
	}
	release_range(tracker, kind, process->memory, extent->start, extent->end, time);
}

void memory_tracker_move_extent(struct memory_tracker *tracker, enum memory_kind kind,
				const struct memory_extent *extent, uint64_t new_start,
				int64_t time)
{
	struct process *process = find_process(tracker, extent->pid);
	uint64_t new_end;
	if (!process || !process->memory || extent->start >= extent->end ||
	    __builtin_add_overflow(new_start, extent->end - extent->start, &new_end))
		return;
	struct live_samples *samples = &process->memory->samples[kind];
	struct live_sample *next = live_samples_extract(samples, extent->start, extent->end);
	release_range(tracker, kind, process->memory, new_start, new_end, time);
	while (next) {
		struct live_sample *sample = next;
		next = sample->next;
		sample->address += new_start - extent->start;
		sample->placed_ns = time;
		if (!live_samples_insert(samples, sample))
			tracker->kinds[kind].live_count--;
	}
}

void memory_tracker_handle_lost_events(struct memory_tracker *tracker)
{
	if (tracker)
		tracker->audit.last_loss_ns = tracker->table->scheduler->now_ns;
}

uint32_t memory_tracker_get_period_factor(const struct memory_tracker *tracker,
					  enum memory_kind kind)
{
	return tracker ? tracker->kinds[kind].period_factor : 1;
}

void memory_tracker_set_usage(struct memory_tracker *tracker, uint32_t pid,
			      const struct memory_sizes *sizes, int64_t time)
{
	struct process *process = find_process(tracker, pid);
	if (process)
		usage_monitor_add_measurement(&tracker->usage, process, sizes, time);
}

void memory_tracker_add_oom_kill(struct memory_tracker *tracker, const struct oom_victim *victim)
{
	struct process *process = tracker ? process_table_get(tracker->table, victim->pid) : NULL;
	if (!process)
		return;
	struct sample sample = { .time = victim->time, .pid = victim->pid, .tid = victim->pid };
	long task = sample_processor_intern_task(tracker->processor, &sample);
	usage_monitor_add_final_measurement(&tracker->usage, process, &victim->sizes, victim->time);
	autofree char *limit_cgroup = strdup(victim->limit_cgroup ?: "");
	struct pending_kill *pending =
		task >= 0 && limit_cgroup ? array_add(&tracker->kills) : NULL;
	if (!pending)
		return;
	int64_t unix_ns = victim->time + tracker->table->scheduler->realtime_offset_ns;
	pending->task.task = task;
	pending->kill = (struct oom_kill){ .time_ms = unix_ns / NSEC_PER_MSEC,
					   .sizes = victim->sizes,
					   .limit_cgroup = take_ptr(&limit_cgroup),
					   .limit_bytes = victim->limit_bytes };
}

void memory_tracker_end_cycle(struct memory_tracker *tracker)
{
	if (!tracker)
		return;
	int64_t now_ns = tracker->table->scheduler->now_ns;
	usage_monitor_run_pass(&tracker->usage, false);
	page_audit_run(&tracker->audit);
	for (int kind = 0; kind < MEMORY_KIND_COUNT; kind++) {
		struct kind_state *kind_state = &tracker->kinds[kind];
		if (kind_state->period_factor > 1 &&
		    kind_state->live_count < MEMORY_LIVE_SAMPLES_MAX / 4 &&
		    now_ns - kind_state->period_change_ns >= PERIOD_DECREASE_INTERVAL_NS) {
			kind_state->period_factor /= 2;
			kind_state->period_change_ns = now_ns;
		}
	}
}

int64_t memory_tracker_get_deadline(const struct memory_tracker *tracker)
{
	return tracker ? tracker->usage.deadline_ns : INT64_MAX;
}

void memory_tracker_prepare_flush(struct memory_tracker *tracker)
{
	if (tracker)
		usage_monitor_run_pass(&tracker->usage, true);
}

static void write_row(struct memory_tracker *tracker, const struct pending_row *pending)
{
	struct writer *writer = tracker->table->output->writer;
	struct interned_stack stack;
	if (!retained_stacks_resolve(&tracker->stacks, pending->stack, &stack))
		return;
	struct stack_node leaf = writer_get_node(writer, stack.node);
	int64_t second = MAX(pending->second, tracker->segment_start_ms / 1000);
	int64_t age_seconds = pending->is_release ? second - pending->acquired_second : 0;
	writer_add_row(writer, &(struct sample_row){
				       .second = second,
				       .leaf_frame = leaf.frame,
				       .sample_count = pending->sample_count,
				       .value = pending->weight_bytes,
				       .caller_node = leaf.parent,
				       .task = stack.task,
				       .event = pending->event,
				       .is_truncated = stack.is_truncated &&
						       tracker->processor->run->has_callgraph,
				       .age_seconds = MAX(age_seconds, 0),
			       });
}

void memory_tracker_flush(struct memory_tracker *tracker)
{
	if (!tracker)
		return;
	array_for_each(row, &tracker->rows)
		write_row(tracker, row);
	array_free(&tracker->rows);
	array_for_each(pending, &tracker->kills) {
		struct interned_stack stack;
		if (!retained_stacks_resolve(&tracker->stacks, pending->task, &stack))
			continue;
		pending->kill.task = stack.task;
		pending->kill.time_ms = MAX(pending->kill.time_ms, tracker->segment_start_ms);
		writer_add_oom_kill(tracker->table->output->writer, &pending->kill);
	}
	clear_kills(tracker);
}

void memory_tracker_end_segment(struct memory_tracker *tracker)
{
	if (!tracker)
		return;
	struct retained_stacks *stacks = &tracker->stacks;
	retained_stacks_begin_transfer(stacks);
	for_each_state(state, tracker) {
		if (usage_state_is_stored(&state->usage))
			retained_stacks_transfer(stacks, &state->usage.task);
		for (int kind = 0; kind < MEMORY_KIND_COUNT; kind++)
			live_samples_for_each(sample, &state->samples[kind])
				retained_stacks_transfer(stacks, &sample->stack);
	}
	array_for_each(row, &tracker->rows)
		retained_stacks_transfer(stacks, &row->stack);
	array_for_each(pending, &tracker->kills)
		retained_stacks_transfer(stacks, &pending->task);
	retained_stacks_end_transfer(stacks);
	if (retained_stacks_get_memory_usage(stacks) > ARCHIVE_SIZE_MAX)
		for (int kind = 0; kind < MEMORY_KIND_COUNT; kind++)
			thin_samples(tracker, kind);
}

void memory_tracker_begin_segment(struct memory_tracker *tracker, int64_t start_ns)
{
	if (!tracker)
		return;
	tracker->segment_start_ms =
		(start_ns + tracker->table->scheduler->realtime_offset_ns) / NSEC_PER_MSEC;
	usage_monitor_begin_segment(&tracker->usage, start_ns);
	for_each_state(state, tracker)
		usage_monitor_repeat_record(&tracker->usage, &state->usage);
}
