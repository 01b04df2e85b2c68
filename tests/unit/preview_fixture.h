/* A writer with seeded random contents, and a digest of everything that a segment's reader sees. */
#ifndef PREVIEW_FIXTURE_H
#define PREVIEW_FIXTURE_H
#include <stdio.h>

#include "libdb/segment_cache.h"
#include "libdb/writer.h"
#include "libutil/units.h"

#define START_SECOND 1'800'000'000LL

struct random_writer {
	struct writer *writer;
	unsigned int seed;
	int64_t second; /* the end of the data so far */
	long open_wait; /* -1 if there is none */
};

static inline struct random_writer random_writer_create(int64_t start_second)
{
	const struct run_info run = {
		.cpu_count = 2,
		.has_waits = true,
		.has_memory = true,
		.event_count = 2,
		.events = { { "cpu-clock", "", 10'000'000, 0, 10'000'000, UNIT_CPU_NANOSECONDS },
			    { EVENT_MEMORY_TOUCHED, "", 4096, 0, 0, UNIT_BYTES } },
	};
	return (struct random_writer){ writer_create(STORE_CURRENT, &run, start_second * 1000, 1),
				       1, start_second, -1 };
}

/* The range grows with time, so that each second has both new and repeated values. */
static inline uint32_t get_random_index(struct random_writer *state)
{
	return rand_r(&state->seed) % (3 + state->second % 100);
}

static inline uint64_t add_random_frame(struct random_writer *state)
{
	char name[32];
	snprintf(name, sizeof(name), "name%u", get_random_index(state));
	bool is_dynsym = rand_r(&state->seed) % 2;
	const struct image_info info = { is_dynsym ? IMAGE_DYNSYM : IMAGE_ELF,
					 is_dynsym ? "[python]" : name, "", "" };
	long image = writer_intern_image(state->writer, &info);
	if (!is_dynsym)
		return frame_create(image, get_random_index(state));
	return writer_intern_dynsym_entry(state->writer, image,
					  &(struct dynsym_entry){ .name = name, .file = "a.py" });
}

/* Add one second with @row_count rows, and with every other kind of data. */
static inline void add_random_second(struct random_writer *state, size_t row_count)
{
	struct writer *writer = state->writer;
	int64_t second = state->second++, start_ns = second * NSEC_PER_SEC;
	struct wait_info wait = { .kind = WAIT_UNINTERRUPTIBLE };
	for (size_t i = 0; i < row_count; i++) {
		char comm[32];
		snprintf(comm, sizeof(comm), "comm%u", get_random_index(state));
		wait.task = writer_intern_task(writer, &(struct task_info){ .comm = comm });
		wait.stack = writer_intern_node(writer, 0, add_random_frame(state));
		wait.stack = writer_intern_node(writer, wait.stack, add_random_frame(state));
		bool is_memory = i % 4 == 3;
		writer_add_row(writer,
			       &(struct sample_row){ second, add_random_frame(state), 1,
						     is_memory ? 4096 : 10'000'000, wait.stack,
						     wait.task, .event = is_memory });
		writer_add_wait(writer, &wait, start_ns, start_ns + 1'234'567, 1'234'567);
	}
	if (second % 3 == 0) {
		writer_close_wait(writer, state->open_wait, start_ns, nullptr);
		state->open_wait = writer_open_wait(writer, &wait, start_ns);
	}
	writer_add_memory_usage(
		writer,
		&(struct memory_usage){ second, { .anon_bytes = second << 12 }, wait.task });
	writer_add_oom_kill(writer, &(struct oom_kill){ second * 1000, .task = wait.task,
							.limit_cgroup = "/a" });
	writer_add_loss(writer, second, LOSS_OVERRUN, 1);
}

/* The sum does not depend on the order of the rows, or on whether equal rows are merged. */
struct digest {
	struct segment *segment;
	uint64_t sum;
};

static inline uint64_t hash_text(const char *text)
{
	uint64_t hash = 1;
	for (; *text; text++)
		hash = map_mix_hash(hash, *text);
	return hash;
}

static inline uint64_t hash_stack(const struct segment *segment, uint32_t task, uint32_t node)
{
	uint64_t hash = hash_text(segment->tasks.items[task].comm);
	for (; node; node = segment->nodes[node].parent) {
		uint64_t frame = segment->nodes[node].frame;
		hash = map_mix_hash(hash, frame) ^
		       hash_text(segment->images.items[frame_get_image(frame)].info.path);
	}
	return hash;
}

static inline int add_rows_to_digest(const struct sample_row *rows, size_t row_count, void *context)
{
	struct digest *digest = context;
	for (const struct sample_row *row = rows; row < rows + row_count; row++)
		digest->sum +=
			map_mix_hash(hash_stack(digest->segment, row->task, row->caller_node),
				     row->leaf_frame + row->second) *
			row->value;
	return 0;
}

static inline int add_wait_to_digest(const struct wait_run *run, void *context)
{
	struct digest *digest = context;
	digest->sum += map_mix_hash(hash_stack(digest->segment, run->info.task, run->info.stack),
				    run->second) *
		       run->weights.microseconds;
	return 0;
}

static inline int add_usage_to_digest(const struct memory_usage *usage, void *context)
{
	((struct digest *)context)->sum += map_mix_hash(usage->second, usage->sizes.anon_bytes);
	return 0;
}

static inline int add_image_to_digest(struct digest *digest, uint32_t image)
{
	const struct segment_image *metadata = &digest->segment->images.items[image];
	digest->sum += map_mix_hash(image, metadata->value + metadata->sample_count);
	struct dynsym_table table = {};
	int ret = segment_read_dynsym_table(digest->segment, image, &table, nullptr);
	for (size_t i = 0; i < table.entries.count; i++)
		digest->sum += map_mix_hash(i, hash_text(table.entries.items[i].name));
	dynsym_table_free(&table);
	if (ret < 0)
		return ret;
	return segment_read_samples(digest->segment, image, INT64_MIN, INT64_MAX,
				    add_rows_to_digest, digest, nullptr);
}

/* Read all data of @digest->segment. Returns 0 or -errno. */
static inline int compute_digest(struct digest *digest)
{
	struct segment *segment = digest->segment;
	int ret = segment_read_stacks(segment, nullptr);
	for (uint32_t image = 0; ret == 0 && image < segment->images.count; image++)
		ret = add_image_to_digest(digest, image);
	if (ret == 0)
		ret = segment_read_wait_runs(segment, INT64_MIN, INT64_MAX, add_wait_to_digest,
					     digest, nullptr);
	if (ret == 0)
		ret = segment_read_memory_rows(segment, INT64_MIN, INT64_MAX, add_rows_to_digest,
					       digest, nullptr);
	const struct segment_memory_visitor visitor = { add_usage_to_digest, .context = digest };
	if (ret == 0)
		ret = segment_read_memory(segment, &visitor, nullptr);
	digest->sum += map_mix_hash(segment->info.end_ms,
				    segment->oom_kills.count << 32 | segment->losses.count);
	return ret;
}

/* Append the pending batch of @state to @preview. Returns 0 or -errno. */
static inline int preview_pending_batch(struct random_writer *state, struct preview *preview)
{
	cleanup(batch_free_p) struct batch *batch =
		writer_copy_pending_batch(state->writer, state->second * 1000);
	return preview_encode_batch(batch, &preview->contents);
}

#endif
