/* The text format: its header and the image summary. */
#include "libpp/formats/text.h"

#include "libutil/error.h"

#define WIDTH_CLASS 18

static void writer_free(struct text_writer *writer)
{
	table_free(&writer->table);
	array_free(&writer->count_columns);
	array_free(&writer->group_columns);
	buffer_free(&writer->out);
	buffer_free(&writer->scratch);
}

int text_end_line(struct text_writer *writer)
{
	cells_end_line(&writer->out);
	writer->out.failed |= writer->scratch.failed;
	return report_flush_buffer(&writer->out, writer->file, false, writer->err);
}

bool text_begin_titles(struct text_writer *writer)
{
	if (!writer->options->no_header)
		cells_set_style(&writer->out, writer->report, "1");
	return !writer->options->no_header;
}

void text_end_titles(struct text_writer *writer)
{
	cells_set_style(&writer->out, writer->report, "0");
	cells_end_line(&writer->out);
}

void text_add_field(struct text_writer *writer, const struct table_row *row, enum row_field field,
		    int width)
{
	writer->scratch.size = 0;
	table_append_field_text(&writer->table, row, field, &writer->scratch);
	cells_add_text(&writer->out, buffer_get_text(&writer->scratch), width);
}

static void add_summary_titles(struct text_writer *writer, const char *indent)
{
	struct buffer *out = &writer->out;
	if (!text_begin_titles(writer))
		return;
	buffer_printf(out, "%s", indent);
	array_for_each(class, &writer->profile->classes) {
		writer->scratch.size = 0;
		report_append_class_title(writer->profile, *class, &writer->scratch);
		if (writer->scratch.size >= WIDTH_CLASS) {
			writer->scratch.size = WIDTH_CLASS - strlen("...|");
			buffer_printf(&writer->scratch, "...");
		}
		cells_add_text(out, buffer_get_text(&writer->scratch), 1 - WIDTH_CLASS);
		buffer_add_u8(out, '|');
	}
	char titles[WIDTH_CLASS + 1];
	snprintf(titles, sizeof(titles), "%9s|      %%|", cells_get_count_title(writer->profile));
	const char *const lines[] = { titles, "------------------" };
	for (size_t line = 0; line < ARRAY_SIZE(lines); line++) {
		buffer_printf(out, "\n%s", indent);
		for (size_t class = 0; class < writer->profile->classes.count; class++)
			buffer_printf(out, "%s", lines[line]);
	}
	text_end_titles(writer);
}

static int add_summary_row(struct text_writer *writer, const struct table_row *row,
			   enum row_field name, const uint64_t *totals)
{
	for (uint32_t column = 0; column < writer->table.column_count; column++) {
		cells_add_count(&writer->out, writer->profile, row->self[column], -WIDTH_SAMPLES);
		cells_add_spaces(&writer->out, 1);
		cells_add_percent(&writer->out, row->self[column], totals[column], 1);
	}
	if (name == FIELD_IMAGE && (writer->table.child_fields & 1 << FIELD_STATE))
		text_add_field(writer, row, FIELD_STATE, WIDTH_STATE);
	text_add_field(writer, row, name, 0);
	return text_end_line(writer);
}

static int write_images(struct text_writer *writer)
{
	const struct table *table = &writer->table;
	add_summary_titles(writer, "");
	int ret = 0;
	for (size_t i = 0; i < table->rows.count && !ret; i++) {
		const struct table_row *row = table->rows.items[i];
		ret = add_summary_row(writer, row, FIELD_APPLICATION, table->totals);
		if (row->children.count == 1 && !(table->child_fields & 1 << FIELD_STATE) &&
		    row->location->image->info.path == row->application->info.path)
			continue;
		add_summary_titles(writer, "\t");
		for (size_t j = 0; j < row->children.count && !ret; j++) {
			buffer_add_u8(&writer->out, '\t');
			ret = add_summary_row(writer, row->children.items[j], FIELD_IMAGE,
					      writer->options->global_percent ? table->totals
									      : row->self);
		}
	}
	return ret;
}

/* Return @options, with the service as the default group of a timeline. */
static struct report_options add_default_groups(struct report_options options,
						const struct profile *profile)
{
	if (options.view != VIEW_TIMELINE || options.group_field_count)
		return options;
	if (measure_has_waits(profile->measure))
		options.group_fields[options.group_field_count++] = FIELD_STATE;
	options.group_fields[options.group_field_count++] = FIELD_SERVICE;
	return options;
}

static int write_text(const struct report *report, FILE *file, struct error *err)
{
	static int (*const views[])(struct text_writer *writer) = {
		[VIEW_IMAGES] = write_images,	       [VIEW_SYMBOLS] = text_write_symbols,
		[VIEW_GROUPS] = text_write_groups,     [VIEW_CALLGRAPH] = text_write_symbols,
		[VIEW_TREE] = text_write_tree,	       [VIEW_TIMELINE] = text_write_timeline,
		[VIEW_SESSIONS] = text_write_sessions,
	};
	const struct report_options options = add_default_groups(*report->options, report->profile);
	struct report text_report = *report;
	text_report.options = &options;
	cleanup(writer_free) struct text_writer writer = {
		.report = &text_report,
		.options = &options,
		.profile = report->profile,
		.file = file,
		.err = err,
	};
	enum report_view view = report->options->view;
	int ret = view == VIEW_TREE || view == VIEW_SESSIONS || options.shows_usage
			  ? 0
			  : table_build(&writer.table, &text_report, err);
	if (ret < 0)
		return ret;

	if (report->profile && !report->options->no_header) {
		report_append_header(report->profile, &writer.out);
		report_append_debug_package_hints(report->profile, &writer.out);
		if (report->profile->source_count == 2 && !options.shows_usage)
			text_add_difference_legend(&writer);
	}
	ret = options.shows_usage ? text_write_usage(&writer) : views[view](&writer);
	if (ret < 0)
		return ret;
	text_add_memory_remainders(&writer);
	return report_flush_buffer(&writer.out, file, true, err);
}

const struct format format_text = {
	.name = "text",
	.flags = FORMAT_HAS_HEADER | FORMAT_DIFFERENCES,
	.views = ~0U,
	.write = write_text,
};
