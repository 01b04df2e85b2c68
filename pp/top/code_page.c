#include "pp/top/code_page.h"

#include <inttypes.h>

#include "libpp/model/cost.h"
#include "libpp/views/table.h"
#include "pp/top/source_text.h"

/* Rows with less of the total, in percent, are omitted from the list of functions. */
#define FUNCTION_THRESHOLD 0.001

enum {
	SECTION_FUNCTION,
	SECTION_CALLERS,
	SECTION_CALLEES
};

struct page_builder {
	const struct scope *scope;
	struct page *page;
	const struct profile *profile;
	struct table table;
	uint32_t column; /* of the profile */
	bool measures_time;
};

static void page_builder_free(struct page_builder *builder)
{
	table_free(&builder->table);
}

/* The offset of a dynamic symbol differs between segments, but its source position does not. */
static const char *get_function_key(struct page *page, const struct profile_function *function)
{
	const struct image_info *image = &function->image->info;
	if (!image_is_dynsym(image->kind))
		return page_format_text(page, "%s\n%s", function->raw_name, image->path);
	return page_format_text(page, "%s\n%s\n%s:%u:%u:%u", function->raw_name, image->path,
				function->file, function->line, function->column,
				function->signature);
}

static uint64_t get_function_start(const struct profile_function *function)
{
	return image_is_dynsym(function->image->info.kind) ? 0 : function->start;
}

/* Return the function of the scope, or NULL if the table does not have it. */
static const struct profile_function *find_function(const struct page_builder *builder)
{
	const struct scope *scope = builder->scope;
	const struct profile_function *found = nullptr;
	array_for_each(row, &builder->table.rows) {
		const struct profile_function *function = (*row)->location->function;
		if (strcmp(function->name, scope->function) != 0 ||
		    strcmp(get_function_key(builder->page, function), scope->function_key) != 0)
			continue;
		if (!found || get_function_start(function) == scope->function_start)
			found = function;
	}
	return found;
}

static double get_percent(const struct page_builder *builder, const uint64_t *counts,
			  const uint64_t *totals)
{
	return totals[builder->column] ? 100.0 * counts[builder->column] / totals[builder->column]
				       : 0;
}

static double get_amount(const struct page_builder *builder, const uint64_t *counts)
{
	uint64_t count = counts[builder->column];
	return builder->measures_time ? profile_get_rate(builder->profile, builder->column, count)
				      : count;
}

static void add_percent_column(struct page *page, const char *title)
{
	page_add_column(page, (struct page_column){ .title = title, .format = VALUE_PERCENT });
}

static void add_amount_column(const struct page_builder *builder)
{
	struct page_column column = { .title = "SAMPLES", .format = VALUE_COUNT };
	if (builder->scope->measure == MEASURE_MEMORY)
		column = (struct page_column){ .title = "BYTES", .format = VALUE_BYTES };
	else if (builder->measures_time)
		column = (struct page_column){ .title = builder->scope->measure == MEASURE_CPU
								? "CPUS"
								: "THREADS",
					       .format = VALUE_PRECISE_RATE };
	page_add_column(builder->page, column);
}

/* Return a row without values that opens @screen for the function of @source. */
static struct page_row make_function_row(const struct page_builder *builder,
					 const struct table_row *source, enum screen_kind screen)
{
	struct page *page = builder->page;
	const struct profile_function *function = source->location->function;
	struct page_row row = { .name = page_format_text(page, "%s", function->name),
				.has_target = true,
				.target = *builder->scope };
	bool has_file = image_is_dynsym(function->image->info.kind) && *function->file;
	if (function->image->info.kind == IMAGE_KERNEL)
		row.detail = "[kernel]";
	else
		row.detail = page_format_text(page, "%s",
					      has_file ? basename(function->file)
						       : function->image->base_name);
	row.target.screen = screen;
	row.target.function = row.name;
	row.target.function_key = get_function_key(page, function);
	row.target.function_start = get_function_start(function);
	return row;
}

/* Add @row, with the self and inclusive counts of @source, and its state if the page has states. */
static void add_counted_row(const struct page_builder *builder, struct page_row row,
			    const struct table_row *source)
{
	struct page *page = builder->page;
	if (!source->inclusive[builder->column] && !source->self[builder->column])
		return;
	if (page->state_title) {
		row.state = thread_state_get_name(source->state);
		row.target.has_state = true;
		row.target.state = source->state;
	}
	row.key = page_format_text(page, "%s %s %" PRIx64, row.state ?: "",
				   row.target.function_key ?: row.name, row.target.function_start);
	row.values[0] = get_percent(builder, source->self, builder->table.totals);
	row.values[1] = get_percent(builder, source->inclusive, builder->table.totals);
	row.values[2] = get_amount(builder, source->self);
	page_add_row(page, &row);
}

static void add_counted_columns(const struct page_builder *builder)
{
	if (measure_has_waits(builder->scope->measure) && !builder->scope->has_state)
		builder->page->state_title = "STATE";
	add_percent_column(builder->page, "SELF");
	add_percent_column(builder->page, "TOTAL");
	add_amount_column(builder);
}

static void add_functions(const struct page_builder *builder)
{
	builder->page->name_title = "FUNCTION";
	builder->page->detail_title = "FILE";
	add_counted_columns(builder);
	array_for_each(source, &builder->table.rows)
		add_counted_row(builder, make_function_row(builder, *source, SCREEN_CALLS),
				*source);
}

/* Add @row to @section, with @counts as a part of the counts of @function_row. */
static void add_call_row(const struct page_builder *builder, struct page_row row, uint32_t section,
			 const uint64_t *counts, const struct table_row *function_row)
{
	if (!counts[builder->column])
		return;
	row.section = section;
	row.key = page_format_text(builder->page, "%u %s %" PRIx64, section,
				   row.target.function_key ?: "", row.target.function_start);
	row.values[0] = get_percent(builder, counts, function_row->inclusive);
	row.values[1] = get_percent(builder, counts, builder->table.totals);
	row.values[2] = get_amount(builder, counts);
	page_add_row(builder->page, &row);
}

static void add_calls(const struct page_builder *builder, const struct table_row *source)
{
	struct page *page = builder->page;
	add_call_row(builder, make_function_row(builder, source, SCREEN_LINES), SECTION_FUNCTION,
		     source->inclusive, source);

	page_add_row(page, &(struct page_row){ ROW_HEADING, SECTION_CALLERS, .name = "Callers" });
	array_for_each(arc, &source->callers)
		add_call_row(builder, make_function_row(builder, (*arc)->caller, SCREEN_CALLS),
			     SECTION_CALLERS, (*arc)->counts, source);

	page_add_row(page, &(struct page_row){ ROW_HEADING, SECTION_CALLEES, .name = "Callees" });
	struct page_row self_row = { .name = measure_credits_callers(builder->scope->measure)
						     ? "(self, including library calls)"
						     : "(self)",
				     .has_target = true,
				     .target = *builder->scope };
	self_row.target.screen = SCREEN_LINES;
	add_call_row(builder, self_row, SECTION_CALLEES, source->self, source);
	array_for_each(arc, &source->callees)
		add_call_row(builder, make_function_row(builder, (*arc)->callee, SCREEN_CALLS),
			     SECTION_CALLEES, (*arc)->counts, source);
}

static void add_call_graph(const struct page_builder *builder)
{
	builder->page->name_title = "FUNCTION";
	builder->page->detail_title = "FILE";
	add_percent_column(builder->page, "SHARE");
	add_percent_column(builder->page, "TOTAL");
	add_amount_column(builder);
	const struct profile_function *function = find_function(builder);
	array_for_each(row, &builder->table.rows)
		if (function && (*row)->location->function == function)
			add_calls(builder, *row);
}

static int add_lines(const struct page_builder *builder, const struct top_query *query,
		     struct error *err)
{
	struct page *page = builder->page;
	page->name_title = "LINE";
	page->detail_title = "SOURCE";
	add_counted_columns(builder);
	cleanup(source_text_free) struct source_text sources = {};
	int ret = source_text_init(&sources, builder->profile, &query->options.symbols, page, err);
	if (ret < 0)
		return ret;
	const struct profile_function *function = find_function(builder);
	array_for_each(source, &builder->table.rows) {
		if ((*source)->location->function != function)
			continue;
		cleanup(buffer_free) struct buffer name = {};
		table_append_field_text(&builder->table, *source, FIELD_LINE, &name);
		struct page_row row = {
			.name = page_format_text(page, "%s", buffer_get_text(&name)),
			.detail = source_text_get_line(&sources, (*source)->location)
		};
		add_counted_row(builder, row, *source);
	}
	return 0;
}

/*
 * Inlined functions get no rows of their own by default: their frames need debug information for
 * each new address, which would start a symbol worker at every refresh.
 */
static unsigned int get_needs(const struct top_query *query, enum screen_kind screen)
{
	if (screen != SCREEN_LINES)
		return NEED_FUNCTIONS | NEED_STACKS;
	bool loads_inlines = query->options.my_code || spec_has_tag(query->spec, TAG_SYMBOL);
	return NEED_FUNCTIONS | NEED_STACKS | SOURCE_TEXT_NEEDS |
	       (loads_inlines ? 0 : NEED_CALL_SITES);
}

static struct report_options get_report_options(enum screen_kind screen)
{
	return (struct report_options){
		.view = screen == SCREEN_CALLS ? VIEW_CALLGRAPH : VIEW_GROUPS,
		.group_fields = { FIELD_FUNCTION, FIELD_LINE },
		.group_field_count = screen == SCREEN_LINES ? 2 : screen == SCREEN_FUNCTIONS,
		.threshold = screen == SCREEN_FUNCTIONS ? FUNCTION_THRESHOLD : 0,
		.inclusive = true,
		.attribute_to_inlined = true,
		.merge_libraries = true,
		.merge_states = screen == SCREEN_CALLS,
	};
}

int code_page_load(struct top_query *query, const struct scope *scope, struct page *page,
		   struct error *err)
{
	cleanup(profile_destroy_p) struct profile *profile = nullptr;
	const struct top_query_parameters parameters = { .measure = scope->measure,
							 .needs = get_needs(query, scope->screen) };
	int ret = top_query_load_profile(query, scope, page->range, parameters, &profile, err);
	if (ret != 0)
		return ret;

	const struct report_options options = get_report_options(scope->screen);
	cleanup(page_builder_free) struct page_builder builder = {
		scope, page, profile, .column = top_query_choose_column(profile)
	};
	if (profile->samples.count) {
		builder.measures_time =
			profile->classes.items[builder.column]->event->info.period_ns;
		ret = table_build(&builder.table,
				  &(struct report){ .options = &options, .profile = profile }, err);
	} else {
		builder.measures_time = true;
	}
	if (ret < 0)
		return ret;
	if (scope->screen == SCREEN_FUNCTIONS)
		add_functions(&builder);
	else if (scope->screen == SCREEN_CALLS)
		add_call_graph(&builder);
	else
		ret = add_lines(&builder, query, err);
	top_query_add_symbol_warnings(query, profile, page);
	top_query_describe_profile(profile, page);
	return ret;
}
