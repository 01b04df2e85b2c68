/* Recognizes the memory allocator in an ELF file, for `--event malloc`. */
#ifndef ALLOCATORS_H
#define ALLOCATORS_H
#include "daemon/unwind/probe_sites.h"

/*
 * Fill the empty @sites for the allocators of @file, which is a program if @is_program is set and
 * otherwise a library. @sites stays empty if @file has no allocator and needs none.
 *
 * Returns 0, -ENOMEM, or -ENOTSUP with the reason in @err if @file allocates memory in a way that
 * cannot be probed.
 */
[[nodiscard]] int allocators_find_sites(const struct elf_file *file, bool is_program,
					struct probe_site_list *sites, struct error *err);

#endif
