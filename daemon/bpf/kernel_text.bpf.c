// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Copies kernel code for usercopy.c. It runs through BPF_PROG_TEST_RUN, and is never attached. */
#include <linux/bpf.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "daemon/bpf/kernel_text.h"

struct task_struct {
	int pagefault_disabled;
} __attribute__((preserve_access_index));

struct kernel_text output;

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* The arguments are an address and a size. Returns 0 on success. */
SEC("raw_tp") int read_kernel_text(struct bpf_raw_tracepoint_args *context)
{
	struct task_struct *task = (void *)bpf_get_current_task();
	output.pagefault_disabled_offset = bpf_core_field_offset(task->pagefault_disabled);
	__u64 size = context->args[1];
	if (size > sizeof(output.code))
		return 1;
	return bpf_probe_read_kernel(output.code, size, (void *)context->args[0]) != 0;
}
