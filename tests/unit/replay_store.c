/*
 * Generates long histories from a short recording, and rolls them up.
 *
 *   replay_store FROM TO HOST START SECONDS SEGMENT_SECONDS SLOWDOWN
 *	repeats the first segment of FROM, at 1/SLOWDOWN of its rate, as the session `current`
 *   replay_store STORE STEP
 *	rolls up `current` as retention does; if STEP is 1, rewrites its first segment instead
 */
#include <stdio.h>

#include "libdb/maintenance/rollup.h"
#include "libdb/segment_copier.h"
#include "libutil/error.h"

struct replay {
	struct segment *source;
	struct segment_copier *copy;
	int64_t slowdown;
	int64_t start, end;	  /* Time range of the new segment. */
	int64_t repetition_start; /* Start time of the current repetition. */
	struct error *err;
};

static int copy_rows(const struct sample_row *rows, size_t row_count, void *context)
{
	struct replay *replay = context;
	int ret = 0;
	for (size_t i = 0; i < row_count && !ret; i++) {
		struct sample_row row = rows[i];
		row.second = replay->repetition_start + i % replay->slowdown +
			     (row.second - replay->source->info.start_ms / 1000) * replay->slowdown;
		row.value *= replay->slowdown;
		if (row.second >= replay->start && row.second < replay->end)
			ret = segment_copier_copy_row(replay->copy, &row, 1, replay->err);
	}
	return ret;
}

static int add_segment(struct replay *replay, struct store *destination, const char *host)
{
	struct segment *source = replay->source;
	struct run_info run = source->run;
	run.host = host;
	for (uint32_t i = 0; i < run.event_count; i++) {
		run.events[i].period *= replay->slowdown;
		run.events[i].period_ns *= replay->slowdown;
	}
	cleanup(writer_destroy_p) struct writer *writer =
		writer_create(STORE_CURRENT, &run, replay->start * 1000, 1);
	cleanup(segment_copier_destroy_p) struct segment_copier *copy = NULL;
	int ret = writer ? segment_copier_create(source, writer, &copy, replay->err) : -ENOMEM;
	replay->copy = copy;
	int64_t length =
		(source->info.end_ms / 1000 - source->info.start_ms / 1000 + 1) * replay->slowdown;
	for (replay->repetition_start = replay->start / length * length;
	     replay->repetition_start < replay->end; replay->repetition_start += length)
		for (uint32_t image = 0; image < source->images.count && !ret; image++)
			ret = segment_read_samples(source, image, INT64_MIN, INT64_MAX, copy_rows,
						   replay, replay->err);
	replay->copy = NULL;
	if (ret)
		return ret;
	return writer_commit(writer, destination, replay->end * 1000, &(int64_t){}, replay->err);
}

static int64_t parse_positive_integer(const char *text)
{
	return MAX(strtoll(text, NULL, 10), 1);
}

static int replay_segment(struct store *store, int64_t id, char **argv, struct error *err)
{
	cleanup(store_close_p) struct store *destination = NULL;
	cleanup(segment_close_p) struct segment *source = NULL;
	int ret = store_open(argv[2], STORE_CREATE, &destination, err);
	if (ret)
		return ret;
	ret = segment_open(store, id, &source, err);
	struct replay replay = { .source = source,
				 .slowdown = parse_positive_integer(argv[7]),
				 .err = err };
	int64_t end = parse_positive_integer(argv[4]) + parse_positive_integer(argv[5]);
	for (replay.start = parse_positive_integer(argv[4]); replay.start < end && !ret;
	     replay.start = replay.end) {
		replay.end = MIN(replay.start + parse_positive_integer(argv[6]), end);
		ret = add_segment(&replay, destination, argv[3]);
	}
	return ret;
}

static int run_command(int argc, char **argv, struct error *err)
{
	if (argc != 3 && argc != 8)
		return -EINVAL;
	cleanup(store_close_p) struct store *store = NULL;
	cleanup(array_free) struct segment_list list = {};
	int ret = store_open(argv[1], argc == 3 ? STORE_WRITE : STORE_READ, &store, err);
	if (ret)
		return ret;
	ret = store_list_segments(store, STORE_CURRENT, INT64_MIN, INT64_MAX, &list, err);
	if (ret)
		return ret;
	if (!list.entries.count)
		return error_set(err, ENOENT, "%s has no segments in session '%s'",
				 store_get_path(store), STORE_CURRENT);
	if (argc == 8)
		return replay_segment(store, list.entries.items[0].id, argv, err);
	if (parse_positive_integer(argv[2]) == 1)
		return rollup_rewrite_segment(store, list.entries.items, NULL, err);
	return rollup_merge_segments(store, list.entries.items, list.entries.count,
				     parse_positive_integer(argv[2]), err);
}

int main(int argc, char **argv)
{
	struct error err = { .message = "see the top of tests/unit/replay_store.c for the usage" };
	int ret = run_command(argc, argv, &err);
	if (ret < 0)
		fprintf(stderr, "%s\n", err.message);
	return ret < 0;
}
