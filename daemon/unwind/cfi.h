/*
 * The call frame information (CFI) of one image, and a cache of the unwind rules computed from it.
 */
#ifndef CFI_H
#define CFI_H
#include <stddef.h>

#include "daemon/unwind/code.h"
#include "daemon/unwind/fde_table.h"
#include "libutil/map.h"

/*
 * Nearly every rule can be packed into one word, which has CFI_PACKED set: the CFA is SP or the
 * frame pointer plus an offset, and the return address is directly below the CFA. Each of
 * ABI_SAVED_REGS has a bit field that is 0 if the register is unchanged, and otherwise its distance
 * below the CFA in words. Any other cached value is CFI_NO_RULE or a pointer to a struct rule.
 */
#define CFI_PACKED 1
#define CFI_FROM_FRAME_POINTER 2
#define CFI_SLOTS_SHIFT 2
#define CFI_SLOT_BITS 5
#define CFI_OFFSET_SHIFT 32
#define CFI_NO_RULE 2

struct cfi {
	struct map rules;      /* cfi_make_key() -> rule */
	struct map call_kinds; /* file offset of a return address -> 1 + enum call_kind */
	struct fde_table eh_frame, debug_frame;
	bool is_debug_frame_open;
	size_t rules_size; /* total bytes of the unpacked rules */
};

/* An address in an image's code, with the file and segment that contain it. */
struct cfi_position {
	const struct elf_file *file;
	int fd;
	struct elf_extent segment;
	uint64_t pc;   /* link-time address */
	bool is_exact; /* false if @pc is a return address */
};

/* Create the rule cache for @file, which is open as @fd. Returns NULL when out of memory. */
struct cfi *cfi_create(const struct elf_file *file, int fd);
/* Free @cfi, which may be NULL. */
void cfi_destroy(struct cfi *cfi);

/* Return the bytes allocated for @cfi, or 0 if it is NULL. */
size_t cfi_get_memory_usage(const struct cfi *cfi);

static inline uint64_t cfi_make_key(uint64_t file_offset, bool is_exact)
{
	return file_offset << 1 | is_exact;
}

/*
 * Compute the rule at @position and store it in @cfi->rules under @key. Returns false when out of
 * memory.
 */
bool cfi_compute_rule(struct cfi *cfi, const struct cfi_position *position, uint64_t key);

/*
 * Like cfi_compute_rule(), but infer the rule at @pc from the code between the callee's entry point
 * and @pc. The call instruction ends at @call.
 */
bool cfi_compute_rule_from_call(struct cfi *cfi, const struct cfi_position *call, uint64_t pc,
				uint64_t key);

/* Initialize @code to read the segment of @position, which must outlive @code. */
void cfi_init_code_reader(const struct cfi_position *position, struct code_reader *code);

#endif
