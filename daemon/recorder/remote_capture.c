#include "daemon/recorder/remote_capture.h"

#include <errno.h>
#include <sys/param.h>

#include "daemon/bpf/objects.h"
#include "daemon/bpf/user_stack.h"
#include "daemon/runtime/runtime.h"

/* Go and OCaml copy two stacks. */
#define PAYLOADS_SIZE (2 * COPY_STACK_MAX + PROGRAM_LIST_MAX * PROBE_DATA_MAX)

#define DECLARE_PROGRAM(name) native_program_fn name##_run_program;
BPF_RUNTIMES(DECLARE_PROGRAM)

#define ROW(name) { #name, name##_run_program },
static const struct {
	const char *name;
	native_program_fn *run;
} native_programs[] = { BPF_RUNTIMES(ROW) };

/* The capture in progress. It is global because BPF helpers take no context. */
static struct {
	struct process *process;
	struct sample *sample;
	struct scratch scratch;
	size_t used_size;
	alignas(8) uint8_t payloads[PAYLOADS_SIZE];
} capture;

struct scratch *program_get_scratch(void)
{
	return &capture.scratch;
}

void program_write_record(PROGRAM_CONTEXT, struct copy_header *record, __u64)
{
	if (record->size > sizeof(capture.payloads) - capture.used_size)
		return;
	void *payload = memcpy(capture.payloads + capture.used_size, record + 1, record->size);
	capture.used_size += roundup(record->size, 8);
	sample_add_record(capture.sample, record, payload);
}

long bpf_probe_read_user(void *data, __u32 size, const void *address)
{
	if (process_read_memory(capture.process, (uintptr_t)address, data, size))
		return 0;
	memset(data, 0, size);
	return -EFAULT;
}

__u64 bpf_get_current_pid_tgid(void)
{
	return (uint64_t)capture.sample->pid << 32 | capture.sample->tid;
}

__u64 bpf_get_current_uid_gid(void)
{
	return capture.sample->uid;
}

__u64 bpf_ktime_get_ns(void)
{
	return capture.sample->time;
}

static void run_program(const struct runtime_program_use *program)
{
	capture.scratch.setting = *program->setting;
	for (size_t i = 0; i < ARRAY_SIZE(native_programs); i++)
		if (strcmp(native_programs[i].name, program->name) == 0)
			native_programs[i].run(0, &capture.scratch);
}

void remote_capture_run(struct process *process, const struct thread_context *thread,
			struct sample *sample)
{
	struct runtime_program_use programs[PROGRAM_LIST_MAX];
	size_t program_count = runtime_list_programs(process, programs);
	uint32_t program_flags = 0;
	for (size_t i = 0; i < program_count; i++)
		program_flags |= programs[i].setting->flags;

	capture.process = process;
	capture.sample = sample;
	capture.scratch.thread = *thread;
	capture.used_size = 0;
	send_user_stack(0, &capture.scratch, program_flags);
	for (size_t i = 0; i < program_count; i++)
		run_program(&programs[i]);
}
