/*
 * The output is also valid in Prometheus's text format 0.0.4, which node_exporter's textfile
 * collector parses. That collector rejects timestamps and duplicate series. Each value covers only
 * the report's time range and can decrease, so every metric is a gauge.
 */
#include "libpp/formats/openmetrics.h"

#include <inttypes.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "libpp/formats/decimal.h"
#include "libpp/formats/quote.h"
#include "libpp/model/cost.h"
#include "libpp/views/table.h"
#include "libpp/views/usage_table.h"
#include "libutil/error.h"

/* The label value of the series that sums everything beyond a family's limit. */
#define OTHER_NAME "[other]"
/* OTHER_NAME with its first byte escaped, for a service, image or function that has that name. */
#define ESCAPED_OTHER_NAME "\\x5bother]"
/* Longer names are truncated. Escaping can multiply the length by 4. */
#define NAME_LENGTH_MAX 400

struct family {
	const char *name, *help;
	bool by_function, has_waits;
	/*
	 * The limit applies to each state, so that sleeping threads do not displace the shorter
	 * waits for a disk or a lock.
	 */
	size_t series_count_max;
};

static const struct family families[] = {
	{ "service_cpu", "CPU time of a service in the time range.", .series_count_max = 50 },
	{ "service_wait", "Time that the threads of a service waited in the time range.",
	  .has_waits = true, .series_count_max = 20 },
	{ "function_cpu", "CPU time in a function itself in the time range.", .by_function = true,
	  .series_count_max = 50 },
	{ "function_wait", "Time that threads waited in a function in the time range.",
	  .by_function = true, .has_waits = true, .series_count_max = 10 },
};

static const struct family usage_families[] = {
	{ "service_memory",
	  "Anonymous resident memory and swap of a service at the end of the time range.",
	  .series_count_max = 50 },
	{ "service_memory_peak", "The highest memory usage of a service in the time range.",
	  .series_count_max = 50 },
	{ "service_swap", "Swap of a service at the end of the time range.",
	  .series_count_max = 50 },
};

static const struct family oom_kill_family = { "service_oom_kills",
					       "OOM kills of a service in the time range.",
					       .series_count_max = 50 };

static const struct family metric_families[MEMORY_METRIC_COUNT] = {
	[METRIC_RESIDENT] = { "function_resident",
			      "Memory that a function first touched in the time range, and still "
			      "held.",
			      .by_function = true, .series_count_max = 50 },
	[METRIC_LIVE] = { "function_malloc_live",
			  "Memory that a function allocated in the time range, and not yet freed.",
			  .by_function = true, .series_count_max = 50 },
	[METRIC_ALLOCATED] = { "function_malloc_allocated",
			       "Memory that a function allocated in the time range.",
			       .by_function = true, .series_count_max = 50 },
};

struct series {
	const char *labels; /* In the output syntax, without the state. */
	uint64_t count;
};

struct metrics_writer {
	const struct profile *profile;
	uint32_t class;
	const char *unit; /* Of the current family; "" for a number of events. */
	struct table table;
	struct buffer *out;
};

static void append_label(struct buffer *out, const char *key, const char *name)
{
	if (!*name)
		name = "[unknown]";
	else if (strcmp(name, OTHER_NAME) == 0)
		name = ESCAPED_OTHER_NAME;

	char truncated[NAME_LENGTH_MAX + sizeof("...0123456789abcdef")];
	size_t length = strlen(name);
	if (length > NAME_LENGTH_MAX) {
		/* End at a UTF-8 character boundary. The hash keeps distinct names distinct. */
		int prefix_length = NAME_LENGTH_MAX;
		while (prefix_length > NAME_LENGTH_MAX - 3 && (name[prefix_length] & 0xc0) == 0x80)
			prefix_length--;
		snprintf(truncated, sizeof(truncated), "%.*s...%016" PRIx64, prefix_length, name,
			 (uint64_t)XXH3_64bits(name, length));
		name = truncated;
	}
	quote_append_raw(out, key);
	quote_append_c_string(out, name);
}

/*
 * The series of one family and state. Different functions can have the same name, and escaping can
 * make different names equal, so the key of a series is the text of its labels.
 */
struct series_set {
	struct pool labels;
	ARRAY(struct series) entries;
	struct buffer scratch;
};

static void series_set_free(struct series_set *set)
{
	pool_free(&set->labels);
	array_free(&set->entries);
	buffer_free(&set->scratch);
}

static bool add_row(struct series_set *set, const struct family *family,
		    const struct table_row *row, uint64_t count)
{
	struct buffer *labels = &set->scratch;
	labels->size = 0;
	append_label(labels, "service=", row->task->service);
	if (family->by_function) {
		append_label(labels, ",image=", row->location->image->base_name);
		append_label(labels, ",function=", row->location->function->name);
	}
	long index =
		labels->failed ? -ENOMEM : pool_intern(&set->labels, labels->data, labels->size);
	if (index < 0)
		return false;
	struct series series = { .labels = set->labels.entries.items[index].data };
	if ((size_t)index == set->entries.count && !array_push(&set->entries, series))
		return false;
	set->entries.items[index].count += count;
	return true;
}

static int compare_series(const void *left, const void *right)
{
	const struct series *a = left, *b = right;
	return COMPARE(b->count, a->count) ?: strcmp(a->labels, b->labels);
}

static void append_metric_name(struct buffer *out, const char *name, const char *unit)
{
	buffer_printf(out, "sysprofd_%s%s%s", name, *unit ? "_" : "", unit);
}

static void append_series(const struct metrics_writer *writer, const struct family *family,
			  enum thread_state state, const struct series *series)
{
	struct buffer *out = writer->out;
	append_metric_name(out, family->name, writer->unit);
	buffer_printf(out, "{%s", series->labels);
	if (family->has_waits)
		append_label(out, ",state=", thread_state_get_name(state));
	quote_append_raw(out, "} ");
	if (writer->profile->measure == MEASURE_MEMORY)
		buffer_printf(out, "%" PRIu64, series->count);
	else
		decimal_append_double(
			out, profile_get_seconds(writer->profile, writer->class, series->count),
			DECIMAL_PLACES_MAX);
	buffer_add_u8(out, '\n');
}

static void append_set(const struct metrics_writer *writer, const struct family *family,
		       enum thread_state state, struct series_set *set)
{
	array_sort(&set->entries, compare_series);

	struct series other = { .labels = "service=\"" OTHER_NAME "\"" };
	if (family->by_function)
		other.labels = "service=\"" OTHER_NAME "\",image=\"" OTHER_NAME
			       "\",function=\"" OTHER_NAME "\"";
	for (size_t i = 0; i < set->entries.count; i++) {
		if (i < family->series_count_max)
			append_series(writer, family, state, &set->entries.items[i]);
		else
			other.count += set->entries.items[i].count;
	}
	if (other.count)
		append_series(writer, family, state, &other);
}

/* Append the series of @family for @state. Returns false when out of memory. */
static bool append_state(const struct metrics_writer *writer, const struct family *family,
			 enum thread_state state)
{
	cleanup(series_set_free) struct series_set set = {};
	array_for_each(row, &writer->table.rows) {
		uint64_t count = (*row)->self[writer->class];
		if (count && (*row)->state == state && !add_row(&set, family, *row, count))
			return false;
	}
	append_set(writer, family, state, &set);
	return true;
}

static void append_comment(struct buffer *out, const char *keyword, const char *name,
			   const char *unit, const char *text)
{
	buffer_printf(out, "# %s ", keyword);
	append_metric_name(out, name, unit);
	buffer_printf(out, " %s\n", text);
}

static void append_metadata(struct buffer *out, const char *name, const char *unit,
			    const char *help)
{
	append_comment(out, "TYPE", name, unit, "gauge");
	if (*unit)
		append_comment(out, "UNIT", name, unit, unit);
	append_comment(out, "HELP", name, unit, help);
}

static void append_gauge(struct buffer *out, const char *name, const char *help, double seconds)
{
	append_metadata(out, name, "seconds", help);
	buffer_printf(out, "sysprofd_%s_seconds ", name);
	decimal_append_double(out, seconds, 3);
	buffer_add_u8(out, '\n');
}

static void append_time_range(const struct profile *profile, struct buffer *out)
{
	const struct profile_source *source = &profile->sources[0];
	/* A collector rejects a series that is in both the CPU and the memory file. */
	bool is_memory = profile->measure == MEASURE_MEMORY;
	append_gauge(out, is_memory ? "memory_recorded" : "recorded",
		     "Length of the recorded part of the time range.",
		     profile_get_recorded_seconds(profile, 0));
	if (source->spans.count)
		append_gauge(out,
			     is_memory ? "memory_recorded_end_timestamp" : "recorded_end_timestamp",
			     "End of the recorded part of the time range, in Unix time.",
			     source->spans.items[source->spans.count - 1].end_ms / 1e3);
}

/* Set ->class to the first class that measures time; a second one would count that time again. */
static int select_clock_class(struct metrics_writer *writer, struct error *err)
{
	array_for_each(class, &writer->profile->classes) {
		writer->class = (*class)->id;
		if ((*class)->event->info.period_ns || writer->profile->measure == MEASURE_MEMORY)
			return 0;
	}
	return error_set(err, EINVAL,
			 "the openmetrics format needs an event that measures time, such as "
			 "cpu-clock, but the profile has %s",
			 writer->profile->classes.items[0]->event->info.name);
}

static void writer_free(struct metrics_writer *writer)
{
	table_free(&writer->table);
}

/* This function and the next two return false when out of memory. */
static bool append_time_families(struct metrics_writer *writer)
{
	writer->unit = "seconds";
	for (const struct family *family = families; family < families + ARRAY_SIZE(families);
	     family++) {
		append_metadata(writer->out, family->name, writer->unit, family->help);
		for (enum thread_state state = 0; state < THREAD_STATE_COUNT; state++)
			if (family->has_waits == (state != STATE_RUNNING) &&
			    !append_state(writer, family, state))
				return false;
	}
	return true;
}

static bool append_usage_family(const struct metrics_writer *writer, const struct family *family,
				const struct usage_table *usage)
{
	cleanup(series_set_free) struct series_set set = {};
	array_for_each(row, &usage->rows) {
		const struct usage_summary *summary = &(*row)->summaries[0];
		const uint64_t values[ARRAY_SIZE(usage_families)] = {
			memory_sizes_get_usage(&summary->sizes), summary->peak_bytes,
			summary->sizes.swap_bytes
		};
		uint64_t value = family == &oom_kill_family ? (*row)->oom_kill_counts[0]
							    : values[family - usage_families];
		if (value &&
		    !add_row(&set, family, &(struct table_row){ .task = (*row)->task }, value))
			return false;
	}
	append_metadata(writer->out, family->name, writer->unit, family->help);
	append_set(writer, family, STATE_RUNNING, &set);
	return true;
}

static bool append_memory_families(struct metrics_writer *writer)
{
	static const struct report_options by_service;
	cleanup(usage_table_free) struct usage_table usage = {};
	if (usage_table_init(&usage, &(struct report){ &by_service, .profile = writer->profile },
			     NULL) < 0)
		return false;
	usage_table_advance(&usage, INT64_MAX);
	writer->unit = "";
	if (!append_usage_family(writer, &oom_kill_family, &usage))
		return false;
	writer->unit = "bytes";
	for (size_t i = 0; i < ARRAY_SIZE(usage_families); i++)
		if (!append_usage_family(writer, &usage_families[i], &usage))
			return false;
	const struct family *family = &metric_families[writer->profile->memory_metric];
	append_metadata(writer->out, family->name, writer->unit, family->help);
	return append_state(writer, family, STATE_RUNNING);
}

int openmetrics_append_report(const struct report *report, struct buffer *out, struct error *err)
{
	const struct profile *profile = report->profile;
	if (profile->source_count == 2)
		return error_set(err, EINVAL,
				 "the openmetrics format cannot represent a difference");
	if (profile->measure == MEASURE_WAKERS)
		return error_set(err, EINVAL,
				 "the openmetrics format has no metrics for the measure wakers; "
				 "use off-cpu or wall");

	const struct report_options options = {
		.view = VIEW_GROUPS,
		.group_fields = { FIELD_SERVICE, FIELD_FUNCTION },
		.group_field_count = 2,
		.attribute_to_inlined = report->options->attribute_to_inlined,
	};
	cleanup(writer_free) struct metrics_writer writer = { .profile = profile, .out = out };
	if (profile->classes.count) {
		int ret = select_clock_class(&writer, err);
		if (ret == 0)
			ret = table_build(&writer.table,
					  &(struct report){ &options, .profile = profile }, err);
		if (ret < 0)
			return ret;
	}

	append_time_range(profile, out);
	bool is_memory = profile->measure == MEASURE_MEMORY;
	if (is_memory ? !append_memory_families(&writer) : !append_time_families(&writer))
		return error_no_memory(err);
	quote_append_raw(out, "# EOF\n");
	return out->failed ? error_no_memory(err) : 0;
}

static int write_openmetrics(const struct report *report, FILE *file, struct error *err)
{
	cleanup(buffer_free) struct buffer out = {};
	int ret = openmetrics_append_report(report, &out, err);
	return ret < 0 ? ret : report_flush_buffer(&out, file, true, err);
}

const struct format format_openmetrics = {
	.name = "openmetrics",
	.flags = FORMAT_METRICS | FORMAT_ONE_CLASS,
	.needs = NEED_SERVICE | NEED_FUNCTIONS,
	.write = write_openmetrics,
};
