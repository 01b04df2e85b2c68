/* Text output of the --timeline and --sessions views. */
#include "libpp/formats/text.h"
#include "libpp/model/cost.h"
#include "libpp/views/timeline.h"

#define WIDTH_DURATION 12
/*
 * The minimum divisor of a rate, so that a barely recorded bucket does not dominate the bar scale.
 */
#define RATE_SECONDS_MIN 0.25

static double get_sample_rate(const struct timeline_bucket *bucket, const struct table_row *row)
{
	return row->self[0] / MAX(bucket->recorded_seconds, RATE_SECONDS_MIN);
}

/*
 * Return the row of @bucket, or NULL if it has no samples. *@next is the index of the next unused
 * row; call this for the buckets in order.
 */
static const struct table_row *get_bucket_row(const struct text_writer *writer,
					      const struct timeline_bucket *bucket, size_t *next)
{
	if (*next == writer->table.rows.count ||
	    writer->table.rows.items[*next]->time != bucket->time)
		return NULL;
	return writer->table.rows.items[(*next)++];
}

struct timeline_layout {
	double peak_rate; /* The largest get_sample_rate(). */
	int count_width, cost_width, precision;
};

/* Choose the layout and widen the group columns for all the rows of @timeline. */
static struct timeline_layout plan_layout(struct text_writer *writer,
					  const struct timeline *timeline)
{
	struct timeline_layout layout = { .count_width = WIDTH_SAMPLES };
	size_t next = 0;
	array_for_each(bucket, &timeline->buckets) {
		const struct table_row *row = get_bucket_row(writer, bucket, &next);
		if (!row)
			continue;
		layout.peak_rate = MAX(layout.peak_rate, get_sample_rate(bucket, row));
		text_fit_group_columns(writer, row->children.items[0]);
		writer->scratch.size = 0;
		cells_add_count(&writer->scratch, writer->profile, row->self[0], 0);
		cells_fit_text(&layout.count_width, buffer_get_text(&writer->scratch));
	}
	double peak_cost = layout.peak_rate * profile_get_seconds(writer->profile, 0, 1);
	layout.precision = report_get_cost_precision(peak_cost);
	layout.cost_width =
		MAX(WIDTH_COST, snprintf(NULL, 0, "%.*f", layout.precision, peak_cost) + 2);
	return layout;
}

static void add_titles(struct text_writer *writer, const struct timeline_layout *layout)
{
	struct buffer *out = &writer->out;
	if (!text_begin_titles(writer))
		return;
	cells_add_text(out, "time", WIDTH_TIME);
	cells_add_text(out, "recorded", WIDTH_DURATION);
	cells_add_text(out, cells_get_count_title(writer->profile), layout->count_width);
	if (writer->profile->measure != MEASURE_MEMORY)
		cells_add_text(out, cells_get_rate_title(writer->profile), layout->cost_width);
	cells_add_spaces(out, WIDTH_BAR);
	cells_add_text(out, "top %", WIDTH_PERCENT);
	text_add_group_titles(writer);
	text_end_titles(writer);
}

static int add_bucket_line(struct text_writer *writer, const struct timeline_bucket *bucket,
			   const struct table_row *row, const struct timeline_layout *layout)
{
	struct buffer *out = &writer->out;
	char cell[TIME_TEXT_SIZE];
	uint64_t count = row ? row->self[0] : 0;
	cells_add_text(out, time_format_timestamp(bucket->time, cell), WIDTH_TIME);
	cells_add_text(out, time_format_duration(bucket->recorded_seconds, cell), WIDTH_DURATION);
	cells_add_count(out, writer->profile, count, layout->count_width);

	double seconds_per_count = profile_get_seconds(writer->profile, 0, 1);
	if (seconds_per_count && bucket->recorded_seconds)
		cells_add_cost(out, count * seconds_per_count / bucket->recorded_seconds,
			       layout->precision, layout->cost_width);
	else if (writer->profile->measure != MEASURE_MEMORY)
		cells_add_text(out, "-", layout->cost_width);
	if (!row)
		return text_end_line(writer);

	cells_add_bar(out, get_sample_rate(bucket, row) / layout->peak_rate);
	const struct table_row *top = row->children.items[0];
	cells_add_percent(out, top->self[0], count, WIDTH_PERCENT);
	text_add_group_fields(writer, top);
	return text_end_line(writer);
}

void text_add_timeline_gap(struct text_writer *writer, const struct timeline *timeline,
			   size_t index)
{
	if (!index)
		return;
	int64_t start = timeline->buckets.items[index - 1].time + writer->profile->bucket_seconds;
	int64_t end = timeline->buckets.items[index].time;
	if (end <= start)
		return;
	char cell[TIME_TEXT_SIZE];
	cells_add_text(&writer->out, time_format_timestamp(start, cell), WIDTH_TIME);
	buffer_printf(&writer->out, "-- not recorded for %s --\n",
		      time_format_duration(end - start, cell));
}

int text_write_timeline(struct text_writer *writer)
{
	cleanup(timeline_free) struct timeline timeline = {};
	int ret = timeline_build(&timeline, writer->profile, 0, writer->err);
	if (ret == 0)
		ret = text_plan_group_columns(writer);
	if (ret < 0)
		return ret;
	const struct timeline_layout layout = plan_layout(writer, &timeline);
	add_titles(writer, &layout);
	const struct profile_source *source = &writer->profile->sources[0];
	size_t next = 0, next_kill = 0;
	for (size_t i = 0; i < timeline.buckets.count && !ret; i++) {
		const struct timeline_bucket *bucket = &timeline.buckets.items[i];
		text_add_timeline_gap(writer, &timeline, i);
		ret = add_bucket_line(writer, bucket, get_bucket_row(writer, bucket, &next),
				      &layout);
		int64_t limit = timeline_get_bucket_limit(&timeline, i);
		for (; !ret && next_kill < source->oom_kills.count &&
		       source->oom_kills.items[next_kill].kill.time_ms / 1000 < limit;
		     next_kill++)
			ret = text_add_oom_kill(writer, &source->oom_kills.items[next_kill]);
	}
	return ret;
}

int text_write_sessions(struct text_writer *writer)
{
	struct buffer *out = &writer->out;
	if (text_begin_titles(writer)) {
		cells_add_text(out, "from", WIDTH_TIME);
		cells_add_text(out, "to", WIDTH_TIME);
		cells_add_text(out, "samples", WIDTH_DURATION);
		cells_add_text(out, "session", 0);
		text_end_titles(writer);
	}
	array_for_each(session, &writer->report->sessions->entries) {
		char time[TIME_TEXT_SIZE];
		cells_add_text(out, time_format_timestamp(session->start_ms / 1000, time),
			       WIDTH_TIME);
		cells_add_text(out, time_format_timestamp(howmany(session->end_ms, 1000), time),
			       WIDTH_TIME);
		cells_add_number(out, session->sample_count, WIDTH_DURATION);
		cells_add_text(out, session->name, 0);
		cells_end_line(out);
	}
	return 0;
}
