/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The program that serves capture_memory_sample() of memory_output.h. */
#ifndef BPF_MEMORY_CAPTURE_H
#define BPF_MEMORY_CAPTURE_H
#include "daemon/bpf/hook_capture.h"
#include "daemon/bpf/memory_output.h"

SEC("raw_tp/page_fault_kernel") int capture_memory_request(__u64 *arguments)
{
	if (arguments[0] != CAPTURE_TRIGGER_ADDRESS)
		return 0;
	__u64 thread_id = bpf_get_current_pid_tgid(), now = bpf_ktime_get_ns();
	const struct memory_event *request = bpf_map_lookup_elem(&memory_requests, &thread_id);
	struct hook_control *control = get_hook_control();
	if (!request || !control)
		return 0;
	struct hook_capture *capture = begin_capture(arguments, HOOK_EVENT_MEMORY, now);
	if (!capture)
		return 0;
	capture->event.memory = *request;
	capture->event.memory.time = now;
	capture->event.memory.pid = capture->event.task.pid;
	bpf_map_delete_elem(&memory_requests, &thread_id);
	notify_recorder_if_due(bpf_get_current_task_btf(), control, now);
	return end_capture(arguments, capture, &tracepoint_programs);
}

#endif
