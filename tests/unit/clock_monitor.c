/* Tests how queued clock changes are assigned to poll cycles. test_guest.py sets a real clock. */
#include "daemon/recorder/clock_monitor.h"

#include <unistd.h>

#include "daemon/target/scheduler.h"
#include "libutil/error.h"
#include "tests/unit/test.h"

#define HOUR_NS (3600 * NSEC_PER_SEC)

static struct clock_monitor monitor;
static struct scheduler scheduler;

static void open_monitor(void)
{
	struct error err;
	assert_int_equal(clock_monitor_open(&monitor, &err), 0);
	scheduler = (struct scheduler){ .now_ns = 100 };
}

static void queue_change(int64_t time, int64_t offset_ns)
{
	struct clock_change change = { time, offset_ns, true };
	assert_int_equal(write(monitor.write_fd, &change, sizeof(change)), sizeof(change));
}

/* Apply the next change as the recorder does, and return it. Its time is 0 if there is none. */
static struct clock_change apply_change(int64_t current_offset_ns)
{
	struct clock_change change;
	if (!clock_monitor_read_change(&monitor, &scheduler, current_offset_ns, &change))
		return (struct clock_change){};
	scheduler.realtime_offset_ns = change.realtime_offset_ns;
	return change;
}

TEST(test_opposite_steps_in_one_cycle_are_both_reported)
{
	open_monitor();
	queue_change(10, NSEC_PER_MSEC);
	queue_change(20, HOUR_NS);
	queue_change(30, 0);
	assert_int_equal(apply_change(0).time, 20);
	assert_int_equal(apply_change(0).time, 30);
	assert_int_equal(apply_change(0).time, 0);
}

TEST(test_step_after_cycle_start_is_deferred)
{
	open_monitor();
	queue_change(150, HOUR_NS);
	assert_int_equal(apply_change(0).time, 0);
	scheduler.now_ns = 200;
	assert_int_equal(apply_change(HOUR_NS).time, 150);
}

TEST(test_late_report_of_observed_step_applies_to_current_cycle)
{
	open_monitor();
	queue_change(150, HOUR_NS);
	assert_int_equal(apply_change(HOUR_NS).time, 100);
	assert_int_equal(apply_change(HOUR_NS).time, 0);
}

TEST(test_unreported_step_is_inexact)
{
	open_monitor();
	struct clock_change change = apply_change(HOUR_NS);
	assert_int_equal(change.time, 100);
	assert_int_equal(change.realtime_offset_ns, HOUR_NS);
	assert_false(change.is_exact);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_opposite_steps_in_one_cycle_are_both_reported),
		cmocka_unit_test(test_step_after_cycle_start_is_deferred),
		cmocka_unit_test(test_late_report_of_observed_step_applies_to_current_cycle),
		cmocka_unit_test(test_unreported_step_is_inexact),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
