/* Text output of the --by view, and of the groups in a timeline. */
#include "libpp/formats/text.h"
#include "libutil/error.h"

#define WIDTH_ID 9
#define WIDTH_COMM 17
/* Before another column, a function name or command line is shortened to this, except with -f. */
#define LONG_TEXT_WIDTH_MAX 72

/* The values that accompany a process id. */
enum process_detail {
	DETAIL_NONE,
	DETAIL_PID,
	DETAIL_PARENT,
	DETAIL_START
};

struct group_column {
	enum row_field field;
	enum process_detail detail;
	const char *title;
	int width; /* 0 for the last column. */
};

static bool add_column(struct text_writer *writer, struct group_column column)
{
	column.title = column.title ?: report_get_field_name(column.field);
	return array_push(&writer->group_columns, column);
}

static bool add_field_columns(struct text_writer *writer, enum row_field field)
{
	if (field == FIELD_COMM && report_groups_by(writer->options, FIELD_TGID))
		return true;
	if (field != FIELD_TGID)
		return add_column(writer, (struct group_column){ .field = field,
								 .width = field == FIELD_STATE
										  ? WIDTH_STATE
										  : WIDTH_NAME });
	static const struct group_column process_columns[] = {
		{ FIELD_TGID, DETAIL_PID, "pid", WIDTH_ID },
		{ FIELD_COMM, DETAIL_NONE, "comm", WIDTH_COMM },
		{ FIELD_TGID, DETAIL_PARENT, "parent", WIDTH_COMM },
		{ FIELD_TGID, DETAIL_START, "started", WIDTH_TIME },
	};
	for (size_t i = 0; i < ARRAY_SIZE(process_columns); i++)
		if (!add_column(writer, process_columns[i]))
			return false;
	return true;
}

/* Return the unescaped value of @column in @row, which is valid until ->scratch is reused. */
static const char *format_value(struct text_writer *writer, const struct group_column *column,
				const struct table_row *row)
{
	const struct profile_task *task = row->task;
	struct buffer *text = &writer->scratch;
	char time[TIME_TEXT_SIZE];
	text->size = 0;
	if (column->detail == DETAIL_PID && task->tgid != PROFILE_ALL)
		buffer_printf(text, "%u", task->tgid);
	else if (column->detail == DETAIL_PARENT && *task->parent_comm)
		buffer_printf(text, "%s", task->parent_comm);
	else if (column->detail == DETAIL_START && task->start_ms)
		buffer_printf(text, "%s", time_format_timestamp(task->start_ms / 1000, time));
	else if (column->detail)
		buffer_printf(text, "(unknown)");
	else
		table_append_field_text(&writer->table, row, column->field, text);
	return buffer_get_text(text);
}

int text_plan_group_columns(struct text_writer *writer)
{
	const struct report_options *options = writer->options;
	bool has_implicit_state =
		((writer->table.fields | writer->table.child_fields) & 1 << FIELD_STATE) &&
		!report_groups_by(options, FIELD_STATE);
	if (has_implicit_state && !add_field_columns(writer, FIELD_STATE))
		return error_no_memory(writer->err);
	for (size_t i = 0; i < options->group_field_count; i++)
		if (!add_field_columns(writer, options->group_fields[i]))
			return error_no_memory(writer->err);
	writer->group_columns.items[writer->group_columns.count - 1].width = 0;
	return 0;
}

void text_fit_group_columns(struct text_writer *writer, const struct table_row *row)
{
	array_for_each(column, &writer->group_columns) {
		if (!column->width)
			continue;
		cells_fit_text(&column->width, format_value(writer, column, row));
		if ((column->field == FIELD_FUNCTION || column->field == FIELD_CMDLINE) &&
		    !writer->options->long_filenames)
			column->width = MIN(column->width, LONG_TEXT_WIDTH_MAX + 1);
	}
}

void text_add_group_titles(struct text_writer *writer)
{
	array_for_each(column, &writer->group_columns)
		cells_add_text(&writer->out, column->title, column->width);
}

void text_add_group_fields(struct text_writer *writer, const struct table_row *row)
{
	array_for_each(column, &writer->group_columns)
		cells_add_shortened_text(&writer->out, format_value(writer, column, row),
					 column->width);
}

int text_write_groups(struct text_writer *writer)
{
	const struct table *table = &writer->table;
	int ret = text_plan_count_columns(
		writer,
		report_has_inclusive_counts(writer->options) ? SECONDARY_INCLUSIVE : SECONDARY_NONE,
		table->totals);
	if (ret == 0)
		ret = text_plan_group_columns(writer);
	if (ret < 0)
		return ret;
	array_for_each(row, &table->rows)
		text_fit_group_columns(writer, *row);

	if (text_begin_titles(writer)) {
		text_add_count_titles(writer);
		text_add_group_titles(writer);
		text_end_titles(writer);
	}
	for (size_t i = 0; i < table->rows.count && !ret; i++) {
		const struct table_row *row = table->rows.items[i];
		text_add_counts(writer, &(struct count_line){ .counts = row->self,
							      .totals = table->totals,
							      .secondary = row->inclusive,
							      .secondary_totals = table->totals });
		text_add_group_fields(writer, row);
		ret = text_end_line(writer);
	}
	return ret;
}
