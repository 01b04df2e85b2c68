/* Builds differential profiles in memory. */
#ifndef PROFILE_FIXTURE_H
#define PROFILE_FIXTURE_H
#include "libpp/model/profile.h"
#include "libutil/error.h"
#include "tests/unit/test.h"

/* Create a differential profile with one class and task, whose sources last @seconds each. */
static inline struct profile *create_profile(enum profile_measure measure,
					     const double seconds[static 2])
{
	struct profile *profile = profile_create(2);
	assert_non_null(profile);
	profile->measure = measure;
	const struct image_info info = { .kind = IMAGE_DYNSYM, .path = "[python]" };
	const struct profile_task task = { .application = profile_add_image(profile, &info) };
	assert_non_null(profile_add_task(profile, &task));
	const struct event_info clock = { .name = "cpu-clock",
					  .period = 1'000'000,
					  .period_ns = 1'000'000,
					  .unit = UNIT_CPU_NANOSECONDS };
	const struct profile_class class = { .event =
						     measure_has_waits(measure)
							     ? profile_add_measure_event(profile)
							     : profile_add_event(profile, &clock) };
	struct error err = {};
	assert_int_equal(profile_add_class(profile, &class, &err), 0);
	for (uint32_t diff_index = 0; diff_index < 2; diff_index++)
		assert_int_equal(profile_add_span(&profile->sources[diff_index], 0,
						  seconds[diff_index] * 1000),
				 0);
	return profile;
}

/* Add a frame of @function at @line below the node @parent, and return its node. */
static inline uint32_t add_frame(struct profile *profile, uint32_t parent,
				 const struct profile_function *function, uint32_t line)
{
	struct profile_location location = { .function = profile_add_function(profile, function),
					     .image = function->image,
					     .file = line ? function->file : "",
					     .line = line };
	long node = tree_find_or_add_child(&profile->stacks, parent,
					   profile_add_location(profile, &location)->id);
	assert_true(node > 0);
	return node;
}

/* Add @sample_count samples of @weight counts each to @node. */
static inline void add_samples(struct profile *profile, uint32_t diff_index, uint32_t node,
			       uint32_t sample_count, uint64_t weight)
{
	const struct profile_sample sample = { .count = sample_count * weight,
					       .sample_count = sample_count,
					       .node = node,
					       .diff_index = diff_index };
	if (sample_count)
		assert_int_equal(
			profile_add_sample(profile, &sample, (double)sample.count * weight), 0);
}

static inline void finish_profile(struct profile *profile)
{
	struct error err = {};
	assert_int_equal(profile_finish(profile, &err), 0);
}

#endif
