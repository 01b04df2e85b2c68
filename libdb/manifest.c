/*
 * Every column except STRINGS is a sequence of records. A record is a field count followed by the
 * fields, all ULEB128-encoded. Missing fields are 0 and extra fields are ignored, so new fields can
 * be appended to a record type. A string is stored as its index in the segment plus 1, or as 0 if
 * it is empty.
 */
#include "libdb/manifest.h"

#include <errno.h>
#include <stddef.h>

#include "libdb/format/stack_tree.h"
#include "libdb/store_private.h"

#define FIELD_COUNT_MAX 20

/*
 * These values are part of the on-disk format. Frequently used columns come first, because trailing
 * empty columns are not stored.
 */
enum manifest_column {
	STATE,
	IMAGE_UPDATES,
	TASKS,
	STRINGS,
	IMAGES,
	LOSSES,
	DIAGNOSTICS,
	HEADER,
	EVENTS,
	REPLACED_IDS,
	OOM_KILLS,
};

enum field_type {
	FIELD_NUMBER,
	FIELD_BOOL,
	FIELD_STRING,
	/* 32-bit value, stored as the zigzag-encoded delta from the previous record */
	FIELD_DELTA,
};

struct field {
	uint16_t offset;
	uint8_t size;
	enum field_type type;
};

/* The serialized fields of one struct, in order, terminated by a field of size 0. */
struct record_type {
	size_t size;
	struct field fields[FIELD_COUNT_MAX + 1];
};

struct manifest_header {
	int64_t start_ms;
	uint32_t bucket_seconds;
	struct run_info run;
};

#define FIELD(structure, member, field_type)                                                       \
	{ offsetof(struct structure, member), sizeof(((struct structure *)nullptr)->member),       \
	  FIELD_##field_type }

static const struct record_type state_type = {
	sizeof(struct manifest_state),
	{
		FIELD(manifest_state, session, STRING),
		FIELD(manifest_state, duration_ms, NUMBER),
		FIELD(manifest_state, node_count, NUMBER),
		FIELD(manifest_state, stacks_length, NUMBER),
		FIELD(manifest_state, shared_length, NUMBER),
		FIELD(manifest_state, is_totals_attempted, BOOL),
		FIELD(manifest_state, totals_length, NUMBER),
		FIELD(manifest_state, waits_length, NUMBER),
		FIELD(manifest_state, memory_length, NUMBER),
	},
};

static const struct record_type image_update_type = {
	sizeof(struct manifest_image_update),
	{
		FIELD(manifest_image_update, image, DELTA),
		FIELD(manifest_image_update, added_samples, NUMBER),
		FIELD(manifest_image_update, added_value, NUMBER),
		FIELD(manifest_image_update, samples_length, NUMBER),
		FIELD(manifest_image_update, dynsym_length, NUMBER),
	},
};

static const struct record_type task_type = {
	sizeof(struct task_info),
	{
		FIELD(task_info, tgid, DELTA),
		FIELD(task_info, tid, DELTA),
		FIELD(task_info, executable_image, NUMBER),
		FIELD(task_info, uid, NUMBER),
		FIELD(task_info, comm, STRING),
		FIELD(task_info, thread_name, STRING),
		FIELD(task_info, cgroup, STRING),
		FIELD(task_info, service, STRING),
		FIELD(task_info, parent_tgid, DELTA),
		FIELD(task_info, parent_comm, STRING),
		FIELD(task_info, start_ms, NUMBER),
		FIELD(task_info, script, STRING),
		FIELD(task_info, container, STRING),
		FIELD(task_info, cmdline, STRING),
	},
};

static const struct record_type image_type = {
	sizeof(struct image_info),
	{
		FIELD(image_info, kind, NUMBER),
		FIELD(image_info, path, STRING),
		FIELD(image_info, key, STRING),
		FIELD(image_info, build_id, STRING),
	},
};

static const struct record_type loss_type = {
	sizeof(struct segment_loss),
	{
		FIELD(segment_loss, second, NUMBER),
		FIELD(segment_loss, count, NUMBER),
		FIELD(segment_loss, kind, NUMBER),
	},
};

static const struct record_type oom_kill_type = {
	sizeof(struct oom_kill),
	{
		FIELD(oom_kill, time_ms, NUMBER),
		FIELD(oom_kill, task, NUMBER),
		FIELD(oom_kill, sizes.anon_bytes, NUMBER),
		FIELD(oom_kill, sizes.shared_bytes, NUMBER),
		FIELD(oom_kill, sizes.swap_bytes, NUMBER),
		FIELD(oom_kill, limit_cgroup, STRING),
		FIELD(oom_kill, limit_bytes, NUMBER),
	},
};

static const struct record_type header_type = {
	sizeof(struct manifest_header),
	{
		FIELD(manifest_header, start_ms, NUMBER),
		FIELD(manifest_header, bucket_seconds, NUMBER),
		FIELD(manifest_header, run.scope, NUMBER),
		FIELD(manifest_header, run.target, STRING),
		FIELD(manifest_header, run.host, STRING),
		FIELD(manifest_header, run.cpu_model, STRING),
		FIELD(manifest_header, run.mhz, NUMBER),
		FIELD(manifest_header, run.cpu_count, NUMBER),
		FIELD(manifest_header, run.has_callgraph, BOOL),
		FIELD(manifest_header, run.elf_machine, NUMBER),
		FIELD(manifest_header, run.boot_id, NUMBER),
		FIELD(manifest_header, run.boot_ms, NUMBER),
		FIELD(manifest_header, run.has_waits, BOOL),
		FIELD(manifest_header, run.no_waits_reason, STRING),
		FIELD(manifest_header, run.has_memory, BOOL),
		FIELD(manifest_header, run.no_memory_reason, STRING),
		FIELD(manifest_header, run.memory_since_ms, NUMBER),
	},
};

static const struct record_type event_type = {
	sizeof(struct event_info),
	{
		FIELD(event_info, name, STRING),
		FIELD(event_info, description, STRING),
		FIELD(event_info, unit, NUMBER),
		FIELD(event_info, period, NUMBER),
		FIELD(event_info, period_ns, NUMBER),
		FIELD(event_info, unit_mask, NUMBER),
	},
};

static const struct record_type diagnostic_type = { sizeof(char *),
						    { { 0, sizeof(char *), FIELD_STRING } } };
static const struct record_type id_type = { sizeof(int64_t),
					    { { 0, sizeof(int64_t), FIELD_NUMBER } } };

struct manifest_state manifest_get_state(const struct segment *segment)
{
	return (struct manifest_state){
		.session = segment->info.session,
		.duration_ms = segment->info.end_ms - segment->info.start_ms,
		.node_count = segment->node_count,
		.stacks_length = segment->stacks_length,
		.shared_length = segment->shared_file.length,
		.totals_length = segment->totals.length,
		.waits_length = segment->waits_length,
		.memory_length = segment->memory_length,
		.is_totals_attempted = !segment->info.needs_totals_attempt,
	};
}

/* Return the encoded value of @field in @record. *@previous is the delta base for FIELD_DELTA. */
static uint64_t encode_field(const struct field *field, const char *record, uint32_t *previous,
			     struct pool *strings, bool *failed)
{
	if (field->type == FIELD_STRING) {
		const char *text = *(const char *const *)(record + field->offset);
		long string_index =
			text && *text ? pool_intern(strings, text, strlen(text)) + 1 : 0;
		*failed |= string_index < 0;
		return string_index;
	}
	struct cursor bytes = cursor_create(record + field->offset, field->size);
	uint64_t value = cursor_read_unsigned(&bytes, field->size);
	if (field->type != FIELD_DELTA)
		return value;
	uint32_t difference = value - *previous;
	*previous = value;
	return difference << 1 ^ -(difference >> 31);
}

static void encode_records(const struct record_type *type, struct manifest_list list,
			   struct pool *strings, struct buffer *column)
{
	uint32_t previous[FIELD_COUNT_MAX] = {};
	for (size_t index = 0; index < list.count; index++) {
		const char *record = (const char *)list.items + index * type->size;
		uint64_t values[FIELD_COUNT_MAX];
		size_t value_count = 0;
		for (size_t i = 0; type->fields[i].size; i++) {
			values[i] = encode_field(&type->fields[i], record, &previous[i], strings,
						 &column->failed);
			if (values[i])
				value_count = i + 1;
		}
		buffer_add_uleb(column, value_count);
		for (size_t i = 0; i < value_count; i++)
			buffer_add_uleb(column, values[i]);
	}
}

int manifest_encode_commit(struct segment *segment, const struct manifest_commit *commit,
			   struct buffer *out)
{
	cleanup(block_free) struct block block = { .kind = FILE_MANIFEST,
						   .first = segment->commit_count,
						   .count = 1 };
	struct buffer *columns = block.columns;
	struct pool *strings = &segment->strings;
	encode_records(&state_type, (struct manifest_list){ &commit->state, 1 }, strings,
		       &columns[STATE]);
	encode_records(&image_update_type, commit->image_updates, strings, &columns[IMAGE_UPDATES]);
	encode_records(&task_type, commit->tasks, strings, &columns[TASKS]);
	encode_records(&image_type, commit->images, strings, &columns[IMAGES]);
	encode_records(&loss_type, commit->losses, strings, &columns[LOSSES]);
	encode_records(&diagnostic_type, commit->diagnostics, strings, &columns[DIAGNOSTICS]);
	encode_records(&oom_kill_type, commit->oom_kills, strings, &columns[OOM_KILLS]);
	if (!segment->commit_count) {
		const struct manifest_header header = { commit->start_ms, commit->bucket_seconds,
							*commit->run };
		const struct manifest_list events = { header.run.events, header.run.event_count };
		encode_records(&header_type, (struct manifest_list){ &header, 1 }, strings,
			       &columns[HEADER]);
		encode_records(&event_type, events, strings, &columns[EVENTS]);
		encode_records(&id_type, commit->replaced_ids, strings, &columns[REPLACED_IDS]);
	}
	for (size_t string_index = segment->string_count; string_index < strings->entries.count;
	     string_index++)
		buffer_add_string(&columns[STRINGS], strings->entries.items[string_index].data);
	return block_has_allocation_failure(&block) ? -ENOMEM : block_serialize(&block, out);
}

struct record_reader {
	const struct segment *segment;
	const struct record_type *type;
	struct cursor *column;
	uint32_t previous[FIELD_COUNT_MAX];
};

/* Returns false if @value is out of the field's range. */
static bool decode_field(const struct segment *segment, const struct field *field, uint64_t value,
			 uint32_t *previous, char *record)
{
	if (field->type == FIELD_STRING) {
		if (value > segment->string_count)
			return false;
		const char *text = value ? segment->strings.entries.items[value - 1].data : "";
		*(const char **)(record + field->offset) = text;
		return true;
	}
	unsigned int bit_count = field->type == FIELD_BOOL ? 1 : 8 * field->size;
	if (bit_count < 64 && value >> bit_count)
		return false;
	if (field->type == FIELD_DELTA)
		value = *previous += (uint32_t)(value >> 1 ^ -(value & 1));
	value = htole64(value);
	memcpy(record + field->offset, &value, field->size);
	return true;
}

/*
 * Decode the next record into @record. Returns false at the end, or on invalid data, which marks
 * the column as failed.
 */
static bool read_record(struct record_reader *reader, void *record)
{
	struct cursor *column = reader->column;
	if (!cursor_get_remaining(column))
		return false;
	memset(record, 0, reader->type->size);
	uint64_t value_count = cursor_read_uleb(column), index = 0;
	for (const struct field *field = reader->type->fields; field->size; field++, index++) {
		uint64_t value = index < value_count ? cursor_read_uleb(column) : 0;
		if (!decode_field(reader->segment, field, value, &reader->previous[index], record))
			cursor_set_failed(column);
	}
	for (; index < value_count && !column->failed; index++)
		cursor_read_uleb(column);
	return !column->failed;
}

/*
 * Each of the following functions applies one record to @segment, and returns 0, -ENOMEM or
 * -EBADMSG.
 */

static int apply_header(struct segment *segment, const void *record)
{
	const struct manifest_header *header = record;
	if (segment->commit_count || !header->bucket_seconds || header->run.scope > SCOPE_CGROUP)
		return -EBADMSG;
	segment->run = header->run;
	struct segment_info *info = &segment->info;
	info->start_ms = header->start_ms;
	info->bucket_seconds = header->bucket_seconds;
	info->scope = header->run.scope;
	info->boot_id = header->run.boot_id;
	info->boot_ms = header->run.boot_ms;
	info->host = pool_intern_string(&segment->store->session_names, header->run.host);
	return info->host ? 0 : -ENOMEM;
}

static int apply_event(struct segment *segment, const void *record)
{
	struct run_info *run = &segment->run;
	if (run->event_count == STORE_EVENTS_MAX)
		return -EBADMSG;
	run->events[run->event_count++] = *(const struct event_info *)record;
	return 0;
}

static int apply_replaced_id(struct segment *segment, const void *record)
{
	return array_push(&segment->replaced_ids, *(const int64_t *)record) ? 0 : -ENOMEM;
}

static int apply_state(struct segment *segment, const void *record)
{
	const struct manifest_state *state = record;
	struct segment_info *info = &segment->info;
	if (!info->bucket_seconds || state->node_count - 1 >= STACK_NODES_MAX ||
	    __builtin_add_overflow(info->start_ms, state->duration_ms, &info->end_ms))
		return -EBADMSG;
	segment->node_count = state->node_count;
	segment->stacks_length = state->stacks_length;
	segment->shared_file.length = state->shared_length;
	segment->totals.length = state->totals_length;
	segment->waits_length = state->waits_length;
	segment->memory_length = state->memory_length;
	info->needs_totals_attempt = !state->is_totals_attempted;
	info->session = pool_intern_string(&segment->store->session_names, state->session);
	segment->manifest_session = info->session;
	return info->session ? 0 : -ENOMEM;
}

static int apply_image(struct segment *segment, const void *record)
{
	const struct segment_image image = { .info = *(const struct image_info *)record };
	if (image.info.kind >= IMAGE_KIND_COUNT || segment->images.count >= FRAME_IMAGES_MAX - 1)
		return -EBADMSG;
	return array_push(&segment->images, image) ? 0 : -ENOMEM;
}

static int apply_image_update(struct segment *segment, const void *record)
{
	const struct manifest_image_update *update = record;
	if (update->image >= segment->images.count)
		return -EBADMSG;
	struct segment_image *image = &segment->images.items[update->image];
	segment->info.sample_count += update->added_samples;
	image->sample_count += update->added_samples;
	image->value += update->added_value;
	image->samples_length = update->samples_length;
	image->dynsym_length = update->dynsym_length;
	return 0;
}

static int apply_task(struct segment *segment, const void *record)
{
	const struct task_info *task = record;
	if (task->executable_image >= segment->images.count)
		return -EBADMSG;
	return array_push(&segment->tasks, *task) ? 0 : -ENOMEM;
}

static int apply_loss(struct segment *segment, const void *record)
{
	const struct segment_loss *loss = record;
	if (loss->kind >= LOSS_KIND_COUNT)
		return -EBADMSG;
	return array_push(&segment->losses, *loss) ? 0 : -ENOMEM;
}

static int apply_oom_kill(struct segment *segment, const void *record)
{
	const struct oom_kill *kill = record;
	if (kill->task >= segment->tasks.count)
		return -EBADMSG;
	return array_push(&segment->oom_kills, *kill) ? 0 : -ENOMEM;
}

static int apply_diagnostic(struct segment *segment, const void *record)
{
	return array_push(&segment->diagnostics, *(const char *const *)record) ? 0 : -ENOMEM;
}

/* Ordered so that records reference only columns that have already been applied. */
static const struct column_handler {
	enum manifest_column column;
	const struct record_type *type;
	int (*apply)(struct segment *segment, const void *record);
} column_handlers[] = {
	{ HEADER, &header_type, apply_header },
	{ EVENTS, &event_type, apply_event },
	{ REPLACED_IDS, &id_type, apply_replaced_id },
	{ STATE, &state_type, apply_state },
	{ IMAGES, &image_type, apply_image },
	{ IMAGE_UPDATES, &image_update_type, apply_image_update },
	{ TASKS, &task_type, apply_task },
	{ LOSSES, &loss_type, apply_loss },
	{ DIAGNOSTICS, &diagnostic_type, apply_diagnostic },
	{ OOM_KILLS, &oom_kill_type, apply_oom_kill },
};

static int apply_column(struct segment *segment, const struct column_handler *handler,
			struct cursor *column)
{
	struct record_reader reader = { segment, handler->type, column, {} };
	union {
		struct manifest_header header;
		struct event_info event;
		struct manifest_state state;
		struct image_info image;
		struct manifest_image_update image_update;
		struct task_info task;
		struct segment_loss loss;
		struct oom_kill oom_kill;
		const char *diagnostic;
		int64_t id;
	} record;
	while (read_record(&reader, &record)) {
		int ret = handler->apply(segment, &record);
		if (ret < 0)
			return ret;
	}
	return column->failed ? -EBADMSG : 0;
}

static int apply_strings(struct segment *segment, struct cursor *column)
{
	while (cursor_get_remaining(column)) {
		const char *text = cursor_read_string(column);
		long string_index = pool_intern(&segment->strings, text, strlen(text));
		if (string_index < 0)
			return string_index;
		if (column->failed || (size_t)string_index != segment->string_count++)
			return -EBADMSG;
	}
	return 0;
}

int manifest_apply_commit(struct segment *segment, struct block_reader *reader)
{
	int ret = block_decode_columns(reader);
	if (ret == 0)
		ret = apply_strings(segment, &reader->columns[STRINGS]);
	for (size_t i = 0; ret == 0 && i < ARRAY_SIZE(column_handlers); i++)
		ret = apply_column(segment, &column_handlers[i],
				   &reader->columns[column_handlers[i].column]);
	if (ret < 0)
		return ret;
	segment->commit_count++;
	segment->manifest_size += reader->serialized.size;
	return segment->node_count && segment->images.count ? 0 : -EBADMSG;
}
