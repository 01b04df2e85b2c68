#include "libpp/fleet/encode.h"

#include "libpp/fleet/schema.h"
#include "libpp/fleet/wire.h"
#include "libpp/query/select.h"

/* The longest valid segment is a one-day rollup. */
#define SEGMENT_SECONDS_MAX (31L * SCHEMA_DAY_SECONDS)

/*
 * Samples with a weight of 2^N periods go into a separate row whose period is 2^N times longer, so
 * that the server stores the actual sample counts.
 */
#define WEIGHT_SHIFT_COUNT 8
static_assert(STORE_EVENTS_MAX * WEIGHT_SHIFT_COUNT <= UINT8_MAX + 1);

bool encode_has_valid_times(const struct segment_info *info)
{
	return 0 <= info->start_ms && info->start_ms <= info->end_ms &&
	       info->end_ms / 1000 <= UINT32_MAX - SCHEMA_DAY_SECONDS &&
	       info->bucket_seconds <= SCHEMA_DAY_SECONDS &&
	       (info->end_ms - info->start_ms) / 1000 <= SEGMENT_SECONDS_MAX;
}

uint32_t encode_get_step(const struct segment_info *info)
{
	return roundup(MAX(info->bucket_seconds, 1), SCHEMA_MINUTE_SECONDS);
}

int64_t encode_get_minute(const struct segment_info *info, int64_t second)
{
	return times_round_down(second, encode_get_step(info));
}

int64_t encode_get_last_minute(const struct segment_info *info)
{
	return encode_get_minute(info, MAX(info->end_ms - 1, info->start_ms) / 1000);
}

int64_t encode_get_row_end_ms(const struct encode_row_header *header)
{
	const struct segment_info *info = &header->segment->info;
	return MIN((header->minute + encode_get_step(info)) * 1000, info->end_ms);
}

uint64_t encode_row_header(const struct encode_row_header *header, struct buffer *out)
{
	const struct segment_info *info = &header->segment->info;
	const struct encode_sender *sender = header->sender;
	uint32_t step = encode_get_step(info);
	int64_t start_ms = MIN(MAX(header->minute * 1000, info->start_ms), info->end_ms);
	int64_t end_ms = MAX(encode_get_row_end_ms(header), start_ms);
	uint16_t day = htole16(info->start_ms / 1000 / SCHEMA_DAY_SECONDS);
	buffer_add_u64(out, sender->source);
	buffer_add_u32(out, header->minute);
	buffer_add_u64(out, encode_segment_key(info));
	buffer_add_u8(out, header->event_number);
	buffer_add(out, &day, sizeof(day));
	buffer_add_u64(out, encode_get_row_version(header->segment));
	buffer_add_u8(out, header->is_last);
	buffer_add_u32(out, step);
	buffer_add_u64(out, start_ms);
	buffer_add_u64(out, end_ms);

	if (header->host_and_labels.size) {
		buffer_add(out, header->host_and_labels.data, header->host_and_labels.size);
	} else {
		wire_add_string(out, sender->host);
		buffer_add_uleb(out, sender->labels->entries.count);
		array_for_each(label, &sender->labels->entries)
			wire_add_string(out, *label);
	}
	buffer_add_u8(out, header->segment->run.scope);
	if (sender->format >= 2)
		buffer_add_u32(out, sender->has_user_names ? SCHEMA_USER_NAMES : 0);
	return end_ms - start_ms;
}

void encode_task_columns(const struct profile_task *const *tasks, size_t count, uint32_t format,
			 struct buffer *out)
{
	ENCODE_HIT_COLUMN(out, count, wire_add_string, tasks[i]->application->info.path);
	ENCODE_HIT_COLUMN(out, count, buffer_add_u8, tasks[i]->application->info.kind);
	ENCODE_HIT_COLUMN(out, count, wire_add_string, tasks[i]->comm);
	ENCODE_HIT_COLUMN(out, count, wire_add_string, tasks[i]->cgroup);
	ENCODE_HIT_COLUMN(out, count, buffer_add_u32, tasks[i]->uid);
	if (format < 2)
		return;
	ENCODE_HIT_COLUMN(out, count, wire_add_string, tasks[i]->user ?: "");
	ENCODE_HIT_COLUMN(out, count, wire_add_string, tasks[i]->service);
	ENCODE_HIT_COLUMN(out, count, wire_add_string, tasks[i]->container);
	ENCODE_HIT_COLUMN(out, count, wire_add_string, tasks[i]->script);
}

/* One row of `minutes`. */
struct minute_row {
	const struct profile *profile;
	const struct encode_stacks *stacks;
	struct encode_row_header header;
	const struct profile_sample *samples, *samples_end;
	const struct event_info *event;
	unsigned int weight_shift;
	bool is_first; /* first row of the minute, with the per-minute totals */
};

/* Return the id of the frame to which sysreport -l attributes a sample at @node. */
static uint64_t get_leaf_frame_id(const struct minute_row *row, uint32_t node)
{
	const struct tree_node *nodes = row->profile->stacks.nodes.items;
	while (profile_get_node_location(row->profile, node)->function->is_inlined &&
	       nodes[node].parent)
		node = nodes[node].parent;
	return row->stacks->frame_ids[nodes[node].label];
}

/* The server has no keys to recognize the file of a multi-call binary, so use the name that was
 * run. */
static const char *get_leaf_image_path(const struct profile *profile,
				       const struct profile_sample *sample)
{
	const struct image_info *image =
		&profile_get_node_location(profile, sample->node)->image->info;
	const struct image_info *application =
		&profile->tasks.items[sample->task]->application->info;
	return select_is_same_file(application, image) ? application->path : image->path;
}

static void add_sample_columns(const struct minute_row *row, struct buffer *out)
{
	const struct profile *profile = row->profile;
	const struct profile_sample *samples = row->samples;
	size_t count = row->samples_end - samples;
	autofree const struct profile_task **tasks = calloc(count + 1, sizeof(*tasks));
	if (!tasks) {
		out->failed = true;
		return;
	}
	for (size_t i = 0; i < count; i++)
		tasks[i] = profile->tasks.items[samples[i].task];
	encode_task_columns(tasks, count, row->header.sender->format, out);
	ENCODE_HIT_COLUMN(out, count, wire_add_string, get_leaf_image_path(profile, &samples[i]));
	ENCODE_HIT_COLUMN(out, count, buffer_add_u64, get_leaf_frame_id(row, samples[i].node));
	ENCODE_HIT_COLUMN(out, count, buffer_add_u64, row->stacks->stack_ids[samples[i].node]);
	ENCODE_HIT_COLUMN(out, count, buffer_add_u8, samples[i].is_truncated);
	ENCODE_HIT_COLUMN(out, count, buffer_add_u64, samples[i].count >> row->weight_shift);
}

/*
 * Only the first clock event measures CPU utilization, because two clocks would count the time
 * twice.
 */
static bool is_utilization_clock(const struct run_info *run, const struct event_info *event)
{
	for (uint32_t i = 0; i < run->event_count; i++)
		if (run->events[i].period_ns)
			return strcmp(run->events[i].name, event->name) == 0;
	return false;
}

static void add_total_columns(const struct minute_row *row, uint64_t length_ms, struct buffer *out)
{
	const struct run_info *run = &row->header.segment->run;
	uint64_t samples = 0, losses[ENCODE_LOSS_UNSENT + 1] = {};
	for (const struct profile_sample *sample = row->samples; sample < row->samples_end;
	     sample++)
		samples += sample->count;
	array_for_each(loss, &row->header.segment->losses)
		if (row->is_first &&
		    profile_get_bucket_start(row->profile, loss->second) == row->header.minute)
			losses[loss->kind] += loss->count;

	buffer_add_u64(out, row->is_first ? length_ms * run->cpu_count : 0);
	buffer_add_u64(out,
		       is_utilization_clock(run, row->event) ? samples * row->event->period_ns : 0);
	buffer_add_u64(out, losses[LOSS_OVERRUN]);
	buffer_add_u64(out, losses[LOSS_THROTTLED]);
	buffer_add_u64(out, losses[LOSS_DROPPED]);
	buffer_add_u64(out, samples);
	if (row->header.sender->format >= 2)
		buffer_add_u64(out, losses[ENCODE_LOSS_UNSENT]);
}

static void add_row(const struct minute_row *row, struct buffer *out)
{
	uint64_t length_ms = encode_row_header(&row->header, out);
	wire_add_string(out, row->event->name);
	wire_add_string(out, row->event->description);
	buffer_add_u64(out, row->event->period << row->weight_shift);
	buffer_add_u64(out, row->event->unit_mask);
	buffer_add_u64(out, row->event->period_ns << row->weight_shift);
	add_total_columns(row, length_ms, out);
	add_sample_columns(row, out);
}

/* Return the index of the first event of @run that the profile merges into @event. */
static uint16_t find_event_number(const struct run_info *run, const struct event_info *event)
{
	for (uint32_t i = 0; i < run->event_count; i++)
		if (strcmp(run->events[i].name, event->name) == 0 &&
		    run->events[i].unit_mask == event->unit_mask &&
		    !run->events[i].period_ns == !event->period_ns)
			return i;
	return 0;
}

static int compare_samples(const void *left, const void *right)
{
	const struct profile_sample *a = left, *b = right;
	return COMPARE(a->time, b->time) ?: COMPARE(a->class, b->class) ?:
	       COMPARE(a->task, b->task) ?: COMPARE(a->node, b->node);
}

/* Add a row for each event of the minute. Event 0 gets a row even if it has no samples. */
static void add_minute(struct minute_row *row, const struct event_info *const *events, bool is_last,
		       struct buffer *out)
{
	const struct profile_sample *end =
		row->profile->samples.items + row->profile->samples.count;
	for (uint16_t number = 0;; number = row->samples_end->class) {
		row->samples = row->samples_end;
		while (row->samples_end < end && row->samples_end->time == row->header.minute &&
		       row->samples_end->class == number)
			row->samples_end++;
		bool has_more =
			row->samples_end < end && row->samples_end->time == row->header.minute;
		row->event = events[number % STORE_EVENTS_MAX];
		row->weight_shift = number / STORE_EVENTS_MAX;
		row->header.event_number = number;
		row->is_first = number == 0;
		row->header.is_last = is_last && !has_more;
		add_row(row, out);
		if (!has_more)
			return;
	}
}

long encode_row_key(const struct segment *segment, const struct sample_row *row, int64_t minute)
{
	uint64_t nominal_value =
		row->sample_count * event_get_period(&segment->run.events[row->event]);
	unsigned int shift = WEIGHT_SHIFT_COUNT - 1;
	while (shift && row->value != nominal_value << shift)
		shift--;
	return MAX(minute, 0) * WEIGHT_SHIFT_COUNT + shift;
}

void encode_minutes(struct profile *profile, const struct encode_stacks *stacks,
		    const struct segment *segment, const struct encode_sender *sender,
		    int64_t since, struct buffer *out)
{
	/*
	 * Replace each sample's class with its event's index in the run, which is the same in every
	 * push.
	 */
	const struct event_info *events[STORE_EVENTS_MAX] = { &segment->run.events[0] };
	size_t sample_count = 0;
	array_for_each(sample, &profile->samples) {
		const struct event_info *event =
			&profile->classes.items[sample->class]->event->info;
		sample->class = find_event_number(&segment->run, event);
		events[sample->class] = event;
		sample->class += sample->time % WEIGHT_SHIFT_COUNT * STORE_EVENTS_MAX;
		sample->time /= WEIGHT_SHIFT_COUNT;
		if (sample->count)
			profile->samples.items[sample_count++] = *sample;
	}
	profile->samples.count = sample_count;
	array_sort(&profile->samples, compare_samples);
	/*
	 * An idle host's segment has no samples, but is still sent to record the time that it
	 * covers.
	 */
	if (!array_reserve(&profile->samples, 1) || !profile->samples.items) {
		out->failed = true;
		return;
	}

	const struct profile_sample *end = profile->samples.items + profile->samples.count;
	struct minute_row row = { profile,
				  stacks,
				  { .segment = segment, .sender = sender },
				  .samples_end = profile->samples.items };
	int64_t last_minute = encode_get_last_minute(&segment->info);
	row.header.minute =
		profile_get_bucket_start(profile, MAX(segment->info.start_ms / 1000, since));
	if (profile->samples.count)
		row.header.minute = MIN(row.header.minute, row.samples_end->time);
	for (bool is_last = false; !is_last && !out->failed;) {
		is_last = row.header.minute >= last_minute &&
			  (row.samples_end == end || end[-1].time <= row.header.minute);
		add_minute(&row, events, is_last, out);
		row.header.minute = row.header.minute < last_minute || row.samples_end == end
					    ? row.header.minute + profile->bucket_seconds
					    : row.samples_end->time;
	}
}
