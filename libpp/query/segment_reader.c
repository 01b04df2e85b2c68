#include "libpp/query/segment_reader.h"

#include "libpp/query/select.h"
#include "libutil/error.h"

/*
 * A measure that includes waits has one event, so the event tags select whole runs: those with a
 * matching event.
 */
static bool accepts_run(const struct scan *scan, const struct run_info *run)
{
	bool is_accepted = select_accepts_event(scan->spec, &scan->measure_event->info);
	for (uint32_t i = 0; i < run->event_count; i++)
		is_accepted |= select_accepts_event(scan->spec, &run->events[i]);
	return is_accepted;
}

static void select_events(struct segment_reader *reader)
{
	const struct scan *scan = reader->scan;
	const struct run_info *run = &reader->segment->run;
	bool is_run_selected = scan->measure_event && accepts_run(scan, run);
	reader->selects_waits = is_run_selected && select_accepts_waits(scan->spec);
	bool selects_running = is_run_selected && scan->profile->measure == MEASURE_WALL &&
			       select_accepts_state(scan->spec, STATE_RUNNING);

	/*
	 * Measure CPU time with the first clock event only, to avoid counting it twice. Compare by
	 * name, because a hybrid CPU has one event with that name for each PMU.
	 */
	const char *clock = NULL;
	for (uint32_t i = 0; i < run->event_count; i++) {
		const struct event_info *event = &run->events[i];
		if (!clock && event->period_ns)
			clock = event->name;
		struct event_state *state = &reader->events[i];
		state->measures_cpu_time = clock && strcmp(clock, event->name) == 0;
		if (scan->measure_event)
			state->is_selected = selects_running && state->measures_cpu_time;
		else
			state->is_selected = scan->profile->measure == MEASURE_CPU &&
					     event_is_on_cpu(event) &&
					     select_accepts_event(scan->spec, event);
		reader->selects_samples |= state->is_selected;
	}
}

/*
 * Give the image of a multi-call binary's name the tags of the image that has its frames. A copy of
 * a binary has the same key too, but each copy that ran is an application with its own samples.
 */
static bool inherit_file_tags(struct segment_reader *reader)
{
	const struct segment *segment = reader->segment;
	autofree bool *is_application = calloc(segment->images.count + 1, sizeof(*is_application));
	if (!is_application)
		return false;
	array_for_each(task, &segment->tasks)
		is_application[task->executable_image] = true;
	for (size_t name = 0; name < segment->images.count; name++) {
		if (!is_application[name] || segment->images.items[name].sample_count)
			continue;
		for (size_t file = 0; file < segment->images.count; file++)
			if ((!is_application[file] || segment->images.items[file].sample_count) &&
			    select_is_same_file(&segment->images.items[name].info,
						&segment->images.items[file].info))
				reader->images[name].tags |= reader->images[file].tags;
	}
	return true;
}

int segment_reader_init(struct segment_reader *reader)
{
	const struct scan *scan = reader->scan;
	const struct segment *segment = reader->segment;
	reader->images = calloc(segment->images.count + 1, sizeof(*reader->images));
	reader->tasks = calloc(segment->tasks.count + 1, sizeof(*reader->tasks));
	if (!reader->images || !reader->tasks)
		return error_no_memory(reader->err);

	bool has_dynsym = false;
	for (size_t i = 0; i < segment->images.count; i++) {
		const struct image_info *info = &segment->images.items[i].info;
		reader->images[i].tags = select_get_image_tags(scan->spec, info->path);
		has_dynsym |= info->kind == IMAGE_DYNSYM;
	}
	if (spec_has_application_tag(scan->spec) && !inherit_file_tags(reader))
		return error_no_memory(reader->err);
	for (size_t i = 0; i < segment->tasks.count; i++) {
		const struct task_info *task = &segment->tasks.items[i];
		reader->tasks[i].is_selected = select_accepts_task(
			scan->spec, task, segment->images.items[task->executable_image].info.path);
	}
	select_events(reader);

	unsigned int needs = scan->batch.needs;
	reader->hides_internal_frames = has_dynsym && !scan->options->native;
	reader->needs_stacks = (needs & NEED_STACKS) ||
			       (has_dynsym && scan->options->no_inline && (needs & NEED_FUNCTIONS));

	/* Widen the time range to the bucket boundaries of the segment. */
	int64_t bucket_seconds = MAX(segment->info.bucket_seconds, 1), since = scan->spec->since;
	int64_t until = scan->spec->until;
	reader->since = since == INT64_MIN ? since : times_round_down(since, bucket_seconds);
	reader->until = until == INT64_MAX
				? until
				: times_round_down(until + bucket_seconds - 1, bucket_seconds);
	return 0;
}

void segment_reader_free(struct segment_reader *reader)
{
	free(reader->images);
	free(reader->tasks);
	free(reader->nodes);
	map_free(&reader->classes);
	map_free(&reader->leaf_nodes);
	array_free(&reader->path);
	array_free(&reader->internal_rows);
}

int segment_reader_read_stacks(struct segment_reader *reader)
{
	if (reader->nodes)
		return 0;
	int ret = segment_read_stacks(reader->segment, reader->err);
	if (ret < 0)
		return ret;
	reader->nodes = calloc(reader->segment->node_count + 1, sizeof(*reader->nodes));
	return reader->nodes ? 0 : -ENOMEM;
}

static long add_image(struct segment_reader *reader, uint32_t image_index)
{
	struct symbolization_batch *batch = &reader->scan->batch;
	struct batch_image image = {
		.image = profile_add_image(batch->profile,
					   &reader->segment->images.items[image_index].info),
	};
	if (!image.image)
		return -ENOMEM;
	if (batch->needs & NEED_FUNCTIONS) {
		int ret = populate_for_image(batch->populator, reader->segment, image_index,
					     &image.symtab, NULL);
		if (ret < 0)
			return ret;
	}

	/*
	 * Dynamic symbol offsets are valid only within one segment, so such an image is identified
	 * by its symbol table.
	 */
	bool is_dynsym = image.symtab && image_is_dynsym(image.image->info.kind);
	uint64_t identity = is_dynsym ? (uintptr_t)image.symtab : (uintptr_t)image.image;
	uint64_t cached = map_get(&batch->images_by_identity, identity);
	if (!cached && (!array_push(&batch->images, image) ||
			!map_put(&batch->images_by_identity, identity, batch->images.count)))
		return -ENOMEM;
	reader->images[image_index].batch_image_number = cached ?: batch->images.count;
	return 0;
}

long segment_reader_add_frame(struct segment_reader *reader, uint64_t frame)
{
	struct symbolization_batch *batch = &reader->scan->batch;
	const struct image_state *state = &reader->images[frame_get_image(frame)];
	if (!state->batch_image_number && add_image(reader, frame_get_image(frame)) < 0)
		return -ENOMEM;

	return symbolization_batch_add_frame(batch, state->batch_image_number - 1,
					     frame & (FRAME_OFFSET_MASK | FRAME_FLAGS));
}

long segment_reader_add_stack(struct segment_reader *reader, uint32_t node)
{
	struct symbolization_batch *batch = &reader->scan->batch;
	const struct stack_node *stored = reader->segment->nodes;
	for (; node && !reader->nodes[node]; node = stored[node].parent)
		if (!array_push(&reader->path, node))
			return -ENOMEM;

	uint32_t parent = reader->nodes[node];
	while (reader->path.count) {
		node = reader->path.items[--reader->path.count];
		long frame_index = segment_reader_add_frame(reader, stored[node].frame);
		if (frame_index < 0 ||
		    !array_push(&batch->nodes, (struct batch_node){ parent, frame_index }))
			return -ENOMEM;
		parent = reader->nodes[node] = batch->nodes.count;
	}
	return parent;
}

long segment_reader_add_leaf_node(struct segment_reader *reader, uint32_t caller_node,
				  uint64_t frame)
{
	struct symbolization_batch *batch = &reader->scan->batch;
	long parent = segment_reader_add_stack(reader, caller_node);
	long frame_index = segment_reader_add_frame(reader, frame);
	if (parent < 0 || frame_index < 0)
		return -ENOMEM;
	uint64_t key = (uint64_t)parent << 32 | frame_index;
	uint64_t cached = map_get(&reader->leaf_nodes, key);
	if (!cached && (!array_push(&batch->nodes, (struct batch_node){ parent, frame_index }) ||
			!map_put(&reader->leaf_nodes, key, batch->nodes.count)))
		return -ENOMEM;
	return cached ?: batch->nodes.count;
}

bool segment_reader_has_selected_task(const struct segment_reader *reader)
{
	for (size_t i = 0; i < reader->segment->tasks.count; i++)
		if (reader->tasks[i].is_selected)
			return true;
	return false;
}

bool segment_reader_accepts_process(const struct segment_reader *reader, uint32_t task)
{
	uint32_t executable = reader->segment->tasks.items[task].executable_image;
	return reader->tasks[task].is_selected &&
	       select_accepts_executable(reader->scan->spec, reader->images[executable].tags);
}

bool segment_reader_accepts_oom_kill(const struct segment_reader *reader,
				     const struct oom_kill *kill)
{
	int64_t second = kill->time_ms / 1000;
	return second >= reader->since && second < reader->until &&
	       segment_reader_accepts_process(reader, kill->task);
}

long segment_reader_add_task(struct segment_reader *reader, uint32_t task_index)
{
	struct task_state *state = &reader->tasks[task_index];
	if (state->profile_task_number)
		return state->profile_task_number - 1;

	const struct segment *segment = reader->segment;
	const struct task_info *task = &segment->tasks.items[task_index];
	struct profile *profile = reader->scan->profile;
	unsigned int needs = reader->scan->batch.needs;
	const struct image_info *application = &segment->images.items[task->executable_image].info;
	struct profile_task profile_task = {
		.application = profile_add_image(profile, application),
		.comm = task->comm,
		.host = segment->run.host,
		.tgid = needs & NEED_TGID ? task->tgid : PROFILE_ALL,
		.tid = needs & NEED_TID ? task->tid : PROFILE_ALL,
		.thread = needs & NEED_TID ? task->thread_name : NULL,
		.uid = needs & NEED_USER ? task->uid : PROFILE_ALL,
		.cgroup = needs & NEED_CGROUP ? task->cgroup : NULL,
		.cmdline = needs & NEED_CMDLINE ? task->cmdline : NULL,
	};
	if (needs & NEED_TGID) {
		profile_task.parent_comm = task->parent_comm;
		profile_task.parent_tgid = task->parent_tgid;
		profile_task.start_ms = task->start_ms;
	}
	struct service_names names;
	if (needs & NEED_SERVICE) {
		service_names_init(&names, task, application->path);
		profile_task.service = names.service;
		profile_task.container = names.container;
		profile_task.script = names.script;
	}
	const struct profile_task *added =
		profile_task.application ? profile_add_task(profile, &profile_task) : NULL;
	if (!added)
		return -ENOMEM;
	state->profile_task_number = added->id + 1;
	return added->id;
}

struct profile_class segment_reader_make_class(const struct segment_reader *reader,
					       const struct profile_event *event,
					       uint32_t task_index, uint32_t cpu)
{
	unsigned int separate = reader->scan->options->separate_axes;
	const struct task_info *task = &reader->segment->tasks.items[task_index];
	return (struct profile_class){
		.event = event,
		.cpu = separate & AXIS_CPU ? cpu : PROFILE_ALL,
		.tgid = separate & AXIS_TGID ? task->tgid : PROFILE_ALL,
		.tid = separate & AXIS_TID ? task->tid : PROFILE_ALL,
	};
}
