#include "libpp/fleet/encode_memory.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "libpp/fleet/schema.h"
#include "libpp/fleet/wire.h"

static int compare_hits(const void *left, const void *right)
{
	const struct memory_hit *a = left, *b = right;
	return COMPARE(a->minute, b->minute) ?: COMPARE(a->task, b->task) ?: COMPARE(a->kind, b->kind) ?:
	       COMPARE(a->sequence, b->sequence) ?: COMPARE(a->stack, b->stack) ?:
	       COMPARE(a->is_truncated, b->is_truncated) ?: COMPARE(a->acquired_second, b->acquired_second);
}

void encode_merge_memory_hits(struct memory_hit_list *hits)
{
	array_sort(&hits->entries, compare_hits);
	size_t count = 0;
	array_for_each(hit, &hits->entries) {
		struct memory_hit *sum = count ? &hits->entries.items[count - 1] : nullptr;
		if (!sum || !hit->stack || compare_hits(sum, hit) != 0) {
			hits->entries.items[count++] = *hit;
			continue;
		}
		sum->time_ms = MAX(sum->time_ms, hit->time_ms);
		sum->bytes += hit->bytes;
		sum->sample_count += hit->sample_count;
	}
	hits->entries.count = count;
}

static void add_hit_columns(const struct encode_stacks *stacks, const struct memory_hit *hits,
			    size_t count, struct buffer *out)
{
	autofree const struct profile_task **tasks = calloc(count + 1, sizeof(*tasks));
	if (!tasks) {
		out->failed = true;
		return;
	}
	for (size_t i = 0; i < count; i++)
		tasks[i] = stacks->profile->tasks.items[hits[i].task];
	encode_task_columns(tasks, count, stacks->format, out);
	ENCODE_HIT_COLUMN(out, count, buffer_add_u32, tasks[i]->tgid);
	ENCODE_HIT_COLUMN(out, count, buffer_add_u64, tasks[i]->start_ms);
	ENCODE_HIT_COLUMN(out, count, buffer_add_u8, hits[i].kind);
	ENCODE_HIT_COLUMN(out, count, buffer_add_u64, hits[i].time_ms);
	ENCODE_HIT_COLUMN(out, count, buffer_add_u32, hits[i].sequence);
	ENCODE_HIT_COLUMN(out, count, buffer_add_u64, hits[i].sizes.anon_bytes);
	ENCODE_HIT_COLUMN(out, count, buffer_add_u64, hits[i].sizes.shared_bytes);
	ENCODE_HIT_COLUMN(out, count, buffer_add_u64, hits[i].sizes.swap_bytes);
	ENCODE_HIT_COLUMN(out, count, wire_add_string, hits[i].limit_cgroup ?: "");
	ENCODE_HIT_COLUMN(out, count, buffer_add_u64, stacks->stack_ids[hits[i].stack]);
	ENCODE_HIT_COLUMN(out, count, buffer_add_u8, hits[i].is_truncated);
	ENCODE_HIT_COLUMN(out, count, buffer_add_u32, hits[i].acquired_second);
	ENCODE_HIT_COLUMN(out, count, buffer_add_u64, hits[i].bytes);
	ENCODE_HIT_COLUMN(out, count, buffer_add_u64, hits[i].sample_count);
}

bool encode_compute_memory_digest(const struct encode_memory_row *row, uint64_t *digest)
{
	uint64_t sum = map_mix_hash(encode_get_row_end_ms(&row->header),
				    row->has_memory << 1 | row->has_usage);
	cleanup(buffer_free) struct buffer hit = {};
	for (size_t i = 0; i < row->hit_count; i++) {
		hit.size = 0;
		add_hit_columns(row->stacks, &row->hits[i], 1, &hit);
		if (hit.failed)
			return false;
		sum += XXH3_64bits(hit.data, hit.size);
	}
	*digest = sum;
	return true;
}

void encode_memory_row(const struct encode_memory_row *row, uint64_t digest, struct buffer *out)
{
	const struct segment *segment = row->header.segment;
	uint32_t kill_count = 0;
	for (size_t i = 0; i < row->hit_count; i++)
		kill_count += row->hits[i].kind == SCHEMA_MEMORY_OOM_KILL;
	encode_row_header(&row->header, out);
	buffer_add_u8(out, row->has_memory);
	buffer_add_u8(out, row->has_usage);
	buffer_add_u8(out, row->roles);
	wire_add_string(out, row->no_memory_reason);
	buffer_add_u64(out, segment->run.memory_since_ms);
	buffer_add_u64(out, segment->run.boot_ms);
	buffer_add_u32(out, segment->info.bucket_seconds);
	buffer_add_u64(out, digest);
	buffer_add_u64(out, row->hit_count);
	buffer_add_u32(out, kill_count);
	add_hit_columns(row->stacks, row->hits, row->hit_count, out);
}
