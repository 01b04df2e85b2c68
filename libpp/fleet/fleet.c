#include "libpp/fleet/fleet.h"

#include <inttypes.h>
#include <stdio.h>

#include "libpp/fleet/reader.h"
#include "libpp/fleet/schema.h"
#include "libpp/query/diagnose.h"
#include "libpp/query/my_code.h"
#include "libpp/query/select.h"

static void free_reader(struct fleet_reader *reader)
{
	client_close(reader->client);
	decode_free(&reader->decode);
	for (size_t diff_index = 0; diff_index < ARRAY_SIZE(reader->filters); diff_index++) {
		filter_free(&reader->filters[diff_index]);
		array_free(&reader->waits[diff_index].entries);
		decode_free_memory(&reader->memory[diff_index]);
	}
}

static int check_request(const struct specs *specs, const struct load_options *options,
			 struct error *err)
{
	static const enum spec_tag local_tags[] = { TAG_ARCHIVE, TAG_SESSION, TAG_SESSION_EXCLUDE,
						    TAG_TGID,	 TAG_TID,     TAG_CPU };
	for (uint32_t diff_index = 0; diff_index < specs->count; diff_index++)
		for (size_t i = 0; i < ARRAY_SIZE(local_tags); i++)
			if (spec_has_tag(&specs->entries[diff_index], local_tags[i]))
				return error_set(
					err, EINVAL,
					"a fleet stores no sessions, processes, threads or CPUs, "
					"so %s does not apply; run this report on the host",
					spec_get_written_tag_name(&specs->entries[diff_index],
								  local_tags[i]));

	const struct populate_options *symbols = &options->symbols;
	const struct keyword unsupported[] = {
		{ "no addresses, which -d, -w and --format=gmon require",
		  options->needs & NEED_ADDRESSES },
		{ "no source lines, which -g, --sort=debug, --by=file and --by=line require",
		  options->needs & (NEED_LINES | NEED_FUNCTION_LINES) },
		{ "no processes, threads or CPUs, which --separate, --by=pid and --by=tid require",
		  options->separate_axes || (options->needs & (NEED_TGID | NEED_TID)) },
		{ "no command lines, which --by=cmdline requires", options->needs & NEED_CMDLINE },
		{ "no native frames of interpreters, which --native requires", options->native },
		{ "names that the hosts already resolved, so -p, -R and -D smart do not apply",
		  symbols->root || symbols->image_path || symbols->demangle == DEMANGLE_SMART },
	};
	for (size_t i = 0; i < ARRAY_SIZE(unsupported); i++)
		if (unsupported[i].value)
			return error_set(err, EINVAL,
					 "a fleet stores %s; run this report on the host",
					 unsupported[i].name);
	if (options->session_dir)
		return error_set(err, EINVAL, "--fleet and --session-dir cannot be combined");
	return 0;
}

static bool selects_cpu_samples(const struct fleet_reader *reader, uint32_t diff_index)
{
	enum profile_measure measure = reader->decode.profile->measure;
	return measure == MEASURE_CPU ||
	       (measure == MEASURE_WALL &&
		select_accepts_state(&reader->specs->entries[diff_index], STATE_RUNNING));
}

static void plan_time_buckets(struct fleet_reader *reader)
{
	struct profile *profile = reader->decode.profile;
	int64_t start = INT64_MAX, end = INT64_MIN, recorded_seconds = 0;
	for (uint32_t diff_index = 0; diff_index < profile->source_count; diff_index++) {
		array_for_each(span, &profile->sources[diff_index].spans) {
			start = MIN(start, span->start_ms / 1000);
			end = MAX(end, span->end_ms / 1000 + 1);
			recorded_seconds += (span->end_ms - span->start_ms) / 1000;
		}
	}
	load_choose_time_buckets(profile, reader->decode.options, start, end, recorded_seconds,
				 reader->max_bucket_seconds);
}

static int read_sums(struct fleet_reader *reader, uint32_t diff_index)
{
	cleanup(buffer_free) struct buffer columns = {}, sql = {}, reply = {};
	decode_append_sum_columns(&reader->decode, &columns);
	const char *keys = buffer_get_text(&columns);
	/* Sort the rows, because the rounding of weighted counts depends on their order. */
	buffer_printf(&sql,
		      "SELECT %s, sum(hits.count) FROM minutes FINAL ARRAY JOIN hits WHERE %s "
		      "GROUP BY %s ORDER BY %s",
		      keys, buffer_get_text(&reader->filters[diff_index].sample_condition), keys,
		      keys);
	int ret = reader_select_rows(reader, diff_index, &sql, &reply);
	return ret < 0 ? ret : decode_sums(&reader->decode, diff_index, &reply, reader->err);
}

static int read_waits(struct fleet_reader *reader, uint32_t diff_index)
{
	cleanup(buffer_free) struct buffer columns = {}, sql = {}, reply = {};
	decode_append_wait_columns(&reader->decode, &columns);
	const char *keys = buffer_get_text(&columns);
	/* A sample that began before the time range counts in the range's first minute. */
	buffer_printf(&sql,
		      "SELECT %s, sum(hits.count + hits.continued * (toUInt32(minute) <= %" PRId64
		      ")), sum(hits.microseconds) FROM waits FINAL ARRAY JOIN hits WHERE %s "
		      "GROUP BY %s ORDER BY %s",
		      keys, MAX(reader->specs->entries[diff_index].since, 0),
		      buffer_get_text(&reader->filters[diff_index].sample_condition), keys, keys);
	int ret = reader_select_rows(reader, diff_index, &sql, &reply);
	if (ret < 0)
		return ret;
	return decode_waits(&reader->decode, &reply, &reader->waits[diff_index], reader->err);
}

/* A tag that matches nothing in @table is no error yet, because it may match in another table. */
static int read_table(struct fleet_reader *reader, uint32_t diff_index, enum schema_table table)
{
	int ret = filter_build_sample_condition(
		reader->client, reader->decode.format, table, &reader->specs->entries[diff_index],
		reader->decode.options, &reader->filters[diff_index], reader->err);
	/* Other measures read only the OOM kills in `memory`, which do not make a report nonempty.
	 */
	if (table != SCHEMA_MEMORY || reader->decode.profile->measure == MEASURE_MEMORY)
		reader->no_match_errors[diff_index] =
			ret == -ENODATA ? *reader->err : (struct error){};
	if (ret < 0)
		return ret == -ENODATA ? 0 : ret;
	if (table == SCHEMA_MEMORY) {
		const struct memory_query query = reader_get_memory_query(reader, diff_index);
		return read_memory_hits(&query);
	}
	return table == SCHEMA_WAITS ? read_waits(reader, diff_index)
				     : read_sums(reader, diff_index);
}

/* Replace @reply with the stacks in @ids, and append their frame ids to @frame_ids. */
static int read_stacks(struct fleet_reader *reader, const struct client_set *ids,
		       struct buffer *reply, struct client_set *frame_ids)
{
	if (!ids->rows.size && !ids->rows.failed)
		return 0;
	int ret = client_select(reader->client,
				"SELECT " DECODE_STACK_COLUMNS " FROM stacks WHERE id IN ids "
				"ORDER BY id LIMIT 1 BY id",
				ids, 1, reply, reader->err);
	return ret < 0 ? ret : decode_frame_ids(reply, &frame_ids->rows, reader->err);
}

static int read_frames(struct fleet_reader *reader, const struct client_set *ids)
{
	if (!ids->rows.size && !ids->rows.failed)
		return 0;
	cleanup(buffer_free) struct buffer sql = {}, reply = {};
	/*
	 * A function gets the file of its first frame, and only some frames of a function have one.
	 */
	buffer_printf(&sql,
		      "SELECT " DECODE_FRAME_COLUMNS ", %s FROM frames WHERE id IN ids "
		      "ORDER BY number = 0, file = '', id LIMIT 1 BY id",
		      reader->decode.format >= 2
			      ? "signature, start_column, discriminator AS number"
			      : "toUInt64(0), toUInt32(0) AS number");
	int ret = client_select(reader->client, buffer_get_text(&sql), ids, 1, &reply, reader->err);
	return ret < 0 ? ret : decode_frames(&reader->decode, &reply, reader->err);
}

/* Append the ids of the stacks of the waits and the memory of source @diff_index to @ids. */
static void add_loader_stack_ids(const struct fleet_reader *reader, uint32_t diff_index,
				 struct buffer *ids)
{
	array_for_each(item, &reader->waits[diff_index].entries) {
		buffer_add_u64(ids, item->stack_id);
		if (item->waker_stack_id)
			buffer_add_u64(ids, item->waker_stack_id);
	}
	array_for_each(segment, &reader->memory[diff_index].segments)
		array_for_each(item, &segment->bytes)
			buffer_add_u64(ids, item->stack_id);
}

/* Add the waits and the memory of source @diff_index, whose stacks are in @stacks. */
static int add_waits_and_memory(struct fleet_reader *reader, uint32_t diff_index,
				const struct buffer *stacks)
{
	const struct spec *spec = &reader->specs->entries[diff_index];
	int ret = decode_add_memory(&reader->decode, &reader->memory[diff_index], stacks, spec,
				    diff_index, reader->err);
	if (ret < 0 || !reader->waits[diff_index].entries.count)
		return ret;
	return decode_add_waits(&reader->decode, &reader->waits[diff_index], stacks, spec,
				diff_index, reader->err);
}

/*
 * Stacks and frames are immutable and are inserted before their samples, so concurrent pushes do
 * not affect this read.
 */
static int resolve_stacks_and_add_samples(struct fleet_reader *reader)
{
	struct reply_decoder *decode = &reader->decode;
	cleanup(client_set_free) struct client_set frame_ids = { "ids", "UInt64", {} },
						   cpu_stack_ids = frame_ids,
						   loader_stack_ids = frame_ids;
	array_for_each(sum, &decode->sums)
		buffer_add_u64(decode->by_stack ? &cpu_stack_ids.rows : &frame_ids.rows, sum->id);
	for (uint32_t diff_index = 0; diff_index < reader->specs->count; diff_index++)
		add_loader_stack_ids(reader, diff_index, &loader_stack_ids.rows);

	cleanup(buffer_free) struct buffer cpu_stacks = {}, loader_stacks = {};
	int ret = read_stacks(reader, &cpu_stack_ids, &cpu_stacks, &frame_ids);
	if (ret == 0)
		ret = read_stacks(reader, &loader_stack_ids, &loader_stacks, &frame_ids);
	if (ret == 0)
		ret = read_frames(reader, &frame_ids);
	if (ret == 0)
		ret = decode_stacks(decode, &cpu_stacks, reader->err);
	for (uint32_t diff_index = 0; diff_index < reader->specs->count && ret == 0; diff_index++)
		ret = add_waits_and_memory(reader, diff_index, &loader_stacks);
	return ret < 0 ? ret : decode_add_samples(decode, reader->err);
}

/* Return -ENODATA, with the cause, if source @diff_index has nothing to report. */
static int check_source(struct fleet_reader *reader, uint32_t diff_index)
{
	const struct profile_source *source = &reader->decode.profile->sources[diff_index];
	const struct load_options *options = reader->decode.options;
	if (options->allows_empty ||
	    !diagnose_is_source_empty(reader->decode.profile, diff_index, options))
		return 0;
	bool is_memory = reader->decode.profile->measure == MEASURE_MEMORY;
	int ret = is_memory ? diagnose_missing_memory(source, options->usage_only, reader->err)
			    : diagnose_missing_waits(source, reader->err);
	if (ret < 0)
		return ret;
	if (*reader->no_match_errors[diff_index].message) {
		*reader->err = reader->no_match_errors[diff_index];
		return -ENODATA;
	}
	if (is_memory && source->spans.count && !options->usage_only)
		return diagnose_no_growth(reader->decode.profile,
					  &reader->specs->entries[diff_index], reader->err);
	const char *selection = reader->specs->entries[diff_index].text;
	if (*selection)
		return error_set(reader->err, ENODATA, "no samples match '%.300s'", selection);
	return error_set(reader->err, ENODATA,
			 "the fleet has no matching samples; run syspush on the hosts");
}

static int add_unsent_diagnostic(struct fleet_reader *reader)
{
	if (!reader->unsent_count)
		return 0;
	struct profile *profile = reader->decode.profile;
	char text[160];
	snprintf(text, sizeof(text), "%" PRIu64 " " SCHEMA_UNSENT_TEXT, reader->unsent_count);
	if (profile_add_text(profile, &profile->diagnostics, text) < 0)
		return error_no_memory(reader->err);
	return 0;
}

/* Fail if the schema or the event tags preclude the profile's measure. */
static int check_measure(struct fleet_reader *reader)
{
	struct profile *profile = reader->decode.profile;
	if (profile->measure != MEASURE_CPU && reader->decode.format < 2 &&
	    !reader->decode.options->allows_empty)
		return error_set(reader->err, ENOTSUP,
				 "the database %s has schema version 1, which stores no %s; see "
				 "UPGRADING in syspush(1)",
				 client_get_database(reader->client),
				 profile->measure == MEASURE_MEMORY ? "memory data"
								    : "off-CPU time");
	if (!measure_has_waits(profile->measure))
		return 0;
	const struct profile_event *event = profile_add_measure_event(profile);
	if (!event)
		return error_no_memory(reader->err);
	for (uint32_t diff_index = 0; diff_index < reader->specs->count; diff_index++)
		if (!select_accepts_event(&reader->specs->entries[diff_index], &event->info))
			return error_set(
				reader->err, EINVAL,
				"a fleet stores no events for waits, so event:, count: and "
				"unit-mask: do not apply to --%s",
				measure_get_name(profile->measure));
	return 0;
}

static int read_profile(struct fleet_reader *reader, const char *url)
{
	uint32_t source_count = reader->specs->count;
	struct schema schema = {};
	int ret = client_open(url, &reader->client, reader->err);
	if (ret == 0)
		ret = schema_read(reader->client, &schema, reader->err);
	if (ret < 0)
		return ret;
	reader->decode.format = schema.format;
	ret = check_measure(reader);
	for (uint32_t diff_index = 0; diff_index < source_count && ret == 0; diff_index++)
		ret = reader_read_header(reader, diff_index, url);
	/* `host:` or `label:` matches nothing. */
	if (ret == -ENODATA && reader->decode.options->allows_empty)
		return 0;
	if (ret == 0 && reader->decode.profile->measure == MEASURE_MEMORY) {
		const bool ends_with_malloc[] = {
			decode_ends_with_malloc_samples(&reader->memory[0]),
			decode_ends_with_malloc_samples(&reader->memory[1])
		};
		ret = load_choose_memory_metric(reader->decode.profile, reader->specs,
						ends_with_malloc, reader->err);
	}
	if (ret == 0 && (reader->decode.options->needs & NEED_TIMES))
		plan_time_buckets(reader);
	for (uint32_t diff_index = 0; diff_index < source_count && ret == 0; diff_index++) {
		if (selects_cpu_samples(reader, diff_index))
			ret = read_table(reader, diff_index, SCHEMA_MINUTES);
		if (ret == 0 && reader_selects_waits(reader, diff_index))
			ret = read_table(reader, diff_index, SCHEMA_WAITS);
		if (ret == 0 && reader->memory[diff_index].segments.count)
			ret = read_table(reader, diff_index, SCHEMA_MEMORY);
	}
	if (ret == 0)
		ret = resolve_stacks_and_add_samples(reader);
	for (uint32_t diff_index = 0; diff_index < source_count && ret == 0; diff_index++)
		ret = check_source(reader, diff_index);
	return ret < 0 ? ret : add_unsent_diagnostic(reader);
}

/* The set of hosts changes over time, so use the time-weighted mean of their total CPU count. */
static void compute_mean_cpu_count(struct profile_source *source)
{
	double seconds = 0;
	array_for_each(span, &source->spans)
		seconds += (span->end_ms - span->start_ms) / 1e3;
	source->cpu_count =
		seconds ? MIN(source->cpu_capacity_seconds / seconds + 0.5, UINT32_MAX) : 0;
}

/* Apply --demangle=none. Until now, the wait rules and --my-code needed the demangled names. */
static void use_raw_names(struct profile *profile)
{
	array_for_each(function, &profile->functions)
		(*function)->name = (*function)->raw_name;
}

int fleet_load_profile(const char *url, const struct specs *specs, const struct report *report,
		       const struct format *format, struct profile **result, struct error *err)
{
	/* Output formats work without source lines and task ids, so do not require them. */
	struct format reduced_format = *format;
	reduced_format.needs &= ~(NEED_LINES | NEED_FUNCTION_LINES | NEED_TGID | NEED_TID);
	struct load_options options = *report->load;
	options.needs = report_get_needs(report->options, &reduced_format);
	int ret = specs_resolve_measure(specs, &options.measure, err);
	if (ret == 0)
		ret = check_request(specs, &options, err);
	if (ret < 0)
		return ret;
	cleanup(profile_destroy_p) struct profile *profile = profile_create(specs->count);
	if (!profile)
		return error_no_memory(err);
	profile->measure = options.measure;
	profile->compares_shares = options.compare_shares;

	const struct load_options view_options = options;
	options.needs |= options.my_code ? MY_CODE_NEEDS : 0;
	bool by_stack = (options.needs & (NEED_STACKS | NEED_INLINES)) ||
			(options.no_inline && (options.needs & NEED_FUNCTIONS));
	cleanup(free_reader) struct fleet_reader reader = {
		.specs = specs,
		.decode = { .profile = profile, .options = &options, .by_stack = by_stack },
		.err = err,
		.max_bucket_seconds = SCHEMA_MINUTE_SECONDS,
	};
	reader.decode.by_host = report_groups_by(report->options, FIELD_HOST);
	ret = read_profile(&reader, url);
	if (ret == 0 && options.my_code && my_code_filter_stacks(profile, &view_options) < 0)
		ret = error_no_memory(err);
	if (ret == 0 && options.symbols.demangle == DEMANGLE_NONE)
		use_raw_names(profile);
	if (ret == 0)
		ret = profile_finish(profile, err);
	if (ret < 0)
		return ret;
	for (uint32_t diff_index = 0; diff_index < specs->count; diff_index++)
		compute_mean_cpu_count(&profile->sources[diff_index]);
	*result = take_ptr(&profile);
	return 0;
}
