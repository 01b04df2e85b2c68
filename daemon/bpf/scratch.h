/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The working memory of one capture, which passes from each program to the next. */
#ifndef BPF_SCRATCH_H
#define BPF_SCRATCH_H
#include "daemon/bpf/shared.h"

#define PAGE_SIZE 4096UL

struct scratch {
	struct thread_context thread;
	/* The end of the thread's normal stack, even when it runs on an alternate one. */
	__u64 stack_end;
	struct program_setting setting; /* of the running program */
	__u64 pending_count;
	struct program_setting pending_settings[PROGRAM_LIST_MAX - 1];
	/* The following fields are written to the ring. program_send_range() overwrites them. */
	struct copy_header header;
	__u8 data[PROBE_DATA_MAX];
};

#endif
