/* Replays context switches and samples, and checks the resulting rows of unsampled time. */
#include <errno.h>
#include <sys/mman.h>

#include "daemon/ipc/perf_event_set.h"
#include "daemon/recorder/detached.h"
#include "tests/unit/replay.h"
#include "tests/unit/test.h"

/* No process has this pid, so no kernel CPU clock overrides the replayed times. */
#define PID 5000000
#define MS NSEC_PER_MSEC

static struct replay *create_replay(void)
{
	struct replay *replay = replay_create();
	replay_use_task_timers(replay, PID);
	return replay;
}

/* Run the thread @tid on @cpu for @duration_ns from now, with @sample_count samples. */
static void run_thread(struct replay *replay, uint32_t cpu, uint32_t tid, int64_t duration_ns,
		       int sample_count, bool exits)
{
	cleanup(buffer_free) struct buffer records = {};
	int64_t start = replay->target.scheduler.now_ns + 1, end = start + duration_ns;
	replay_append_switch(&records, start, PID, tid, true);
	for (int i = 0; i < sample_count; i++)
		replay_append_sample(&records, end - sample_count + i, tid, 0x1000, NULL);
	if (exits)
		replay_append_thread_exit(&records, end, PID, tid);
	else
		replay_append_switch(&records, end, PID, tid, false);
	replay_write_ring(replay, cpu, records.data, records.size);
	replay_run_poll_cycle(replay, end);
}

static void end_interval(struct replay *replay, bool is_last)
{
	unsampled_begin_cycle(&replay->drain.unsampled, true);
	unsampled_end_cycle(&replay->drain.unsampled, is_last);
}

static uint64_t count_periods(const struct replay *replay, enum unsampled_cause cause)
{
	return replay->drain.unsampled.events[0].stored_counts[cause];
}

#define REPLAY(name) cleanup(replay_destroy_p) struct replay *name = create_replay()

TEST(test_timer_expiries_without_sample_count_as_kernel_time)
{
	REPLAY(replay);
	run_thread(replay, 0, PID, 31 * MS, 10, false);
	end_interval(replay, false);
	assert_int_equal(count_periods(replay, UNSAMPLED_KERNEL), 20);
	run_thread(replay, 0, PID, 10 * MS, 10, false);
	end_interval(replay, true);
	assert_int_equal(count_periods(replay, UNSAMPLED_KERNEL), 20);
}

TEST(test_partial_periods_accumulate_across_threads_and_cpus)
{
	REPLAY(replay);
	for (uint32_t tid = PID + 1; tid <= PID + 100; tid++) {
		run_thread(replay, 0, tid, MS * 6 / 10, 0, false);
		run_thread(replay, 1, tid, MS * 7 / 10, 0, true);
	}
	end_interval(replay, false);
	assert_int_equal(count_periods(replay, UNSAMPLED_SHORT_TASKS), 130);
	assert_int_equal(count_periods(replay, UNSAMPLED_KERNEL), 0);
	assert_int_equal(replay->drain.unsampled.times.threads.count, 0);
	assert_non_null(strstr(replay->status.diagnostics[0], "--frequency"));
}

TEST(test_excess_samples_offset_other_threads)
{
	REPLAY(replay);
	run_thread(replay, 0, PID + 1, 21 * MS, 5, true);
	run_thread(replay, 0, PID + 2, 21 * MS, 35, true);
	end_interval(replay, true);
	assert_int_equal(count_periods(replay, UNSAMPLED_KERNEL), 0);
}

TEST(test_lost_samples_are_not_kernel_time)
{
	REPLAY(replay);
	run_thread(replay, 0, PID, 31 * MS, 10, false);
	sample_processor_record_loss(&replay->target.table, replay->target.scheduler.now_ns,
				     LOSS_OVERRUN, 15);
	end_interval(replay, true);
	assert_int_equal(count_periods(replay, UNSAMPLED_KERNEL), 5);
}

TEST(test_time_outside_sampling_is_excluded)
{
	REPLAY(replay);
	replay->status.sampling_start_ns = 10 * MS;
	replay->status.sampling_stop_ns = 18 * MS;
	run_thread(replay, 0, PID, 30 * MS, 0, false);
	end_interval(replay, true);
	assert_int_equal(count_periods(replay, UNSAMPLED_KERNEL), 7);
}

TEST(test_command_cpu_time_includes_exit)
{
	REPLAY(replay);
	struct process_time *target = replay->drain.unsampled.times.target;
	target->has_self_baseline = target->has_children_baseline = true;
	run_thread(replay, 0, PID, 10 * MS, 9, true);
	replay->status.command_cpu_ns = 14 * MS;
	end_interval(replay, true);
	assert_int_equal(count_periods(replay, UNSAMPLED_EXITED_PROCESSES), 4);
}

TEST(test_command_cpu_time_is_ignored_without_baseline)
{
	REPLAY(replay);
	run_thread(replay, 0, PID, 10 * MS, 9, true);
	replay->status.command_cpu_ns = 500 * MS;
	end_interval(replay, true);
	assert_int_equal(count_periods(replay, UNSAMPLED_EXITED_PROCESSES), 0);
	assert_int_equal(count_periods(replay, UNSAMPLED_UNFOLLOWED_PROCESSES), 0);
}

TEST(test_inexact_loss_count_does_not_reduce_measured_time)
{
	REPLAY(replay);
	replay->sources.has_inexact_loss_count = true;
	replay->target.table.last_loss_ns = replay->target.scheduler.now_ns + 1;
	run_thread(replay, 0, PID, 31 * MS, 10, false);
	sample_processor_record_loss(&replay->target.table, replay->target.scheduler.now_ns,
				     LOSS_OVERRUN, 5000);
	end_interval(replay, true);
	assert_int_equal(count_periods(replay, UNSAMPLED_KERNEL_OR_LOST), 20);
	assert_int_equal(count_periods(replay, UNSAMPLED_KERNEL), 0);
}

TEST(test_first_expiry_per_cpu_has_no_stack)
{
	REPLAY(replay);
	run_thread(replay, 0, PID, MS, 1, false);
	run_thread(replay, 1, PID, MS, 1, false);
	assert_int_equal(replay->status.received_count, 0);
	run_thread(replay, 0, PID, MS, 1, true);
	end_interval(replay, true);
	assert_int_equal(replay->status.received_count, 1);
	assert_int_equal(count_periods(replay, UNSAMPLED_SHORT_TASKS), 2);
	assert_int_equal(count_periods(replay, UNSAMPLED_KERNEL), 0);
}

/* Run the new process @pid until its exit, with a sample at each expiry of its timer. */
static void run_new_process(struct replay *replay, uint32_t pid, int64_t duration_ns)
{
	cleanup(buffer_free) struct buffer records = {};
	replay_append_task_event(&records, PERF_RECORD_FORK, replay->target.scheduler.now_ns, pid,
				 PID);
	replay_write_ring(replay, 0, records.data, records.size);
	for (; duration_ns >= MS; duration_ns -= MS)
		run_thread(replay, 0, pid, MS, 1, false);
	run_thread(replay, 0, pid, duration_ns, 0, true);
}

/* Return how many samples have stacks, for durations of @first_ns, @first_ns + @step_ns, etc. */
static uint64_t count_retained_samples(int process_count, int64_t first_ns, int64_t step_ns)
{
	REPLAY(replay);
	for (int i = 0; i < process_count; i++) {
		run_new_process(replay, PID + 1 + i, first_ns + i * step_ns);
		if (i == process_count / 2)
			end_interval(replay, false);
	}
	end_interval(replay, true);
	unsampled_release_deferred_rows(&replay->drain.unsampled);
	/* Each sample has a row, with or without its stack. */
	assert_true(writer_get_row_count(replay->target.output.writer) >=
		    replay->status.received_count);
	assert_int_equal(replay->status.losses[LOSS_DROPPED], 0);
	return replay->status.sample_count;
}

TEST(test_only_many_short_threads_of_equal_duration_lose_stacks)
{
	assert_int_equal(count_retained_samples(20, MS * 9 / 4, MS / 100), 0);
	assert_int_equal(count_retained_samples(7, MS * 9 / 4, 0), 7);
	assert_int_equal(count_retained_samples(8, 33 * MS, 0), 8 * 32);
	/* Ten processes have each of the durations of 2, 3, ..., 11 periods, rounded down. */
	assert_int_equal(count_retained_samples(100, 2 * MS, MS / 10), 10 * 55);
}

/* Fork @pid from PID and execute a program in it. With @is_setuid, add the kernel's exit record. */
static void run_exec(struct replay *replay, uint32_t pid, bool is_setuid)
{
	cleanup(buffer_free) struct buffer records = {};
	int64_t time = replay->target.scheduler.now_ns;
	replay_append_task_event(&records, PERF_RECORD_FORK, ++time, pid, PID);
	replay_append_exec(&records, ++time, pid, "child");
	if (is_setuid)
		replay_append_task_event(&records, PERF_RECORD_EXIT, ++time, pid, PID);
	/* A followed process has no events left that could write the mmap record. */
	if (!is_setuid || !replay->target.table.followed.is_enabled)
		replay_append_mmap(&records, ++time, pid, 0x1000, 0x1000, "/child");
	replay_write_ring(replay, 0, records.data, records.size);
	replay_run_poll_cycle(replay, time);
}

static void run_exit(struct replay *replay, uint32_t pid)
{
	cleanup(buffer_free) struct buffer records = {};
	int64_t time = replay->target.scheduler.now_ns + 1;
	replay_append_task_event(&records, PERF_RECORD_EXIT, time, pid, PID);
	replay_write_ring(replay, 0, records.data, records.size);
	replay_run_poll_cycle(replay, time);
}

TEST(test_exited_setuid_process_gets_remainder_of_command_time)
{
	cleanup(replay_destroy_p) struct replay *replay = replay_create();
	replay->target.table.followed = (struct followed_set){
		.is_enabled = true, .is_command = true, .target_pid = PID, .clock_period = MS
	};
	replay->status.command_cpu_ns = 50 * MS;
	run_exec(replay, PID + 1, false);
	run_exit(replay, PID + 1);
	detached_record_time(&replay->drain.processor, true);
	assert_int_equal(replay->status.accounted_ns, 0);

	run_exec(replay, PID + 2, true);
	detached_record_time(&replay->drain.processor, true);
	assert_int_equal(replay->status.accounted_ns, 50 * MS);
}

TEST(test_setuid_exec_is_not_an_exit_in_machine_recording)
{
	cleanup(replay_destroy_p) struct replay *replay = replay_create();
	run_exec(replay, PID + 1, true);
	struct process *process = process_table_get(&replay->target.table, PID + 1);
	assert_false(process_has_exited(process));
	run_exit(replay, PID + 1);
	assert_true(process_has_exited(process));
}

/* Serves the /proc files of one process, whose uid is 1000. */
static int open_user_process_file(struct target_access *, struct broker_request *request,
				  const char *, int *fd)
{
	static const char status[] = "Name:\tchild\nUid:\t1000\t1000\t1000\t1000\n";
	if (request->pid != PID + 9)
		return -ESRCH;
	*fd = memfd_create("proc", 0);
	if (request->kind == BROKER_STATUS)
		assert_int_equal(pwrite(*fd, status, strlen(status), 0), strlen(status));
	return 0;
}

static uint32_t get_uid_after_exec(struct replay *replay, uint32_t pid, bool is_setuid)
{
	run_exec(replay, pid, is_setuid);
	struct process *process = process_table_get(&replay->target.table, pid);
	process_update_identity(process);
	return process->uid;
}

TEST(test_unread_process_inherits_uid_unless_it_may_have_changed)
{
	cleanup(replay_destroy_p) struct replay *replay = replay_create();
	replay->target.table.access->send_request = open_user_process_file;
	process_table_get(&replay->target.table, PID)->uid = 0;
	assert_int_equal(get_uid_after_exec(replay, PID + 1, true), UINT32_MAX);
	assert_int_equal(get_uid_after_exec(replay, PID + 2, false), 0);
	assert_int_equal(get_uid_after_exec(replay, PID + 9, false), 1000);
	assert_int_equal(get_uid_after_exec(replay, PID + 3, false), UINT32_MAX);
}

/* Return a per-task event of @source, which can be read once and returns @values. */
static struct perf_event_handle create_handle(uint64_t source, struct perf_event_values values)
{
	int fd = memfd_create("event", 0);
	assert_int_equal(pwrite(fd, &values, sizeof(values), 0), sizeof(values));
	return (struct perf_event_handle){ .fd = fd, .source = source, .is_sampler = true };
}

TEST(test_lost_count_excludes_other_tasks_with_mixed_events)
{
	REPLAY(replay);
	struct perf_event_handle handles[] = {
		create_handle(source_make(0, SOURCE_TASK_TIME),
			      (struct perf_event_values){ .running_ns = 100 * MS }),
		create_handle(source_make(1, SOURCE_SAMPLER),
			      (struct perf_event_values){ .count = 200 }),
	};
	struct cpu_events cpu = { .handles = { .items = handles, .count = ARRAY_SIZE(handles) } };
	struct perf_events perf_events = {
		.scope = SCOPE_PID,
		.events = { { .period = MS, .interval_ns = MS }, { .period = 10 } },
		.event_count = 2,
		.cpus = { .items = &cpu, .count = 1 },
		.uses_cpu_timers = true,
	};
	replay->status.received_count = 70;
	sample_processor_record_overrun(&replay->target.table, &perf_events, 5000);
	assert_int_equal(replay->status.losses[LOSS_OVERRUN], 100 + 20 - 70);
	array_for_each(handle, &cpu.handles)
		close(handle->fd);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_timer_expiries_without_sample_count_as_kernel_time),
		cmocka_unit_test(test_partial_periods_accumulate_across_threads_and_cpus),
		cmocka_unit_test(test_excess_samples_offset_other_threads),
		cmocka_unit_test(test_lost_samples_are_not_kernel_time),
		cmocka_unit_test(test_time_outside_sampling_is_excluded),
		cmocka_unit_test(test_command_cpu_time_includes_exit),
		cmocka_unit_test(test_command_cpu_time_is_ignored_without_baseline),
		cmocka_unit_test(test_inexact_loss_count_does_not_reduce_measured_time),
		cmocka_unit_test(test_first_expiry_per_cpu_has_no_stack),
		cmocka_unit_test(test_only_many_short_threads_of_equal_duration_lose_stacks),
		cmocka_unit_test(test_exited_setuid_process_gets_remainder_of_command_time),
		cmocka_unit_test(test_setuid_exec_is_not_an_exit_in_machine_recording),
		cmocka_unit_test(test_unread_process_inherits_uid_unless_it_may_have_changed),
		cmocka_unit_test(test_lost_count_excludes_other_tasks_with_mixed_events),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
