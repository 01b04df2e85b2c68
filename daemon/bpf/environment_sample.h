/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The environment of program.h for CPU samples: records go to the CPU's perf ring. */
#ifndef BPF_ENVIRONMENT_SAMPLE_H
#define BPF_ENVIRONMENT_SAMPLE_H
#include <linux/bpf_perf_event.h>

#include "daemon/bpf/environment_kernel.h"

#define PROGRAM_SECTION "perf_event"
#define PROGRAM_ARGUMENT struct bpf_perf_event_data *
#define PROGRAM_CONTEXT struct bpf_perf_event_data *
#define PROGRAM_GET_CONTEXT(argument) (argument)

struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(__u32));
} rings SEC(".maps");

static __always_inline void program_write_record(PROGRAM_CONTEXT context,
						 struct copy_header *record, __u64 size)
{
	bpf_perf_event_output(context, &rings, BPF_F_CURRENT_CPU, record, size);
}

/* Returning 1 makes the kernel write the perf sample too. */
static __always_inline int program_finish_capture(void)
{
	return 1;
}

#endif
