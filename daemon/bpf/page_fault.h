/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Finding the page fault for which the current task allocates a page. No tracepoint has both a
 * fault's address and its result. But every fault, including those that mlock() and MAP_POPULATE
 * simulate, has a struct vm_fault on the kernel stack.
 */
#ifndef BPF_PAGE_FAULT_H
#define BPF_PAGE_FAULT_H
#include <linux/magic.h>

#include "daemon/bpf/file.h"
#include "daemon/bpf/task.h"

#define FAULT_SEARCH_SIZE 2048
#define PMD_SHIFT 21
#define PUD_SHIFT 30
#define PAGE_ENTRY_PRESENT 0x1
#define PAGE_ENTRY_ACCESSED_OR_DIRTY 0x60
#define PAGE_ENTRY_HUGE 0x80
#define PAGE_ENTRY_FRAME_MASK 0x000ffffffffff000
#define FAULT_FLAG_WRITE 0x1
#define FAULT_FLAG_UNSHARE 0x400
#define VM_SHARED 0x8

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct vm_area_struct {
	unsigned long vm_start, vm_end;
	struct mm_struct *vm_mm;
	unsigned long vm_flags;
	const struct vm_operations_struct *vm_ops;
	struct file *vm_file;
};

enum fault_flag : unsigned int;

struct vm_fault {
	struct vm_area_struct *vma;
	unsigned long pgoff, address, real_address;
	enum fault_flag flags;
	void *pmd, *pud;
	struct {
		unsigned long pte;
	} orig_pte;
	struct page *cow_page;
};
#pragma clang attribute pop

static __always_inline __u64 read_kernel_word(__u64 address)
{
	__u64 word;
	bpf_probe_read_kernel(&word, sizeof(word), (void *)address);
	return word;
}

/* Return the page of the fault at @fault, or 0 if a single read shows that there is no fault. */
static __always_inline __u64 peek_fault_address(const void *fault)
{
	__u64 words[5];
	bpf_probe_read_kernel(words, sizeof(words), fault);
	__s64 vma = *(__u64 *)((void *)words + bpf_core_field_offset(struct vm_fault, vma));
	__u64 address = *(__u64 *)((void *)words + bpf_core_field_offset(struct vm_fault, address));
	__u64 real_address =
		*(__u64 *)((void *)words + bpf_core_field_offset(struct vm_fault, real_address));
	return vma < 0 && (__s64)address > 0 && address == (real_address & -PAGE_SIZE) ? address
										       : 0;
}

/* Return the offset, in its page table, of the entry that maps 2^@shift bytes at @address. */
static __always_inline __u64 get_entry_offset(__u64 address, __u64 shift)
{
	return (address >> shift) * sizeof(__u64) % PAGE_SIZE;
}

/* Return the current page table entry of @address, given the entries at @pud and @pmd above it. */
static __always_inline __u64 read_page_entry(__u64 pud, __u64 pmd, __u64 address)
{
	__u64 entry = read_kernel_word(pmd);
	if (!(entry & PAGE_ENTRY_PRESENT) || entry & PAGE_ENTRY_HUGE)
		return entry;
	/* The table of @pmd is known by both of its addresses, and all tables have that offset. */
	__u64 direct_map = (pmd & -PAGE_SIZE) - (read_kernel_word(pud) & PAGE_ENTRY_FRAME_MASK);
	return read_kernel_word(direct_map + (entry & PAGE_ENTRY_FRAME_MASK) +
				get_entry_offset(address, MEMORY_PAGE_SHIFT));
}

/*
 * Return whether a fault in progress, in the current address space, is at @fault_address. The
 * remains of an earlier fault do not qualify, because that fault has changed its page table entry.
 */
__noinline int is_fault_in_progress(__u64 fault_address)
{
	struct vm_fault *fault = (void *)fault_address;
	__u64 address = peek_fault_address(fault);
	if (!address)
		return false;
	struct task_struct *task = (void *)bpf_get_current_task();
	struct vm_area_struct *vma = BPF_CORE_READ(fault, vma);
	__u64 pud = (__u64)BPF_CORE_READ(fault, pud), pmd = (__u64)BPF_CORE_READ(fault, pmd);
	if (BPF_CORE_READ(vma, vm_mm) != BPF_CORE_READ(task, mm) ||
	    address < BPF_CORE_READ(vma, vm_start) || address >= BPF_CORE_READ(vma, vm_end) ||
	    (__s64)(pud & pmd) >= 0 || pud % PAGE_SIZE != get_entry_offset(address, PUD_SHIFT) ||
	    pmd % PAGE_SIZE != get_entry_offset(address, PMD_SHIFT))
		return false;
	return !((read_page_entry(pud, pmd, address) ^ BPF_CORE_READ(fault, orig_pte.pte)) &
		 ~PAGE_ENTRY_ACCESSED_OR_DIRTY);
}

/* Return the distance from the stack address @start to the innermost fault in progress, or 0. */
__noinline __u64 search_fault(__u64 start)
{
	struct task_struct *task = (void *)bpf_get_current_task();
	__u64 stack_end = (__u64)BPF_CORE_READ(task, stack) + KERNEL_STACK_SIZE;
	for (__u64 offset = sizeof(__u64); offset < FAULT_SEARCH_SIZE; offset += sizeof(__u64)) {
		if (start + offset >= stack_end)
			break;
		if (is_fault_in_progress(start + offset))
			return offset;
	}
	return 0;
}

/* Return whether the page that @fault allocates replaces one that is mapped. */
static __always_inline bool is_copy_on_write(struct vm_fault *fault)
{
	return BPF_CORE_READ(fault, orig_pte.pte) & PAGE_ENTRY_PRESENT;
}

/*
 * Return the first address that @fault maps to the @size bytes that it has just allocated. Returns
 * 0 if those are not new anonymous or shared memory, but a swap-in or a part of the page cache.
 */
static __always_inline __u64 get_acquired_address(struct vm_fault *fault, __u64 size)
{
	__u64 entry = BPF_CORE_READ(fault, orig_pte.pte);
	if (entry & ~PAGE_ENTRY_ACCESSED_OR_DIRTY && !(entry & PAGE_ENTRY_PRESENT))
		return 0;
	struct vm_area_struct *vma = BPF_CORE_READ(fault, vma);
	__u64 address = BPF_CORE_READ(fault, address);
	if (!BPF_CORE_READ(vma, vm_ops))
		return address & -size;
	/* A write to a private file mapping allocates the copy before it reads the file. */
	if (BPF_CORE_READ(fault, flags) & (FAULT_FLAG_WRITE | FAULT_FLAG_UNSHARE) &&
	    !(BPF_CORE_READ(vma, vm_flags) & VM_SHARED))
		return BPF_CORE_READ(fault, cow_page) ? 0 : address;
	if (BPF_CORE_READ(vma, vm_file, f_inode, i_sb, s_magic) != TMPFS_MAGIC)
		return 0;
	return address - (BPF_CORE_READ(fault, pgoff) * PAGE_SIZE & (size - 1));
}

#endif
