/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The hooks that sample the pages that a process acquires, and report its counters at its exit.
 * Most page allocations cost only one read of the kernel stack and one hash.
 */
#ifndef BPF_PAGE_HOOKS_H
#define BPF_PAGE_HOOKS_H
#include "daemon/bpf/memory_process.h"
#include "daemon/bpf/page_fault.h"

#define GFP_USER_PAGE 0xa /* __GFP_HIGHMEM and __GFP_MOVABLE */
#define GFP_WRITE 0x1000
#define GFP_NORETRY 0x10000
#define GFP_NOMEMALLOC 0x80000 /* set for every transparent huge page */
#define PF_MEMALLOC 0x800
#define SIGNAL_GROUP_EXIT 0x4
#define FAULT_OFFSETS_MAX 8
#define FAULT_SEARCH_INTERVAL 64
#define NEW_STRATA_MAX 1024
/* A younger process shares a stratum, and may exit before the recorder reads its counters. */
#define SHORT_PROCESS_AGE_MAX_NS 2000000000

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct signal_struct {
	struct {
		int counter;
	} live;
	unsigned int flags;
};
#pragma clang attribute pop

struct page_cpu_state {
	/* The distance from the hook's context to the fault is constant for each kernel path. */
	__u16 last_offset;
	__u16 offsets[FAULT_OFFSETS_MAX];
	__u32 insertion_count, miss_count;
	/* A lower bound on the period of one address space, which spares most lookups of it. */
	__u64 mm_id, min_period_shift;
};

DEFINE_ARRAY(page_cpu_states, BPF_MAP_TYPE_PERCPU_ARRAY, struct page_cpu_state, 1)

/* A stratum for each executable and user, so that many short processes cannot exceed the budget. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, NEW_STRATA_MAX);
	__uint(key_size, sizeof(struct address_space_key));
	__uint(value_size, sizeof(struct page_stratum));
} new_process_strata SEC(".maps");

/* Return the address of the fault in progress, or 0. The hook's context is at @context_address. */
__noinline __u64 find_fault(__u64 context_address, __u64 order)
{
	struct page_cpu_state *cpu = page_cpu_states_at(0);
	if (!cpu)
		return 0;
	for (int i = 0; i < FAULT_OFFSETS_MAX; i++) {
		__u64 offset = cpu->offsets[i];
		if (offset && is_fault_in_progress(context_address + offset)) {
			cpu->last_offset = offset;
			return context_address + offset;
		}
	}
	/* A system call usually allocates without a fault, as a write to tmpfs does. */
	struct user_regs *regs = (void *)bpf_task_pt_regs(bpf_get_current_task_btf());
	bool is_system_call = (__s64)read_kernel_word(get_address(&regs->orig_ax)) >= 0;
	if (is_system_call && !order && cpu->miss_count++ % FAULT_SEARCH_INTERVAL)
		return 0;
	__u64 offset = search_fault(context_address);
	if (!offset)
		return 0;
	cpu->last_offset = cpu->offsets[cpu->insertion_count++ % FAULT_OFFSETS_MAX] = offset;
	return context_address + offset;
}

static __always_inline struct page_stratum *get_new_process_stratum(struct task_struct *task)
{
	struct address_space_key key = program_make_executable_key(
		task->cred->euid.val, task->mm->start_code, task->mm->end_code);
	struct page_stratum *stratum = bpf_map_lookup_elem(&new_process_strata, &key);
	if (stratum)
		return stratum;
	bpf_map_update_elem(&new_process_strata, &key, &(struct page_stratum){}, BPF_NOEXIST);
	return bpf_map_lookup_elem(&new_process_strata, &key);
}

/* Return the logarithm of the period for a stratum that has @recent_bytes. */
__noinline __u64 choose_period_shift(__u64 recent_bytes)
{
	struct hook_control *control = get_hook_control();
	if (!control)
		return PAGE_PERIOD_SHIFT_MAX;
	__u64 period = recent_bytes / PAGE_STRATUM_PERIOD_COUNT * (control->thinning ?: 1);
	__u64 min_period = PAGE_PERIOD_MIN * (control->page_period_factor ?: 1);
	return page_get_period_shift(period > min_period ? period : min_period);
}

/* Take fewer samples before the ring is so full that they would lack their stacks. */
static __always_inline __u64 apply_backpressure(__u64 period_shift)
{
	__u64 ring_usage = get_hook_ring_usage();
	if (ring_usage > 2)
		period_shift += 2 * (ring_usage - 2);
	return period_shift < PAGE_PERIOD_SHIFT_MAX ? period_shift : PAGE_PERIOD_SHIFT_MAX;
}

__noinline __u64 find_sample_point(__u64 seed, __u64 address, __u64 period_shift)
{
	return page_find_point(seed, address, period_shift);
}

/*
 * Offer the current task's page at @point, the sample point of a block of 2^@block_shift bytes, to
 * the sampler. Returns whether it is sampled.
 */
__noinline int sample_page(__u64 point, __u64 block_shift)
{
	struct page_cpu_state *cpu = page_cpu_states_at(0);
	struct task_struct *task = bpf_get_current_task_btf();
	struct hook_control *control = get_hook_control();
	/* During an exec the registers are stale, and a vfork child uses its parent's memory. */
	if (!cpu || !control || BPF_CORE_READ_BITFIELD_PROBED(task, in_execve) ||
	    task->vfork_done || !should_record_task(task, control))
		return false;
	struct memory_process *process = ensure_memory_process(task);
	if (!process)
		return false;

	__u64 now = bpf_ktime_get_ns(), block_size = 1ULL << block_shift;
	__u64 recent_bytes = page_stratum_add_bytes(&process->stratum, block_size, now);
	bool is_new = now - task->group_leader->start_time < SHORT_PROCESS_AGE_MAX_NS;
	struct page_stratum *shared_stratum = is_new ? get_new_process_stratum(task) : NULL;
	if (shared_stratum)
		recent_bytes = page_stratum_add_bytes(shared_stratum, block_size, now);
	__u64 period_shift = choose_period_shift(recent_bytes);
	cpu->mm_id = process->mm_id;
	cpu->min_period_shift = period_shift - (period_shift > PAGE_PERIOD_SHIFT_MIN);
	period_shift = apply_backpressure(period_shift);
	if (period_shift < block_shift)
		period_shift = block_shift;
	if (find_sample_point(process->mm_id, point, period_shift) != point)
		return false;

	process->has_samples = true;
	process->heap_end = task->mm->brk;
	capture_memory_sample(&(struct memory_event){ .type = MEMORY_EVENT_TOUCHED,
						      .address = point,
						      .size = PAGE_SIZE,
						      .weight_bytes = 1ULL << period_shift });
	if (is_new)
		send_usage(task);
	return true;
}

static __always_inline void record_shared_mapping(__u64 mm_id, struct vm_area_struct *vma)
{
	struct mapping_key key = { mm_id, BPF_CORE_READ(vma, vm_start) };
	__u64 end = BPF_CORE_READ(vma, vm_end);
	if (BPF_CORE_READ(vma, vm_flags) & VM_SHARED)
		bpf_map_update_elem(&shared_mapping_ends, &key, &end, BPF_ANY);
}

/* Handle an allocation of 2^@order pages. The hook's context is at @context_address. */
__noinline int handle_fault(__u64 context_address, __u64 order, __u64 min_period_shift)
{
	struct task_struct *task = bpf_get_current_task_btf();
	/* Reclaim allocates for compressed swap, within the fault of another page. */
	if (task->flags & (PF_KTHREAD | PF_MEMALLOC))
		return 0;
	struct vm_fault *fault = (void *)find_fault(context_address, order);
	__u64 seed = get_mm_id(task), size = PAGE_SIZE << order;
	__u64 address = fault ? get_acquired_address(fault, size) : 0;
	if (!address || !page_range_has_point(seed, address, size))
		return 0;
	if (is_copy_on_write(fault) && get_sampled_process(task))
		send_memory_event(&(struct memory_event){
			.type = MEMORY_EVENT_RELEASED, .address = address, .size = size });
	__u64 block_shift = MEMORY_PAGE_SHIFT + order;
	if (block_shift < min_period_shift)
		block_shift = min_period_shift;
	__u64 point = find_sample_point(seed, address, block_shift);
	if (point - address < size && sample_page(point, block_shift))
		record_shared_mapping(seed, BPF_CORE_READ(fault, vma));
	return 0;
}

SEC("raw_tp/mm_page_alloc") int handle_page_allocation(__u64 *arguments)
{
	__u64 page = arguments[0], order = (__u32)arguments[1], gfp_flags = arguments[2];
	if ((gfp_flags & GFP_USER_PAGE) != GFP_USER_PAGE || !page)
		return 0;
	/* This excludes most of the page cache, which writes and readahead fill. */
	if (order ? !(gfp_flags & GFP_NOMEMALLOC) : gfp_flags & (GFP_WRITE | GFP_NORETRY))
		return 0;
	struct page_cpu_state *cpu = page_cpu_states_at(0);
	if (!cpu)
		return 0;
	__u64 seed = get_mm_id(bpf_get_current_task_btf());
	struct vm_fault *fault = (void *)arguments + cpu->last_offset;
	__u64 address = order ? 0 : peek_fault_address(fault);
	if (address && page_find_base_point(seed, address) != address)
		return 0;
	__u64 min_period_shift = cpu->mm_id == seed ? cpu->min_period_shift : PAGE_PERIOD_SHIFT_MIN;
	if (address && find_sample_point(seed, address, min_period_shift) != address &&
	    !is_copy_on_write(fault))
		return 0;
	return handle_fault(get_address(arguments), order, min_period_shift);
}

/* Before Linux 6.16, the task has already left its address space here. */
SEC("raw_tp/sched_process_exit") int handle_exit(void *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	if (task->mm && (!task->signal->live.counter || task->signal->flags & SIGNAL_GROUP_EXIT) &&
	    get_sampled_process(task))
		send_usage(task);
	return 0;
}

#endif
