/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Definitions shared by the BPF programs and the daemon. */
#ifndef BPF_SHARED_H
#define BPF_SHARED_H
#include <linux/types.h>

#define COPY_STACK_MAX (512 << 10)
#define COPY_CHUNK_MAX (16 << 10)
#define PROBE_DATA_MAX (30 << 10)
#define PROGRAM_CONFIG_MAX 48
#define PROGRAMS_MAX 16
#define PROGRAM_LIST_MAX 5 /* runtime programs per sample */
#define PROGRAM_SETTINGS_MAX 4096

/* The constants of the stack capture program, which the loader sets. */
struct stack_capture_config {
	__u64 timer_cookie;  /* a random tag in attr.config2 of the clock timers */
	__u64 is_task_scope; /* the target is a command or a process */
};

enum copy_kind {
	COPY_MEMORY_RANGE, /* process memory starting at @address */
	COPY_PROBE_DATA,   /* probe data; @address is the runtime program's cookie */
	COPY_REGISTERS,	   /* a struct callee_saved_regs */
	COPY_HOOK_EVENT,   /* a struct hook_event, which ends a capture in the hook ring */
	COPY_MEMORY_EVENT, /* a struct memory_event, in the hook ring */
	COPY_OOM_EVENT,	   /* a struct oom_event, in the hook ring */
};

/* The kernel's struct pt_regs on x86-64. */
struct user_regs {
	__u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, orig_ax;
	__u64 ip, cs, flags, sp, ss;
};

/* What the programs need to know about a thread in order to find its stacks. */
struct thread_context {
	struct user_regs regs;
	__u64 fs_base, start_stack;
	__u64 mm_id; /* identifies the address space; unlike a pid, it is never reused */
	__u64 alternate_stack, alternate_stack_size;
};

/* The start of the kernel's struct pt_regs on x86-64. */
struct callee_saved_regs {
	__u64 r15, r14, r13, r12, bp, bx;
};

/*
 * The header of each record that a BPF program writes. The records precede their sample in the
 * ring.
 */
struct copy_header {
	__u64 address;
	__u16 size; /* of the payload, in bytes */
	__u16 kind;
	union {
		__u32 uid;	  /* in a perf ring: the task's effective uid */
		__u32 capture_id; /* in the hook ring: see hook_shared.h */
	};
};

/*
 * Identifies an address space: a fork preserves both addresses, and an exec randomizes them again.
 */
struct address_space_key {
	__u64 start_stack, start_code;
};

/*
 * Return a key that identifies an executable and a user, for processes that the daemon has not seen
 * yet. Other executables can have the same key, but their probe data is ignored because its cookie
 * does not match.
 */
static inline struct address_space_key program_make_executable_key(__u32 uid, __u64 start_code,
								   __u64 end_code)
{
	return (struct address_space_key){ uid, end_code - start_code };
}

/* The program copies the stack itself, because only the runtime knows where that stack ends. */
#define PROGRAM_COPIES_STACK 1
/*
 * The config contains no address, so it is also valid for later processes of the same executable.
 */
#define PROGRAM_APPLIES_TO_EXECUTABLE 2
/* The program reads scratch->mm_id. */
#define PROGRAM_NEEDS_MM_ID 4

struct program_setting {
	__u32 slot, flags;
	__u64 cookie;
	__u64 config[PROGRAM_CONFIG_MAX / 8];
};

/* The programs of one key: one for each runtime that the process or one of its forks has loaded. */
struct program_list {
	__u32 count;
	__u32 flags; /* the union of the settings' flags */
	struct program_setting settings[PROGRAM_LIST_MAX];
};

#endif
