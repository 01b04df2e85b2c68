#include "pp/top/sparklines.h"

#include <math.h>

#include "libpp/model/cost.h"
#include "libpp/views/table.h"
#include "libpp/views/timeline.h"
#include "pp/top/display.h"
#include "pp/top/task_page.h"

/* A lower scale would make a few samples look like a peak. */
#define SCALE_MIN_CPUS 0.1f
#define LEVEL_COUNT 8
/* The recorder adds the time that it could not sample up to this much later. */
#define LATE_SAMPLE_SECONDS 1

void sparklines_destroy(struct sparklines *sparklines)
{
	if (!sparklines)
		return;
	pool_free(&sparklines->keys);
	array_free(&sparklines->lines);
	free(sparklines);
}

static struct sparklines *create_with_cells_of(const struct sparklines *source)
{
	struct sparklines *sparklines = malloc(sizeof(*sparklines));
	if (!sparklines)
		return nullptr;
	*sparklines = *source;
	sparklines->keys = (struct pool){};
	sparklines->lines = (typeof(sparklines->lines)){};
	return sparklines;
}

/* Returns false when out of memory. */
static bool set_cell(struct sparklines *sparklines, const char *key, size_t cell, float cpus)
{
	if (cpus == 0)
		return true;
	long index = pool_intern(&sparklines->keys, key, strlen(key));
	if (index < 0 ||
	    ((size_t)index == sparklines->lines.count && !array_add(&sparklines->lines)))
		return false;
	sparklines->lines.items[index].cpus[cell] = cpus;
	return true;
}

static bool copy_cell(struct sparklines *target, size_t target_cell,
		      const struct sparklines *source, size_t source_cell)
{
	target->is_recorded[target_cell] = source->is_recorded[source_cell];
	for (size_t i = 0; i < source->lines.count; i++)
		if (!set_cell(target, source->keys.entries.items[i].data, target_cell,
			      source->lines.items[i].cpus[source_cell]))
			return false;
	return true;
}

struct sparklines *sparklines_copy(const struct sparklines *source)
{
	cleanup(sparklines_destroy_p) struct sparklines *copy = create_with_cells_of(source);
	for (size_t cell = 0; copy && cell < SPARKLINE_CELL_COUNT; cell++)
		if (!copy_cell(copy, cell, source, cell))
			return nullptr;
	return take_ptr(&copy);
}

static int64_t get_cell_start(const struct sparklines *sparklines, size_t cell)
{
	return sparklines->start + (int64_t)cell * sparklines->step_seconds;
}

/* Return the index of a final cell of @previous that equals @cell of @sparklines, or -1. */
static int64_t find_final_cell(const struct sparklines *previous,
			       const struct sparklines *sparklines, size_t cell)
{
	if (!previous || previous->screen != sparklines->screen ||
	    previous->service != sparklines->service ||
	    previous->step_seconds != sparklines->step_seconds)
		return -1;
	int64_t step = sparklines->step_seconds, start = get_cell_start(sparklines, cell);
	int64_t offset = start - previous->start;
	bool is_present = offset >= 0 && offset % step == 0 && offset / step < SPARKLINE_CELL_COUNT;
	return is_present && start + step <= previous->final_until ? offset / step : -1;
}

/* The profile of a range of cells. Its buckets are wider than a cell if samples were rolled up. */
struct cell_loader {
	struct sparklines *sparklines;
	size_t first_cell, end_cell;
	const struct profile *profile;
	struct timeline timeline;
};

static void cell_loader_free(struct cell_loader *loader)
{
	timeline_free(&loader->timeline);
}

/* Return the recorded time of the bucket of @cell, and set *@bucket_start. */
static double find_bucket(const struct cell_loader *loader, size_t cell, int64_t *bucket_start)
{
	*bucket_start =
		profile_get_bucket_start(loader->profile, get_cell_start(loader->sparklines, cell));
	array_for_each(bucket, &loader->timeline.buckets)
		if (bucket->time == *bucket_start)
			return bucket->recorded_seconds;
	return 0;
}

static bool set_bucket_cells(const struct cell_loader *loader, const struct table_row *bucket,
			     enum row_field field)
{
	uint32_t column = top_query_choose_column(loader->profile);
	for (size_t cell = loader->first_cell; cell < loader->end_cell; cell++) {
		int64_t bucket_start;
		double recorded_seconds = find_bucket(loader, cell, &bucket_start);
		if (bucket_start != bucket->time || recorded_seconds == 0)
			continue;
		array_for_each(row, &bucket->children) {
			cleanup(buffer_free) struct buffer key = {};
			task_page_append_key((*row)->task, field, &key);
			double seconds =
				profile_get_seconds(loader->profile, column, (*row)->self[column]);
			if (!set_cell(loader->sparklines, buffer_get_text(&key), cell,
				      seconds / recorded_seconds))
				return false;
		}
	}
	return true;
}

static int set_cells(const struct cell_loader *loader, enum row_field field, struct error *err)
{
	const struct report_options options = { .view = VIEW_TIMELINE,
						.group_fields = { field },
						.group_field_count = 1 };
	cleanup(table_free) struct table table = {};
	int ret = table_build(
		&table, &(struct report){ .options = &options, .profile = loader->profile }, err);
	if (ret < 0)
		return ret;
	array_for_each(bucket, &table.rows)
		if (!set_bucket_cells(loader, *bucket, field))
			return error_no_memory(err);
	return 0;
}

static int load_cells(struct top_query *query, const struct scope *scope,
		      struct cell_loader *loader, struct error *err)
{
	struct sparklines *sparklines = loader->sparklines;
	const struct time_range range = { get_cell_start(sparklines, loader->first_cell),
					  MIN(get_cell_start(sparklines, loader->end_cell),
					      query->coverage.end) };
	if (!recorded_times_overlaps(&query->coverage, range))
		return 0;
	const struct top_query_parameters parameters = {
		.measure = MEASURE_CPU,
		.needs = task_page_get_needs(scope->screen) | NEED_TIMES,
		.bucket_seconds = sparklines->step_seconds
	};
	cleanup(profile_destroy_p) struct profile *profile = nullptr;
	int ret = top_query_load_profile(query, scope, range, parameters, &profile, err);
	if (ret == 0)
		ret = timeline_build(&loader->timeline, profile, 0, err);
	if (ret != 0)
		return ret;
	loader->profile = profile;
	for (size_t cell = loader->first_cell; cell < loader->end_cell; cell++)
		sparklines->is_recorded[cell] = find_bucket(loader, cell, &(int64_t){}) > 0;
	ret = profile->samples.count ? set_cells(loader, FIELD_SERVICE, err) : 0;
	if (ret == 0 && profile->samples.count && scope->screen == SCREEN_PROCESSES)
		ret = set_cells(loader, FIELD_TGID, err);
	loader->profile = nullptr;
	return ret;
}

int sparklines_load(struct top_query *query, const struct scope *scope, struct time_range range,
		    const struct sparklines *previous, struct sparklines **result,
		    struct error *err)
{
	int64_t step = range.end - range.start, offset = times_get_utc_offset(range.end);
	int64_t last_start = times_round_down(range.end - 1 + offset, step) - offset;
	const struct recorded_times *coverage = &query->coverage;
	cleanup(sparklines_destroy_p) struct sparklines *sparklines =
		create_with_cells_of(&(struct sparklines){
			.screen = scope->screen,
			.service = scope->service,
			.start = last_start - (SPARKLINE_CELL_COUNT - 1) * step,
			.step_seconds = step,
			.final_until = coverage->end - LATE_SAMPLE_SECONDS,
		});
	if (!sparklines)
		return error_no_memory(err);

	cleanup(cell_loader_free) struct cell_loader loader = { sparklines,
								.first_cell =
									SPARKLINE_CELL_COUNT };
	for (size_t cell = 0; cell < SPARKLINE_CELL_COUNT; cell++) {
		int64_t previous_cell = find_final_cell(previous, sparklines, cell);
		if (previous_cell < 0) {
			loader.first_cell = MIN(loader.first_cell, cell);
			loader.end_cell = cell + 1;
		} else if (!copy_cell(sparklines, cell, previous, previous_cell)) {
			return error_no_memory(err);
		}
	}
	int ret = loader.end_cell ? load_cells(query, scope, &loader, err) : 0;
	if (ret == 0)
		*result = take_ptr(&sparklines);
	return ret;
}

static const struct sparkline *find_line(const struct sparklines *sparklines, const char *key)
{
	static const struct sparkline idle_line;
	for (size_t i = 0; i < sparklines->lines.count; i++)
		if (strcmp(sparklines->keys.entries.items[i].data, key) == 0)
			return &sparklines->lines.items[i];
	return &idle_line;
}

void sparklines_append_text(const struct sparklines *sparklines, const char *key, size_t cell_count,
			    struct buffer *out)
{
	static const char *const unicode_levels[LEVEL_COUNT] = { "▁", "▂", "▃", "▄",
								 "▅", "▆", "▇", "█" };
	static const char *const ascii_levels[LEVEL_COUNT] = { "_", ".", ":", "-",
							       "=", "+", "*", "#" };
	const char *const *levels = display_is_unicode() ? unicode_levels : ascii_levels;
	const float *cpus = find_line(sparklines, key)->cpus;
	size_t first_cell = SPARKLINE_CELL_COUNT - cell_count;
	float scale = SCALE_MIN_CPUS;
	for (size_t cell = first_cell; cell < SPARKLINE_CELL_COUNT; cell++)
		scale = MAX(scale, cpus[cell]);
	for (size_t cell = first_cell; cell < SPARKLINE_CELL_COUNT; cell++)
		buffer_printf(out, "%s",
			      sparklines->is_recorded[cell]
				      ? levels[lroundf(cpus[cell] / scale * (LEVEL_COUNT - 1))]
				      : " ");
}
