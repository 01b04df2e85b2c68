/*
 * Dynamically loaded kernel code: modules, BPF programs and trampolines. A sample in such code is
 * symbolized immediately, and the symbol is stored in a dynamic symbol table.
 */
#ifndef KERNEL_MODULES_H
#define KERNEL_MODULES_H
#include "daemon/target/access.h"
#include "daemon/target/scheduler.h"
#include "daemon/target/segment_output.h"
#include "libsym/dynamic_ksyms.h"

struct kernel_modules {
	const struct scheduler *scheduler;
	struct segment_output *output;
	struct target_access *access;

	struct dynamic_ksyms symbols; /* initially zero; freed with dynamic_ksyms_free() */
};

/*
 * Update the module list in @modules if it may have changed. Modules found by the first call count
 * as loaded since boot.
 */
void kernel_modules_check_changes(struct kernel_modules *modules);

/*
 * Return the frame for @address at @time, or 0 if no symbol contains it. Rereads the kernel's
 * module and symbol lists if they may have changed. A module applies only to samples taken after it
 * was first seen, because it may have reused another module's addresses.
 */
uint64_t kernel_modules_get_frame(struct kernel_modules *modules, uint64_t address, int64_t time);

/* Read /proc/kallsyms, which is slow. kernel_modules_get_frame() calls this on demand. */
void kernel_modules_read_symbols(struct kernel_modules *modules);

#endif
