#include "libpp/explain/json.h"

#include "libpp/formats/json.h"
#include "libpp/formats/quote.h"

#define JSON_VERSION 1

static void add_optional_number(struct record_writer *records, const char *name, uint64_t number)
{
	if (number)
		records_add_number(records, name, number);
	else
		records_add_null(records, name);
}

static void add_range(struct record_writer *records, const char *start_name, const char *end_name,
		      struct time_range range)
{
	if (range.start == range.end) {
		records_add_null(records, start_name);
		records_add_null(records, end_name);
		return;
	}
	records_add_time(records, start_name, range.start);
	records_add_time(records, end_name, range.end);
}

/* Add the fields @names: the function, the file and the line of @frame, which may be NULL. */
static void add_frame_fields(struct record_writer *records, const struct call_path_frame *frame,
			     const char *const names[static 3])
{
	records_add_text(records, names[0], frame ? frame->function : NULL);
	records_add_text(records, names[1], frame ? frame->file : NULL);
	add_optional_number(records, names[2], frame ? frame->line : 0);
}

static const char *const frame_names[] = { "symbol", "file", "line" };

static void add_frames(struct record_writer *records, const char *name,
		       const struct call_path *path)
{
	records_begin_field(records, name);
	buffer_add_u8(&records->out, '[');
	array_for_each(frame, &path->frames) {
		json_begin_object(records, frame == path->frames.items ? "" : ",");
		add_frame_fields(records, frame, frame_names);
		records_add_text(records, "image", frame->image);
		buffer_add_u8(&records->out, '}');
	}
	buffer_add_u8(&records->out, ']');
}

static void add_amount(struct record_writer *records, const struct finding *finding,
		       const char *name, bool is_known, double amount)
{
	if (!is_known)
		records_add_null(records, name);
	else if (finding->unit == FINDING_UNIT_BYTES)
		records_add_number(records, name, amount);
	else
		records_add_double(records, name, amount);
}

static void add_code(struct record_writer *records, const struct finding *finding)
{
	static const char *const holder_names[] = { "holder_symbol", "holder_file", "holder_line" };
	const struct call_path *path = &finding->path;
	add_frame_fields(records, call_path_get_function(path), frame_names);
	if (path->frames.count)
		records_add_double(records, "symbol_percent", 100 * path->share);
	else
		records_add_null(records, "symbol_percent");
	add_amount(records, finding, "symbol_before", path->frames.count, path->before);
	add_amount(records, finding, "symbol_during", path->frames.count, path->during);
	add_frames(records, "path", path);
	records_add_text(records, "holder_service", finding->holder_service);
	add_frame_fields(records, call_path_get_function(&finding->holder_path), holder_names);
	add_frames(records, "holder_path", &finding->holder_path);
}

static int add_finding(struct record_writer *records, const struct finding *finding, size_t rank)
{
	static const char *const unit_names[] = { [FINDING_UNIT_CPUS] = "cpus",
						  [FINDING_UNIT_THREADS] = "threads",
						  [FINDING_UNIT_BYTES] = "bytes" };
	records_begin_record(records);
	records_add_number(records, "rank", rank);
	records_add_text(records, "kind", finding_get_kind_name(finding->kind));
	records_add_text(records, "service", finding->service);
	records_add_text(records, "summary", finding->summary);
	add_range(records, "start", "end", finding->range);
	records_add_number(records, "step_seconds", finding->resolution_seconds);
	records_add_bool(records, "has_onset", finding->has_onset);
	records_add_bool(records, "has_ended", finding->has_ended);
	add_optional_number(records, "recurrence_days", finding->recurrence_days);
	add_range(records, "baseline_start", "baseline_end", finding->baseline);
	records_add_text(records, "unit", unit_names[finding->unit]);
	records_add_text(
		records, "state",
		finding->unit == FINDING_UNIT_BYTES ? NULL : thread_state_get_name(finding->state));
	add_amount(records, finding, "before", finding->kind != FINDING_OOM_KILL, finding->before);
	add_amount(records, finding, "during", true, finding->during);
	add_code(records, finding);
	records_add_text(records, "process", finding->process);
	add_optional_number(records, "pid", finding->pid);
	records_add_text(records, "parent", finding->parent_process);
	add_optional_number(records, "cause", finding->cause_number);
	records_add_text(records, "command", finding->command);
	return records_end_record(records);
}

int explanation_write_json(const struct explanation *explanation, FILE *file, struct error *err)
{
	cleanup(records_free) struct record_writer records = { .syntax = &json_record_syntax,
							       .file = file,
							       .err = err };
	json_begin_object(&records, "");
	records_add_number(&records, "version", JSON_VERSION);
	records_add_text(&records, "view", "explain");
	add_range(&records, "start", "end", explanation->range);
	add_range(&records, "baseline_start", "baseline_end", explanation->baseline);
	records_add_number(&records, "step_seconds", explanation->resolution_seconds);
	records_add_bool(&records, "is_scan", explanation->is_scan);
	records_add_bool(&records, "has_enough_history", explanation->has_enough_history);
	records_add_bool(&records, "has_waits", explanation->has_waits);
	records_add_bool(&records, "has_memory", explanation->has_memory);
	json_add_string_array(&records, "notes", explanation->notes.items,
			      explanation->notes.count);
	records_begin_field(&records, "rows");
	buffer_add_u8(&records.out, '[');
	for (size_t i = 0; i < explanation->findings.count; i++) {
		int ret = add_finding(&records, &explanation->findings.items[i], i + 1);
		if (ret < 0)
			return ret;
	}
	quote_append_raw(&records.out, "\n]}\n");
	return report_flush_buffer(&records.out, file, true, err);
}
