/* Locating the function table (pclntab) of a Go program, for any link mode. */
#ifndef ELF_GO_H
#define ELF_GO_H
#include "libutil/elf_file.h"

#define GO_MAGIC_1_2 0xfffffffb
#define GO_MAGIC_1_16 0xfffffffa
#define GO_MAGIC_1_18 0xfffffff0
#define GO_MAGIC_1_20 0xfffffff1

struct elf_go {
	struct elf_extent table; /* the size is an upper bound */
	uint64_t text_start;	 /* the base address of the entries since Go 1.18; 0 if unknown */
};

/* Return whether @file is a Go program, based only on its section names. */
bool elf_go_is_go_program(const struct elf_file *file);

/* Locate the table and fill in @go. Returns false if there is none. This may read megabytes. */
bool elf_go_find_table(const struct elf_file *file, struct elf_go *go);

#endif
