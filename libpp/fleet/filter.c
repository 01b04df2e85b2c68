#include "libpp/fleet/filter.h"

#include <inttypes.h>
#include <stdio.h>

#include "libpp/fleet/wire.h"
#include "libpp/query/diagnose.h"
#include "libpp/query/select.h"

/* Concatenates two columns with a NUL separator, which no name contains. */
#define SQL_CONCAT(first, second) "concat(" first ", '\\0', " second ")"

/* The columns from which service_names_init() derives the names. Format 1 has only the last two. */
#define SERVICE_SOURCE_COLUMNS SQL_CONCAT("hits.cgroup", "hits.application")
#define SERVICE_COLUMNS_1 "concat('\\0\\0\\0', " SERVICE_SOURCE_COLUMNS ")"
#define SERVICE_COLUMNS                                                                            \
	SQL_CONCAT(SQL_CONCAT("hits.service", "hits.container"),                                   \
		   SQL_CONCAT("hits.script", SERVICE_SOURCE_COLUMNS))
#define CONCATENATED_COLUMNS_MAX 5

struct filter_builder {
	struct client *client;
	uint32_t format;
	const char *table;
	struct buffer
		*row_condition; /* selects the rows whose names the patterns are matched against */
	const struct spec *spec;
	struct filter *filter;
	struct error *err;
};

/* A column, or several concatenated columns, and the predicate that selects its values. */
struct column_filter {
	const char *set_name, *expression;
	enum spec_tag tag;
	bool (*matches)(const struct spec *spec, enum spec_tag tag, const char *text);
};

static const char *get_next_string(const char *joined)
{
	return joined + strlen(joined) + 1;
}

/* Every label key in @spec must match, each with at least one of its values. */
static bool match_labels(const struct spec *spec, enum spec_tag tag, const char *joined)
{
	const struct string_list *patterns = &spec->tags[tag].values;
	array_for_each(pattern, &patterns->entries) {
		size_t key_length = strcspn(*pattern, "=") + 1;
		bool found = false;
		for (const char *label = joined; *label; label = get_next_string(label))
			found |= strncmp(*pattern, label, key_length) == 0 &&
				 select_matches_text(spec, tag, label);
		if (!found)
			return false;
	}
	return true;
}

static bool match_images(const struct spec *spec, [[maybe_unused]] enum spec_tag tag,
			 const char *joined)
{
	return select_accepts_images(spec, select_get_image_tags(spec, joined),
				     select_get_image_tags(spec, get_next_string(joined)));
}

static bool match_function(const struct spec *spec, [[maybe_unused]] enum spec_tag tag,
			   const char *joined)
{
	return select_matches_symbol(spec, joined, get_next_string(joined));
}

/* Return the value of @tag for the SERVICE_COLUMNS in @joined, and set @names. */
static const char *get_service_value(enum spec_tag tag, const char *joined,
				     struct service_names *names)
{
	struct task_info task = { .service = joined };
	task.container = get_next_string(task.service);
	task.script = get_next_string(task.container);
	task.cgroup = get_next_string(task.script);
	service_names_init(names, &task, get_next_string(task.cgroup));
	if (tag == TAG_SERVICE)
		return names->service;
	return tag == TAG_CONTAINER ? names->container : names->script;
}

static bool match_service(const struct spec *spec, enum spec_tag tag, const char *joined)
{
	struct service_names names;
	const char *value = get_service_value(tag, joined, &names);
	return tag == TAG_CONTAINER ? select_matches_container(spec, &names)
				    : select_matches_text(spec, tag, value);
}

static int report_no_match(const struct filter_builder *builder, enum spec_tag tag,
			   const struct suggestion *suggestion)
{
	if (!*suggestion->best_match)
		return error_set(builder->err, ENODATA, "no samples match '%.300s'",
				 builder->spec->text);
	return diagnose_unmatched_tag(builder->spec, tag, suggestion, builder->err);
}

static void add_suggestion_candidates(struct suggestion *suggestion, enum spec_tag tag,
				      const char *joined)
{
	const char *name = tag == TAG_LIB_IMAGE ? get_next_string(joined) : joined;
	struct service_names names;
	if (tag == TAG_SERVICE || tag == TAG_CONTAINER || tag == TAG_SCRIPT)
		name = get_service_value(tag, joined, &names);
	if (tag == TAG_LABEL)
		for (; *name; name = get_next_string(name))
			suggestion_add_candidate(suggestion, name, name);
	else if (tag != TAG_IMAGE_EXCLUDE)
		suggestion_add_candidate(suggestion, name,
					 strchr(suggestion->input, '/') ? name : basename(name));
}

/*
 * Add an external table with the distinct values of @column in the table @from that match the
 * specification.
 */
static int add_set(struct filter_builder *builder, const struct column_filter *column,
		   const char *from, const char *where)
{
	struct filter *filter = builder->filter;
	cleanup(buffer_free) struct buffer sql = {}, reply = {}, text = {};
	buffer_printf(&sql, "SELECT DISTINCT %s FROM %s WHERE %s", column->expression, from, where);
	int ret = client_select(builder->client, buffer_get_text(&sql), filter->sets,
				filter->set_count, &reply, builder->err);
	struct client_set *set = &filter->sets[filter->set_count++];
	*set = (struct client_set){ column->set_name, "String", {} };

	struct suggestion suggestion = {
		.input = builder->spec->tags[column->tag].values.entries.items[0]
	};
	struct cursor cursor = cursor_create(reply.data, reply.size);
	while (ret == 0 && cursor_get_remaining(&cursor)) {
		struct cursor value = cursor_read_slice(&cursor, cursor_read_uleb(&cursor));
		/* The terminators supply empty names for any that the server's reply lacks. */
		text.size = 0;
		buffer_add(&text, value.data, value.size);
		buffer_add(&text, (char[CONCATENATED_COLUMNS_MAX]){}, CONCATENATED_COLUMNS_MAX);
		const char *name = buffer_get_text(&text);
		if (text.failed)
			return error_no_memory(builder->err);
		if (column->matches(builder->spec, column->tag, name)) {
			buffer_add_uleb(&set->rows, value.size);
			buffer_add(&set->rows, value.data, value.size);
		} else if (!set->rows.size) {
			add_suggestion_candidates(&suggestion, column->tag, name);
		}
	}
	if (ret < 0)
		return ret;
	ret = wire_check_reply(&cursor, builder->err);
	if (ret < 0)
		return ret;
	return set->rows.size ? 0 : report_no_match(builder, column->tag, &suggestion);
}

/* Append to @where the condition for @column, if the specification has its tag. */
static int add_column_condition(struct filter_builder *builder, const struct column_filter *column,
				struct buffer *where)
{
	if (!spec_has_tag(builder->spec, column->tag))
		return 0;
	/* FINAL is not needed: a superseded row can only add an unused name to the set. */
	char from[64];
	snprintf(from, sizeof(from), "%s%s", builder->table,
		 strstr(column->expression, "hits.") ? " ARRAY JOIN hits" : "");
	int ret = add_set(builder, column, from, buffer_get_text(builder->row_condition));
	buffer_printf(where, " AND %s IN %s", column->expression, column->set_name);
	return ret;
}

static void add_number_condition(const struct spec *spec, enum spec_tag tag, const char *column,
				 struct buffer *where)
{
	if (!spec_has_tag(spec, tag))
		return;
	buffer_printf(where, " AND toUInt64(%s) IN ", column);
	array_for_each(number, &spec->tags[tag].numbers)
		buffer_printf(where, "%c%" PRIu64,
			      number == spec->tags[tag].numbers.items ? '(' : ',', *number);
	buffer_add_u8(where, ')');
}

static int64_t clamp_time(int64_t time)
{
	return MIN(MAX(time, 0), UINT32_MAX);
}

/* Fail if the selected hosts have sent samples without user names, which @name could not match. */
static int check_user_names(struct filter_builder *builder, const char *name)
{
	struct filter *filter = builder->filter;
	cleanup(buffer_free) struct buffer sql = {}, reply = {};
	buffer_printf(&sql,
		      "SELECT host, toUInt32(minute) + step AS end_time FROM %s FINAL "
		      "WHERE %s AND samples > 0",
		      builder->table, buffer_get_text(&filter->host_condition));
	if (builder->format >= 2)
		buffer_printf(&sql, " AND bitAnd(attributes, %d) = 0", SCHEMA_USER_NAMES);
	buffer_printf(&sql, " ORDER BY end_time DESC LIMIT 1");
	int ret = client_select(builder->client, buffer_get_text(&sql), filter->sets,
				filter->set_count, &reply, builder->err);
	if (ret < 0 || !reply.size)
		return ret;
	cleanup(pool_free) struct pool strings = {};
	struct cursor cursor = cursor_create(reply.data, reply.size);
	const char *host = wire_read_string(&cursor, &strings);
	char end_text[TIME_TEXT_SIZE];
	time_format_timestamp(clamp_time(cursor_read_u64(&cursor)), end_text);
	if (cursor.failed)
		return wire_check_reply(&cursor, builder->err);
	return error_set(builder->err, ENOTSUP,
			 "user:%.80s: the samples of host %.80s until %s were pushed without user "
			 "names; specify a numeric user id, or exclude them with since: or host:",
			 name, host, end_text);
}

/* A user name selects, on each host, the user who has that name there. */
static int add_user_condition(struct filter_builder *builder)
{
	const struct spec_list *users = &builder->spec->tags[TAG_USER];
	struct filter *filter = builder->filter;
	if (!spec_has_tag(builder->spec, TAG_USER))
		return 0;
	cleanup(client_set_free) struct client_set names = { "user_names", "String", {} };
	const char *last_name = NULL;
	buffer_printf(&filter->sample_condition, " AND (0");
	for (size_t i = 0; i < users->numbers.count; i++) {
		const char *value = users->values.entries.items[i];
		if (strcmp(value, SCHEMA_ROOT_USER) == 0) {
			buffer_printf(&filter->sample_condition, " OR hits.uid = 0");
		} else if (spec_is_user_name(value)) {
			wire_add_string(&names.rows, value);
			last_name = value;
		} else {
			buffer_printf(&filter->sample_condition, " OR hits.uid = %" PRIu64,
				      users->numbers.items[i]);
		}
	}
	if (last_name && builder->format >= 2) {
		buffer_printf(&filter->sample_condition, " OR hits.user IN user_names");
		filter->sets[filter->set_count++] = names;
		names.rows = (struct buffer){};
	}
	buffer_add_u8(&filter->sample_condition, ')');
	return last_name ? check_user_names(builder, last_name) : 0;
}

/*
 * A time bucket that overlaps the range is included completely. The first bound lets the server use
 * its index.
 */
static void add_time_condition(const struct spec *spec, struct buffer *where)
{
	int64_t since = clamp_time(spec->since);
	buffer_printf(where,
		      "minute >= toDateTime(%" PRId64 ") AND toUInt32(minute) + step > %" PRId64
		      " AND minute < toDateTime(%" PRId64 ") AND " SCHEMA_ROW_HAS_DATA,
		      clamp_time(since - SCHEMA_DAY_SECONDS), since, clamp_time(spec->until));
}

static int add_symbol_condition(struct filter_builder *builder, const struct load_options *options)
{
	static const struct column_filter functions = { "functions", SQL_CONCAT("name", "raw_name"),
							TAG_SYMBOL, match_function };
	if (!spec_has_tag(builder->spec, TAG_SYMBOL))
		return 0;
	char visibility_condition[32];
	snprintf(visibility_condition, sizeof(visibility_condition), "bitAnd(flags, %d) = 0",
		 SCHEMA_INTERNAL | (options->no_inline ? SCHEMA_INLINED : 0));
	buffer_printf(&builder->filter->sample_condition,
		      " AND hits.stack GLOBAL IN (SELECT id FROM stacks ARRAY JOIN frames AS frame "
		      "WHERE frame GLOBAL IN (SELECT id FROM frames WHERE %s AND %s IN %s))",
		      visibility_condition, functions.expression, functions.set_name);
	return add_set(builder, &functions, "frames", visibility_condition);
}

/* The image tags are evaluated together as one set. Return the tag to name in an error message. */
static enum spec_tag get_first_image_tag(const struct spec *spec)
{
	static const enum spec_tag tags[] = { TAG_IMAGE, TAG_UNTAGGED, TAG_LIB_IMAGE };
	for (size_t i = 0; i < ARRAY_SIZE(tags); i++)
		if (spec_has_tag(spec, tags[i]))
			return tags[i];
	return TAG_IMAGE_EXCLUDE;
}

int filter_build_host_condition(struct client *client, const struct spec *spec,
				struct filter *filter, struct error *err)
{
	static const struct column_filter columns[] = {
		{ "hosts", "host", TAG_HOST, select_matches_text },
		{ "label_lists", "arrayStringConcat(labels, '\\0')", TAG_LABEL, match_labels },
	};
	array_for_each(label, &spec->tags[TAG_LABEL].values.entries)
		if (!strchr(*label, '='))
			return error_set(err, EINVAL, "label: expects KEY=VALUE, not '%.80s'",
					 *label);

	struct filter_builder builder = {
		client, .table = "minutes", &filter->host_condition, spec, filter, err
	};
	add_time_condition(spec, &filter->host_condition);
	for (size_t i = 0; i < ARRAY_SIZE(columns); i++) {
		int ret = add_column_condition(&builder, &columns[i], &filter->host_condition);
		if (ret < 0)
			return ret;
	}
	filter->host_set_count = filter->set_count;
	return filter->host_condition.failed ? error_no_memory(err) : 0;
}

static int add_task_conditions(struct filter_builder *builder)
{
	const char *service_columns = builder->format >= 2 ? SERVICE_COLUMNS : SERVICE_COLUMNS_1;
	const struct column_filter columns[] = {
		{ "services", service_columns, TAG_SERVICE, match_service },
		{ "containers", service_columns, TAG_CONTAINER, match_service },
		{ "scripts", service_columns, TAG_SCRIPT, match_service },
		{ "comms", "hits.comm", TAG_COMM, select_matches_text },
		{ "cgroups", "hits.cgroup", TAG_CGROUP, select_matches_text },
	};
	for (size_t i = 0; i < ARRAY_SIZE(columns); i++) {
		int ret = add_column_condition(builder, &columns[i],
					       &builder->filter->sample_condition);
		if (ret < 0)
			return ret;
	}
	return add_user_condition(builder);
}

static int add_event_conditions(struct filter_builder *builder, const struct load_options *options)
{
	static const struct column_filter events = { "events", "event", TAG_EVENT,
						     select_matches_text };
	struct buffer *where = &builder->filter->sample_condition;
	/* Wall time includes only the clock that measures CPU utilization. */
	if (measure_has_waits(options->measure)) {
		buffer_printf(where, " AND busy_ns > 0");
		return 0;
	}
	add_number_condition(builder->spec, TAG_COUNT, "period", where);
	add_number_condition(builder->spec, TAG_UNIT_MASK, "unit_mask", where);
	return add_column_condition(builder, &events, where);
}

static int add_cpu_conditions(struct filter_builder *builder, const struct load_options *options)
{
	const struct column_filter images = { "images",
					      SQL_CONCAT("hits.application", "hits.image"),
					      get_first_image_tag(builder->spec), match_images };
	struct buffer *where = &builder->filter->sample_condition;
	if (options->exclude_dependent)
		buffer_printf(where, " AND hits.application = hits.image");
	int ret = add_event_conditions(builder, options);
	if (ret == 0)
		ret = add_column_condition(builder, &images, where);
	return ret < 0 ? ret : add_symbol_condition(builder, options);
}

int filter_build_sample_condition(struct client *client, uint32_t format, enum schema_table table,
				  const struct spec *spec, const struct load_options *options,
				  struct filter *filter, struct error *err)
{
	while (filter->set_count > filter->host_set_count)
		client_set_free(&filter->sets[--filter->set_count]);
	filter->sample_condition.size = 0;
	buffer_printf(&filter->sample_condition, "%s", buffer_get_text(&filter->host_condition));

	struct buffer *row_condition =
		table == SCHEMA_MEMORY ? &filter->memory_condition : &filter->host_condition;
	struct filter_builder builder = {
		client, format, schema_get_table_name(table), row_condition, spec, filter, err
	};
	int ret = add_task_conditions(&builder);
	if (ret == 0 && table == SCHEMA_MINUTES)
		ret = add_cpu_conditions(&builder, options);
	if (ret < 0)
		return ret;
	return filter->sample_condition.failed ? error_no_memory(err) : 0;
}

void filter_free(struct filter *filter)
{
	buffer_free(&filter->host_condition);
	buffer_free(&filter->sample_condition);
	buffer_free(&filter->memory_condition);
	for (size_t i = 0; i < filter->set_count; i++)
		buffer_free(&filter->sets[i].rows);
}
