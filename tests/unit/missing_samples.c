/* Tests the counts and diagnostics for samples that are lost, dropped or inflated by steal time. */
#include <stdio.h>
#include <sys/mman.h>

#include "daemon/recorder/count_audit.h"
#include "daemon/recorder/steal_time.h"
#include "tests/unit/replay.h"
#include "tests/unit/test.h"

#define REPLAY(name) cleanup(replay_destroy_p) struct replay *name = replay_create()

/* Replay a sample at @sample_time, unless that is 0, and then a loss of @record_count records. */
static uint64_t replay_loss(struct replay *replay, int64_t sample_time, int64_t loss_time,
			    uint64_t record_count)
{
	cleanup(buffer_free) struct buffer records = {};
	const uint64_t fields[] = { REPLAY_SAMPLER_ID, record_count };
	if (sample_time)
		replay_append_sample(&records, sample_time, 5, 0x1000, NULL);
	replay_append_record(&records, PERF_RECORD_LOST, 0, loss_time, fields, sizeof(fields));
	replay_write_ring(replay, 0, records.data, records.size);
	replay->drain.lost_record_count = 0;
	replay_run_poll_cycle(replay, loss_time);
	return replay->drain.lost_record_count;
}

TEST(test_lost_records_are_capped_at_timer_expiries)
{
	REPLAY(replay);
	replay->sources.has_inexact_loss_count = true;
	assert_int_equal(replay_loss(replay, 10'000'000, 110'600'000, 400), 100);
	/* The remaining 0.6 periods are carried over. */
	assert_int_equal(replay_loss(replay, 0, 111'200'000, 3), 1);
	assert_int_equal(replay_loss(replay, 200'000'000, 900'000'000, 7), 7);
	assert_true(replay_has_diagnostic(replay, "lost samples is an upper bound"));
}

static int stat_fd;

static int open_stat_file(struct target_access *, struct broker_request *request, const char *,
			  int *fd)
{
	assert_int_equal(request->kind, BROKER_CPU_TIMES);
	*fd = stat_fd;
	return 0;
}

static void set_cpu_times(int user_ticks, int steal_ticks)
{
	char text[128];
	int length = snprintf(text, sizeof(text), "cpu  %d 0 0 %d 0 0 0 %d 0 0\n", user_ticks,
			      50 * user_ticks, steal_ticks);
	replay_set_file_contents(stat_fd, text, length);
}

TEST(test_steal_time_is_reported_relative_to_busy_time_of_segment)
{
	REPLAY(replay);
	autoclose int fd = stat_fd = memfd_create("stat", 0);
	replay->target.table.access->send_request = open_stat_file;
	struct steal_time steal_time = {};
	set_cpu_times(1000, 9000);
	steal_time_start(&steal_time, &replay->target.table, &replay->run);
	set_cpu_times(11000, 9200);
	steal_time_update(&steal_time, &replay->target.output, true);
	set_cpu_times(11001, 9209);
	steal_time_update(&steal_time, &replay->target.output, true);
	assert_false(replay_has_diagnostic(replay, "steal time"));
	set_cpu_times(11800, 9400);
	steal_time_update(&steal_time, &replay->target.output, false);
	assert_true(replay_has_diagnostic(replay, "steal time was over 10%"));
}

/* Run one audit of an event with a period of 10 that has the kernel's @values. */
static void audit_event(struct replay *replay, struct count_audit *audit,
			struct perf_event_values values, uint64_t read_count)
{
	autoclose int fd =
		replay_set_file_contents(memfd_create("event", 0), &values, sizeof(values));
	struct perf_event_handle handle = { .fd = fd, .source = source_make(0, SOURCE_SAMPLER) };
	struct cpu_events cpu = { .handles = { .items = &handle, .count = 1 } };
	struct perf_events perf_events = { .scope = SCOPE_MACHINE,
					   .loader = (struct loader *)replay,
					   .events = { { .name = "faults", .period = 10 } },
					   .event_count = 1,
					   .cpus = { .items = &cpu, .count = 1 },
					   .lost_format = PERF_FORMAT_LOST };
	count_audit_begin_cycle(audit, &perf_events, true);
	replay->drain.read_counts[0] = read_count;
	count_audit_end_cycle(audit, &perf_events, &replay->drain);
}

TEST(test_event_count_without_samples_or_losses_is_reported)
{
	REPLAY(replay);
	struct count_audit audit = {};
	/* An earlier recorder read the first 5000 samples. */
	audit_event(replay, &audit, (struct perf_event_values){ .count = 50000 }, 0);
	audit_event(replay, &audit, (struct perf_event_values){ .count = 60000, .lost_count = 400 },
		    600);
	assert_false(replay_has_diagnostic(replay, "has no samples"));
	replay->target.output.generation++;
	audit_event(replay, &audit, (struct perf_event_values){ .count = 61000, .lost_count = 400 },
		    650);
	assert_true(replay_has_diagnostic(replay, "over 30% of the event 'faults' has no samples"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_lost_records_are_capped_at_timer_expiries),
		cmocka_unit_test(test_steal_time_is_reported_relative_to_busy_time_of_segment),
		cmocka_unit_test(test_event_count_without_samples_or_losses_is_reported),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
