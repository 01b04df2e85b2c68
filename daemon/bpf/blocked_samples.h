/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The part of the stack capture program that detects the clock samples that the kernel drops. While
 * bpf_prog_active is set, as it is in BPF map system calls and in kprobe and tracepoint programs,
 * the kernel neither runs a perf event's program nor writes the sample. Raw tracepoint programs are
 * exempt, and the one on hrtimer_expire_exit runs in the same interrupt. That program writes the
 * sample through another event.
 */
#ifndef BPF_BLOCKED_SAMPLES_H
#define BPF_BLOCKED_SAMPLES_H
#include "daemon/bpf/program.h"

#include <bpf/bpf_core_read.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct hrtimer {
	void *function;
};

struct hw_perf_event {
	struct hrtimer hrtimer;
};

struct perf_event_attr___kernel {
	__u64 config1, config2;
};

struct perf_event {
	struct perf_event_attr___kernel attr;
	struct hw_perf_event hw;
};

struct bpf_perf_event_data_kern {
	struct perf_event *event;
};
#pragma clang attribute pop

/* The output events, indexed by a timer's attr.config1. The loader sets the map's size. */
struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(__u32));
} blocked_outputs SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(__u32));
} stack_capture_ran SEC(".maps");

/* Return this CPU's flag if @event, an unchecked address, is a timer with @cookie; else NULL. */
static __always_inline __u32 *get_stack_capture_flag(struct perf_event *event, __u64 cookie)
{
	__u32 zero = 0;
	if (BPF_CORE_READ(event, attr.config2) != cookie)
		return NULL;
	return bpf_map_lookup_elem(&stack_capture_ran, &zero);
}

static __always_inline void record_stack_capture_run(struct bpf_perf_event_data *context,
						     __u64 cookie)
{
	struct bpf_perf_event_data_kern *kernel_context = (void *)context;
	__u32 *has_run = get_stack_capture_flag(BPF_CORE_READ(kernel_context, event), cookie);
	if (has_run)
		*has_run = 1;
}

/*
 * Return the event of the expired @hrtimer if it has @cookie and the stack capture program did not
 * run for it; otherwise NULL.
 */
static __always_inline struct perf_event *get_blocked_event(void *hrtimer, __u64 cookie)
{
	struct perf_event *event = hrtimer - bpf_core_field_offset(struct perf_event, hw.hrtimer);
	__u32 *has_run = get_stack_capture_flag(event, cookie);
	if (!has_run)
		return NULL;
	if (!*has_run)
		return event;
	*has_run = 0;
	return NULL;
}

/*
 * The kernel adds the registers and both stacks to the output event's sample. The data is unused.
 */
static __always_inline void write_blocked_sample(void *context, struct perf_event *event)
{
	__u32 index = BPF_CORE_READ(event, attr.config1);
	bpf_perf_event_output(context, &blocked_outputs, index, &index, sizeof(index));
}

#endif
