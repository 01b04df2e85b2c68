#include "libdb/maintenance/check.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "libdb/database.h"
#include "libdb/inventory.h"
#include "libdb/manifest_file.h"
#include "libdb/segment.h"
#include "libdb/store_private.h"
#include "libsym/symbol_index.h"
#include "libutil/error.h"

struct checker {
	struct store *store;
	check_report_fn *report;
	void *context;
	struct check_totals totals;
	bool checks_indexes;
	struct pool keys; /* build keys of the indexes already checked */
	struct error *err;
};

/* The state of the check of one segment. */
struct segment_checker {
	struct checker *checker;
	struct segment *segment;
	char description[SEGMENT_DESCRIPTION_SIZE];
	/* moved out of the segment, so that decoded rows retain their lost caller nodes */
	bool *lost_nodes;
	/* Sums of row values, indexed by event. */
	uint64_t image_values[STORE_EVENTS_MAX], segment_values[STORE_EVENTS_MAX];
	uint64_t values_without_callers[STORE_EVENTS_MAX];
	uint64_t shared_file_lost_count;
	bool has_lost_wait_stacks, has_lost_memory_stacks;
};

static void checker_free(struct checker *checker)
{
	pool_free(&checker->keys);
}

static void segment_checker_free(struct segment_checker *state)
{
	segment_close(state->segment);
	free(state->lost_nodes);
}

static void report_line(const char *text, void *context)
{
	struct checker *checker = context;
	checker->report(text, checker->context);
	checker->totals.problem_count++;
}

[[gnu::format(printf, 2, 3)]] static void report_problem(struct checker *checker,
							 const char *format, ...)
{
	char text[1024];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	report_line(text, checker);
}

/* Report a damaged file of the segment. @loss_format and its arguments describe the lost data. */
[[gnu::format(printf, 4, 5)]] static void report_damaged_file(struct segment_checker *state,
							      enum file_kind kind, uint32_t image,
							      const char *loss_format, ...)
{
	char path[BLOCK_PATH_SIZE], text[512];
	block_format_file_path(path, state->segment->info.id, kind, image);
	va_list arguments;
	va_start(arguments, loss_format);
	vsnprintf(text, sizeof(text), loss_format, arguments);
	va_end(arguments);
	report_problem(state->checker, "samples/%s is damaged: %s %s are lost", path, text,
		       state->description);
}

static int sum_rows(const struct sample_row *rows, size_t row_count, void *context)
{
	struct segment_checker *state = context;
	for (const struct sample_row *row = rows; row < rows + row_count; row++) {
		state->image_values[row->event] += row->value;
		state->segment_values[row->event] += row->value;
		if (state->lost_nodes && state->lost_nodes[row->caller_node])
			state->values_without_callers[row->event] += row->value;
	}
	return 0;
}

/* Return the recorded sample count of @image minus the count read into state->image_values. */
static int64_t count_missing_samples(const struct segment_checker *state,
				     const struct segment_image *image)
{
	const struct run_info *run = &state->segment->run;
	uint64_t value = 0;
	for (uint32_t i = 0; i < run->event_count; i++)
		value += state->image_values[i];
	if (value && value == image->value)
		return 0;
	if (run_has_single_cpu_event(run) && value < image->value)
		return event_count_periods(&run->events[0], image->value - value);
	return image->sample_count - run_count_samples(run, state->image_values);
}

/* A missing index is not reported: a build whose symbols were unreadable never had one. */
static int check_symbol_index(struct checker *checker, const struct image_info *image)
{
	size_t key_count = checker->keys.entries.count;
	if (!pool_intern_string(&checker->keys, image->key))
		return error_no_memory(checker->err);
	if (checker->keys.entries.count == key_count)
		return 0;
	cleanup(symbol_index_close_p) struct symbol_index *index = nullptr;
	int ret = symbol_index_open(checker->store->symbols_fd, image->key, &index, nullptr);
	checker->totals.index_count += ret == 0;
	if (ret != -ENOENT && (ret < 0 || !symbol_index_verify(index)))
		report_problem(checker,
			       "symbols/%s" SYMBOL_INDEX_SUFFIX " is damaged: names of %s are lost",
			       image->key, image->path);
	return 0;
}

static int check_samples(struct segment_checker *state, uint32_t image_index)
{
	struct segment *segment = state->segment;
	const struct segment_image *image = &segment->images.items[image_index];
	memset(state->image_values, 0, sizeof(state->image_values));
	segment->damaged_block_count = 0;
	int ret = segment_read_samples(segment, image_index, INT64_MIN, INT64_MAX, sum_rows, state,
				       state->checker->err);
	if (ret < 0)
		return ret;
	int64_t missing_count = count_missing_samples(state, image);
	bool is_dedicated_file =
		image->samples_length &&
		(segment->damaged_block_count || !segment->shared_file.damaged_block_count);
	if (!is_dedicated_file)
		state->shared_file_lost_count += missing_count;
	else if (missing_count || segment->damaged_block_count)
		report_damaged_file(state, FILE_SAMPLES, image_index,
				    "%" PRId64 " samples of %.300s", missing_count,
				    image->info.path);
	return 0;
}

static int check_dynsym_table(struct segment_checker *state, uint32_t image_index)
{
	struct segment *segment = state->segment;
	const struct segment_image *image = &segment->images.items[image_index];
	cleanup(dynsym_table_free) struct dynsym_table table = {};
	segment->damaged_block_count = 0;
	int ret = segment_read_dynsym_table(segment, image_index, &table, state->checker->err);
	if (ret == 0 && segment->damaged_block_count)
		report_damaged_file(state, image->dynsym_length ? FILE_DYNSYM : FILE_SHARED,
				    image_index, "some names of %.300s", image->info.path);
	return ret;
}

static int check_images(struct segment_checker *state)
{
	struct segment *segment = state->segment;
	struct checker *checker = state->checker;
	int ret = segment_read_shared_file(segment, checker->err);
	for (uint32_t image = 0; ret == 0 && image < segment->images.count; image++) {
		ret = check_samples(state, image);
		if (ret == 0)
			ret = check_dynsym_table(state, image);
		if (ret == 0 && checker->checks_indexes)
			ret = check_symbol_index(checker, &segment->images.items[image].info);
	}
	if (ret < 0)
		return ret;
	if (state->shared_file_lost_count)
		report_damaged_file(state, FILE_SHARED, 0, "%" PRId64 " samples",
				    (int64_t)state->shared_file_lost_count);
	else if (segment->shared_file.damaged_block_count)
		report_damaged_file(state, FILE_SHARED, 0, "some names");
	return 0;
}

static int find_lost_wait_stacks(const struct wait_run *run, void *context)
{
	struct segment_checker *state = context;
	if (state->lost_nodes &&
	    (state->lost_nodes[run->info.stack] || state->lost_nodes[run->info.waker.stack]))
		state->has_lost_wait_stacks = true;
	return 0;
}

static int check_waits(struct segment_checker *state)
{
	struct segment *segment = state->segment;
	segment->damaged_block_count = 0;
	int ret = segment_read_wait_runs(segment, INT64_MIN, INT64_MAX, find_lost_wait_stacks,
					 state, state->checker->err);
	if (ret == 0 && segment->damaged_block_count)
		report_damaged_file(state, FILE_WAITS, 0, "some waits");
	return ret;
}

static int find_lost_memory_stacks(const struct sample_row *rows, size_t row_count, void *context)
{
	struct segment_checker *state = context;
	for (size_t i = 0; state->lost_nodes && i < row_count; i++)
		state->has_lost_memory_stacks |= state->lost_nodes[rows[i].caller_node];
	return 0;
}

static int ignore_usage(const struct memory_usage *, void *)
{
	return 0;
}

static int check_memory(struct segment_checker *state)
{
	struct segment *segment = state->segment;
	struct error *err = state->checker->err;
	segment->damaged_block_count = 0;
	const struct segment_memory_visitor visitor = { .visit_usage = ignore_usage };
	int ret = segment_read_memory(segment, &visitor, err);
	if (ret == 0)
		ret = segment_read_memory_rows(segment, INT64_MIN, INT64_MAX,
					       find_lost_memory_stacks, state, err);
	if (ret == 0 && segment->damaged_block_count)
		report_damaged_file(state, FILE_MEMORY, 0, "some memory samples or usage records");
	return ret;
}

static int check_totals(struct segment_checker *state)
{
	struct segment *segment = state->segment;
	if (!segment->totals.length)
		return 0;
	struct error *err = state->checker->err;
	int ret = segment_has_totals(segment, INT64_MIN, INT64_MAX, err);
	bool is_intact = ret > 0;
	memset(state->segment_values, 0, sizeof(state->segment_values));
	for (uint32_t image = 0; is_intact && ret >= 0 && image < segment->images.count; image++)
		ret = segment_read_totals(segment, image, sum_rows, state, err);
	if (ret < 0)
		return ret;
	if (run_count_samples(&segment->run, state->segment_values) != segment->info.sample_count)
		report_problem(state->checker,
			       "samples/%" PRId64 "/totals is damaged: no samples are lost with it",
			       segment->info.id);
	return 0;
}

/*
 * A manifest copy may lack the last commit if, after a crash or during a concurrent commit, the
 * catalog does not list that commit either.
 */
static void check_manifests(struct segment_checker *state)
{
	const struct segment *segment = state->segment;
	if (segment->commit_count < segment->catalog_commit_count) {
		struct segment_info lost = segment->catalog_info;
		lost.start_ms = segment->info.end_ms;
		char description[SEGMENT_DESCRIPTION_SIZE];
		report_problem(state->checker,
			       "both manifests of samples/%" PRId64 " are damaged: %" PRIu64
			       " samples %s are lost",
			       segment->info.id, lost.sample_count - segment->info.sample_count,
			       segment_format_description(&lost, description));
		return;
	}
	uint64_t required_count = segment->catalog_commit_count;
	const struct catalog_entry *entry =
		catalog_find_entry(&segment->store->catalog, segment->info.id);
	if (entry && entry->is_from_manifest)
		required_count--;
	for (size_t i = 0; i < MANIFEST_COPY_COUNT; i++)
		if (segment->intact_commit_counts[i] < required_count)
			report_problem(state->checker,
				       "samples/%" PRId64
				       "/%s is damaged: no samples are lost with "
				       "it, and 'sysprofd --repair' restores it",
				       segment->info.id, manifest_file_names[i]);
}

static int check_segment_files(struct checker *checker, int64_t id)
{
	cleanup(segment_checker_free) struct segment_checker state = { .checker = checker };
	int ret = segment_open(checker->store, id, &state.segment, checker->err);
	if (ret == -EBADMSG) {
		report_line(checker->err->message, checker);
		return 0;
	}
	if (ret < 0)
		return ret;
	struct segment *segment = state.segment;
	segment_format_description(&segment->info, state.description);
	check_manifests(&state);

	segment->damaged_block_count = 0;
	ret = segment_read_stacks(segment, checker->err);
	bool stacks_are_damaged = segment->damaged_block_count;
	state.lost_nodes = take_ptr(&segment->lost_nodes);
	if (ret == 0)
		ret = check_images(&state);
	if (ret == 0)
		ret = check_waits(&state);
	if (ret == 0)
		ret = check_memory(&state);
	if (ret < 0)
		return ret;
	if (stacks_are_damaged)
		report_damaged_file(
			&state, FILE_STACKS, 0, "the callers of %" PRIu64 " samples%s%s",
			run_count_samples(&segment->run, state.values_without_callers),
			state.has_lost_memory_stacks ? " and of some memory samples" : "",
			state.has_lost_wait_stacks ? " and the stacks of some waits" : "");
	uint64_t sample_count = run_count_samples(&segment->run, state.segment_values);
	ret = check_totals(&state);
	if (ret < 0)
		return ret;
	checker->totals.segment_count++;
	checker->totals.sample_count += sample_count;
	return 0;
}

int check_segment(struct store *store, int64_t id, check_report_fn *report, void *context,
		  struct error *err)
{
	cleanup(checker_free) struct checker checker = { store, report, context, .err = err };
	return check_segment_files(&checker, id);
}

static int check_format1_catalog(struct checker *checker)
{
	struct query integrity = query_start(checker->store->format1_database, checker->err,
					     "PRAGMA integrity_check(10)", "");
	while (query_next_row(&integrity)) {
		const char *check_result = query_read_text(&integrity);
		if (strcmp(check_result, "ok") != 0)
			report_problem(checker, CATALOG_NAME " is damaged: %s", check_result);
	}
	int ret = query_end(&integrity);
	if (ret < 0)
		return ret;
	cleanup(array_free) struct segment_list list = {};
	return store_list_segments(checker->store, nullptr, INT64_MIN, INT64_MAX, &list,
				   checker->err);
}

/* Load store->catalog, and report damage to the catalog, the settings and the directories. */
static int check_catalog(struct checker *checker)
{
	if (checker->store->format1_database)
		return check_format1_catalog(checker);
	cleanup(inventory_free) struct inventory inventory = {};
	int ret = inventory_load(checker->store, true, &inventory, checker->err);
	if (ret == 0)
		inventory_describe_damage(checker->store, &inventory, report_line, checker);
	return ret;
}

int check_store(struct store *store, check_report_fn *report, void *context,
		struct check_totals *totals, struct error *err)
{
	cleanup(checker_free) struct checker checker = { store, report, context,
							 .checks_indexes = true, .err = err };
	int ret = check_catalog(&checker);
	for (size_t i = 0; ret == 0 && i < store->catalog.entries.count; i++) {
		ret = check_segment_files(&checker, store->catalog.entries.items[i].info.id);
		/* Retention has removed the segment since it was listed. */
		if (ret == -ESTALE)
			ret = 0;
	}
	*totals = checker.totals;
	return ret;
}
