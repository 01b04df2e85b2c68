/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the two environments of program.h that run in the kernel have in common. */
#ifndef BPF_ENVIRONMENT_KERNEL_H
#define BPF_ENVIRONMENT_KERNEL_H
#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_helpers.h>

#include "daemon/bpf/scratch.h"

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct scratch));
} scratch_buffers SEC(".maps");

struct program_array {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, PROGRAMS_MAX);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(__u32));
} runtime_programs SEC(".maps");

char LICENSE[] SEC("license") = "Dual MIT/GPL";

static __always_inline struct scratch *program_get_scratch(void)
{
	__u32 zero = 0;
	return bpf_map_lookup_elem(&scratch_buffers, &zero);
}

/*
 * Define the map @name with @item_count items of @item_type, and the function NAME_at(index),
 * which returns a pointer to an item, or NULL if the index is out of range.
 */
#define DEFINE_ARRAY(name, kind, item_type, item_count)                                            \
	struct {                                                                                   \
		__uint(type, kind);                                                                \
		__uint(max_entries, item_count);                                                   \
		__uint(key_size, sizeof(__u32));                                                   \
		__uint(value_size, sizeof(item_type));                                             \
	} name SEC(".maps");                                                                       \
	static __always_inline __typeof__(item_type) *name##_at(__u32 index)                       \
	{                                                                                          \
		return bpf_map_lookup_elem(&name, &index);                                         \
	}

/* Tail-call the first program of @list in @programs. Returns only if the call fails. */
static __always_inline void program_run_list(void *context, struct scratch *scratch,
					     struct program_array *programs,
					     const struct program_list *list)
{
	scratch->setting = list->settings[0];
	scratch->pending_count = list->count - 1;
	if (scratch->pending_count)
		__builtin_memcpy(scratch->pending_settings, &list->settings[1],
				 sizeof(scratch->pending_settings));
	bpf_tail_call(context, programs, scratch->setting.slot);
}

/* Tail-call the next pending program. Returns only if there is none or the call fails. */
static __always_inline void program_run_next(void *context, struct scratch *scratch)
{
	__u64 index = scratch->pending_count - 1;
	barrier_var(index);
	if (index >= PROGRAM_LIST_MAX - 1)
		return;
	scratch->pending_count = index;
	scratch->setting = scratch->pending_settings[index];
	bpf_tail_call(context, &runtime_programs, scratch->setting.slot);
}

/*
 * Define a runtime BPF program. The last one of a sample ends the capture with
 * program_finish_capture(), which the environment defines.
 */
#define RUNTIME_PROGRAM(context, scratch_)                                                         \
	static __always_inline void run_program_body(PROGRAM_CONTEXT, struct scratch *);           \
	SEC(PROGRAM_SECTION) int probe(PROGRAM_ARGUMENT event)                                     \
	{                                                                                          \
		struct scratch *cpu_scratch = program_get_scratch();                               \
		if (cpu_scratch) {                                                                 \
			run_program_body(PROGRAM_GET_CONTEXT(event), cpu_scratch);                 \
			program_run_next(event, cpu_scratch);                                      \
		}                                                                                  \
		return program_finish_capture();                                                   \
	}                                                                                          \
	static __always_inline void run_program_body(PROGRAM_CONTEXT context,                      \
						     struct scratch *scratch_)

#endif
