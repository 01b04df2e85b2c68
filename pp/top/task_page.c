#include "pp/top/task_page.h"

#include <inttypes.h>

#include "libpp/model/cost.h"
#include "libpp/query/select.h"
#include "libpp/views/table.h"
#include "libpp/views/task_fields.h"
#include "libpp/views/usage_table.h"

/* The first columns are the states, in the order of enum thread_state. */
enum {
	COLUMN_MEMORY = THREAD_STATE_COUNT,
	COLUMN_GROWTH
};

/* The page of processes starts with a row for their service. */
enum {
	SECTION_SERVICES,
	SECTION_PROCESSES
};

static const struct {
	const char *title;
	enum column_priority priority;
	bool is_urgent; /* The state is rare, and any time in it makes its column required. */
} state_columns[THREAD_STATE_COUNT] = {
	[STATE_RUNNING] = { "CPUS", PRIORITY_REQUIRED, false },
	[STATE_RUNNABLE] = { "RUNQ", PRIORITY_HIGH, false },
	[STATE_CPU_QUOTA] = { "QUOTA", PRIORITY_LOW, true },
	[STATE_DISK] = { "DISK", PRIORITY_HIGH, false },
	[STATE_RECLAIM] = { "RECLM", PRIORITY_LOW, true },
	[STATE_LOCK] = { "LOCK", PRIORITY_HIGH, false },
	[STATE_NETWORK] = { "NET", PRIORITY_HIGH, false },
	[STATE_PIPE] = { "PIPE", PRIORITY_LOW, false },
	[STATE_CHILD] = { "CHILD", PRIORITY_LOW, false },
	[STATE_SLEEP] = { "SLEEP", PRIORITY_LOW, false },
	[STATE_IDLE] = { "IDLE", PRIORITY_HIDDEN, false },
	[STATE_OTHER] = { "OTHER", PRIORITY_LOW, false },
};

struct page_builder {
	const struct scope *scope;
	struct page *page;
	const struct profile *time_profile, *memory_profile;
	struct map row_numbers; /* the index in the page plus 1, by the address of the key */
	struct error *err;
};

void task_page_append_key(const struct profile_task *task, enum row_field field, struct buffer *key)
{
	if (field == FIELD_TGID)
		buffer_printf(key, "process %u %" PRId64, task->tgid, task->start_ms);
	else
		buffer_printf(key, "service %s", task->service);
}

static struct page_row make_row(const struct page_builder *builder, const struct profile_task *task,
				enum row_field field)
{
	struct page *page = builder->page;
	cleanup(buffer_free) struct buffer name = {};
	task_append_field_text(task, field, &(struct report_options){}, &name);
	struct page_row row = { .name = page_format_text(page, "%s", buffer_get_text(&name)),
				.has_target = true,
				.target = { .screen = SCREEN_FUNCTIONS } };
	if (builder->scope->service || field == FIELD_SERVICE)
		row.target.service = page_format_text(page, "%s", task->service);
	if (field == FIELD_TGID) {
		row.section = SECTION_PROCESSES;
		row.target.process = row.name;
		row.target.pid = task->tgid;
	} else if (builder->scope->screen == SCREEN_PROCESSES) {
		row.name = "(all processes)";
	} else {
		row.target.screen = SCREEN_PROCESSES;
	}
	return row;
}

/* Returns NULL when out of memory. */
static struct page_row *find_or_add_row(struct page_builder *builder,
					const struct profile_task *task, enum row_field field)
{
	struct page *page = builder->page;
	cleanup(buffer_free) struct buffer key_text = {};
	task_page_append_key(task, field, &key_text);
	const char *key = page_format_text(page, "%s", buffer_get_text(&key_text));
	if (!map_get(&builder->row_numbers, (uintptr_t)key)) {
		struct page_row row = make_row(builder, task, field);
		row.key = key;
		page_add_row(page, &row);
		if (key_text.failed || page->allocation_failed ||
		    !map_put(&builder->row_numbers, (uintptr_t)key, page->rows.count))
			return nullptr;
	}
	return &page->rows.items[map_get(&builder->row_numbers, (uintptr_t)key) - 1];
}

static int add_times(struct page_builder *builder, enum row_field field)
{
	const struct profile *profile = builder->time_profile;
	if (!profile->samples.count)
		return 0;
	const struct report_options options = { .view = VIEW_GROUPS,
						.group_fields = { field, FIELD_STATE },
						.group_field_count = 2 };
	cleanup(table_free) struct table table = {};
	int ret = table_build(&table, &(struct report){ .options = &options, .profile = profile },
			      builder->err);
	if (ret < 0)
		return ret;
	array_for_each(group, &table.rows) {
		struct page_row *row = find_or_add_row(builder, (*group)->task, field);
		if (!row)
			return error_no_memory(builder->err);
		row->values[(*group)->state] = profile_get_rate(profile, 0, (*group)->self[0]);
	}
	return 0;
}

/* A selection of code or states is not diluted with rows that have only memory. */
static int add_usage(struct page_builder *builder, enum row_field field, bool adds_rows)
{
	const struct report_options options = { .view = VIEW_GROUPS,
						.group_fields = { field },
						.group_field_count = 1 };
	const struct report report = { .options = &options, .profile = builder->memory_profile };
	cleanup(usage_table_free) struct usage_table table = {};
	int ret = usage_table_init(&table, &report, builder->err);
	if (ret < 0)
		return ret;
	usage_table_advance(&table, INT64_MAX);
	size_t row_count = builder->page->rows.count;
	array_for_each(group, &table.rows) {
		struct page_row *row = find_or_add_row(builder, (*group)->task, field);
		if (!row)
			return error_no_memory(builder->err);
		const struct usage_summary *summary = &(*group)->summaries[0];
		row->values[COLUMN_MEMORY] = memory_sizes_get_usage(&summary->sizes);
		row->values[COLUMN_GROWTH] = usage_summary_get_growth(summary);
	}
	if (!adds_rows)
		builder->page->rows.count = row_count;
	return 0;
}

static int add_rows(struct page_builder *builder, const struct spec *spec, enum row_field field)
{
	bool selects_processes = !spec_has_tag(spec, TAG_SYMBOL) &&
				 !spec_has_tag(spec, TAG_STATE) && !spec_has_tag(spec, TAG_CPU);
	int ret = add_times(builder, field);
	if (ret == 0)
		ret = add_usage(builder, field, selects_processes);
	map_free(&builder->row_numbers);
	return ret;
}

static bool has_any_value(const struct page *page, int column)
{
	array_for_each(row, &page->rows)
		if (row->values[column] != 0)
			return true;
	return false;
}

static enum column_priority get_state_priority(const struct page_builder *builder,
					       const struct spec *spec, enum thread_state state)
{
	if (spec_has_tag(spec, TAG_STATE))
		return select_accepts_state(spec, state) ? PRIORITY_REQUIRED : PRIORITY_HIDDEN;
	if (state != STATE_RUNNING && !builder->time_profile->sources[0].has_waits)
		return PRIORITY_HIDDEN;
	if (state_columns[state].is_urgent && has_any_value(builder->page, state))
		return PRIORITY_REQUIRED;
	return state_columns[state].priority;
}

static void add_columns(const struct page_builder *builder, const struct spec *spec)
{
	struct page *page = builder->page;
	page->name_title = builder->scope->screen == SCREEN_PROCESSES ? "PROCESS" : "SERVICE";
	for (enum thread_state state = 0; state < THREAD_STATE_COUNT; state++) {
		const struct page_column column = {
			.title = state_columns[state].title,
			.format = VALUE_RATE,
			.priority = get_state_priority(builder, spec, state),
			.measure = state == STATE_RUNNING ? MEASURE_CPU : MEASURE_OFF_CPU,
			.state = state,
		};
		page_add_column(page, column);
	}
	bool has_memory = builder->memory_profile->sources[0].has_memory;
	const struct page_column memory_columns[] = {
		{ "MEMORY", VALUE_BYTES, has_memory ? PRIORITY_HIGH : PRIORITY_HIDDEN,
		  .measure = MEASURE_MEMORY },
		{ "GROWTH", VALUE_BYTES_CHANGE, has_memory ? PRIORITY_LOW : PRIORITY_HIDDEN,
		  .measure = MEASURE_MEMORY },
	};
	for (size_t i = 0; i < ARRAY_SIZE(memory_columns); i++)
		page_add_column(page, memory_columns[i]);
}

static void add_oom_kills(const struct profile *profile, struct page *page)
{
	array_for_each(kill, &profile->sources[0].oom_kills) {
		char time[TIME_TEXT_SIZE];
		page_add_warning(page, page_format_text(page, "OOM kill: %u (%s) of %s at %s",
							kill->tgid, kill->comm, kill->service,
							time_format_timestamp(
								kill->kill.time_ms / 1000, time)));
	}
}

static void choose_target_measures(struct page *page)
{
	array_for_each(row, &page->rows) {
		bool has_waits = false;
		for (enum thread_state state = STATE_RUNNABLE; state < THREAD_STATE_COUNT; state++)
			has_waits |= row->values[state] != 0;
		if (has_waits && row->values[STATE_RUNNING] == 0)
			row->target.measure = MEASURE_OFF_CPU;
	}
}

int task_page_load(struct top_query *query, const struct scope *scope, struct page *page,
		   struct error *err)
{
	cleanup(profile_destroy_p) struct profile *times = nullptr, *memory = nullptr;
	unsigned int needs = task_page_get_needs(scope->screen);
	const struct top_query_parameters time_parameters = { .measure = MEASURE_WALL,
							      .needs = needs };
	const struct top_query_parameters memory_parameters = { .measure = MEASURE_MEMORY,
								.needs = needs | NEED_USAGE,
								.usage_only = true };
	int ret = top_query_load_profile(query, scope, page->range, time_parameters, &times, err);
	if (ret == 0)
		ret = top_query_load_profile(query, scope, page->range, memory_parameters, &memory,
					     err);
	if (ret != 0)
		return ret;

	struct page_builder builder = { scope, page, times, memory, .err = err };
	ret = add_rows(&builder, query->spec, task_page_get_field(scope->screen));
	if (ret == 0 && scope->screen == SCREEN_PROCESSES && scope->service && page->rows.count > 1)
		ret = add_rows(&builder, query->spec, FIELD_SERVICE);
	if (ret < 0)
		return ret;
	add_columns(&builder, query->spec);
	choose_target_measures(page);
	add_oom_kills(memory, page);
	/* These pages show no stacks. */
	times->sources[0].truncated_count = 0;
	top_query_describe_profile(times, page);
	return 0;
}
