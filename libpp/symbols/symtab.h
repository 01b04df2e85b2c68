/*
 * The functions and source lines of one image, indexed by frame offset (libdb/format/frame.h).
 * Returned strings have the lifetime of the table. They are untrusted input, so each output format
 * must escape them.
 */
#ifndef SYMTAB_H
#define SYMTAB_H
#include <stddef.h>
#include <stdint.h>

struct dynsym_entry;
struct error;
struct symtab;

struct symbol {
	/*
	 * The demangled name. A `.cold` part has the name and @start of its parent function. Code
	 * without a symbol is named `IMAGE+0xOFFSET`; in an anonymous region it has the name of the
	 * region.
	 */
	const char *name;
	const char *raw_name; /* name before demangling */
	/* Frame offset of the function; identifies the function within a table. */
	uint64_t start;
	uint64_t size; /* size in bytes; 0 if unknown */
	bool has_name; /* false for code without a symbol */
	/* True for a dynamic symbol that was inlined into the calling frame. */
	bool is_inlined;
	/* The name in DEMANGLE_NORMAL whatever the mode, if the symbol index has it; else NULL. */
	const char *demangled_name;
};

/*
 * Set *@symbol to the function that contains @offset. A placeholder is generated if no symbol
 * covers @offset. Returns 0 or -ENOMEM.
 */
int symtab_find_symbol(struct symtab *symtab, uint64_t offset, struct symbol *symbol);

/*
 * Return how many functions of the image's symbol index have the same raw name as the function at
 * @start and precede it, or -ENOMEM. Unlike @start, this distinguishes static functions in the same
 * way in most builds of a program. The first call reads the entire index.
 */
long symtab_get_name_ordinal(struct symtab *symtab, uint64_t start);

/*
 * Return the link-time address of @offset, or the run-time address for JIT-compiled code. Returns
 * @offset if the address is unknown.
 */
uint64_t symtab_get_address(const struct symtab *symtab, uint64_t offset);

/* Return the dynamic symbol table entry for @offset, or NULL if there is no such entry. */
const struct dynsym_entry *symtab_get_dynsym_entry(const struct symtab *symtab, uint64_t offset);

/* A source line. @inlined_into links it to the call sites of the enclosing inlined calls. */
struct source_line {
	const char *file; /* "" if unknown */
	uint32_t line;	  /* 0 if unknown */
	/* For a line in an inlined function: the names of that function, and its call site. */
	const char *name, *raw_name;
	/* NULL if the line is not in inlined code */
	const struct source_line *inlined_into;
};

/*
 * Load the source lines of @offsets in one batch. @offsets may be unsorted and contain duplicates.
 * The call is fast if the image has no debug information or if the results are cached. Invalid
 * debug information causes a warning. Returns 0 or -ENOMEM.
 */
int symtab_load_lines(struct symtab *symtab, const uint64_t *offsets, size_t offset_count,
		      struct error *err);

/*
 * Return the innermost source line at @offset, or NULL if it is unknown. @offset must have been
 * passed to symtab_load_lines().
 */
const struct source_line *symtab_get_line(const struct symtab *symtab, uint64_t offset);

/* Paths of the files verified to match the image's build; "" if a file was not found. */
struct symtab_files {
	const char *binary; /* for a kernel, the vmlinux file */
	const char *debug;  /* the separate debug file */
};

/* Locate the files of @symtab's build and fill in @files. Returns 0 or -errno. */
int symtab_get_files(struct symtab *symtab, struct symtab_files *files, struct error *err);

/*
 * Return the name of the Debian package with the image's debug symbols, or NULL if the image has a
 * full symbol table or belongs to no package. The call is slow, because it reads dpkg's file lists.
 */
const char *symtab_get_debug_package(struct symtab *symtab);

#endif
