/* Tests that roll-ups preserve held bytes, memory usage and the boundaries between runs. */
#include "tests/unit/memory_fixture.h"

#define SEGMENT_COUNT 6
/* Segments start inside the buckets of a roll-up. */
#define SEGMENT_SECONDS 70
#define DURATION_SECONDS (SEGMENT_COUNT * SEGMENT_SECONDS)
#define STACK_COUNT 3
#define PROCESS_COUNT 6
#define SERVICE_COUNT 2
#define NEVER INT32_MAX

/* One sample of @role, at @second. Times are relative to START_SECOND. */
struct model_sample {
	enum memory_role role;
	uint32_t stack;
	int second, release_second;
};

static void write_samples(struct store *store, const struct model_sample *samples, size_t count)
{
	for (int start = 0; start < DURATION_SECONDS; start += SEGMENT_SECONDS) {
		cleanup(writer_destroy_p) struct writer *writer = create_memory_writer(start);
		uint32_t task = intern_process(writer, 7, "a");
		for (auto sample = samples; sample < samples + count; sample++) {
			if (sample->second / SEGMENT_SECONDS == start / SEGMENT_SECONDS)
				add_byte_row(writer, task, sample->stack, sample->role,
					     sample->second, 0);
			if (sample->release_second / SEGMENT_SECONDS == start / SEGMENT_SECONDS)
				add_byte_row(writer, task, sample->stack, sample->role + 1,
					     sample->release_second,
					     sample->release_second - sample->second);
		}
		commit_at(writer, store, start + SEGMENT_SECONDS, &(int64_t){});
	}
}

/* The part of each segment that a report on a time range reads. */
struct loaded_ranges {
	struct {
		int64_t since, until;
	} items[SEGMENT_COUNT];
	size_t count;
};

static bool is_loaded(const struct loaded_ranges *ranges, int64_t second)
{
	for (size_t i = 0; i < ranges->count; i++)
		if (ranges->items[i].since <= second && second < ranges->items[i].until)
			return true;
	return false;
}

struct byte_sums {
	const struct loaded_ranges *ranges;
	const struct segment *segment;
	uint64_t bytes[STACK_COUNT][MEMORY_ROLE_COUNT];
	size_t row_count;
};

static int sum_byte_rows(const struct sample_row *rows, size_t row_count, void *context)
{
	struct byte_sums *sums = context;
	for (auto row = rows; row < rows + row_count; row++) {
		assert_int_equal(row->value, row->sample_count * SAMPLE_BYTES);
		bool is_release =
			row->event == MEMORY_ROLE_RELEASED || row->event == MEMORY_ROLE_FREED;
		uint64_t stack = frame_get_offset(sums->segment->nodes[row->caller_node].frame);
		if (!is_release || is_loaded(sums->ranges, row->second - row->age_seconds))
			sums->bytes[stack][row->event] += row->value;
	}
	sums->row_count += row_count;
	return 0;
}

/* Sum the rows of [@since, @until), widened to each segment's step as in a report. */
static struct byte_sums read_byte_sums(struct store *store, int64_t since, int64_t until,
				       struct loaded_ranges *ranges)
{
	cleanup(array_free) struct segment_list list = {};
	assert_int_equal(store_list_segments(store, nullptr, INT64_MIN, INT64_MAX, &list, &err), 0);
	struct byte_sums sums = { .ranges = ranges };
	array_for_each(info, &list.entries) {
		if (info->end_ms / 1000 <= since || info->start_ms / 1000 >= until)
			continue;
		int64_t first = since - since % info->bucket_seconds,
			end = roundup(until, info->bucket_seconds);
		ranges->items[ranges->count].since = MAX(first, info->start_ms / 1000);
		ranges->items[ranges->count++].until = MIN(end, info->end_ms / 1000);
		cleanup(segment_close_p) struct segment *segment = open_segment(store, info->id);
		sums.segment = segment;
		assert_int_equal(
			segment_read_memory_rows(segment, first, end, sum_byte_rows, &sums, &err),
			0);
	}
	return sums;
}

/* Compare the bytes of [@since, @until) with @samples. Returns the number of rows that were read.
 */
static size_t verify_range(struct store *store, const struct model_sample *samples, size_t count,
			   int since, int until)
{
	struct loaded_ranges ranges = {};
	struct byte_sums actual =
		read_byte_sums(store, START_SECOND + since, START_SECOND + until, &ranges);
	uint64_t expected[STACK_COUNT][MEMORY_ROLE_COUNT] = {};
	for (auto sample = samples; sample < samples + count; sample++) {
		if (!is_loaded(&ranges, START_SECOND + sample->second))
			continue;
		expected[sample->stack][sample->role] += SAMPLE_BYTES;
		if (is_loaded(&ranges, START_SECOND + sample->release_second))
			expected[sample->stack][sample->role + 1] += SAMPLE_BYTES;
	}
	for (uint32_t stack = 0; stack < STACK_COUNT; stack++) {
		const uint64_t *a = actual.bytes[stack], *b = expected[stack];
		assert_int_equal(a[MEMORY_ROLE_TOUCHED] - a[MEMORY_ROLE_RELEASED],
				 b[MEMORY_ROLE_TOUCHED] - b[MEMORY_ROLE_RELEASED]);
		assert_int_equal(a[MEMORY_ROLE_ALLOCATED], b[MEMORY_ROLE_ALLOCATED]);
		assert_int_equal(a[MEMORY_ROLE_FREED], b[MEMORY_ROLE_FREED]);
	}
	return actual.row_count;
}

static void test_held_bytes_match_model_with_mixed_steps(void **)
{
	/* Each step rolls up @count segments, starting at the one with @index. */
	static const struct {
		size_t index, count;
		uint32_t bucket_seconds;
	} steps[] = { { 3, 1, 60 }, { 0, 2, 20 }, { 1, 1, 1 }, { 2, 2, 120 }, { 0, 4, 3600 } };
	cleanup(store_close_p) struct store *store = create_store();
	unsigned short seed[3] = { 11 };
	struct model_sample samples[4000];
	for (auto sample = samples; sample < samples + ARRAY_SIZE(samples); sample++) {
		sample->role = nrand48(seed) % 2 ? MEMORY_ROLE_TOUCHED : MEMORY_ROLE_ALLOCATED;
		sample->stack = nrand48(seed) % STACK_COUNT;
		sample->second = nrand48(seed) % DURATION_SECONDS;
		int lifetime_max = nrand48(seed) % 2 ? 3 : 300;
		sample->release_second = sample->second + nrand48(seed) % lifetime_max;
	}
	write_samples(store, samples, ARRAY_SIZE(samples));
	size_t row_count = 0;
	for (auto step = steps; step < steps + ARRAY_SIZE(steps); step++) {
		assert_int_equal(
			roll_up_segments(store, step->index, step->count, step->bucket_seconds),
			step->count);
		for (int i = 0; i < 40; i++) {
			int since = nrand48(seed) % DURATION_SECONDS;
			verify_range(store, samples, ARRAY_SIZE(samples), since,
				     since + 1 + nrand48(seed) % 300);
		}
		row_count = verify_range(store, samples, ARRAY_SIZE(samples), 0, DURATION_SECONDS);
	}
	/* Touched and allocated, and freed for acquisitions in the first second and after it. */
	assert_in_range(row_count, 3 * STACK_COUNT, 4 * STACK_COUNT);
}

static void test_cancelled_pairs_leave_no_stacks(void **)
{
	cleanup(store_close_p) struct store *store = create_store();
	const struct model_sample samples[] = { { MEMORY_ROLE_TOUCHED, 0, 5, 50 },
						{ MEMORY_ROLE_TOUCHED, 1, 5, NEVER } };
	write_samples(store, samples, ARRAY_SIZE(samples));
	assert_int_equal(roll_up_segments(store, 0, SEGMENT_COUNT, 3600), SEGMENT_COUNT);
	assert_int_equal(verify_range(store, samples, ARRAY_SIZE(samples), 0, DURATION_SECONDS), 1);
	cleanup(segment_close_p) struct segment *segment = open_segment(store, SEGMENT_COUNT + 1);
	assert_int_equal(segment->node_count, 2);
}

/* The usage in samples at the end of each second. The tgid of a process is its index. */
struct usage_model {
	uint64_t levels[PROCESS_COUNT][DURATION_SECONDS];
};

/* Process 0 exits and its tgid is reused. Process 1 is absent from the second segment. */
static void write_random_usage(struct store *store, unsigned short seed[3],
			       struct usage_model *model)
{
	for (int start = 0; start < DURATION_SECONDS; start += SEGMENT_SECONDS) {
		cleanup(writer_destroy_p) struct writer *writer = create_memory_writer(start);
		for (uint32_t tgid = 0; tgid < PROCESS_COUNT; tgid++) {
			if (tgid == 1 && start == SEGMENT_SECONDS)
				continue;
			uint32_t task =
				intern_process(writer, tgid, tgid % SERVICE_COUNT ? "odd" : "even");
			for (int second = start; second < start + SEGMENT_SECONDS; second++) {
				bool has_exited = tgid == 0 && second >= 100 && second < 110;
				model->levels[tgid][second] =
					has_exited ? 0 : 1 + nrand48(seed) % 1000;
				add_usage(writer, task, second, model->levels[tgid][second]);
			}
		}
		commit_at(writer, store, start + SEGMENT_SECONDS, &(int64_t){});
	}
}

/* Return the highest sum in [@since, @until) of the processes whose tgid is @first plus a multiple
 * of @stride. */
static uint64_t find_peak(const struct usage_model *model, uint32_t first, uint32_t stride,
			  int since, int until)
{
	uint64_t peak = 0;
	for (int second = since; second < until; second++) {
		uint64_t sum = 0;
		for (uint32_t tgid = first; tgid < PROCESS_COUNT; tgid += stride)
			sum += model->levels[tgid][second];
		peak = MAX(peak, sum);
	}
	return peak;
}

/* Compare the segment @id with @expected, and return its number of usage records. */
static size_t verify_usage(struct store *store, int64_t id, const struct usage_model *expected,
			   int bucket_seconds)
{
	cleanup(array_free) struct usage_list usage = {};
	read_usage(store, id, &usage, 0);
	struct usage_model actual = {};
	array_for_each(record, &usage.records)
		for (int64_t second = record->second - START_SECOND; second < DURATION_SECONDS;
		     second++)
			actual.levels[record->task][second] =
				record->sizes.anon_bytes / SAMPLE_BYTES;
	for (uint32_t tgid = 0; tgid < PROCESS_COUNT; tgid++)
		for (int second = 0; second < DURATION_SECONDS; second++)
			assert_true(actual.levels[tgid][second] <= expected->levels[tgid][second]);
	assert_int_equal(actual.levels[0][99], expected->levels[0][99]);

	static const uint32_t strides[] = { 1, SERVICE_COUNT, PROCESS_COUNT };
	for (int since = 0; since < DURATION_SECONDS; since += bucket_seconds) {
		int until = MIN(since + bucket_seconds, DURATION_SECONDS);
		for (uint32_t tgid = 0; tgid < PROCESS_COUNT; tgid++)
			assert_int_equal(actual.levels[tgid][until - 1],
					 expected->levels[tgid][until - 1]);
		for (auto stride = strides; stride < strides + ARRAY_SIZE(strides); stride++)
			for (uint32_t first = 0; first < *stride; first++)
				assert_int_equal(find_peak(&actual, first, *stride, since, until),
						 find_peak(expected, first, *stride, since, until));
	}
	return usage.records.count;
}

static void test_usage_keeps_levels_and_peaks(void **)
{
	cleanup(store_close_p) struct store *store = create_store();
	struct usage_model model = {};
	write_random_usage(store, (unsigned short[3]){ 2 }, &model);
	assert_int_equal(roll_up_segments(store, 0, SEGMENT_COUNT, 60), SEGMENT_COUNT);
	assert_in_range(verify_usage(store, SEGMENT_COUNT + 1, &model, 60), 1,
			PROCESS_COUNT * DURATION_SECONDS / 6);
	assert_int_equal(roll_up_segments(store, 0, 1, 3600), 1);
	assert_in_range(verify_usage(store, SEGMENT_COUNT + 2, &model, 3600), 1,
			11 * PROCESS_COUNT);
}

static void add_empty_segment(struct store *store, const struct run_info *run, int64_t start_ms,
			      int64_t end_seconds)
{
	cleanup(writer_destroy_p) struct writer *writer =
		writer_create("current", run, START_SECOND * 1000 + start_ms, 1);
	commit_at(writer, store, end_seconds, &(int64_t){});
}

static void test_runs_of_command_are_not_merged(void **)
{
	cleanup(store_close_p) struct store *store = create_store();
	const struct run_info run = { .scope = SCOPE_COMMAND, .target = "make" };
	add_empty_segment(store, &run, 0, 10);
	add_empty_segment(store, &run, 10'000, 20);
	add_empty_segment(store, &run, 20'050, 30);
	assert_int_equal(roll_up_segments(store, 0, 3, 60), 2);
}

static void test_restarted_memory_tracking_is_not_merged(void **)
{
	cleanup(store_close_p) struct store *store = create_store();
	struct run_info run = make_memory_run();
	add_empty_segment(store, &run, 0, 10);
	run.memory_since_ms += 10'000;
	add_empty_segment(store, &run, 10'000, 20);
	assert_int_equal(roll_up_segments(store, 0, 2, 60), 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		IN_DIRECTORY(test_held_bytes_match_model_with_mixed_steps),
		IN_DIRECTORY(test_cancelled_pairs_leave_no_stacks),
		IN_DIRECTORY(test_usage_keeps_levels_and_peaks),
		IN_DIRECTORY(test_runs_of_command_are_not_merged),
		IN_DIRECTORY(test_restarted_memory_tracking_is_not_merged),
	};
	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
