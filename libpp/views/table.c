#include "libpp/views/table.h"

#include "libdb/format/dynsym.h"
#include "libpp/query/diagnose.h"
#include "libpp/symbols/symtab.h"
#include "libpp/views/function_filter.h"
#include "libpp/views/task_fields.h"
#include "libutil/error.h"

void table_free(struct table *table)
{
	array_for_each(row, &table->all_rows) {
		array_free(&(*row)->children);
		array_free(&(*row)->callers);
		array_free(&(*row)->callees);
		free(*row);
	}
	array_free(&table->all_rows);
	array_free(&table->rows);
	pool_free(&table->keys);
	map_free_pointers(&table->arcs);
	free(table->totals);
	free(table->is_included);
	ranking_free(&table->ranking);
}

bool table_has_address(const struct symtab *symtab, uint64_t offset)
{
	const struct dynsym_entry *entry = symtab ? symtab_get_dynsym_entry(symtab, offset) : NULL;
	return !entry || (entry->flags & DYNSYM_MACHINE_CODE);
}

const char **table_get_class_thread_names(const struct profile *profile)
{
	autofree uint64_t *task_counts = task_sum_counts(profile);
	autofree uint64_t *max_counts = calloc(profile->classes.count + 1, sizeof(*max_counts));
	const char **names = task_counts && max_counts
				     ? calloc(profile->classes.count + 1, sizeof(*names))
				     : NULL;
	for (size_t i = 0; names && i < profile->samples.count; i++) {
		const struct profile_sample *sample = &profile->samples.items[i];
		const char *name = profile->tasks.items[sample->task]->thread;
		if (*name && task_counts[sample->task] > max_counts[sample->class]) {
			max_counts[sample->class] = task_counts[sample->task];
			names[sample->class] = name;
		}
	}
	return names;
}

static struct field_key get_field_key(const struct table_row *row, enum row_field field)
{
	const struct profile_location *location = row->location;
	switch (field) {
	case FIELD_APPLICATION:
		return (struct field_key){ .value = (uintptr_t)row->application->info.path };
	case FIELD_IMAGE:
		return (struct field_key){ .value = (uintptr_t)location->image->info.path };
	case FIELD_FUNCTION:
		return (struct field_key){ .value = location->function->id };
	case FIELD_ADDRESS:
		return (struct field_key){ .value = table_has_address(location->symtab,
								      location->offset)
							    ? location->address
							    : 0 };
	case FIELD_FILE:
		return (struct field_key){ .value = (uintptr_t)location->file };
	case FIELD_LINE:
		return (struct field_key){ .value = *location->file ? location->line : 0 };
	case FIELD_STATE:
		return (struct field_key){ .value = row->state };
	case FIELD_TIME:
		return (struct field_key){ .value = row->time };
	default:
		return task_get_field_key(row->task, field);
	}
}

/* Return the value of @field in @row, or NULL if @field is numeric. */
static const char *get_field_string(const struct table_row *row, enum row_field field)
{
	switch (field) {
	case FIELD_APPLICATION:
		return row->application->info.path;
	case FIELD_IMAGE:
		return row->location->image->info.path;
	case FIELD_FUNCTION:
		return row->location->function->name;
	case FIELD_FILE:
		return row->location->file;
	case FIELD_STATE:
		return thread_state_get_name(row->state);
	default:
		return task_has_field(field) ? task_get_field_string(row->task, field) : nullptr;
	}
}

void table_append_field_text(const struct table *table, const struct table_row *row,
			     enum row_field field, struct buffer *out)
{
	const struct report_options *options = table->options;
	const char *string = get_field_string(row, field);
	const char *file = task_has_field(field) ? "" : row->location->file;
	if (field == FIELD_IMAGE || field == FIELD_APPLICATION)
		buffer_printf(out, "%s", table_format_file_name(options, string));
	else if (task_has_field(field))
		task_append_field_text(row->task, field, options, out);
	else if (field != FIELD_FILE && field != FIELD_LINE)
		buffer_printf(out, "%s", *string ? string : "(unknown)");
	else if (!*file)
		buffer_printf(out, "(no location information)");
	else if (field == FIELD_FILE || !row->location->line)
		buffer_printf(out, "%s", table_format_file_name(options, file));
	else
		buffer_printf(out, "%s:%u", table_format_file_name(options, file),
			      row->location->line);
}

/*
 * Find or add the child of @parent (or the top-level row, if @parent is NULL) whose grouping fields
 * equal those of @prototype. Returns NULL when out of memory or over TABLE_CELLS_MAX.
 */
static struct table_row *find_or_add_row(struct table *table, struct table_row *parent,
					 const struct table_row *prototype)
{
	struct field_key key[ROW_FIELD_COUNT + 1];
	key[0] = (struct field_key){ .value = parent ? parent->id + 1 : 0 };
	size_t length = 1;
	for (unsigned int remaining_fields = parent ? table->child_fields : table->fields;
	     remaining_fields; remaining_fields &= remaining_fields - 1)
		key[length++] = get_field_key(prototype, __builtin_ctz(remaining_fields));
	long id = pool_intern(&table->keys, key, length * sizeof(*key));
	if (id < (long)table->all_rows.count)
		return id < 0 ? NULL : table->all_rows.items[id];
	if (table->all_rows.count * table->counts_length > TABLE_CELLS_MAX)
		return NULL;

	struct table_row *row =
		calloc(1, sizeof(*row) + 2 * sizeof(uint64_t) * table->counts_length);
	if (!row || !array_push(&table->all_rows, row)) {
		free(row);
		return NULL;
	}
	row->id = id;
	row->task = prototype->task;
	row->location = prototype->location;
	row->application = prototype->application;
	row->time = prototype->time;
	row->state = prototype->state;
	row->inclusive = row->self + table->counts_length;
	bool added = parent ? array_push(&parent->children, row) : array_push(&table->rows, row);
	return added ? row : NULL;
}

static struct table_row make_row_prototype(const struct table *table,
					   const struct profile_task *task,
					   const struct profile_location *location,
					   enum thread_state state)
{
	return (struct table_row){
		.task = task,
		.location = location,
		.application =
			table->options->merge_libraries ? location->image : task->application,
		.state = state,
	};
}

struct table_row *table_find_or_add_row(struct table *table, const struct profile_task *task,
					const struct profile_location *location,
					enum thread_state state)
{
	struct table_row prototype = make_row_prototype(table, task, location, state);
	return find_or_add_row(table, NULL, &prototype);
}

static void add_sample_to_row(const struct table *table, struct table_row *row,
			      const struct profile_sample *sample, const uint64_t *task_counts)
{
	const struct profile *profile = table->profile;
	const struct profile_task *task = profile->tasks.items[sample->task];
	uint32_t column = profile_get_column_index(profile, sample->class, sample->diff_index);
	profile_accumulate_sample(profile, sample, row->self, column, table->column_count);
	row->has_multiple_states |= sample->state != row->state;
	if (task_counts && task_counts[task->id] > task_counts[row->task->id])
		row->task = task;
}

static bool add_samples(struct table *table)
{
	const struct profile *profile = table->profile;
	const struct report_options *options = table->options;
	bool attribute_to_inlined =
		options->attribute_to_inlined || options->view == VIEW_CALLGRAPH;
	bool by_id = (table->fields | table->child_fields) & (1 << FIELD_TGID | 1 << FIELD_TID);
	autofree uint64_t *task_counts = by_id ? task_sum_counts(profile) : NULL;
	if (by_id && !task_counts)
		return false;
	array_for_each(sample, &profile->samples) {
		uint32_t node = profile_get_self_node(sample);
		while (!attribute_to_inlined &&
		       profile_get_node_location(profile, node)->function->is_inlined &&
		       profile->stacks.nodes.items[node].parent)
			node = profile->stacks.nodes.items[node].parent;

		struct table_row prototype =
			make_row_prototype(table, profile->tasks.items[sample->task],
					   profile_get_node_location(profile, node), sample->state);
		prototype.time = sample->time;
		struct table_row *row = find_or_add_row(table, NULL, &prototype);
		if (!row)
			return false;
		add_sample_to_row(table, row, sample, task_counts);
		if (!table->child_fields)
			continue;
		if (!(row = find_or_add_row(table, row, &prototype)))
			return false;
		add_sample_to_row(table, row, sample, task_counts);
	}
	return true;
}

static void choose_fields(struct table *table)
{
	const struct report_options *options = table->options;
	unsigned int group_fields = 0;
	for (size_t i = 0; i < options->group_field_count; i++)
		group_fields |= 1 << options->group_fields[i] |
				(options->group_fields[i] == FIELD_LINE) << FIELD_FILE;
	bool splits_states = measure_has_waits(table->profile->measure) && !options->merge_states;
	unsigned int state_field = splits_states << FIELD_STATE;
	if (group_fields & (1 << FIELD_FUNCTION | 1 << FIELD_LINE))
		group_fields |= state_field;

	switch (options->view) {
	case VIEW_IMAGES:
		table->fields = 1 << FIELD_APPLICATION;
		table->child_fields = 1 << FIELD_IMAGE | state_field;
		break;
	case VIEW_GROUPS:
		table->fields = group_fields;
		break;
	case VIEW_TIMELINE:
		table->fields = 1 << FIELD_TIME;
		table->child_fields = group_fields ?: 1 << FIELD_COMM | state_field;
		break;
	default:
		table->fields = 1 << FIELD_APPLICATION | 1 << FIELD_FUNCTION | state_field;
		if (options->details)
			table->child_fields =
				1 << FIELD_ADDRESS | 1 << FIELD_FILE | 1 << FIELD_LINE;
	}
}

static bool is_row_included(const struct table *table, const struct table_row *row)
{
	return table->is_included[row->location->function->id];
}

/* Return false for a row of --by=line or --by=file that has only callers without a location. */
static bool is_row_informative(const struct table *table, const struct table_row *row)
{
	if (!(table->fields & 1 << FIELD_FILE) || *row->location->file ||
	    (table->fields & (1 << FIELD_FUNCTION | 1 << FIELD_IMAGE)))
		return true;
	for (uint32_t i = 0; i < table->counts_length; i++)
		if (row->self[i])
			return true;
	return false;
}

/* Return the counts by which @row is sorted and compared with the threshold. */
static const uint64_t *get_ranking_counts(const struct table *table, const struct table_row *row)
{
	return table->options->inclusive ? row->inclusive : row->self;
}

static bool meets_threshold(const struct table *table, const struct table_row *row)
{
	uint32_t class_count =
		table->options->view == VIEW_IMAGES ? 1 : table->profile->classes.count;
	return ranking_meets_threshold(&table->ranking, get_ranking_counts(table, row),
				       table->totals, class_count, table->options->threshold);
}

static void filter_rows(struct table *table,
			bool (*predicate)(const struct table *table, const struct table_row *row))
{
	size_t count = 0;
	array_for_each(row, &table->rows)
		if (predicate(table, *row))
			table->rows.items[count++] = *row;
	table->rows.count = count;
}

static int compare_fields(unsigned int fields, const struct table_row *a, const struct table_row *b)
{
	for (; fields; fields &= fields - 1) {
		enum row_field field = __builtin_ctz(fields);
		struct field_key left = get_field_key(a, field), right = get_field_key(b, field);
		int order =
			COMPARE(left.value, right.value) ?: COMPARE(left.start_ms, right.start_ms);
		const char *string = order ? get_field_string(a, field) : NULL;
		if (string)
			order = strcmp(string, get_field_string(b, field));
		if (order)
			return order;
	}
	return 0;
}

static int compare_by_key(const struct table *table, enum sort_key key, const struct table_row *a,
			  const struct table_row *b)
{
	const struct profile_function *left = a->location->function, *right = b->location->function;
	switch (key) {
	case SORT_SAMPLE:
		return profile_compare_counts(table->profile, get_ranking_counts(table, a),
					      get_ranking_counts(table, b))
			       ?: profile_compare_counts(table->profile, a->inclusive,
							 b->inclusive);
	case SORT_IMAGE:
		return compare_fields(1 << FIELD_IMAGE, a, b);
	case SORT_APPLICATION:
		return compare_fields(1 << FIELD_APPLICATION, a, b);
	case SORT_SYMBOL:
		return strcmp(left->name, right->name);
	case SORT_DEBUG:
		return strcmp(left->file, right->file) ?: COMPARE(left->line, right->line);
	default:
		return COMPARE(left->address, right->address) ?: COMPARE(left->id, right->id);
	}
}

/* Compare in the default order, which is by change in a difference of costs. */
static int compare_ranks(const struct table *table, const struct table_row *a,
			 const struct table_row *b)
{
	return ranking_compare_counts(&table->ranking, get_ranking_counts(table, a),
				      get_ranking_counts(table, b))
		       ?: ranking_compare_counts(&table->ranking, a->inclusive, b->inclusive);
}

struct sort_context {
	const struct table *table;
	unsigned int fields;
};

static int compare_rows(const void *left, const void *right, void *context)
{
	const struct sort_context *sort_context = context;
	const struct table *table = sort_context->table;
	const struct report_options *options = table->options;
	const struct table_row *a = *(struct table_row *const *)left;
	const struct table_row *b = *(struct table_row *const *)right;
	if (sort_context->fields & (1 << FIELD_TIME | 1 << FIELD_ADDRESS))
		return compare_fields(sort_context->fields, a, b);

	int order = 0;
	if (options->view == VIEW_SYMBOLS || options->view == VIEW_CALLGRAPH) {
		for (size_t i = 0; i < options->sort_key_count && !order; i++)
			order = compare_by_key(table, options->sort_keys[i], a, b);
		order = order ?: compare_ranks(table, a, b);
		for (int key = SORT_SAMPLE + 1; key < SORT_KEY_COUNT && !order; key++)
			order = compare_by_key(table, key, a, b);
		order = order ?: COMPARE(a->state, b->state);
	} else {
		order = compare_ranks(table, a, b) ?: compare_fields(sort_context->fields, a, b);
	}
	return options->reverse ? -order : order;
}

static void sort_rows(const struct table *table, unsigned int fields, struct table_row **rows,
		      size_t row_count)
{
	struct sort_context sort_context = { table, fields };
	if (row_count > 1)
		qsort_r(rows, row_count, sizeof(*rows), compare_rows, &sort_context);
}

static void update_visible_columns(struct table *table, const struct table_row *row)
{
	const char *application = row->application->info.path;
	table->has_dependent |= row->location->image->info.path != application;
	table->has_multiple_applications |=
		table->rows.items[0]->application->info.path != application;
}

int table_set_size_error(const struct table *table, struct error *err)
{
	return error_set(
		err, ENOMEM,
		"not enough memory for %zu rows of %u columns; select fewer samples or columns",
		table->all_rows.count + table->arcs.count, table->column_count);
}

int table_build(struct table *table, const struct report *report, struct error *err)
{
	int ret = report_check_recorded_fields(report, err);
	if (ret < 0)
		return ret;
	const struct report_options *options = report->options;
	table->profile = report->profile;
	table->options = options;
	table->column_count = profile_get_column_count(report->profile);
	table->counts_length = profile_get_counts_length(report->profile);
	table->totals = calloc(table->counts_length + 1, sizeof(*table->totals));
	table->is_included = function_filter_select(options, report->profile);
	choose_fields(table);
	if (!table->totals || !table->is_included ||
	    !ranking_init(&table->ranking, report->profile) || !add_samples(table))
		return table_set_size_error(table, err);

	bool uses_stacks = report_has_inclusive_counts(options);
	ret = uses_stacks ? table_add_calls(table, err) : 0;
	if (ret < 0)
		return ret;

	/* In a flat table, percentages are relative to the functions that pass -i and -e. */
	if (!uses_stacks)
		filter_rows(table, is_row_included);
	array_for_each(row, &table->rows)
		for (uint32_t i = 0; i < table->counts_length; i++)
			table->totals[i] += (*row)->self[i];
	filter_rows(table, is_row_included);
	if (!table->rows.count)
		return diagnose_no_functions(report->profile, &options->include_symbols, err);
	if (uses_stacks)
		filter_rows(table, is_row_informative);
	if (options->threshold)
		filter_rows(table, meets_threshold);

	sort_rows(table, table->fields, table->rows.items, table->rows.count);
	array_for_each(item, &table->rows) {
		struct table_row *row = *item;
		sort_rows(table, table->child_fields, row->children.items, row->children.count);
		update_visible_columns(table, row);
		array_for_each(arc, &row->callers)
			update_visible_columns(table, (*arc)->caller);
		array_for_each(arc, &row->callees)
			update_visible_columns(table, (*arc)->callee);
	}
	return 0;
}
