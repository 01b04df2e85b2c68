/*
 * Checks that a file on overlayfs still has the contents that a process mapped.
 * libutil/mapped_file.h explains how they can differ.
 */
#ifndef OVERLAY_H
#define OVERLAY_H
#include "libutil/mapped_file.h"

struct elf_file;
struct mapping;
struct process;

/*
 * Compare @elf with the memory of @process at @mapping. The comparison covers the first page, which
 * contains the build id, and with @include_code also the code in @mapping.
 */
enum content_comparison overlay_compare_contents(struct process *process,
						 const struct mapping *mapping,
						 const struct elf_file *elf, bool include_code);

#endif
