/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Sending memory events for the current task, from a program of any tracing type. */
#ifndef BPF_MEMORY_OUTPUT_H
#define BPF_MEMORY_OUTPUT_H
#include "daemon/bpf/hook_target.h"

/* An arbitrary address in the first page, which is below vm.mmap_min_addr. */
#define CAPTURE_TRIGGER_ADDRESS 0x5f0
#define MEMORY_REQUESTS_MAX 1024

/* The sample that each thread in capture_memory_sample() is waiting to have captured. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MEMORY_REQUESTS_MAX);
	__uint(key_size, sizeof(__u64));
	__uint(value_size, sizeof(struct memory_event));
} memory_requests SEC(".maps");

struct memory_record {
	struct copy_header header;
	struct memory_event event;
};

/* Set the header of @record, and the time and pid of its event. */
static __always_inline void complete_memory_record(struct memory_record *record)
{
	record->header =
		(struct copy_header){ .size = sizeof(record->event), .kind = COPY_MEMORY_EVENT };
	record->event.time = bpf_ktime_get_ns();
	record->event.pid = get_task_pid(bpf_get_current_task_btf());
}

/* Send @event without a stack. Its time and pid are filled in. */
static __always_inline void send_memory_event(const struct memory_event *event)
{
	struct memory_record record = { .event = *event };
	complete_memory_record(&record);
	write_event_record(&record.header, sizeof(record));
}

/*
 * Send @event with the user stack of the current task. Its time and pid are filled in.
 *
 * A capture uses per-CPU buffers and tail calls, but the caller may be preemptible and of any
 * program type. So this function reads an unmapped address, and memory_capture.h captures the task
 * at the tracepoint of the resulting page fault, which runs with interrupts disabled.
 */
static __always_inline void capture_memory_sample(const struct memory_event *event)
{
	__u64 thread_id = bpf_get_current_pid_tgid();
	char byte;
	/* Before Linux 6.4, only the lower half of the result of a map operation is valid. */
	if ((int)bpf_map_update_elem(&memory_requests, &thread_id, event, BPF_ANY) == 0) {
		bpf_probe_read_user(&byte, sizeof(byte), (void *)CAPTURE_TRIGGER_ADDRESS);
		if ((int)bpf_map_delete_elem(&memory_requests, &thread_id) < 0)
			return;
	}
	struct hook_control *control = get_hook_control();
	if (control)
		__sync_fetch_and_add(&control->lost_count, 1);
}

#endif
