/* Helpers for the tests that write a store in a scratch directory, and damage it. */
#ifndef STORE_FIXTURE_H
#define STORE_FIXTURE_H
#include <fcntl.h>

#include "libdb/maintenance/check.h"
#include "libdb/segment.h"
#include "libdb/writer.h"
#include "libutil/error.h"
#include "libutil/file.h"
#include "tests/unit/scratch_dir.h"

#define START_SECOND INT64_C(1800000000)
#define COMMIT_SECONDS 9

static struct error err;

static inline struct store *create_store(void)
{
	struct store *store = nullptr;
	assert_int_equal(store_open(directory, STORE_CREATE, &store, &err), 0);
	return store;
}

static inline uint32_t intern_stack(struct writer *writer, uint64_t offset)
{
	long node = writer_intern_node(writer, 0, frame_create(0, offset));
	assert_true(node > 0);
	return node;
}

static inline void commit_at(struct writer *writer, struct store *store, int64_t seconds,
			     int64_t *id)
{
	assert_int_equal(writer_commit(writer, store, (START_SECOND + seconds) * 1000, id, &err),
			 0);
}

static inline void append_problem(const char *text, void *problems)
{
	buffer_printf(problems, "%s\n", text);
}

static inline void assert_only_problem(struct store *store, const char *expected_text)
{
	cleanup(buffer_free) struct buffer problems = {};
	struct check_totals totals;
	assert_int_equal(check_store(store, append_problem, &problems, &totals, &err), 0);
	assert_int_equal(totals.problem_count, 1);
	if (!strstr(buffer_get_text(&problems), expected_text))
		fail_msg("'%s' is not in: %s", expected_text, buffer_get_text(&problems));
}

static inline int open_store_file(struct store *store, const char *path)
{
	int fd = openat(store_get_directory_fd(store), path, O_WRONLY);
	assert_true(fd >= 0);
	return fd;
}

#endif
