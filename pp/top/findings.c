#include "pp/top/findings.h"

#include "libpp/explain/explain.h"
#include "libpp/explain/text.h"

void findings_destroy(struct findings *findings)
{
	if (findings)
		explanation_free(&findings->explanation);
	free(findings);
}

int findings_load(struct top_query *query, struct time_range range, struct findings **result,
		  struct error *err)
{
	cleanup(findings_destroy_p) struct findings *findings = calloc(1, sizeof(*findings));
	if (!findings)
		return error_no_memory(err);
	findings->range = range;
	const struct specs specs = top_query_get_specs(query, range);
	const struct explain_options options = { .load = &query->options };
	struct error cause = {};
	int ret = explain_build(&specs, &options, &findings->explanation, &cause);
	if (ret == -ECANCELED)
		return error_set(err, ECANCELED, "%s", cause.message);
	if (ret < 0) {
		findings->error = cause;
		explanation_free(&findings->explanation);
		findings->explanation = (struct explanation){};
	}
	*result = take_ptr(&findings);
	return 0;
}

const char *findings_describe_absence(const struct findings *findings)
{
	if (!findings)
		return "Looking for findings.";
	if (findings->error.code)
		return findings->error.message;
	return findings->explanation.has_enough_history
		       ? "No findings: nothing stands out from noise."
		       : "No findings: there is too little history to compare.";
}

static struct page_row make_finding_row(const struct finding *finding, struct page *page)
{
	static const enum profile_measure measures[] = { [FINDING_UNIT_CPUS] = MEASURE_CPU,
							 [FINDING_UNIT_THREADS] = MEASURE_OFF_CPU,
							 [FINDING_UNIT_BYTES] = MEASURE_MEMORY };
	return (struct page_row){
		.has_target = true,
		.target = { .screen = SCREEN_FUNCTIONS,
			    .service = page_format_text(page, "%s", finding->service),
			    .measure = measures[finding->unit],
			    .has_state = finding->unit == FINDING_UNIT_THREADS,
			    .state = finding->state },
		.target_range = finding->range,
	};
}

void findings_add_rows(const struct findings *findings, size_t width, struct page *page)
{
	if (!findings || findings->error.code) {
		page_add_text(page, (struct page_row){}, findings_describe_absence(findings),
			      width);
		return;
	}
	const struct explanation *explanation = &findings->explanation;
	cleanup(buffer_free) struct buffer report = {};
	explanation_append_text(explanation, &(struct report_options){}, &report);
	page->allocation_failed |= report.failed;

	/* Each finding is a paragraph that starts with its number. */
	struct page_row row = {};
	size_t finding_count = 0;
	for (const char *rest = buffer_get_text(&report); *rest; rest += strcspn(rest, "\n") + 1) {
		const char *line = page_format_text(page, "%.*s", (int)strcspn(rest, "\n"), rest);
		char *number_end;
		if (!*line)
			row = (struct page_row){};
		else if (!row.has_target && finding_count < explanation->findings.count &&
			 strtoul(line, &number_end, 10) == finding_count + 1 && *number_end == '.')
			row = make_finding_row(&explanation->findings.items[finding_count++], page);
		page_add_text(page, row, line, width);
	}
}
