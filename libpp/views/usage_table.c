#include "libpp/views/usage_table.h"

#include "libpp/views/task_fields.h"
#include "libutil/error.h"

void usage_table_free(struct usage_table *table)
{
	array_free(&table->rows);
	array_free(&table->all_rows);
	array_free(&table->active_rows);
	free(table->task_rows);
}

static bool assign_rows(struct usage_table *table)
{
	cleanup(pool_free) struct pool keys = {};
	array_for_each(task, &table->profile->tasks) {
		struct field_key key[ROW_FIELD_COUNT];
		size_t length = 0;
		for (unsigned int fields = table->fields; fields; fields &= fields - 1)
			key[length++] = task_get_field_key(*task, __builtin_ctz(fields));
		long index = pool_intern(&keys, key, length * sizeof(*key));
		if (index < 0 ||
		    ((size_t)index == table->all_rows.count &&
		     !array_push(&table->all_rows, (struct usage_row){ .task = *task })))
			return false;
		table->task_rows[(*task)->id] = index;
	}
	return array_reserve(&table->rows, table->all_rows.count) &&
	       array_reserve(&table->active_rows, table->all_rows.count);
}

int usage_table_init(struct usage_table *table, const struct report *report, struct error *err)
{
	table->profile = report->profile;
	table->options = report->options;
	for (size_t i = 0; i < report->options->group_field_count; i++)
		table->fields |= 1 << report->options->group_fields[i];
	if (!table->fields)
		table->fields = 1 << FIELD_SERVICE;
	table->task_rows = calloc(table->profile->tasks.count + 1, sizeof(*table->task_rows));
	return table->task_rows && assign_rows(table) ? 0 : error_no_memory(err);
}

/* Begin the next interval of @row. Returns whether the row has memory at its start. */
static bool restart_row(struct usage_row *row)
{
	bool has_memory = false;
	for (size_t diff_index = 0; diff_index < ARRAY_SIZE(row->summaries); diff_index++) {
		struct usage_summary *summary = &row->summaries[diff_index];
		usage_summary_restart(summary);
		row->oom_kill_counts[diff_index] = 0;
		has_memory |= summary->start_bytes || summary->sizes.shared_bytes;
	}
	return has_memory;
}

static void restart_active_rows(struct usage_table *table)
{
	size_t active_count = 0;
	array_for_each(row, &table->active_rows) {
		(*row)->is_active = restart_row(*row);
		if ((*row)->is_active)
			table->active_rows.items[active_count++] = *row;
	}
	table->active_rows.count = active_count;
}

/* Return the row of @task, after adding it to ->active_rows if it is not there. */
static struct usage_row *activate_row(struct usage_table *table, uint32_t task)
{
	struct usage_row *row = &table->all_rows.items[table->task_rows[task]];
	if (!row->is_active)
		table->active_rows.items[table->active_rows.count++] = row;
	row->is_active = true;
	return row;
}

static void advance_source(struct usage_table *table, uint32_t diff_index, int64_t until)
{
	const struct profile_source *source = &table->profile->sources[diff_index];
	size_t *next = &table->next_changes[diff_index];
	for (; *next < source->usage_changes.count; ++*next) {
		const struct usage_change *change = &source->usage_changes.items[*next];
		if (change->second >= until)
			break;
		struct usage_row *row = activate_row(table, change->task);
		row->task = table->profile->tasks.items[change->task];
		usage_summary_apply(&row->summaries[diff_index], change);
		usage_summary_apply(&table->total.summaries[diff_index], change);
	}
	next = &table->next_kills[diff_index];
	for (table->first_kills[diff_index] = *next; *next < source->oom_kills.count; ++*next) {
		const struct oom_kill *kill = &source->oom_kills.items[*next].kill;
		if (kill->time_ms / 1000 >= until)
			break;
		activate_row(table, kill->task)->oom_kill_counts[diff_index]++;
		table->total.oom_kill_counts[diff_index]++;
	}
}

static int compare_names(const struct usage_table *table, const struct profile_task *a,
			 const struct profile_task *b)
{
	for (unsigned int fields = table->fields; fields; fields &= fields - 1) {
		enum row_field field = __builtin_ctz(fields);
		const char *name = task_get_field_string(a, field);
		int order = name ? strcmp(name, task_get_field_string(b, field))
				 : COMPARE(task_get_field_key(a, field).value,
					   task_get_field_key(b, field).value);
		if (order)
			return order;
	}
	return COMPARE(a->id, b->id);
}

/* An OOM victim ends without usage, so its growth would rank it last. */
static int compare_rows(const void *left, const void *right, void *context)
{
	const struct usage_table *table = context;
	const struct usage_row *a = *(const struct usage_row *const *)left;
	const struct usage_row *b = *(const struct usage_row *const *)right;
	uint32_t latest = table->profile->source_count - 1;
	const struct usage_summary *first = &a->summaries[latest], *second = &b->summaries[latest];
	int order = COMPARE(b->oom_kill_counts[latest], a->oom_kill_counts[latest]);
	if (!order && latest)
		order = COMPARE(usage_row_get_change(b), usage_row_get_change(a));
	if (!order)
		order = COMPARE(usage_summary_get_growth(second), usage_summary_get_growth(first));
	if (!order)
		order = COMPARE(second->peak_bytes, first->peak_bytes);
	if (!order)
		order = compare_names(table, a->task, b->task);
	return table->options->reverse ? -order : order;
}

/* The threshold of -t applies to the peak. */
static bool is_row_visible(const struct usage_table *table, const struct usage_row *row)
{
	for (uint32_t diff_index = 0; diff_index < table->profile->source_count; diff_index++) {
		const struct usage_summary *summary = &row->summaries[diff_index];
		double min_bytes = table->options->threshold / 100 *
				   table->total.summaries[diff_index].peak_bytes;
		if (row->oom_kill_counts[diff_index] ||
		    ((summary->peak_bytes || summary->sizes.shared_bytes) &&
		     summary->peak_bytes >= min_bytes))
			return true;
	}
	return false;
}

void usage_table_advance(struct usage_table *table, int64_t until)
{
	restart_row(&table->total);
	restart_active_rows(table);
	for (uint32_t diff_index = 0; diff_index < table->profile->source_count; diff_index++)
		advance_source(table, diff_index, until);
	table->rows.count = 0;
	array_for_each(row, &table->active_rows)
		if (is_row_visible(table, *row))
			table->rows.items[table->rows.count++] = *row;
	if (table->rows.count > 1)
		qsort_r(table->rows.items, table->rows.count, sizeof(*table->rows.items),
			compare_rows, table);
}
