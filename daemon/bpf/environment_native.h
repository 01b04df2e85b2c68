/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The environment of program.h in the recorder. A BPF program can read only the current task's
 * memory without sleeping, so for a blocked thread the recorder runs a native build of the same
 * source. recorder/remote_capture.c implements the functions that are declared here.
 */
#ifndef BPF_ENVIRONMENT_NATIVE_H
#define BPF_ENVIRONMENT_NATIVE_H
#include <stddef.h>
#include <sys/cdefs.h>

#include "daemon/bpf/scratch.h"

#define PROGRAM_CONTEXT int
#define __noinline [[maybe_unused]] static /* NOLINT(bugprone-reserved-identifier) */
#define barrier_var(variable) ((void)0)

struct scratch *program_get_scratch(void);
void program_write_record(PROGRAM_CONTEXT context, struct copy_header *record, __u64 size);

/* These behave like the BPF helpers, with the blocked thread as the current task. */
long bpf_probe_read_user(void *data, __u32 size, const void *address);
__u64 bpf_get_current_pid_tgid(void);
__u64 bpf_get_current_uid_gid(void);
__u64 bpf_ktime_get_ns(void);

#define DEFINE_ARRAY(name, kind, item_type, item_count)                                            \
	static typeof(item_type) *name##_at(__u32 index)                                           \
	{                                                                                          \
		static item_type items[item_count];                                                \
		return index < (item_count) ? &items[index] : NULL;                                \
	}

/* The build defines PROGRAM_FUNCTION as NAME_run_program for the file NAME.bpf.c. */
typedef void native_program_fn(PROGRAM_CONTEXT context, struct scratch *scratch);
#define RUNTIME_PROGRAM(context, scratch_)                                                         \
	native_program_fn PROGRAM_FUNCTION;                                                        \
	void PROGRAM_FUNCTION(PROGRAM_CONTEXT context, struct scratch *scratch_)

#endif
