#include "libpp/query/scan.h"

#include "libpp/model/times.h"
#include "libpp/model/weights.h"
#include "libpp/query/query_context.h"
#include "libpp/query/scan_memory.h"
#include "libpp/query/scan_waits.h"
#include "libpp/query/segment_reader.h"
#include "libpp/query/select.h"
#include "libutil/error.h"

#define DIAGNOSTICS_MAX 64
/* A float represents every integer up to this value exactly. */
#define EXACT_FLOAT_MAX 0x1p23f

void scan_init(struct scan *scan, struct profile *profile, const struct spec *spec,
	       uint32_t diff_index, const struct load_options *options)
{
	unsigned int needs = options->needs;
	if (spec_has_tag(spec, TAG_SYMBOL))
		needs |= NEED_STACKS | NEED_INLINES;
	/*
	 * The state of a wait and the credited frame depend on function names. The useful line is
	 * in the credited function, and not in the library code that was inlined there.
	 */
	if (measure_credits_callers(profile->measure))
		needs |= NEED_FUNCTIONS | (needs & NEED_LINES ? NEED_INLINES : 0);
	if (needs &
	    (NEED_FUNCTION_LINES | NEED_ADDRESSES | NEED_LINES | NEED_STACKS | NEED_INLINES))
		needs |= NEED_FUNCTIONS;
	if (options->no_inline)
		needs &= ~NEED_INLINES;
	*scan = (struct scan){
		.profile = profile,
		.spec = spec,
		.options = options,
		.diff_index = diff_index,
		.batch = { .profile = profile,
			   .spec = spec,
			   .options = options,
			   .diff_index = diff_index,
			   .needs = needs },
	};
}

void scan_free(struct scan *scan)
{
	symbolization_batch_free(&scan->batch);
	map_free(&scan->remainders);
}

static int add_event(struct segment_reader *reader, uint32_t event_index)
{
	if (reader->scan->measure_event) {
		reader->events[event_index].event = reader->scan->measure_event;
		return 0;
	}
	struct event_info info = reader->segment->run.events[event_index];
	if (reader->scan->options->merge_unit_masks)
		info.unit_mask = 0;
	struct profile_event *event = profile_add_event(reader->scan->profile, &info);
	if (!event)
		return -ENOMEM;
	reader->events[event_index].event = event;
	event->is_weighted |= event_get_weight(&info) != event_get_weight(&event->info);
	if (event_get_weight(&info) >= event_get_weight(&event->info))
		return 0;
	event->info.period = info.period;
	event->info.period_ns = info.period_ns;
	reader->needs_restart = true;
	return -EAGAIN;
}

static long add_class(struct segment_reader *reader, const struct sample_row *row)
{
	unsigned int separate = reader->scan->options->separate_axes;
	uint64_t key = (uint64_t)(separate & (AXIS_TGID | AXIS_TID) ? row->task : 0) << 32 |
		       (separate & AXIS_CPU ? row->cpu : 0) << 8 | row->event;
	uint64_t cached = map_get(&reader->classes, key);
	if (cached)
		return cached - 1;

	int ret = reader->events[row->event].event ? 0 : add_event(reader, row->event);
	if (ret < 0)
		return ret;
	struct profile_class class = segment_reader_make_class(
		reader, reader->events[row->event].event, row->task, row->cpu);
	long id = profile_add_class(reader->scan->profile, &class, reader->err);
	return id < 0 || map_put(&reader->classes, key, id + 1) ? id : -ENOMEM;
}

/*
 * Set @sample->count and *@squared_weights from @row. Weighting precedes merging, so that the
 * counts are identical in every view.
 */
static int compute_row_weight(struct segment_reader *reader, const struct sample_row *row,
			      struct profile_sample *sample, float *squared_weights)
{
	const struct event_info *recorded = &reader->segment->run.events[row->event];
	uint64_t period = event_get_period(recorded), weight = event_get_weight(recorded);
	uint64_t unit = event_get_weight(&reader->events[row->event].event->info);
	sample->sample_count = reader->scan->measure_event ? row->sample_count : 0;
	if (weight == unit && row->value == row->sample_count * period) {
		*squared_weights = sample->count = row->sample_count;
		return 0;
	}
	uint64_t scaled_value = (unsigned __int128)row->value * weight / period;
	double count = (double)scaled_value / unit;
	/*
	 * A value without a sample count is assumed to be as precise as samples of nominal weight.
	 */
	*squared_weights = row->sample_count ? count * count / row->sample_count : count;
	sample->count = scaled_value;
	return weights_scale_count(&reader->scan->remainders, sample->class, 1, unit,
				   &sample->count)
		       ? 0
		       : -ENOMEM;
}

static int push_row(struct symbolization_batch *batch, const struct profile_sample *sample,
		    uint32_t leaf, float squared_weights)
{
	/* In a flat report, most rows can be merged into the previous row with the same leaf. */
	uint32_t *last = &batch->unique_frames.items[leaf].last_row;
	struct batch_row *previous = *last ? &batch->rows.items[*last - 1] : NULL;
	if (*last && previous->sample.node == sample->node &&
	    previous->sample.task == sample->task && previous->sample.class == sample->class &&
	    previous->sample.time == sample->time &&
	    previous->sample.is_truncated == sample->is_truncated &&
	    previous->squared_weights < EXACT_FLOAT_MAX) {
		previous->sample.count += sample->count;
		previous->sample.sample_count += sample->sample_count;
		previous->squared_weights += squared_weights;
		return 0;
	}
	if (!array_push(&batch->rows, (struct batch_row){ *sample, leaf, squared_weights }))
		return -ENOMEM;
	*last = batch->rows.count;
	return 0;
}

static bool is_image_selected(const struct segment_reader *reader, uint32_t application,
			      uint32_t image)
{
	return select_accepts_images(reader->scan->spec, reader->images[application].tags,
				     reader->images[image].tags) &&
	       (!reader->scan->options->exclude_dependent ||
		select_is_same_file(&reader->segment->images.items[application].info,
				    &reader->segment->images.items[image].info));
}

/* Add @row to the batch if it is selected. @row is @stored with its leaf possibly reattributed. */
static int add_row(struct segment_reader *reader, const struct sample_row *row,
		   const struct sample_row *stored)
{
	struct scan *scan = reader->scan;
	uint32_t application = reader->segment->tasks.items[row->task].executable_image;
	if (!row->value ||
	    !is_image_selected(reader, application, frame_get_image(row->leaf_frame)))
		return 0;

	long class = add_class(reader, row);
	if (class < 0)
		return class;
	long task_id = segment_reader_add_task(reader, row->task),
	     leaf = segment_reader_add_frame(reader, row->leaf_frame);
	long callers =
		reader->needs_stacks ? segment_reader_add_stack(reader, row->caller_node) : 0;
	if (task_id < 0 || leaf < 0 || callers < 0)
		return -ENOMEM;

	struct profile_sample sample = {
		.node = callers,
		.task = task_id,
		.class = class,
		.diff_index = scan->diff_index,
		.is_truncated = row->is_truncated,
	};
	if (scan->batch.needs & NEED_TIMES)
		sample.time = profile_get_bucket_start(scan->profile, row->second);
	else if (scan->options->separates_segments)
		sample.time = reader->segment->info.id;
	if (scan->assign_row_id && (sample.time = scan->assign_row_id(stored, scan->context)) < 0)
		return sample.time;
	float squared_weights;
	int ret = compute_row_weight(reader, row, &sample, &squared_weights);
	/* Retain a row whose count rounds to 0 if ->assign_row_id needs to see it as selected. */
	if (ret < 0 || (!sample.count && !scan->assign_row_id))
		return ret;
	return push_row(&scan->batch, &sample, leaf, squared_weights);
}

static int handle_rows(const struct sample_row *rows, size_t row_count, void *context)
{
	struct segment_reader *reader = context;
	const struct spec *spec = reader->scan->spec;
	if (query_context_check_cancelled(reader->scan->options->query_context, reader->err) < 0)
		return -ECANCELED;
	bool has_cpu_filter = spec_has_tag(spec, TAG_CPU);
	for (const struct sample_row *row = rows; row < rows + row_count; row++) {
		struct event_state *event = &reader->events[row->event];
		event->value += row->value;
		if (!event->is_selected || !reader->tasks[row->task].is_selected ||
		    (has_cpu_filter && !select_accepts_cpu(spec, row->cpu)))
			continue;

		int ret;
		if (reader->hides_internal_frames && (row->leaf_frame & FRAME_INTERPRETER_INTERNAL))
			ret = array_push(&reader->internal_rows, *row) ? 0 : -ENOMEM;
		else
			ret = add_row(reader, row, row);
		if (ret < 0)
			return ret;
	}
	return 0;
}

/* Attribute each sample in interpreter-internal code to the interpreted function being executed. */
static int add_interpreter_internal_rows(struct segment_reader *reader)
{
	const struct stack_node *nodes = reader->segment->nodes;
	array_for_each(row, &reader->internal_rows) {
		const struct sample_row stored = *row;
		uint32_t node = row->caller_node;
		while (node && (nodes[node].frame & FRAME_INTERPRETER_INTERNAL))
			node = nodes[node].parent;
		if (node && nodes[node].frame) {
			row->leaf_frame = nodes[node].frame;
			row->caller_node = nodes[node].parent;
		}
		int ret = add_row(reader, row, &stored);
		if (ret < 0)
			return ret;
	}
	return 0;
}

static bool may_select_image(const struct segment_reader *reader, uint32_t image)
{
	const struct segment *segment = reader->segment;
	bool may_reattribute = reader->hides_internal_frames &&
			       !image_is_kernel(segment->images.items[image].info.kind);
	for (size_t i = 0; i < segment->tasks.count; i++)
		if (reader->tasks[i].is_selected &&
		    (may_reattribute ||
		     is_image_selected(reader, segment->tasks.items[i].executable_image, image)))
			return true;
	return false;
}

/*
 * Return 1 if the segment's precomputed totals are sufficient for the report, 0 if not, or -errno.
 */
static int can_use_totals(const struct segment_reader *reader)
{
	const struct scan *scan = reader->scan;
	unsigned int needs = scan->batch.needs;
	if (!reader->selects_samples && !scan->assign_row_id)
		return segment_has_totals(reader->segment, reader->since, reader->until,
					  reader->err);
	if (scan->assign_row_id || scan->options->separate_axes ||
	    (needs & (NEED_TGID | NEED_TID | NEED_CMDLINE)) || spec_has_tag(scan->spec, TAG_CPU) ||
	    spec_has_tag(scan->spec, TAG_TGID) || spec_has_tag(scan->spec, TAG_TID))
		return 0;
	int64_t since = reader->since, until = reader->until;
	if (needs & NEED_TIMES) {
		int64_t bucket_start = profile_get_bucket_start(
			scan->profile, reader->segment->info.start_ms / 1000);
		since = MAX(since, bucket_start);
		until = MIN(until, bucket_start + scan->profile->bucket_seconds);
	}
	return segment_has_totals(reader->segment, since, until, reader->err);
}

static int read_image(struct segment_reader *reader, uint32_t image, bool use_totals)
{
	if (use_totals)
		return segment_read_totals(reader->segment, image, handle_rows, reader,
					   reader->err);
	return segment_read_samples(reader->segment, image, reader->since, reader->until,
				    handle_rows, reader, reader->err);
}

static int read_rows(struct segment_reader *reader)
{
	struct segment *segment = reader->segment;
	int use_totals = can_use_totals(reader);
	if (use_totals < 0)
		return use_totals;
	/*
	 * The header needs the sum of all samples. The manifest provides it if the time range
	 * covers the entire segment.
	 */
	bool sum_is_known = run_has_single_cpu_event(&segment->run) &&
			    reader->since <= segment->info.start_ms / 1000 &&
			    reader->until > segment->info.end_ms / 1000;
	for (uint32_t image = 0; image < segment->images.count; image++) {
		uint64_t value = segment->images.items[image].value;
		if (!value && !segment->images.items[image].sample_count)
			continue;
		bool is_candidate = reader->selects_samples && may_select_image(reader, image);
		if (!is_candidate && sum_is_known) {
			reader->events[0].value += value;
			continue;
		}
		int ret = is_candidate && reader->needs_stacks ? segment_reader_read_stacks(reader)
							       : 0;
		if (ret < 0)
			return ret;
		ret = read_image(reader, image, use_totals);
		if (ret < 0)
			return ret;
	}
	if (!reader->internal_rows.count)
		return 0;
	int ret = segment_reader_read_stacks(reader);
	return ret < 0 ? ret : add_interpreter_internal_rows(reader);
}

static void add_recorded_totals(const struct segment_reader *reader, struct profile_source *source)
{
	const struct run_info *run = &reader->segment->run;
	for (uint32_t i = 0; i < run->event_count; i++) {
		const struct event_info *event = &run->events[i];
		uint64_t value = reader->events[i].value;
		if (event_is_on_cpu(event))
			source->recorded_count += event_count_periods(event, value);
		if (reader->events[i].measures_cpu_time)
			source->total_busy_seconds +=
				(double)value / event_get_period(event) * event->period_ns / 1e9;
	}
}

/* Add the segment's time span, losses, diagnostics and run properties to the profile. */
static int add_segment_metadata(const struct segment_reader *reader)
{
	struct scan *scan = reader->scan;
	const struct segment *segment = reader->segment;
	struct profile *profile = scan->profile;
	struct profile_source *source = &profile->sources[scan->diff_index];
	int64_t start = segment->info.start_ms, end = segment->info.end_ms;
	bool clips_start = reader->since > start / 1000, clips_end = reader->until <= end / 1000;
	if ((reader->since != scan->spec->since && scan->spec->since > start / 1000) ||
	    (reader->until != scan->spec->until && scan->spec->until <= end / 1000))
		source->rounded_to_seconds =
			MAX(source->rounded_to_seconds, segment->info.bucket_seconds);
	start = clips_start ? reader->since * 1000 : start;
	end = MAX(start, clips_end ? reader->until * 1000 : end);

	scan->has_partial_scope |= segment->run.scope != SCOPE_MACHINE;
	source->cpu_capacity_seconds += (end - start) / 1e3 * segment->run.cpu_count;
	if (scan->has_partial_scope)
		source->cpu_capacity_seconds = 0;
	add_recorded_totals(reader, source);
	source->damaged_count += segment->damaged_block_count;
	array_for_each(loss, &segment->losses)
		if (loss->second >= reader->since && loss->second < reader->until)
			source->losses[loss->kind] += loss->count;
	array_for_each(diagnostic, &segment->diagnostics)
		if (profile->diagnostics.count < DIAGNOSTICS_MAX &&
		    profile_add_text(profile, &profile->diagnostics, *diagnostic) < 0)
			return -ENOMEM;
	if ((scan->batch.needs & NEED_STACKS) && !segment->run.has_callgraph &&
	    profile_add_text(profile, &profile->diagnostics,
			     "recorded without stacks (--no-callgraph), so callers are missing") <
		    0)
		return -ENOMEM;

	if (scan_waits_add_metadata(reader) < 0)
		return -ENOMEM;

	source->scope = segment->run.scope;
	source->has_partial_runs |= segment->run.scope != SCOPE_COMMAND || clips_start || clips_end;
	source->mhz = segment->run.mhz;
	source->cpu_count = segment->run.cpu_count;
	source->cpu_model = pool_intern_string(&profile->strings, segment->run.cpu_model);
	source->host = pool_intern_string(&profile->strings, segment->run.host);
	source->target = pool_intern_string(&profile->strings, segment->run.target);
	return profile_add_span(source, start, end);
}

int scan_segment(struct scan *scan, struct segment *segment, struct error *err)
{
	if (query_context_check_cancelled(scan->options->query_context, err) < 0)
		return -ECANCELED;
	if (spec_has_tag(scan->spec, TAG_HOST) &&
	    !select_matches_text(scan->spec, TAG_HOST, segment->run.host))
		return 0;
	if (measure_has_waits(scan->profile->measure) &&
	    !(scan->measure_event = profile_add_measure_event(scan->profile)))
		return error_no_memory(err);
	cleanup(segment_reader_free) struct segment_reader reader = { .scan = scan,
								      .segment = segment,
								      .err = err };
	int ret = segment_reader_init(&reader);
	if (ret == 0 && !scan->batch.memory_loader)
		ret = read_rows(&reader);
	if (ret == 0 && reader.selects_waits)
		ret = scan_waits_read(&reader);
	if (ret == 0)
		ret = scan_memory_read(&reader);
	if (ret == 0)
		ret = add_segment_metadata(&reader);
	if (reader.needs_restart)
		return SCAN_RESTART;
	if (ret < 0)
		return ret == -ENOMEM ? error_no_memory(err) : ret;
	/*
	 * If the segment was deleted meanwhile, its symbols may have been removed before being
	 * read.
	 */
	ret = segment_check_present(segment, err);
	if (ret < 0)
		return ret;

	return symbolization_batch_is_full(&scan->batch)
		       ? symbolization_batch_resolve(&scan->batch, err)
		       : 0;
}
