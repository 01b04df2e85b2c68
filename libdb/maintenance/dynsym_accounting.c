#include "libdb/maintenance/dynsym_accounting.h"

#include "libdb/maintenance/retention_plan.h"
#include "libutil/error.h"

#define DYNSYM_TABLE_SIZE_MIN 4096

struct owner_scan {
	struct dynsym_accounting *accounting;
	const struct segment *segment;
	const char **task_owners, **node_owners;
	/* owner of entries that several owners' samples reference */
	const char *shared_owner;
	struct error *err;
};

static void owner_scan_free(struct owner_scan *scan)
{
	free(scan->task_owners);
	free(scan->node_owners);
}

void dynsym_accounting_free(struct dynsym_accounting *accounting)
{
	array_free(&accounting->usages);
	map_free(&accounting->entry_owners);
}

static bool has_large_dynsym_table(const struct segment_image *image)
{
	return image->info.kind == IMAGE_DYNSYM && image->dynsym_length >= DYNSYM_TABLE_SIZE_MIN;
}

static uint64_t get_entry_key(uint32_t image, uint32_t entry_index)
{
	return (uint64_t)image << 32 | entry_index;
}

const char *dynsym_accounting_get_owner(const struct dynsym_accounting *accounting, uint32_t image,
					uint32_t entry_index)
{
	return map_get_pointer(&accounting->entry_owners, get_entry_key(image, entry_index));
}

static const char *merge_owners(const struct owner_scan *scan, const char *current_owner,
				const char *owner)
{
	return !current_owner || current_owner == owner ? owner : scan->shared_owner;
}

/* Record that a sample of @owner references @frame. Returns false when out of memory. */
static bool assign_frame_owner(struct owner_scan *scan, uint64_t frame, const char *owner)
{
	uint32_t image = frame_get_image(frame), entry_index = dynsym_get_entry_index(frame);
	if (!has_large_dynsym_table(&scan->segment->images.items[image]))
		return true;
	owner = merge_owners(
		scan, dynsym_accounting_get_owner(scan->accounting, image, entry_index), owner);
	return map_put_pointer(&scan->accounting->entry_owners, get_entry_key(image, entry_index),
			       owner);
}

/* Call assign_frame_owner() for the frames of @node and its ancestors. */
static bool assign_stack_owner(struct owner_scan *scan, uint32_t node, const char *owner)
{
	const struct stack_node *nodes = scan->segment->nodes;
	for (; node; node = nodes[node].parent) {
		const char *merged = merge_owners(scan, scan->node_owners[node], owner);
		/* The ancestors of this node already have the merged owner. */
		if (merged == scan->node_owners[node])
			break;
		scan->node_owners[node] = merged;
		if (!assign_frame_owner(scan, nodes[node].frame, owner))
			return false;
	}
	return true;
}

static int assign_row_owners(const struct sample_row *rows, size_t row_count, void *context)
{
	struct owner_scan *scan = context;
	for (const struct sample_row *row = rows; row < rows + row_count; row++) {
		const char *owner = scan->task_owners[row->task];
		if (!assign_frame_owner(scan, row->leaf_frame, owner) ||
		    !assign_stack_owner(scan, row->caller_node, owner))
			return error_no_memory(scan->err);
	}
	return 0;
}

static int assign_wait_owners(const struct wait_run *run, void *context)
{
	struct owner_scan *scan = context;
	const struct waker *waker = &run->info.waker;
	uint32_t task = run->info.task, waker_task = waker_has_task(waker) ? waker->task : task;
	if (!assign_stack_owner(scan, run->info.stack, scan->task_owners[task]) ||
	    !assign_stack_owner(scan, waker->stack, scan->task_owners[waker_task]))
		return error_no_memory(scan->err);
	return 0;
}

static int find_entry_owners(struct dynsym_accounting *accounting, struct segment *segment,
			     struct pool *owners, struct error *err)
{
	int ret = segment_read_stacks(segment, err);
	if (ret < 0)
		return ret;
	cleanup(owner_scan_free) struct owner_scan scan = {
		.accounting = accounting,
		.segment = segment,
		.task_owners = calloc(segment->tasks.count + 1, sizeof(char *)),
		.node_owners = calloc(segment->node_count, sizeof(char *)),
		.shared_owner = pool_intern_string(owners, "several users or cgroups"),
		.err = err,
	};
	if (!scan.task_owners || !scan.node_owners || !scan.shared_owner)
		return error_no_memory(err);
	for (size_t i = 0; i < segment->tasks.count; i++) {
		scan.task_owners[i] = retention_get_owner(owners, &segment->tasks.items[i]);
		if (!scan.task_owners[i])
			return error_no_memory(err);
	}
	for (uint32_t image = 0; ret == 0 && image < segment->images.count; image++)
		ret = segment_read_samples(segment, image, INT64_MIN, INT64_MAX, assign_row_owners,
					   &scan, err);
	if (ret == 0)
		ret = segment_read_memory_rows(segment, INT64_MIN, INT64_MAX, assign_row_owners,
					       &scan, err);
	if (ret < 0)
		return ret;
	return segment_read_wait_runs(segment, INT64_MIN, INT64_MAX, assign_wait_owners, &scan,
				      err);
}

/* Return the usage record of @owner, creating it if necessary, or NULL when out of memory. */
static struct dynsym_usage *get_usage(struct dynsym_accounting *accounting, const char *owner)
{
	array_for_each(usage, &accounting->usages)
		if (usage->owner == owner)
			return usage;
	struct dynsym_usage *usage = array_add(&accounting->usages);
	if (usage)
		usage->owner = owner;
	return usage;
}

/* The compression ratio of the whole table serves as the estimate for each entry. */
static double get_compression_ratio(const struct segment_image *image,
				    const struct dynsym_table *table)
{
	return (double)image->dynsym_length / MAX(table->serialized.size, 1);
}

static int measure_dynsym_table(struct dynsym_accounting *accounting, struct segment *segment,
				uint32_t image, struct error *err)
{
	cleanup(dynsym_table_free) struct dynsym_table table = {};
	int ret = segment_read_dynsym_table(segment, image, &table, err);
	if (ret < 0)
		return ret;
	double ratio = get_compression_ratio(&segment->images.items[image], &table);
	cleanup(buffer_free) struct buffer encoded = {};
	for (uint32_t entry_index = 0; entry_index < table.entries.count; entry_index++) {
		struct dynsym_entry entry = table.entries.items[entry_index];
		const char *owner = dynsym_accounting_get_owner(accounting, image, entry_index);
		if (!owner || (!*entry.name && !entry.code))
			continue;
		struct dynsym_usage *usage = get_usage(accounting, owner);
		if (!usage)
			return error_no_memory(err);
		if (entry.code)
			usage->code_size += entry.size * ratio;
		entry.code = NULL;
		encoded.size = 0;
		dynsym_encode_entry(&entry, &encoded);
		usage->name_size += encoded.size * ratio;
	}
	return 0;
}

int dynsym_accounting_measure_segment(struct dynsym_accounting *accounting, struct segment *segment,
				      struct pool *owners, struct error *err)
{
	bool has_large_table = false;
	array_for_each(image, &segment->images)
		has_large_table |= has_large_dynsym_table(image);
	if (!has_large_table)
		return 0;
	int ret = find_entry_owners(accounting, segment, owners, err);
	for (uint32_t image = 0; ret == 0 && image < segment->images.count; image++)
		if (has_large_dynsym_table(&segment->images.items[image]))
			ret = measure_dynsym_table(accounting, segment, image, err);
	return ret;
}

uint64_t dynsym_accounting_get_code_size(struct segment *segment)
{
	double size = 0;
	for (uint32_t image_index = 0; image_index < segment->images.count; image_index++) {
		const struct segment_image *image = &segment->images.items[image_index];
		cleanup(dynsym_table_free) struct dynsym_table table = {};
		if (!has_large_dynsym_table(image) ||
		    segment_read_dynsym_table(segment, image_index, &table, NULL) < 0)
			continue;
		array_for_each(entry, &table.entries)
			if (entry->code)
				size += entry->size * get_compression_ratio(image, &table);
	}
	return size;
}
