/* Tests that the store's reader returns the data that was written, also with corrupt files. */
#include <fcntl.h>
#include <stdio.h>

#include "libdb/format/block.h"
#include "libdb/maintenance/check.h"
#include "libdb/maintenance/totals.h"
#include "libdb/segment.h"
#include "libdb/writer.h"
#include "libutil/error.h"
#include "libutil/file.h"
#include "tests/unit/scratch_dir.h"

#define START_SECONDS 1800000000LL
#define BATCH_COUNT 3
#define ROW_COUNT 3000
#define DEPTH_MAX 40

static const struct run_info run = { .host = "host",
				     .cpu_count = 4,
				     .event_count = 2,
				     .events = { { .name = "a" }, { .name = "b" } } };

static struct error err;

/* A digest and counts of a set of rows, independent of their order and grouping. */
struct row_summary {
	struct segment *segment;
	uint64_t digest, sample_count, truncated_count;
};

static void count_row(struct row_summary *summary, const struct sample_row *row,
		      uint64_t stack_digest)
{
	uint64_t digest = map_mix_hash(map_mix_hash(row->second, row->leaf_frame), stack_digest);
	digest = map_mix_hash(digest, row->task << 16 | row->cpu << 8 | row->event << 1 |
					      row->is_truncated);
	digest = map_mix_hash(digest, row->age_seconds);
	summary->digest += digest * row->value + ~digest * row->sample_count * 3;
	summary->sample_count += row->value;
	summary->truncated_count += row->is_truncated * row->value;
}

static void add_random_row(struct writer *writer, unsigned short seed[3], int64_t second,
			   struct row_summary *summary)
{
	uint64_t frames[DEPTH_MAX], digest = 0;
	size_t depth = nrand48(seed) % DEPTH_MAX;
	long node = 0;
	for (size_t i = 0; i < depth; i++) {
		frames[i] = frame_create(1 + i % 2,
					 nrand48(seed) % 20 ? i : (size_t)nrand48(seed) % 999) |
			    (i % 7 ? 0 : FRAME_INTERRUPTED);
		node = writer_intern_node(writer, node, frames[i]);
		assert_true(node > 0);
	}
	while (depth--)
		digest = map_mix_hash(digest, frames[depth]);
	struct sample_row row = {
		.second = second,
		.leaf_frame = frame_create(1 + nrand48(seed) % 2,
					   FRAME_OFFSET_MASK - nrand48(seed) % 300) |
			      (nrand48(seed) % 2 ? FRAME_INTERPRETER_INTERNAL : 0),
		.sample_count = nrand48(seed) % 3,
		.value = 1 + nrand48(seed) % 3,
		.caller_node = node,
		.task = nrand48(seed) % 2,
		.cpu = nrand48(seed) % 4,
		.event = nrand48(seed) % 2,
		.is_truncated = nrand48(seed) % 50 == 0,
	};
	if (nrand48(seed) % 100 == 0)
		row.age_seconds = nrand48(seed);
	assert_int_equal(writer_add_row(writer, &row), 0);
	count_row(summary, &row, digest);
}

static struct row_summary write_segment(const char *session)
{
	cleanup(store_close_p) struct store *store = NULL;
	assert_int_equal(store_open(directory, STORE_CREATE, &store, &err), 0);
	cleanup(writer_destroy_p) struct writer *writer =
		writer_create(session, &run, START_SECONDS * 1000, 1);
	assert_int_equal(
		writer_intern_image(writer, &(struct image_info){ IMAGE_ELF, "/a", "k", "1" }), 1);
	assert_int_equal(
		writer_intern_image(writer, &(struct image_info){ IMAGE_DYNSYM, "[jit]", "", "" }),
		2);
	for (uint32_t i = 0; i < 2; i++)
		assert_int_equal(
			writer_intern_task(writer, &(struct task_info){ .tgid = 9,
									.tid = 8 + i,
									.executable_image = 1,
									.uid = UINT32_MAX,
									.comm = "c",
									.thread_name = "\xff",
									.cgroup = "/" }),
			i);

	struct row_summary summary = {};
	unsigned short seed[3] = { 7 };
	int64_t id = 0;
	for (int batch = 0; batch < BATCH_COUNT; batch++) {
		for (int i = 0; i < ROW_COUNT; i++)
			add_random_row(writer, seed,
				       START_SECONDS + 10 * batch + i * 10 / ROW_COUNT, &summary);
		struct dynsym_line lines[] = { { 0, 9, "f.js" }, { 2, 3, "g.js" } };
		struct dynsym_entry entry = { "jitted",
					      "f.js",
					      batch,
					      DYNSYM_MACHINE_CODE,
					      3,
					      0x1000,
					      (const uint8_t *)"abc",
					      2,
					      lines };
		assert_int_equal(
			dynsym_get_entry_index(writer_intern_dynsym_entry(writer, 2, &entry)),
			batch);
		assert_int_equal(
			dynsym_get_entry_index(writer_intern_dynsym_entry(writer, 2, &entry)),
			batch);
		assert_int_equal(writer_add_loss(writer, START_SECONDS, LOSS_THROTTLED, 5), 0);
		assert_int_equal(writer_add_diagnostic(writer, "a diagnostic"), 0);
		assert_int_equal(writer_commit(writer, store,
					       (START_SECONDS + 10 * batch + 10) * 1000, &id, &err),
				 0);
	}
	return summary;
}

static int summarize_rows(const struct sample_row *rows, size_t row_count, void *context)
{
	struct row_summary *summary = context;
	for (const struct sample_row *row = rows; row < rows + row_count; row++) {
		uint64_t digest = 0;
		for (uint32_t node = row->caller_node; node;
		     node = summary->segment->nodes[node].parent)
			digest = map_mix_hash(digest, summary->segment->nodes[node].frame);
		count_row(summary, row, digest);
	}
	return 0;
}

static struct row_summary read_rows(struct segment *segment, int64_t since, int64_t until)
{
	struct row_summary summary = { .segment = segment };
	assert_int_equal(segment_read_stacks(segment, &err), 0);
	for (uint32_t image = 0; image < segment->images.count; image++)
		assert_int_equal(segment_read_samples(segment, image, since, until, summarize_rows,
						      &summary, &err),
				 0);
	return summary;
}

#define OPEN_SEGMENT(segment)                                                                      \
	cleanup(store_close_p) struct store *store = NULL;                                         \
	assert_int_equal(store_open(directory, STORE_READ, &store, &err), 0);                      \
	cleanup(segment_close_p) struct segment *segment = NULL;                                   \
	assert_int_equal(segment_open(store, 1, &segment, &err), 0)

static void overwrite_file(const char *name, off_t offset, const char *bytes)
{
	char path[128];
	snprintf(path, sizeof(path), "%s/samples/1/%s", directory, name);
	autoclose int fd = open(path, O_WRONLY);
	offset = offset < 0 ? lseek(fd, 0, SEEK_END) : offset;
	assert_int_equal(file_write_at(fd, bytes, strlen(bytes), offset), 0);
}

TEST(test_segment_round_trip_preserves_data)
{
	struct row_summary written = write_segment("s");
	/* Simulate a crash between the append and the commit. */
	overwrite_file("1.samples", -1, "uncommitted");
	OPEN_SEGMENT(segment);
	struct row_summary read = read_rows(segment, INT64_MIN, INT64_MAX);
	assert_int_equal(read.digest, written.digest);
	assert_int_equal(segment->info.sample_count, written.sample_count);
	assert_int_equal(segment->damaged_block_count, 0);
	assert_int_equal(read_rows(segment, 0, START_SECONDS + 13).digest +
				 read_rows(segment, START_SECONDS + 13, INT64_MAX).digest,
			 written.digest);

	assert_int_equal(segment->tasks.items[0].tid, 8);
	assert_int_equal(segment->tasks.items[1].uid, UINT32_MAX);
	assert_string_equal(segment->tasks.items[1].thread_name, "\xff");
	assert_int_equal(segment->losses.count, BATCH_COUNT);
	assert_int_equal(segment->losses.items[0].count, 5);
	assert_int_equal(segment->diagnostics.count, 1);

	cleanup(dynsym_table_free) struct dynsym_table dynsym = {};
	assert_int_equal(segment_read_dynsym_table(segment, 2, &dynsym, &err), 0);
	assert_int_equal(dynsym.entries.count, BATCH_COUNT);
	assert_memory_equal(dynsym.entries.items[2].code, "abc", 3);
	assert_int_equal(dynsym.entries.items[2].lines[1].line, 3);
	assert_string_equal(dynsym.entries.items[2].lines[1].file, "g.js");
}

TEST(test_corrupt_sample_block_does_not_affect_other_blocks)
{
	write_segment("s");
	OPEN_SEGMENT(segment);
	struct row_summary later = read_rows(segment, START_SECONDS + 10, INT64_MAX);
	overwrite_file("1.samples", 3, "\xff\xff\xff");
	overwrite_file("2.samples", 40, "damage");
	assert_int_equal(read_rows(segment, INT64_MIN, INT64_MAX).digest, later.digest);
	assert_int_equal(segment->damaged_block_count, 2);
}

TEST(test_corrupt_stacks_and_names_preserve_samples)
{
	struct row_summary written = write_segment("s");
	overwrite_file("stacks", 40, "damage");
	overwrite_file("common", 20, "damage");
	OPEN_SEGMENT(segment);
	struct row_summary read = read_rows(segment, INT64_MIN, INT64_MAX);
	assert_int_equal(read.sample_count, written.sample_count);
	assert_true(read.truncated_count > written.truncated_count);

	cleanup(dynsym_table_free) struct dynsym_table dynsym = {};
	assert_int_equal(segment_read_dynsym_table(segment, 2, &dynsym, &err), 0);
	assert_string_equal(dynsym.entries.items[0].name, "");
	assert_int_equal(dynsym.entries.items[2].first_line, 2);
	assert_int_equal(segment->damaged_block_count, 2);
}

/*
 * Write a segment in which four threads of one program and one thread of another run the same few
 * stacks on all CPUs.
 */
static void write_repetitive_segment(void)
{
	cleanup(store_close_p) struct store *store = NULL;
	assert_int_equal(store_open(directory, STORE_CREATE, &store, &err), 0);
	cleanup(writer_destroy_p) struct writer *writer =
		writer_create("s", &run, START_SECONDS * 1000, 1);
	writer_intern_image(writer, &(struct image_info){ IMAGE_ELF, "/a", "k", "1" });
	unsigned short seed[3] = { 7 };
	for (uint32_t i = 0; i < ROW_COUNT; i++) {
		struct task_info task = { .tgid = i % 5,
					  .tid = i % 5,
					  .executable_image = 1,
					  .uid = 0,
					  .comm = i % 5 == 4 ? "b" : "a",
					  .thread_name = "t",
					  .cgroup = "/" };
		struct sample_row row = {
			/* A sample's timestamp may precede the start of its segment. */
			.second = START_SECONDS - 1 + i / 30,
			.leaf_frame = frame_create(nrand48(seed) % 2, nrand48(seed) % 3),
			.sample_count = nrand48(seed) % 3,
			.value = 1 + nrand48(seed) % 3,
			.caller_node =
				writer_intern_node(writer, 0, frame_create(1, nrand48(seed) % 3)),
			.task = writer_intern_task(writer, &task),
			.cpu = nrand48(seed) % 4,
			.event = nrand48(seed) % 2,
			.is_truncated = nrand48(seed) % 2,
		};
		assert_int_equal(writer_add_row(writer, &row), 0);
	}
	assert_int_equal(
		writer_commit(writer, store, (START_SECONDS + 99) * 1000, &(int64_t){}, &err), 0);
	assert_int_equal(totals_write(store, 1, &err), 0);
}

static int summarize_rows_as_totals(const struct sample_row *rows, size_t row_count, void *summary)
{
	for (size_t i = 0; i < row_count; i++) {
		struct sample_row row = rows[i];
		row.second = START_SECONDS - 1;
		row.cpu = 0;
		row.task = row.task == 4 ? 4 : 0;
		summarize_rows(&row, 1, summary);
	}
	return 0;
}

TEST(test_totals_aggregate_time_cpus_and_threads)
{
	write_repetitive_segment();
	OPEN_SEGMENT(segment);
	assert_int_equal(segment_has_totals(segment, START_SECONDS, START_SECONDS + 99, &err), 0);
	assert_int_equal(segment_has_totals(segment, START_SECONDS - 1, START_SECONDS + 98, &err),
			 0);
	assert_int_equal(segment_has_totals(segment, START_SECONDS - 1, START_SECONDS + 99, &err),
			 1);
	assert_int_equal(segment_read_stacks(segment, &err), 0);
	struct row_summary expected = { .segment = segment }, read = expected;
	for (uint32_t image = 0; image < segment->images.count; image++) {
		segment_read_samples(segment, image, 0, INT64_MAX, summarize_rows_as_totals,
				     &expected, &err);
		segment_read_totals(segment, image, summarize_rows, &read, &err);
	}
	assert_int_equal(read.digest, expected.digest);
	assert_int_equal(read.sample_count, segment->info.sample_count);
}

static void assert_totals_problem(const char *text, void *)
{
	assert_non_null(strstr(text, "samples/1/totals is damaged"));
}

TEST(test_corrupt_totals_are_ignored)
{
	write_repetitive_segment();
	overwrite_file("totals", 20, "damage");
	OPEN_SEGMENT(segment);
	assert_int_equal(segment_has_totals(segment, 0, INT64_MAX, &err), 0);
	assert_int_equal(segment->damaged_block_count, 0);
	struct check_totals checked;
	assert_int_equal(check_store(store, assert_totals_problem, nullptr, &checked, &err), 0);
	assert_int_equal(checked.problem_count, 1);
}

TEST(test_swapped_files_are_detected_as_corrupt)
{
	write_segment("s");
	OPEN_SEGMENT(segment);
	int dir_fd = store_get_directory_fd(store);
	assert_int_equal(renameat2(dir_fd, "samples/1/1.samples", dir_fd, "samples/1/2.samples",
				   RENAME_EXCHANGE),
			 0);
	assert_int_equal(read_rows(segment, INT64_MIN, INT64_MAX).sample_count, 0);
	assert_true(segment->damaged_block_count > 0);
}

TEST(test_rotation_separates_sessions_with_equal_start_time)
{
	cleanup(store_close_p) struct store *store = NULL;
	assert_int_equal(store_open(directory, STORE_CREATE, &store, &err), 0);
	for (int i = 0; i < 4; i++) {
		assert_int_equal(store_rotate_sessions(store, &err), 0);
		write_segment(STORE_CURRENT);
	}
	cleanup(array_free) struct session_list sessions = {};
	assert_int_equal(store_list_sessions(store, &sessions, &err), 0);
	assert_int_equal(sessions.entries.count, 4);
	array_for_each(session, &sessions.entries) {
		assert_true(store_session_is_automatic(session->name));
		assert_int_equal(store_validate_session_name(session->name, &err), 0);
		assert_int_equal(store_delete_session(store, session->name, &err), 0);
	}
	assert_int_equal(file_get_tree_size(store_get_directory_fd(store), "samples"), 0);
	assert_int_equal(store_validate_session_name("../x", &err), -EINVAL);
	assert_int_equal(store_validate_session_name("a;b", &err), -EINVAL);
}

TEST(test_newer_format_is_rejected)
{
	write_segment("s");
	char path[128];
	snprintf(path, sizeof(path), "%s/settings", directory);
	cleanup(buffer_free) struct buffer settings = {};
	const struct block block = { .kind = FILE_SETTINGS, .first = STORE_FORMAT + 1 };
	assert_int_equal(block_serialize(&block, &settings), 0);
	assert_int_equal(file_replace(AT_FDCWD, path, settings.data, settings.size), 0);

	cleanup(buffer_free) struct buffer before = {}, after = {};
	struct store *store;
	assert_int_equal(file_read_path(AT_FDCWD, path, &before, SIZE_MAX), 0);
	assert_int_equal(store_open(directory, STORE_CREATE, &store, &err), -EPROTONOSUPPORT);
	assert_int_equal(file_read_path(AT_FDCWD, path, &after, SIZE_MAX), 0);
	assert_memory_equal(before.data, after.data, before.size);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		IN_DIRECTORY(test_segment_round_trip_preserves_data),
		IN_DIRECTORY(test_corrupt_sample_block_does_not_affect_other_blocks),
		IN_DIRECTORY(test_corrupt_stacks_and_names_preserve_samples),
		IN_DIRECTORY(test_totals_aggregate_time_cpus_and_threads),
		IN_DIRECTORY(test_corrupt_totals_are_ignored),
		IN_DIRECTORY(test_swapped_files_are_detected_as_corrupt),
		IN_DIRECTORY(test_rotation_separates_sessions_with_equal_start_time),
		IN_DIRECTORY(test_newer_format_is_rejected),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
