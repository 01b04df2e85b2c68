/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The output of kernel_text.bpf.c. */
#ifndef BPF_KERNEL_TEXT_H
#define BPF_KERNEL_TEXT_H
#include <linux/types.h>

struct kernel_text {
	__u32 pagefault_disabled_offset; /* in struct task_struct */
	__u8 code[8192];
};

#endif
