/*
 * Detecting kernels on which bpf_probe_read_user() can freeze the machine.
 *
 * With CONFIG_HARDENED_USERCOPY, Linux 5.19 made check_heap_object() look up every destination in
 * vmalloc space under vmap_area_lock (commit 0aef499f3172). BPF maps are in that space, so a sample
 * that interrupts a holder of the lock spins forever. Commit d319f344561d skips the lookup while
 * page faults are disabled. It is in Linux 6.1.36, 6.3.10 and 6.4.
 *
 * Distributions backport either commit without changing the version. So unless the version proves
 * the fix, the decision is made from the machine code of the running kernel.
 */
#ifndef USERCOPY_H
#define USERCOPY_H
#include <stddef.h>
#include <stdint.h>

#include "daemon/supervisor/kernel_version.h"
#include "libutil/cursor.h"

#define USERCOPY_FUNCTIONS_MAX 16

struct error;

/* The relevant symbols from /proc/kallsyms. Addresses are 0 if the kernel hides them. */
struct usercopy_symbols {
	bool is_readable;
	/* find_vmap_area() is global only in kernels whose usercopy check calls it. */
	bool is_lookup_global;
	uint64_t find_vmap_area, find_vm_area;
	/* The usercopy check function and its compiler-generated parts; none without hardening. */
	struct {
		uint64_t address, size;
	} functions[USERCOPY_FUNCTIONS_MAX];
	size_t function_count;
};

/* The inputs of usercopy_can_deadlock(). Unknown fields are zero. */
struct usercopy_kernel_info {
	struct kernel_version version;
	bool is_disabled_at_boot;
	struct usercopy_symbols symbols;
	/* All functions were read; the next two fields are valid only then. */
	bool is_code_scanned;
	bool calls_lookup, tests_pagefault_disabled;
};

/* Return whether the kernel command line @cmdline disables hardened usercopy. */
bool usercopy_is_disabled(const char *cmdline);

/* Parse the text of /proc/kallsyms. */
struct usercopy_symbols usercopy_parse_symbols(struct cursor kallsyms);

/*
 * Scan the @size bytes of @code, located at @address, for calls of the lookup and for uses of
 * @pagefault_disabled_offset, the offset of that field in struct task_struct. Updates @kernel_info.
 */
void usercopy_scan_code(struct usercopy_kernel_info *kernel_info, const uint8_t *code, size_t size,
			uint64_t address, uint32_t pagefault_disabled_offset);

/* Return whether the kernel has the bug or, if @kernel_info is incomplete, may have it. */
bool usercopy_can_deadlock(const struct usercopy_kernel_info *kernel_info);

/* Returns 0 if the running kernel is safe, else -EDEADLK. Needs the privileges to load BPF. */
[[nodiscard]] int usercopy_check_kernel(struct error *err);

#endif
