#include "tests/unit/replay.h"

#include <stdio.h>

#include "daemon/bpf/shared.h"
#include "daemon/target/process_table.h"

struct replay *replay_create(void)
{
	struct replay *replay = calloc(1, sizeof(*replay));
	replay->run = (struct run_info){
		.has_callgraph = true,
		.event_count = 1,
		.events = { { .name = "clock", .period = 1000000, .period_ns = 1000000 } }
	};
	struct mock_target *target = &replay->target;
	mock_target_init(target, writer_create("s", &replay->run, 0, 1));
	target->output.status = target->table.status = &replay->status;
	target->table.has_unread_change = drain_has_unread_change;
	target->table.context = &replay->drain;
	replay->kernel = (struct kernel){
		.info = &replay->kernel_info,
		.output = &target->output,
		.modules = { &target->scheduler, &target->output, target->table.access, {} },
	};
	replay->kernel_info = (struct kernel_info){
		.path = "/proc/kallsyms",
		.callchain_depth_max = 127,
		.region_count = 4,
		.regions = { { 0, 0x10000, REPLAY_KERNEL, REGION_CODE },
			     { 0, 0x100, REPLAY_KERNEL + REPLAY_ENTRY, REGION_KERNEL_ENTRY },
			     { 0, 0x100, REPLAY_KERNEL + REPLAY_SOFTIRQ, REGION_SOFTIRQ },
			     { 0, 0x100, REPLAY_KERNEL + REPLAY_DO_EXIT, REGION_NO_USER_STACK } },
	};
	map_put(&replay->sources.by_id, REPLAY_SAMPLER_ID, 1);
	map_put(&replay->sources.by_id, REPLAY_STACK_CAPTURE_ID, RING_SOURCE_STACK_CAPTURE);
	replay->sources.sample_types[0] = PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER;
	replay->sources.intervals[0][0] = replay->run.events[0].period_ns;

	replay->drain.processor.sources = &replay->sources;
	replay->drain.processor.table = &target->table;
	replay->drain.processor.kernel = &replay->kernel;
	replay->drain.processor.run = &replay->run;
	for (uint32_t cpu = 0; cpu < REPLAY_CPU_COUNT; cpu++)
		ring_init(array_add(&replay->drain.rings),
			  calloc(1, getpagesize() + REPLAY_RING_SIZE), REPLAY_RING_SIZE, cpu,
			  &replay->sources);
	return replay;
}

void replay_destroy(struct replay *replay)
{
	array_for_each(ring, &replay->drain.rings)
		free(ring->control);
	drain_free(&replay->drain);
	process_table_free(&replay->target.table);
	image_free_all(&replay->target.images);
	writer_destroy(replay->target.output.writer);
	dynamic_ksyms_free(&replay->kernel.modules.symbols);
	map_free(&replay->sources.by_id);
	free(replay);
}

void replay_use_task_timers(struct replay *replay, uint32_t target_pid)
{
	replay->sources.task_timer_mask = 1;
	replay->sources.intervals[0][1] = INT64_MAX;
	replay->status.sampling_start_ns = 1;
	if (!unsampled_start(&replay->drain.unsampled, &replay->drain.processor, target_pid))
		abort();
}

void replay_write_ring(struct replay *replay, uint32_t cpu, const void *data, size_t size)
{
	struct ring *ring = &replay->drain.rings.items[cpu];
	for (size_t i = 0; i < size; i++)
		((uint8_t *)ring->data)[ring->control->data_head++ % ring->size] =
			((const uint8_t *)data)[i];
}

static void add_header(struct buffer *out, uint32_t type, uint16_t misc, size_t size)
{
	struct perf_event_header header = { type, misc, sizeof(header) + size };
	buffer_add(out, &header, sizeof(header));
}

static void add_thread_record(struct buffer *out, uint32_t type, uint16_t misc, int64_t time,
			      uint32_t pid, uint32_t tid, const void *fields, size_t size)
{
	const uint64_t trailer[] = { (uint64_t)tid << 32 | pid, time, REPLAY_SAMPLER_ID };
	add_header(out, type, misc, size + sizeof(trailer));
	buffer_add(out, fields, size);
	buffer_add(out, trailer, sizeof(trailer));
}

void replay_append_record(struct buffer *out, uint32_t type, uint16_t misc, int64_t time,
			  const void *fields, size_t size)
{
	add_thread_record(out, type, misc, time, 0, 0, fields, size);
}

void replay_append_switch(struct buffer *out, int64_t time, uint32_t pid, uint32_t tid, bool is_in)
{
	add_thread_record(out, PERF_RECORD_SWITCH, is_in ? 0 : PERF_RECORD_MISC_SWITCH_OUT, time,
			  pid, tid, "", 0);
}

void replay_append_thread_exit(struct buffer *out, int64_t time, uint32_t pid, uint32_t tid)
{
	const uint32_t fields[6] = { pid, pid, tid, tid };
	add_thread_record(out, PERF_RECORD_EXIT, 0, time, pid, tid, fields, sizeof(fields));
}

void replay_append_task_event(struct buffer *out, uint32_t type, int64_t time, uint32_t pid,
			      uint32_t parent)
{
	const uint32_t fields[6] = { pid, parent, pid, parent };
	replay_append_record(out, type, 0, time, fields, sizeof(fields));
}

void replay_append_exec(struct buffer *out, int64_t time, uint32_t pid, const char *comm)
{
	struct {
		uint32_t pid, tid;
		char comm[16];
	} fields = { pid, pid, "" };
	snprintf(fields.comm, sizeof(fields.comm), "%s", comm);
	replay_append_record(out, PERF_RECORD_COMM, PERF_RECORD_MISC_COMM_EXEC, time, &fields,
			     sizeof(fields));
}

void replay_append_mmap(struct buffer *out, int64_t time, uint32_t pid, uint64_t start,
			uint64_t size, const char *path)
{
	struct {
		uint32_t pid, tid;
		uint64_t start, size, rest[5];
		char path[32];
	} fields = { pid, pid, start, size, {}, "" };
	snprintf(fields.path, sizeof(fields.path), "%s", path);
	replay_append_record(out, PERF_RECORD_MMAP2, 0, time, &fields, sizeof(fields));
}

void replay_append_stack_chunk(struct buffer *out, uint64_t address, uint32_t uid)
{
	const uint64_t start[] = { REPLAY_STACK_CAPTURE_ID, 0, 0 };
	const uint8_t bytes[68] = {};
	struct copy_header header = { address, 64, COPY_MEMORY_RANGE, { uid } };
	add_header(out, PERF_RECORD_SAMPLE, 0, sizeof(start) + 4 + sizeof(header) + sizeof(bytes));
	buffer_add(out, start, sizeof(start));
	buffer_add_u32(out, sizeof(header) + sizeof(bytes));
	buffer_add(out, &header, sizeof(header));
	buffer_add(out, bytes, sizeof(bytes));
}

void replay_append_sample(struct buffer *out, int64_t time, uint32_t pid, uint64_t ip,
			  const uint64_t *callchain)
{
	size_t depth = 0;
	while (callchain && callchain[depth])
		depth++;
	const uint64_t start[] = { REPLAY_SAMPLER_ID,
				   depth ? REPLAY_KERNEL + callchain[0] : ip,
				   (uint64_t)pid << 32 | pid,
				   time,
				   depth + 1,
				   PERF_CONTEXT_KERNEL };
	/* The ABI, then the registers, of which the ninth is the PC. */
	const uint64_t regs[1 + REG_COUNT] = { ip ? PERF_SAMPLE_REGS_ABI_64 : 0, [9] = ip };
	size_t regs_size = ip ? sizeof(regs) : sizeof(*regs);
	add_header(out, PERF_RECORD_SAMPLE, depth ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER,
		   sizeof(start) + 8 * depth + regs_size);
	buffer_add(out, start, sizeof(start));
	for (size_t i = 0; i < depth; i++)
		buffer_add_u64(out, REPLAY_KERNEL + callchain[i]);
	buffer_add(out, regs, regs_size);
}

bool replay_has_diagnostic(const struct replay *replay, const char *text)
{
	for (size_t i = 0; i < STATUS_DIAGNOSTICS_MAX; i++)
		if (strstr(replay->status.diagnostics[i], text))
			return true;
	return false;
}

int replay_set_file_contents(int fd, const void *data, size_t size)
{
	if (ftruncate(fd, 0) < 0 || pwrite(fd, data, size, 0) != (ssize_t)size ||
	    lseek(fd, 0, SEEK_SET) < 0)
		abort();
	return fd;
}

size_t replay_run_poll_cycle(struct replay *replay, int64_t time)
{
	replay->target.scheduler.now_ns = time;
	replay->target.scheduler.poll_cycle++;
	return drain_process_records(&replay->drain, time);
}
