#include "libpp/explain/processes.h"

#include "libpp/explain/call_path.h"

/* A process that started this long before the end of the baseline is still new. */
#define START_TOLERANCE_SECONDS 5
/* A program is new if its cost in the baseline is below this fraction of its later cost. */
#define BASELINE_FRACTION_MAX 0.1
/* A build is new if it has this fraction of its image's cost, and is absent from the baseline. */
#define BUILD_SHARE_MIN 0.5
/* The ancestors of a new process are sought this long before and after its start. */
#define ANCESTRY_SECONDS 10
#define ANCESTOR_COUNT_MAX 8

static int64_t get_earliest_start_ms(const struct finding *finding)
{
	struct time_range baseline = finding->baseline;
	int64_t tolerance = finding->resolution_seconds + START_TOLERANCE_SECONDS;
	if (baseline.start == baseline.end || baseline.end > finding->range.start)
		return (finding->range.start - tolerance) * 1000;
	/* A process that ran for most of a short baseline is not new. */
	return MAX(baseline.end - tolerance, (baseline.start + baseline.end) / 2) * 1000;
}

static bool is_new_process(struct attribution *attribution, const struct profile_sample *sample,
			   const void *finding)
{
	return attribution_get_task(attribution, sample)->start_ms >=
	       get_earliest_start_ms(finding);
}

static bool is_same_program(const struct profile_task *a, const struct profile_task *b)
{
	return strcmp(a->comm, b->comm) == 0 && strcmp(a->script, b->script) == 0;
}

static bool has_program(struct attribution *attribution, const struct profile_sample *sample,
			const void *task)
{
	return is_same_program(attribution_get_task(attribution, sample), task);
}

static const char *get_program_name(const struct profile_task *task)
{
	return *task->script ? task->script : task->comm;
}

/* Return the task that has the largest change in @selection, or NULL if there is none. */
static const struct profile_task *find_largest_task(const struct selection *selection)
{
	struct attribution *attribution = selection->attribution;
	autofree double *changes = calloc(attribution->profile->tasks.count + 1, sizeof(*changes));
	attribution->context->is_out_of_memory |= !changes;
	if (!changes)
		return NULL;
	array_for_each(sample, &selection->samples)
		changes[(*sample)->task] += attribution_get_change(attribution, *sample);
	const struct profile_task *largest = NULL;
	array_for_each(task, &attribution->profile->tasks)
		if (changes[(*task)->id] > (largest ? changes[largest->id] : 0))
			largest = *task;
	return largest;
}

/* Set the process of @finding to @task, with its pid if @selection has no other process. */
static void set_process(struct finding *finding, const struct selection *selection,
			const struct profile_task *task)
{
	finding->process =
		explain_intern_string(selection->attribution->context, get_program_name(task));
	finding->pid = task->tgid;
	array_for_each(sample, &selection->samples)
		if (attribution_is_in_range(selection->attribution, *sample) &&
		    attribution_get_task(selection->attribution, *sample)->tgid != task->tgid)
			finding->pid = 0;
}

/* Return the parent of @child in @profile, or NULL. A process that called exec has several tasks.
 */
static const struct profile_task *find_parent(const struct profile *profile,
					      const struct profile_task *child)
{
	array_for_each(task, &profile->tasks)
		if ((*task)->tgid == child->parent_tgid && (*task)->start_ms <= child->start_ms &&
		    strcmp((*task)->comm, child->parent_comm) == 0)
			return *task;
	return NULL;
}

/* Return whether an older process of the service in @profile runs the program of @task. */
static bool has_predecessor(const struct profile *profile, const struct profile_task *task,
			    const struct finding *finding)
{
	array_for_each(other, &profile->tasks)
		if ((*other)->start_ms < get_earliest_start_ms(finding) &&
		    is_same_program(*other, task) && strcmp((*other)->service, task->service) == 0)
			return true;
	return false;
}

/*
 * Set the ->parent_process of @finding to the nearest ancestor of @task that is not new, or else to
 * the last one that is known. Returns 1, or 0 if the program was already running; or -errno.
 */
static int find_launcher(struct explain_context *context, const struct profile_task *task,
			 struct finding *finding)
{
	int64_t start = MAX(task->start_ms / 1000, finding->range.start);
	const struct query query = {
		.measure = MEASURE_WALL,
		.needs = NEED_TGID,
		.range = { start - ANCESTRY_SECONDS, start + ANCESTRY_SECONDS },
		.state_mask = (1U << THREAD_STATE_COUNT) - 1,
	};
	cleanup(profile_destroy_p) struct profile *profile = NULL;
	int ret = query_load_profile(context, &query, &profile);
	if (ret < 0)
		return ret;
	/* A restarted program is absent from a baseline that has only the waits of one state. */
	if (finding->unit == FINDING_UNIT_THREADS && has_predecessor(profile, task, finding))
		return 0;
	const struct profile_task *child = task, *parent = find_parent(profile, child);
	for (int count = 0; count < ANCESTOR_COUNT_MAX && parent && *parent->parent_comm &&
			    parent->start_ms >= get_earliest_start_ms(finding);
	     count++) {
		child = parent;
		parent = find_parent(profile, child);
	}
	if (parent && parent->start_ms < get_earliest_start_ms(finding) &&
	    is_same_program(parent, task))
		return 0;
	finding->parent_process = explain_intern_string(context, parent ? get_program_name(parent)
									: child->parent_comm);
	return 1;
}

int processes_describe_new_process(const struct selection *selection, struct finding *finding)
{
	struct explain_context *context = selection->attribution->context;
	cleanup(selection_free) struct selection started =
		selection_filter(selection, is_new_process, finding, true);
	const struct profile_task *task = find_largest_task(&started);
	if (!task ||
	    selection_get_change(&started) < CALL_PATH_SHARE_MIN * selection_get_change(selection))
		return 0;
	cleanup(selection_free) struct selection program =
		selection_filter(selection, has_program, task, true);
	if (program.before > BASELINE_FRACTION_MAX * program.after)
		return 0;
	int ret = find_launcher(context, task, finding);
	if (ret <= 0)
		return ret;

	finding->kind = FINDING_NEW_PROCESS;
	set_process(finding, &program, task);
	cleanup(buffer_free) struct buffer summary = {};
	if (finding->pid)
		buffer_printf(&summary, "new process %s (pid %u)", finding->process, finding->pid);
	else
		buffer_printf(&summary, "new processes of %s", finding->process);
	if (*finding->parent_process)
		buffer_printf(&summary, ", started by %s", finding->parent_process);
	finding->summary = explain_intern_buffer(context, &summary);
	return 1;
}

/* The cost of the samples that have an image, as their application or in their stack. */
struct image_cost {
	double before, after;
	const struct profile_sample *last_sample;
};

static void add_image_cost(struct image_cost *cost, const struct profile_sample *sample,
			   double change)
{
	if (cost->last_sample == sample)
		return;
	cost->last_sample = sample;
	cost->after += MAX(change, 0);
	cost->before += MAX(-change, 0);
}

/* Return whether another build of @image was in the baseline, and @image has replaced it. */
static bool is_replacement(const struct profile *profile, const struct image_cost *costs,
			   const struct profile_image *image)
{
	if (image->info.kind != IMAGE_ELF || !*image->info.key || costs[image->id].before)
		return false;
	double old_before = 0, old_after = 0;
	array_for_each(other, &profile->images) {
		if (*other == image || !*(*other)->info.key ||
		    strcmp((*other)->info.path, image->info.path) != 0)
			continue;
		old_before += costs[(*other)->id].before;
		old_after += costs[(*other)->id].after;
	}
	return old_before &&
	       costs[image->id].after >= BUILD_SHARE_MIN * (costs[image->id].after + old_after);
}

/* Return the replaced image that has most of the change in @selection, preferring a program. */
static const struct profile_image *find_new_image(const struct selection *selection)
{
	struct attribution *attribution = selection->attribution;
	const struct profile *profile = attribution->profile;
	autofree struct image_cost *costs = calloc(profile->images.count + 1, sizeof(*costs));
	attribution->context->is_out_of_memory |= !costs;
	if (!costs)
		return NULL;
	array_for_each(item, &selection->samples) {
		const struct profile_sample *sample = *item;
		double change = attribution_get_change(attribution, sample);
		add_image_cost(&costs[attribution_get_task(attribution, sample)->application->id],
			       sample, change);
		for (uint32_t node = sample->node; node;
		     node = attribution_get_caller(attribution, node))
			add_image_cost(&costs[profile_get_node_location(profile, node)->image->id],
				       sample, change);
	}
	const struct profile_image *best = NULL;
	double cost_min = CALL_PATH_SHARE_MIN * selection_get_change(selection);
	array_for_each(image, &profile->images) {
		if (costs[(*image)->id].after <= MAX(cost_min, 0) ||
		    !is_replacement(profile, costs, *image))
			continue;
		best = *image;
		cost_min = costs[best->id].after;
	}
	return best;
}

/* Return a source file of the program in which a function has moved or was edited, or NULL. */
static const char *find_edited_file(struct attribution *attribution)
{
	array_for_each(item, &attribution->profile->functions) {
		const struct profile_function *function = *item;
		if (function->image->info.kind == IMAGE_DYNSYM && *function->file &&
		    function->line_shift &&
		    attribution_get_origin(attribution, function) >= ORIGIN_DEPENDENCY)
			return function->file;
	}
	return NULL;
}

bool processes_describe_new_build(const struct selection *selection, struct finding *finding)
{
	struct attribution *attribution = selection->attribution;
	cleanup(selection_free) struct selection started =
		selection_filter(selection, is_new_process, finding, true);
	bool is_restarted = started.after >= CALL_PATH_SHARE_MIN * selection->after;
	const struct profile_image *image = find_new_image(selection);
	/* The first line that a JIT compiler reports for a function can change without an edit. */
	const char *file = is_restarted ? find_edited_file(attribution) : NULL;
	if (!image && !file)
		return false;

	finding->kind = FINDING_NEW_BUILD;
	const struct profile_task *task = is_restarted ? find_largest_task(&started) : NULL;
	if (task)
		set_process(finding, &started, task);
	cleanup(buffer_free) struct buffer summary = {};
	buffer_printf(&summary, "a new %s of %s uses more CPU", image ? "build" : "version",
		      image ? image->base_name : basename(file));
	finding->summary = explain_intern_buffer(attribution->context, &summary);
	return true;
}
