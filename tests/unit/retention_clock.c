/*
 * Tests that expiry and roll-up follow real elapsed time. Each segment's sample count is a distinct
 * power of two, so the total identifies the remaining segments.
 */
#include "libdb/maintenance/retention_forecast.h"
#include "tests/unit/retention_fixture.h"

static void record_history(uint64_t sample_count)
{
	record_minute(STORE_CURRENT, SCOPE_MACHINE, sample_count);
	run_retention();
}

/* Simulate a reboot, which discards the daemon's in-memory state. */
static void reboot_machine(int64_t wall_change_ms)
{
	now = (struct clock_reading){ now.wall_ms + wall_change_ms, 5000, now.boot_id + 1 };
	retention_free(&retention);
	retention = (struct retention){ .limits = retention.limits, .log = retention.log };
	run_retention();
}

TEST(test_clock_jumps_cause_no_expiry_or_rollup)
{
	record_history(1);
	now.wall_ms += 400 * DAY_MS;
	record_history(2);
	now.wall_ms -= 400 * DAY_MS;
	record_history(4);
	assert_int_equal(count_store_contents().sample_count, 7);
	assert_int_equal(count_store_contents().rolled_up_count, 0);
	assert_int_equal(log_text.size, 0);
}

TEST(test_future_segment_expires_in_recording_order)
{
	record_history(1);
	advance_time(DAY_MS);
	now.wall_ms += 400 * DAY_MS;
	record_history(2);
	now.wall_ms -= 400 * DAY_MS;
	advance_time(DAY_MS);
	record_history(4);

	advance_time(28 * DAY_MS + HOUR_MS);
	run_retention();
	assert_int_equal(count_store_contents().sample_count, 6);
	assert_logged("deleted 1 samples in 1 segment");
	assert_logged("older than --retain, which is 30 d");
	advance_time(DAY_MS);
	run_retention();
	assert_int_equal(count_store_contents().sample_count, 4);
}

TEST(test_reboot_with_wrong_clock_causes_no_expiry)
{
	record_history(1);
	reboot_machine(400 * DAY_MS);
	record_history(2);
	reboot_machine(-now.wall_ms);
	record_history(4);
	reboot_machine(MIDNIGHT_MS);
	record_history(8);
	assert_int_equal(count_store_contents().sample_count, 15);
	assert_int_equal(count_store_contents().rolled_up_count, 0);
}

TEST(test_uptime_jump_causes_no_expiry)
{
	record_history(1);
	now.uptime_ms += 400 * DAY_MS;
	record_history(2);
	assert_int_equal(count_store_contents().sample_count, 3);
}

TEST(test_format_1_segment_age_starts_at_upgrade)
{
	now.boot_id = 0;
	record_minute(STORE_CURRENT, SCOPE_MACHINE, 1);
	advance_time(20 * DAY_MS);
	record_minute(STORE_CURRENT, SCOPE_MACHINE, 2);
	now.wall_ms += 900 * DAY_MS;
	record_minute(STORE_CURRENT, SCOPE_MACHINE, 4);
	now.wall_ms -= 500 * DAY_MS;
	now.boot_id = 1;
	record_history(8);
	assert_int_equal(count_store_contents().sample_count, 15);

	advance_time(11 * DAY_MS);
	run_retention();
	assert_int_equal(count_store_contents().sample_count, 14);
	advance_time(19 * DAY_MS);
	run_retention();
	assert_int_equal(count_store_contents().sample_count, 8);
}

/* Compare expiry with the true segment ages under random clock jumps, reboots and downtime. */
TEST(test_expiry_matches_elapsed_uptime)
{
	enum {
		SEGMENT_COUNT = 40
	};
	unsigned short seed[3] = { 1, 2, 3 };
	int64_t record_times_ms[SEGMENT_COUNT], true_uptime_ms = 0;
	for (int i = 0; i < SEGMENT_COUNT; i++) {
		int64_t jump_ms = (nrand48(seed) % 801 - 400) * DAY_MS;
		int64_t duration_ms = nrand48(seed) % 100 * HOUR_MS;
		long kind = nrand48(seed) % 4;
		if (kind == 0)
			now.wall_ms += jump_ms;
		else if (kind == 1)
			reboot_machine(jump_ms);
		advance_time(duration_ms);
		true_uptime_ms += duration_ms + MINUTE_MS;
		record_history(1ULL << i);
		record_times_ms[i] = true_uptime_ms;

		uint64_t stored_mask = count_store_contents().sample_count;
		for (int j = 0; j <= i; j++)
			if (true_uptime_ms - record_times_ms[j] <= RETENTION_DEFAULT_MS)
				assert_true(stored_mask & 1ULL << j);
	}
	assert_false(count_store_contents().sample_count & 1);
	advance_time(2 * RETENTION_DEFAULT_MS);
	run_retention();
	assert_int_equal(count_store_contents().sample_count, 0);
}

TEST(test_uptime_accumulates_across_reboots)
{
	record_history(1);
	for (int boot = 0; boot < 4; boot++) {
		assert_int_equal(count_store_contents().sample_count & 1, 1);
		reboot_machine(MINUTE_MS);
		record_history(2);
		advance_time(8 * DAY_MS);
		record_history(2);
	}
	assert_int_equal(count_store_contents().sample_count & 1, 0);
}

TEST(test_eviction_follows_recording_order)
{
	static const int64_t jumps_ms[] = { 400 * DAY_MS, -400 * DAY_MS, -9000 * DAY_MS,
					    9000 * DAY_MS };
	for (size_t i = 0; i < ARRAY_SIZE(jumps_ms); i++) {
		now.wall_ms += jumps_ms[i];
		record_history(1 << i);
	}
	for (uint64_t expected = 15; expected; expected &= expected - 1) {
		assert_int_equal(count_store_contents().sample_count, expected);
		retention.limits.max_size = retention.total_size * 100 / 75;
		retention.limits.max_size -= 100;
		retention.has_space_pressure = retention.is_evicting = true;
		run_retention();
	}
	assert_logged("--max-size is");
}

TEST(test_previous_command_session_does_not_expire)
{
	record_minute("run-20270101-000000", SCOPE_COMMAND, 1);
	record_minute(STORE_CURRENT, SCOPE_COMMAND, 2);
	advance_time(31 * DAY_MS);
	retention.command_session = "";
	run_retention();
	assert_int_equal(count_store_contents().sample_count, 2);

	assert_int_equal(store_rotate_sessions(store, &err), 0);
	retention.command_session = STORE_CURRENT;
	record_minute(STORE_CURRENT, SCOPE_COMMAND, 4);
	run_retention();
	assert_int_equal(count_store_contents().sample_count, 6);

	/* A command that runs for longer than --retain loses its own old samples. */
	advance_time(31 * DAY_MS);
	run_retention();
	assert_int_equal(count_store_contents().sample_count, 2);
}

TEST(test_shorter_retention_logs_pending_deletions)
{
	for (int i = 0; i < 4; i++) {
		record_history(1 << i);
		advance_time(5 * DAY_MS);
	}
	struct retention_limits old_limits = retention.limits;
	retention.limits.retain_ms = 12 * DAY_MS;
	assert_int_equal(retention_log_limit_changes(store, &retention, &old_limits, &now, &err),
			 0);
	assert_logged("from 30 d to 12 d, which deletes 3 samples in 2 segments");
	assert_int_equal(count_store_contents().sample_count, 15);
	run_retention();
	assert_int_equal(count_store_contents().sample_count, 12);
}

TEST(test_offset_is_deleted_with_last_segment_of_boot)
{
	record_history(1);
	reboot_machine(MINUTE_MS);
	advance_time(20 * DAY_MS);
	record_history(2);
	reboot_machine(MINUTE_MS);
	assert_true(store_get_setting(store, "boot_offset_0000000000000001", INT64_MIN) !=
		    INT64_MIN);
	advance_time(15 * DAY_MS);
	run_retention();
	assert_int_equal(count_store_contents().sample_count, 2);
	assert_int_equal(store_get_setting(store, "boot_offset_0000000000000001", INT64_MIN),
			 INT64_MIN);
	assert_true(store_get_setting(store, "boot_offset_0000000000000002", INT64_MIN) !=
		    INT64_MIN);
	advance_time(16 * DAY_MS);
	run_retention();
	assert_int_equal(count_store_contents().sample_count, 0);
}

TEST(test_backlog_of_interleaved_sessions_is_rolled_up_once)
{
	for (int i = 0; i < 12; i++) {
		struct writer *writers[] = { begin_segment(STORE_CURRENT, SCOPE_MACHINE),
					     begin_segment("named", SCOPE_MACHINE) };
		add_samples(writers[0], make_task(0, 0, "/"), 0, 0, 1 << i);
		add_samples(writers[1], make_task(0, 0, "/"), 0, 0, 1 << (12 + i));
		end_segment(writers[0], 20 * MINUTE_MS);
		end_segment(writers[1], 0);
	}
	advance_time(3 * DAY_MS);
	run_retention();
	struct store_counts counts = count_store_contents();
	assert_int_equal(counts.sample_count, (1 << 24) - 1);
	assert_int_equal(counts.segment_count, 8);
	assert_int_equal(counts.rolled_up_count, 8);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		WITH_STORE(test_clock_jumps_cause_no_expiry_or_rollup),
		WITH_STORE(test_future_segment_expires_in_recording_order),
		WITH_STORE(test_reboot_with_wrong_clock_causes_no_expiry),
		WITH_STORE(test_uptime_jump_causes_no_expiry),
		WITH_STORE(test_format_1_segment_age_starts_at_upgrade),
		WITH_STORE(test_expiry_matches_elapsed_uptime),
		WITH_STORE(test_uptime_accumulates_across_reboots),
		WITH_STORE(test_eviction_follows_recording_order),
		WITH_STORE(test_previous_command_session_does_not_expire),
		WITH_STORE(test_shorter_retention_logs_pending_deletions),
		WITH_STORE(test_offset_is_deleted_with_last_segment_of_boot),
		WITH_STORE(test_backlog_of_interleaved_sessions_is_rolled_up_once),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
