/* Tests of previews and of the segment cache, against a reader of the committed store. */
#include <fcntl.h>
#include <sys/stat.h>

#include "libutil/error.h"
#include "libutil/file.h"
#include "tests/unit/preview_fixture.h"
#include "tests/unit/scratch_dir.h"

#define ROWS_PER_SECOND 400

struct fixture {
	struct store *writing_store, *reading_store;
	struct segment_cache *cache;
	struct random_writer state;
	int64_t segment_id;
};

static void open_fixture(struct fixture *fixture)
{
	*fixture = (struct fixture){ .state = random_writer_create(START_SECOND) };
	assert_int_equal(store_open(directory, STORE_CREATE, &fixture->writing_store, nullptr), 0);
	assert_int_equal(store_open(directory, STORE_READ, &fixture->reading_store, nullptr), 0);
	fixture->cache = segment_cache_create(fixture->reading_store, STORE_CURRENT);
}

static void close_fixture(struct fixture *fixture)
{
	writer_destroy(fixture->state.writer);
	segment_cache_destroy(fixture->cache);
	store_close(fixture->reading_store);
	store_close(fixture->writing_store);
}

static void commit_pending_batch(struct fixture *fixture)
{
	assert_int_equal(writer_commit(fixture->state.writer, fixture->writing_store,
				       fixture->state.second * 1000, &fixture->segment_id, nullptr),
			 0);
}

static uint64_t sum_digests(struct store *store, const struct segment_list *list, bool is_damaged)
{
	struct digest digest = {};
	array_for_each(info, &list->entries) {
		assert_int_equal(segment_open(store, info->id, &digest.segment, nullptr), 0);
		assert_int_equal(digest.segment->info.end_ms, info->end_ms);
		assert_int_equal(compute_digest(&digest), 0);
		assert_int_equal(digest.segment->damaged_block_count != 0, is_damaged);
		segment_close(digest.segment);
	}
	return digest.sum;
}

static uint64_t get_stored_digest(bool is_damaged)
{
	cleanup(store_close_p) struct store *store = nullptr;
	cleanup(array_free) struct segment_list list = {};
	assert_int_equal(store_open(directory, STORE_READ, &store, nullptr), 0);
	assert_int_equal(store_list_segments(store, nullptr, INT64_MIN, INT64_MAX, &list, nullptr),
			 0);
	return sum_digests(store, &list, is_damaged);
}

static uint64_t get_cached_digest(struct fixture *fixture, struct preview *preview, bool is_damaged)
{
	cleanup(array_free) struct segment_list list = {};
	assert_int_equal(preview_decode(preview, nullptr), 0);
	assert_int_equal(segment_cache_update(fixture->cache, preview, nullptr), 0);
	assert_true(segment_cache_list_segments(fixture->cache, INT64_MIN, INT64_MAX, &list));
	return sum_digests(fixture->reading_store, &list, is_damaged);
}

static uint64_t get_previewed_digest(struct fixture *fixture)
{
	struct preview preview = {};
	assert_int_equal(preview_pending_batch(&fixture->state, &preview), 0);
	return get_cached_digest(fixture, &preview, false);
}

static void begin_next_segment(struct fixture *fixture)
{
	writer_destroy(fixture->state.writer);
	fixture->state = random_writer_create(fixture->state.second);
	fixture->segment_id = 0;
}

TEST(preview_equals_the_next_commit)
{
	cleanup(close_fixture) struct fixture fixture;
	open_fixture(&fixture);
	for (int commit_index = 1; commit_index <= 12; commit_index++) {
		uint64_t digest = 0;
		for (int i = 0; i < 3; i++) {
			add_random_second(&fixture.state, ROWS_PER_SECOND);
			uint64_t previous_digest = digest;
			digest = get_previewed_digest(&fixture);
			assert_int_not_equal(digest, previous_digest);
		}
		commit_pending_batch(&fixture);
		assert_int_equal(digest, get_stored_digest(false));
		/* More segments than the cache retains. */
		if (commit_index > 3 && commit_index % 2)
			begin_next_segment(&fixture);
	}
}

TEST(previews_do_not_change_later_batches)
{
	struct random_writer states[] = { random_writer_create(START_SECOND),
					  random_writer_create(START_SECOND) };
	struct buffer encoded[2] = {};
	for (int second = 1; second <= 12; second++) {
		for (size_t i = 0; i < 2; i++)
			add_random_second(&states[i], ROWS_PER_SECOND);
		batch_free(writer_copy_pending_batch(states[0].writer, states[0].second * 1000));
		for (size_t i = 0; second % 4 == 0 && i < 2; i++) {
			cleanup(batch_free_p) struct batch *batch =
				writer_finalize_batch(states[i].writer, states[i].second * 1000);
			assert_int_equal(preview_encode_batch(batch, &encoded[i]), 0);
		}
	}
	assert_int_equal(encoded[0].size, encoded[1].size);
	assert_memory_equal(encoded[0].data, encoded[1].data, encoded[0].size);
	for (size_t i = 0; i < 2; i++) {
		buffer_free(&encoded[i]);
		writer_destroy(states[i].writer);
	}
}

/* The committer can finish any number of the previewed batches before the reader uses them. */
TEST(batch_that_is_previewed_and_committed_counts_once)
{
	cleanup(close_fixture) struct fixture fixture;
	open_fixture(&fixture);
	struct batch *batches[4];
	cleanup(buffer_free) struct buffer encoded = {};
	for (size_t i = 0; i < ARRAY_SIZE(batches); i++) {
		if (i == 2)
			begin_next_segment(&fixture);
		add_random_second(&fixture.state, ROWS_PER_SECOND);
		batches[i] =
			writer_finalize_batch(fixture.state.writer, fixture.state.second * 1000);
		assert_int_equal(preview_encode_batch(batches[i], &encoded), 0);
	}
	uint64_t digests[ARRAY_SIZE(batches) + 1];
	int64_t segment_ids[2] = {};
	for (size_t i = 0; i < ARRAY_SIZE(digests); i++) {
		struct preview preview = {};
		buffer_add(&preview.contents, encoded.data, encoded.size);
		digests[i] = get_cached_digest(&fixture, &preview, false);
		if (i == ARRAY_SIZE(batches))
			break;
		assert_int_equal(store_commit_batch(fixture.writing_store, batches[i],
						    &segment_ids[i / 2], nullptr),
				 0);
		batch_free(batches[i]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(digests); i++)
		assert_int_equal(digests[i], get_stored_digest(false));
}

static int open_segment_file(const char *name)
{
	char path[128];
	snprintf(path, sizeof(path), "%s/samples/1/%s", directory, name);
	int fd = open(path, O_RDWR | O_CLOEXEC);
	assert_true(fd >= 0);
	return fd;
}

static void invert_first_byte(const char *name)
{
	autoclose int fd = open_segment_file(name);
	uint8_t byte;
	assert_int_equal(file_read_at(fd, &byte, 1, 0), 0);
	assert_int_equal(file_write_at(fd, &(uint8_t){ ~byte }, 1, 0), 0);
}

TEST(update_does_not_read_old_bytes_again)
{
	static const char *const names[] = { "stacks", "common", "waits", "memory" };
	cleanup(close_fixture) struct fixture fixture;
	open_fixture(&fixture);
	add_random_second(&fixture.state, ROWS_PER_SECOND);
	commit_pending_batch(&fixture);
	get_previewed_digest(&fixture);

	add_random_second(&fixture.state, ROWS_PER_SECOND);
	commit_pending_batch(&fixture);
	uint64_t expected_digest = get_stored_digest(false);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		invert_first_byte(names[i]);
	assert_int_equal(get_previewed_digest(&fixture), expected_digest);
}

TEST(damaged_stacks_are_read_as_without_the_cache)
{
	cleanup(close_fixture) struct fixture fixture;
	open_fixture(&fixture);
	for (int i = 0; i < 2; i++) {
		add_random_second(&fixture.state, ROWS_PER_SECOND);
		commit_pending_batch(&fixture);
	}
	invert_first_byte("stacks");
	assert_int_equal(get_cached_digest(&fixture, &(struct preview){}, true),
			 get_stored_digest(true));
}

TEST(deleted_segment_leaves_the_cache)
{
	cleanup(close_fixture) struct fixture fixture;
	open_fixture(&fixture);
	add_random_second(&fixture.state, ROWS_PER_SECOND);
	commit_pending_batch(&fixture);
	assert_int_not_equal(get_previewed_digest(&fixture), 0);
	assert_int_equal(store_delete_session(fixture.writing_store, STORE_CURRENT, nullptr), 0);
	assert_int_equal(get_previewed_digest(&fixture), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		IN_DIRECTORY(preview_equals_the_next_commit),
		cmocka_unit_test(previews_do_not_change_later_batches),
		IN_DIRECTORY(batch_that_is_previewed_and_committed_counts_once),
		IN_DIRECTORY(update_does_not_read_old_bytes_again),
		IN_DIRECTORY(damaged_stacks_are_read_as_without_the_cache),
		IN_DIRECTORY(deleted_segment_leaves_the_cache),
	};
	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
