#include "libpp/explain/text.h"

#include <time.h>

#include "libpp/explain/query.h"
#include "libpp/formats/cells.h"
#include "libutil/escape.h"
#include "libutil/units.h"

#define LABEL_WIDTH 10
#define INDENT_WIDTH 3
/* The callers and the callees that are shown around the function that names a path. */
#define CALLER_COUNT_MAX 3
#define CALLEE_COUNT_MAX 2
#define FUNCTION_WIDTH_MAX 64

static void append_time(struct buffer *out, int64_t time, const char *format)
{
	char text[TIME_TEXT_SIZE] = "";
	struct tm fields;
	if (localtime_r(&(time_t){ time }, &fields))
		strftime(text, sizeof(text), format, &fields);
	buffer_printf(out, "%s", text);
}

static bool is_same_day(int64_t a, int64_t b)
{
	return times_round_down(a + times_get_utc_offset(a), 86400) ==
	       times_round_down(b + times_get_utc_offset(b), 86400);
}

/* Append @range, with the date of each time that is not on the day of @reference. */
static void append_range(struct buffer *out, struct time_range range, int64_t reference)
{
	append_time(out, range.start,
		    reference && is_same_day(range.start, reference) ? "%T" : "%F %T");
	buffer_printf(out, " to ");
	append_time(out, range.end, is_same_day(range.start, range.end) ? "%T" : "%F %T");
}

static void append_duration(struct buffer *out, const char *prefix, double seconds)
{
	char text[TIME_TEXT_SIZE];
	buffer_printf(out, "%s%s", prefix, time_format_duration(seconds, text));
}

static void append_amounts(struct buffer *out, enum finding_unit unit, double before, double during)
{
	char before_text[16], during_text[16];
	if (unit == FINDING_UNIT_BYTES)
		buffer_printf(out, "%s -> %s", units_format_size(before, before_text),
			      units_format_size(during, during_text));
	else
		buffer_printf(out, "%.2f -> %.2f %s", before, during,
			      unit == FINDING_UNIT_CPUS ? "CPUs" : "s of waiting per second");
}

void finding_append_amounts(const struct finding *finding, struct buffer *out)
{
	char size[16];
	if (finding->kind == FINDING_OOM_KILL)
		buffer_printf(out, "%s in the victim", units_format_size(finding->during, size));
	else
		append_amounts(out, finding->unit, finding->before, finding->during);
}

static void append_title(struct buffer *out, const struct finding *finding)
{
	escape_text(out, finding->service);
	buffer_printf(out, ": ");
	escape_text(out, finding->summary);
}

void finding_append_headline(const struct finding *finding, struct buffer *out)
{
	append_title(out, finding);
	buffer_printf(out, ", ");
	finding_append_amounts(finding, out);
	if (finding->path.frames.count) {
		buffer_printf(out, ", in ");
		escape_text(out, call_path_get_function(&finding->path)->function);
	}
}

static void begin_line(struct buffer *out, const char *label)
{
	cells_add_spaces(out, INDENT_WIDTH);
	cells_add_text(out, label, LABEL_WIDTH);
}

static void append_frame(struct buffer *out, const struct call_path_frame *frame,
			 const char *marker, int width, const struct report_options *options)
{
	cells_add_spaces(out, INDENT_WIDTH + LABEL_WIDTH);
	buffer_printf(out, "%s", marker);
	cells_add_shortened_text(out, frame->function, width);
	buffer_add_u8(out, ' ');
	escape_text(out,
		    *frame->file ? table_format_file_name(options, frame->file) : frame->image);
	if (*frame->file && frame->line)
		buffer_printf(out, ":%u", frame->line);
	cells_end_line(out);
}

/*
 * Append the function of @path with its nearest callers, its first callees and its last callee. The
 * path of a wait or a wakeup, with @is_wait, ends at the first callee.
 */
static void append_frames(struct buffer *out, const struct call_path *path, bool is_wait,
			  const struct report_options *options)
{
	const struct call_path_frame *frames = path->frames.items;
	size_t function = path->function_index, last = path->frames.count - 1;
	if (is_wait)
		last = MIN(last, function + 1);
	size_t start = function;
	for (size_t count = 0; start && count < CALLER_COUNT_MAX; count++)
		start--;
	while (start < function && frames[start].is_library)
		start++;
	size_t end = MIN(function + CALLEE_COUNT_MAX, last) + 1;
	bool has_elision = last > end;
	end += last == end;

	int width = 1;
	for (size_t i = start; i <= last; i++)
		if (i < end || i == last)
			cells_fit_text(&width, frames[i].function);
	width = MIN(width, FUNCTION_WIDTH_MAX);
	for (size_t i = start; i < end; i++)
		append_frame(out, &frames[i], i == function ? "> " : "  ", width, options);
	if (!has_elision)
		return;
	cells_add_spaces(out, INDENT_WIDTH + LABEL_WIDTH);
	buffer_printf(out, "  ...\n");
	append_frame(out, &frames[last], "  ", width, options);
}

void finding_append_times(const struct finding *finding, struct buffer *out)
{
	if (finding->kind == FINDING_OOM_KILL)
		return append_time(out, finding->range.start, "%F %T");
	append_range(out, finding->range, 0);
	append_duration(out, " (", time_range_get_seconds(finding->range));
	if (finding->resolution_seconds > 1)
		append_duration(out, ", to within ", finding->resolution_seconds);
	buffer_printf(out, ")%s%s", finding->has_onset ? "" : ", already in progress",
		      finding->has_ended ? "" : ", and had not ended");
}

void finding_append_baseline(const struct finding *finding, struct buffer *out)
{
	if (time_range_get_seconds(finding->baseline))
		append_range(out, finding->baseline, finding->range.start);
}

static void append_when(struct buffer *out, const struct finding *finding)
{
	begin_line(out, "When");
	finding_append_times(finding, out);
	buffer_add_u8(out, '\n');
	if (finding->recurrence_days) {
		begin_line(out, "Recurs");
		buffer_printf(out, "on %u days at about ", finding->recurrence_days);
		append_time(out, finding->range.start, "%H:%M\n");
	}
}

static void append_code(struct buffer *out, const struct finding *finding,
			const struct report_options *options)
{
	const struct call_path *path = &finding->path;
	begin_line(out, "Code");
	if (!path->frames.count) {
		buffer_printf(out, "no single call path is known to account for most of it\n");
		return;
	}
	if (finding->unit == FINDING_UNIT_BYTES) {
		char size[16];
		buffer_printf(out, "%.0f%% of it (%s) was first touched in\n", 100 * path->share,
			      units_format_size(path->during, size));
	} else {
		buffer_printf(out, "%.0f%% of the change (%.2f -> %.2f) is in\n", 100 * path->share,
			      path->before, path->during);
	}
	append_frames(out, path, finding->unit == FINDING_UNIT_THREADS, options);
}

static void append_holder(struct buffer *out, const struct finding *finding,
			  const struct report_options *options)
{
	bool has_path = finding->holder_path.frames.count;
	if (finding->kind == FINDING_DEADLOCK && has_path) {
		begin_line(out, "Also");
		buffer_printf(out, "another thread is blocked in\n");
	} else if (*finding->holder_service) {
		bool is_held = finding->state == STATE_LOCK || finding->state == STATE_RUNNABLE;
		begin_line(out, is_held ? "Holder" : "Waker");
		escape_text(out, finding->holder_service);
		buffer_printf(out, "%s\n", has_path ? ", which released the lock in" : "");
	}
	if (has_path)
		append_frames(out, &finding->holder_path, true, options);
	if (finding->cause_number) {
		begin_line(out, "Cause");
		buffer_printf(out, "finding %u\n", finding->cause_number);
	}
}

static void append_finding(struct buffer *out, const struct finding *finding, size_t number,
			   const struct report_options *options)
{
	const struct report report = { .options = options };
	cells_set_style(out, &report, "1");
	buffer_printf(out, "%zu. ", number);
	append_title(out, finding);
	cells_set_style(out, &report, "0");
	buffer_add_u8(out, '\n');
	append_when(out, finding);
	begin_line(out, "Amount");
	finding_append_amounts(finding, out);
	buffer_add_u8(out, '\n');
	if (time_range_get_seconds(finding->baseline)) {
		begin_line(out, "Baseline");
		finding_append_baseline(finding, out);
		buffer_add_u8(out, '\n');
	}
	append_code(out, finding, options);
	append_holder(out, finding, options);
	begin_line(out, "More");
	buffer_printf(out, "%s\n", finding->command);
}

static void append_header(struct buffer *out, const struct explanation *explanation)
{
	buffer_printf(out, "%s ", explanation->is_scan ? "Scanned" : "Examined");
	append_range(out, explanation->range, 0);
	append_time(out, explanation->range.end, " %z");
	buffer_printf(out, ": CPU time%s%s", explanation->has_waits ? ", waits" : "",
		      explanation->has_memory ? ", memory" : "");
	if (explanation->resolution_seconds > 1)
		append_duration(out, ", in steps of up to ", explanation->resolution_seconds);
	buffer_add_u8(out, '\n');
	if (!explanation->findings.count && time_range_get_seconds(explanation->baseline)) {
		buffer_printf(out, "Baseline: ");
		append_range(out, explanation->baseline, 0);
		buffer_add_u8(out, '\n');
	}
}

const char *explanation_get_empty_reason(const struct explanation *explanation)
{
	return explanation->has_enough_history ? "Nothing stands out from noise."
					       : "There is too little history to compare.";
}

void explanation_append_text(const struct explanation *explanation,
			     const struct report_options *options, struct buffer *out)
{
	if (!options->no_header)
		append_header(out, explanation);
	for (size_t i = 0; i < explanation->findings.count; i++) {
		buffer_printf(out, "%s", i || !options->no_header ? "\n" : "");
		append_finding(out, &explanation->findings.items[i], i + 1, options);
	}
	if (!explanation->findings.count)
		buffer_printf(out, "%s\n", explanation_get_empty_reason(explanation));
	array_for_each(note, &explanation->notes) {
		buffer_printf(out, "%s", note == explanation->notes.items ? "\n" : "");
		escape_text(out, *note);
		buffer_add_u8(out, '\n');
	}
}
