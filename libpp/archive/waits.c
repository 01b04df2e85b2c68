#include "libpp/archive/waits.h"

#include "libpp/query/scan.h"

int archive_init_wait_specs(struct archive_context *archive, const struct specs *specs)
{
	archive->wait_specs = (struct specs){ .entries = { specs->entries[0] }, .count = 1 };
	struct spec *spec = &archive->wait_specs.entries[0];
	if (spec_has_tag(spec, TAG_STATE))
		return 0;
	struct spec_list *states = &archive->all_states;
	for (enum thread_state state = 0; state < THREAD_STATE_COUNT; state++)
		if (!string_list_add(&states->values, thread_state_get_name(state)) ||
		    !array_push(&states->numbers, state))
			return error_no_memory(archive->err);
	spec->tags[TAG_STATE] = *states;
	return 0;
}

static long append_run(const struct wait_run *run, void *context)
{
	struct selected_waits *waits = context;
	return array_push(&waits->runs, *run) ? (long)waits->runs.count - 1 : -ENOMEM;
}

static int scan_runs(const struct archive_context *archive, struct populator *populator,
		     struct segment *segment, struct profile *profile, struct selected_waits *waits)
{
	profile->measure = MEASURE_OFF_CPU;
	cleanup(scan_free) struct scan scan;
	scan_init(&scan, profile, &archive->wait_specs.entries[0], 0, archive->load);
	scan.batch.populator = populator;
	scan.assign_wait_id = append_run;
	scan.context = waits;
	int ret = scan_segment(&scan, segment, archive->err);
	return ret < 0 ? ret : symbolization_batch_resolve(&scan.batch, archive->err);
}

int archive_select_waits(struct archive_context *archive, struct populator *populator,
			 struct segment *segment, struct selected_waits *waits)
{
	if (!segment->waits_length)
		return 0;
	cleanup(profile_destroy_p) struct profile *profile = profile_create(1);
	if (!profile)
		return error_no_memory(archive->err);
	int ret = scan_runs(archive, populator, segment, profile, waits);
	if (ret < 0)
		return ret;
	autofree bool *is_selected = calloc(waits->runs.count + 1, sizeof(*is_selected));
	if (!is_selected)
		return error_no_memory(archive->err);
	array_for_each(sample, &profile->samples) {
		is_selected[sample->time] = true;
		uint32_t node = profile_get_self_node(sample);
		if (!archived_builds_add_function(
			    &archive->builds, profile_get_node_location(profile, node)->function))
			return error_no_memory(archive->err);
	}
	size_t retained_count = 0;
	for (size_t i = 0; i < waits->runs.count; i++) {
		const struct wait_run *run = &waits->runs.items[i];
		if (is_selected[i])
			waits->runs.items[retained_count++] = *run;
		else if (run->weights.microseconds)
			waits->is_partial = true;
	}
	waits->runs.count = retained_count;
	return 0;
}
