/* The readers of symbol candidates. Each reader skips data that it cannot parse. */
#ifndef WORKER_READERS_H
#define WORKER_READERS_H
#include "pp/worker/candidates.h"

struct object;

enum symbol_table_status {
	TABLES_DAMAGED,
	TABLES_EXPORTS, /* at most .dynsym */
	TABLES_FULL	/* a .symtab with local functions */
};

/* Read the .symtab and .dynsym of @object (bfd_tables.c). The names point into its bytes. */
enum symbol_table_status read_symbol_tables(struct candidate_list *candidates,
					    const struct object *object);

/*
 * Read the PLT stubs of @binary (plt_x86_64.c). Stubs of indirect functions are named after the
 * resolvers already in @candidates.
 */
void read_plt(struct candidate_list *candidates, const struct object *binary);
/* The names of the sections that contain PLT stubs. */
extern const char *const plt_sections[4];

/* Read the FDEs of @binary (symbols.c). */
void read_unwind_data(struct candidate_list *candidates, const struct object *binary);
/* Read the functions of the saved index in WORKER_EXTRA_FD (symbols.c). */
void read_saved_index(struct candidate_list *candidates, const struct build *build);

/* Read the FDEs of @eh_frame, whose link-time address is @address (unwind_ranges.c). */
void read_unwind_ranges(struct candidate_list *candidates, struct cursor eh_frame, uint64_t address,
			size_t pointer_size);
/*
 * Set *@next_fde to the FDE that follows that of the function at @address in .eh_frame, or zero it
 * if there is none. Returns false if @binary has no FDE search table.
 */
bool read_next_function_fde(const struct object *binary, uint64_t address,
			    struct symbol_candidate *next_fde);
/*
 * Return the address of .eh_frame from @header, an .eh_frame_hdr at @address. Returns 0 if @header
 * is malformed.
 */
uint64_t read_unwind_header(struct cursor header, uint64_t address, size_t pointer_size);

/*
 * Read the pclntab of Go 1.2 or later at the start of @table (go_table.c). @text_address is from
 * elf_go_find_table(). Returns false if @table is not a valid pclntab.
 */
bool read_go_table(struct candidate_list *candidates, struct cursor table, uint64_t text_address);

#endif
