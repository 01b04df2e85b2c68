/* Tests of loads through a query context, on a store that is being extended. */
#include "libpp/query/query_context.h"

#include "libpp/query/load.h"
#include "tests/unit/preview_fixture.h"
#include "tests/unit/scratch_dir.h"

/* Three quarters of the rows of add_random_second() are CPU samples. */
#define ROWS_PER_SECOND 8
#define SAMPLES_PER_SECOND 6

struct fixture {
	struct store *store;
	struct random_writer state;
	int64_t segment_id;
	struct query_context *context;
};

static void open_store(struct fixture *fixture)
{
	fixture->state = random_writer_create(START_SECOND);
	fixture->segment_id = 0;
	assert_int_equal(store_open(directory, STORE_CREATE, &fixture->store, nullptr), 0);
}

static void close_store(struct fixture *fixture)
{
	writer_destroy(fixture->state.writer);
	store_close(fixture->store);
}

static void close_fixture(struct fixture *fixture)
{
	close_store(fixture);
	query_context_destroy(fixture->context);
}

static void commit_second(struct fixture *fixture)
{
	add_random_second(&fixture->state, ROWS_PER_SECOND);
	assert_int_equal(writer_commit(fixture->state.writer, fixture->store,
				       fixture->state.second * 1000, &fixture->segment_id, nullptr),
			 0);
}

/* Return the number of CPU samples that a load sees, or -errno. */
static int64_t count_loaded_samples(const struct fixture *fixture)
{
	const struct specs specs = { { { .since = INT64_MIN, .until = INT64_MAX, .text = "" } },
				     1 };
	const struct load_options options = { directory, .query_context = fixture->context };
	cleanup(profile_destroy_p) struct profile *profile = nullptr;
	int ret = load_profile(&specs, &options, &profile, &(struct error){});
	return ret != 0 ? ret : (int64_t)profile->sources[0].total;
}

TEST(load_sees_new_commits_after_an_extension)
{
	cleanup(close_fixture) struct fixture fixture = { .context = query_context_create() };
	open_store(&fixture);
	commit_second(&fixture);
	assert_int_equal(count_loaded_samples(&fixture), SAMPLES_PER_SECOND);
	commit_second(&fixture);
	assert_int_equal(count_loaded_samples(&fixture), SAMPLES_PER_SECOND);
	query_context_extend(fixture.context);
	assert_int_equal(count_loaded_samples(&fixture), 2 * SAMPLES_PER_SECOND);
}

TEST(cancelled_context_can_be_used_again)
{
	cleanup(close_fixture) struct fixture fixture = { .context = query_context_create() };
	open_store(&fixture);
	commit_second(&fixture);
	query_context_set_cancelled(fixture.context, true);
	assert_int_equal(count_loaded_samples(&fixture), -ECANCELED);
	query_context_set_cancelled(fixture.context, false);
	assert_int_equal(count_loaded_samples(&fixture), SAMPLES_PER_SECOND);
}

TEST(recreated_store_is_opened_again)
{
	cleanup(close_fixture) struct fixture fixture = { .context = query_context_create() };
	open_store(&fixture);
	commit_second(&fixture);
	commit_second(&fixture);
	assert_int_equal(count_loaded_samples(&fixture), 2 * SAMPLES_PER_SECOND);
	close_store(&fixture);
	assert_int_equal(remove_directory(nullptr), 0);
	open_store(&fixture);
	commit_second(&fixture);
	query_context_extend(fixture.context);
	assert_int_equal(count_loaded_samples(&fixture), SAMPLES_PER_SECOND);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		IN_DIRECTORY(load_sees_new_commits_after_an_extension),
		IN_DIRECTORY(cancelled_context_can_be_used_again),
		IN_DIRECTORY(recreated_store_is_opened_again),
	};
	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
