/* The numeric columns of text tables: counts, percentages, CPUs and differences. */
#include "libpp/formats/text.h"
#include "libpp/model/cost.h"
#include "libpp/model/difference.h"
#include "libpp/views/header_memory.h"
#include "libutil/error.h"

#define WIDTH_CUMULATIVE 14
#define WIDTH_CUMULATIVE_PERCENT 11

enum column_type {
	COLUMN_COUNT,
	COLUMN_PERCENT,
	COLUMN_CUMULATIVE_COUNT,
	COLUMN_CUMULATIVE_PERCENT,
	COLUMN_RATE,
	/* The remaining types occur only in differences. */
	COLUMN_SHARE_CHANGE,
	COLUMN_BEFORE,
	COLUMN_AFTER,
	COLUMN_CHANGE,
	COLUMN_CUMULATIVE_CHANGE,
	COLUMN_CHANGE_PERCENT,
};

struct count_column {
	enum column_type type;
	const char *title;
	int width;
	uint32_t class;
	bool is_secondary;
	/* For a cost: the number of decimal places. For COLUMN_RATE: the rate of one count. */
	int precision;
	double rate_per_count;
};

/* The properties of the columns that are being added. */
struct column_builder {
	struct text_writer *writer;
	struct count_column prototype;
	int count_width, cost_width;
	bool failed;
};

static void add_column(struct column_builder *builder, enum column_type type, const char *title,
		       int min_width)
{
	struct count_column column = builder->prototype;
	column.type = type;
	column.title = title;
	column.width = MAX(min_width, (int)strlen(title) + 2);
	builder->failed |= !array_push(&builder->writer->count_columns, column);
}

static void add_cost_columns(struct column_builder *builder, enum secondary_counts secondary)
{
	int width = builder->cost_width;
	add_column(builder, COLUMN_BEFORE, "before", width);
	add_column(builder, COLUMN_AFTER, "after", width);
	add_column(builder, COLUMN_CHANGE, "change", width + strlen("+~"));
	if (builder->writer->options->accumulated)
		add_column(builder, COLUMN_CUMULATIVE_CHANGE, "cum. change", width + strlen("+"));
	add_column(builder, COLUMN_CHANGE_PERCENT, "change %", WIDTH_DIFFERENCE);
	builder->prototype.is_secondary = true;
	if (secondary == SECONDARY_INCLUSIVE) {
		add_column(builder, COLUMN_BEFORE, "incl. before", width);
		add_column(builder, COLUMN_AFTER, "incl. after", width);
	}
	if (secondary != SECONDARY_NONE)
		add_column(builder, COLUMN_CHANGE,
			   secondary == SECONDARY_SELF ? "self change" : "incl. change",
			   width + strlen("+~"));
}

static void add_share_columns(struct column_builder *builder, const char *count_title,
			      const char *percent_title, const char *rate_title)
{
	const struct text_writer *writer = builder->writer;
	bool is_accumulated = writer->options->accumulated && !builder->prototype.is_secondary;
	add_column(builder, COLUMN_COUNT, count_title, builder->count_width);
	const char *cumulative_title =
		writer->profile->measure == MEASURE_MEMORY ? "cum. bytes" : "cum. samples";
	if (is_accumulated)
		add_column(builder, COLUMN_CUMULATIVE_COUNT,
			   measure_has_waits(writer->profile->measure) ? "cum. seconds"
								       : cumulative_title,
			   MAX(builder->count_width, WIDTH_CUMULATIVE));
	add_column(builder, COLUMN_PERCENT, percent_title, WIDTH_PERCENT);
	if (is_accumulated)
		add_column(builder, COLUMN_CUMULATIVE_PERCENT, "cum. %", WIDTH_CUMULATIVE_PERCENT);
	if (writer->profile->source_count == 2)
		add_column(builder, COLUMN_SHARE_CHANGE, "diff %", WIDTH_DIFFERENCE);
	else if (rate_title && writer->options->view == VIEW_GROUPS &&
		 builder->prototype.rate_per_count)
		add_column(builder, COLUMN_RATE, rate_title, builder->cost_width);
}

/* Return a builder whose widths and precision suit the values of @class up to @totals. */
static struct column_builder make_column_builder(struct text_writer *writer, uint32_t class,
						 const uint64_t *totals)
{
	const struct profile *profile = writer->profile;
	if (profile->measure == MEASURE_MEMORY)
		return (struct column_builder){ .writer = writer,
						.prototype.class = class,
						.count_width = WIDTH_SIZE,
						.cost_width = WIDTH_SIZE };
	uint32_t first = profile_get_column_index(profile, class, 0);
	double rate_per_count = profile_get_rate(profile, first, 1);
	double max_cost = rate_per_count * totals[first];
	if (ranking_compares_costs(profile, class)) {
		struct profile_difference total =
			profile_compute_difference(profile, class, totals, totals);
		max_cost = MAX(total.before, total.after);
	}
	int precision = report_get_cost_precision(max_cost);
	int cost_length = snprintf(NULL, 0, "%.*f", precision, max_cost);
	writer->scratch.size = 0;
	cells_add_count(&writer->scratch, profile,
			MAX(totals[first], totals[first + profile->source_count - 1]), 0);
	return (struct column_builder){
		.writer = writer,
		.prototype = { .class = class,
			       .precision = precision,
			       .rate_per_count = rate_per_count },
		.count_width = MAX(WIDTH_SAMPLES, writer->scratch.size + 1),
		.cost_width = MAX(WIDTH_COST, cost_length + 2),
	};
}

int text_plan_count_columns(struct text_writer *writer, enum secondary_counts secondary,
			    const uint64_t *totals)
{
	const struct profile *profile = writer->profile;
	bool has_waits = measure_has_waits(profile->measure);
	for (uint32_t class = 0; class < profile->classes.count; class++) {
		struct column_builder builder = make_column_builder(writer, class, totals);
		if (ranking_compares_costs(profile, class)) {
			add_cost_columns(&builder, secondary);
		} else {
			add_share_columns(&builder, cells_get_count_title(profile), "%",
					  cells_get_rate_title(profile));
			builder.prototype.is_secondary = true;
			if (secondary == SECONDARY_SELF)
				add_share_columns(&builder, "self", "self %", NULL);
			else if (secondary == SECONDARY_INCLUSIVE)
				add_share_columns(&builder, "incl.", "incl. %",
						  has_waits ? "incl. threads" : "incl. CPUs");
		}
		if (builder.failed)
			return error_no_memory(writer->err);
	}
	return 0;
}

void text_add_count_titles(struct text_writer *writer)
{
	array_for_each(column, &writer->count_columns)
		cells_add_text(&writer->out, column->title, column->width);
}

static void format_share_change(const struct profile_difference *change, char *text, size_t size)
{
	const char *noise_suffix = change->is_noise ? "~" : "";
	int precision = 4;
	if (change->percent >= 1000)
		precision = 0;
	else if (change->percent >= 100)
		precision = 3;
	if (!change->before || !change->after)
		snprintf(text, size, "%s%s", change->after ? "+++" : "---", noise_suffix);
	else
		snprintf(text, size, "%+.*f%s", precision, change->percent, noise_suffix);
}

static void add_cost(struct text_writer *writer, const struct count_column *column, double cost)
{
	if (writer->profile->measure == MEASURE_MEMORY)
		cells_add_size(&writer->out, cost, column->width);
	else
		cells_add_cost(&writer->out, cost, column->precision, column->width);
}

static void format_cost_change(const struct text_writer *writer, const struct count_column *column,
			       double change, const char *suffix, char *text, size_t size)
{
	char bytes[SIZE_TEXT_SIZE];
	if (writer->profile->measure == MEASURE_MEMORY)
		snprintf(text, size, "%s%s", header_format_size_change(change, bytes), suffix);
	else
		snprintf(text, size, "%+.*f%s", column->precision, change, suffix);
}

static void add_change(struct text_writer *writer, const struct count_column *column,
		       const struct profile_difference *change)
{
	char text[64];
	if (!change->percent)
		snprintf(text, sizeof(text), "0");
	else if (column->type == COLUMN_SHARE_CHANGE)
		format_share_change(change, text, sizeof(text));
	else if (column->type == COLUMN_CHANGE)
		format_cost_change(writer, column, change->after - change->before,
				   change->is_noise ? "~" : "", text, sizeof(text));
	else if (!change->before || !change->after)
		snprintf(text, sizeof(text), "%s", change->after ? "new" : "gone");
	else
		snprintf(text, sizeof(text), "%+.*f", change->percent < 1000, change->percent);
	const char *color = change->percent > 0 ? "31" : "34";
	cells_set_style(&writer->out, writer->report, change->is_noise ? "2" : color);
	cells_add_text(&writer->out, text, column->width);
	cells_set_style(&writer->out, writer->report, "0");
}

static void add_cumulative_change(struct text_writer *writer, const struct count_column *column,
				  const struct count_line *line)
{
	struct profile_difference sum = profile_compute_difference(writer->profile, column->class,
								   line->cumulative, line->totals);
	char text[64];
	format_cost_change(writer, column, sum.after - sum.before, "", text, sizeof(text));
	cells_add_text(&writer->out, sum.percent ? text : "0", column->width);
}

static void add_cell(struct text_writer *writer, const struct count_column *column,
		     const struct count_line *line, const uint64_t *counts, const uint64_t *totals,
		     const struct profile_difference *change)
{
	const struct profile *profile = writer->profile;
	struct buffer *out = &writer->out;
	uint32_t first = profile_get_column_index(profile, column->class, 0);
	uint32_t last = first + profile->source_count - 1;
	/* As in OProfile, such a row shows its old count, unless it is next to a running total. */
	bool is_baseline_only = counts[first] && !counts[last] &&
				(column->is_secondary || !writer->options->accumulated);
	switch (column->type) {
	case COLUMN_COUNT:
		return cells_add_count(out, profile, counts[is_baseline_only ? first : last],
				       column->width);
	case COLUMN_PERCENT:
		if (is_baseline_only)
			return cells_add_text(out, "---", column->width);
		return cells_add_percent(out, counts[last], totals[last], column->width);
	case COLUMN_CUMULATIVE_COUNT:
		return cells_add_count(out, profile, line->cumulative[last], column->width);
	case COLUMN_CUMULATIVE_PERCENT:
		return cells_add_percent(out, line->cumulative[last], totals[last], column->width);
	case COLUMN_RATE:
		return cells_add_cost(out, counts[last] * column->rate_per_count, column->precision,
				      column->width);
	case COLUMN_BEFORE:
		return add_cost(writer, column, change->before);
	case COLUMN_AFTER:
		return add_cost(writer, column, change->after);
	case COLUMN_CUMULATIVE_CHANGE:
		return add_cumulative_change(writer, column, line);
	default:
		return add_change(writer, column, change);
	}
}

void text_add_counts(struct text_writer *writer, const struct count_line *line)
{
	const struct profile *profile = writer->profile;
	if (writer->options->accumulated)
		for (uint32_t i = 0; i < profile_get_counts_length(profile); i++)
			line->cumulative[i] += line->counts[i];

	struct profile_difference change = {};
	array_for_each(column, &writer->count_columns) {
		const uint64_t *counts = column->is_secondary ? line->secondary : line->counts;
		const uint64_t *totals =
			column->is_secondary ? line->secondary_totals : line->totals;
		if (!counts) {
			cells_add_spaces(&writer->out, column->width);
			continue;
		}
		bool has_new_counts = column == writer->count_columns.items ||
				      column[-1].class != column->class ||
				      column[-1].is_secondary != column->is_secondary;
		if (has_new_counts && profile->source_count == 2)
			change = profile_compute_difference(profile, column->class, counts, totals);
		add_cell(writer, column, line, counts, totals, &change);
	}
}

void text_add_difference_legend(struct text_writer *writer)
{
	static const char *const units[][2] = {
		[DIFFERENCE_RATE] = { "CPUs", "threads" },
		[DIFFERENCE_SECONDS] = { "CPU seconds per run", "seconds per run" },
	};
	const struct profile *profile = writer->profile;
	for (uint32_t class = 0; class < profile->classes.count; class++) {
		if (!ranking_compares_costs(profile, class) || profile->measure == MEASURE_MEMORY)
			continue;
		buffer_printf(&writer->out,
			      "Before, after and change are in %s. A change marked ~ is within "
			      "noise.\n",
			      units[profile_get_difference_unit(profile, class)]
				   [measure_has_waits(profile->measure)]);
		return;
	}
	buffer_printf(&writer->out, "A change marked ~ is within sampling noise.\n");
}
