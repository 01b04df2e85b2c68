#include "libdb/writer.h"

#include <errno.h>

#include "libdb/batch.h"
#include "libdb/format/redact.h"
#include "libdb/format/rows.h"
#include "libdb/format/stack_tree.h"
#include "libdb/format/usage_codec.h"
#include "libdb/wait_buffer.h"

#define DIAGNOSTICS_MAX 64
#define TASK_NAME_COUNT 8

struct dynsym_writer {
	struct pool entries; /* serialized entries */
	size_t finalized_count;
};

/*
 * The deduplication key of a task: its attributes, with each string replaced by its index in the
 * writer's name pool plus 1.
 */
struct task_key {
	int64_t start_ms;
	uint32_t tgid, tid, parent_tgid, application, uid;
	uint32_t names[TASK_NAME_COUNT];
};

struct buffered_usage {
	struct memory_usage record;
	uint32_t tgid;
	size_t sequence; /* preserves the order of a process's records within one second */
};

struct writer {
	struct batch *batch; /* accumulates the data of the next batch */
	struct pool images, names, tasks, diagnostics;
	ARRAY(const char *) build_ids; /* indexed by image; in @names */
	struct map dynsym_writers;     /* keyed by image index */
	struct stack_tree stacks;
	struct row_set rows, memory_rows;
	ARRAY(struct buffered_usage) usage;
	struct wait_buffer waits;
	struct buffer scratch;
	uint64_t finalized_values[STORE_EVENTS_MAX]; /* indexed by event */
};

static const char *intern_batch_string(struct batch *batch, const char *text)
{
	const char *copy = pool_intern_string(&batch->strings, text ?: "");
	batch->allocation_failed |= !copy;
	return copy;
}

static struct batch *batch_create(const struct segment_info *info, const struct run_info *run)
{
	struct batch *batch = calloc(1, sizeof(*batch));
	if (!batch)
		return NULL;
	batch->info = *info;
	batch->info.session = intern_batch_string(batch, info->session);
	batch->run = *run;
	batch->run.target = intern_batch_string(batch, run->target);
	batch->run.host = intern_batch_string(batch, run->host);
	batch->run.cpu_model = intern_batch_string(batch, run->cpu_model);
	batch->run.no_waits_reason = intern_batch_string(batch, run->no_waits_reason);
	batch->run.no_memory_reason = intern_batch_string(batch, run->no_memory_reason);
	for (uint32_t i = 0; i < run->event_count; i++) {
		batch->run.events[i].name = intern_batch_string(batch, run->events[i].name);
		batch->run.events[i].description =
			intern_batch_string(batch, run->events[i].description);
	}
	return batch;
}

void batch_free(struct batch *batch)
{
	if (!batch)
		return;
	array_for_each(block, &batch->blocks)
		block_free(block);
	array_free(&batch->blocks);
	array_free(&batch->images);
	array_free(&batch->tasks);
	array_free(&batch->diagnostics);
	array_free(&batch->losses);
	array_free(&batch->oom_kills);
	pool_free(&batch->strings);
	free(batch);
}

struct writer *writer_create(const char *session, const struct run_info *run, int64_t start_ms,
			     uint32_t bucket_seconds)
{
	cleanup(writer_destroy_p) struct writer *writer = calloc(1, sizeof(*writer));
	if (!writer)
		return NULL;
	struct segment_info info = { .session = session,
				     .start_ms = start_ms,
				     .bucket_seconds = bucket_seconds };
	writer->waits.start_ms = start_ms;
	writer->waits.bucket_seconds = bucket_seconds;
	writer->batch = batch_create(&info, run);
	if (!writer->batch ||
	    writer_intern_image(writer,
				&(struct image_info){ IMAGE_UNKNOWN, "[unknown]", "", "" }) < 0)
		return NULL;
	return take_ptr(&writer);
}

void writer_destroy(struct writer *writer)
{
	if (!writer)
		return;
	batch_free(writer->batch);
	pool_free(&writer->images);
	array_free(&writer->build_ids);
	pool_free(&writer->names);
	pool_free(&writer->tasks);
	pool_free(&writer->diagnostics);
	map_for_each(slot, &writer->dynsym_writers)
		pool_free(&((struct dynsym_writer *)slot->pointer)->entries);
	map_free_pointers(&writer->dynsym_writers);
	stack_tree_free(&writer->stacks);
	row_set_free(&writer->rows);
	row_set_free(&writer->memory_rows);
	array_free(&writer->usage);
	wait_buffer_free(&writer->waits);
	buffer_free(&writer->scratch);
	free(writer);
}

/*
 * Intern @data in @pool, which may hold up to @limit items, and set *@is_new. Returns the item's
 * index or -errno.
 */
static long intern_item(struct pool *pool, const void *data, size_t size, size_t limit,
			bool *is_new)
{
	size_t previous_count = pool->entries.count;
	long index = previous_count < limit ? pool_intern(pool, data, size) : -EOVERFLOW;
	*is_new = pool->entries.count > previous_count;
	return index;
}

long writer_intern_image(struct writer *writer, const struct image_info *image)
{
	struct buffer *identity = &writer->scratch;
	identity->size = 0;
	buffer_add_u8(identity, image->kind);
	buffer_add_string(identity, image->path);
	buffer_add_string(identity, image->key ?: "");
	const char *build_id = pool_intern_string(&writer->names, image->build_id ?: "");
	if (identity->failed || !build_id ||
	    !array_reserve(&writer->build_ids, writer->build_ids.count + 1))
		return -ENOMEM;

	bool is_new;
	long index = intern_item(&writer->images, identity->data, identity->size,
				 FRAME_IMAGES_MAX - 1, &is_new);
	struct batch *batch = writer->batch;
	if (is_new) {
		writer->build_ids.items[writer->build_ids.count++] = build_id;
		struct image_info copy = { image->kind, intern_batch_string(batch, image->path),
					   intern_batch_string(batch, image->key),
					   intern_batch_string(batch, image->build_id) };
		batch->allocation_failed |= !array_push(&batch->images, copy);
	}
	return index;
}

struct image_info writer_get_image(const struct writer *writer, uint32_t index)
{
	const char *identity = writer->images.entries.items[index].data, *path = identity + 1;
	return (struct image_info){ identity[0], path, path + strlen(path) + 1,
				    writer->build_ids.items[index] };
}

/* Fill @names with the addresses of the strings of @task, in the order of struct task_key. */
static void list_task_names(struct task_info *task, const char **names[static TASK_NAME_COUNT])
{
	const char **fields[TASK_NAME_COUNT] = {
		&task->comm,	  &task->thread_name, &task->cgroup,  &task->service,
		&task->container, &task->script,      &task->cmdline, &task->parent_comm,
	};
	memcpy(names, fields, sizeof(fields));
}

struct task_info writer_get_task(const struct writer *writer, uint32_t index)
{
	const struct task_key *key = writer->tasks.entries.items[index].data;
	struct task_info task = { .start_ms = key->start_ms,
				  .tgid = key->tgid,
				  .tid = key->tid,
				  .parent_tgid = key->parent_tgid,
				  .executable_image = key->application,
				  .uid = key->uid };
	const char **names[TASK_NAME_COUNT];
	list_task_names(&task, names);
	for (size_t i = 0; i < TASK_NAME_COUNT; i++)
		*names[i] =
			key->names[i] ? writer->names.entries.items[key->names[i] - 1].data : "";
	return task;
}

long writer_intern_task(struct writer *writer, const struct task_info *task)
{
	struct task_info copy = *task;
	const char **names[TASK_NAME_COUNT];
	list_task_names(&copy, names);
	struct task_key key = { .start_ms = task->start_ms,
				.tgid = task->tgid,
				.tid = task->tid,
				.parent_tgid = task->parent_tgid,
				.application = task->executable_image,
				.uid = task->uid };
	for (size_t i = 0; i < TASK_NAME_COUNT; i++) {
		if (!*names[i] || !**names[i])
			continue;
		const char *name = *names[i] = redact_url(*names[i], &writer->batch->strings);
		if (!name)
			return -ENOMEM;
		long name_index = pool_intern(&writer->names, name, strlen(name));
		if (name_index < 0)
			return name_index;
		key.names[i] = name_index + 1;
	}

	bool is_new;
	long index = intern_item(&writer->tasks, &key, sizeof(key), UINT32_MAX - 1, &is_new);
	if (!is_new)
		return index;
	for (size_t i = 0; i < TASK_NAME_COUNT; i++)
		*names[i] = key.names[i] ? intern_batch_string(writer->batch, *names[i]) : "";
	writer->batch->allocation_failed |= !array_push(&writer->batch->tasks, copy);
	return index;
}

static uint64_t intern_serialized_entry(struct writer *writer, uint32_t image, const void *data,
					size_t size)
{
	struct dynsym_writer *table = map_get_pointer(&writer->dynsym_writers, image);
	if (!table) {
		table = calloc(1, sizeof(*table));
		if (!table || !map_put_pointer(&writer->dynsym_writers, image, table)) {
			free(table);
			return 0;
		}
	}
	bool is_new;
	long index = intern_item(&table->entries, data, size, DYNSYM_ENTRIES_MAX, &is_new);
	return index < 0 ? 0 : frame_create(image, (uint64_t)index << DYNSYM_POSITION_BITS);
}

uint64_t writer_intern_dynsym_entry(struct writer *writer, uint32_t image,
				    const struct dynsym_entry *entry)
{
	struct buffer *serialized = &writer->scratch;
	serialized->size = 0;
	dynsym_encode_entry(entry, serialized);
	if (serialized->failed)
		return 0;
	return intern_serialized_entry(writer, image, serialized->data, serialized->size);
}

uint64_t writer_copy_dynsym_entry(struct writer *writer, uint32_t image,
				  const struct writer *source, uint64_t source_frame)
{
	const struct dynsym_writer *table =
		map_get_pointer(&source->dynsym_writers, frame_get_image(source_frame));
	uint32_t index = dynsym_get_entry_index(source_frame);
	if (!table || index >= table->entries.entries.count)
		return writer_intern_dynsym_entry(writer, image,
						  &(struct dynsym_entry){ .name = "" });
	const struct pool_item *entry = &table->entries.entries.items[index];
	return intern_serialized_entry(writer, image, entry->data, entry->size);
}

struct stack_node writer_get_node(const struct writer *writer, uint32_t index)
{
	return index ? writer->stacks.nodes.items[index] : (struct stack_node){};
}

long writer_intern_node(struct writer *writer, uint32_t parent, uint64_t frame)
{
	return stack_tree_intern_node(&writer->stacks, parent, frame);
}

int writer_add_row(struct writer *writer, const struct sample_row *row)
{
	if (!row->sample_count && !row->value)
		return 0;
	if (writer->batch->run.events[row->event].unit == UNIT_BYTES) {
		struct sample_row copy = *row;
		copy.cpu = 0;
		return row_set_add(&writer->memory_rows, &copy) ? 0 : -ENOMEM;
	}
	/*
	 * One-second buckets have few duplicate rows, so merging is deferred until the batch is
	 * finalized.
	 */
	bool added = writer->batch->info.bucket_seconds > 1
			     ? row_set_add(&writer->rows, row)
			     : array_push(&writer->rows.entries, *row);
	return added ? 0 : -ENOMEM;
}

int writer_add_wait(struct writer *writer, const struct wait_info *info, int64_t start_ns,
		    int64_t end_ns, uint64_t weight_ns)
{
	return wait_buffer_add_wait(&writer->waits, info, start_ns, end_ns, weight_ns);
}

long writer_open_wait(struct writer *writer, const struct wait_info *info, int64_t start_ns)
{
	return wait_buffer_open_wait(&writer->waits, info, start_ns);
}

int writer_close_wait(struct writer *writer, long handle, int64_t end_ns, const struct waker *waker)
{
	return wait_buffer_close_wait(&writer->waits, handle, end_ns, waker);
}

int writer_add_wait_run(struct writer *writer, const struct wait_run *run, uint32_t bucket_seconds)
{
	return wait_buffer_add_run(&writer->waits, run, bucket_seconds);
}

int writer_add_memory_usage(struct writer *writer, const struct memory_usage *usage)
{
	if (usage->task >= writer->tasks.entries.count)
		return -EINVAL;
	struct task_key key;
	memcpy(&key, writer->tasks.entries.items[usage->task].data, sizeof(key));
	const struct buffered_usage buffered = { *usage, key.tgid, writer->usage.count };
	return array_push(&writer->usage, buffered) ? 0 : -ENOMEM;
}

int writer_add_oom_kill(struct writer *writer, const struct oom_kill *kill)
{
	if (kill->task >= writer->tasks.entries.count)
		return -EINVAL;
	struct oom_kill copy = *kill;
	copy.limit_cgroup = redact_url(kill->limit_cgroup ?: "", &writer->batch->strings);
	if (copy.limit_cgroup)
		copy.limit_cgroup = intern_batch_string(writer->batch, copy.limit_cgroup);
	return copy.limit_cgroup && array_push(&writer->batch->oom_kills, copy) ? 0 : -ENOMEM;
}

int writer_add_loss(struct writer *writer, int64_t second, enum loss_kind kind, uint64_t count)
{
	struct batch *batch = writer->batch;
	for (size_t i = batch->losses.count; i && batch->losses.items[i - 1].second == second;
	     i--) {
		if (batch->losses.items[i - 1].kind == kind) {
			batch->losses.items[i - 1].count += count;
			return 0;
		}
	}
	struct segment_loss loss = { second, kind, count };
	return !count || array_push(&batch->losses, loss) ? 0 : -ENOMEM;
}

int writer_add_diagnostic(struct writer *writer, const char *text)
{
	bool is_new;
	long index =
		intern_item(&writer->diagnostics, text, strlen(text), DIAGNOSTICS_MAX, &is_new);
	if (is_new) {
		const char *copy = intern_batch_string(writer->batch, text);
		writer->batch->allocation_failed |= !array_push(&writer->batch->diagnostics, copy);
	}
	return index == -ENOMEM ? -ENOMEM : 0;
}

static size_t get_pool_memory_usage(const struct pool *pool)
{
	return pool->allocated_size + pool->entries.count * sizeof(struct pool_item) +
	       pool->by_hash.capacity * sizeof(struct map_slot);
}

size_t writer_get_memory_usage(const struct writer *writer)
{
	size_t size = stack_tree_get_memory_usage(&writer->stacks) +
		      wait_buffer_get_memory_usage(&writer->waits) +
		      get_pool_memory_usage(&writer->images) +
		      get_pool_memory_usage(&writer->names) + get_pool_memory_usage(&writer->tasks);
	map_for_each(slot, &writer->dynsym_writers)
		size += get_pool_memory_usage(&((struct dynsym_writer *)slot->pointer)->entries);
	return size;
}

size_t batch_estimate_disk_size(const struct batch *batch)
{
	/*
	 * The estimated size of a record in both manifests, and the extra disk block that each file
	 * may need.
	 */
	enum {
		RECORD_SIZE = 32,
		DISK_BLOCK_SIZE = 4096
	};
	size_t size = 4 * DISK_BLOCK_SIZE + 2 * batch->strings.allocated_size +
		      RECORD_SIZE * (batch->tasks.count + batch->losses.count +
				     2 * batch->oom_kills.count);
	array_for_each(block, &batch->blocks) {
		size += DISK_BLOCK_SIZE;
		for (size_t i = 0; i < BLOCK_COLUMNS_MAX; i++)
			size += block->columns[i].size;
	}
	return size;
}

static void add_block(struct batch *batch, struct block *block)
{
	batch->allocation_failed |= block_has_allocation_failure(block);
	if (!block->count || !array_push(&batch->blocks, *block)) {
		batch->allocation_failed |= block->count != 0;
		block_free(block);
	}
}

size_t writer_get_row_count(const struct writer *writer)
{
	return writer->rows.entries.count + writer->memory_rows.entries.count +
	       writer->usage.count + wait_buffer_get_record_count(&writer->waits);
}

/*
 * Return the number of periods that @rows add to the segment. Remainders carry over between calls,
 * so the total is exact.
 */
static uint64_t count_new_periods(struct writer *writer, const struct sample_row *rows,
				  size_t row_count)
{
	const struct run_info *run = &writer->batch->run;
	uint64_t previous_count = run_count_samples(run, writer->finalized_values);
	for (size_t i = 0; i < row_count; i++)
		writer->finalized_values[rows[i].event] += rows[i].value;
	return run_count_samples(run, writer->finalized_values) - previous_count;
}

/* Move the rows of @set into blocks of @kind, one for each image. */
static void encode_buffered_rows(struct writer *writer, struct row_set *set, enum file_kind kind)
{
	map_free(&set->index_by_hash);
	struct sample_row *rows = set->entries.items;
	size_t row_count = rows_merge(rows, set->entries.count);
	for (size_t start = 0, end = 0; start < row_count; start = end) {
		while (end < row_count && frame_get_image(rows[end].leaf_frame) ==
						  frame_get_image(rows[start].leaf_frame))
			end++;
		struct block block = { .sample_count = count_new_periods(writer, rows + start,
									 end - start) };
		rows_encode(rows + start, end - start, &writer->batch->run,
			    writer->batch->info.start_ms, &block);
		block.kind = kind;
		add_block(writer->batch, &block);
	}
	set->entries.count = 0;
}

static int compare_buffered_usage(const void *left, const void *right)
{
	const struct buffered_usage *a = left, *b = right;
	return COMPARE(a->tgid, b->tgid) ?: COMPARE(a->sequence, b->sequence);
}

static void encode_buffered_usage(struct writer *writer)
{
	if (!writer->usage.count)
		return;
	autofree struct memory_usage *records = calloc(writer->usage.count, sizeof(*records));
	if (!records) {
		writer->batch->allocation_failed = true;
		return;
	}
	array_sort(&writer->usage, compare_buffered_usage);
	for (size_t i = 0; i < writer->usage.count; i++)
		records[i] = writer->usage.items[i].record;
	struct block block = {};
	usage_codec_encode_block(records, writer->usage.count, writer->batch->info.start_ms,
				 &block);
	add_block(writer->batch, &block);
	writer->usage.count = 0;
}

static void encode_new_dynsym_entries(struct batch *batch, uint32_t image,
				      struct dynsym_writer *table)
{
	struct block block = { .kind = FILE_DYNSYM,
			       .image = image,
			       .first = table->finalized_count };
	for (; table->finalized_count < table->entries.entries.count;
	     table->finalized_count++, block.count++) {
		const struct pool_item *entry =
			&table->entries.entries.items[table->finalized_count];
		buffer_add(&block.columns[0], entry->data, entry->size);
	}
	add_block(batch, &block);
}

struct batch *writer_finalize_batch(struct writer *writer, int64_t end_ms)
{
	struct batch *finalized = writer->batch;
	encode_buffered_rows(writer, &writer->rows, FILE_SAMPLES);
	encode_buffered_rows(writer, &writer->memory_rows, FILE_MEMORY_ROWS);
	encode_buffered_usage(writer);
	map_for_each(slot, &writer->dynsym_writers)
		encode_new_dynsym_entries(finalized, slot->key, slot->pointer);
	struct block stacks;
	stack_tree_encode(&writer->stacks, &stacks);
	finalized->node_count = stacks.first + stacks.count;
	add_block(finalized, &stacks);
	finalized->info.end_ms = MAX(end_ms, finalized->info.start_ms);
	struct block waits = {};
	if (!wait_buffer_encode_block(&writer->waits, &finalized->info, &waits))
		finalized->allocation_failed = true;
	add_block(finalized, &waits);

	struct batch *next = finalized->allocation_failed
				     ? NULL
				     : batch_create(&finalized->info, &finalized->run);
	if (!next) {
		finalized->allocation_failed = true;
		return NULL;
	}
	next->sequence = finalized->sequence + 1;
	writer->batch = next;
	return finalized;
}

/* Returns NULL when out of memory. */
static struct batch *copy_batch_metadata(const struct batch *source)
{
	struct batch *copy = malloc(sizeof(*copy));
	if (!copy)
		return NULL;
	*copy = *source;
	copy->strings = (struct pool){};
	copy->allocation_failed |= !array_unshare(&copy->images);
	copy->allocation_failed |= !array_unshare(&copy->tasks);
	copy->allocation_failed |= !array_unshare(&copy->diagnostics);
	copy->allocation_failed |= !array_unshare(&copy->losses);
	copy->allocation_failed |= !array_unshare(&copy->oom_kills);
	return copy;
}

/* Encode the buffered rows and usage of @writer into @batch, by way of a shallow copy of @writer.
 */
static void encode_row_copies(const struct writer *writer, struct batch *batch)
{
	struct writer copy = *writer;
	copy.batch = batch;
	copy.rows.index_by_hash = copy.memory_rows.index_by_hash = (struct map){};
	batch->allocation_failed |= !array_unshare(&copy.rows.entries);
	batch->allocation_failed |= !array_unshare(&copy.memory_rows.entries);
	batch->allocation_failed |= !array_unshare(&copy.usage);
	encode_buffered_rows(&copy, &copy.rows, FILE_SAMPLES);
	encode_buffered_rows(&copy, &copy.memory_rows, FILE_MEMORY_ROWS);
	encode_buffered_usage(&copy);
	row_set_free(&copy.rows);
	row_set_free(&copy.memory_rows);
	array_free(&copy.usage);
}

struct batch *writer_copy_pending_batch(struct writer *writer, int64_t end_ms)
{
	cleanup(batch_free_p) struct batch *batch = copy_batch_metadata(writer->batch);
	if (!batch)
		return NULL;
	batch->info.end_ms = MAX(end_ms, batch->info.start_ms);
	encode_row_copies(writer, batch);
	map_for_each(slot, &writer->dynsym_writers) {
		struct dynsym_writer table = *(const struct dynsym_writer *)slot->pointer;
		encode_new_dynsym_entries(batch, slot->key, &table);
	}
	struct block stacks, waits = {};
	stack_tree_encode_copy(&writer->stacks, &stacks);
	batch->node_count = stacks.first + stacks.count;
	add_block(batch, &stacks);
	batch->allocation_failed |= !wait_buffer_encode_copy(&writer->waits, &batch->info, &waits);
	add_block(batch, &waits);
	return batch->allocation_failed ? NULL : take_ptr(&batch);
}
