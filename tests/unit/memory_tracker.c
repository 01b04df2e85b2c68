/* Tests what the memory tracker stores for processes in a simulated /proc. */
#include "daemon/recorder/memory_tracker.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>

#include "libdb/segment.h"
#include "libutil/error.h"
#include "libutil/file.h"
#include "libutil/procfs.h"
#include "tests/unit/replay.h"
#include "tests/unit/scratch_dir.h"

#define START_SECOND INT64_C(1800000000)
#define MIB (UINT64_C(1) << 20)
#define PAGE UINT64_C(4096)
#define PID_LIMIT 2000
#define PARENT_PID 5
#define PID 6

enum {
	TOUCHED = 1,
	RELEASED,
	ALLOCATED,
	FREED,
	EVENT_COUNT
};

/* A process exists if it has anonymous memory. */
static struct simulated_process {
	struct memory_sizes sizes;
	const char *cgroup, *maps;
	bool is_zombie;
	int status_read_count;
} processes[PID_LIMIT];
static int pagemap_fd, pagemap_open_count;
static bool is_page_check_blocked;

static struct replay *replay;
static struct memory_tracker *tracker;
static struct store *store;
static struct error err;

/* The contents of the last committed segment. */
static struct segment *segment;
static ARRAY(struct sample_row) rows;
static ARRAY(struct memory_usage) records;

/* A check is either blocked or complete, whatever the scheduling of its thread. */
int __wrap_pthread_tryjoin_np(pthread_t thread, void **result);
int __wrap_pthread_tryjoin_np(pthread_t thread, void **result)
{
	return is_page_check_blocked ? EBUSY : pthread_join(thread, result);
}

static int open_proc_file(struct target_access *, struct broker_request *request, const char *,
			  int *fd)
{
	if (request->pid >= PID_LIMIT || !processes[request->pid].sizes.anon_bytes)
		return -ENOENT;
	struct simulated_process *process = &processes[request->pid];
	cleanup(buffer_free) struct buffer text = {};
	if (request->kind == BROKER_PAGEMAP) {
		pagemap_open_count++;
		*fd = dup(pagemap_fd);
		return 0;
	} else if (request->kind == BROKER_STAT) {
		buffer_printf(&text,
			      "%u (server) S 1 7 7 0 -1 0 1 0 0 0 3 4 0 0 20 0 1 0 0 9 9 9 %s",
			      request->pid, "4096 8192 65536 0 0");
	} else if (request->kind == BROKER_MAPS && process->maps) {
		buffer_printf(&text, "%s", process->maps);
	} else if (request->kind == BROKER_CGROUP) {
		buffer_printf(&text, "0::%s\n", process->cgroup ?: "/");
	} else if (request->kind == BROKER_STATUS) {
		process->status_read_count++;
		buffer_printf(&text, "Name:\tserver\nUid:\t0\t0\nThreads:\t1\n");
		if (!process->is_zombie)
			buffer_printf(
				&text, "RssAnon:\t%8lu kB\nRssShmem:\t%8lu kB\nVmSwap:\t%8lu kB\n",
				process->sizes.anon_bytes >> 10, process->sizes.shared_bytes >> 10,
				process->sizes.swap_bytes >> 10);
	} else {
		return -ENOENT;
	}
	*fd = file_create_memfd("proc", text.data, text.size);
	return 0;
}

static int64_t get_now(void)
{
	return replay->target.scheduler.now_ns;
}

/* Like the recorder, discard what the previous segment has not committed. */
static void begin_segment(void)
{
	struct segment_output *output = &replay->target.output;
	memory_tracker_end_segment(tracker);
	writer_destroy(output->writer);
	output->writer = writer_create("s", &replay->run,
				       START_SECOND * 1000 + get_now() / NSEC_PER_MSEC, 1);
	output->generation++;
	memory_tracker_begin_segment(tracker, get_now());
}

/* The recording starts at second 1, and has the process PID, which predates it. */
static int start_recording(void **state)
{
	make_directory(state);
	assert_int_equal(store_open(directory, STORE_CREATE, &store, &err), 0);
	replay = replay_create();
	replay->run.has_memory = true;
	replay->run.event_count = EVENT_COUNT;
	for (int event = TOUCHED; event < EVENT_COUNT; event++)
		replay->run.events[event] = (struct event_info){
			.name = memory_get_event_name(event), .period = MIB, .unit = UNIT_BYTES
		};
	replay->target.table.access->send_request = open_proc_file;
	replay->target.scheduler.now_ns = NSEC_PER_SEC;
	replay->target.scheduler.realtime_offset_ns = START_SECOND * NSEC_PER_SEC;
	memset(processes, 0, sizeof(processes));
	processes[PID].sizes.anon_bytes = 10 * MIB;
	process_table_get(&replay->target.table, PID);
	pagemap_fd = -1;
	pagemap_open_count = is_page_check_blocked = 0;
	tracker = replay->drain.memory = memory_tracker_create(&replay->drain.processor);
	begin_segment();
	return 0;
}

static void close_segment(void)
{
	if (segment)
		segment_close(take_ptr(&segment));
	array_free(&rows);
	array_free(&records);
}

static int stop_recording(void **state)
{
	close_segment();
	replay_destroy(replay);
	store_close(store);
	close_fd(&pagemap_fd);
	return remove_directory(state);
}

static void run_seconds(int count)
{
	for (; count; count--) {
		replay->target.scheduler.now_ns += NSEC_PER_SEC;
		do
			memory_tracker_end_cycle(tracker);
		while (memory_tracker_get_deadline(tracker) <= get_now());
		process_table_remove_exited(&replay->target.table);
	}
}

static int add_rows(const struct sample_row *batch, size_t row_count, void *)
{
	for (size_t i = 0; i < row_count; i++)
		assert_true(array_push(&rows, batch[i]));
	return 0;
}

static int add_record(const struct memory_usage *usage, void *)
{
	return array_push(&records, *usage) ? 0 : -ENOMEM;
}

/* Commit the segment, read it back, and begin the next one. */
static void end_segment(void)
{
	int64_t id = 0;
	memory_tracker_flush(tracker);
	assert_int_equal(writer_commit(replay->target.output.writer, store,
				       START_SECOND * 1000 + get_now() / NSEC_PER_MSEC, &id, &err),
			 0);
	close_segment();
	assert_int_equal(segment_open(store, id, &segment, &err), 0);
	assert_int_equal(
		segment_read_memory_rows(segment, INT64_MIN, INT64_MAX, add_rows, NULL, &err), 0);
	assert_int_equal(
		segment_read_memory(
			segment, &(struct segment_memory_visitor){ add_record, NULL, NULL }, &err),
		0);
	begin_segment();
}

/* Intern a stack of the function @name, which /lib/runtime.so calls. */
static struct interned_stack intern_stack(const char *name)
{
	struct segment_output *output = &replay->target.output;
	uint64_t caller = segment_output_intern_image(
		output, &(struct image_info){ IMAGE_ELF, "/lib/runtime.so", "abcd-1", "abcd" });
	uint64_t leaf = segment_output_intern_dynsym(
		output, "[python]", &(struct dynsym_entry){ .name = name, .file = "app.py" });
	long node = writer_intern_node(output->writer, 0, (caller + 0x123) | FRAME_INTERRUPTED);
	node = writer_intern_node(output->writer, node, dynsym_make_frame(leaf, 42));
	struct sample sample = { .time = get_now(), .pid = PID, .tid = PID };
	return (struct interned_stack){
		sample_processor_intern_task(&replay->drain.processor, &sample), node, true
	};
}

static void add_sample(enum memory_kind kind, uint64_t address, const char *name)
{
	memory_tracker_add_sample(
		tracker, kind,
		&(struct memory_sample){ get_now(), PID, address, MIB, intern_stack(name) });
}

static void release_pages(uint64_t start, uint64_t end)
{
	memory_tracker_release_extent(tracker, MEMORY_PAGES,
				      &(struct memory_extent){ PID, start, end }, get_now());
}

/* Return the bytes in the rows of @event whose function is @name, or in all if it is NULL. */
static uint64_t sum_bytes(int event, const char *name)
{
	uint64_t bytes = 0;
	array_for_each(row, &rows) {
		cleanup(dynsym_table_free) struct dynsym_table table = {};
		assert_int_equal(segment_read_dynsym_table(
					 segment, frame_get_image(row->leaf_frame), &table, &err),
				 0);
		const char *row_name =
			table.entries.items[dynsym_get_entry_index(row->leaf_frame)].name;
		if (row->event == event && (!name || strcmp(name, row_name) == 0))
			bytes += row->value;
	}
	return bytes;
}

/* @expected has `SECOND:ANON_MIB` for each record of @pid. */
static void assert_usage(uint32_t pid, const char *expected)
{
	cleanup(buffer_free) struct buffer text = {};
	array_for_each(record, &records)
		if (segment->tasks.items[record->task].tgid == pid)
			buffer_printf(&text, "%s%ld:%lu", text.size ? " " : "",
				      record->second - START_SECOND,
				      record->sizes.anon_bytes / MIB);
	assert_string_equal(buffer_get_text(&text), expected);
}

static void add_cpu_sample(uint32_t pid)
{
	struct sample sample = {
		.time = get_now() + 1, .pid = pid, .tid = pid, .uid = UINT32_MAX, .in_kernel = true
	};
	assert_true(sample_processor_add_sample(&replay->drain.processor, &sample));
}

static void exec_program(uint32_t pid, const char *comm)
{
	struct process_table *table = &replay->target.table;
	process_table_handle_comm(table, pid, pid, comm, true, get_now());
	process_table_handle_mmap(
		table, pid,
		&(struct procfs_mapping){ .start = PAGE, .end = 2 * PAGE, .path = "/x" },
		get_now());
}

TEST(a_release_in_a_later_segment_has_the_stack_and_age_of_its_touch)
{
	add_sample(MEMORY_PAGES, MIB, "keep");
	add_sample(MEMORY_PAGES, 2 * MIB, "load");
	end_segment();
	assert_int_equal(sum_bytes(TOUCHED, NULL), 2 * MIB);
	int64_t start_ms = segment->tasks.items[rows.items[0].task].start_ms;
	run_seconds(3);
	end_segment();
	assert_int_equal(rows.count, 0);
	assert_int_equal(segment->node_count, 1);

	intern_stack("other");
	run_seconds(2);
	release_pages(2 * MIB, 3 * MIB);
	end_segment();
	assert_int_equal(rows.count, 1);
	assert_int_equal(sum_bytes(RELEASED, "load"), MIB);
	const struct sample_row *row = rows.items;
	assert_int_equal(row->second, START_SECOND + 6);
	assert_int_equal(row->age_seconds, 5);
	assert_int_equal(row->sample_count, 1);
	assert_true(row->is_truncated);
	assert_int_equal(dynsym_get_position(row->leaf_frame), 42);
	const struct task_info *task = &segment->tasks.items[row->task];
	assert_int_equal(task->tgid, PID);
	assert_int_equal(task->start_ms, start_ms);
	assert_string_equal(task->comm, "server");
	const struct stack_node *caller = &segment->nodes[row->caller_node];
	assert_int_equal(caller->parent, 0);
	assert_int_equal(caller->frame & (FRAME_FLAGS | FRAME_OFFSET_MASK),
			 0x123 | FRAME_INTERRUPTED);
	const struct image_info *image =
		&segment->images.items[frame_get_image(caller->frame)].info;
	assert_string_equal(image->path, "/lib/runtime.so");
	assert_string_equal(image->key, "abcd-1");
	assert_string_equal(image->build_id, "abcd");
}

TEST(a_reused_address_counts_once)
{
	add_sample(MEMORY_PAGES, MIB, "first");
	add_sample(MEMORY_PAGES, MIB, "second");
	add_sample(MEMORY_ALLOCATIONS, MIB, "allocate");
	end_segment();
	assert_int_equal(sum_bytes(RELEASED, NULL), MIB);
	assert_int_equal(sum_bytes(RELEASED, "first"), MIB);
	assert_int_equal(sum_bytes(ALLOCATED, "allocate"), MIB);
	release_pages(0, UINT64_MAX);
	release_pages(0, UINT64_MAX);
	end_segment();
	assert_int_equal(rows.count, 1);
	assert_int_equal(sum_bytes(RELEASED, "second"), MIB);
}

TEST(moved_pages_are_held_at_their_new_address)
{
	add_sample(MEMORY_PAGES, 11 * MIB, "moved");
	add_sample(MEMORY_PAGES, 50 * MIB, "replaced");
	memory_tracker_move_extent(tracker, MEMORY_PAGES,
				   &(struct memory_extent){ PID, 10 * MIB, 12 * MIB }, 50 * MIB,
				   get_now());
	release_pages(0, 51 * MIB);
	end_segment();
	assert_int_equal(sum_bytes(RELEASED, NULL), MIB);
	assert_int_equal(sum_bytes(RELEASED, "replaced"), MIB);
	release_pages(51 * MIB, 51 * MIB + PAGE);
	end_segment();
	assert_int_equal(sum_bytes(RELEASED, "moved"), MIB);
}

TEST(a_discarded_segment_loses_no_release_or_oom_kill)
{
	add_sample(MEMORY_PAGES, MIB, "load");
	end_segment();
	release_pages(MIB, 2 * MIB);
	memory_tracker_add_oom_kill(
		tracker, &(struct oom_victim){ get_now(), PID, { .anon_bytes = MIB }, "/a", MIB });
	run_seconds(3);
	begin_segment();
	end_segment();
	assert_int_equal(sum_bytes(RELEASED, "load"), MIB);
	assert_int_equal(rows.items[0].second - rows.items[0].age_seconds, START_SECOND + 1);
	assert_int_equal(segment->oom_kills.count, 1);
	assert_int_equal(segment->tasks.items[segment->oom_kills.items[0].task].tgid, PID);
}

TEST(held_pages_stay_in_the_profile_after_exec_and_exit)
{
	run_seconds(1);
	add_sample(MEMORY_PAGES, MIB, "before_exec");
	memory_tracker_set_usage(tracker, PID, &(struct memory_sizes){ .anon_bytes = 20 * MIB },
				 get_now());
	exec_program(PID, "next");
	processes[PID].sizes.anon_bytes = 3 * MIB;
	add_sample(MEMORY_PAGES, 2 * MIB, "after_exec");
	release_pages(MIB, 2 * MIB);
	run_seconds(1);

	/* Of several measurements in one second, only the first and the final one are stored. */
	for (uint64_t size = 4 * MIB; size <= 7 * MIB; size += MIB)
		memory_tracker_set_usage(tracker, PID, &(struct memory_sizes){ .anon_bytes = size },
					 get_now());
	process_table_handle_exit(&replay->target.table, PID, PID, get_now());
	run_seconds(3);
	assert_null(map_get_pointer(&replay->target.table.processes, PID));
	release_pages(0, UINT64_MAX);
	end_segment();
	assert_int_equal(sum_bytes(TOUCHED, NULL), 2 * MIB);
	assert_int_equal(sum_bytes(RELEASED, NULL), 0);
	assert_usage(PID, "1:10 2:20 2:0 2:3 3:4 3:7 3:0");
	end_segment();
	assert_usage(PID, "");
}

TEST(usage_is_stored_at_a_significant_change_and_in_each_segment)
{
	processes[PID].sizes = (struct memory_sizes){ 10 * MIB, 2 * MIB, 3 * MIB };
	run_seconds(3);
	processes[PID].sizes.anon_bytes += 100 << 10;
	run_seconds(3);
	for (int i = 0; i < 3; i++) {
		processes[PID].sizes.anon_bytes += MIB;
		run_seconds(1);
	}
	run_seconds(5);
	end_segment();
	assert_usage(PID, "1:10 8:11 9:12 10:13");
	run_seconds(2);
	processes[PID].is_zombie = true;
	run_seconds(1);
	end_segment();
	assert_usage(PID, "15:13 18:0");
	assert_memory_equal(&records.items[0].sizes, &processes[PID].sizes,
			    sizeof(struct memory_sizes));
}

TEST(a_decrease_has_the_second_of_its_release)
{
	add_sample(MEMORY_PAGES, MIB, "load");
	run_seconds(5);
	release_pages(MIB, 2 * MIB);
	processes[PID].sizes.anon_bytes -= MIB;
	run_seconds(2);
	end_segment();
	assert_usage(PID, "1:10 6:9");
}

TEST(only_a_rescan_that_finds_another_program_ends_the_address_space)
{
	struct process *process = process_table_get(&replay->target.table, PID);
	add_sample(MEMORY_PAGES, MIB, "first");
	add_sample(MEMORY_PAGES, 2 * MIB, "second");
	processes[PID].maps = "1000-2000 r-xp 00000000 08:01 11 /first\n";
	process->needs_maps_scan = true;
	run_seconds(1);
	release_pages(MIB, 2 * MIB);
	run_seconds(2);

	processes[PID].maps = "1000-2000 r-xp 00000000 08:01 12 /second\n";
	processes[PID].sizes.anon_bytes = 3 * MIB;
	process->needs_maps_scan = true;
	run_seconds(2);
	release_pages(0, UINT64_MAX);
	end_segment();
	assert_int_equal(sum_bytes(RELEASED, "first"), MIB);
	assert_int_equal(sum_bytes(RELEASED, NULL), MIB);
	assert_usage(PID, "1:10 5:3 5:0 6:3");
}

TEST(usage_is_not_buffered_while_samples_are_dropped)
{
	run_seconds(1);
	replay->drain.processor.is_dropping = true;
	size_t row_count = writer_get_row_count(replay->target.output.writer);
	for (int i = 0; i < 5; i++) {
		processes[PID].sizes.anon_bytes += MIB;
		run_seconds(1);
	}
	assert_int_equal(writer_get_row_count(replay->target.output.writer), row_count);
	replay->drain.processor.is_dropping = false;
	run_seconds(1);
	end_segment();
	assert_usage(PID, "1:10 8:15");
}

static int take_read_count(void)
{
	int read_count = 0;
	for (int pid = 0; pid < PID_LIMIT; pid++) {
		read_count += processes[pid].status_read_count;
		processes[pid].status_read_count = 0;
	}
	return read_count;
}

TEST(reads_have_a_budget_in_which_growth_has_priority)
{
	for (int pid = PID; pid < PID_LIMIT; pid++) {
		processes[pid].sizes.anon_bytes = 10 * MIB;
		process_table_get(&replay->target.table, pid);
	}
	run_seconds(1);
	take_read_count();
	run_seconds(60);
	end_segment();
	assert_int_equal(records.count, PID_LIMIT - PID);
	assert_int_equal(take_read_count(), 0);
	assert_int_equal(memory_tracker_get_deadline(tracker), INT64_MAX);

	for (int second = 0; second < 4; second++) {
		processes[PID].sizes.anon_bytes += MIB;
		add_sample(MEMORY_PAGES, second * MIB, "grow");
		for (int pid = PID + 1; pid < PID_LIMIT; pid++)
			process_table_get(&replay->target.table, pid)->last_sample_ns =
				get_now() + 1;
		run_seconds(1);
	}
	end_segment();
	assert_usage(PID, "62:10 62:11 63:12 64:13 65:14");
	/* Some reads are for the identity of a process whose record is stored. */
	assert_in_range(take_read_count(), 400, 2 * (256 + 3 * 50) + 10);
}

TEST(without_privilege_there_are_two_reads_a_second)
{
	replay->target.table.shared_identity.is_enabled = true;
	run_seconds(1);
	take_read_count();
	for (int pid = PID + 1; pid < PID + 30; pid++) {
		processes[pid] =
			(struct simulated_process){ .sizes.anon_bytes = MIB, .is_zombie = true };
		process_mark_sampled(process_table_get(&replay->target.table, pid), get_now());
	}
	run_seconds(3);
	memory_tracker_prepare_flush(tracker);
	assert_int_equal(take_read_count(), 6);
}

TEST(short_lived_processes_are_not_read)
{
	struct process_table *table = &replay->target.table;
	run_seconds(1);
	for (int pid = PID + 1; pid < PID_LIMIT; pid++) {
		processes[pid].sizes.anon_bytes = MIB;
		process_table_handle_fork(table, pid, pid, PID, PID, get_now() + NSEC_PER_SEC / 2);
		if (pid > PID + 2)
			process_table_handle_exit(table, pid, pid, get_now() + NSEC_PER_SEC / 2);
	}
	replay->target.scheduler.now_ns += NSEC_PER_SEC / 2;
	add_cpu_sample(PID + 1);
	replay->target.scheduler.now_ns -= NSEC_PER_SEC / 2;
	run_seconds(2);
	end_segment();
	assert_usage(PID + 1, "3:1");
	assert_usage(PID + 2, "4:1");
	for (int pid = PID + 3; pid < PID_LIMIT; pid++)
		assert_int_equal(processes[pid].status_read_count, 0);
}

TEST(only_the_members_of_a_recorded_cgroup_are_measured)
{
	replay->run.scope = SCOPE_CGROUP;
	struct process_table *table = &replay->target.table;
	const uint32_t outside_child = PID + 1, member_child = PID + 2, entering_pid = PID + 3;
	for (uint32_t pid = PARENT_PID; pid <= entering_pid; pid++)
		processes[pid].sizes.anon_bytes = 10 * MIB;
	processes[PID].cgroup = processes[member_child].cgroup = "/service";
	process_table_get(table, PID)->membership.is_member = true;
	run_seconds(1);
	process_table_handle_fork(table, outside_child, outside_child, PARENT_PID, PARENT_PID,
				  get_now());
	exec_program(outside_child, "outside");
	process_table_handle_fork(table, member_child, member_child, PID, PID, get_now());
	processes[entering_pid].cgroup = "/service";
	add_cpu_sample(entering_pid);
	run_seconds(1);
	processes[PID].cgroup = "/other";
	run_seconds(9);
	end_segment();
	assert_usage(PARENT_PID, "");
	assert_usage(outside_child, "");
	assert_usage(member_child, "3:10");
	assert_usage(entering_pid, "3:10");
	assert_usage(PID, "1:10 5:0");
}

static void set_pagemap_entry(uint64_t address, uint64_t entry)
{
	if (pagemap_fd < 0)
		pagemap_fd = file_create_memfd("pagemap", "", 0);
	assert_int_equal(pwrite(pagemap_fd, &entry, sizeof(entry), address / PAGE * sizeof(entry)),
			 sizeof(entry));
}

TEST(a_victim_keeps_its_last_usage_and_its_pages)
{
	add_sample(MEMORY_PAGES, MIB, "leak");
	set_pagemap_entry(MIB, 0);
	run_seconds(10);
	assert_int_equal(pagemap_open_count, 1);
	memory_tracker_add_oom_kill(tracker, &(struct oom_victim){ get_now() + 5 * NSEC_PER_MSEC,
								   PID,
								   { .anon_bytes = 64 * MIB },
								   "/service",
								   65 * MIB });
	/* The OOM reaper frees the pages while the process still exists. */
	processes[PID].sizes.anon_bytes = MIB;
	memory_tracker_set_usage(tracker, PID, &processes[PID].sizes, get_now() + NSEC_PER_SEC);
	run_seconds(5);
	process_table_handle_exit(&replay->target.table, PID, PID, get_now());
	run_seconds(1);
	end_segment();
	assert_usage(PID, "1:10 11:64 16:0");
	assert_int_equal(sum_bytes(RELEASED, NULL), 0);
	assert_int_equal(segment->oom_kills.count, 1);
	const struct oom_kill *kill = segment->oom_kills.items;
	assert_int_equal(kill->time_ms, (START_SECOND + 11) * 1000 + 5);
	assert_int_equal(kill->sizes.anon_bytes, 64 * MIB);
	assert_int_equal(kill->limit_bytes, 65 * MIB);
	assert_string_equal(kill->limit_cgroup, "/service");
}

TEST(an_audit_releases_only_pages_that_are_certainly_gone)
{
	const char *const names[] = { "present", "swapped", "absent", "retouched", "moved" };
	for (uint64_t i = 0; i < ARRAY_SIZE(names); i++) {
		add_sample(MEMORY_PAGES, i * MIB, names[i]);
		set_pagemap_entry(i * MIB, i < 2 ? UINT64_C(1) << (63 - i) : 0);
	}
	is_page_check_blocked = true;
	run_seconds(15);
	assert_int_equal(pagemap_open_count, 1);
	add_sample(MEMORY_PAGES, 3 * MIB, "new");
	memory_tracker_move_extent(tracker, MEMORY_PAGES,
				   &(struct memory_extent){ PID, 4 * MIB, 5 * MIB }, 9 * MIB,
				   get_now());
	end_segment();
	assert_int_equal(sum_bytes(RELEASED, "absent"), 0);
	is_page_check_blocked = false;
	run_seconds(3);
	end_segment();
	assert_int_equal(sum_bytes(RELEASED, "absent"), MIB);
	assert_int_equal(sum_bytes(RELEASED, NULL), MIB);
}

TEST(an_audit_follows_lost_events_and_reads_real_page_tables)
{
	char *pages =
		mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	pages[0] = pages[PAGE] = 1;
	pagemap_fd = open("/proc/self/pagemap", O_RDONLY);
	add_sample(MEMORY_PAGES, (uintptr_t)pages, "kept");
	add_sample(MEMORY_PAGES, (uintptr_t)pages + PAGE, "discarded");
	run_seconds(60);
	assert_int_equal(pagemap_open_count, 1);
	assert_int_equal(madvise(pages + PAGE, PAGE, MADV_DONTNEED), 0);
	memory_tracker_handle_lost_events(tracker);
	run_seconds(4);
	end_segment();
	assert_int_equal(sum_bytes(RELEASED, "discarded"), MIB);
	assert_int_equal(sum_bytes(RELEASED, NULL), MIB);
	munmap(pages, 2 * PAGE);
}

TEST(past_the_budget_the_period_grows_and_totals_stay_exact)
{
	struct memory_sample sample = { get_now(), PID, 0, MIB, intern_stack("grow") };
	for (int i = 0; i < MEMORY_LIVE_SAMPLES_MAX; i++, sample.address += MIB) {
		assert_int_equal(memory_tracker_get_period_factor(tracker, MEMORY_PAGES), 1);
		memory_tracker_add_sample(tracker, MEMORY_PAGES, &sample);
	}
	assert_int_equal(memory_tracker_get_period_factor(tracker, MEMORY_PAGES), 2);
	assert_int_equal(memory_tracker_get_period_factor(tracker, MEMORY_ALLOCATIONS), 1);
	assert_int_equal(
		process_table_get(&replay->target.table, PID)->memory->samples[MEMORY_PAGES].count,
		MEMORY_LIVE_SAMPLES_MAX / 2);
	release_pages(0, UINT64_MAX);
	run_seconds(60);
	assert_int_equal(memory_tracker_get_period_factor(tracker, MEMORY_PAGES), 1);
	end_segment();
	assert_int_equal(sum_bytes(TOUCHED, "grow"), MEMORY_LIVE_SAMPLES_MAX * MIB);
	assert_int_equal(sum_bytes(RELEASED, "grow"), MEMORY_LIVE_SAMPLES_MAX * MIB);
}

#define WHILE_RECORDING(test) cmocka_unit_test_setup_teardown(test, start_recording, stop_recording)

int main(void)
{
	const struct CMUnitTest tests[] = {
		WHILE_RECORDING(a_release_in_a_later_segment_has_the_stack_and_age_of_its_touch),
		WHILE_RECORDING(a_reused_address_counts_once),
		WHILE_RECORDING(moved_pages_are_held_at_their_new_address),
		WHILE_RECORDING(a_discarded_segment_loses_no_release_or_oom_kill),
		WHILE_RECORDING(held_pages_stay_in_the_profile_after_exec_and_exit),
		WHILE_RECORDING(usage_is_stored_at_a_significant_change_and_in_each_segment),
		WHILE_RECORDING(a_decrease_has_the_second_of_its_release),
		WHILE_RECORDING(only_a_rescan_that_finds_another_program_ends_the_address_space),
		WHILE_RECORDING(usage_is_not_buffered_while_samples_are_dropped),
		WHILE_RECORDING(reads_have_a_budget_in_which_growth_has_priority),
		WHILE_RECORDING(without_privilege_there_are_two_reads_a_second),
		WHILE_RECORDING(short_lived_processes_are_not_read),
		WHILE_RECORDING(only_the_members_of_a_recorded_cgroup_are_measured),
		WHILE_RECORDING(a_victim_keeps_its_last_usage_and_its_pages),
		WHILE_RECORDING(an_audit_releases_only_pages_that_are_certainly_gone),
		WHILE_RECORDING(an_audit_follows_lost_events_and_reads_real_page_tables),
		WHILE_RECORDING(past_the_budget_the_period_grows_and_totals_stay_exact),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
