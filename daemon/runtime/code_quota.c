#include "daemon/runtime/code_quota.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "daemon/runtime/reader.h"
#include "daemon/runtime/settings.h"
#include "daemon/target/process_table_state.h"

#define BUCKET_FRACTION 16
#define SEGMENT_FRACTION 8
#define REFILL_NS (3600 * NSEC_PER_SEC)
#define BUCKETS_MAX 4096

static uint64_t get_owner(struct process *process)
{
	process_update_identity(process);
	if (process->uid != 0 && process->uid != UINT32_MAX)
		return process->uid;
	const char *cgroup = process->cgroup ?: "";
	return XXH3_64bits(cgroup, strlen(cgroup));
}

static void charge_bucket(struct code_quota *quota, uint64_t owner, int64_t refill_time,
			  uint64_t size)
{
	if (quota->refill_times.count >= BUCKETS_MAX)
		map_free(&quota->refill_times);
	double bucket_fraction = (double)size * BUCKET_FRACTION / quota->max_size;
	map_put(&quota->refill_times, owner, refill_time + (int64_t)(bucket_fraction * REFILL_NS));
}

uint64_t code_quota_add_entry(struct process *process, const char *dynsym_name,
			      const struct dynsym_entry *entry)
{
	struct code_quota *quota = &process->table->runtime_settings->code_quota;
	if (!quota->max_size || (!entry->code && !entry->line_count))
		return reader_add_symbol(process, dynsym_name, entry);
	if (quota->segment_generation != reader_get_segment_generation(process))
		quota->segment_size = 0;
	quota->segment_generation = reader_get_segment_generation(process);

	uint64_t owner = quota->has_buckets ? get_owner(process) : 0;
	int64_t refill_time =
		MAX((int64_t)map_get(&quota->refill_times, owner), reader_get_time_ns(process));
	if (refill_time - reader_get_time_ns(process) >= REFILL_NS ||
	    quota->segment_size >= quota->max_size / SEGMENT_FRACTION) {
		reader_add_diagnostic(
			process,
			"some JIT code of %s has no code bytes or source lines: they exceeded "
			"their share of --max-size (1/%d per owner and hour, 1/%d per segment)",
			process->comm, BUCKET_FRACTION, SEGMENT_FRACTION);
		struct dynsym_entry stripped = *entry;
		stripped.code = NULL;
		stripped.line_count = 0;
		return reader_add_symbol(process, dynsym_name, &stripped);
	}

	/* An entry that is already in the segment, e.g. from a forked worker, is not charged. */
	size_t old_memory_usage = writer_get_memory_usage(process->output->writer);
	uint64_t frame = reader_add_symbol(process, dynsym_name, entry);
	size_t size = writer_get_memory_usage(process->output->writer) - old_memory_usage;
	quota->segment_size += size;
	if (quota->has_buckets && size)
		charge_bucket(quota, owner, refill_time, size);
	return frame;
}
