#include "libpp/explain/page.h"

#include "libpp/explain/query.h"
#include "libpp/explain/text.h"

void page_free_findings(struct report_findings *findings)
{
	array_for_each(entry, &findings->entries)
		array_free(&entry->path);
	array_free(&findings->entries);
}

static const char *format_details(struct explain_context *context, const struct finding *finding)
{
	cleanup(buffer_free) struct buffer text = {};
	finding_append_amounts(finding, &text);
	if (finding->path.frames.count)
		buffer_printf(&text, " in %s", call_path_get_function(&finding->path)->function);
	buffer_printf(&text, "; ");
	finding_append_times(finding, &text);
	if (time_range_get_seconds(finding->baseline)) {
		buffer_printf(&text, "; baseline ");
		finding_append_baseline(finding, &text);
	}
	return explain_intern_buffer(context, &text);
}

static void add_finding(struct explain_context *context, const struct finding *finding,
			struct report_finding *entry)
{
	*entry = (struct report_finding){
		.service = finding->service,
		.summary = finding->summary,
		.details = format_details(context, finding),
		.command = finding->command,
		.start = finding->range.start,
		.end = MAX(finding->range.end, finding->range.start + 1),
		.measure = finding->unit == FINDING_UNIT_THREADS ? MEASURE_OFF_CPU : MEASURE_CPU,
	};
	/* The page has time, so the stacks that acquired memory are not in it. */
	if (finding->unit == FINDING_UNIT_BYTES || !finding->path.frames.count)
		return;
	for (size_t i = 0; i <= finding->path.function_index; i++)
		if (!array_push(&entry->path, finding->path.frames.items[i].function))
			context->is_out_of_memory = true;
}

int page_build_findings(struct explanation *explanation, struct report_findings *findings,
			struct error *err)
{
	struct explain_context context = { .explanation = explanation };
	cleanup(buffer_free) struct buffer caption = {};
	buffer_printf(&caption, "%s",
		      explanation->findings.count
			      ? "Choose a finding to see its time range and its code."
			      : explanation_get_empty_reason(explanation));
	array_for_each(note, &explanation->notes)
		buffer_printf(&caption, " %s", *note);
	findings->caption = explain_intern_buffer(&context, &caption);

	array_for_each(finding, &explanation->findings) {
		struct report_finding *entry = array_add(&findings->entries);
		if (!entry)
			return error_no_memory(err);
		add_finding(&context, finding, entry);
	}
	return context.is_out_of_memory ? error_no_memory(err) : 0;
}

static void extend_range(struct time_range *range, struct time_range part)
{
	if (time_range_get_seconds(part))
		*range = (struct time_range){ MIN(range->start, part.start),
					      MAX(range->end, part.end) };
}

struct time_range page_get_time_range(const struct explanation *explanation)
{
	struct time_range range = explanation->range;
	extend_range(&range, explanation->baseline);
	array_for_each(finding, &explanation->findings) {
		extend_range(&range, finding->range);
		extend_range(&range, finding->baseline);
	}
	return range;
}
