#include "libpp/query/memory_loader.h"

#include <errno.h>

#include "libpp/query/my_code.h"

struct memory_loader *memory_loader_create(struct profile *profile, const struct spec *spec,
					   uint32_t diff_index, const struct load_options *options)
{
	cleanup(memory_loader_destroy_p) struct memory_loader *loader = calloc(1, sizeof(*loader));
	if (!loader || !stack_loader_init(&loader->stacks, profile, spec, options))
		return NULL;
	loader->history.profile = profile;
	loader->history.source = &profile->sources[diff_index];
	loader->diff_index = diff_index;
	return take_ptr(&loader);
}

void memory_loader_destroy(struct memory_loader *loader)
{
	if (!loader)
		return;
	stack_loader_free(&loader->stacks);
	memory_history_free(&loader->history);
	memory_rows_free(&loader->rows);
	free(loader);
}

int memory_loader_note_event(struct memory_loader *loader, bool has_event,
			     const char *no_memory_reason)
{
	struct profile *profile = loader->history.profile;
	struct memory_totals *totals = &loader->history.source->memory;
	totals->has_stacks |= has_event;
	if (has_event)
		return 0;
	const char *reason = profile->memory_metric == METRIC_RESIDENT
				     ? no_memory_reason
				     : "sysprofd was not run with --event malloc";
	totals->no_stacks_reason = pool_intern_string(&profile->strings, reason ?: "");
	return totals->no_stacks_reason ? 0 : -ENOMEM;
}

int memory_loader_add_events(struct memory_loader *loader, struct memory_events *events)
{
	struct profile *profile = loader->history.profile;
	bool needs_allocated = profile->memory_metric == METRIC_LIVE &&
			       (loader->stacks.options->needs & NEED_ALLOCATIONS);
	events->primary = profile_add_memory_event(profile, profile->memory_metric);
	events->allocated =
		needs_allocated ? profile_add_memory_event(profile, METRIC_ALLOCATED) : NULL;
	return events->primary && (events->allocated || !needs_allocated) ? 0 : -ENOMEM;
}

/* The locations of dynamic symbols differ between segments, but their functions do not. */
static int net_rows(struct memory_loader *loader)
{
	size_t node_count = loader->stacks.stacks.nodes.count;
	autofree struct stack_identity *identities = calloc(node_count, sizeof(*identities));
	if (!identities)
		return -ENOMEM;
	for (uint32_t node = 1; node < node_count; node++) {
		const struct profile_location *location =
			stack_loader_get_location(&loader->stacks, node);
		const struct profile_function *function = location->function;
		struct stack_identity *identity = &identities[node];
		*identity = identities[stack_loader_get_parent(&loader->stacks, node)];
		if (!(location->flags & LOCATION_TAIL_CALL))
			identity->hash = map_mix_hash(identity->hash, (uint64_t)function->id << 32 |
									      location->line);
		identity->has_lost_names |=
			image_is_dynsym(location->image->info.kind) && !function->has_symbol;
	}
	return memory_rows_net(&loader->rows, identities);
}

/* Return false for a row of the additional event of NEED_ALLOCATIONS. */
static bool has_primary_metric(const struct profile *profile, const struct memory_row *row)
{
	return strcmp(profile->classes.items[row->class]->event->info.name,
		      memory_metric_get_name(profile->memory_metric)) == 0;
}

/*
 * Empty the rows whose stacks are not selected, or whose releases a restart of the recorder lost.
 * Set each process's ->held_bytes and ->untracked_bytes.
 */
static int select_rows(struct memory_loader *loader)
{
	array_for_each(row, &loader->rows.entries) {
		int is_selected = 0;
		if (row->bytes && stack_loader_matches_symbol(&loader->stacks, row->stack))
			is_selected =
				stack_loader_accepts_images(&loader->stacks, row->stack, row->task);
		if (is_selected < 0)
			return is_selected;
		if (!is_selected)
			row->bytes = 0;
		if (!has_primary_metric(loader->stacks.profile, row))
			continue;
		struct memory_process *process = &loader->history.processes.items[row->process];
		if (row->tracking_since_ms != process->tracking_since_ms &&
		    loader->stacks.profile->memory_metric != METRIC_ALLOCATED) {
			process->untracked_bytes += row->bytes;
			row->bytes = 0;
		}
		process->held_bytes += row->bytes;
	}
	return 0;
}

static int add_samples(struct memory_loader *loader)
{
	struct profile *profile = loader->stacks.profile;
	array_for_each(row, &loader->rows.entries) {
		if (!row->bytes || (loader->history.processes.items[row->process].is_omitted &&
				    has_primary_metric(profile, row)))
			continue;
		struct profile_sample sample = {
			.count = row->bytes,
			.time = row->time,
			.sample_count = MIN(row->sample_count, UINT32_MAX),
			.task = row->task,
			.class = row->class,
			.diff_index = loader->diff_index,
			.is_truncated = row->is_truncated,
		};
		double squared_weights = (double)sample.count * sample.count / sample.sample_count;
		if (stack_loader_copy_stack(&loader->stacks, 0, row->stack, &sample) < 0 ||
		    profile_add_sample(profile, &sample, squared_weights) < 0)
			return -ENOMEM;
	}
	return 0;
}

/* Return the function that flat views credit with @row, or NULL when out of memory. */
static const struct profile_function *
find_credited_function(struct memory_loader *loader, const struct stack_filter *my_code_filter,
		       const struct memory_row *row)
{
	if (my_code_filter) {
		struct profile_sample sample = { .task = row->task };
		if (stack_loader_copy_stack(&loader->stacks, 0, row->stack, &sample) < 0)
			return NULL;
		return my_code_get_credited_function(my_code_filter, &sample);
	}
	long node = stack_loader_find_credited_function(&loader->stacks, row->stack);
	return node < 0 ? NULL : stack_loader_get_location(&loader->stacks, node)->function;
}

/* Set the ->top_function of each process. Returns 0 or -ENOMEM. */
static int find_top_functions(struct memory_loader *loader)
{
	const struct load_options *options = loader->stacks.options;
	cleanup(my_code_destroy_filter_p) struct stack_filter *filter = NULL;
	if (options->my_code && !(filter = my_code_create_filter(loader->stacks.profile, options)))
		return -ENOMEM;
	cleanup(map_free) struct map sums = {};
	array_for_each(row, &loader->rows.entries) {
		struct memory_process *process = &loader->history.processes.items[row->process];
		if (!row->bytes || process->is_omitted ||
		    !has_primary_metric(loader->stacks.profile, row))
			continue;
		const struct profile_function *function =
			find_credited_function(loader, filter, row);
		if (!function)
			return -ENOMEM;
		uint64_t key = (uint64_t)row->process << 32 | function->id;
		uint64_t bytes = map_get(&sums, key) + row->bytes;
		if (!map_put(&sums, key, bytes ?: UINT64_MAX))
			return -ENOMEM;
		if (bytes > process->top_function_bytes) {
			process->top_function = function->name;
			process->top_function_bytes = bytes;
		}
	}
	return 0;
}

static void sum_processes(const struct memory_history *history, struct memory_totals *totals)
{
	array_for_each(process, &history->processes) {
		if (process->untracked_bytes)
			totals->restart_ms = MAX(totals->restart_ms, process->tracking_since_ms);
		if (!process->held_bytes)
			continue;
		if (process->is_omitted) {
			totals->omitted_bytes += process->held_bytes;
			totals->omitted_count++;
		} else if (!process->is_alive) {
			totals->exited_bytes += process->held_bytes;
			totals->exited_count++;
		} else if (process->held_bytes > totals->largest.bytes) {
			totals->largest = (struct living_process){
				.tgid = process->tgid,
				.name = *process->script ? process->script
							 : basename(process->executable),
				.function = process->top_function,
				.bytes = process->held_bytes,
				.function_bytes = process->top_function_bytes,
			};
		}
		if (process->kill_number) {
			struct profile_oom_kill *kill =
				&history->source->oom_kills.items[process->kill_number - 1];
			kill->function = process->top_function;
			kill->function_bytes = process->top_function_bytes;
		}
	}
}

static uint64_t subtract_saturating(uint64_t minuend, uint64_t subtrahend)
{
	return minuend - MIN(minuend, subtrahend);
}

/* Return an upper bound of the usage of @process that predates its ->held_bytes. */
static uint64_t get_older_bytes_max(const struct memory_process *process)
{
	return memory_sizes_get_usage(&process->initial_sizes) + process->untracked_bytes;
}

/*
 * Estimate the part of the ->held_bytes of @process that is shared memory, since a sample does not
 * have the type of its page. The growth of ->shared_bytes is only an upper bound, because a page
 * that another process touched first has no sample.
 */
static uint64_t estimate_held_shared_bytes(const struct memory_process *process)
{
	uint64_t usage = memory_sizes_get_usage(&process->sizes);
	uint64_t usage_growth = subtract_saturating(usage, get_older_bytes_max(process));
	uint64_t shared_bytes = process->sizes.shared_bytes;
	uint64_t shared_growth =
		subtract_saturating(shared_bytes, process->initial_sizes.shared_bytes);
	uint64_t beyond_growth = subtract_saturating(process->held_bytes, usage_growth);
	uint64_t beyond_usage = subtract_saturating(process->held_bytes, usage);
	return MAX(MIN(beyond_growth, shared_growth), MIN(beyond_usage, shared_bytes));
}

/* Divide the usage at the end of the range that the samples do not explain. */
static void sum_remainders(const struct memory_history *history, struct memory_totals *totals)
{
	uint64_t explained_bytes = 0;
	array_for_each(process, &history->processes) {
		uint64_t usage = memory_sizes_get_usage(&process->sizes);
		if (process->task == PROFILE_ALL || !process->is_alive)
			continue;
		uint64_t held_bytes = process->held_bytes - estimate_held_shared_bytes(process);
		explained_bytes += held_bytes;
		totals->older_bytes +=
			MIN(get_older_bytes_max(process), subtract_saturating(usage, held_bytes));
	}
	explained_bytes += totals->older_bytes;
	uint64_t usage = memory_sizes_get_usage(&totals->usage.sizes);
	totals->unattributed_bytes = subtract_saturating(usage, explained_bytes);
}

int memory_loader_finish(struct memory_loader *loader)
{
	const struct load_options *options = loader->stacks.options;
	const struct spec *spec = loader->stacks.spec;
	struct memory_history *history = &loader->history;
	enum memory_metric metric = history->profile->memory_metric;
	if (memory_history_finish(history, options->needs) < 0 || net_rows(loader) < 0 ||
	    select_rows(loader) < 0)
		return -ENOMEM;
	bool counts_all_runs = options->all_processes || metric == METRIC_ALLOCATED ||
			       spec_has_tag(spec, TAG_TGID) || spec_has_tag(spec, TAG_TID);
	if ((!counts_all_runs && memory_history_omit_runs(history) < 0) ||
	    add_samples(loader) < 0 || find_top_functions(loader) < 0)
		return -ENOMEM;

	struct memory_totals *totals = &history->source->memory;
	sum_processes(history, totals);
	if (metric == METRIC_RESIDENT && totals->has_stacks && !options->usage_only &&
	    spec_selects_whole_processes(spec) && !options->exclude_dependent)
		sum_remainders(history, totals);
	return 0;
}
