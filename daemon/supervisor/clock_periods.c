#include "daemon/supervisor/clock_periods.h"

#include "libutil/array.h"
#include "libutil/units.h"

#define PERIODS_PER_RESTART 1000
/* The resonance of timers that never restart is measured over this many samples. */
#define LONG_RUN_SAMPLE_COUNT 1000000
#define CANDIDATE_COUNT 32
/* Periods are capped at about 13 days, which keeps the arithmetic within 63 bits. */
#define PERIOD_MAX (1ULL << 50)

static const struct rate_fraction_range {
	/* The second timer's fraction of the total rate. */
	double min_fraction, max_fraction;
} rate_fraction_ranges[] = {
	[CLOCK_CPU_TIMERS] = { 0.25, 0.45 },
	/*
	 * The first timer's period delays a new task's first sample, so keep it close to nominal.
	 */
	[CLOCK_TASK_TIMERS] = { 0.03, 0.07 },
};

/* Kernel tick periods (CONFIG_HZ), the 60 Hz frame period, 100 ms and 1 s. */
static const uint64_t common_workload_periods[] = {
	NSEC_PER_SEC / 1000, NSEC_PER_SEC / 300, NSEC_PER_SEC / 250, NSEC_PER_SEC / 100,
	NSEC_PER_SEC / 60,   NSEC_PER_SEC / 10,	 NSEC_PER_SEC,
};

/* Return a uniformly distributed random number in [0, 1). */
static double generate_uniform_random(void)
{
	return arc4random() / 0x1p32;
}

static double get_mean_restart_delay(uint64_t nominal_period)
{
	return MAX(MIN(nominal_period, PERIOD_MAX) * PERIODS_PER_RESTART, (uint64_t)NSEC_PER_SEC);
}

/*
 * Measure how unevenly @sample_count samples taken every @timer_period cover the phases of
 * @workload_period. Each term of the continued fraction of the periods' ratio is the length of a
 * run of samples at nearly the same phase.
 */
static uint64_t measure_resonance(uint64_t timer_period, uint64_t workload_period,
				  uint64_t sample_count)
{
	uint64_t dividend = MIN(timer_period, workload_period);
	uint64_t divisor = MAX(timer_period, workload_period) % dividend;
	uint64_t resonance = 0;
	for (uint64_t denominator = 1, previous = 0; denominator < sample_count;) {
		uint64_t term = sample_count / denominator + 1;
		uint64_t remainder = 0;
		if (divisor) {
			term = MIN(term, dividend / divisor);
			remainder = dividend % divisor;
		}
		resonance += term * term;
		dividend = divisor;
		divisor = remainder;
		uint64_t next = term * denominator + previous;
		previous = denominator;
		denominator = next;
	}
	return resonance;
}

static uint64_t measure_total_resonance(uint64_t timer_period, uint64_t nominal_period,
					uint64_t sample_count)
{
	uint64_t resonance = measure_resonance(timer_period, nominal_period, sample_count);
	for (size_t i = 0; i < ARRAY_SIZE(common_workload_periods); i++)
		resonance +=
			measure_resonance(timer_period, common_workload_periods[i], sample_count);
	return resonance;
}

void clock_periods_generate(uint64_t nominal_period, enum clock_timer_kind kind,
			    uint64_t periods[static CLOCK_TIMER_COUNT])
{
	nominal_period = MIN(nominal_period, PERIOD_MAX);
	double rate = 1.0 / nominal_period;
	uint64_t sample_count = LONG_RUN_SAMPLE_COUNT;
	if (kind == CLOCK_CPU_TIMERS) {
		double restart_delay = get_mean_restart_delay(nominal_period);
		sample_count = restart_delay / nominal_period;
		/*
		 * A restart discards half a period of each timer on average: one sample in total.
		 */
		rate += 1 / restart_delay;
	}

	const struct rate_fraction_range *range = &rate_fraction_ranges[kind];
	uint64_t min_resonance = UINT64_MAX;
	for (int i = 0; i < CANDIDATE_COUNT; i++) {
		double fraction =
			range->min_fraction +
			(range->max_fraction - range->min_fraction) * generate_uniform_random();
		uint64_t first = 1 / (rate * (1 - fraction)), second = 1 / (rate * fraction);
		uint64_t resonance = measure_total_resonance(first, nominal_period, sample_count) +
				     measure_total_resonance(second, nominal_period, sample_count);
		if (resonance < min_resonance) {
			min_resonance = resonance;
			periods[0] = first;
			periods[1] = second;
		}
	}
}

int64_t clock_periods_generate_restart_delay(uint64_t nominal_period)
{
	return get_mean_restart_delay(nominal_period) * (0.5 + generate_uniform_random());
}

bool clock_periods_run_bernoulli_trial(double probability)
{
	return generate_uniform_random() < probability;
}
