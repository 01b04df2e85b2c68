/*
 * The pprof format (gzipped profile.proto): complete stacks with source lines and inlined frames.
 */
#include <dlfcn.h>
#include <libdeflate.h>

#include "libpp/views/task_fields.h"
#include "libutil/error.h"
#include "libutil/escape.h"

#define LIBDEFLATE_SONAME "libdeflate.so.0"
#define IMPORT(library, name) ((typeof(&name))dlsym(library, #name))
/* Protocol buffer parsers reject messages over 2 GB. */
#define MESSAGE_MAX (1UL << 30)

/* Field numbers of the Profile message. Those of nested messages appear where they are written. */
enum {
	PROFILE_SAMPLE_TYPE = 1,
	PROFILE_SAMPLE = 2,
	PROFILE_MAPPING = 3,
	PROFILE_LOCATION = 4,
	PROFILE_FUNCTION = 5,
	PROFILE_STRING = 6,
	PROFILE_TIME = 9,
	PROFILE_DURATION = 10,
	PROFILE_PERIOD_TYPE = 11,
	PROFILE_PERIOD = 12,
	PROFILE_COMMENT = 13,
	PROFILE_DEFAULT_TYPE = 14,
};

enum {
	WIRE_NUMBER = 0,
	WIRE_BYTES = 2
};

/* The pprof representation of a node of the profile's stacks. */
struct frame {
	/* A node of ->locations: a physical frame together with its inlined frames. */
	uint32_t location_id;
	uint32_t caller_node; /* The profile's node for the caller of that physical frame. */
};

struct encoder {
	const struct profile *profile;
	const struct report_options *grouping; /* Its ->group_fields are the labels of tasks. */
	struct buffer out, message, inner, scratch;
	bool failed;
	struct pool strings, user_names;
	struct map user_names_by_task;
	struct map mappings, functions; /* The pprof ids of the entries already written. */
	/* The labels are profile location ids; the node indexes are pprof Location ids. */
	struct tree locations;
	struct frame *frames;		/* Indexed by the profile's stack node. */
	uint64_t truncated_location_id; /* The Location that marks a truncated stack. */
	struct buffer labels;		/* The encoded labels of @labeled_sample. */
	const struct profile_sample *labeled_sample;
};

static void encoder_free(struct encoder *encoder)
{
	buffer_free(&encoder->out);
	buffer_free(&encoder->message);
	buffer_free(&encoder->inner);
	buffer_free(&encoder->scratch);
	buffer_free(&encoder->labels);
	pool_free(&encoder->strings);
	pool_free(&encoder->user_names);
	map_free(&encoder->user_names_by_task);
	map_free(&encoder->mappings);
	map_free(&encoder->functions);
	tree_free(&encoder->locations);
	free(encoder->frames);
}

static void put_number(struct buffer *out, unsigned int field, uint64_t number)
{
	if (!number)
		return;
	buffer_add_u8(out, field << 3 | WIRE_NUMBER);
	buffer_add_uleb(out, number);
}

/* Append @bytes to @out as the length-delimited @field, and empty @bytes. */
static void put_bytes(struct buffer *out, unsigned int field, struct buffer *bytes)
{
	buffer_add_u8(out, field << 3 | WIRE_BYTES);
	buffer_add_uleb(out, bytes->size);
	buffer_add(out, bytes->data, bytes->size);
	out->failed |= bytes->failed;
	bytes->size = 0;
}

/*
 * Return the string table index of @text. Repeated fields can be interleaved with other fields, so
 * each string is written on first use.
 */
static uint64_t intern_string(struct encoder *encoder, const char *text)
{
	size_t old_count = encoder->strings.entries.count;
	long id = pool_intern(&encoder->strings, text, strlen(text));
	encoder->failed |= id < 0;
	if (id == (long)old_count) {
		escape_text(&encoder->scratch, text);
		put_bytes(&encoder->out, PROFILE_STRING, &encoder->scratch);
	}
	return MAX(id, 0);
}

static void put_string(struct encoder *encoder, struct buffer *out, unsigned int field,
		       const char *text)
{
	put_number(out, field, intern_string(encoder, text));
}

/* Set *@id to the id of @key in @ids, allocating one if needed. Returns whether the id is new. */
static bool intern_id(struct encoder *encoder, struct map *ids, uint64_t key, uint64_t *id)
{
	if ((*id = map_get(ids, key)))
		return false;
	*id = ids->count + 1;
	encoder->failed |= !map_put(ids, key, *id);
	return true;
}

static uint64_t intern_mapping(struct encoder *encoder, const struct profile_image *image)
{
	struct buffer *mapping = &encoder->inner;
	uint64_t id;
	if (!intern_id(encoder, &encoder->mappings, image->id, &id))
		return id;
	put_number(mapping, 1, id);
	/* pprof treats addresses as link-time addresses if the mapping covers the address space. */
	put_number(mapping, 3, UINT64_MAX);
	put_string(encoder, mapping, 5, image->info.path);
	put_string(encoder, mapping, 6, image->info.build_id);
	/*
	 * Set has_functions, has_filenames, has_line_numbers and has_inline_frames, so that pprof
	 * does not symbolize again from a file that may now be a different build.
	 */
	for (unsigned int flag_field = 7; flag_field <= 10; flag_field++)
		put_number(mapping, flag_field, true);
	put_bytes(&encoder->out, PROFILE_MAPPING, mapping);
	return id;
}

/* A pprof Line has no file name, so a Function is written for each pair of @function and @file. */
static uint64_t intern_function(struct encoder *encoder, const struct profile_function *function,
				const char *file)
{
	struct buffer *message = &encoder->inner;
	uint64_t id, file_id = intern_string(encoder, file);
	if (!intern_id(encoder, &encoder->functions, file_id << 32 | function->id, &id))
		return id;
	put_number(message, 1, id);
	put_string(encoder, message, 2, function->name);
	/* If both names are equal, pprof strips bracketed text, which would erase `<module>`. */
	if (function->raw_name != function->name)
		put_string(encoder, message, 3, function->raw_name);
	put_number(message, 4, file_id);
	put_number(message, 5, file == function->file ? function->line : 0);
	put_bytes(&encoder->out, PROFILE_FUNCTION, message);
	return id;
}

static void add_line(struct encoder *encoder, const struct profile_function *function,
		     const char *file, uint32_t line)
{
	uint64_t id = intern_function(encoder, function, file);
	put_number(&encoder->inner, 1, id);
	put_number(&encoder->inner, 2, line);
	put_bytes(&encoder->message, 4, &encoder->inner);
}

static void add_location(struct encoder *encoder, uint32_t location_id)
{
	const struct tree_node *nodes = encoder->locations.nodes.items;
	struct profile_location *const *locations = encoder->profile->locations.items;
	const struct profile_location *innermost = locations[nodes[location_id].label];
	put_number(&encoder->message, 1, location_id);
	put_number(&encoder->message, 2, intern_mapping(encoder, innermost->image));
	put_number(&encoder->message, 3, innermost->address);
	for (; location_id; location_id = nodes[location_id].parent) {
		const struct profile_location *location = locations[nodes[location_id].label];
		add_line(encoder, location->function,
			 *location->file ? location->file : location->function->file,
			 location->line);
	}
	put_bytes(&encoder->out, PROFILE_LOCATION, &encoder->message);
}

static void add_truncated_location(struct encoder *encoder)
{
	const struct profile_function placeholder = { .id = UINT32_MAX,
						      .name = "[truncated]",
						      .raw_name = "" };
	encoder->truncated_location_id = encoder->locations.nodes.count;
	put_number(&encoder->message, 1, encoder->truncated_location_id);
	add_line(encoder, &placeholder, "", 0);
	put_bytes(&encoder->out, PROFILE_LOCATION, &encoder->message);
}

/*
 * pprof's flat values belong to the leaf. As in Go's heap profiles, a memory stack therefore ends
 * at its credited frame, and not in the allocator or the fault handler.
 */
static uint32_t get_leaf_node(const struct profile *profile, const struct profile_sample *sample)
{
	return profile->measure == MEASURE_MEMORY ? profile_get_self_node(sample) : sample->node;
}

/* Merge inlined frames into their physical frames, and write the Locations that samples use. */
static bool add_locations(struct encoder *encoder)
{
	const struct profile *profile = encoder->profile;
	size_t node_count = profile->stacks.nodes.count;
	struct frame *frames = encoder->frames = calloc(node_count, sizeof(*frames));
	autofree bool *used = calloc(node_count, sizeof(*used));
	if (!frames || !used || !tree_init(&encoder->locations))
		return false;
	for (uint32_t node = 1; node < node_count; node++) {
		const struct profile_location *location = profile_get_node_location(profile, node);
		uint32_t parent = profile->stacks.nodes.items[node].parent;
		bool is_inlined =
			(location->flags & LOCATION_INLINED) && parent &&
			profile_get_node_location(profile, parent)->image == location->image;
		long location_id = tree_find_or_add_child(
			&encoder->locations, is_inlined ? frames[parent].location_id : 0,
			location->id);
		if (location_id < 0)
			return false;
		frames[node] = (struct frame){ location_id,
					       is_inlined ? frames[parent].caller_node : parent };
	}

	autofree bool *written = calloc(encoder->locations.nodes.count, sizeof(*written));
	if (!written)
		return false;
	array_for_each(sample, &profile->samples) {
		for (uint32_t node = get_leaf_node(profile, sample); node && !used[node];
		     node = frames[node].caller_node) {
			used[node] = true;
			if (!written[frames[node].location_id])
				add_location(encoder, frames[node].location_id);
			written[frames[node].location_id] = true;
		}
	}
	if (profile->sources[0].truncated_count)
		add_truncated_location(encoder);
	return true;
}

/*
 * Add the label @key with @text, or with @number if @text is NULL. Numbers are written as strings,
 * because pprof drops numeric labels that are 0 and groups the others into ranges.
 */
static void add_label(struct encoder *encoder, const char *key, const char *text, uint32_t number)
{
	char digits[16];
	if (text ? !*text : number == PROFILE_ALL)
		return;
	if (!text)
		snprintf(digits, sizeof(digits), "%u", number);
	put_string(encoder, &encoder->inner, 1, key);
	put_string(encoder, &encoder->inner, 2, text ?: digits);
	put_bytes(&encoder->labels, 3, &encoder->inner);
}

/* Like profile_get_user_name(), but query the user database only once for each task. */
static const char *get_user_name(struct encoder *encoder, const struct profile_task *task)
{
	const char *name = map_get_pointer(&encoder->user_names_by_task, task->id);
	if (!name) {
		name = pool_intern_string(&encoder->user_names, profile_get_user_name(task) ?: "");
		encoder->failed |=
			!name || !map_put_pointer(&encoder->user_names_by_task, task->id, name);
	}
	return name && *name ? name : NULL;
}

/* Add the label for @field of @task, unless @class has the same label. */
static void add_task_label(struct encoder *encoder, const struct profile_task *task,
			   const struct profile_class *class, enum row_field field)
{
	const char *key = report_get_field_name(field);
	if (field == FIELD_TGID) {
		if (class->tgid == PROFILE_ALL)
			add_label(encoder, "tgid", NULL, task->tgid);
	} else if (field == FIELD_TID) {
		if (class->tid == PROFILE_ALL)
			add_label(encoder, key, NULL, task->tid);
	} else if (field == FIELD_USER) {
		add_label(encoder, key, get_user_name(encoder, task), task->uid);
	} else if (task_has_field(field)) {
		add_label(encoder, key, task_get_field_string(task, field), 0);
	}
}

static void set_labels(struct encoder *encoder, const struct profile_sample *sample)
{
	const struct profile_class *class = encoder->profile->classes.items[sample->class];
	const struct profile_sample *previous = encoder->labeled_sample;
	bool has_waits = measure_has_waits(encoder->profile->measure);
	if (previous && previous->task == sample->task && previous->class == sample->class &&
	    !has_waits)
		return;
	encoder->labeled_sample = sample;
	encoder->labels.size = 0;
	for (size_t i = 0; i < encoder->grouping->group_field_count; i++)
		add_task_label(encoder, encoder->profile->tasks.items[sample->task], class,
			       encoder->grouping->group_fields[i]);
	add_label(encoder, "cpu", NULL, class->cpu);
	add_label(encoder, "tgid", NULL, class->tgid);
	add_label(encoder, "tid", NULL, class->tid);
	if (!has_waits)
		return;
	add_label(encoder, "state", thread_state_get_name(sample->state), 0);
	/* pprof's flat time belongs to the leaf, which is the scheduler for every wait. */
	uint32_t self_node = profile_get_self_node(sample);
	add_label(encoder, "function",
		  profile_get_node_location(encoder->profile, self_node)->function->name, 0);
}

/* Return the weight of one count of @event, in nanoseconds if known, otherwise in events. */
static uint64_t get_sample_weight(const struct profile_event *event)
{
	return event->info.period_ns ?: event->info.period;
}

static void add_sample(struct encoder *encoder, const struct profile_sample *sample)
{
	const struct profile *profile = encoder->profile;
	const struct frame *frames = encoder->frames;
	struct buffer *inner = &encoder->inner;
	set_labels(encoder, sample);
	for (uint32_t node = get_leaf_node(profile, sample); node; node = frames[node].caller_node)
		buffer_add_uleb(inner, frames[node].location_id);
	if (sample->is_truncated)
		buffer_add_uleb(inner, encoder->truncated_location_id);
	put_bytes(&encoder->message, 1, inner);

	array_for_each(event, &profile->events) {
		if (!profile_has_event(profile, *event))
			continue;
		bool has_event = *event == profile->classes.items[sample->class]->event;
		uint64_t sample_count = measure_has_sample_counts(profile->measure)
						? sample->sample_count
						: sample->count;
		buffer_add_uleb(inner, has_event ? sample_count : 0);
		buffer_add_uleb(inner, has_event ? sample->count * get_sample_weight(*event) : 0);
	}
	put_bytes(&encoder->message, 2, inner);
	buffer_add(&encoder->message, encoder->labels.data, encoder->labels.size);
	put_bytes(&encoder->out, PROFILE_SAMPLE, &encoder->message);
}

static void add_value_type(struct encoder *encoder, unsigned int field, const char *type,
			   const char *unit)
{
	put_string(encoder, &encoder->message, 1, type);
	put_string(encoder, &encoder->message, 2, unit);
	put_bytes(&encoder->out, field, &encoder->message);
}

/* Return the sample type of @event, which is one of @event_count, without its unit mask. */
static const char *get_type_name(const struct profile *profile, const struct event_info *event,
				 size_t event_count)
{
	if (event->unit != UNIT_BYTES)
		return event_count == 1 && event->period_ns ? measure_get_name(profile->measure)
							    : event->name;
	return strcmp(event->name, memory_metric_get_name(METRIC_ALLOCATED)) == 0 ? "alloc_space"
										  : "inuse_space";
}

static const char *get_unit_name(const struct event_info *event)
{
	if (event->unit == UNIT_BYTES)
		return "bytes";
	return event->period_ns ? "nanoseconds" : "count";
}

/*
 * Add two sample types per event: the sample count and its weight. The first event is the default.
 */
static void add_sample_types(struct encoder *encoder)
{
	const struct profile *profile = encoder->profile;
	size_t event_count = 0;
	array_for_each(event, &profile->events)
		event_count += profile_has_event(profile, *event);
	bool first = true;
	array_for_each(item, &profile->events) {
		const struct event_info *event = &(*item)->info;
		if (!profile_has_event(profile, *item))
			continue;
		char name[256], samples[sizeof(name) + sizeof("_samples")];
		snprintf(name, sizeof(name), event->unit_mask ? "%s:%llu" : "%s",
			 get_type_name(profile, event, event_count),
			 (unsigned long long)event->unit_mask);
		snprintf(samples, sizeof(samples), "%s_samples", name);
		const char *unit = get_unit_name(event);
		add_value_type(encoder, PROFILE_SAMPLE_TYPE, event_count == 1 ? "samples" : samples,
			       "count");
		add_value_type(encoder, PROFILE_SAMPLE_TYPE, name, unit);
		if (!first)
			continue;
		first = false;
		add_value_type(encoder, PROFILE_PERIOD_TYPE, name, unit);
		/* The sampling period of waits and of bytes varies. */
		if (profile->measure == MEASURE_CPU)
			put_number(&encoder->out, PROFILE_PERIOD, get_sample_weight(*item));
		put_string(encoder, &encoder->out, PROFILE_DEFAULT_TYPE, name);
	}
}

static void add_header(struct encoder *encoder)
{
	const struct profile_source *source = &encoder->profile->sources[0];
	uint64_t milliseconds = 0;
	array_for_each(span, &source->spans)
		milliseconds += span->end_ms - span->start_ms;
	if (source->spans.count)
		put_number(&encoder->out, PROFILE_TIME, source->spans.items->start_ms * 1000000ULL);
	put_number(&encoder->out, PROFILE_DURATION, milliseconds * 1000000);

	cleanup(buffer_free) struct buffer warnings = {};
	report_append_warnings(encoder->profile, &warnings);
	char *rest = *buffer_get_text(&warnings) ? (char *)warnings.data : NULL;
	for (const char *line; (line = strsep(&rest, "\n"));)
		put_string(encoder, &encoder->out, PROFILE_COMMENT, line);
	encoder->failed |= warnings.failed;
}

/* pprof names a profile after its first mapping, so write the most sampled application first. */
static bool add_main_mapping(struct encoder *encoder)
{
	const struct profile *profile = encoder->profile;
	autofree uint64_t *counts = calloc(profile->images.count + 1, sizeof(*counts));
	if (!counts)
		return false;
	uint32_t top_image_id = 0;
	array_for_each(sample, &profile->samples) {
		uint32_t id = profile->tasks.items[sample->task]->application->id;
		counts[id] += sample->count;
		top_image_id = counts[id] > counts[top_image_id] ? id : top_image_id;
	}
	intern_mapping(encoder, profile->images.items[top_image_id]);
	return true;
}

/* Load libdeflate on demand, so that it does not slow the startup of other formats. */
static int write_gzip(const struct buffer *uncompressed, FILE *file, struct error *err)
{
	void *library = dlopen(LIBDEFLATE_SONAME, RTLD_LAZY);
	if (!library)
		return error_set(err, ENOENT,
				 "--format=pprof needs " LIBDEFLATE_SONAME " (libdeflate0)");
	cleanup(buffer_free) struct buffer compressed = {};
	struct libdeflate_compressor *compressor = IMPORT(library, libdeflate_alloc_compressor)(1);
	size_t bound = compressor ? IMPORT(library, libdeflate_gzip_compress_bound)(
					    compressor, uncompressed->size)
				  : 0;
	if (compressor && buffer_reserve(&compressed, bound))
		compressed.size = IMPORT(library, libdeflate_gzip_compress)(
			compressor, uncompressed->data, uncompressed->size, compressed.data, bound);
	IMPORT(library, libdeflate_free_compressor)(compressor);
	dlclose(library);
	return compressed.size ? report_flush_buffer(&compressed, file, true, err)
			       : error_no_memory(err);
}

static int write_pprof(const struct report *report, FILE *file, struct error *err)
{
	static const struct report_options default_grouping = {
		.group_fields = { FIELD_COMM, FIELD_SERVICE, FIELD_CONTAINER, FIELD_SCRIPT },
		.group_field_count = 4,
	};
	cleanup(encoder_free) struct encoder encoder = {
		.profile = report->profile,
		.grouping =
			report->options->group_field_count ? report->options : &default_grouping,
	};
	intern_string(&encoder, "");
	add_sample_types(&encoder);
	add_header(&encoder);
	if (!add_main_mapping(&encoder) || !add_locations(&encoder))
		return error_no_memory(err);
	array_for_each(sample, &report->profile->samples) {
		add_sample(&encoder, sample);
		if (encoder.out.size > MESSAGE_MAX)
			return error_set(
				err, E2BIG,
				"the profile exceeds 1 GB in pprof format; select fewer samples");
	}
	if (encoder.failed || encoder.out.failed || encoder.labels.failed)
		return error_no_memory(err);
	return write_gzip(&encoder.out, file, err);
}

const struct format format_pprof = {
	.name = "pprof",
	.flags = FORMAT_BINARY | FORMAT_GROUPS_STACKS,
	.needs = NEED_STACKS | NEED_INLINES | NEED_LINES | NEED_SERVICE | NEED_ALLOCATIONS,
	.write = write_pprof,
};
