/*
 * Fuzzes the files of a segment. Mutations rarely pass a checksum, so the input is also split into
 * length-prefixed columns, which are packed into a valid block.
 */
#include "libdb/format/dynsym.h"
#include "libdb/format/rows.h"
#include "libdb/format/stack_tree.h"
#include "libdb/format/usage_codec.h"
#include "libdb/format/wait_codec.h"
#include "libutil/cleanup.h"
#include "tests/fuzz/fuzz.h"

#define NODE_COUNT 200
#define IMAGE_COUNT 4

static const struct run_info run = { .event_count = 2, .events = { { .period = 7 } } };

static const struct segment_info segment = { .start_ms = 1800000000500,
					     .end_ms = 1800000090000,
					     .bucket_seconds = 10 };

/* Require that clipping and splitting @run preserve its time. */
static void check_wait_run(const struct wait_run *wait_run)
{
	fuzz_require(wait_info_is_valid(&wait_run->info) && wait_run->bucket_count);
	const int64_t middle = segment.start_ms / 1000 + 25;
	struct wait_run before = *wait_run, after = *wait_run;
	uint64_t microseconds = 0;
	if (wait_run_clip(&before, segment.bucket_seconds, INT64_MIN, middle))
		microseconds += before.weights.microseconds;
	if (wait_run_clip(&after, segment.bucket_seconds, middle, INT64_MAX))
		microseconds += after.weights.microseconds;
	fuzz_require(microseconds == wait_run->weights.microseconds);

	struct wait_run parts[WAIT_SPLIT_RUNS_MAX];
	const struct wait_interval interval =
		wait_run_get_interval(wait_run, segment.bucket_seconds);
	for (size_t i = wait_interval_split(&interval, 60, parts); i--;)
		microseconds -= parts[i].weights.microseconds;
	fuzz_require(microseconds == 0);
}

static void parse_waits(const void *data, size_t size)
{
	cleanup(block_reader_free) struct block_reader reader = { .file = cursor_create(data,
											size) };
	while (block_read_next(&reader) && block_decode_columns(&reader) == 0) {
		cleanup(open_wait_changes_free) struct open_wait_changes changes = {};
		if (wait_codec_decode_changes(&reader, &changes) < 0)
			continue;
		array_for_each(wait, &changes.opened)
			fuzz_require(wait_info_is_valid(&wait->info));
		struct wait_run_decoder decoder = { .reader = &reader, .segment = &segment };
		while (wait_codec_decode_run(&decoder))
			check_wait_run(&decoder.run);
	}
}

/* Require that the records of the current block of @reader are unchanged by another encoding. */
static void check_usage_block(struct block_reader *reader)
{
	cleanup(array_free) ARRAY(struct memory_usage) records = {};
	struct usage_decoder decoder = { .reader = reader, .start_ms = segment.start_ms };
	while (usage_codec_decode_record(&decoder))
		fuzz_require(array_push(&records, decoder.record));
	if (!records.count)
		return;
	cleanup(block_free) struct block block = {};
	usage_codec_encode_block(records.items, records.count, segment.start_ms, &block);
	struct block_reader copy = { .first = block.first, .count = block.count };
	for (size_t i = 0; i < BLOCK_COLUMNS_MAX; i++)
		copy.columns[i] = cursor_create(block.columns[i].data, block.columns[i].size);
	decoder = (struct usage_decoder){ .reader = &copy, .start_ms = segment.start_ms };
	array_for_each(record, &records)
		fuzz_require(usage_codec_decode_record(&decoder) &&
			     decoder.record.second == record->second &&
			     decoder.record.task == record->task &&
			     memcmp(&decoder.record.sizes, &record->sizes, sizeof(record->sizes)) ==
				     0);
}

static void parse_usage(const void *data, size_t size)
{
	cleanup(block_reader_free) struct block_reader reader = { .file = cursor_create(data,
											size) };
	while (block_read_next(&reader) && block_decode_columns(&reader) == 0)
		check_usage_block(&reader);
}

static void parse_file(const void *data, size_t size)
{
	parse_usage(data, size);
	parse_waits(data, size);
	cleanup(block_reader_free) struct block_reader reader = { .file = cursor_create(data,
											size) };
	struct stack_node nodes[NODE_COUNT] = {};
	fuzz_require(stack_tree_decode(&reader, nodes, NODE_COUNT, IMAGE_COUNT) == 0);
	for (uint32_t node = 1; node < NODE_COUNT; node++)
		fuzz_require(nodes[node].frame == STACK_NODE_LOST ||
			     (nodes[node].parent < node &&
			      frame_get_image(nodes[node].frame) < IMAGE_COUNT));

	reader.file = cursor_create(data, size);
	while (block_read_next(&reader) && block_decode_columns(&reader) == 0) {
		cleanup(dynsym_table_free) struct dynsym_table table = {};
		buffer_add(&table.serialized, reader.columns[0].data, reader.columns[0].size);
		dynsym_decode_table(&table);
		array_for_each(entry, &table.entries)
			fuzz_require(strlen(entry->name) + strlen(entry->file) <
				     table.serialized.size + table.redacted_strings.allocated_size);

		struct row_decoder decoder = { .reader = &reader, .run = &run, .image = 2 };
		for (struct sample_row row; rows_decode(&decoder, &row, 1);)
			fuzz_require(frame_get_image(row.leaf_frame) == 2 &&
				     row.event < run.event_count);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	parse_file(data, size);

	struct cursor input = cursor_create(data, size);
	cleanup(block_free) struct block block = { .first = cursor_read_u8(&input) };
	block.count = cursor_read_u8(&input);
	for (size_t i = 0; i < BLOCK_COLUMNS_MAX; i++) {
		size_t length = cursor_read_u8(&input);
		struct cursor column =
			cursor_read_slice(&input, MIN(length, cursor_get_remaining(&input)));
		buffer_add(&block.columns[i], column.data, column.size);
	}
	cleanup(buffer_free) struct buffer packed = {};
	fuzz_require(block_serialize(&block, &packed) == 0);
	parse_file(packed.data, packed.size);
	return 0;
}

static void add_block(void (*add)(const void *data, size_t size), struct block *block)
{
	cleanup(buffer_free) struct buffer seed = {};
	buffer_add_u8(&seed, block->first);
	buffer_add_u8(&seed, block->count);
	for (size_t i = 0; i < BLOCK_COLUMNS_MAX; i++) {
		buffer_add_u8(&seed, block->columns[i].size);
		buffer_add(&seed, block->columns[i].data, block->columns[i].size);
	}
	add(seed.data, seed.size);
	block_free(block);
}

static void add_wait_block(void (*add)(const void *data, size_t size))
{
	cleanup(open_wait_changes_free) struct open_wait_changes changes = {};
	struct wait_run runs[12];
	for (uint32_t i = 0; i < ARRAY_SIZE(runs); i++) {
		const struct wait_info info = { .task = i / 2,
						.stack = 9,
						.kind = i / 2,
						.waker = { .kind = i / 2, .task = 1, .stack = 2 } };
		runs[i] = (struct wait_run){ info,
					     wait_codec_get_bucket_second(&segment, i % 2 * 2),
					     1 + i % 4,
					     { 2500 * i, i % 3, i % 2 } };
		fuzz_require(
			array_push(&changes.opened, (struct open_wait){ info, 20 + i, 999 * i }));
		fuzz_require(array_push(&changes.closed_ids, i));
	}
	struct block block = {};
	wait_codec_encode_block(&changes, runs, ARRAY_SIZE(runs), &segment, &block);
	add_block(add, &block);
}

static void add_usage_block(void (*add)(const void *data, size_t size))
{
	struct memory_usage records[12];
	for (uint32_t i = 0; i < ARRAY_SIZE(records); i++)
		records[i] = (struct memory_usage){ segment.start_ms / 1000 + i % 3 * 5,
						    { (999 - 80 * i) << 12, i % 2 << 20, i << 12 },
						    i / 3 };
	struct block block = {};
	usage_codec_encode_block(records, ARRAY_SIZE(records), segment.start_ms, &block);
	add_block(add, &block);
}

void fuzz_generate_seeds(void (*add)(const void *data, size_t size))
{
	add_usage_block(add);
	add_wait_block(add);
	struct block block = {};
	struct sample_row rows[20];
	cleanup(stack_tree_free) struct stack_tree tree = {};
	for (uint32_t i = 0; i < ARRAY_SIZE(rows); i++) {
		long node = 0;
		for (uint32_t depth = 0; depth < 5; depth++)
			node = stack_tree_intern_node(
				&tree, node, frame_create(depth % IMAGE_COUNT, i >> depth & 3));
		rows[i] = (struct sample_row){ .second = i / 8,
					       .leaf_frame = frame_create(2, i * 99),
					       .sample_count = 1 + i % 2,
					       .value = i,
					       .caller_node = node,
					       .cpu = 1,
					       .age_seconds = i % 3 };
	}
	rows_encode(rows, rows_merge(rows, ARRAY_SIZE(rows)), &run, 0, &block);
	add_block(add, &block);
	stack_tree_encode(&tree, &block);
	add_block(add, &block);

	struct dynsym_line lines[] = { { 0, 9, "f.js" }, { 2, 3, "g.js" } };
	dynsym_encode_entry(&(struct dynsym_entry){ "a", "f.js", 1, DYNSYM_MACHINE_CODE, 3, 0x1000,
						    (const uint8_t *)"abc", 2, lines },
			    &block.columns[0]);
	dynsym_encode_entry(&(struct dynsym_entry){ .name = "b" }, &block.columns[0]);
	add_block(add, &block);
}
