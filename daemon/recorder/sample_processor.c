#include "daemon/recorder/sample_processor.h"

#include <stdio.h>

#include "daemon/ipc/status.h"
#include "daemon/recorder/followed.h"
#include "daemon/runtime/runtime.h"
#include "daemon/target/invocation.h"
#include "daemon/target/task_labels.h"

void sample_processor_record_loss(struct process_table *table, int64_t time, enum loss_kind kind,
				  uint64_t count)
{
	table->status->losses[kind] += count;
	writer_add_loss(table->output->writer, scheduler_to_unix_seconds(table->scheduler, time),
			kind, count);
}

void sample_processor_record_overrun(struct process_table *table,
				     const struct perf_events *perf_events, uint64_t lost_count)
{
	if (!lost_count)
		return;
	const struct shared_status *status = table->status;
	int64_t missing_count = perf_events_estimate_sample_count(perf_events) -
				status->received_count - status->losses[LOSS_OVERRUN];
	sample_processor_record_loss(table, table->scheduler->now_ns, LOSS_OVERRUN,
				     MIN(lost_count, (uint64_t)MAX(missing_count, 0)));
}

/* Return the first frame of the image that represents the application of @process, or 0. */
static uint64_t intern_application(struct process *process)
{
	struct mapping *program = &process->program;
	uint64_t frame = mapping_get_frame(process, program, program->start);
	const struct image *image = program->image;
	const char *alias = invocation_get_alias(process);
	if (!alias || image->state != IMAGE_READY)
		return frame;
	char path[PATH_MAX + NAME_MAX];
	snprintf(path, sizeof(path), "%.*s%s", (int)(image->base_name - image->path), image->path,
		 alias);
	return segment_output_intern_image(
		process->output,
		&(struct image_info){ IMAGE_ELF, path, image->key, image->build_id });
}

/* Intern the task of @thread in the current segment, unless thread->task_id is still valid. */
static bool ensure_task(struct sample_processor *processor, struct process *process,
			struct thread *thread, const struct sample *sample)
{
	struct process_table *table = processor->table;
	process_update_identity_for_sample(process, sample->cgroup_id, sample->time);
	invocation_update(process);
	if (thread->segment_generation == table->output->generation &&
	    thread->cgroup_id == sample->cgroup_id &&
	    (thread->uid == sample->uid || sample->uid == UINT32_MAX))
		return true;

	/*
	 * Prefer the sample's uid: /proc is read later, when a short-lived process has already
	 * exited.
	 */
	if (sample->uid != UINT32_MAX)
		thread->uid = sample->uid;
	thread->cgroup_id = sample->cgroup_id;
	/* A process in its first second may have moved to another cgroup since the sample. */
	if (process->cgroup && process->cgroup_read_ns == table->scheduler->now_ns &&
	    sample->time - MAX(process->fork_ns, process->exec_ns) > NSEC_PER_SEC)
		process_table_set_cgroup_path(table, sample->cgroup_id, process->cgroup);
	const char *cgroup = map_get_pointer(&table->cgroup_paths, sample->cgroup_id);
	process_report_inherited_identity(process, thread->uid != UINT32_MAX, cgroup != NULL);
	cgroup = cgroup ?: process->cgroup;

	uint64_t application = 0;
	if (process->program.image)
		application = intern_application(process);
	else if (sample->in_kernel || process->is_kernel_thread)
		application = kernel_get_first_frame(processor->kernel);

	struct task_info task = {
		.tgid = process->pid,
		.tid = thread->tid,
		.executable_image = frame_get_image(application),
		.uid = thread->uid != UINT32_MAX ? thread->uid : process->uid,
		.comm = process->comm,
		.thread_name = thread->name,
		.cgroup = cgroup ?: "",
	};
	struct cgroup_owner owner;
	task_labels_fill(process, &task, &owner);
	long task_id = writer_intern_task(table->output->writer, &task);
	thread->task_id = task_id;
	thread->segment_generation = task_id >= 0 ? table->output->generation : 0;
	thread->last_stack.count = 0;
	return task_id >= 0;
}

/*
 * Append the user stack to the first @frame_count entries of processor->frames. Returns the new
 * frame count, and sets *@is_complete if the root frame was reached.
 */
static size_t add_user_frames(struct sample_processor *processor, struct process *process,
			      struct sample *sample, size_t frame_count, bool *is_complete)
{
	struct walk *walk = &processor->walk;
	runtime_prepare_process(process);
	walk->process = process;
	walk->sample = sample;
	walk->hooks = process->runtimes ? &runtime_walk_hooks : NULL;
	walk->leaf_only = !processor->run->has_callgraph;
	walk_unwind_user_stack(walk);
	*is_complete = walk->is_complete;

	for (size_t i = 0; i < walk->frame_count; i++)
		processor->frames[frame_count + i] = walk->frames[i].frame;
	if (frame_count && walk->frame_count && walk->frames[0].mapping)
		processor->frames[frame_count] |= FRAME_INTERRUPTED;
	return frame_count + walk->frame_count;
}

/* Fill processor->frames, innermost first, and return the frame count. */
static size_t unwind_sample(struct sample_processor *processor, struct process *process,
			    struct sample *sample, bool *is_complete)
{
	if (!sample->in_kernel)
		return add_user_frames(processor, process, sample, 0, is_complete);

	/* With a precise event, the callchain is captured later than the sampled address. */
	if (!processor->run->has_callgraph)
		sample->kernel_depth = 0;
	size_t capacity = processor->run->has_callgraph ? FRAME_DEPTH_MAX - WALK_FRAMES_MAX : 1;
	struct kernel_stack kernel_stack =
		kernel_resolve_stack(processor->kernel, sample, processor->frames, capacity);
	*is_complete = kernel_stack.is_complete;
	if (!kernel_stack.is_complete || !sample->word_size || !processor->run->has_callgraph)
		return kernel_stack.frame_count;
	size_t frame_count =
		add_user_frames(processor, process, sample, kernel_stack.frame_count, is_complete);
	if (*is_complete || !kernel_stack.has_no_user_stack)
		return frame_count;
	*is_complete = true;
	return kernel_stack.frame_count;
}

/*
 * Intern @frames, innermost first, and return the stack's node or -errno. The outer frames usually
 * equal those of the thread's previous stack, whose nodes are reused.
 */
static long intern_stack(struct writer *writer, struct thread *thread, const uint64_t *frames,
			 size_t frame_count)
{
	if (!array_reserve(&thread->last_stack, frame_count))
		return -ENOMEM;
	struct stack_node *last_nodes = thread->last_stack.items;
	size_t depth = 0, max_common_depth = MIN(frame_count, thread->last_stack.count);
	while (depth < max_common_depth &&
	       last_nodes[depth].frame == frames[frame_count - 1 - depth])
		depth++;

	long node = depth ? last_nodes[depth - 1].parent : 0;
	for (; depth < frame_count; depth++) {
		uint64_t frame = frames[frame_count - 1 - depth];
		if ((node = writer_intern_node(writer, node, frame)) < 0)
			break;
		last_nodes[depth] = (struct stack_node){ frame, node };
		thread->last_stack.count = depth + 1;
	}
	return node;
}

/* Return the number of events, or of nanoseconds, that @sample represents. */
static uint64_t get_sample_weight(const struct sample_processor *processor,
				  const struct sample *sample)
{
	uint64_t period = event_get_period(&processor->run->events[sample->event]);
	double scale = multiplexing_get_scale(&processor->multiplexing, sample->cpu, sample->event);
	return scale > 1 ? (uint64_t)(period * scale + 0.5) : period;
}

static bool store_or_defer_row(struct sample_processor *processor, const struct sample_row *row)
{
	if (processor->deferred_rows)
		return array_push(&processor->deferred_rows->entries, *row);
	return writer_add_row(processor->table->output->writer, row) >= 0;
}

/*
 * Unwind @sample into processor->frames and intern its task. Returns its thread, or NULL on
 * failure.
 */
static struct thread *resolve_sample(struct sample_processor *processor, struct sample *sample,
				     size_t *frame_count, bool *is_complete)
{
	struct thread *thread;
	struct process *process = process_table_get_for_sample(processor->table, sample, &thread);
	if (!process)
		return NULL;
	if (sample->event < STORE_EVENTS_MAX)
		process_mark_sampled(process, sample->time);
	/* Unwind before interning the task, because a runtime may update the thread's name. */
	*frame_count = unwind_sample(processor, process, sample, is_complete);
	return *frame_count && ensure_task(processor, process, thread, sample) ? thread : NULL;
}

bool sample_processor_intern_stack(struct sample_processor *processor, struct sample *sample,
				   struct interned_stack *stack)
{
	size_t frame_count;
	bool is_complete;
	struct thread *thread = resolve_sample(processor, sample, &frame_count, &is_complete);
	if (!thread)
		return false;
	long node = intern_stack(processor->table->output->writer, thread, processor->frames,
				 frame_count);
	*stack = (struct interned_stack){ thread->task_id, node, !is_complete };
	return node >= 0;
}

static bool add_sample_row(struct sample_processor *processor, struct sample *sample,
			   uint32_t weight)
{
	struct process_table *table = processor->table;
	size_t frame_count;
	bool is_complete;
	struct thread *thread = resolve_sample(processor, sample, &frame_count, &is_complete);
	if (!thread)
		return false;
	long caller_node =
		intern_stack(table->output->writer, thread, processor->frames + 1, frame_count - 1);
	struct sample_row row = { .second =
					  scheduler_to_unix_seconds(table->scheduler, sample->time),
				  .leaf_frame = processor->frames[0],
				  .sample_count = 1,
				  .value = weight * get_sample_weight(processor, sample),
				  .caller_node = caller_node,
				  .task = thread->task_id,
				  .cpu = sample->cpu,
				  .event = sample->event,
				  .is_truncated = !is_complete && processor->run->has_callgraph };
	if (caller_node < 0 || !store_or_defer_row(processor, &row))
		return false;
	table->status->sample_count += weight;
	table->status->truncated_count += row.is_truncated * weight;
	return true;
}

long sample_processor_intern_task(struct sample_processor *processor, struct sample *sample)
{
	struct thread *thread;
	struct process *process = process_table_get_for_sample(processor->table, sample, &thread);
	if (!process)
		return -1;
	sample->uid = UINT32_MAX;
	sample->cgroup_id = thread->cgroup_id;
	return ensure_task(processor, process, thread, sample) ? (long)thread->task_id : -1;
}

static bool add_unsampled_row(struct sample_processor *processor, struct sample *sample,
			      const char *name, uint64_t period_count)
{
	struct process_table *table = processor->table;
	uint64_t leaf = segment_output_intern_dynsym(table->output, DYNSYM_UNSAMPLED_IMAGE,
						     &(struct dynsym_entry){ .name = name });
	long task = leaf ? sample_processor_intern_task(processor, sample) : -1;
	if (task < 0)
		return false;
	struct sample_row row = {
		.second = scheduler_to_unix_seconds(table->scheduler, sample->time),
		.leaf_frame = leaf,
		.value = period_count * event_get_period(&processor->run->events[sample->event]),
		.task = task,
		.cpu = sample->cpu,
		.event = sample->event
	};
	return writer_add_row(table->output->writer, &row) >= 0;
}

void sample_processor_add_unsampled_time(struct sample_processor *processor, struct sample *sample,
					 const char *name, uint64_t period_count)
{
	if (processor->is_dropping || !add_unsampled_row(processor, sample, name, period_count))
		sample_processor_record_loss(processor->table, sample->time, LOSS_DROPPED,
					     period_count);
}

bool sample_processor_add_sample(struct sample_processor *processor, struct sample *sample)
{
	if (run_scope_is_per_task(processor->run->scope) &&
	    !followed_accept_sample(processor->table, sample))
		return false;
	/*
	 * The stack capture program also does not run for user code that a kernel-only event
	 * excludes. Such a timer expiry resembles a blocked sample, and must be discarded.
	 */
	if (sample->was_blocked && !kernel_strip_interrupt_frames(processor->kernel, sample) &&
	    processor->sources->kernel_only_mask >> sample->event & 1)
		return false;
	if (sample->pid == 0 && !sample->word_size && processor->run->scope == SCOPE_MACHINE &&
	    processor->sources->intervals[sample->event][0] &&
	    kernel_is_idle(processor->kernel, sample))
		return false;
	processor->table->status->received_count++;
	uint32_t weight = subsampler_draw_weight(&processor->subsampler);
	processor->table->status->subsampled_count += !weight;
	if (weight && !processor->is_dropping && add_sample_row(processor, sample, weight))
		return true;
	sample_processor_record_loss(processor->table, sample->time, LOSS_DROPPED, weight);
	return false;
}
