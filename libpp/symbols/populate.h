/*
 * Loads the symbol table of an image. Files from profiled programs are parsed only by the sandboxed
 * sysprofd-symbols program, never in the caller's process.
 */
#ifndef POPULATE_H
#define POPULATE_H
#include "libdb/segment.h"
#include "libpp/symbols/populate_options.h"
#include "libpp/symbols/symtab.h"

/* Owns the symbol tables of one report. Not thread-safe. */
struct populator;

/*
 * Create a populator. @options is copied, but the data that it points to must outlive the
 * populator. Returns NULL if out of memory.
 */
struct populator *populator_create(const struct populate_options *options);
void populator_destroy(struct populator *populator);
DEFINE_CLEANUP(struct populator *, populator_destroy)

/*
 * Set *@symtab to the symbol table of the image with index @image in @segment. The table is owned
 * by @populator and outlives @segment, but the store must stay open. Images with the same build and
 * path share one table across segments; each call for a dynamic symbol table creates a new one. An
 * image without usable symbols gets an empty table. Returns 0 or -ENOMEM.
 */
int populate_for_image(struct populator *populator, struct segment *segment, uint32_t image,
		       struct symtab **symtab, struct error *err);

/* Return true if the open file @fd is the build of the ELF image @info. */
bool populate_verify_file(int fd, const struct image_info *info);

/* Return the approximate memory usage of the loaded dynamic symbol tables, in bytes. */
size_t populator_get_dynsym_size(const struct populator *populator);
/* Free all loaded dynamic symbol tables. */
void populator_free_dynsyms(struct populator *populator);

size_t populator_get_symtab_count(const struct populator *populator);

/*
 * Prepare a long-lived @populator for its next load: free the dynamic symbol tables, and load the
 * indexes that were missing and that the daemon has saved since. Returns 0 or -ENOMEM.
 */
[[nodiscard]] int populator_refresh(struct populator *populator);

#endif
