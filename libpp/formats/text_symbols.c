/* Text output of the -l, -d and -c views. */
#include <inttypes.h>

#include "libpp/formats/text.h"
#include "libutil/error.h"

#define WIDTH_LINE 28
#define SEPARATOR_LENGTH 79

struct symbol_writer {
	struct text_writer *writer;
	int address_digits, line_width, image_width, application_width;
	/*
	 * Count arrays: the cumulative counts of -a for top-level and for nested lines, and the
	 * totals of the current group of callers or callees.
	 */
	uint64_t *cumulative, *nested_cumulative, *block_totals;
};

/* The numeric and source position columns of one output line. */
struct output_line {
	struct count_line numbers;
	bool has_address;
	uint64_t address;
	const char *file;
	uint32_t line_number;
};

static void add_titles(const struct symbol_writer *symbols)
{
	struct text_writer *writer = symbols->writer;
	struct buffer *out = &writer->out;
	if (!text_begin_titles(writer))
		return;
	if (writer->options->show_address)
		cells_add_text(out, "vma", symbols->address_digits + 1);
	text_add_count_titles(writer);
	if (writer->options->debug_info)
		cells_add_text(out, "linenr info", symbols->line_width);
	if (writer->table.has_dependent)
		cells_add_text(out, "image name", symbols->image_width);
	if (writer->table.has_multiple_applications)
		cells_add_text(out, "app name", symbols->application_width);
	if (writer->table.fields & 1 << FIELD_STATE)
		cells_add_text(out, "state", WIDTH_STATE);
	cells_add_text(out, "symbol name", 0);
	text_end_titles(writer);
}

/* Return the text of a source position, which is valid until ->scratch is reused. */
static const char *format_position(struct text_writer *writer, const char *file, uint32_t line)
{
	if (!*file)
		return "(no location information)";
	writer->scratch.size = 0;
	buffer_printf(&writer->scratch, "%s", table_format_file_name(writer->options, file));
	if (line)
		buffer_printf(&writer->scratch, ":%u", line);
	return buffer_get_text(&writer->scratch);
}

static void add_numbers(const struct symbol_writer *symbols, const struct output_line *line)
{
	struct text_writer *writer = symbols->writer;
	const struct report_options *options = writer->options;
	struct buffer *out = &writer->out;
	if (options->show_address && !line->has_address)
		cells_add_spaces(out, symbols->address_digits + 1);
	else if (options->show_address)
		buffer_printf(out, "%0*" PRIx64 " ", symbols->address_digits, line->address);
	text_add_counts(writer, &line->numbers);
	if (options->debug_info)
		cells_add_text(out, format_position(writer, line->file, line->line_number),
			       symbols->line_width);
}

static void add_function(const struct symbol_writer *symbols, const struct table_row *row,
			 struct output_line line, unsigned int flags)
{
	struct text_writer *writer = symbols->writer;
	const struct profile_function *function = row->location->function;
	line.has_address = table_has_address(function->symtab, function->start);
	line.address = function->address;
	line.file = function->file;
	line.line_number = function->line;
	add_numbers(symbols, &line);
	if (writer->table.has_dependent)
		cells_add_text(&writer->out,
			       table_format_file_name(writer->options, function->image->info.path),
			       symbols->image_width);
	if (writer->table.has_multiple_applications)
		cells_add_text(&writer->out,
			       table_format_file_name(writer->options, row->application->info.path),
			       symbols->application_width);
	if (writer->table.fields & 1 << FIELD_STATE)
		text_add_field(writer, row, FIELD_STATE, WIDTH_STATE);
	cells_add_function(&writer->out, function, flags);
}

static void add_primary_line(const struct symbol_writer *symbols, const struct table_row *row)
{
	const uint64_t *totals = symbols->writer->table.totals;
	struct output_line line = { .numbers = { row->self, totals, row->inclusive, totals,
						 symbols->cumulative } };
	add_function(symbols, row, line, 0);
}

/*
 * Begin a group of indented lines. Their percentages are relative to @sums, or to the table's
 * totals with --global-percent.
 */
static struct output_line begin_nested_lines(const struct symbol_writer *symbols,
					     const uint64_t *sums)
{
	const struct text_writer *writer = symbols->writer;
	memset(symbols->nested_cumulative, 0, writer->table.counts_length * sizeof(uint64_t));
	return (struct output_line){
		.numbers.totals = writer->options->global_percent ? writer->table.totals : sums,
		.numbers.cumulative = symbols->nested_cumulative,
	};
}

static void add_details(const struct symbol_writer *symbols, const struct table_row *row)
{
	struct output_line line = begin_nested_lines(symbols, row->self);
	array_for_each(child, &row->children) {
		line.numbers.counts = (*child)->self;
		line.has_address =
			table_has_address((*child)->location->symtab, (*child)->location->offset);
		line.address = (*child)->location->address;
		line.file = (*child)->location->file;
		line.line_number = (*child)->location->line;
		cells_end_line(&symbols->writer->out);
		cells_add_spaces(&symbols->writer->out, 2);
		add_numbers(symbols, &line);
	}
}

/* Sum @arcs and @self into ->block_totals, and begin their lines. @self may be NULL. */
static struct output_line begin_arcs(const struct symbol_writer *symbols,
				     struct table_arc *const *arcs, size_t arc_count,
				     const uint64_t *self)
{
	for (uint32_t index = 0; index < symbols->writer->table.counts_length; index++) {
		symbols->block_totals[index] = self ? self[index] : 0;
		for (size_t i = 0; i < arc_count; i++)
			symbols->block_totals[index] += arcs[i]->counts[index];
	}
	return begin_nested_lines(symbols, symbols->block_totals);
}

static void add_arc(const struct symbol_writer *symbols, const struct table_row *row,
		    struct output_line line, const uint64_t *counts, unsigned int flags)
{
	struct text_writer *writer = symbols->writer;
	const struct profile *profile = writer->profile;
	bool is_share_difference =
		profile->source_count == 2 && !ranking_compares_costs(profile, 0);
	bool is_visible =
		counts == row->self || is_share_difference ||
		ranking_meets_threshold(&writer->table.ranking, counts, symbols->block_totals,
					profile->classes.count, writer->options->threshold);
	if (!is_visible)
		return;
	line.numbers.counts = counts;
	cells_add_spaces(&writer->out, 2);
	add_function(symbols, row, line, flags);
	if (counts == row->self)
		cells_add_text(&writer->out, " [self]", 0);
	cells_end_line(&writer->out);
}

static void add_separator(struct text_writer *writer)
{
	char dashes[SEPARATOR_LENGTH];
	buffer_add(&writer->out, memset(dashes, '-', sizeof(dashes)), sizeof(dashes));
}

static void add_callgraph_block(const struct symbol_writer *symbols, const struct table_row *row)
{
	struct text_writer *writer = symbols->writer;
	struct output_line line = begin_arcs(symbols, row->callers.items, row->callers.count, NULL);
	for (size_t i = row->callers.count; i > 0; i--) {
		const struct table_arc *arc = row->callers.items[i - 1];
		add_arc(symbols, arc->caller, line, arc->counts, arc->caller_flags);
	}

	cells_set_style(&writer->out, writer->report, "1");
	add_primary_line(symbols, row);
	cells_set_style(&writer->out, writer->report, "0");
	cells_end_line(&writer->out);

	/* A credited caller's self count is also in one of its calls, so their sum is too large. */
	if (measure_credits_callers(writer->profile->measure))
		line = begin_arcs(symbols, NULL, 0, row->inclusive);
	else
		line = begin_arcs(symbols, row->callees.items, row->callees.count, row->self);
	struct table_arc *const *callees = row->callees.items;
	size_t i = 0;
	for (; i < row->callees.count &&
	       ranking_compare_counts(&writer->table.ranking, callees[i]->counts, row->self) < 0;
	     i++)
		add_arc(symbols, callees[i]->callee, line, callees[i]->counts,
			callees[i]->callee_flags);
	add_arc(symbols, row, line, row->self, 0);
	for (; i < row->callees.count; i++)
		add_arc(symbols, callees[i]->callee, line, callees[i]->counts,
			callees[i]->callee_flags);
	add_separator(writer);
}

/* Widen the columns for the names of @row, unless its element of @is_fitted is set. */
static void fit_row(struct symbol_writer *symbols, const struct table_row *row, bool *is_fitted)
{
	struct text_writer *writer = symbols->writer;
	const struct report_options *options = writer->options;
	const struct profile_function *function = row->location->function;
	if (is_fitted[row->id])
		return;
	is_fitted[row->id] = true;
	if (function->address > UINT32_MAX && table_has_address(function->symtab, function->start))
		symbols->address_digits = 16;
	cells_fit_text(&symbols->image_width,
		       table_format_file_name(options, function->image->info.path));
	cells_fit_text(&symbols->application_width,
		       table_format_file_name(options, row->application->info.path));
	if (options->debug_info)
		cells_fit_text(&symbols->line_width,
			       format_position(writer, function->file, function->line));
}

static bool fit_columns(struct symbol_writer *symbols)
{
	const struct table *table = &symbols->writer->table;
	autofree bool *is_fitted = calloc(table->all_rows.count + 1, sizeof(*is_fitted));
	if (!is_fitted)
		return false;
	array_for_each(row, &table->rows) {
		fit_row(symbols, *row, is_fitted);
		array_for_each(arc, &(*row)->callers)
			fit_row(symbols, (*arc)->caller, is_fitted);
		array_for_each(arc, &(*row)->callees)
			fit_row(symbols, (*arc)->callee, is_fitted);
	}
	return true;
}

int text_write_symbols(struct text_writer *writer)
{
	size_t length = writer->table.counts_length;
	autofree uint64_t *sums = calloc(3 * length, sizeof(*sums));
	if (!sums)
		return error_no_memory(writer->err);
	struct symbol_writer symbols = {
		.writer = writer,
		.address_digits = 8,
		.line_width = WIDTH_LINE,
		.image_width = WIDTH_NAME,
		.application_width = WIDTH_NAME,
		.cumulative = sums,
		.nested_cumulative = sums + length,
		.block_totals = sums + 2 * length,
	};
	if (!fit_columns(&symbols))
		return error_no_memory(writer->err);
	int ret = text_plan_count_columns(
		writer, writer->options->inclusive ? SECONDARY_INCLUSIVE : SECONDARY_NONE,
		writer->table.totals);
	if (ret < 0)
		return ret;

	bool is_callgraph = writer->options->view == VIEW_CALLGRAPH;
	add_titles(&symbols);
	if (is_callgraph) {
		add_separator(writer);
		ret = text_end_line(writer);
	}
	for (size_t i = 0; i < writer->table.rows.count && !ret; i++) {
		const struct table_row *row = writer->table.rows.items[i];
		if (is_callgraph) {
			add_callgraph_block(&symbols, row);
		} else {
			add_primary_line(&symbols, row);
			add_details(&symbols, row);
		}
		ret = text_end_line(writer);
	}
	return ret;
}
