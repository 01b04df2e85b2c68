/*
 * Symbol indexes (symbols/KEY.sym): the functions of one build, sorted by frame offset, in a flat
 * file designed for mmap. Records are validated on access, so opening takes constant time.
 */
#ifndef SYMBOL_INDEX_H
#define SYMBOL_INDEX_H
#include <stdint.h>

#include "libutil/array.h"
#include "libutil/buffer.h"
#include "libutil/cleanup.h"

#define SYMBOL_INDEX_VERSION 1
#define SYMBOL_INDEX_SUFFIX ".sym"

struct error;

/* These values are part of the on-disk format. */
enum region_kind {
	REGION_CODE = 0,	 /* an executable segment, or the kernel's text */
	REGION_KERNEL_ENTRY = 1, /* entry stubs for interrupts, faults and system calls */
	REGION_SOFTIRQ = 2,
	/* kernel functions that destroy a task's user-space state */
	REGION_NO_USER_STACK = 3,
};

struct index_region {
	uint64_t offset, size;
	/* address of @offset: at link time, or in the recorded boot for kallsyms */
	uint64_t address;
	uint64_t kind;
};

struct index_symbol {
	uint64_t start;
	uint32_t size;
	const char *name; /* "" for a function known only from unwind data */
	/* "" if equal to @name, or if the index lacks INDEX_DEMANGLED. */
	const char *demangled_name;
	/*
	 * The start of the enclosing function. A detached range, such as cold code, has empty
	 * names.
	 */
	uint64_t function_start;
};

/* These values are part of the on-disk format. */
enum index_flag {
	INDEX_DEMANGLED = 1,
	/* built from a full symbol table, so a debug file cannot add names */
	INDEX_FULL = 2,
	INDEX_HAS_DWARF = 4, /* the binary itself has debug information */
	INDEX_DAMAGED = 8,   /* the binary's symbol tables could not be read */
	/* contains only the functions that the store's samples reference */
	INDEX_TRIMMED = 16,
};

/*
 * The flags of an index, and the data needed to locate and use the build's debug file after the
 * binary is deleted.
 */
struct index_metadata {
	uint32_t flags;
	uint32_t debuglink_crc;
	const char *debuglink; /* NULL or "" if there is none */
	uint64_t base;	       /* the address of the first loaded segment */
};

/* Zero-initialize before use. Allocation failures are reported by symbol_index_encode(). */
struct index_builder {
	ARRAY(struct index_region) regions;
	ARRAY(struct stored_symbol) symbols;
	struct buffer names;
	struct index_metadata metadata;
};

void index_builder_free(struct index_builder *builder);
void index_builder_add_region(struct index_builder *builder, const struct index_region *region);
/* Add @symbol. Symbols may be added in any order, but must not overlap. */
void index_builder_add_entry(struct index_builder *builder, const struct index_symbol *symbol);
/* Like index_builder_add_entry(), for a contiguous function whose name needs no demangling. */
void index_builder_add_function(struct index_builder *builder, uint64_t start, uint32_t size,
				const char *name, size_t name_length);

/* Append the serialized index of @builder to @out. Returns 0 or -ENOMEM. */
int symbol_index_encode(struct index_builder *builder, struct buffer *out);

struct symbol_index;

/* Map the index file @fd, which the caller may close afterwards. Returns 0 or -errno. */
int symbol_index_map(int fd, struct symbol_index **index, struct error *err);
/*
 * Map the index of @key in @symbols_fd. Returns 0, -ENOENT if it does not exist, or another -errno.
 */
int symbol_index_open(int symbols_fd, const char *key, struct symbol_index **index,
		      struct error *err);
/*
 * Update the mtime of the index of @key in @symbols_fd, which protects it from retention until a
 * commit references it. Returns whether the index exists and is not trimmed.
 */
bool symbol_index_touch(int symbols_fd, const char *key);
/*
 * Return whether the index of @key exists in @symbols_fd and is trimmed or untrimmed, respectively.
 */
bool symbol_index_is_trimmed(int symbols_fd, const char *key);
bool symbol_index_is_untrimmed(int symbols_fd, const char *key);

/* Return whether the index of @key exists in @symbols_fd, without updating its mtime. */
bool symbol_index_exists(int symbols_fd, const char *key);

void symbol_index_close(struct symbol_index *index);
DEFINE_CLEANUP(struct symbol_index *, symbol_index_close)

const struct index_metadata *symbol_index_get_metadata(const struct symbol_index *index);

/*
 * Return whether @index contains all functions of its build: it has INDEX_FULL and is not trimmed.
 */
static inline bool symbol_index_is_complete(const struct symbol_index *index)
{
	return (symbol_index_get_metadata(index)->flags & (INDEX_FULL | INDEX_TRIMMED)) ==
	       INDEX_FULL;
}

size_t symbol_index_get_symbol_count(const struct symbol_index *index);
/*
 * Read the symbol at @position, in order of start offset, into @symbol. Returns false if its record
 * is damaged.
 */
bool symbol_index_get_symbol(const struct symbol_index *index, size_t position,
			     struct index_symbol *symbol);

/* Return whether all symbols have valid checksums. Reads the entire file. */
bool symbol_index_verify(const struct symbol_index *index);

/* Find the contiguous code range that contains @offset. Returns false if there is none. */
bool symbol_index_find_range(const struct symbol_index *index, uint64_t offset,
			     struct index_symbol *range);

/*
 * Find the function that contains @offset. For a detached range, @symbol is set to the function's
 * main range. Its names are valid until @index is closed. Returns false if there is none.
 * Thread-safe.
 */
bool symbol_index_find_function(const struct symbol_index *index, uint64_t offset,
				struct index_symbol *symbol);

/*
 * In @is_sampled, which is indexed by symbol position, mark the symbols that
 * symbol_index_find_function() needs to resolve @offset.
 */
void symbol_index_mark_sampled(const struct symbol_index *index, uint64_t offset, bool *is_sampled);

/* Append to @out an index with only the symbols that @is_sampled marks. Returns 0 or -ENOMEM. */
int symbol_index_encode_trimmed(const struct symbol_index *index, const bool *is_sampled,
				struct buffer *out);

/*
 * Return whether a damaged record may be the reason that symbol_index_find_function() fails for
 * @offset.
 */
bool symbol_index_is_damaged_at(const struct symbol_index *index, uint64_t offset);

/* Read the region at @position into @region. Returns false if @position is out of range. */
bool symbol_index_get_region(const struct symbol_index *index, size_t position,
			     struct index_region *region);

#endif
