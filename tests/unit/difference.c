/* Tests the units of a difference, and its noise test on simulated recordings. */
#include "libpp/model/difference.h"

#include <math.h>
#include <stdio.h>

#include "tests/unit/profile_fixture.h"

#define TRIAL_COUNT 200
#define ROWS_MAX 500

/* The samples of one function in both sources. */
struct row {
	uint32_t sample_counts[2];
	uint64_t weights[2];
};

static void add_rows(struct profile *profile, const struct row *rows, size_t row_count)
{
	const struct image_info info = { .kind = IMAGE_ELF, .path = "/srv/app" };
	struct profile_function function = { .image = profile_add_image(profile, &info),
					     .has_symbol = true };
	for (size_t i = 0; i < row_count; i++) {
		char name[32];
		snprintf(name, sizeof(name), "function_%zu", i);
		function.name = name;
		uint32_t node = add_frame(profile, 0, &function, 0);
		for (uint32_t diff_index = 0; diff_index < 2; diff_index++)
			add_samples(profile, diff_index, node, rows[i].sample_counts[diff_index],
				    rows[i].weights[diff_index]);
	}
	finish_profile(profile);
}

static struct profile_difference compare_row(const struct profile *profile, const struct row *row)
{
	const struct profile_class *class = profile->classes.items[0];
	const uint64_t counts[] = { row->sample_counts[0] * row->weights[0],
				    row->sample_counts[1] * row->weights[1], row->sample_counts[0],
				    row->sample_counts[1] };
	const uint64_t totals[] = { class->total[0], class->total[1], class->sample_counts[0],
				    class->sample_counts[1] };
	return profile_compute_difference(profile, 0, counts, totals);
}

static double draw_normal(void)
{
	double radius = sqrt(-2 * log(1 - drand48()));
	return radius * cos(2 * M_PI * drand48());
}

static uint32_t draw_poisson(double mean)
{
	if (mean > 200)
		return lround(mean + sqrt(mean) * draw_normal());
	uint32_t count = 0;
	double limit = exp(-mean), product = drand48();
	while (product > limit) {
		product *= drand48();
		count++;
	}
	return count;
}

/* A program that uses one CPU, and whose function of rank N has a cost proportional to 1 / N. */
struct simulation {
	size_t row_count;
	double seconds[2];
	uint64_t periods_ms[2];
	double speed_deviation; /* The standard deviation of the machine's speed in one run. */
	double first_growth, common_growth; /* Of the first function, and of all functions. */
};

/* The numbers of trials with a significant change. */
struct outcome {
	int first_row_count, other_row_count;
};

static struct outcome run_trials(const struct simulation *simulation)
{
	srand48(1);
	double harmonic_sum = 0;
	for (size_t i = 0; i < simulation->row_count; i++)
		harmonic_sum += 1.0 / (i + 1);

	struct outcome outcome = {};
	for (int trial = 0; trial < TRIAL_COUNT; trial++) {
		struct row rows[ROWS_MAX];
		for (uint32_t side = 0; side < 2; side++) {
			double total = simulation->seconds[side] * 1000 /
				       simulation->periods_ms[side] *
				       exp(simulation->speed_deviation * draw_normal()) *
				       (1 + side * simulation->common_growth);
			for (size_t i = 0; i < simulation->row_count; i++) {
				double mean =
					total / (i + 1) / harmonic_sum * exp(0.01 * draw_normal());
				if (i == 0)
					mean *= 1 + side * simulation->first_growth;
				rows[i].sample_counts[side] = draw_poisson(mean);
				rows[i].weights[side] = simulation->periods_ms[side];
			}
		}
		cleanup(profile_destroy_p) struct profile *profile =
			create_profile(MEASURE_CPU, simulation->seconds);
		add_rows(profile, rows, simulation->row_count);
		bool has_other_row = false;
		for (size_t i = 1; i < simulation->row_count; i++)
			has_other_row |= !compare_row(profile, &rows[i]).is_noise;
		outcome.first_row_count += !compare_row(profile, &rows[0]).is_noise;
		outcome.other_row_count += has_other_row;
	}
	return outcome;
}

TEST(unchanged_code_has_no_significant_row)
{
	static const struct simulation simulations[] = {
		{ 1, { 60, 60 }, { 1, 1 }, .speed_deviation = 0.02 },
		{ 1, { 1, 1 }, { 1, 1 }, .speed_deviation = 0.06 },
		{ 5, { 1, 1 }, { 1, 1 }, .speed_deviation = 0.06 },
		{ 20, { 3600, 3600 }, { 10, 10 }, .speed_deviation = 0.08 },
		{ 20, { 30, 30 }, { 1, 1 }, .speed_deviation = 0.08 },
		{ ROWS_MAX, { 30, 30 }, { 1, 1 }, .speed_deviation = 0.05 },
		{ ROWS_MAX, { 600, 5 }, { 10, 10 }, .speed_deviation = 0.02 },
		{ ROWS_MAX, { 20, 20 }, { 1, 50 }, .speed_deviation = 0.02 },
	};
	for (size_t i = 0; i < ARRAY_SIZE(simulations); i++) {
		struct outcome outcome = run_trials(&simulations[i]);
		assert_in_range(outcome.first_row_count + outcome.other_row_count, 0,
				TRIAL_COUNT / 40);
	}
}

TEST(regression_of_hot_function_is_only_significant_row)
{
	static const struct simulation simulations[] = {
		{ 1, { 60, 60 }, { 1, 1 }, .first_growth = 0.15 },
		{ 20, { 60, 60 }, { 1, 1 }, .first_growth = 0.15 },
		{ 20, { 3600, 600 }, { 10, 10 }, .first_growth = 0.15 },
	};
	for (size_t i = 0; i < ARRAY_SIZE(simulations); i++) {
		struct outcome outcome = run_trials(&simulations[i]);
		assert_in_range(outcome.first_row_count, TRIAL_COUNT * 0.85, TRIAL_COUNT);
		assert_in_range(outcome.other_row_count, 0, TRIAL_COUNT / 40);
	}
}

TEST(twice_the_work_is_significant)
{
	static const struct simulation simulations[] = {
		{ 1, { 0.3, 0.3 }, { 1, 1 }, .speed_deviation = 0.03, .common_growth = 1 },
		{ 20, { 5, 5 }, { 1, 1 }, .speed_deviation = 0.03, .common_growth = 1 },
	};
	for (size_t i = 0; i < ARRAY_SIZE(simulations); i++)
		assert_int_equal(run_trials(&simulations[i]).first_row_count, TRIAL_COUNT);
}

TEST(unit_depends_on_sources)
{
	static const struct row rows[] = { { { 1000, 2000 }, { 1, 1 } },
					   { { 0, 2000 }, { 1, 1 } } };
	cleanup(profile_destroy_p) struct profile *profile =
		create_profile(MEASURE_CPU, (double[]){ 10, 20 });
	add_rows(profile, rows, ARRAY_SIZE(rows));
	struct profile_difference change = compare_row(profile, &rows[0]);
	assert_float_equal(change.before, 0.1, 1e-6);
	assert_float_equal(change.after, 0.1, 1e-6);
	assert_true(change.is_noise);
	change = compare_row(profile, &rows[1]);
	assert_true(isinf(change.percent) && !change.is_noise);

	profile->sources[0].scope = profile->sources[1].scope = SCOPE_COMMAND;
	change = compare_row(profile, &rows[0]);
	assert_float_equal(change.after, 2, 1e-6);
	assert_float_equal(change.percent, 100, 1e-6);
	assert_false(change.is_noise);

	profile->sources[1].command_run_count = 2;
	change = compare_row(profile, &rows[0]);
	assert_float_equal(change.after, 1, 1e-6);
	assert_true(change.is_noise);

	profile->sources[0].has_partial_runs = true;
	assert_int_equal(profile_get_difference_unit(profile, 0), DIFFERENCE_RATE);

	profile->compares_shares = true;
	change = compare_row(profile, &rows[0]);
	assert_float_equal(change.before, 100, 1e-6);
	assert_float_equal(change.after, 50, 1e-6);
	assert_false(change.is_noise);
}

TEST(adjacent_segments_are_one_run)
{
	cleanup(profile_destroy_p) struct profile *profile =
		create_profile(MEASURE_CPU, (double[]){ 10, 10 });
	assert_int_equal(profile_add_span(&profile->sources[0], 10'000, 20'000), 0);
	assert_int_equal(profile_add_span(&profile->sources[1], 10'050, 20'000), 0);
	add_rows(profile, &(struct row){ { 1, 1 }, { 1, 1 } }, 1);
	assert_int_equal(profile->sources[0].command_run_count, 1);
	assert_int_equal(profile->sources[1].command_run_count, 2);
}

TEST(long_wait_is_measured_duration)
{
	static const struct row rows[] = {
		{ { 0, 1 }, { 0, 2'000'000 } },		/* A new deadlock. */
		{ { 1, 1 }, { 1'000'000, 5'000'000 } }, /* A longer timeout. */
		{ { 1, 1 }, { 3'000'000, 3'100'000 } }, { { 0, 1 }, { 0, 80'000 } },
		{ { 500, 520 }, { 10'000, 10'000 } },
	};
	cleanup(profile_destroy_p) struct profile *profile =
		create_profile(MEASURE_OFF_CPU, (double[]){ 10, 10 });
	add_rows(profile, rows, ARRAY_SIZE(rows));
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
		assert_int_equal(compare_row(profile, &rows[i]).is_noise, i >= 2);
}

TEST(thinned_wait_is_one_sample)
{
	static const struct row rows[] = { { { 0, 2 }, { 0, 10'000'000 } },
					   { { 1000, 1000 }, { 10'000'000, 10'000'000 } } };
	cleanup(profile_destroy_p) struct profile *profile =
		create_profile(MEASURE_OFF_CPU, (double[]){ 10, 10 });
	add_rows(profile, rows, ARRAY_SIZE(rows));
	assert_true(compare_row(profile, &rows[0]).is_noise);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(unchanged_code_has_no_significant_row),
		cmocka_unit_test(regression_of_hot_function_is_only_significant_row),
		cmocka_unit_test(twice_the_work_is_significant),
		cmocka_unit_test(unit_depends_on_sources),
		cmocka_unit_test(adjacent_segments_are_one_run),
		cmocka_unit_test(long_wait_is_measured_duration),
		cmocka_unit_test(thinned_wait_is_one_sample),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
