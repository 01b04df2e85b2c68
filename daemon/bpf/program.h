/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Support code for BPF programs. A runtime BPF program, NAME.bpf.c, captures the state that a
 * language runtime keeps outside the native stack. It is loaded when a process first needs it, and
 * runs after the stack capture program at each sample of that process:
 *
 *	RUNTIME_PROGRAM(context, scratch)
 *	{
 *		const struct my_config *config = (void *)scratch->setting.config;
 *		... read memory with program_read_word(), fill scratch->data and call
 *		program_send_probe_data(), or send memory with program_send_range() ...
 *	}
 *
 * A process has one program for each of its runtimes. They run sequentially, in no defined order,
 * and each sends its own probe data. A program must not assume that its runtime is active on the
 * sampled thread.
 *
 * Each program is compiled for three environments: CPU samples, the hooks, and the
 * recorder, which runs it for a blocked thread. It may use only the functions here, the arrays of
 * arrays.h, and the BPF helpers that environment_native.h defines.
 *
 * Programs must pass the verifier of Linux 5.10, which requires bounded loops and has no
 * bpf_loop().
 */
#ifndef BPF_PROGRAM_H
#define BPF_PROGRAM_H
#if !defined(__bpf__)
#include "daemon/bpf/environment_native.h"
#elif defined(PROGRAM_FOR_HOOKS)
#include "daemon/bpf/environment_hook.h"
#else
#include "daemon/bpf/environment_sample.h"
#endif

#define RED_ZONE_SIZE 128
/* The kernel leaves at least 128 MB below the main stack free of other mappings. */
#define MAIN_STACK_SIZE_MAX (120 << 20)
#define DEFAULT_STACK_COPY_SIZE (32 << 10)

/* Return the estimated end address of the stack that contains @sp. */
static __always_inline __u64 program_get_stack_end(const struct scratch *scratch, __u64 sp)
{
	__u64 start_stack = scratch->thread.start_stack, fs_base = scratch->thread.fs_base;
	if (start_stack - sp < MAIN_STACK_SIZE_MAX)
		return start_stack + 16;
	/*
	 * glibc and musl put a thread's control block at the top of its stack. A main thread has
	 * such a stack only if another thread forked the process. More often @sp is in a coroutine
	 * stack that happens to be near @fs_base, so the limit is smaller for a main thread.
	 */
	__u64 pid_tgid = bpf_get_current_pid_tgid();
	if (fs_base - sp <=
	    (pid_tgid >> 32 == (__u32)pid_tgid ? 2 * DEFAULT_STACK_COPY_SIZE : COPY_STACK_MAX))
		return fs_base;
	return sp + DEFAULT_STACK_COPY_SIZE;
}

/* Return the 64-bit word at @address in the sampled process, or 0 if it is unreadable. */
static __always_inline __u64 program_read_word(__u64 address)
{
	__u64 word = 0;
	bpf_probe_read_user(&word, sizeof(word), (void *)address);
	return word;
}

/*
 * Write a record of @kind, with @address and the first @size bytes of @scratch->data, to the ring.
 */
static __always_inline void program_send_record(PROGRAM_CONTEXT context, struct scratch *scratch,
						__u32 kind, __u64 address, __u64 size)
{
	barrier_var(size);
	if (size > PROBE_DATA_MAX)
		return;
	scratch->header.address = address;
	scratch->header.size = size;
	scratch->header.kind = kind;
	program_write_record(context, &scratch->header, sizeof(scratch->header) + size);
}

/* Send the first @size bytes of @scratch->data as the sample's probe data. */
static __always_inline void program_send_probe_data(PROGRAM_CONTEXT context,
						    struct scratch *scratch, __u64 size)
{
	program_send_record(context, scratch, COPY_PROBE_DATA, scratch->setting.cookie, size);
}

/*
 * Send the @size bytes at @address, at most COPY_CHUNK_MAX. Returns 1, or 0 if any byte is
 * unreadable. The function is global so that it is verified only once.
 */
__noinline int program_send_chunk(PROGRAM_CONTEXT context, __u64 address, __u64 size)
{
	struct scratch *scratch = program_get_scratch();
	if (!scratch || size > COPY_CHUNK_MAX ||
	    bpf_probe_read_user(scratch->data, size, (void *)address) < 0)
		return 0;
	program_send_record(context, scratch, COPY_MEMORY_RANGE, address, size);
	return 1;
}

/*
 * Send the chunk from @start to @end, skipping pages that are not resident and so cannot be read.
 * Returns whether anything was sent.
 */
__noinline int program_send_pages(PROGRAM_CONTEXT context, __u64 start, __u64 end)
{
	if (program_send_chunk(context, start, end - start))
		return 1;
	int is_sent = 0;
	for (unsigned int i = 0; i < COPY_CHUNK_MAX / PAGE_SIZE && start < end; i++) {
		__u64 next = (start | (PAGE_SIZE - 1)) + 1;
		is_sent |= program_send_chunk(context, start, (next < end ? next : end) - start);
		start = next;
	}
	return is_sent;
}

/* Add the memory from @start to @end to the sample, up to COPY_STACK_MAX bytes. */
__noinline int program_send_range(PROGRAM_CONTEXT context, __u64 start, __u64 end)
{
	for (unsigned int i = 0; i <= COPY_STACK_MAX / COPY_CHUNK_MAX && start < end; i++) {
		__u64 next = (start & ~(PAGE_SIZE - 1)) + COPY_CHUNK_MAX;
		program_send_pages(context, start, next < end ? next : end);
		start = next;
	}
	return 0;
}

#endif
