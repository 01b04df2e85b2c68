/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The state that the memory hooks keep for each process, and the kernel's counters of its pages. */
#ifndef BPF_MEMORY_PROCESS_H
#define BPF_MEMORY_PROCESS_H
#include "daemon/bpf/memory_output.h"
#include "daemon/bpf/page_sampling.h"

#define SHARED_MAPPINGS_MAX 4096

enum {
	MM_ANONPAGES = 1,
	MM_SWAPENTS,
	MM_SHMEMPAGES,
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
/* The layout before Linux 6.2. */
struct mm_struct___atomic_counters {
	struct {
		struct {
			long counter;
		} count[4];
	} rss_stat;
};
#pragma clang attribute pop

struct page_move {
	__u64 old_address, new_address;
	__u64 fault_count; /* of the calling thread */
};

/* It is stored with the main thread. */
struct memory_process {
	__u64 mm_id; /* the remaining fields are valid only for this address space */
	struct page_stratum stratum;
	bool has_samples;
	__u64 heap_end; /* no sampled page of the brk() heap is above it */
	struct page_move last_move;
};

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct memory_process);
} memory_processes SEC(".maps");

struct mapping_key {
	__u64 mm_id, start;
};

/* The end address of each shared mapping that has had a sample. shmdt() gives only the start. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, SHARED_MAPPINGS_MAX);
	__uint(key_size, sizeof(struct mapping_key));
	__uint(value_size, sizeof(__u64));
} shared_mapping_ends SEC(".maps");

static __always_inline __u64 get_mm_id(struct task_struct *task)
{
	return task->mm->context.ctx_id;
}

/* Return the state of the process of @task, the current one; NULL unless it has had a sample. */
static __always_inline struct memory_process *get_sampled_process(struct task_struct *task)
{
	struct memory_process *process =
		bpf_task_storage_get(&memory_processes, task->group_leader, NULL, 0);
	return process && process->has_samples && process->mm_id == get_mm_id(task) ? process
										    : NULL;
}

/* Return the state of the process of @task, the current one; NULL when out of memory. */
static __always_inline struct memory_process *ensure_memory_process(struct task_struct *task)
{
	struct memory_process *process = bpf_task_storage_get(&memory_processes, task->group_leader,
							      NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (process && process->mm_id != get_mm_id(task))
		*process = (struct memory_process){ .mm_id = get_mm_id(task) };
	return process;
}

/* A counter lacks the pages that each CPU or thread has yet to add, so it can be negative. */
static __always_inline __u64 convert_counter_to_bytes(__s64 page_count)
{
	return page_count > 0 ? page_count * PAGE_SIZE : 0;
}

#define READ_COUNTER(mm, index)                                                                    \
	convert_counter_to_bytes(                                                                  \
		bpf_core_field_exists((mm)->rss_stat[index].count)                                 \
			? BPF_CORE_READ(mm, rss_stat[index].count)                                 \
			: BPF_CORE_READ((struct mm_struct___atomic_counters *)(mm),                \
					rss_stat.count[index].counter))

static __always_inline struct memory_counters read_memory_counters(struct mm_struct *mm)
{
	return (struct memory_counters){ .anon_bytes = READ_COUNTER(mm, MM_ANONPAGES),
					 .shared_bytes = READ_COUNTER(mm, MM_SHMEMPAGES),
					 .swap_bytes = READ_COUNTER(mm, MM_SWAPENTS) };
}

/* Send the counters of @task, the current one. */
static __always_inline void send_usage(struct task_struct *task)
{
	send_memory_event(&(struct memory_event){
		.type = MEMORY_EVENT_USAGE,
		.counters = read_memory_counters(BPF_CORE_READ(task, mm)) });
}

#endif
