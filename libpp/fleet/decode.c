#include "libpp/fleet/decode.h"

#include <inttypes.h>

#include "libdb/format/redact.h"
#include "libpp/fleet/schema.h"
#include "libpp/fleet/wire.h"
#include "libpp/model/service_names.h"
#include "libpp/model/weights.h"

#define UNKNOWN_NAME "[unknown]"

void decode_free(struct reply_decoder *decode)
{
	array_free(&decode->sums);
	map_free(&decode->locations);
	map_free(&decode->internal_frames);
	map_free(&decode->nodes);
	map_free(&decode->discriminators);
	map_free(&decode->uids);
}

void decode_append_task_columns(const struct reply_decoder *decode, struct buffer *sql)
{
	unsigned int needs = decode->options->needs;
	const char *user_columns = decode->format >= 2 ? ", hits.uid, hits.user" : ", hits.uid";
	buffer_printf(sql, "hits.application, hits.application_kind, hits.comm%s%s%s",
		      needs & NEED_CGROUP ? ", hits.cgroup" : "",
		      needs & NEED_USER ? user_columns : "", decode->by_host ? ", host" : "");
	if (!(needs & NEED_SERVICE))
		return;
	if (decode->format >= 2)
		buffer_printf(sql, ", hits.service, hits.container, hits.script");
	/* Only a row without a service needs its cgroup, which would multiply the number of sums.
	 */
	if (!(needs & NEED_CGROUP))
		buffer_printf(sql, ", %s",
			      decode->format >= 2 ? "if(empty(hits.service), hits.cgroup, '')"
						  : "hits.cgroup");
}

void decode_append_time_column(const struct reply_decoder *decode, struct buffer *sql)
{
	const struct profile *profile = decode->profile;
	if (decode->options->needs & NEED_TIMES)
		buffer_printf(sql,
			      ", toInt64(intDiv(toInt64(toUInt32(minute)) - (%" PRId64 "), %u))",
			      profile->bucket_origin, profile->bucket_seconds);
}

int64_t decode_read_time(const struct reply_decoder *decode, struct cursor *cursor)
{
	const struct profile *profile = decode->profile;
	if (!(decode->options->needs & NEED_TIMES))
		return 0;
	return profile->bucket_origin + cursor_read_u64(cursor) * profile->bucket_seconds;
}

void decode_append_sum_columns(const struct reply_decoder *decode, struct buffer *sql)
{
	buffer_printf(sql, "event, description, period, unit_mask, nanoseconds, ");
	decode_append_task_columns(decode, sql);
	buffer_printf(sql, ", hits.truncated, hits.%s", decode->by_stack ? "stack" : "leaf");
	decode_append_time_column(decode, sql);
}

long decode_add_class(struct reply_decoder *decode, const struct profile_event *event,
		      struct error *err)
{
	if (!event)
		return error_no_memory(err);
	const struct profile_class class = {
		.event = event, .cpu = PROFILE_ALL, .tgid = PROFILE_ALL, .tid = PROFILE_ALL
	};
	return profile_add_class(decode->profile, &class, err);
}

static const struct profile_image *read_image(struct profile *profile, struct cursor *cursor,
					      bool has_build)
{
	struct image_info image = { .path = wire_read_string(cursor, &profile->strings) };
	uint8_t kind = cursor_read_u8(cursor);
	image.kind = kind < IMAGE_KIND_COUNT ? kind : IMAGE_UNKNOWN;
	image.key = has_build ? wire_read_string(cursor, &profile->strings) : "";
	return profile_add_image(profile, &image);
}

static long read_class(struct reply_decoder *decode, struct cursor *cursor, uint64_t *weight,
		       struct error *err)
{
	struct profile *profile = decode->profile;
	struct event_info info = { .name = wire_read_string(cursor, &profile->strings) };
	info.description = wire_read_string(cursor, &profile->strings);
	info.period = cursor_read_u64(cursor);
	info.unit_mask = cursor_read_u64(cursor);
	info.period_ns = cursor_read_u64(cursor);
	info.unit = event_get_unit(info.name);
	*weight = event_get_weight(&info);
	if (measure_has_waits(profile->measure))
		return decode_add_class(decode, profile_add_measure_event(profile), err);
	if (decode->options->merge_unit_masks)
		info.unit_mask = 0;
	struct profile_event *event = profile_add_event(profile, &info);
	if (!event)
		return error_no_memory(err);

	event->is_weighted |= *weight != event_get_weight(&event->info);
	if (*weight < event_get_weight(&event->info)) {
		event->info.period = info.period;
		event->info.period_ns = info.period_ns;
	}
	return decode_add_class(decode, event, err);
}

/* Read the user of @labels. Returns false when out of memory. */
static bool read_user(struct reply_decoder *decode, struct cursor *cursor,
		      struct profile_task *labels)
{
	struct pool *strings = &decode->profile->strings;
	labels->uid = cursor_read_u32(cursor);
	labels->user = decode->format >= 2 ? wire_read_string(cursor, strings) : "";
	if (labels->uid == 0)
		labels->user = pool_intern_string(strings, SCHEMA_ROOT_USER);
	if (!labels->user || !*labels->user)
		return labels->user;
	uint64_t previous = map_get(&decode->uids, (uintptr_t)labels->user);
	bool is_unique = !previous || previous == labels->uid + 1ULL;
	return map_put(&decode->uids, (uintptr_t)labels->user,
		       (is_unique ? labels->uid : PROFILE_ALL) + 1ULL);
}

/* Read the service columns of @labels, whose strings then point into @names. */
static void read_service(struct reply_decoder *decode, struct cursor *cursor,
			 struct profile_task *labels, struct service_names *names)
{
	struct pool *strings = &decode->profile->strings;
	struct task_info task = { .service = "", .container = "", .script = "" };
	if (decode->format >= 2) {
		task.service = wire_read_string(cursor, strings);
		task.container = wire_read_string(cursor, strings);
		task.script = wire_read_string(cursor, strings);
	}
	task.cgroup = labels->cgroup ?: wire_read_string(cursor, strings);
	service_names_init(names, &task, labels->application->info.path);
	labels->service = names->service;
	labels->container = names->container;
	labels->script = names->script;
}

const struct profile_task *decode_read_task(struct reply_decoder *decode, struct cursor *cursor)
{
	struct profile *profile = decode->profile;
	unsigned int needs = decode->options->needs;
	struct profile_task labels = { .tgid = PROFILE_ALL,
				       .tid = PROFILE_ALL,
				       .uid = PROFILE_ALL };
	labels.application = read_image(profile, cursor, false);
	labels.comm = redact_url(wire_read_string(cursor, &profile->strings), &profile->strings);
	labels.cgroup = needs & NEED_CGROUP ? wire_read_string(cursor, &profile->strings) : NULL;
	if ((needs & NEED_USER) && !read_user(decode, cursor, &labels))
		return NULL;
	labels.host = decode->by_host ? wire_read_string(cursor, &profile->strings) : NULL;
	if (!labels.application || !labels.comm)
		return NULL;
	struct service_names names;
	if (needs & NEED_SERVICE)
		read_service(decode, cursor, &labels, &names);
	return profile_add_task(profile, &labels);
}

int decode_sums(struct reply_decoder *decode, uint32_t diff_index, const struct buffer *reply,
		struct error *err)
{
	const struct profile *profile = decode->profile;
	struct cursor cursor = cursor_create(reply->data, reply->size);
	while (cursor_get_remaining(&cursor)) {
		struct decode_sum sum = { .sample.diff_index = diff_index };
		long class = read_class(decode, &cursor, &sum.weight, err);
		if (class < 0)
			return class;
		const struct profile_task *labels = decode_read_task(decode, &cursor);
		if (!labels)
			return error_no_memory(err);
		sum.sample.class = class;
		sum.sample.task = labels->id;
		sum.sample.is_truncated = cursor_read_u8(&cursor);
		sum.id = cursor_read_u64(&cursor);
		sum.sample.time = decode_read_time(decode, &cursor);
		sum.sample.count = cursor_read_u64(&cursor);
		if (measure_has_waits(profile->measure))
			sum.sample.sample_count = MIN(sum.sample.count, UINT32_MAX);
		if (!array_push(&decode->sums, sum))
			return error_no_memory(err);
	}
	return wire_check_reply(&cursor, err);
}

static const struct profile_location *
add_location(struct profile *profile, const struct profile_function *function, unsigned int flags)
{
	const struct profile_location location = {
		.function = function->image ? profile_add_function(profile, function) : NULL,
		.image = function->image,
		.flags = flags,
	};
	return location.function ? profile_add_location(profile, &location) : NULL;
}

/*
 * Older versions pushed names without redaction. A row does not record whether its name came from a
 * JIT symbol file, so assume that it did.
 */
static int redact_function(struct profile_function *function, struct pool *strings)
{
	struct dynsym_entry entry = { .name = function->raw_name,
				      .file = function->file,
				      .flags = DYNSYM_MACHINE_CODE };
	if (redact_entry(&entry, strings) < 0)
		return -ENOMEM;
	if (entry.name != function->raw_name)
		function->name = function->raw_name = entry.name;
	function->file = entry.file;
	return 0;
}

/*
 * Store @discriminator in the field by which a profile distinguishes functions of one name. A
 * dynamic symbol that was pushed in format 1 has no first line, so it gets that of the only other
 * function with its name and file. Returns false when out of memory.
 */
static bool apply_discriminator(struct reply_decoder *decode, struct profile_function *function,
				uint64_t discriminator)
{
	if (!image_is_dynsym(function->image->info.kind)) {
		function->start = discriminator;
		return true;
	}
	uint64_t key = map_mix_hash(
		map_mix_hash((uintptr_t)function->image->info.path, (uintptr_t)function->raw_name),
		(uintptr_t)function->file);
	uint64_t previous = map_get(&decode->discriminators, key);
	if (!discriminator) {
		function->line = previous && previous != UINT64_MAX ? previous - 1 : 0;
		return true;
	}
	function->line = discriminator - 1;
	return map_put(&decode->discriminators, key,
		       !previous || previous == discriminator ? discriminator : UINT64_MAX);
}

int decode_frames(struct reply_decoder *decode, const struct buffer *reply, struct error *err)
{
	struct profile *profile = decode->profile;
	struct cursor cursor = cursor_create(reply->data, reply->size);
	while (cursor_get_remaining(&cursor)) {
		uint64_t id = cursor_read_u64(&cursor);
		struct profile_function function = { .image = read_image(profile, &cursor, true) };
		function.name = wire_read_string(&cursor, &profile->strings);
		function.raw_name = wire_read_string(&cursor, &profile->strings);
		function.file = wire_read_string(&cursor, &profile->strings);
		uint8_t flags = cursor_read_u8(&cursor);
		function.signature = cursor_read_u32(&cursor);
		function.column = cursor_read_u32(&cursor);
		if (!function.image ||
		    (image_is_dynsym(function.image->info.kind) &&
		     redact_function(&function, &profile->strings) < 0) ||
		    !apply_discriminator(decode, &function, cursor_read_u32(&cursor)))
			return error_no_memory(err);
		function.has_symbol = flags & SCHEMA_NAMED;
		function.is_inlined = flags & SCHEMA_NO_CODE;

		const struct profile_location *location =
			add_location(profile, &function,
				     (flags & SCHEMA_INLINED ? LOCATION_INLINED : 0) |
					     (flags & SCHEMA_TAIL_CALL ? LOCATION_TAIL_CALL : 0));
		if (!location || !map_put(&decode->locations, id, location->id + 1) ||
		    ((flags & SCHEMA_INTERNAL) && !map_put(&decode->internal_frames, id, 1)))
			return error_no_memory(err);
	}
	return wire_check_reply(&cursor, err);
}

int decode_frame_ids(const struct buffer *reply, struct buffer *ids, struct error *err)
{
	cleanup(map_free) struct map seen = {};
	struct cursor cursor = cursor_create(reply->data, reply->size);
	while (cursor_get_remaining(&cursor)) {
		cursor_read_u64(&cursor);
		for (struct cursor frames = wire_read_u64_array(&cursor);
		     cursor_get_remaining(&frames);) {
			uint64_t id = cursor_read_u64(&frames);
			if (map_get(&seen, id))
				continue;
			buffer_add_u64(ids, id);
			ids->failed |= !map_put(&seen, id, 1);
		}
	}
	return wire_check_reply(&cursor, err);
}

/* A stack or frame is missing only if the server lost rows. Its samples are still counted. */
static const struct profile_location *add_unknown_location(struct profile *profile)
{
	const struct profile_function function = {
		.image = profile_add_image(profile, &(struct image_info){ .path = UNKNOWN_NAME }),
		.name = UNKNOWN_NAME,
	};
	if (profile_add_text(
		    profile, &profile->diagnostics,
		    "the server lacks some stacks or frames, which are shown as " UNKNOWN_NAME))
		return NULL;
	return add_location(profile, &function, 0);
}

const struct profile_location *decode_get_location(struct reply_decoder *decode, uint64_t id)
{
	uint64_t number = map_get(&decode->locations, id);
	return number ? decode->profile->locations.items[number - 1]
		      : add_unknown_location(decode->profile);
}

/*
 * Return the child of @parent for the frame @id, or @parent if the report options hide that frame.
 */
static long get_child_node(void *context, uint32_t parent, uint64_t id)
{
	struct reply_decoder *decode = context;
	struct profile *profile = decode->profile;
	const struct load_options *options = decode->options;
	const struct profile_location *location = decode_get_location(decode, id);
	if (!location)
		return -ENOMEM;
	bool is_hidden = options->no_inline ? location->flags & LOCATION_INLINED
					    : location->function->is_inlined &&
						      !(options->needs & NEED_INLINES);
	return is_hidden && parent ? parent
				   : tree_find_or_add_child(&profile->stacks, parent, location->id);
}

int decode_stack_nodes(const struct buffer *reply, decode_frame_fn *add_frame, void *context,
		       struct map *nodes, struct error *err)
{
	struct cursor cursor = cursor_create(reply->data, reply->size);
	while (cursor_get_remaining(&cursor)) {
		uint64_t id = cursor_read_u64(&cursor);
		struct cursor frames = wire_read_u64_array(&cursor);
		long node = 0;
		for (size_t end = frames.size; end && node >= 0; end -= sizeof(id)) {
			frames.offset = end - sizeof(id);
			node = add_frame(context, node, cursor_read_u64(&frames));
		}
		if (node < 0 || (node && !map_put(nodes, id, node)))
			return error_no_memory(err);
	}
	return wire_check_reply(&cursor, err);
}

int decode_stacks(struct reply_decoder *decode, const struct buffer *reply, struct error *err)
{
	return decode_stack_nodes(reply, get_child_node, decode, &decode->nodes, err);
}

int decode_add_samples(struct reply_decoder *decode, struct error *err)
{
	struct profile *profile = decode->profile;
	/* A report has one row for each user name, even if the name has several ids. */
	array_for_each(task, &profile->tasks)
		if (map_get(&decode->uids, (uintptr_t)(*task)->user) == PROFILE_ALL + 1ULL)
			(*task)->uid = PROFILE_ALL;

	cleanup(map_free) struct map remainders = {};
	array_for_each(sum, &decode->sums) {
		struct profile_sample sample = sum->sample;
		long node = (long)map_get(&decode->nodes, sum->id)
				    ?: get_child_node(decode, 0, sum->id);
		sample.node = node;
		uint64_t unit =
			event_get_weight(&profile->classes.items[sample.class]->event->info);
		double weight = (double)sum->weight / unit;
		if (node < 0 ||
		    !weights_scale_count(
			    &remainders,
			    profile_get_column_index(profile, sample.class, sample.diff_index),
			    sum->weight, unit, &sample.count) ||
		    profile_add_sample(profile, &sample, sum->sample.count * weight * weight) < 0)
			return error_no_memory(err);
	}
	return 0;
}
