/* The record fields of each view. A row produces one record per class in which it has samples. */
#include <inttypes.h>
#include <math.h>

#include "libpp/formats/records_keys.h"
#include "libpp/model/cost.h"
#include "libpp/model/difference.h"
#include "libpp/views/calltree.h"
#include "libpp/views/table.h"
#include "libpp/views/timeline.h"
#include "libutil/error.h"

/* The names of the fields for one column. */
struct column_names {
	const char *count, *seconds, *bytes, *percent, *cpu_seconds, *cpus, *cost;
};

struct count_names {
	struct column_names latest, before;
	const char *change, *noise, *cost_change;
};

#define COLUMN_NAMES(count, prefix, suffix)                                                        \
	{ count suffix,                                                                            \
	  prefix "seconds" suffix,                                                                 \
	  prefix "bytes" suffix,                                                                   \
	  prefix "percent" suffix,                                                                 \
	  prefix "cpu_seconds" suffix,                                                             \
	  prefix "cpus" suffix,                                                                    \
	  prefix "cost" suffix }
#define COUNT_NAMES(count, prefix)                                                                 \
	{ COLUMN_NAMES(count, prefix, ""), COLUMN_NAMES(count, prefix, "_before"),                 \
	  prefix "change", prefix "noise", prefix "cost_change" }
static const struct count_names sample_names = COUNT_NAMES("samples", "");
static const struct count_names inclusive_names = COUNT_NAMES("inclusive", "inclusive_");
static const struct count_names self_names = COUNT_NAMES("self", "self_");

struct view_writer {
	struct record_writer *records;
	const struct report_options *options;
	const struct profile *profile;
	struct table table;
	struct calltree calltree;
	struct timeline timeline;
	const uint64_t *totals;	   /* NULL for rows that have no percentage. */
	const char **thread_names; /* Indexed by class. */
};

/* The input for one record. */
struct record_data {
	/*
	 * Indexed by column. @secondary_counts are the inclusive counts, or the self counts in a
	 * tree.
	 */
	const uint64_t *counts, *secondary_counts;
	const struct table_row *row;
	const struct table_arc *arc;
	const struct timeline_bucket *bucket;
	uint32_t id, parent, node, depth; /* Used only in VIEW_TREE. */
};

static void writer_free(struct view_writer *writer)
{
	free(writer->thread_names);
	table_free(&writer->table);
	calltree_free(&writer->calltree);
	timeline_free(&writer->timeline);
}

static void add_column(struct view_writer *writer, const struct column_names *names,
		       const uint64_t *counts, uint32_t column)
{
	struct record_writer *records = writer->records;
	bool has_waits = measure_has_waits(writer->profile->measure);
	bool has_bytes = writer->profile->measure == MEASURE_MEMORY;
	if (!counts) {
		records_add_null(records, names->count);
		if (has_waits || has_bytes)
			records_add_null(records, has_bytes ? names->bytes : names->seconds);
		records_add_null(records, names->percent);
		return;
	}
	records_add_number(records, names->count,
			   profile_get_sample_count(writer->profile, counts, column));
	if (has_waits)
		records_add_seconds(records, names->seconds, counts[column]);
	if (has_bytes)
		records_add_number(records, names->bytes, counts[column]);
	if (writer->totals)
		records_add_double(records, names->percent,
				   100.0 * counts[column] / MAX(writer->totals[column], 1));
	else
		records_add_null(records, names->percent);
}

static void add_counts(struct view_writer *writer, const struct count_names *names, uint32_t class,
		       const uint64_t *counts)
{
	const struct profile *profile = writer->profile;
	uint32_t first = profile_get_column_index(profile, class, 0);
	add_column(writer, &names->latest, counts, first + profile->source_count - 1);
	if (profile->source_count == 1)
		return;
	add_column(writer, &names->before, counts, first);
	if (!counts) {
		records_add_null(writer->records, names->change);
		records_add_null(writer->records, names->noise);
		return;
	}
	struct profile_difference change =
		profile_compute_difference(profile, class, counts, writer->totals);
	records_add_double(writer->records, names->change, change.percent);
	records_add_bool(writer->records, names->noise, change.is_noise);
}

/* Return the CPU time of @column of @counts, or NAN if it is unknown. @counts may be NULL. */
static double get_cpu_seconds(const struct profile *profile, const uint64_t *counts,
			      uint32_t column)
{
	const struct profile_class *class = profile->classes.items[column / profile->source_count];
	if (!counts || !class->event->info.period_ns)
		return NAN;
	return profile_get_seconds(profile, column, counts[column]);
}

static void add_cpu_time(struct view_writer *writer, const struct column_names *names,
			 const uint64_t *counts, uint32_t column)
{
	const struct profile *profile = writer->profile;
	if (profile->measure != MEASURE_CPU)
		return;
	double seconds = get_cpu_seconds(profile, counts, column);
	records_add_cost(writer->records, names->cpu_seconds, seconds);
	records_add_cost(writer->records, names->cpus,
			 isnan(seconds) ? NAN : profile_get_rate(profile, column, counts[column]));
}

/* Add the CPU time of @counts, and in a difference the values that are compared. */
static void add_costs(struct view_writer *writer, const struct count_names *names, uint32_t class,
		      const uint64_t *counts)
{
	const struct profile *profile = writer->profile;
	uint32_t first = profile_get_column_index(profile, class, 0);
	add_cpu_time(writer, &names->latest, counts, first + profile->source_count - 1);
	if (profile->source_count == 1)
		return;
	add_cpu_time(writer, &names->before, counts, first);
	struct profile_difference difference = { .before = NAN, .after = NAN };
	if (counts)
		difference = profile_compute_difference(profile, class, counts, writer->totals);
	records_add_cost(writer->records, names->latest.cost, difference.after);
	records_add_cost(writer->records, names->before.cost, difference.before);
	records_add_cost(writer->records, names->cost_change, difference.after - difference.before);
}

static void add_class(struct view_writer *writer, uint32_t id)
{
	const struct profile_class *class = writer->profile->classes.items[id];
	unsigned int fields = writer->table.fields;
	records_add_text(writer->records, "event", class->event->info.name);
	records_add_number(writer->records, "unit_mask", class->event->info.unit_mask);
	if (class->cpu != PROFILE_ALL)
		records_add_number(writer->records, "cpu", class->cpu);
	if (class->tgid != PROFILE_ALL && !(fields & 1 << FIELD_TGID))
		records_add_number(writer->records, "tgid", class->tgid);
	if (class->tid != PROFILE_ALL && !(fields & 1 << FIELD_TID)) {
		records_add_number(writer->records, "tid", class->tid);
		records_add_text(writer->records, "thread", writer->thread_names[id]);
	}
}

/* Add the address and source position of the function's start, or with -d of the sample. */
static void add_position_fields(struct view_writer *writer, const struct table_row *row)
{
	struct record_writer *records = writer->records;
	const struct profile_location *location = row->location;
	const struct profile_function *function = location->function;
	bool details = writer->options->details;
	if (writer->options->show_address) {
		char text[24];
		snprintf(text, sizeof(text), "0x%" PRIx64,
			 details ? location->address : function->address);
		bool has_address =
			details ? table_has_address(location->symtab, location->offset)
				: !function->is_inlined &&
					  table_has_address(function->symtab, function->start);
		records_add_text(records, "address", has_address ? text : NULL);
	}
	if (writer->options->debug_info) {
		records_add_text(records, "file", details ? location->file : function->file);
		uint32_t line = details ? location->line : function->line;
		records_add_id(records, "line", line ?: PROFILE_ALL);
	}
}

static void add_callee(struct record_writer *records, const struct table_arc *arc)
{
	const struct profile_location *callee = arc ? arc->callee->location : NULL;
	records_add_text(records, "callee_image", arc ? callee->image->info.path : NULL);
	records_add_text(records, "callee", arc ? callee->function->name : NULL);
	if (arc)
		records_add_bool(records, "callee_inlined", callee->function->is_inlined);
	else
		records_add_null(records, "callee_inlined");
}

static void add_node(struct view_writer *writer, const struct record_data *data)
{
	struct record_writer *records = writer->records;
	const struct calltree *calltree = &writer->calltree;
	const struct profile_location *location = calltree_get_location(calltree, data->node);
	const char *name = calltree_get_name(calltree, data->node);
	const struct calltree_group *group = calltree_get_group(calltree, data->node);
	records_add_number(records, "id", data->id);
	records_add_id(records, "parent", data->parent ?: PROFILE_ALL);
	records_add_number(records, "depth", data->depth);
	records_add_text(records, "comm", group && group->field == FIELD_COMM ? name : NULL);
	records_add_text(records, "image", location ? location->image->info.path : NULL);
	records_add_text(records, "symbol", group ? NULL : name);
	records_add_bool(records, "inlined", location && (location->flags & LOCATION_INLINED));
}

static void add_group_fields(struct view_writer *writer, uint32_t node)
{
	const struct calltree_group *group = calltree_get_group(&writer->calltree, node);
	records_add_text(writer->records, "group_key",
			 group ? report_get_field_name(group->field) : NULL);
	records_add_text(writer->records, "group", group ? group->name : NULL);
}

static void add_bucket_fields(struct view_writer *writer, const struct record_data *data)
{
	struct record_writer *records = writer->records;
	const struct timeline_bucket *bucket = data->bucket;
	bool has_cpu_time = writer->profile->measure == MEASURE_CPU;
	double cpu_seconds = get_cpu_seconds(writer->profile, data->counts, 0);
	records_add_time(records, "time", bucket->time);
	records_add_number(records, "epoch", bucket->time);
	records_add_double(records, "recorded_seconds", bucket->recorded_seconds);
	if (has_cpu_time)
		records_add_double(records, "cpu_seconds", cpu_seconds);
	records_add_keys(records, writer->table.child_fields, data->row);
	if (has_cpu_time)
		records_add_cost(records, "cpus", cpu_seconds / bucket->recorded_seconds);
	records_add_service_keys(records, writer->table.child_fields, data->row);
}

/* Return the state of all the time of @data, or NULL if it has several states or none. */
static const char *get_state_name(const struct view_writer *writer, const struct record_data *data)
{
	if (writer->options->view == VIEW_TREE)
		return calltree_get_state_name(&writer->calltree, data->node);
	if (!data->row || data->row->has_multiple_states)
		return NULL;
	return thread_state_get_name(data->row->state);
}

/* Return the field names for the ->secondary_counts of a record, or NULL if the view has none. */
static const struct count_names *get_secondary_names(const struct view_writer *writer)
{
	if (writer->options->view == VIEW_TREE)
		return writer->calltree.bottom_up ? NULL : &self_names;
	return report_has_inclusive_counts(writer->options) ? &inclusive_names : NULL;
}

static void add_row_fields(struct view_writer *writer, const struct record_data *data)
{
	enum report_view view = writer->options->view;
	records_add_keys(writer->records,
			 writer->table.fields | (view == VIEW_IMAGES) << FIELD_IMAGE, data->row);
	add_position_fields(writer, data->row);
	if (view == VIEW_CALLGRAPH)
		add_callee(writer->records, data->arc);
}

/* New fields go at the end, because CSV without a header row can only be read by position. */
static void add_record_fields(struct view_writer *writer, uint32_t class,
			      const struct record_data *data)
{
	const struct profile *profile = writer->profile;
	const struct count_names *secondary_names = get_secondary_names(writer);
	bool is_grouped = writer->options->view == VIEW_GROUPS;
	add_counts(writer, &sample_names, class, data->counts);
	if (secondary_names && !is_grouped)
		add_counts(writer, secondary_names, class, data->secondary_counts);
	add_class(writer, class);
	if (measure_has_waits(profile->measure))
		records_add_text(writer->records, "state", get_state_name(writer, data));
	if (data->bucket)
		return add_bucket_fields(writer, data);
	if (data->row)
		add_row_fields(writer, data);
	else
		add_node(writer, data);

	add_costs(writer, &sample_names, class, data->counts);
	if (profile->source_count == 2)
		records_add_text(writer->records, "cost_unit",
				 records_get_cost_unit(profile, class));
	if (secondary_names && is_grouped)
		add_counts(writer, secondary_names, class, data->secondary_counts);
	if (secondary_names)
		add_costs(writer, secondary_names, class, data->secondary_counts);
	if (data->row)
		records_add_service_keys(writer->records, writer->table.fields, data->row);
	else if (writer->options->group_field_count)
		add_group_fields(writer, data->node);
}

static bool has_samples(const struct profile *profile, uint32_t class, const uint64_t *counts)
{
	uint32_t first = profile_get_column_index(profile, class, 0);
	return counts && (counts[first] || counts[first + profile->source_count - 1]);
}

static int add_records(struct view_writer *writer, const struct record_data *data)
{
	const struct profile *profile = writer->profile;
	int ret = 0;
	for (uint32_t class = 0; class < profile->classes.count && !ret; class++) {
		if (!data->bucket && !has_samples(profile, class, data->counts) &&
		    !has_samples(profile, class, data->secondary_counts))
			continue;
		records_begin_record(writer->records);
		add_record_fields(writer, class, data);
		ret = records_end_record(writer->records);
	}
	return ret;
}

static int add_arc(struct view_writer *writer, const struct table_arc *arc)
{
	return add_records(writer,
			   &(struct record_data){ arc->counts, .row = arc->caller, .arc = arc });
}

/*
 * Add the records of @row and its arcs. Each arc is written once: after its caller, or after its
 * callee if the caller is not visible.
 */
static int add_row(struct view_writer *writer, const struct table_row *row, const bool *is_visible)
{
	int ret;
	if (!writer->table.child_fields) {
		ret = add_records(writer,
				  &(struct record_data){ row->self, row->inclusive, .row = row });
		if (ret < 0)
			return ret;
	}
	array_for_each(child, &row->children) {
		ret = add_records(writer, &(struct record_data){ (*child)->self, .row = *child });
		if (ret < 0)
			return ret;
	}
	array_for_each(arc, &row->callees) {
		ret = add_arc(writer, *arc);
		if (ret < 0)
			return ret;
	}
	array_for_each(arc, &row->callers) {
		if (is_visible[(*arc)->caller->id])
			continue;
		ret = add_arc(writer, *arc);
		if (ret < 0)
			return ret;
	}
	return 0;
}

/*
 * Write the header row if -t removed every row. The field names are collected while a record is
 * formatted, so format one and discard it.
 */
static int add_empty_table_header(struct view_writer *writer)
{
	struct record_writer *records = writer->records;
	if (!records->syntax->has_header_row || records->record_count)
		return 0;
	records_begin_record(records);
	add_record_fields(writer, 0,
			  &(struct record_data){ .row = writer->table.all_rows.items[0] });
	int ret = records_end_record(records);
	records->out.size = 0;
	return ret;
}

/* In a table of functions, a memory remainder is a function without an image or a task. */
static int add_memory_remainders(struct view_writer *writer)
{
	static const struct profile_image no_image = { .info.path = "" };
	struct memory_remainder remainders[MEMORY_REMAINDER_COUNT];
	size_t count = report_get_memory_remainders(writer->records->report, remainders);
	if (!(writer->table.fields & 1 << FIELD_FUNCTION))
		return 0;
	writer->totals = NULL;
	int ret = 0;
	for (size_t i = 0; i < count && !ret; i++) {
		const struct profile_function function = { .name = remainders[i].name };
		const struct profile_location location = { .function = &function,
							   .image = &no_image };
		const struct table_row row = { .task = &records_no_task,
					       .location = &location,
					       .application = &no_image };
		const uint64_t counts[2] = { remainders[i].bytes };
		ret = add_records(writer, &(struct record_data){ counts, .row = &row });
	}
	return ret;
}

static int add_table(struct view_writer *writer)
{
	const struct table *table = &writer->table;
	autofree bool *is_visible = calloc(table->all_rows.count + 1, sizeof(*is_visible));
	if (!is_visible)
		return error_no_memory(writer->records->err);
	array_for_each(row, &table->rows)
		is_visible[(*row)->id] = true;
	array_for_each(row, &table->rows) {
		int ret = add_row(writer, *row, is_visible);
		if (ret < 0)
			return ret;
	}
	int ret = add_memory_remainders(writer);
	return ret < 0 ? ret : add_empty_table_header(writer);
}

static int add_timeline(struct view_writer *writer)
{
	static const uint64_t zero_counts[2];
	const struct table *table = &writer->table;
	int ret = timeline_build(&writer->timeline, writer->profile, 0, writer->records->err);
	size_t next = 0;
	for (size_t i = 0; i < writer->timeline.buckets.count && !ret; i++) {
		const struct timeline_bucket *bucket = &writer->timeline.buckets.items[i];
		if (next == table->rows.count || table->rows.items[next]->time != bucket->time) {
			ret = add_records(writer,
					  &(struct record_data){ zero_counts, .bucket = bucket });
			continue;
		}
		const struct table_row *row = table->rows.items[next++];
		array_for_each(child, &row->children) {
			const struct record_data data = { (*child)->self, .row = *child,
							  .bucket = bucket };
			ret = add_records(writer, &data);
			if (ret < 0)
				return ret;
		}
	}
	return ret;
}

static int add_tree(struct view_writer *writer)
{
	struct calltree *calltree = &writer->calltree;
	int ret = calltree_build_view(calltree, writer->records->report, writer->records->err);
	if (ret < 0)
		return ret;
	autofree uint32_t *ids = calloc(calltree->tree.nodes.count, sizeof(*ids));
	if (!ids)
		return error_no_memory(writer->records->err);

	writer->totals = calltree_get_total_counts(calltree, 0);
	uint32_t last_id = 0;
	struct tree_walk walk = {};
	while (!ret && calltree_find_next_visible(calltree, &walk, writer->options->threshold)) {
		ids[walk.node] = ++last_id;
		const struct record_data data = {
			.counts = calltree_get_total_counts(calltree, walk.node),
			.secondary_counts = calltree_get_self_counts(calltree, walk.node),
			.id = last_id,
			.parent = ids[calltree->tree.nodes.items[walk.node].parent],
			.node = walk.node,
			.depth = walk.depth,
		};
		ret = add_records(writer, &data);
	}
	return ret;
}

static int add_sessions(struct record_writer *records)
{
	int ret = 0;
	for (size_t i = 0; i < records->report->sessions->entries.count && !ret; i++) {
		const struct session_info *session = &records->report->sessions->entries.items[i];
		records_begin_record(records);
		records_add_number(records, "samples", session->sample_count);
		records_add_text(records, "session", session->name);
		records_add_time(records, "start", session->start_ms / 1000);
		records_add_time(records, "end", howmany(session->end_ms, 1000));
		ret = records_end_record(records);
	}
	return ret;
}

int records_add_view(struct record_writer *records)
{
	const struct report *report = records->report;
	cleanup(writer_free) struct view_writer writer = {
		.records = records,
		.options = report->options,
		.profile = report->profile,
	};
	if (report->options->view == VIEW_SESSIONS)
		return add_sessions(records);
	if (report->options->shows_usage)
		return records_add_usage(records);
	writer.thread_names = table_get_class_thread_names(report->profile);
	if (!writer.thread_names)
		return error_no_memory(records->err);
	if (report->options->view == VIEW_TREE)
		return add_tree(&writer);
	int ret = table_build(&writer.table, report, records->err);
	if (ret < 0)
		return ret;
	writer.totals = writer.table.totals;
	return report->options->view == VIEW_TIMELINE ? add_timeline(&writer) : add_table(&writer);
}
