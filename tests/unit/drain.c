/* Replays synthetic ring buffers, for events that are rare or unavailable on a live kernel. */
#include "daemon/target/process_table.h"
#include "tests/unit/replay.h"
#include "tests/unit/test.h"

#define REPLAY(name) cleanup(replay_destroy_p) struct replay *name = replay_create()

/* Write the records that @call appends to `out` into the ring buffer of @cpu. */
#define ON_CPU(cpu, call)                                                                          \
	do {                                                                                       \
		cleanup(buffer_free) struct buffer bytes = {};                                     \
		struct buffer *out = &bytes;                                                       \
		call;                                                                              \
		replay_write_ring(replay, cpu, bytes.data, bytes.size);                            \
	} while (0)

static const char *get_mapping_path(struct replay *replay, uint32_t pid, uint64_t address)
{
	struct mapping *mapping =
		process_find_mapping(process_table_get(&replay->target.table, pid), address);
	if (!mapping)
		return "none";
	return mapping->image ? mapping->image->path : "anonymous";
}

TEST(test_rings_are_merged_by_timestamp)
{
	REPLAY(replay);
	ON_CPU(1, replay_append_exec(out, 10, 5, "parent"));
	ON_CPU(0, replay_append_mmap(out, 20, 5, 0x1000, 0x1000, "/parent (deleted)"));
	ON_CPU(1, replay_append_task_event(out, PERF_RECORD_FORK, 30, 6, 5));
	ON_CPU(0, replay_append_sample(out, 40, 6, 0x1800, NULL));
	ON_CPU(1, replay_append_exec(out, 50, 6, "child"));
	ON_CPU(0, replay_append_mmap(out, 60, 6, 0x1000, 0x1000, "/child"));

	assert_int_equal(replay_run_poll_cycle(replay, 45), 1);
	assert_string_equal(get_mapping_path(replay, 6, 0x1800), "/parent");
	assert_int_not_equal(frame_get_image(replay->drain.processor.frames[0]), 0);
	replay_run_poll_cycle(replay, 60);
	assert_string_equal(get_mapping_path(replay, 6, 0x1800), "/child");
	assert_string_equal(get_mapping_path(replay, 5, 0x1800), "/parent");
}

TEST(test_pid_reuse_resets_mappings)
{
	REPLAY(replay);
	ON_CPU(0, replay_append_exec(out, 10, 5, "shell");
	       replay_append_mmap(out, 11, 5, 0x1000, 0x1000, "/shell");
	       replay_append_task_event(out, PERF_RECORD_FORK, 20, 6, 5);
	       replay_append_mmap(out, 21, 6, 0x9000, 0x1000, "/old");
	       replay_append_task_event(out, PERF_RECORD_EXIT, 30, 6, 5));
	replay_run_poll_cycle(replay, 35);
	ON_CPU(1, replay_append_task_event(out, PERF_RECORD_FORK, 40, 6, 5));
	replay_run_poll_cycle(replay, 5 * NSEC_PER_SEC);
	process_table_remove_exited(&replay->target.table);
	assert_string_equal(get_mapping_path(replay, 6, 0x9000), "none");
	assert_string_equal(get_mapping_path(replay, 6, 0x1000), "/shell");
}

TEST(test_overlapping_mmap_splits_mapping)
{
	REPLAY(replay);
	ON_CPU(0, replay_append_exec(out, 1, 5, "p");
	       replay_append_mmap(out, 2, 5, 0x200000, 0x600000, "/program");
	       replay_append_mmap(out, 3, 5, 0x1000, 0x8000, "/library");
	       replay_append_mmap(out, 4, 5, 0x3000, 0x1000, "//anon");
	       replay_append_mmap(out, 5, 5, 0x400000, 0x200000, "//anon"));
	replay_run_poll_cycle(replay, 9);
	assert_string_equal(get_mapping_path(replay, 5, 0x2fff), "/library");
	assert_string_equal(get_mapping_path(replay, 5, 0x3000), "anonymous");
	assert_int_equal(
		process_find_mapping(process_table_get(&replay->target.table, 5), 0x4000)->offset,
		0x3000);
	assert_string_equal(get_mapping_path(replay, 5, 0x400000), "/program");
}

TEST(test_forks_respect_mapping_limit)
{
	REPLAY(replay);
	ON_CPU(0, replay_append_exec(out, 1, 4, "small");
	       replay_append_mmap(out, 1, 4, 0x1000, 0x1000, "/small");
	       replay_append_exec(out, 1, 5, "large"));
	for (uint64_t i = 1; i <= 1000; i++) {
		ON_CPU(0, replay_append_mmap(out, 2, 5, i << 16, 0x1000, "/large"));
		replay_run_poll_cycle(replay, 2);
	}
	size_t max_mapping_count = 0;
	for (uint32_t pid = 6; pid < 2000; pid++) {
		ON_CPU(0, replay_append_task_event(out, PERF_RECORD_FORK, 3, pid, 5));
		replay_run_poll_cycle(replay, 3);
		max_mapping_count = MAX(max_mapping_count, replay->target.table.mapping_count);
	}
	assert_in_range(max_mapping_count, 500000, 512 << 10);
	assert_int_equal(replay->target.table.mapping_count, 1);
	assert_string_equal(get_mapping_path(replay, 4, 0x1000), "/small");
	assert_true(process_table_get(&replay->target.table, 6)->needs_maps_scan);
}

TEST(test_idle_cpu_records_only_interrupt_samples)
{
	REPLAY(replay);
	ON_CPU(0, replay_append_sample(out, 1, 0, 0, (uint64_t[]){ 0x1000, 0x2000, 0 }));
	assert_int_equal(replay_run_poll_cycle(replay, 1), 0);
	ON_CPU(0, replay_append_sample(
			  out, 2, 0, 0,
			  (uint64_t[]){ 0x3000, REPLAY_SOFTIRQ + 9, REPLAY_ENTRY + 9, 0x1000, 0 }));
	assert_int_equal(replay_run_poll_cycle(replay, 2), 1);
	assert_int_equal(frame_get_offset(replay->drain.processor.frames[1]), REPLAY_SOFTIRQ + 8);
	assert_int_equal(replay->drain.processor.frames[3] & (FRAME_FLAGS | FRAME_OFFSET_MASK),
			 FRAME_INTERRUPTED | 0x1000);
	assert_int_equal(replay->status.truncated_count, 0);
}

TEST(test_exiting_task_has_complete_stack)
{
	REPLAY(replay);
	ON_CPU(0, replay_append_sample(
			  out, 1, 5, 0x1234,
			  (uint64_t[]){ 0x3000, REPLAY_DO_EXIT + 9, REPLAY_ENTRY + 9, 0 }));
	replay_run_poll_cycle(replay, 1);
	assert_int_equal(replay->status.truncated_count, 0);
	ON_CPU(0, replay_append_sample(out, 2, 5, 0x1234,
				       (uint64_t[]){ 0x3000, REPLAY_ENTRY + 9, 0 }));
	replay_run_poll_cycle(replay, 2);
	assert_int_equal(replay->status.truncated_count, 1);
}

TEST(test_nmi_in_entry_code_without_user_registers_is_truncated)
{
	REPLAY(replay);
	ON_CPU(0, replay_append_sample(out, 1, 5, 0, (uint64_t[]){ REPLAY_ENTRY + 9, 0 }));
	assert_int_equal(replay_run_poll_cycle(replay, 1), 1);
	assert_int_equal(replay->status.truncated_count, 1);
}

TEST(test_guest_samples_have_guest_frame)
{
	REPLAY(replay);
	uint64_t guest_image = segment_output_intern_image(
		&replay->target.output,
		&(struct image_info){ IMAGE_KERNEL_DYNSYM, "[guest]", "", "" });
	ON_CPU(0, replay_append_exec(out, 1, 5, "vmm");
	       replay_append_mmap(out, 1, 5, 0x1000, 0x1000, "/vmm"));
	const uint16_t modes[] = { PERF_RECORD_MISC_GUEST_KERNEL, PERF_RECORD_MISC_GUEST_USER };
	for (size_t i = 0; i < ARRAY_SIZE(modes); i++) {
		ON_CPU(0, replay_append_sample(out, 2, 5, 0x1800, NULL);
		       ((struct perf_event_header *)out->data)->misc = modes[i]);
		assert_int_equal(replay_run_poll_cycle(replay, 2), 1);
		assert_int_equal(replay->drain.processor.frames[0], guest_image);
		assert_int_equal(frame_get_offset(replay->drain.processor.frames[1]), 0x800);
	}
}

TEST(test_records_wrap_around_ring_buffer)
{
	REPLAY(replay);
	for (int64_t time = 1; time < 500; time++) {
		ON_CPU(0, replay_append_stack_chunk(out, time, 0));
		assert_int_equal(replay_run_poll_cycle(replay, time), 0);
		ON_CPU(0, replay_append_sample(out, time, 5, time << 8, NULL));
		assert_int_equal(replay_run_poll_cycle(replay, time), 1);
		assert_int_equal(replay->drain.record.sample.regs.value[REG_PC], time << 8);
		assert_int_equal(replay->drain.record.sample.ranges[0].address, time);
	}
}

TEST(test_lost_and_throttled_samples_are_counted)
{
	REPLAY(replay);
	const uint64_t lost[] = { REPLAY_SAMPLER_ID, 30 }, throttle[] = { 0, REPLAY_SAMPLER_ID, 0 };
	ON_CPU(0, replay_append_record(out, PERF_RECORD_LOST, 0, 1, lost, sizeof(lost));
	       replay_append_stack_chunk(out, 0, 20); replay_append_sample(out, 2, 5, 0x1000, NULL);
	       replay_append_record(out, PERF_RECORD_THROTTLE, 0, 1000000, throttle,
				    sizeof(throttle));
	       replay_append_record(out, PERF_RECORD_UNTHROTTLE, 0, 4000000, throttle,
				    sizeof(throttle)));
	replay_run_poll_cycle(replay, 5000000);
	assert_int_equal(replay->drain.lost_record_count, 30);
	assert_int_equal(replay->status.losses[LOSS_THROTTLED], 3);
}

TEST(test_throttled_fractions_of_period_are_summed)
{
	REPLAY(replay);
	const uint64_t throttle[] = { 0, REPLAY_SAMPLER_ID, 0 };
	/* Ten intervals of 0.4 periods each. */
	for (int64_t tick_ns = 4000000; tick_ns <= 40000000; tick_ns += 4000000) {
		ON_CPU(0, replay_append_record(out, PERF_RECORD_THROTTLE, 0, tick_ns - 400000,
					       throttle, sizeof(throttle));
		       replay_append_record(out, PERF_RECORD_UNTHROTTLE, 0, tick_ns, throttle,
					    sizeof(throttle)));
		replay_run_poll_cycle(replay, tick_ns);
	}
	assert_int_equal(replay->status.losses[LOSS_THROTTLED], 4);
}

static void store_gap_end(void *context, int64_t end)
{
	*(int64_t *)context = end;
}

TEST(test_gap_requires_ring_overflow)
{
	REPLAY(replay);
	int64_t gap_end = 0;
	replay->drain.on_gap = store_gap_end;
	replay->drain.gap_context = &gap_end;
	const uint64_t lost[] = { REPLAY_SAMPLER_ID, 30 };
	ON_CPU(0, replay_append_sample(out, 10 * NSEC_PER_SEC, 5, 0x1000, NULL);
	       replay_append_record(out, PERF_RECORD_LOST, 0, 11 * NSEC_PER_SEC, lost,
				    sizeof(lost));
	       replay_append_sample(out, 20 * NSEC_PER_SEC, 5, 0x1000, NULL));
	replay_run_poll_cycle(replay, 20 * NSEC_PER_SEC);
	assert_int_equal(gap_end, 0);

	ON_CPU(0, replay_append_record(out, PERF_RECORD_LOST, 0, 30 * NSEC_PER_SEC, lost,
				       sizeof(lost)));
	ON_CPU(1, replay_append_sample(out, 30 * NSEC_PER_SEC - 1, 5, 0x1000, NULL));
	replay_run_poll_cycle(replay, 31 * NSEC_PER_SEC);
	assert_int_equal(gap_end, 30 * NSEC_PER_SEC - 1);
	assert_int_equal(replay->drain.lost_record_count, 60);
}

TEST(test_dynamic_kernel_symbols_are_bounded_and_replaceable)
{
	cleanup(dynamic_ksyms_free) struct dynamic_ksyms code = {};
	dynamic_ksyms_load_kallsyms(
		&code,
		"ffffffffc0005000 t other\t[b]\nffffffffc0001040 T second\t[a]\n"
		"ffffffff81000000 T _stext\nffffffffc0001000 t first\t[a]\n"
		"ffffffffc0009000 t bpf_prog_old\t[bpf]\n",
		"a 4096 0 - Live 0xffffffffc0001000\nb 4096 0 - Live 0xffffffffc0005000 (O)\n");
	assert_string_equal(dynamic_ksyms_find_symbol(&code, 0xffffffffc000103f)->name, "first");
	assert_string_equal(dynamic_ksyms_find_symbol(&code, 0xffffffffc0001fff)->image_name,
			    "[a]");
	assert_null(dynamic_ksyms_find_symbol(&code, 0xffffffffc0002000));

	dynamic_ksyms_apply_record(&code, 0xffffffffc0009000, 0, NULL);
	assert_null(dynamic_ksyms_find_symbol(&code, 0xffffffffc0009010));
	dynamic_ksyms_apply_record(&code, 0xffffffffc0009000, 0x20, "bpf_prog_new");
	assert_string_equal(dynamic_ksyms_find_symbol(&code, 0xffffffffc0009010)->name,
			    "bpf_prog_new");
	assert_null(dynamic_ksyms_find_symbol(&code, 0xffffffffc0009020));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_rings_are_merged_by_timestamp),
		cmocka_unit_test(test_pid_reuse_resets_mappings),
		cmocka_unit_test(test_overlapping_mmap_splits_mapping),
		cmocka_unit_test(test_forks_respect_mapping_limit),
		cmocka_unit_test(test_idle_cpu_records_only_interrupt_samples),
		cmocka_unit_test(test_exiting_task_has_complete_stack),
		cmocka_unit_test(test_nmi_in_entry_code_without_user_registers_is_truncated),
		cmocka_unit_test(test_guest_samples_have_guest_frame),
		cmocka_unit_test(test_records_wrap_around_ring_buffer),
		cmocka_unit_test(test_lost_and_throttled_samples_are_counted),
		cmocka_unit_test(test_throttled_fractions_of_period_are_summed),
		cmocka_unit_test(test_gap_requires_ring_overflow),
		cmocka_unit_test(test_dynamic_kernel_symbols_are_bounded_and_replaceable),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
