/* Processes the input as the contents of the hook ring, up to the sealed batch of a segment. */
#include <linux/bpf.h>

#include "tests/fuzz/fuzz.h"
#include "tests/unit/replay.h"

#define RING_SIZE 16384UL

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	alignas(8) static uint8_t ring_data[2 * RING_SIZE];
	unsigned long consumer_position = 0, producer_position = MIN(size, RING_SIZE) & ~7UL;
	memset(ring_data, 0, sizeof(ring_data));
	if (size)
		memcpy(ring_data, data, producer_position);

	cleanup(replay_destroy_p) struct replay *replay = replay_create();
	struct hook_control control = {};
	struct hook_processor *hooks = &replay->drain.hooks;
	hooks->stacks.processor = &replay->drain.processor;
	hooks->control = &control;
	hooks->waits = (struct wait_processor){ .stacks = &hooks->stacks, .control = &control };
	hooks->ring = (struct hook_ring){ .buffer = { .consumer_position = &consumer_position,
						      .producer_position = &producer_position,
						      .data = ring_data,
						      .size = RING_SIZE } };
	replay->drain.memory = memory_tracker_create(&replay->drain.processor);
	fuzz_require(replay_run_poll_cycle(replay, INT64_MAX / 2) == 0);
	fuzz_require(consumer_position <= hooks->ring.position && !replay->status.sample_count);
	cleanup(batch_free_p) struct batch *batch =
		writer_finalize_batch(replay->target.output.writer, 0);
	fuzz_require(batch);
	return 0;
}

static void append_record(struct buffer *out, struct copy_header header, const void *payload)
{
	uint64_t length = sizeof(header) + header.size;
	buffer_add(out, &length, BPF_RINGBUF_HDR_SZ);
	buffer_add(out, &header, sizeof(header));
	buffer_add(out, payload, header.size);
}

/* Append one event of each type, and an OOM kill, for the task of @capture. */
static void append_memory_events(struct buffer *out, struct hook_event capture)
{
	for (uint32_t type = 0; type <= MEMORY_EVENT_FREED; type++) {
		capture.type = HOOK_EVENT_MEMORY;
		capture.kernel_depth = 0;
		capture.memory = (struct memory_event){ .time = capture.time,
							.pid = capture.task.pid,
							.type = type,
							.address = 0x10000,
							.size = 0x1000,
							.weight_bytes = 0x40000 };
		if (type == MEMORY_EVENT_TOUCHED || type == MEMORY_EVENT_ALLOCATED)
			append_record(out,
				      (struct copy_header){ .size = HOOK_EVENT_FIXED_SIZE,
							    .kind = COPY_HOOK_EVENT },
				      &capture);
		else
			append_record(out,
				      (struct copy_header){ .size = sizeof(capture.memory),
							    .kind = COPY_MEMORY_EVENT },
				      &capture.memory);
	}
	struct oom_event kill = { .time = capture.time,
				  .pid = capture.task.pid,
				  .cgroup_depth = 2,
				  .cgroup_names = "leaf\0parent" };
	append_record(out, (struct copy_header){ .size = sizeof(kill), .kind = COPY_OOM_EVENT },
		      &kill);
}

void fuzz_generate_seeds(void (*add)(const void *data, size_t size))
{
	cleanup(buffer_free) struct buffer out = {};
	static const uint64_t stack[8] = { 0x2000 };
	struct hook_event event = { .time = 900,
				    .start_ns = 100,
				    .runnable_ns = 200,
				    .throttled_ns = 50,
				    .blocked_weight_ns = 600000,
				    .runnable_weight_ns = 200000,
				    .thread.regs = { .ip = 0x1000, .sp = 0x7000 },
				    .task = { 5, 5, "waiter" },
				    .cpu_holder = { 6, 6, "holder" },
				    .wakee_tid = 5,
				    .flags = HOOK_HAS_CONTEXT | HOOK_HAS_MEMORY,
				    .kernel_depth = 2,
				    .kernel_stack = { REPLAY_ENTRY - 9, REPLAY_ENTRY + 9 } };
	for (uint32_t cpu = 0; cpu < 2; cpu++)
		append_record(
			&out,
			(struct copy_header){ 0x7000, sizeof(stack), COPY_MEMORY_RANGE, { cpu } },
			stack);
	for (uint32_t cpu = 0; cpu < 2; cpu++) {
		event.type = cpu ? HOOK_EVENT_RESUMED : HOOK_EVENT_WAKING;
		append_record(&out,
			      (struct copy_header){ 0,
						    HOOK_EVENT_FIXED_SIZE + 2 * sizeof(uint64_t),
						    COPY_HOOK_EVENT,
						    { cpu } },
			      &event);
	}
	append_memory_events(&out, event);
	add(out.data, out.size);
}
