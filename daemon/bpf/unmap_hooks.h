/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The hooks that report the release and the move of sampled pages. A tracepoint on system calls
 * would slow all of them, so these use tracepoints inside the few that change mappings. Those run
 * only once the arguments are validated, and before another thread can reuse the addresses.
 */
#ifndef BPF_UNMAP_HOOKS_H
#define BPF_UNMAP_HOOKS_H
#include <asm/unistd_64.h>
#include <linux/mman.h>

#include "daemon/bpf/memory_process.h"

#define HUGE_PAGE_SIZE (2UL << 20)
#define VM_UNMAPPED_AREA_TOPDOWN 1

enum tlb_flush_reason {
	TLB_LOCAL_MM_SHOOTDOWN
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct ma_state {
	struct maple_tree *tree;
	unsigned long index, last;
};

struct vm_unmapped_area_info {
	unsigned long flags, length;
};

struct pt_regs {
	unsigned long r10, r8, dx, si, di, orig_ax;
};
#pragma clang attribute pop

static __always_inline struct pt_regs *get_current_regs(void)
{
	return (void *)bpf_task_pt_regs(bpf_get_current_task_btf());
}

/* Return the state of the current process; NULL unless it has samples and runs 64-bit code. */
static __always_inline struct memory_process *get_calling_process(void)
{
	__u16 code_segment = 0;
	bpf_probe_read_kernel(&code_segment, sizeof(code_segment),
			      (void *)get_current_regs() +
				      __builtin_offsetof(struct user_regs, cs));
	return code_segment == USER_CODE_SEGMENT_64
		       ? get_sampled_process(bpf_get_current_task_btf())
		       : NULL;
}

static __always_inline __u64 round_up_to_page(__u64 size)
{
	return (size + PAGE_SIZE - 1) & -PAGE_SIZE;
}

/* Report that the current process releases the pages from @address to @end, if any is sampled. */
__noinline int release_pages(__u64 address, __u64 end)
{
	address = round_up_to_page(address);
	__s64 size = round_up_to_page(end) - address;
	struct memory_process *process = size > 0 ? get_calling_process() : NULL;
	/* After a move, a sampled page may not be a sample point. */
	if (process &&
	    (process->last_move.new_address || page_range_has_point(process->mm_id, address, size)))
		send_memory_event(&(struct memory_event){
			.type = MEMORY_EVENT_RELEASED, .address = address, .size = size });
	return 0;
}

/* Report that the current call of mremap() moves its pages to @new_address. */
__noinline int move_pages(__u64 new_address)
{
	struct memory_process *process = get_calling_process();
	if (!process)
		return 0;
	struct pt_regs *regs = get_current_regs();
	/* One call can reach its hook several times, but causes no page fault meanwhile. */
	struct page_move move = { regs->di, new_address, bpf_get_current_task_btf()->min_flt };
	if (move.old_address == process->last_move.old_address &&
	    move.new_address == process->last_move.new_address &&
	    move.fault_count == process->last_move.fault_count)
		return 0;
	process->last_move = move;
	__u64 size = round_up_to_page(regs->si < regs->dx ? regs->si : regs->dx);
	send_memory_event(&(struct memory_event){ .type = MEMORY_EVENT_MOVED,
						  .address = move.old_address,
						  .size = size,
						  .new_address = new_address });
	if (regs->r10 & MREMAP_FIXED)
		release_pages(new_address + size, new_address + regs->dx);
	return 0;
}

/* A write to a maple tree. In that of an address space, an entry that is not null is a mapping. */
SEC("raw_tp/ma_write") int handle_mapping_change(__u64 *arguments)
{
	struct pt_regs *regs = get_current_regs();
	bool is_fixed_mmap = regs->orig_ax == __NR_mmap && regs->r10 & MAP_FIXED;
	bool is_fixed_mremap = regs->orig_ax == __NR_mremap && regs->r10 & MREMAP_FIXED;
	if ((!is_fixed_mmap && !is_fixed_mremap) || !arguments[3])
		return 0;
	struct ma_state *state = (void *)arguments[1];
	struct task_struct *task = (void *)bpf_get_current_task();
	__u64 address = is_fixed_mmap ? regs->di : regs->r8;
	if ((__u64)BPF_CORE_READ(state, tree) !=
		    (__u64)BPF_CORE_READ(task, mm) +
			    bpf_core_field_offset(struct mm_struct, mm_mt) ||
	    address < BPF_CORE_READ(state, index) || address > BPF_CORE_READ(state, last))
		return 0;
	return is_fixed_mmap ? release_pages(address, address + regs->si) : move_pages(address);
}

/* The kernel has looked for free addresses for a mapping. */
SEC("raw_tp/vm_unmapped_area") int handle_free_area(__u64 *arguments)
{
	struct pt_regs *regs = get_current_regs();
	__u64 address = arguments[0];
	if (regs->orig_ax != __NR_mremap || (__s64)address < 0)
		return 0;
	struct vm_unmapped_area_info *request = (void *)arguments[1];
	/* For transparent huge pages, the kernel requests one more and then aligns the address. */
	if (BPF_CORE_READ(request, length) == round_up_to_page(regs->dx) + HUGE_PAGE_SIZE) {
		bool is_top_down = BPF_CORE_READ(request, flags) & VM_UNMAPPED_AREA_TOPDOWN;
		address = (address + HUGE_PAGE_SIZE - !is_top_down) & -HUGE_PAGE_SIZE;
	}
	return move_pages(address);
}

/* The kernel has already overwritten the old end of the heap with @new_end. */
static __always_inline int shrink_heap(__u64 new_end)
{
	struct memory_process *process = get_calling_process();
	if (process && new_end < process->heap_end) {
		release_pages(new_end, process->heap_end);
		process->heap_end = new_end;
	}
	return 0;
}

static __always_inline int detach_shared_memory(__u64 address)
{
	struct mapping_key key = { get_mm_id(bpf_get_current_task_btf()), address };
	const __u64 *end = bpf_map_lookup_elem(&shared_mapping_ends, &key);
	return end ? release_pages(address, *end) : 0;
}

static __always_inline bool is_releasing_advice(int advice)
{
	return advice == MADV_DONTNEED || advice == MADV_DONTNEED_LOCKED || advice == MADV_FREE ||
	       advice == MADV_REMOVE;
}

/* The current task is changing its page tables. Report the range that its system call releases. */
static __always_inline int handle_page_table_change(void)
{
	struct pt_regs *regs = get_current_regs();
	__u64 system_call = regs->orig_ax;
	if (system_call == __NR_munmap ||
	    (system_call == __NR_madvise && is_releasing_advice(regs->dx)))
		return release_pages(regs->di, regs->di + regs->si);
	if (system_call == __NR_mremap)
		return release_pages(regs->di + regs->dx, regs->di + regs->si);
	if (system_call == __NR_shmdt)
		return detach_shared_memory(regs->di);
	return system_call == __NR_brk ? shrink_heap(regs->di) : 0;
}

SEC("raw_tp/tlb_flush") int handle_tlb_flush(__u64 *arguments)
{
	if (arguments[0] != bpf_core_enum_value(enum tlb_flush_reason, TLB_LOCAL_MM_SHOOTDOWN))
		return 0;
	return handle_page_table_change();
}

/* This also runs at each page fault, so it is attached only where TLB flushes are not all traced.
 */
SEC("raw_tp/rss_stat") int handle_counter_change(void *context)
{
	return handle_page_table_change();
}

#endif
