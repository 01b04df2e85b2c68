/* Processes the input as the contents of a perf ring, up to the sealed batch of a segment. */
#include "daemon/target/process_table.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/replay.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	cleanup(replay_destroy_p) struct replay *replay = replay_create();
	struct ring *ring = replay->drain.rings.items;
	replay_use_task_timers(replay, 5);
	/* Start near the end of the ring, so that a record wraps around. */
	ring->head = ring->tail = ring->control->data_head = REPLAY_RING_SIZE - 256;
	replay_write_ring(replay, 0, data, MIN(size, REPLAY_RING_SIZE) & ~7UL);

	unsampled_begin_cycle(&replay->drain.unsampled, true);
	size_t sample_count = replay_run_poll_cycle(replay, INT64_MAX / 2);
	unsampled_end_cycle(&replay->drain.unsampled, true);
	fuzz_require(sample_count == replay->status.sample_count && ring->tail <= ring->head);
	process_table_remove_exited(&replay->target.table);
	map_for_each(slot, &replay->target.table.processes) {
		const struct process *process = slot->pointer;
		uint64_t end = 0;
		array_for_each(mapping, &process->mappings) {
			fuzz_require(end <= mapping->start && mapping->start < mapping->end);
			end = mapping->end;
		}
	}
	cleanup(batch_free_p) struct batch *batch =
		writer_finalize_batch(replay->target.output.writer, 0);
	fuzz_require(batch);
	return 0;
}

void fuzz_generate_seeds(void (*add)(const void *data, size_t size))
{
	cleanup(buffer_free) struct buffer out = {};
	const uint64_t lost[] = { REPLAY_SAMPLER_ID, 3 }, throttle[] = { 0, REPLAY_SAMPLER_ID, 0 };
	const uint64_t symbol[] = { 0xffffffffc0000000, 64, 'b' };
	replay_append_exec(&out, 1, 5, "program");
	replay_append_mmap(&out, 2, 5, 0x1000, 0x8000, "/program");
	replay_append_mmap(&out, 3, 5, 0x8000, 0x8000, "//anon");
	replay_append_task_event(&out, PERF_RECORD_FORK, 4, 6, 5);
	replay_append_record(&out, PERF_RECORD_LOST, 0, 5, lost, sizeof(lost));
	replay_append_record(&out, PERF_RECORD_THROTTLE, 0, 5, throttle, sizeof(throttle));
	replay_append_record(&out, PERF_RECORD_UNTHROTTLE, 0, 6, throttle, sizeof(throttle));
	replay_append_record(&out, PERF_RECORD_KSYMBOL, 0, 6, symbol, sizeof(symbol));
	replay_append_switch(&out, 6, 6, 6, true);
	replay_append_switch(&out, 7, 6, 6, false);
	replay_append_stack_chunk(&out, 0, 1);
	replay_append_sample(&out, 7, 6, 0x9000, (uint64_t[]){ 0x3000, REPLAY_ENTRY + 9, 0 });
	replay_append_task_event(&out, PERF_RECORD_EXIT, 8, 6, 5);
	add(out.data, out.size);
}
