#include "libdb/maintenance/usage_history.h"

#include "libutil/error.h"

/* The group of all processes. The group of a service is its index plus 1. */
#define TOTAL_GROUP 0

void usage_history_free(struct usage_history *history)
{
	array_free(&history->entries);
	pool_free(&history->services);
}

struct usage_collector {
	struct usage_history *history;
	const struct segment *source;
	struct segment_copier *copier;
	struct error *err;
};

static int add_entry(const struct memory_usage *record, void *context)
{
	struct usage_collector *collector = context;
	struct usage_history *history = collector->history;
	const struct task_info *task = &collector->source->tasks.items[record->task];
	long task_index = segment_copier_copy_task(collector->copier, record->task, collector->err);
	if (task_index < 0)
		return task_index;
	long service = pool_intern(&history->services, task->service, strlen(task->service));
	/* Odd sequence numbers leave room for the records that end_absent_processes() inserts. */
	const struct usage_entry entry = {
		.record = { record->second, record->sizes, task_index },
		.tgid = task->tgid,
		.service = service,
		.process_key = map_mix_hash(task->tgid, task->start_ms),
		.sequence = 2 * history->entries.count + 1,
	};
	if (service < 0 || !array_push(&history->entries, entry))
		return error_no_memory(collector->err);
	return 0;
}

/*
 * A record lasts only to the end of its segment. So add a record of 0 for each process of the
 * latest segment that is absent from the next one, whose entries start at the index @start.
 * Returns false when out of memory.
 */
static bool end_absent_processes(struct usage_history *history, size_t start)
{
	cleanup(map_free) struct map present_processes = {}, visited_tgids = {};
	for (size_t i = start; i < history->entries.count; i++)
		if (!map_put(&present_processes, history->entries.items[i].process_key, 1))
			return false;
	for (size_t i = start; i-- > history->last_segment_start;) {
		struct usage_entry entry = history->entries.items[i];
		bool is_inserted = entry.sequence % 2 == 0;
		if (is_inserted || map_get(&visited_tgids, entry.tgid))
			continue;
		if (!map_put(&visited_tgids, entry.tgid, 1))
			return false;
		if (map_get(&present_processes, entry.process_key))
			continue;
		entry.record.second = MAX(entry.record.second, history->end_second);
		entry.record.sizes = (struct memory_sizes){};
		entry.sequence = 2 * start;
		if (!array_push(&history->entries, entry))
			return false;
	}
	return true;
}

int usage_history_add_segment(struct usage_history *history, struct segment *source,
			      struct segment_copier *copier, struct error *err)
{
	size_t start = history->entries.count;
	struct usage_collector collector = { history, source, copier, err };
	const struct segment_memory_visitor visitor = { add_entry, .context = &collector };
	int ret = segment_read_memory(source, &visitor, err);
	if (ret < 0)
		return ret;
	history->end_second = MIN(history->end_second, source->info.start_ms / 1000);
	if (!end_absent_processes(history, start))
		return error_no_memory(err);
	history->last_segment_start = start;
	history->end_second = source->info.end_ms / 1000;
	return 0;
}

struct usage_group {
	uint64_t bytes;
	/* The highest value of @bytes at the end of a second of the bucket @peak_bucket. */
	uint64_t peak_bytes;
	int64_t peak_bucket;
};

struct usage_thinner {
	uint32_t bucket_seconds;
	struct usage_group *groups;
	struct map peak_seconds; /* from get_peak_key() to the second of that peak */
	struct writer *writer;
};

static void usage_thinner_free(struct usage_thinner *thinner)
{
	free(thinner->groups);
	map_free(&thinner->peak_seconds);
}

static uint64_t get_bytes(const struct usage_entry *entry)
{
	return entry->record.sizes.anon_bytes + entry->record.sizes.swap_bytes;
}

static int64_t get_bucket(const struct usage_thinner *thinner, const struct usage_entry *entry)
{
	return entry->record.second / thinner->bucket_seconds;
}

static uint64_t get_peak_key(uint32_t group, int64_t bucket)
{
	return (uint64_t)bucket << 32 | group;
}

static int compare_by_time(const void *left, const void *right)
{
	const struct usage_entry *a = left, *b = right;
	return COMPARE(a->record.second, b->record.second) ?: COMPARE(a->sequence, b->sequence);
}

static int compare_by_process(const void *left, const void *right)
{
	const struct usage_entry *a = left, *b = right;
	return COMPARE(a->tgid, b->tgid) ?: COMPARE(a->sequence, b->sequence);
}

static void add_group_bytes(struct usage_thinner *thinner, const struct usage_entry *entry,
			    uint64_t bytes)
{
	thinner->groups[TOTAL_GROUP].bytes += bytes;
	thinner->groups[entry->service + 1].bytes += bytes;
}

/* Record the second of @entry if @group_index has a peak then. Returns false when out of memory. */
static bool update_peak(struct usage_thinner *thinner, uint32_t group_index,
			const struct usage_entry *entry)
{
	struct usage_group *group = &thinner->groups[group_index];
	int64_t bucket = get_bucket(thinner, entry);
	if (!entry->record.second ||
	    (group->peak_bucket == bucket && group->bytes <= group->peak_bytes))
		return true;
	group->peak_bucket = bucket;
	group->peak_bytes = group->bytes;
	return map_put(&thinner->peak_seconds, get_peak_key(group_index, bucket),
		       entry->record.second);
}

/* Fill ->peak_seconds from @count @entries in time order. Returns false when out of memory. */
static bool find_peaks(struct usage_thinner *thinner, const struct usage_entry *entries,
		       size_t count)
{
	cleanup(map_free) struct map current_entries = {}; /* by tgid */
	for (size_t start = 0, end = 0; start < count; start = end) {
		for (; end < count && entries[end].record.second == entries[start].record.second;
		     end++) {
			const struct usage_entry *entry = &entries[end];
			const struct usage_entry *previous =
				map_get_pointer(&current_entries, entry->tgid);
			if (previous)
				add_group_bytes(thinner, previous, -get_bytes(previous));
			add_group_bytes(thinner, entry, get_bytes(entry));
			if (!map_put_pointer(&current_entries, entry->tgid, entry))
				return false;
		}
		for (size_t i = start; i < end; i++)
			if (!update_peak(thinner, TOTAL_GROUP, &entries[i]) ||
			    !update_peak(thinner, entries[i].service + 1, &entries[i]))
				return false;
	}
	return true;
}

static bool is_exit(const struct usage_entry *entry)
{
	return !get_bytes(entry) && !entry->record.sizes.shared_bytes;
}

/* Return whether a peak of @group occurs while @entry holds. The next entry follows it. */
static bool contains_peak(const struct usage_thinner *thinner, const struct usage_entry *entry,
			  uint32_t group)
{
	int64_t second =
		map_get(&thinner->peak_seconds, get_peak_key(group, get_bucket(thinner, entry)));
	return entry[0].record.second <= second && second < entry[1].record.second;
}

/* Return whether @entry, whose neighbors are of the same process and bucket, must be retained. */
static bool is_required(const struct usage_thinner *thinner, const struct usage_entry *entry)
{
	return entry[-1].record.task != entry->record.task ||
	       entry[1].record.task != entry->record.task || is_exit(&entry[-1]) ||
	       is_exit(entry) || is_exit(&entry[1]) || contains_peak(thinner, entry, TOTAL_GROUP) ||
	       contains_peak(thinner, entry, entry->service + 1);
}

/* Write the @count @entries of one process and bucket. Returns 0 or -ENOMEM. */
static int write_bucket(const struct usage_thinner *thinner, const struct usage_entry *entries,
			size_t count)
{
	size_t peak = 0;
	for (size_t i = 1; i < count; i++)
		if (get_bytes(&entries[i]) > get_bytes(&entries[peak]))
			peak = i;
	int ret = writer_add_memory_usage(thinner->writer, &entries[0].record);
	for (size_t retained = 0, lowest = 0, i = 1; ret == 0 && i < count; i++) {
		if (i != peak && i + 1 < count && !is_required(thinner, &entries[i])) {
			if (get_bytes(&entries[i]) < get_bytes(&entries[lowest]))
				lowest = i;
			continue;
		}
		/* The lowest of the omitted records stands for all of them. */
		if (lowest != retained) {
			struct memory_usage record = entries[lowest].record;
			record.second = entries[retained + 1].record.second;
			ret = writer_add_memory_usage(thinner->writer, &record);
		}
		if (ret == 0)
			ret = writer_add_memory_usage(thinner->writer, &entries[i].record);
		retained = lowest = i;
	}
	return ret;
}

/* Remove each entry that repeats the previous one, as the first record in a segment often does. */
static void remove_repeated_entries(struct usage_history *history)
{
	size_t count = 0;
	array_for_each(entry, &history->entries) {
		const struct memory_usage *last =
			count ? &history->entries.items[count - 1].record : nullptr;
		if (!last || last->task != entry->record.task ||
		    memcmp(&last->sizes, &entry->record.sizes, sizeof(last->sizes)) != 0)
			history->entries.items[count++] = *entry;
	}
	history->entries.count = count;
}

int usage_history_write_records(struct usage_history *history, uint32_t bucket_seconds,
				struct writer *writer)
{
	cleanup(usage_thinner_free) struct usage_thinner thinner = {
		.bucket_seconds = bucket_seconds,
		.groups = calloc(history->services.entries.count + 1, sizeof(struct usage_group)),
		.writer = writer,
	};
	array_sort(&history->entries, compare_by_time);
	if (!thinner.groups ||
	    !find_peaks(&thinner, history->entries.items, history->entries.count))
		return -ENOMEM;
	array_sort(&history->entries, compare_by_process);
	remove_repeated_entries(history);

	const struct usage_entry *entries = history->entries.items;
	int ret = 0;
	for (size_t start = 0, end = 0; ret == 0 && start < history->entries.count; start = end) {
		while (end < history->entries.count && entries[end].tgid == entries[start].tgid &&
		       get_bucket(&thinner, &entries[end]) == get_bucket(&thinner, &entries[start]))
			end++;
		ret = write_bucket(&thinner, entries + start, end - start);
	}
	return ret;
}
