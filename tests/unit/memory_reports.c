/* Tests the loading of memory from stores with unusual process lifetimes and damaged stacks. */
#include "libpp/query/load.h"
#include "libpp/views/usage_table.h"
#include "libutil/error.h"
#include "tests/unit/fixture_stacks.h"
#include "tests/unit/scratch_dir.h"

#define START_SECONDS 1798859400LL
#define SEGMENT_SECONDS 100
#define MIB (1ULL << 20)

struct test_process {
	uint32_t tgid;
	const char *executable;
	int start_second;
};

static const struct test_process server = { 10, "/opt/server", -3600 };

/* The segment that is being written. Times are in seconds since START_SECONDS. */
static struct {
	struct writer *writer;
	int first_second;
	int64_t clock_step_ms; /* is added to the start times of processes and to the boot time */
} current;

static void begin_segment(enum run_scope scope, int first_second, int tracking_second)
{
	struct run_info run = {
		.scope = scope,
		.target = "",
		.host = "host",
		.cpu_model = "",
		.cpu_count = 1,
		.has_callgraph = true,
		.has_memory = true,
		.memory_since_ms = (START_SECONDS + tracking_second) * 1000,
		.boot_ms = 1000 + current.clock_step_ms,
		.event_count = MEMORY_ROLE_RELEASED + 1,
		.events = { { "cpu-clock", "", 1000, 0, 1000, UNIT_CPU_NANOSECONDS } },
	};
	for (enum memory_role role = MEMORY_ROLE_TOUCHED; role <= MEMORY_ROLE_RELEASED; role++)
		run.events[role] = (struct event_info){ memory_get_event_name(role), "", MIB,
							.unit = UNIT_BYTES };
	current.first_second = first_second;
	current.writer = writer_create("current", &run, (START_SECONDS + first_second) * 1000, 1);
	assert_non_null(current.writer);
}

static void end_segment(void)
{
	cleanup(store_close_p) struct store *store = nullptr;
	int64_t end_ms = (START_SECONDS + current.first_second + SEGMENT_SECONDS) * 1000;
	assert_int_equal(store_open(directory, STORE_CREATE, &store, nullptr), 0);
	assert_int_equal(writer_commit(current.writer, store, end_ms, &(int64_t){}, nullptr), 0);
	assert_int_equal(fixture_write_symbol_indexes(store, nullptr), 0);
	writer_destroy(current.writer);
	current = (typeof(current)){};
}

static uint32_t add_task(const struct test_process *process)
{
	const struct task_info task = {
		.tgid = process->tgid,
		.tid = process->tgid,
		.executable_image = fixture_add_native_image(current.writer, process->executable),
		.comm = basename(process->executable),
		.thread_name = "",
		.cgroup = "",
		.start_ms = (START_SECONDS + process->start_second) * 1000 + current.clock_step_ms,
	};
	return writer_intern_task(current.writer, &task);
}

static void add_sizes(const struct test_process *process, int second, struct memory_sizes sizes)
{
	const struct memory_usage usage = { START_SECONDS + second, sizes, add_task(process) };
	assert_int_equal(writer_add_memory_usage(current.writer, &usage), 0);
}

static void add_usage(const struct test_process *process, int second, uint64_t mib)
{
	add_sizes(process, second, (struct memory_sizes){ .anon_bytes = mib * MIB });
}

static void add_oom_kill(const struct test_process *victim, int second, uint64_t mib)
{
	const struct oom_kill kill = { (START_SECONDS + second) * 1000,
				       { .anon_bytes = mib * MIB },
				       add_task(victim),
				       "",
				       0 };
	assert_int_equal(writer_add_oom_kill(current.writer, &kill), 0);
}

static void add_row(const struct test_process *process, struct sample_row row,
		    struct fixture_frame frame)
{
	const struct fixture_frame frames[DEPTH_MAX] = { NATIVE("main"), frame, LIBC("memset") };
	row.second += START_SECONDS;
	row.value = row.sample_count * MIB;
	row.task = add_task(process);
	fixture_set_row_stack(current.writer, process->executable, frames, &row);
	assert_int_equal(writer_add_row(current.writer, &row), 0);
}

#define add_touch(process, time, mib, frame)                                                       \
	add_row(process,                                                                           \
		(struct sample_row){ time, .sample_count = mib, .event = MEMORY_ROLE_TOUCHED },    \
		(struct fixture_frame)frame)
#define add_release(process, time, touch_time, mib, frame)                                         \
	add_row(process,                                                                           \
		(struct sample_row){ time, .sample_count = mib, .event = MEMORY_ROLE_RELEASED,     \
				     .age_seconds = (time) - (touch_time) },                       \
		(struct fixture_frame)frame)

/* Add a process that touches @mib in the function `compile`, and exits at @exit_second. */
static void add_run(uint32_t tgid, int start_second, int exit_second, uint32_t mib)
{
	const struct test_process process = { tgid, "/usr/bin/cc1", start_second };
	add_touch(&process, start_second, mib, NATIVE("compile"));
	add_usage(&process, start_second, mib);
	add_usage(&process, exit_second, 0);
}

/* Load the store. @argument is a specification, or NULL. */
static struct profile *load_memory(struct load_options options, const char *argument)
{
	cleanup(specs_free) struct specs specs = {};
	struct error err = {};
	struct profile *profile = nullptr;
	options.session_dir = directory;
	options.measure = MEASURE_MEMORY;
	assert_int_equal(
		specs_parse(&argument, argument != nullptr, START_SECONDS + 86400, &specs, &err),
		0);
	if (load_profile(&specs, &options, &profile, &err) < 0)
		fail_msg("%s", err.message);
	return profile;
}

#define LOAD(name, argument, ...)                                                                  \
	cleanup(profile_destroy_p) struct profile *name =                                          \
		load_memory((struct load_options){ __VA_ARGS__ }, argument)

static uint64_t sum_function_mib(const struct profile *profile, const char *name)
{
	uint64_t bytes = 0;
	array_for_each(sample, &profile->samples) {
		auto location = profile_get_node_location(profile, profile_get_self_node(sample));
		if (strcmp(location->function->name, name) == 0)
			bytes += sample->count;
	}
	return bytes / MIB;
}

static void write_build(enum run_scope scope)
{
	begin_segment(scope, 0, 0);
	add_usage(&server, 0, 500);
	add_touch(&server, 50, 100, NATIVE("leak"));
	add_usage(&server, 50, 600);
	for (uint32_t run = 0; run < 40; run++)
		add_run(100 + run, 2 * run, 2 * run + 1, 20);
	add_run(200, 90, 95, 30);
	add_run(201, 91, 96, 30);
	end_segment();
}

TEST(test_only_concurrent_exited_processes_are_counted)
{
	write_build(SCOPE_MACHINE);
	LOAD(profile, nullptr);
	const struct memory_totals *totals = &profile->sources[0].memory;
	assert_int_equal(sum_function_mib(profile, "leak"), 100);
	assert_int_equal(sum_function_mib(profile, "compile"), 60);
	assert_int_equal(totals->exited_count, 2);
	assert_int_equal(totals->omitted_count, 40);
	assert_int_equal(totals->omitted_bytes, 800 * MIB);
	assert_int_equal(totals->older_bytes, 500 * MIB);
	assert_int_equal(totals->usage.peak_bytes, 660 * MIB);
	assert_int_equal(totals->largest.tgid, server.tgid);

	LOAD(complete, nullptr, .all_processes = true);
	assert_int_equal(sum_function_mib(complete, "compile"), 860);
	LOAD(selected, "pid:100,101");
	assert_int_equal(sum_function_mib(selected, "compile"), 40);
}

TEST(test_all_processes_of_a_command_are_counted)
{
	write_build(SCOPE_COMMAND);
	LOAD(profile, nullptr);
	assert_int_equal(sum_function_mib(profile, "compile"), 860);
}

TEST(test_command_that_is_forked_long_before_the_recorder_has_no_initial_usage)
{
	const struct test_process command = { 10, "/opt/server", -20 };
	begin_segment(SCOPE_COMMAND, 0, 0);
	add_touch(&command, 1, 8, NATIVE("leak"));
	add_usage(&command, 1, 8);
	end_segment();
	LOAD(profile, nullptr);
	assert_int_equal(usage_summary_get_growth(&profile->sources[0].memory.usage), 8 * MIB);
}

TEST(test_release_is_netted_across_segments_and_a_clock_step)
{
	begin_segment(SCOPE_MACHINE, 0, 0);
	add_usage(&server, 0, 0);
	add_touch(&server, 10, 50, PYTHON("fill", "/srv/app.py"));
	add_touch(&server, 20, 5, PYTHON("leak", "/srv/app.py"));
	end_segment();
	current.clock_step_ms = 30000;
	begin_segment(SCOPE_MACHINE, 130, 0);
	add_usage(&server, 130, 55);
	add_touch(&server, 140, 5, PYTHON("leak", "/srv/app.py"));
	add_release(&server, 150, 10, 40, PYTHON("fill", "/srv/app.py"));
	end_segment();

	/* With addresses, a dynamic symbol has a different location in each segment. */
	static const unsigned int needs[] = { 0, NEED_STACKS | NEED_TIMES,
					      NEED_ADDRESSES | NEED_LINES };
	for (size_t i = 0; i < ARRAY_SIZE(needs); i++) {
		LOAD(profile, nullptr, .needs = needs[i]);
		assert_int_equal(sum_function_mib(profile, "fill"), 10);
		assert_int_equal(sum_function_mib(profile, "leak"), 10);
		assert_int_equal(profile_count_samples(profile, 0), 20);
		assert_int_equal(profile->sources[0].memory.exited_count, 0);
	}
}

TEST(test_release_of_memory_from_a_missing_segment_is_ignored)
{
	begin_segment(SCOPE_MACHINE, 100, 0);
	add_usage(&server, 100, 80);
	add_touch(&server, 110, 30, NATIVE("fill"));
	add_release(&server, 120, 50, 20, NATIVE("fill"));
	end_segment();
	begin_segment(SCOPE_MACHINE, 300, 0);
	add_usage(&server, 300, 90);
	add_release(&server, 310, 250, 7, NATIVE("fill"));
	end_segment();
	LOAD(profile, nullptr);
	assert_int_equal(sum_function_mib(profile, "fill"), 30);
}

TEST(test_excess_release_reduces_only_incomplete_stacks_of_its_process)
{
	const struct test_process other = { 11, server.executable, -3600 };
	begin_segment(SCOPE_MACHINE, 0, 0);
	add_touch(&server, 10, 10, NATIVE("fill"));
	add_touch(&server, 10, 8, NATIVE("leak"));
	add_touch(&other, 10, 3, NATIVE("fill"));
	add_row(&server,
		(struct sample_row){ 10, .sample_count = 6, .event = MEMORY_ROLE_TOUCHED,
				     .is_truncated = true },
		(struct fixture_frame)NATIVE("partial"));
	add_release(&server, 20, 10, 14, NATIVE("fill"));
	add_usage(&server, 0, 1);
	add_usage(&other, 0, 1);
	end_segment();
	LOAD(profile, nullptr);
	assert_int_equal(sum_function_mib(profile, "fill"), 3);
	assert_int_equal(sum_function_mib(profile, "leak"), 8);
	assert_int_equal(sum_function_mib(profile, "partial"), 2);
}

TEST(test_exec_and_pid_reuse_end_a_process)
{
	const struct test_process shell = { 20, "/bin/sh", 10 }, daemon = { 20, "/opt/daemon", 10 };
	const struct test_process successor = { 20, "/opt/daemon", 110 };
	begin_segment(SCOPE_MACHINE, 0, 0);
	add_touch(&shell, 10, 4, NATIVE("parse"));
	add_usage(&shell, 10, 4);
	add_touch(&daemon, 20, 9, NATIVE("serve"));
	add_usage(&daemon, 20, 9);
	end_segment();
	begin_segment(SCOPE_MACHINE, 100, 0);
	add_touch(&successor, 110, 2, NATIVE("serve"));
	add_usage(&successor, 110, 3);
	end_segment();
	LOAD(profile, nullptr);
	const struct memory_totals *totals = &profile->sources[0].memory;
	assert_int_equal(totals->exited_bytes, 13 * MIB);
	assert_int_equal(totals->usage.sizes.anon_bytes, 3 * MIB);
	assert_int_equal(totals->usage.peak_bytes, 9 * MIB);
	assert_int_equal(totals->older_bytes, 0);
	assert_int_equal(totals->unattributed_bytes, MIB);
}

TEST(test_usage_continues_until_the_first_record_of_a_segment)
{
	begin_segment(SCOPE_MACHINE, 0, 0);
	add_usage(&server, 3, 100);
	add_touch(&server, 50, 20, NATIVE("leak"));
	add_usage(&server, 50, 150);
	add_usage(&server, 51, 120);
	end_segment();
	begin_segment(SCOPE_MACHINE, 100, 0);
	add_usage(&server, 105, 120);
	end_segment();

	LOAD(profile, nullptr, .needs = NEED_USAGE | NEED_TIMES, .bucket_seconds = 10);
	const struct profile_source *source = &profile->sources[0];
	assert_int_equal(source->usage.count, 2);
	assert_true(source->usage.items[0].is_initial);
	assert_int_equal(source->usage.items[0].sizes.anon_bytes, 100 * MIB);
	assert_int_equal(source->usage.items[1].time, START_SECONDS + 50);
	assert_int_equal(source->usage.items[1].sizes.anon_bytes, 120 * MIB);
	assert_int_equal(source->usage.items[1].peak_bytes, 150 * MIB);

	LOAD(clipped, "until:@1798859502");
	assert_int_equal(clipped->sources[0].memory.exited_count, 0);
	assert_int_equal(usage_summary_get_growth(&clipped->sources[0].memory.usage), 20 * MIB);
}

TEST(test_oom_victims_are_all_counted_at_their_final_usage)
{
	begin_segment(SCOPE_MACHINE, 0, 0);
	for (int run = 0; run < 3; run++) {
		const struct test_process victim = { 30 + run, "/opt/server", 10 * run + 5 };
		add_touch(&victim, victim.start_second, 60, NATIVE("leak"));
		add_touch(&victim, victim.start_second, 4, NATIVE("start"));
		add_usage(&victim, victim.start_second, 10);
		add_oom_kill(&victim, victim.start_second + 2, 64);
	}
	end_segment();
	LOAD(profile, nullptr);
	const struct profile_source *source = &profile->sources[0];
	assert_int_equal(sum_function_mib(profile, "leak"), 180);
	assert_int_equal(source->oom_kills.count, 3);
	assert_string_equal(source->oom_kills.items[2].function, "leak");
	assert_int_equal(source->oom_kills.items[2].function_bytes, 60 * MIB);
	assert_int_equal(source->memory.usage.peak_bytes, 64 * MIB);
	assert_int_equal(source->memory.usage.sizes.anon_bytes, 0);
}

/* Write three processes of `server`, which calls exec at the seconds 30 and 130. */
static void write_repeated_exec(bool is_killed)
{
	begin_segment(SCOPE_MACHINE, 0, 0);
	add_usage(&server, 0, 5);
	add_touch(&server, 10, 50, NATIVE("leak"));
	add_usage(&server, 10, 55);
	add_usage(&server, 30, 0);
	add_touch(&server, 30, 40, NATIVE("leak"));
	add_usage(&server, 31, 40);
	end_segment();
	begin_segment(SCOPE_MACHINE, 100, 0);
	add_usage(&server, 100, 40);
	add_release(&server, 110, 30, 10, NATIVE("leak"));
	add_usage(&server, 130, 0);
	add_usage(&server, 130, 1);
	add_touch(&server, 140, 20, NATIVE("leak"));
	add_usage(&server, 140, 21);
	if (is_killed)
		add_oom_kill(&server, 150, 21);
	end_segment();
}

TEST(test_exec_of_the_same_executable_ends_a_process)
{
	write_repeated_exec(false);
	LOAD(profile, nullptr);
	const struct memory_totals *totals = &profile->sources[0].memory;
	assert_int_equal(totals->largest.bytes, 20 * MIB);
	assert_int_equal(totals->exited_bytes, 50 * MIB);
	assert_int_equal(totals->omitted_bytes, 30 * MIB);
	assert_int_equal(totals->older_bytes, 0);
	assert_int_equal(totals->unattributed_bytes, MIB);

	/* The range ends between the first sample and the first record of the second process. */
	LOAD(clipped, "until:@1798859431");
	assert_int_equal(clipped->sources[0].memory.largest.bytes, 40 * MIB);
	assert_int_equal(clipped->sources[0].memory.exited_bytes, 50 * MIB);
}

TEST(test_oom_kill_applies_to_the_process_after_the_last_exec)
{
	write_repeated_exec(true);
	LOAD(profile, nullptr);
	const struct profile_source *source = &profile->sources[0];
	assert_int_equal(source->oom_kills.items[0].function_bytes, 20 * MIB);
	assert_int_equal(source->memory.usage.sizes.anon_bytes, 0);
	assert_int_equal(source->memory.usage.peak_bytes, 55 * MIB);
}

TEST(test_shared_pages_do_not_reduce_the_remainders)
{
	const struct test_process reader = { 11, "/opt/reader", -3600 };
	begin_segment(SCOPE_MACHINE, 0, 0);
	add_usage(&server, 0, 1024);
	add_touch(&server, 10, 1024, NATIVE("fill_shared"));
	add_sizes(&server, 10, (struct memory_sizes){ 1024 * MIB, .shared_bytes = 1024 * MIB });
	/* This process maps the resident shared pages, so its samples are all anonymous. */
	add_usage(&reader, 0, 10);
	add_touch(&reader, 20, 30, NATIVE("leak"));
	add_sizes(&reader, 20, (struct memory_sizes){ 42 * MIB, .shared_bytes = 1024 * MIB });
	end_segment();
	LOAD(profile, nullptr);
	assert_int_equal(profile->sources[0].memory.older_bytes, 1034 * MIB);
	assert_int_equal(profile->sources[0].memory.unattributed_bytes, 2 * MIB);
}

TEST(test_samples_before_a_restart_count_as_older_memory)
{
	begin_segment(SCOPE_MACHINE, 0, 0);
	add_usage(&server, 0, 100);
	add_run(100, 10, 20, 7);
	add_touch(&server, 50, 20, NATIVE("leak"));
	add_touch(&server, 99, 300, NATIVE("fill"));
	add_usage(&server, 99, 420);
	end_segment();
	begin_segment(SCOPE_MACHINE, 100, 100);
	add_usage(&server, 100, 420);
	add_touch(&server, 150, 30, NATIVE("leak"));
	add_usage(&server, 150, 150);
	end_segment();
	LOAD(profile, nullptr);
	const struct memory_totals *totals = &profile->sources[0].memory;
	assert_int_equal(sum_function_mib(profile, "fill"), 0);
	assert_int_equal(sum_function_mib(profile, "leak"), 30);
	assert_int_equal(sum_function_mib(profile, "compile"), 7);
	assert_int_equal(totals->older_bytes, 120 * MIB);
	assert_int_equal(totals->unattributed_bytes, 0);
	assert_int_equal(totals->restart_ms, (START_SECONDS + 100) * 1000);

	LOAD(earlier, "until:@1798859500");
	assert_int_equal(sum_function_mib(earlier, "fill"), 300);
	assert_int_equal(earlier->sources[0].memory.restart_ms, 0);
}

TEST(test_my_code_applies_to_the_top_function_of_a_process)
{
	const struct test_process victim = { 11, "/opt/victim", -3600 };
	begin_segment(SCOPE_MACHINE, 0, 0);
	for (int i = 0; i < 2; i++) {
		const struct test_process *process = i ? &victim : &server;
		add_usage(process, 0, 1);
		add_touch(process, 10, 8, PYTHON("loads", "/usr/lib/python3.11/json/__init__.py"));
		add_touch(process, 10, 4, PYTHON("copy", "/usr/lib/python3.11/copy.py"));
	}
	add_oom_kill(&victim, 20, 13);
	end_segment();
	for (int my_code = 0; my_code < 2; my_code++) {
		LOAD(profile, nullptr, .my_code = my_code);
		const struct profile_source *source = &profile->sources[0];
		const char *expected_name = my_code ? "main" : "loads";
		uint64_t expected_mib = my_code ? 12 : 8;
		assert_int_equal(sum_function_mib(profile, expected_name), 2 * expected_mib);
		assert_string_equal(source->memory.largest.function, expected_name);
		assert_string_equal(source->oom_kills.items[0].function, expected_name);
		assert_int_equal(source->oom_kills.items[0].function_bytes, expected_mib * MIB);
	}
}

TEST(test_usage_table_visits_only_the_processes_of_an_interval)
{
	write_build(SCOPE_MACHINE);
	LOAD(profile, nullptr, .needs = NEED_TGID | NEED_USAGE, .usage_only = true);
	const struct report_options options = { .group_fields = { FIELD_TGID },
						.group_field_count = 1 };
	cleanup(usage_table_free) struct usage_table table = {};
	assert_int_equal(
		usage_table_init(&table, &(struct report){ &options, .profile = profile }, nullptr),
		0);
	assert_int_equal(table.all_rows.count, 43);
	for (int run = 0; run < 40; run++) {
		usage_table_advance(&table, START_SECONDS + 2 * run + 2);
		assert_int_equal(table.active_rows.count, 2);
		assert_int_equal(table.rows.count, 2);
		assert_int_equal(table.rows.items[1]->task->tgid, 100 + run);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		IN_DIRECTORY(test_only_concurrent_exited_processes_are_counted),
		IN_DIRECTORY(test_all_processes_of_a_command_are_counted),
		IN_DIRECTORY(
			test_command_that_is_forked_long_before_the_recorder_has_no_initial_usage),
		IN_DIRECTORY(test_release_is_netted_across_segments_and_a_clock_step),
		IN_DIRECTORY(test_release_of_memory_from_a_missing_segment_is_ignored),
		IN_DIRECTORY(test_excess_release_reduces_only_incomplete_stacks_of_its_process),
		IN_DIRECTORY(test_exec_and_pid_reuse_end_a_process),
		IN_DIRECTORY(test_usage_continues_until_the_first_record_of_a_segment),
		IN_DIRECTORY(test_oom_victims_are_all_counted_at_their_final_usage),
		IN_DIRECTORY(test_exec_of_the_same_executable_ends_a_process),
		IN_DIRECTORY(test_oom_kill_applies_to_the_process_after_the_last_exec),
		IN_DIRECTORY(test_shared_pages_do_not_reduce_the_remainders),
		IN_DIRECTORY(test_samples_before_a_restart_count_as_older_memory),
		IN_DIRECTORY(test_my_code_applies_to_the_top_function_of_a_process),
		IN_DIRECTORY(test_usage_table_visits_only_the_processes_of_an_interval),
	};
	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
