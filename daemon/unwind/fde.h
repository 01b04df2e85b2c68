/*
 * Parses .eh_frame and .debug_frame: one frame description entry (FDE) per function, and the common
 * information entries (CIEs) that they share.
 */
#ifndef FDE_H
#define FDE_H
#include "daemon/unwind/region.h"
#include "daemon/unwind/rule.h"
#include "libutil/cursor.h"

struct fde_section {
	struct region region;
	uint8_t word_size;
	bool is_debug; /* .debug_frame, whose CIE pointers are absolute offsets */
	struct region_scratch fde_scratch, cie_scratch;
};

/*
 * An FDE combined with the fields of its CIE. The cursors are valid until the section is read
 * again.
 */
struct fde {
	uint64_t start, size;
	struct cursor initial_instructions, program;
	uint64_t program_address;
	uint64_t code_factor, data_factor;
	uint8_t word_size, encoding;
	bool is_signal;
};

/*
 * Read the record at *@offset into @fde, and advance *@offset to the next record, or to UINT64_MAX
 * after the last. Returns false unless the record is a well-formed FDE.
 */
bool fde_read(struct fde_section *section, uint64_t *offset, struct fde *fde);

/*
 * Compute @rule at @address, which @fde must cover. The rule's expressions have the lifetime of
 * @fde's cursors. Returns false if the instructions are malformed.
 */
bool fde_compute_rule(const struct fde *fde, uint64_t address, struct rule *rule);

/*
 * Read a pointer in the DW_EH_PE_* @encoding from @cursor, whose first data byte has the address
 * @base.
 */
uint64_t fde_read_pointer(struct cursor *cursor, uint8_t encoding, uint64_t base,
			  uint8_t word_size);

void fde_section_free(struct fde_section *section);

#endif
