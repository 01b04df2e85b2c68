/*
 * The HTML format: a self-contained page with the viewer from html/, followed by the profile as
 * JSON. Only items that samples reference are written, so a shared page reveals no names from
 * outside its selection.
 *
 * Each table is a string of numbers in row-major order. A number is encoded in base 32, least
 * significant digit first, using the base64 alphabet; a character from the upper half of the
 * alphabet indicates that another digit follows. html/data.js decodes the tables.
 */
#include <inttypes.h>

#include "libpp/formats/html_annotations.h"
#include "libpp/formats/quote.h"
#include "libpp/model/difference.h"
#include "libpp/model/speed_ratio.h"
#include "libpp/query/wait_loader.h"
#include "libpp/views/report.h"
#include "libpp/views/task_fields.h"
#include "libpp/views/timeline.h"
#include "libutil/error.h"

#include <libpp/formats/html/viewers.inc>

enum html_table {
	HTML_FUNCTIONS, /* Columns: name, image, file, line, kind, inlined. */
	HTML_LOCATIONS, /* Columns: function, flags, file, line. */
	/* Columns: distance to the parent's row, location. The root has no row. */
	HTML_NODES,
	HTML_TASKS, /* Columns: service, command, and the value of each root field. */
	/* Columns: node, task, truncated, diff index, time bucket, count. */
	HTML_SAMPLES,
	/*
	 * A row for each sample, only if its count is an amount. Columns: state, distance from the
	 * leaf node to the self node, number of samples taken.
	 */
	HTML_AMOUNTS,
	/* Columns: task, diff index, time bucket, bytes. The rows of a task are consecutive. */
	HTML_USAGE,
	HTML_TABLE_COUNT
};

/* Assigns consecutive indexes, from 0, to items in order of first use. */
struct index_map {
	uint32_t *by_id; /* The index plus 1, or 0 if unassigned. */
	uint32_t count;
};

struct html_writer {
	const struct profile *profile;
	/* Its group fields are the root fields: the first levels of the flame graph. */
	struct report_options options;
	struct timeline timelines[2];
	struct index_map functions, locations;
	/* Indexed by the task id times the number of root fields, plus the field's index. */
	const char **root_names;
	struct pool root_name_pool;
	struct map task_indexes; /* Maps a task and a state to its row plus 1. */
	uint32_t *nodes;	 /* Maps the profile's node indexes to those of the page. */
	struct map string_indexes;
	struct buffer strings, tables[HTML_TABLE_COUNT], scratch, out;
};

static void writer_free(struct html_writer *writer)
{
	timeline_free(&writer->timelines[0]);
	timeline_free(&writer->timelines[1]);
	free(writer->functions.by_id);
	free(writer->locations.by_id);
	free(writer->root_names);
	pool_free(&writer->root_name_pool);
	map_free(&writer->task_indexes);
	free(writer->nodes);
	map_free(&writer->string_indexes);
	buffer_free(&writer->strings);
	for (int table = 0; table < HTML_TABLE_COUNT; table++)
		buffer_free(&writer->tables[table]);
	buffer_free(&writer->scratch);
	buffer_free(&writer->out);
}

static void add_row(struct buffer *table, const uint64_t *numbers, size_t number_count)
{
	static const char digits[] =
		"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
	uint8_t *cursor = buffer_reserve(table, number_count * howmany(64, 5));
	if (!cursor)
		return;
	for (size_t i = 0; i < number_count; i++) {
		uint64_t number = numbers[i];
		for (; number >= 32; number /= 32)
			*cursor++ = digits[32 + number % 32];
		*cursor++ = digits[number];
	}
	table->size = cursor - table->data;
}

static uint32_t intern_string(struct html_writer *writer, const char *text)
{
	uint64_t cached = map_get(&writer->string_indexes, (uintptr_t)text);
	if (cached)
		return cached - 1;
	uint32_t index = writer->string_indexes.count;
	writer->strings.failed |= !map_put(&writer->string_indexes, (uintptr_t)text, index + 1);
	quote_append_raw(&writer->strings, index ? "," : "");
	quote_append_script_string(&writer->strings, text);
	return index;
}

/* Return the viewer's color category for @kind: 0 native, 1 kernel, 2 managed or 3 unknown. */
static uint32_t get_color_category(enum image_kind kind)
{
	if (kind == IMAGE_UNKNOWN || kind == IMAGE_ANON)
		return 3;
	if (image_is_kernel(kind))
		return 1;
	return kind == IMAGE_DYNSYM ? 2 : 0;
}

static uint32_t intern_function(struct html_writer *writer, const struct profile_function *function)
{
	uint32_t *cached_index = &writer->functions.by_id[function->id];
	if (!*cached_index) {
		*cached_index = ++writer->functions.count;
		const uint64_t row[] = {
			intern_string(writer, function->name),
			intern_string(writer, function->image->info.path),
			intern_string(writer, function->file),
			function->line,
			get_color_category(function->image->info.kind),
			function->is_inlined,
		};
		add_row(&writer->tables[HTML_FUNCTIONS], row, ARRAY_SIZE(row));
	}
	return *cached_index - 1;
}

static uint32_t intern_location(struct html_writer *writer, uint32_t id)
{
	uint32_t *cached_index = &writer->locations.by_id[id];
	if (!*cached_index) {
		*cached_index = ++writer->locations.count;
		const struct profile_location *location = writer->profile->locations.items[id];
		const uint64_t row[] = { intern_function(writer, location->function),
					 location->flags, intern_string(writer, location->file),
					 location->line };
		add_row(&writer->tables[HTML_LOCATIONS], row, ARRAY_SIZE(row));
	}
	return *cached_index - 1;
}

static void add_nodes(struct html_writer *writer)
{
	const struct profile *profile = writer->profile;
	const struct tree_node *nodes = profile->stacks.nodes.items;
	uint32_t *indexes = writer->nodes, node_count = 0;
	array_for_each(sample, &profile->samples)
		for (uint32_t node = sample->node; node && !indexes[node];
		     node = nodes[node].parent)
			indexes[node] = 1;
	for (size_t node = 1; node < profile->stacks.nodes.count; node++) {
		if (!indexes[node])
			continue;
		indexes[node] = ++node_count;
		const uint64_t row[] = { node_count - indexes[nodes[node].parent],
					 intern_location(writer, nodes[node].label) };
		add_row(&writer->tables[HTML_NODES], row, ARRAY_SIZE(row));
	}
}

/*
 * Set the ->root_names of the task field at index @level. Tasks with equal values get the name of
 * the one with the largest of @task_counts. Returns false when out of memory.
 */
static bool assign_root_names(struct html_writer *writer, size_t level, const uint64_t *task_counts)
{
	const struct report_options *options = &writer->options;
	enum row_field field = options->group_fields[level];
	auto tasks = &writer->profile->tasks;
	cleanup(pool_free) struct pool keys = {};
	autofree uint32_t *key_indexes = calloc(tasks->count + 1, sizeof(*key_indexes));
	autofree uint32_t *largest_by_key = calloc(tasks->count + 1, sizeof(*largest_by_key));
	if (!key_indexes || !largest_by_key)
		return false;
	for (uint32_t id = 0; id < tasks->count; id++) {
		struct field_key key = task_get_field_key(tasks->items[id], field);
		size_t key_count = keys.entries.count;
		long index = pool_intern(&keys, &key, sizeof(key));
		if (index < 0)
			return false;
		key_indexes[id] = index;
		if ((size_t)index == key_count ||
		    task_counts[id] > task_counts[largest_by_key[index]])
			largest_by_key[index] = id;
	}
	for (uint32_t id = 0; id < tasks->count; id++) {
		struct buffer *text = &writer->scratch;
		text->size = 0;
		task_append_field_text(tasks->items[largest_by_key[key_indexes[id]]], field,
				       options, text);
		const char *name =
			pool_intern_string(&writer->root_name_pool, buffer_get_text(text));
		if (!name || text->failed)
			return false;
		writer->root_names[id * options->group_field_count + level] = name;
	}
	return true;
}

/* Set the root fields to those of --by, or to the service. Returns false when out of memory. */
static bool prepare_root_fields(struct html_writer *writer)
{
	struct report_options *options = &writer->options;
	if (!options->group_field_count)
		options->group_fields[options->group_field_count++] = FIELD_SERVICE;
	autofree uint64_t *task_counts = task_sum_counts(writer->profile);
	writer->root_names = calloc(writer->profile->tasks.count * options->group_field_count + 1,
				    sizeof(*writer->root_names));
	if (!task_counts || !writer->root_names)
		return false;
	for (size_t level = 0; level < options->group_field_count; level++)
		if (task_has_field(options->group_fields[level]) &&
		    !assign_root_names(writer, level, task_counts))
			return false;
	return true;
}

static uint32_t intern_task(struct html_writer *writer, uint32_t id, enum thread_state task_state)
{
	const struct report_options *options = &writer->options;
	uint8_t state = report_groups_by(options, FIELD_STATE) ? task_state : 0;
	uint64_t key = (uint64_t)id * THREAD_STATE_COUNT + state;
	uint64_t cached = map_get(&writer->task_indexes, key);
	if (cached)
		return cached - 1;
	uint32_t index = writer->task_indexes.count;
	writer->tables[HTML_TASKS].failed |= !map_put(&writer->task_indexes, key, index + 1);

	const struct profile_task *task = writer->profile->tasks.items[id];
	uint64_t row[2 + ROW_FIELD_COUNT] = { intern_string(writer, task->service),
					      intern_string(writer, task->comm) };
	const char **names = &writer->root_names[task->id * options->group_field_count];
	for (size_t level = 0; level < options->group_field_count; level++)
		row[2 + level] =
			intern_string(writer, names[level] ?: thread_state_get_name(state));
	add_row(&writer->tables[HTML_TASKS], row, 2 + options->group_field_count);
	return index;
}

static void add_samples(struct html_writer *writer)
{
	const struct profile *profile = writer->profile;
	array_for_each(sample, &profile->samples) {
		int64_t start = writer->timelines[sample->diff_index].buckets.items[0].time;
		const uint64_t row[] = {
			writer->nodes[sample->node],
			intern_task(writer, sample->task, sample->state),
			sample->is_truncated,
			sample->diff_index,
			(sample->time - start) / profile->bucket_seconds,
			sample->count,
		};
		add_row(&writer->tables[HTML_SAMPLES], row, ARRAY_SIZE(row));
	}
}

static void add_amounts(struct html_writer *writer)
{
	const struct profile *profile = writer->profile;
	array_for_each(sample, &profile->samples) {
		uint32_t self_distance = 0;
		for (uint32_t node = sample->node; node && node != profile_get_self_node(sample);
		     node = profile->stacks.nodes.items[node].parent)
			self_distance++;
		const uint64_t row[] = { sample->state, self_distance, sample->sample_count };
		add_row(&writer->tables[HTML_AMOUNTS], row, ARRAY_SIZE(row));
	}
}

static void add_usage(struct html_writer *writer, uint32_t diff_index)
{
	const struct profile *profile = writer->profile;
	int64_t start = writer->timelines[diff_index].buckets.items[0].time;
	array_for_each(usage, &profile->sources[diff_index].usage) {
		const uint64_t row[] = {
			intern_task(writer, usage->task, STATE_RUNNING),
			diff_index,
			usage->is_initial ? 0
					  : MAX(usage->time - start, 0) / profile->bucket_seconds,
			memory_sizes_get_usage(&usage->sizes),
		};
		add_row(&writer->tables[HTML_USAGE], row, ARRAY_SIZE(row));
	}
}

/* Append the JSON member @name, an array of the lines that @print produces. @print may be NULL. */
static void add_lines(struct html_writer *writer, const char *name,
		      void (*print)(const struct profile *, struct buffer *))
{
	writer->scratch.size = 0;
	if (print)
		print(writer->profile, &writer->scratch);
	buffer_get_text(&writer->scratch);
	writer->out.failed |= writer->scratch.failed;
	buffer_printf(&writer->out, "\"%s\":[", name);
	char *rest = writer->scratch.failed ? NULL : (char *)writer->scratch.data;
	while (rest && *rest) {
		quote_append_script_string(&writer->out, strsep(&rest, "\n"));
		quote_append_raw(&writer->out, rest && *rest ? "," : "");
	}
	quote_append_raw(&writer->out, "],\n");
}

static void add_source(struct html_writer *writer, uint32_t diff_index)
{
	struct buffer *out = &writer->out;
	const struct profile_source *source = &writer->profile->sources[diff_index];
	const struct profile_class *class = writer->profile->classes.items[0];
	buffer_printf(out, "%s{\"weight\":%.17g,\"runCount\":%u,\"spans\":[", diff_index ? "," : "",
		      profile_get_sample_weight(class, diff_index),
		      MAX(source->command_run_count, 1));
	array_for_each(span, &source->spans)
		buffer_printf(out, "%s[%" PRId64 ",%" PRId64 "]",
			      span == source->spans.items ? "" : ",", span->start_ms, span->end_ms);
	quote_append_raw(out, "],\n");
	html_append_oom_kills(out, source);
	quote_append_raw(out, "\"steps\":[");
	const struct timeline *timeline = &writer->timelines[diff_index];
	array_for_each(bucket, &timeline->buckets)
		buffer_printf(out, "%s[%" PRId64 ",%" PRId64 ",%.0f]",
			      bucket == timeline->buckets.items ? "" : ",", bucket->time,
			      times_get_utc_offset(bucket->time), bucket->recorded_seconds * 1000);
	quote_append_raw(out, "]}");
}

/* Append the JSON members that html/wait_model.js reads. The page opens on @measure. */
static void add_wait_metadata(struct buffer *out, enum profile_measure measure)
{
	buffer_printf(out, "\"measure\":\"%s\",\"wakerImage\":\"" WAKER_IMAGE "\",\"states\":[",
		      measure_get_name(measure));
	for (enum thread_state state = 0; state < THREAD_STATE_COUNT; state++)
		buffer_printf(out, "%s\"%s\"", state ? "," : "", thread_state_get_name(state));
	quote_append_raw(out, "],\n");
}

/* Append the JSON member that html/difference.js reads. */
static void add_difference_metadata(struct buffer *out, const struct profile *profile)
{
	static const char *const unit_names[] = { [DIFFERENCE_SHARE] = "share",
						  [DIFFERENCE_RATE] = "rate",
						  [DIFFERENCE_SECONDS] = "seconds",
						  [DIFFERENCE_BYTES] = "bytes" };
	static const struct {
		const char *name;
		double value;
	} parameters[] = {
		{ "alpha", NOISE_ALPHA },
		{ "tolerance", NOISE_TOLERANCE },
		{ "shortRunVariance", NOISE_SHORT_RUN_VARIANCE },
		{ "waitSeconds", NOISE_WAIT_SECONDS },
		{ "thinningRate", NOISE_THINNING_RATE },
		{ "speedRatioMax", SPEED_RATIO_MAX },
		{ "speedSamplesMin", SPEED_SAMPLES_MIN },
		{ "speedVariance", SPEED_VARIANCE },
	};
	buffer_printf(out, "\"difference\":{\"unit\":\"%s\"",
		      unit_names[profile_get_difference_unit(profile, 0)]);
	if (profile->measure == MEASURE_MEMORY)
		buffer_printf(out, ",\"bytesPerCount\":[%.17g,%.17g]",
			      profile_get_cost_per_count(profile, 0, 0),
			      profile_get_cost_per_count(profile, 0, 1));
	for (size_t i = 0; i < ARRAY_SIZE(parameters); i++)
		buffer_printf(out, ",\"%s\":%g", parameters[i].name, parameters[i].value);
	quote_append_raw(out, "},\n");
}

static void add_metadata(struct html_writer *writer)
{
	const struct report_options *options = &writer->options;
	const struct profile *profile = writer->profile;
	const struct event_info *event = &profile->classes.items[0]->event->info;
	struct buffer *out = &writer->out;
	add_lines(writer, "header", options->no_header ? NULL : report_append_header);
	add_lines(writer, "warnings", options->no_header ? NULL : report_append_warnings);
	if (profile->source_count == 2)
		add_difference_metadata(out, profile);
	quote_append_raw(out, "\"rootFields\":[");
	for (size_t level = 0; level < options->group_field_count; level++)
		buffer_printf(out, "%s\"%s\"", level ? "," : "",
			      report_get_field_name(options->group_fields[level]));
	quote_append_raw(out, "],\n\"event\":");
	quote_append_script_string(out, event->name);
	buffer_printf(out, ",\"nanoseconds\":%" PRIu64 ",\"step\":%u,\n\"sides\":[",
		      event->period_ns, profile->bucket_seconds);
	for (uint32_t diff_index = 0; diff_index < profile->source_count; diff_index++)
		add_source(writer, diff_index);
	quote_append_raw(out, "],\n\"strings\":[");
}

/* Write ->out and then @part to @file. @part is written directly because it may be large. */
static int write_part(struct html_writer *writer, struct buffer *part, FILE *file,
		      struct error *err)
{
	int ret = report_flush_buffer(&writer->out, file, true, err);
	if (ret < 0)
		return ret;
	return report_flush_buffer(part, file, true, err);
}

static const char *get_viewer(enum profile_measure measure)
{
	if (measure == MEASURE_MEMORY)
		return html_memory_viewer;
	return measure_has_waits(measure) ? html_wait_viewer : html_viewer;
}

static int write_html(const struct report *report, FILE *file, struct error *err)
{
	const struct profile *profile = report->profile;
	cleanup(writer_free) struct html_writer writer = {
		.profile = profile,
		.options = *report->options,
		.functions.by_id = calloc(profile->functions.count + 1, sizeof(uint32_t)),
		.locations.by_id = calloc(profile->locations.count + 1, sizeof(uint32_t)),
		.nodes = calloc(profile->stacks.nodes.count + 1, sizeof(uint32_t)),
	};
	if (!writer.functions.by_id || !writer.locations.by_id || !writer.nodes ||
	    !prepare_root_fields(&writer))
		return error_no_memory(err);
	int ret = timeline_build(&writer.timelines[0], profile, 0, err);
	if (ret < 0)
		return ret;
	ret = timeline_build(&writer.timelines[1], profile, 1, err);
	if (ret < 0)
		return ret;
	add_nodes(&writer);
	add_samples(&writer);
	if (measure_has_sample_counts(profile->measure))
		add_amounts(&writer);
	for (uint32_t diff_index = 0; diff_index < profile->source_count; diff_index++)
		add_usage(&writer, diff_index);

	quote_append_raw(&writer.out, get_viewer(profile->measure));
	quote_append_raw(&writer.out, "<script id=\"profile\" type=\"application/json\">{\n");
	if (measure_has_waits(profile->measure))
		add_wait_metadata(&writer.out,
				  report->opens_on_off_cpu ? MEASURE_OFF_CPU : profile->measure);
	html_append_findings(&writer.out, report->findings);
	add_metadata(&writer);
	ret = write_part(&writer, &writer.strings, file, err);
	static const char *const names[HTML_TABLE_COUNT] = {
		"functions", "locations", "nodes", "tasks", "samples", "amounts", "usage",
	};
	for (int table = 0; table < HTML_TABLE_COUNT && !ret; table++) {
		buffer_printf(&writer.out, "%s,\n\"%s\":\"", table ? "\"" : "]", names[table]);
		ret = write_part(&writer, &writer.tables[table], file, err);
	}
	if (ret < 0)
		return ret;
	quote_append_raw(&writer.out, "\"}</script>\n");
	return report_flush_buffer(&writer.out, file, true, err);
}

const struct format format_html = {
	.name = "html",
	.flags = FORMAT_HAS_HEADER | FORMAT_BINARY | FORMAT_DIFFERENCES | FORMAT_ONE_CLASS |
		 FORMAT_SWITCHES_MEASURES | FORMAT_GROUPS_STACKS,
	.needs = NEED_STACKS | NEED_INLINES | NEED_LINES | NEED_FUNCTION_LINES | NEED_TIMES |
		 NEED_CHART_TIMES | NEED_SERVICE | NEED_USAGE,
	.write = write_html,
};
