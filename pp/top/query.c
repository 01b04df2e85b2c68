#include "pp/top/query.h"

#include "libpp/model/cost.h"
#include "libpp/query/diagnose.h"
#include "libpp/views/report.h"
#include "libutil/units.h"

/* A key that repeats must not make the daemon encode a preview for every step. */
#define EXTENSION_INTERVAL_MIN_NS (200 * NSEC_PER_MSEC)
/* A preview has the waits in progress only once they are this old. */
#define PREVIEW_LAG_MS 500
#define SYMBOL_WARNINGS_MAX 1000

static void collect_symbol_warning(const char *text, void *context)
{
	struct top_query *query = context;
	if (query->symbol_warnings.entries.count < SYMBOL_WARNINGS_MAX)
		pool_intern_string(&query->symbol_warnings, text);
}

int top_query_init(struct top_query *query, const struct spec *spec,
		   const struct load_options *options, struct error *err)
{
	*query = (struct top_query){ .spec = spec, .options = *options };
	query->options.symbols.warn = collect_symbol_warning;
	query->options.symbols.context = query;
	query->options.notify_wait = nullptr;
	query->options.query_context = query_context_create();
	return query->options.query_context ? 0 : error_no_memory(err);
}

void top_query_free(struct top_query *query)
{
	query_context_destroy(query->options.query_context);
	array_free(&query->coverage.spans);
	pool_free(&query->symbol_warnings);
}

struct specs top_query_get_specs(const struct top_query *query, struct time_range range)
{
	struct specs specs = { .entries = { *query->spec }, .count = 1 };
	struct spec *spec = &specs.entries[0];
	spec->tags[TAG_SINCE] = spec->tags[TAG_UNTIL] = (struct spec_list){};
	spec->since = range.start;
	spec->until = range.end;
	return specs;
}

static int compare_spans(const void *left, const void *right)
{
	const struct recorded_span *a = left, *b = right;
	return COMPARE(a->range.start, b->range.start);
}

static bool update_coverage(struct top_query *query, const struct load_inputs *inputs)
{
	cleanup(array_free) ARRAY(struct recorded_span) spans = {};
	struct recorded_times *coverage = &query->coverage;
	array_for_each(input, &inputs->entries) {
		const struct query_source *source = input->source;
		coverage->has_daemon |= source->has_daemon;
		if (source->preview_error.code)
			query->preview_error = source->preview_error;
		array_for_each(info, &input->segments.entries) {
			bool is_open = source->has_daemon &&
				       info == &input->segments.entries
							.items[input->segments.entries.count - 1];
			int64_t end_ms =
				is_open ? info->end_ms - PREVIEW_LAG_MS : info->end_ms + 999;
			const struct recorded_span span = {
				{ info->start_ms / 1000, end_ms / 1000 }, info->bucket_seconds
			};
			if (!array_push(&spans, span))
				return false;
		}
	}
	array_sort(&spans, compare_spans);
	array_for_each(span, &spans)
		if (!recorded_times_add_span(coverage, *span))
			return false;
	return true;
}

int top_query_extend(struct top_query *query, struct error *err)
{
	if (units_get_time_ns(CLOCK_MONOTONIC) - query->extension_time_ns <
	    EXTENSION_INTERVAL_MIN_NS)
		return 0;
	query_context_extend(query->options.query_context);
	array_free(&query->coverage.spans);
	query->coverage = (struct recorded_times){ .has_daemon = query->is_temporary };
	query->preview_error = (struct error){};

	cleanup(load_inputs_free) struct load_inputs inputs = {};
	const struct specs specs =
		top_query_get_specs(query, (struct time_range){ INT64_MIN, INT64_MAX });
	int ret = load_inputs_open(&specs.entries[0], &query->options, false, &inputs, err);
	if (ret == -ENOENT && query->is_temporary)
		return 0;
	if (ret == 0 && !query->is_temporary)
		ret = diagnose_missing_sessions(&inputs, err);
	if (ret < 0)
		return ret;
	if (!update_coverage(query, &inputs))
		return error_no_memory(err);
	query->extension_time_ns = units_get_time_ns(CLOCK_MONOTONIC);
	return 0;
}

/* Return a list that borrows *@value and *@number. */
static struct spec_list make_single_value_list(const char *const *value, uint64_t *number)
{
	return (struct spec_list){ .values.entries = { (char **)value, 1, 1 },
				   .numbers = { number, number != nullptr, 1 },
				   .is_literal = true };
}

int top_query_load_profile(struct top_query *query, const struct scope *scope,
			   struct time_range range, struct top_query_parameters parameters,
			   struct profile **profile, struct error *err)
{
	struct specs specs = top_query_get_specs(query, range);
	struct spec_list *tags = specs.entries[0].tags;
	uint64_t pid = scope->pid, state = scope->state;
	const char *state_name = thread_state_get_name(scope->state);
	if (scope->service)
		tags[TAG_SERVICE] = make_single_value_list(&scope->service, nullptr);
	if (scope->process)
		tags[TAG_TGID] = make_single_value_list(&scope->process, &pid);
	if (scope->has_state)
		tags[TAG_STATE] = make_single_value_list(&state_name, &state);
	if (!measure_has_waits(parameters.measure))
		tags[TAG_STATE] = (struct spec_list){};
	/* Usage belongs to whole processes, so the tags that select code or CPUs do not apply. */
	if (parameters.usage_only)
		tags[TAG_CPU] = tags[TAG_SYMBOL] = tags[TAG_EVENT] = tags[TAG_COUNT] =
			tags[TAG_UNIT_MASK] = (struct spec_list){};

	struct load_options options = query->options;
	options.measure = parameters.measure;
	options.needs = parameters.needs;
	options.bucket_seconds = parameters.bucket_seconds;
	options.usage_only = parameters.usage_only;
	options.my_code &= screen_shows_code(scope->screen);
	options.tasks_only = screen_shows_tasks(scope->screen);
	options.allows_empty = true;
	return load_profile(&specs, &options, profile, err);
}

uint32_t top_query_choose_column(const struct profile *profile)
{
	array_for_each(class, &profile->classes)
		if ((*class)->event->info.period_ns)
			return (*class)->id;
	return 0;
}

void top_query_describe_profile(const struct profile *profile, struct page *page)
{
	const struct profile_source *source = &profile->sources[0];
	if (source->host)
		page->host = page_format_text(page, "%s", source->host);
	page->cpu_count = source->cpu_count;
	if (source->recorded_ms && profile->measure != MEASURE_MEMORY)
		page->busy_cpus =
			source->total_busy_seconds / profile_get_recorded_seconds(profile, 0);

	cleanup(buffer_free) struct buffer lines = {};
	report_append_warnings(profile, &lines);
	for (const char *line = buffer_get_text(&lines); *line; line += strcspn(line, "\n") + 1)
		page_add_warning(page,
				 page_format_text(page, "%.*s", (int)strcspn(line, "\n"), line));
}

void top_query_add_symbol_warnings(const struct top_query *query, const struct profile *profile,
				   struct page *page)
{
	array_for_each(warning, &query->symbol_warnings.entries) {
		array_for_each(image, &profile->images) {
			const char *text = warning->data, *path = (*image)->info.path;
			if (strncmp(text, path, strlen(path)) == 0 && text[strlen(path)] == ':')
				page_add_warning(page, text);
		}
	}
}
