/* The JSON format: one object with the report header's metadata, then one record per line. */
#include "libpp/formats/json.h"

#include "libpp/formats/quote.h"
#include "libpp/model/cost.h"
#include "libpp/query/diagnose.h"

const struct record_syntax json_record_syntax = {
	.prefix = "\n{",
	.suffix = "}",
	.separator = ",",
	.null = "null",
	.add_text = quote_append_c_string,
};

/*
 * The version increases when a field is removed or changes its meaning, but not when one is added.
 * In version 2, `change` and `noise` compare costs. Documents in which they do not are version 1.
 */
static unsigned int get_version(const struct profile *profile)
{
	return profile && profile->source_count == 2 && !profile->compares_shares ? 2 : 1;
}

void json_add_string_array(struct record_writer *records, const char *name,
			   const char *const *texts, size_t text_count)
{
	records_begin_field(records, name);
	buffer_add_u8(&records->out, '[');
	for (size_t i = 0; i < text_count; i++) {
		quote_append_raw(&records->out, i ? "," : "");
		quote_append_c_string(&records->out, texts[i]);
	}
	buffer_add_u8(&records->out, ']');
}

void json_begin_object(struct record_writer *records, const char *separator)
{
	quote_append_raw(&records->out, separator);
	buffer_add_u8(&records->out, '{');
	records->field_count = 0;
}

static void add_wait_totals(struct record_writer *records, const struct profile_source *source)
{
	records_add_seconds(records, "seconds", source->total);
	records_add_seconds(records, "idle_seconds", source->idle_microseconds);
	records_add_seconds(records, "truncated_seconds", source->truncated_count);
	records->scratch.size = 0;
	diagnose_append_no_waits_reasons(source, &records->scratch);
	records_add_text(records, "incomplete", buffer_get_text(&records->scratch));
}

static void add_memory_totals(struct record_writer *records, const struct profile_source *source)
{
	const struct memory_totals *totals = &source->memory;
	records_add_number(records, "bytes", source->total);
	records_add_number(records, "truncated_bytes", source->truncated_count);
	records_add_number(records, "exited_bytes", totals->exited_bytes);
	records_add_number(records, "omitted_bytes", totals->omitted_bytes);
	records_add_number(records, "older_bytes", totals->older_bytes);
	records_add_number(records, "unattributed_bytes", totals->unattributed_bytes);
	records_add_number(records, "usage_bytes", memory_sizes_get_usage(&totals->usage.sizes));
	records_add_signed_number(records, "growth_bytes",
				  usage_summary_get_growth(&totals->usage));
	records_add_number(records, "peak_bytes", totals->usage.peak_bytes);
	records_add_text(records, "incomplete", totals->no_stacks_reason);
}

static void add_oom_kills(struct record_writer *records, const struct profile_source *source)
{
	records_begin_field(records, "oom_kills");
	buffer_add_u8(&records->out, '[');
	array_for_each(kill, &source->oom_kills) {
		json_begin_object(records, kill == source->oom_kills.items ? "" : ",");
		records_add_oom_kill(records, kill);
		buffer_add_u8(&records->out, '}');
	}
	buffer_add_u8(&records->out, ']');
}

static void add_source(struct record_writer *records, const char *name,
		       const struct profile *profile, uint32_t diff_index)
{
	const struct profile_source *source = &profile->sources[diff_index];
	const struct profile_span *spans = source->spans.items;

	records_begin_field(records, name);
	json_begin_object(records, "");
	records_add_number(records, "samples", profile_count_samples(profile, diff_index));
	bool is_memory = profile->measure == MEASURE_MEMORY;
	if (measure_has_waits(profile->measure))
		add_wait_totals(records, source);
	else if (is_memory)
		add_memory_totals(records, source);
	else
		records_add_number(records, "truncated", source->truncated_count);
	records_add_number(records, "lost", source->losses[LOSS_OVERRUN]);
	records_add_number(records, "throttled", source->losses[LOSS_THROTTLED]);
	records_add_number(records, "dropped", source->losses[LOSS_DROPPED]);
	records_add_number(records, "damaged_blocks", source->damaged_count);
	json_add_string_array(records, "damage", source->damage_messages.items,
			      source->damage_messages.count);
	if (spans) {
		records_add_time(records, "start", spans->start_ms / 1000);
		records_add_time(records, "end",
				 howmany(spans[source->spans.count - 1].end_ms, 1000));
	} else {
		records_add_null(records, "start");
		records_add_null(records, "end");
	}
	records_add_double(records, "recorded_seconds",
			   profile_get_recorded_seconds(profile, diff_index));
	if (profile->measure == MEASURE_CPU)
		records_add_double(records, "busy_seconds",
				   profile_get_busy_seconds(profile, diff_index));
	if (!is_memory)
		records_add_double(records, "total_busy_seconds", source->total_busy_seconds);
	records_add_number(records, "rounded_seconds", source->rounded_to_seconds);
	records_add_text(records, "selection", source->selection);
	json_add_string_array(records, "stores", source->stores.items, source->stores.count);
	json_add_string_array(records, "sessions", source->sessions.items, source->sessions.count);
	records_add_text(records, "host", source->host);
	records_add_text(records, "cpu_model", source->cpu_model);
	records_add_number(records, "cpus", source->cpu_count);
	if (source->has_memory || source->oom_kills.count)
		add_oom_kills(records, source);
	buffer_add_u8(&records->out, '}');
}

static void add_events(struct record_writer *records, const struct profile *profile)
{
	records_begin_field(records, "events");
	buffer_add_u8(&records->out, '[');
	const char *separator = "";
	array_for_each(item, &profile->events) {
		const struct profile_event *event = *item;
		if (!profile_has_event(profile, event))
			continue;
		json_begin_object(records, separator);
		records_add_text(records, "name", event->info.name);
		records_add_number(records, "unit_mask", event->info.unit_mask);
		records_add_number(records, "period", event->info.period);
		records_add_number(records, "nanoseconds", event->info.period_ns);
		records_add_bool(records, "weighted", event->is_weighted);
		buffer_add_u8(&records->out, '}');
		separator = ",";
	}
	buffer_add_u8(&records->out, ']');
}

static void add_header(struct record_writer *records)
{
	static const char *const views[] = {
		[VIEW_IMAGES] = "summary",    [VIEW_SYMBOLS] = "symbols",
		[VIEW_GROUPS] = "by",	      [VIEW_CALLGRAPH] = "callgraph",
		[VIEW_TREE] = "tree",	      [VIEW_TIMELINE] = "timeline",
		[VIEW_SESSIONS] = "sessions",
	};
	const struct report_options *options = records->report->options;
	const struct profile *profile = records->report->profile;
	records_add_number(records, "version", get_version(profile));
	records_add_text(records, "view", options->details ? "details" : views[options->view]);
	if (profile && profile->measure != MEASURE_CPU)
		records_add_text(records, "measure", measure_get_name(profile->measure));
	if (profile && profile->measure == MEASURE_MEMORY)
		records_add_text(records, "metric",
				 options->shows_usage
					 ? "usage"
					 : memory_metric_get_name(profile->memory_metric));
	if (!profile || options->no_header)
		return;
	records_add_double(records, "threshold", options->threshold);
	if (options->view == VIEW_TIMELINE)
		records_add_number(records, "step_seconds", profile->bucket_seconds);
	add_events(records, profile);
	add_source(records, "profile", profile, profile->source_count - 1);
	if (profile->source_count == 2)
		add_source(records, "before", profile, 0);
	json_add_string_array(records, "notes", profile->diagnostics.items,
			      profile->diagnostics.count);
}

static int write_json(const struct report *report, FILE *file, struct error *err)
{
	cleanup(records_free) struct record_writer records = { report, &json_record_syntax,
							       .file = file, .err = err };
	json_begin_object(&records, "");
	add_header(&records);
	records_begin_field(&records, "rows");
	buffer_add_u8(&records.out, '[');
	int ret = records_add_view(&records);
	if (ret < 0)
		return ret;
	quote_append_raw(&records.out, "\n]}\n");
	return report_flush_buffer(&records.out, file, true, err);
}

const struct format format_json = {
	.name = "json",
	.flags = FORMAT_HAS_HEADER | FORMAT_DIFFERENCES,
	.views = ~0U,
	.check = records_check_options,
	.write = write_json,
};
