/*
 * Generates the store of a long recording from a short recording with a high sampling rate.
 *
 *   long_store FROM TO START SECONDS SEGMENT_SECONDS CPUS RATE
 *	distributes the samples of FROM's first segment over CPUS CPUs, at RATE samples per second
 *	each, and commits at the recorder's interval. Each CPU has separate processes and starts at
 *	a different index in the recording, which wraps around at its end.
 *   long_store STORE NOW
 *	runs all retention work that is due at the time NOW, without a size limit
 */
#include <stdio.h>

#include "libdb/maintenance/retention.h"
#include "libdb/segment_copier.h"
#include "libutil/error.h"

#define COMMIT_SECONDS 9
#define PERIOD_NS (1000000000 / 99)
#define PIDS_PER_CPU 100000

struct sample_generator {
	struct segment *source;
	/* Sorted by second, and shuffled within each second. */
	ARRAY(struct sample_row) samples;
	size_t tasks_per_cpu;
	int64_t cpu_count, rate, generated_count;
	struct error *err;
};

static void free_generator(struct sample_generator *generator)
{
	segment_close(generator->source);
	array_free(&generator->samples);
}

static int collect_rows(const struct sample_row *rows, size_t row_count, void *context)
{
	struct sample_generator *generator = context;
	for (const struct sample_row *row = rows; row < rows + row_count; row++) {
		struct sample_row sample = *row;
		sample.sample_count = 1;
		sample.value = PERIOD_NS;
		for (uint64_t i = 0; i < row->sample_count; i++) {
			sample.second =
				row->second << 24 | map_mix_hash(generator->samples.count, 0) >> 40;
			if (!array_push(&generator->samples, sample))
				return error_no_memory(generator->err);
		}
	}
	return 0;
}

static int compare_times(const void *left, const void *right)
{
	const struct sample_row *a = left, *b = right;
	return COMPARE(a->second, b->second);
}

static int init_generator(struct sample_generator *generator)
{
	struct segment *source = generator->source;
	int ret = 0;
	for (uint32_t image = 0; image < source->images.count && !ret; image++)
		ret = segment_read_samples(source, image, INT64_MIN, INT64_MAX, collect_rows,
					   generator, generator->err);
	if (ret == 0 && !generator->samples.count)
		return error_set(generator->err, ENODATA, "the source segment has no samples");
	array_sort(&generator->samples, compare_times);

	generator->tasks_per_cpu = source->tasks.count;
	for (size_t i = 0; i < (generator->cpu_count - 1) * generator->tasks_per_cpu; i++) {
		struct task_info task = source->tasks.items[i];
		task.tgid += PIDS_PER_CPU;
		task.tid += PIDS_PER_CPU;
		if (!array_push(&source->tasks, task))
			return error_no_memory(generator->err);
	}
	source->run.cpu_count = generator->cpu_count;
	source->run.events[0].period = source->run.events[0].period_ns = PERIOD_NS;
	return ret;
}

static int generate_second(struct sample_generator *generator, struct segment_copier *copy,
			   int64_t second)
{
	int ret = 0;
	for (int64_t i = 0; i < generator->rate; i++, generator->generated_count++) {
		for (int64_t cpu = 0; cpu < generator->cpu_count && !ret; cpu++) {
			size_t index = generator->generated_count +
				       generator->samples.count * cpu / generator->cpu_count;
			struct sample_row row =
				generator->samples.items[index % generator->samples.count];
			row.second = second;
			row.cpu = cpu;
			row.task += cpu * generator->tasks_per_cpu;
			ret = segment_copier_copy_row(copy, &row, 1, generator->err);
		}
	}
	return ret;
}

static int generate_segment(struct sample_generator *generator, struct store *destination,
			    int64_t start, int64_t end)
{
	cleanup(writer_destroy_p) struct writer *writer =
		writer_create(STORE_CURRENT, &generator->source->run, start * 1000, 1);
	cleanup(segment_copier_destroy_p) struct segment_copier *copy = NULL;
	int ret = writer ? segment_copier_create(generator->source, writer, &copy, generator->err)
			 : error_no_memory(generator->err);
	for (int64_t second = start, id = 0; second < end && !ret;) {
		ret = generate_second(generator, copy, second++);
		if (ret == 0 && (second == end || (second - start) % COMMIT_SECONDS == 0))
			ret = writer_commit(writer, destination, second * 1000, &id,
					    generator->err);
	}
	return ret;
}

static int64_t parse_positive_integer(const char *text)
{
	return MAX(strtoll(text, NULL, 10), 1);
}

static int generate_store(struct store *source, char **argv, struct error *err)
{
	cleanup(store_close_p) struct store *destination = NULL;
	cleanup(free_generator) struct sample_generator generator = {
		.cpu_count = parse_positive_integer(argv[6]),
		.rate = parse_positive_integer(argv[7]),
		.err = err
	};
	int ret = store_open(argv[2], STORE_CREATE, &destination, err);
	if (ret)
		return ret;
	ret = segment_open(source, 1, &generator.source, err);
	if (ret)
		return ret;
	ret = init_generator(&generator);
	int64_t end = parse_positive_integer(argv[3]) + parse_positive_integer(argv[4]),
		length = parse_positive_integer(argv[5]);
	for (int64_t start = parse_positive_integer(argv[3]); start < end && !ret; start += length)
		ret = generate_segment(&generator, destination, start, MIN(start + length, end));
	return ret;
}

static int apply_retention(struct store *store, int64_t now, struct error *err)
{
	cleanup(retention_free) struct retention retention = {
		.limits = { RETENTION_DEFAULT_MS, 1ULL << 50 },
	};
	cleanup(array_free) struct aged_segment_list segments = {};
	struct clock_reading clock = { .wall_ms = now * 1000, .boot_id = now };
	int ret = store_clock_list_segments(store, &clock, &segments, err);
	if (ret < 0 || !segments.entries.count)
		return ret;
	/* Simulate a machine that booted at the end of the last segment and has run since. */
	clock.uptime_ms =
		clock.wall_ms - segments.entries.items[segments.entries.count - 1].info.end_ms;
	while ((ret = retention_run_step(store, &retention, &clock, err)) > 0)
		;
	return ret;
}

int main(int argc, char **argv)
{
	struct error err = { .message = "see the top of tests/unit/long_store.c for the usage" };
	cleanup(store_close_p) struct store *store = NULL;
	int ret = -EINVAL;
	if (argc == 3) {
		ret = store_open(argv[1], STORE_WRITE, &store, &err);
		if (ret == 0)
			ret = apply_retention(store, parse_positive_integer(argv[2]), &err);
	} else if (argc == 8) {
		ret = store_open(argv[1], STORE_READ, &store, &err);
		if (ret == 0)
			ret = generate_store(store, argv, &err);
	}
	if (ret < 0)
		fprintf(stderr, "%s\n", err.message);
	return ret < 0;
}
