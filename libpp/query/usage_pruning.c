#include "libpp/query/usage_pruning.h"

#include "libutil/error.h"

struct usage_collector {
	const struct segment *segment;
	int64_t since;
	ARRAY(struct memory_usage) records;
	/* For each tgid: the index plus 1 of its last record before @since. */
	struct map initial_numbers;
};

static void usage_collector_free(struct usage_collector *collector)
{
	array_free(&collector->records);
	map_free(&collector->initial_numbers);
}

static uint32_t get_tgid(const struct usage_collector *collector, const struct memory_usage *usage)
{
	return collector->segment->tasks.items[usage->task].tgid;
}

static int collect_record(const struct memory_usage *usage, void *context)
{
	struct usage_collector *collector = context;
	if (!array_push(&collector->records, *usage))
		return -ENOMEM;
	if (usage->second < collector->since &&
	    !map_put(&collector->initial_numbers, get_tgid(collector, usage),
		     collector->records.count))
		return -ENOMEM;
	return 0;
}

static bool is_record_needed(const struct usage_collector *collector, size_t index)
{
	const struct memory_usage *usage = &collector->records.items[index];
	if (usage->second >= collector->since || index + 1 == collector->records.count)
		return true;
	bool has_exited =
		!usage->sizes.anon_bytes && !usage->sizes.shared_bytes && !usage->sizes.swap_bytes;
	return !has_exited &&
	       map_get(&collector->initial_numbers, get_tgid(collector, usage)) == index + 1;
}

int usage_pruning_read_memory(struct segment *segment, int64_t since,
			      const struct segment_memory_visitor *visitor, struct error *err)
{
	cleanup(usage_collector_free) struct usage_collector collector = { segment,
									   .since = since };
	const struct segment_memory_visitor collecting_visitor = { .visit_usage = collect_record,
								   .context = &collector };
	int ret = segment_read_memory(segment, &collecting_visitor, err);
	for (size_t i = 0; ret >= 0 && i < collector.records.count; i++)
		if (is_record_needed(&collector, i))
			ret = visitor->visit_usage(&collector.records.items[i], visitor->context);
	if (ret < 0)
		return ret;
	struct segment_memory_visitor kill_visitor = *visitor;
	kill_visitor.visit_usage = nullptr;
	return segment_read_memory(segment, &kill_visitor, err);
}
