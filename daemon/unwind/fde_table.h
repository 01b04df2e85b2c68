/* Finds the FDE that covers an address. */
#ifndef FDE_TABLE_H
#define FDE_TABLE_H
#include "daemon/unwind/fde.h"

struct fde_entry {
	uint64_t start, offset;
};

/* A zero-initialized table is empty. */
struct fde_table {
	struct fde_section section;
	/* The linker's binary search table in .eh_frame_hdr. Its entries are relative to @base. */
	struct region search_table;
	uint64_t base;
	/* The index that is built on first use if there is no search table. */
	ARRAY(struct fde_entry) index;
	bool is_indexed;
	void *section_data; /* allocated copy of @section's contents, or NULL */
};

/* Open the FDEs of @file. A missing or malformed section yields an empty table. */
void fde_table_open_eh_frame(struct fde_table *table, const struct elf_file *file, int fd);
void fde_table_open_debug_frame(struct fde_table *table, const struct elf_file *file);
void fde_table_close(struct fde_table *table);

/*
 * Find the FDE that covers @address. @fd is the file's current descriptor. Returns 0, -ENOENT if
 * there is none, or -ENOMEM.
 */
int fde_table_find(struct fde_table *table, int fd, uint64_t address, struct fde *fde);

size_t fde_table_get_memory_usage(const struct fde_table *table);

/*
 * Compute @rule at @pc by a linear search of the @size bytes of @eh_frame, whose address in the
 * process is @address. Returns false if no valid FDE covers @pc.
 */
bool fde_table_find_rule_in_memory(const void *eh_frame, size_t size, uint64_t address,
				   uint8_t word_size, uint64_t pc, struct rule *rule);

#endif
