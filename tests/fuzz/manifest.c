/*
 * Fuzzes a segment's manifest. Mutations rarely pass a checksum, so the input is split into
 * length-prefixed columns, which are packed into valid blocks.
 */
#include "libdb/manifest.h"
#include "libdb/format/stack_tree.h"
#include "libdb/segment_private.h"
#include "libdb/store_private.h"
#include "tests/fuzz/fuzz.h"

static int apply_block(struct segment *segment, const struct buffer *packed)
{
	cleanup(block_reader_free) struct block_reader reader = {
		.file = cursor_create(packed->data, packed->size),
	};
	fuzz_require(block_read_next(&reader));
	return manifest_apply_commit(segment, &reader);
}

static void check_segment_invariants(const struct segment *segment)
{
	fuzz_require(segment->info.bucket_seconds && segment->info.session && segment->run.host);
	fuzz_require(segment->node_count && segment->node_count <= STACK_NODES_MAX);
	fuzz_require(segment->run.event_count <= STORE_EVENTS_MAX);
	array_for_each(image, &segment->images)
		fuzz_require(image->info.kind < IMAGE_KIND_COUNT && image->info.path &&
			     image->info.key);
	array_for_each(task, &segment->tasks)
		fuzz_require(task->executable_image < segment->images.count && task->comm &&
			     task->cmdline);
	array_for_each(loss, &segment->losses)
		fuzz_require(loss->kind < LOSS_KIND_COUNT);
	array_for_each(kill, &segment->oom_kills)
		fuzz_require(kill->task < segment->tasks.count && kill->limit_cgroup);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct store store = {};
	struct segment *segment = segment_create(&store, 1, -1);
	fuzz_require(segment);
	for (struct cursor input = cursor_create(data, size); cursor_get_remaining(&input);) {
		cleanup(block_free) struct block block = { .kind = FILE_MANIFEST };
		for (size_t i = 0; i < BLOCK_COLUMNS_MAX; i++) {
			size_t length = cursor_read_u8(&input);
			struct cursor column = cursor_read_slice(
				&input, MIN(length, cursor_get_remaining(&input)));
			buffer_add(&block.columns[i], column.data, column.size);
		}
		cleanup(buffer_free) struct buffer packed = {};
		fuzz_require(block_serialize(&block, &packed) == 0);
		if (apply_block(segment, &packed) < 0)
			break;
		check_segment_invariants(segment);
	}
	segment_close(segment);
	pool_free(&store.session_names);
	return 0;
}

static void add_commit(struct segment *segment, const struct manifest_commit *commit,
		       struct buffer *seed)
{
	cleanup(buffer_free) struct buffer packed = {};
	fuzz_require(manifest_encode_commit(segment, commit, &packed) == 0);
	fuzz_require(apply_block(segment, &packed) == 0);
	cleanup(block_reader_free) struct block_reader reader = {
		.file = cursor_create(packed.data, packed.size),
	};
	fuzz_require(block_read_next(&reader) && block_decode_columns(&reader) == 0);
	for (size_t i = 0; i < BLOCK_COLUMNS_MAX; i++) {
		buffer_add_u8(seed, reader.columns[i].size);
		buffer_add(seed, reader.columns[i].data, reader.columns[i].size);
	}
}

void fuzz_generate_seeds(void (*add)(const void *data, size_t size))
{
	const struct run_info run = { .host = "host",
				      .has_callgraph = true,
				      .event_count = 1,
				      .events = { { .name = "cpu-clock", .period = 99 } } };
	const struct image_info images[] = { { IMAGE_UNKNOWN, "[unknown]", "", "" },
					     { IMAGE_ELF, "/a", "key", "id" } };
	const struct task_info tasks[] = {
		{ .tgid = 9, .tid = 9, .executable_image = 1, .comm = "a", .service = "a.service" },
		{ .tgid = 5,
		  .tid = UINT32_MAX,
		  .uid = UINT32_MAX,
		  .cmdline = "a b",
		  .start_ms = -1 },
	};
	const struct manifest_commit commit = {
		.state = { .session = "current", .duration_ms = 9000, .node_count = 4 },
		.image_updates = { &(struct manifest_image_update){ 1, 2, 198, 30, 0 }, 1 },
		.tasks = { tasks, ARRAY_SIZE(tasks) },
		.images = { images, ARRAY_SIZE(images) },
		.losses = { &(struct segment_loss){ 7, LOSS_DROPPED, 3 }, 1 },
		.diagnostics = { &(const char *){ "note" }, 1 },
		.oom_kills = { &(struct oom_kill){ 8, { 1, 2, 3 }, 1, "/a", 4 }, 1 },
		.run = &run,
		.bucket_seconds = 1,
		.replaced_ids = { &(int64_t){ 1 }, 1 },
	};
	struct store store = {};
	struct segment *segment = segment_create(&store, 2, -1);
	fuzz_require(segment);
	cleanup(buffer_free) struct buffer seed = {};
	add_commit(segment, &commit, &seed);
	add_commit(segment, &commit, &seed);
	const struct task_info *last = &segment->tasks.items[3];
	fuzz_require(last->tgid == 5 && last->tid == UINT32_MAX && last->start_ms == -1);
	fuzz_require(strcmp(last->cmdline, "a b") == 0 && !*last->comm);
	add(seed.data, seed.size);
	segment_close(segment);
	pool_free(&store.session_names);
}
