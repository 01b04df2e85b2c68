/*
 * Chooses the instructions of an allocator at which uprobes see the arguments and the result of
 * each call. Return probes are not used, because they replace return addresses on the stack.
 */
#ifndef PROBE_SITES_H
#define PROBE_SITES_H
#include <stdint.h>

#include "daemon/bpf/malloc_shared.h"
#include "libutil/array.h"

struct elf_file;
struct error;

struct probed_function {
	const char *name;
	uint64_t address; /* at link time */
	enum malloc_signature signature;
};

struct probe_site_list {
	ARRAY(struct malloc_site) entries;
};

/*
 * Append the sites of the @function_count @functions of the 64-bit @file to @sites. Each site is
 * the start of an instruction that a function reaches. The sites at which a block is released come
 * first, so that no release is missed while the probes are being attached.
 *
 * Returns 0, -ENOMEM, or -ENOTSUP if the returns of a function cannot be found.
 */
[[nodiscard]] int probe_sites_find(const struct elf_file *file,
				   const struct probed_function *functions, size_t function_count,
				   struct probe_site_list *sites, struct error *err);

#endif
