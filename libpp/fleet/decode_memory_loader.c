/* Passes the decoded memory data of a fleet to a memory loader. */
#include "libpp/fleet/decode_memory.h"
#include "libpp/fleet/decode_stacks.h"
#include "libpp/query/select.h"
#include "libutil/error.h"

struct memory_importer {
	struct reply_decoder *decode;
	const struct spec *spec;
	uint32_t diff_index;
	struct memory_loader *loader; /* NULL if only the OOM kills are added */
	struct decoded_stacks stacks;
	ARRAY(struct process_usage) records;
	/* The class of the profile's metric, and the additional one of NEED_ALLOCATIONS or -1. */
	long class, allocated_class;
};

static void free_importer(struct memory_importer *importer)
{
	memory_loader_destroy(importer->loader);
	decode_free_stacks(&importer->stacks);
	array_free(&importer->records);
}

/* Return the index of @process in the loader's history, or -ENOMEM. */
static long add_process(struct memory_importer *importer, const struct decode_segment *segment,
			const struct decode_process *process)
{
	const struct memory_process prototype = { .executable = process->executable,
						  .script = process->script,
						  .tgid = process->tgid,
						  .scope = segment->scope,
						  .start_ms = process->start_ms,
						  .boot_ms = segment->boot_ms };
	return memory_history_add_process(&importer->loader->history, &prototype);
}

static bool is_process_selected(const struct spec *spec, const struct decode_process *process)
{
	return process->task != PROFILE_ALL &&
	       select_accepts_executable(spec, select_get_image_tags(spec, process->executable));
}

/* The following functions return 0 or -ENOMEM. */

static int add_oom_kills(struct memory_importer *importer, const struct decode_segment *segment)
{
	array_for_each(item, &segment->oom_kills) {
		if (!is_process_selected(importer->spec, &item->process))
			continue;
		struct profile_oom_kill kill = item->kill;
		kill.host = segment->host;
		if (profile_add_oom_kill(importer->decode->profile, importer->diff_index, &kill) <
		    0)
			return -ENOMEM;
		if (!importer->loader)
			continue;
		long process = add_process(importer, segment, &item->process);
		if (process < 0)
			return process;
		memory_history_set_killed(&importer->loader->history, process);
	}
	return 0;
}

static int add_record(struct memory_importer *importer, const struct decode_segment *segment,
		      const struct decode_usage *usage)
{
	long process = add_process(importer, segment, &usage->process);
	uint32_t task = is_process_selected(importer->spec, &usage->process) ? usage->process.task
									     : PROFILE_ALL;
	const struct process_usage record = { usage->second, usage->sizes, process, task };
	return process >= 0 && array_push(&importer->records, record) ? 0 : -ENOMEM;
}

static int add_usage(struct memory_importer *importer, const struct decode_segment *segment)
{
	importer->records.count = 0;
	array_for_each(usage, &segment->usage)
		if (add_record(importer, segment, usage) < 0)
			return -ENOMEM;
	/*
	 * The server omits the processes that are not selected. This record stands for them,
	 * because a segment without records would not end the processes that are absent from it.
	 */
	const struct decode_usage placeholder = {
		{ .task = PROFILE_ALL, .executable = "", .script = "" }, .second = segment->since
	};
	if (segment->has_usage && !importer->records.count &&
	    add_record(importer, segment, &placeholder) < 0)
		return -ENOMEM;

	int64_t start_ms = decode_get_segment_start_ms(segment);
	const struct memory_segment added = {
		.start_ms = start_ms,
		.end_second = segment->end_ms / 1000,
		.tracking_since_ms = segment->tracking_since_ms,
		.resolution_seconds = roundup(segment->resolution_seconds, SCHEMA_MINUTE_SECONDS),
		.since = MAX(segment->since,
			     times_round_down(start_ms / 1000, segment->resolution_seconds)),
		/* The last row can have a record of the second at which it ends. */
		.until = segment->until + (segment->until < importer->spec->until),
		.records = importer->records.items,
		.record_count = importer->records.count,
	};
	return memory_history_add_segment(&importer->loader->history, &added);
}

static int add_bytes(struct memory_importer *importer, const struct decode_segment *segment,
		     const struct decode_bytes *item)
{
	struct memory_loader *loader = importer->loader;
	bool has_releases = !item->acquired_second ||
			    memory_history_is_loaded(&loader->history, item->acquired_second);
	if (!has_releases && !item->bytes[0])
		return 0;
	long process = add_process(importer, segment, &item->process);
	long stack = decode_get_stack_node(&importer->stacks, item->stack_id);
	if (process < 0 || stack < 0)
		return -ENOMEM;

	struct memory_row row = {
		.bytes = item->bytes[0] - (has_releases ? item->bytes[1] : 0),
		.sample_count =
			item->sample_counts[0] - (has_releases ? item->sample_counts[1] : 0),
		.process = process,
		.task = item->process.task,
		.stack = stack,
		.class = importer->class,
		.is_truncated = item->is_truncated,
	};
	memory_history_assign_row(&loader->history, &row,
				  item->acquired_second ?: item->last_second, item->last_second);
	if (importer->decode->options->needs & NEED_TIMES)
		row.time =
			profile_get_bucket_start(importer->decode->profile, item->acquired_second);
	int ret = memory_rows_add(&loader->rows, &row);
	if (ret < 0 || importer->allocated_class < 0)
		return ret;
	row.bytes = item->bytes[0];
	row.sample_count = item->sample_counts[0];
	row.class = importer->allocated_class;
	return memory_rows_add(&loader->rows, &row);
}

static int add_segment(struct memory_importer *importer, const struct decode_segment *segment)
{
	struct profile *profile = importer->decode->profile;
	profile->sources[importer->diff_index].has_memory |= segment->has_memory;
	if (!importer->loader)
		return add_oom_kills(importer, segment);
	if (segment->starts_recording)
		memory_history_begin_recording(&importer->loader->history);
	bool has_event =
		segment->roles & 1U << memory_metric_get_acquired_role(profile->memory_metric);
	if (memory_loader_note_event(importer->loader, has_event, segment->no_memory_reason) < 0 ||
	    add_oom_kills(importer, segment) < 0 || add_usage(importer, segment) < 0)
		return -ENOMEM;
	array_for_each(item, &segment->bytes)
		if (add_bytes(importer, segment, item) < 0)
			return -ENOMEM;
	return 0;
}

/* Returns 0 or -errno. */
static int create_loader(struct memory_importer *importer, const struct buffer *stacks_reply,
			 struct error *err)
{
	struct reply_decoder *decode = importer->decode;
	struct profile *profile = decode->profile;
	importer->loader = memory_loader_create(profile, importer->spec, importer->diff_index,
						decode->options);
	struct memory_events events;
	if (!importer->loader || memory_loader_add_events(importer->loader, &events) < 0)
		return error_no_memory(err);
	importer->class = decode_add_class(decode, events.primary, err);
	if (importer->class < 0)
		return importer->class;
	if (events.allocated) {
		importer->allocated_class = decode_add_class(decode, events.allocated, err);
		if (importer->allocated_class < 0)
			return importer->allocated_class;
	}
	return decode_load_stacks(decode, &importer->loader->stacks, stacks_reply,
				  &importer->stacks, err);
}

int decode_add_memory(struct reply_decoder *decode, const struct decoded_memory *memory,
		      const struct buffer *stacks_reply, const struct spec *spec,
		      uint32_t diff_index, struct error *err)
{
	cleanup(free_importer) struct memory_importer importer = { decode, spec, diff_index,
								   .allocated_class = -1 };
	int ret = decode->profile->measure == MEASURE_MEMORY
			  ? create_loader(&importer, stacks_reply, err)
			  : 0;
	if (ret < 0)
		return ret;
	array_for_each(segment, &memory->segments)
		if (add_segment(&importer, segment) < 0)
			return error_no_memory(err);
	if (!importer.loader)
		return 0;
	if (memory_loader_finish(importer.loader) < 0)
		return error_no_memory(err);
	/* A pid identifies no process without its host. */
	if (importer.loader->history.recording > 1)
		decode->profile->sources[diff_index].memory.largest = (struct living_process){};
	return 0;
}
