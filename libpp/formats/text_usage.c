/* Text output of memory usage: by group, over time, and beside the sampled growth. */
#include "libpp/formats/text.h"
#include "libpp/views/header_memory.h"
#include "libpp/views/timeline.h"
#include "libpp/views/usage_table.h"

#define WIDTH_KILLS 11

static void add_titles(struct buffer *out, const char *const *titles, size_t count)
{
	for (size_t i = 0; i < count; i++)
		cells_add_text(out, titles[i], WIDTH_SIZE);
}

static void add_usage(struct buffer *out, const struct usage_summary *summary)
{
	cells_add_size(out, memory_sizes_get_usage(&summary->sizes), WIDTH_SIZE);
}

static void add_growth(struct buffer *out, const struct usage_summary *summary)
{
	cells_add_size_change(out, usage_summary_get_growth(summary), WIDTH_SIZE);
}

static void add_summary(struct buffer *out, const struct usage_summary *summary)
{
	add_usage(out, summary);
	add_growth(out, summary);
	cells_add_size(out, summary->peak_bytes, WIDTH_SIZE);
	cells_add_size(out, summary->sizes.swap_bytes, WIDTH_SIZE);
	cells_add_size(out, summary->sizes.shared_bytes, WIDTH_SIZE);
}

static const char *const summary_titles[] = { "usage", "growth", "peak", "swap", "shared" };
static const char *const difference_titles[] = { "before", "after", "change", "old peak",
						 "new peak" };

static void add_difference(struct buffer *out, const struct usage_row *row)
{
	add_usage(out, &row->summaries[0]);
	add_usage(out, &row->summaries[1]);
	cells_add_size_change(out, usage_row_get_change(row), WIDTH_SIZE);
	cells_add_size(out, row->summaries[0].peak_bytes, WIDTH_SIZE);
	cells_add_size(out, row->summaries[1].peak_bytes, WIDTH_SIZE);
}

static struct table_row make_table_row(const struct usage_row *row)
{
	return (struct table_row){ .task = row->task, .application = row->task->application };
}

static void fit_group(struct text_writer *writer, const struct usage_row *row)
{
	const struct table_row table_row = make_table_row(row);
	text_fit_group_columns(writer, &table_row);
}

static void add_group(struct text_writer *writer, const struct usage_row *row)
{
	const struct table_row table_row = make_table_row(row);
	text_add_group_fields(writer, &table_row);
}

static int write_groups(struct text_writer *writer, struct usage_table *table)
{
	struct buffer *out = &writer->out;
	uint32_t latest = writer->profile->source_count - 1;
	usage_table_advance(table, INT64_MAX);
	bool has_kills = table->total.oom_kill_counts[latest];
	array_for_each(row, &table->rows)
		fit_group(writer, *row);
	if (text_begin_titles(writer)) {
		if (latest)
			add_titles(out, difference_titles, ARRAY_SIZE(difference_titles));
		else
			add_titles(out, summary_titles, ARRAY_SIZE(summary_titles));
		if (has_kills)
			cells_add_text(out, "OOM kills", WIDTH_KILLS);
		text_add_group_titles(writer);
		text_end_titles(writer);
	}
	int ret = 0;
	for (size_t i = 0; i < table->rows.count && !ret; i++) {
		const struct usage_row *row = table->rows.items[i];
		if (latest)
			add_difference(out, row);
		else
			add_summary(out, &row->summaries[0]);
		if (has_kills)
			cells_add_number(out, row->oom_kill_counts[latest], WIDTH_KILLS);
		add_group(writer, row);
		ret = text_end_line(writer);
	}
	return ret;
}

/* Return how far the usage of @row rose above its start. A process may exit after its peak. */
static uint64_t get_rise(const struct usage_row *row)
{
	const struct usage_summary *summary = &row->summaries[0];
	if (row->oom_kill_counts[0])
		return summary->peak_bytes - summary->start_bytes;
	return MAX(usage_summary_get_growth(summary), 0);
}

static int add_bucket_lines(struct text_writer *writer, const struct usage_table *table,
			    int64_t time)
{
	struct buffer *out = &writer->out;
	const struct profile_source *source = &writer->profile->sources[0];
	const struct usage_summary *total = &table->total.summaries[0];
	char text[TIME_TEXT_SIZE];
	cells_add_text(out, time_format_timestamp(time, text), WIDTH_TIME);
	add_summary(out, total);
	cells_add_bar(out, (double)total->peak_bytes / MAX(source->memory.usage.peak_bytes, 1));

	const struct usage_row *top = NULL;
	array_for_each(row, &table->rows)
		if (get_rise(*row) > (top ? get_rise(top) : 0))
			top = *row;
	if (top) {
		cells_add_size_change(out, get_rise(top), WIDTH_SIZE + 1);
		add_group(writer, top);
	}
	int ret = text_end_line(writer);
	for (size_t i = table->first_kills[0]; i < table->next_kills[0] && !ret; i++)
		ret = text_add_oom_kill(writer, &source->oom_kills.items[i]);
	return ret;
}

static int write_timeline(struct text_writer *writer, struct usage_table *table)
{
	cleanup(timeline_free) struct timeline timeline = {};
	int ret = timeline_build(&timeline, writer->profile, 0, writer->err);
	if (ret < 0)
		return ret;
	array_for_each(row, &table->all_rows)
		fit_group(writer, row);
	if (text_begin_titles(writer)) {
		cells_add_text(&writer->out, "time", WIDTH_TIME);
		add_titles(&writer->out, summary_titles, ARRAY_SIZE(summary_titles));
		cells_add_spaces(&writer->out, WIDTH_BAR);
		cells_add_text(&writer->out, "top growth", WIDTH_SIZE + 1);
		text_add_group_titles(writer);
		text_end_titles(writer);
	}
	for (size_t i = 0; i < timeline.buckets.count && !ret; i++) {
		text_add_timeline_gap(writer, &timeline, i);
		usage_table_advance(table, timeline_get_bucket_limit(&timeline, i));
		ret = add_bucket_lines(writer, table, timeline.buckets.items[i].time);
	}
	return ret;
}

int text_write_usage(struct text_writer *writer)
{
	cleanup(usage_table_free) struct usage_table table = {};
	writer->table.options = writer->options;
	int ret = usage_table_init(&table, writer->report, writer->err);
	if (ret == 0)
		ret = text_plan_group_columns(writer);
	if (ret < 0)
		return ret;
	return writer->options->view == VIEW_TIMELINE ? write_timeline(writer, &table)
						      : write_groups(writer, &table);
}

int text_add_oom_kill(struct text_writer *writer, const struct profile_oom_kill *kill)
{
	char time[TIME_TEXT_SIZE];
	cells_add_text(&writer->out, time_format_timestamp(kill->kill.time_ms / 1000, time),
		       WIDTH_TIME);
	buffer_printf(&writer->out, "-- OOM kill of ");
	header_append_oom_kill(kill, &writer->out);
	buffer_printf(&writer->out, " --");
	return text_end_line(writer);
}

void text_add_memory_remainders(struct text_writer *writer)
{
	struct memory_remainder remainders[MEMORY_REMAINDER_COUNT];
	size_t count = report_get_memory_remainders(writer->report, remainders);
	for (size_t i = 0; i < count; i++) {
		cells_add_size(&writer->out, remainders[i].bytes, WIDTH_SIZE);
		cells_add_text(&writer->out, "      -", WIDTH_PERCENT);
		cells_add_text(&writer->out, remainders[i].name, 0);
		cells_end_line(&writer->out);
	}
}
