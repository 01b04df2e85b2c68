/* Private definitions of the symbol table and the populator, shared within libpp. */
#ifndef SYMBOLS_SYMTAB_PRIVATE_H
#define SYMBOLS_SYMTAB_PRIVATE_H
#include <sys/utsname.h>

#include "libdb/segment.h"
#include "libpp/symbols/build.h"
#include "libpp/symbols/populate_options.h"

struct populator {
	struct populate_options options;
	struct pool strings;
	/* Symbol tables, by the pool index of their key: store, kind, build key and path. */
	struct map builds;
	ARRAY(struct symtab *) entries;
	ARRAY(const char *) directories; /* the image path and its subdirectories */
	struct map demangled;		 /* raw to demangled name, both interned */
	unsigned int demangle_request_count;
	struct pool package_lists; /* names of dpkg's file lists (packages.c) */
	size_t dynsym_size;
	struct utsname host;
};

/* The result of calling stat() on a build's candidate files. */
struct build_files {
	uint64_t stat_hash; /* changes when any of the files changes */
	bool has_binary, has_debug;
};

struct symtab {
	struct populator *populator;
	struct build build;
	int symbols_dir_fd;	    /* the store's symbol directory, or -1 */
	struct symbol_index *index; /* NULL if no index is available */
	int index_fd;		    /* open only while the index is being selected */
	int borrowed_fd;	    /* See populate_with_borrowed_fd(); -1 if there is none. */
	struct dynsym_table dynsym;
	bool has_warned, was_fetch_attempted;

	struct map lines; /* struct source_line, by offset */
	struct map jumps; /* responses for tail_calls.c, by key */
	/* By start offset; see symtab_get_name_ordinal(). Valid if @has_name_ordinals is set. */
	struct map name_ordinals;
	bool has_name_ordinals;
	struct line_table *line_table;	 /* created on demand; may be NULL */
	ARRAY(void *) owned_allocations; /* freed with the table */
};

/*
 * Set *@symtab to the table of the file, vDSO or kernel that @info describes. @symbols_dir_fd is
 * the store's symbol directory or -1, and must stay open. Returns 0 or -ENOMEM.
 */
int populate_for_build(struct populator *populator, int symbols_dir_fd,
		       const struct image_info *info, struct symtab **symtab, struct error *err);

/*
 * Like populate_for_build(), but without a store. @fd is the binary, which overrides the file at
 * its path, or the kernel's index for the current boot. The caller owns @fd and must keep it open
 * while ->borrowed_fd refers to it.
 */
int populate_with_borrowed_fd(struct populator *populator, int fd, const struct image_info *info,
			      struct symtab **symtab, struct error *err);

/*
 * Like populate_with_borrowed_fd(), but reads the build key from @fd. Returns -EBADMSG if @fd is
 * not an ELF file.
 */
int populate_for_file(struct populator *populator, int fd, const char *path, struct symtab **symtab,
		      struct error *err);

/* Report a warning, prefixed with the image's path. Only the first one per table is reported. */
__attribute__((format(printf, 2, 3))) void symtab_warn(struct symtab *symtab, const char *format,
						       ...);

/*
 * Transfer ownership of @memory to @symtab and return @memory. On failure, frees @memory and
 * returns NULL.
 */
void *symtab_take_ownership(struct symtab *symtab, void *memory);

/* The following functions are implemented in index_selection.c. */

/* Set ->index to the most complete index available. Returns 0 or -ENOMEM. */
int symtab_load_index(struct symtab *symtab);

/* Check which of the build's files exist. With @fetch, also query debuginfod servers. */
struct build_files symtab_stat_build_files(struct symtab *symtab, bool fetch);

/*
 * Return an interned copy of @path if it is one of the build's search paths for @kind, and ""
 * otherwise. Returns NULL if out of memory.
 */
const char *symtab_validate_cached_path(struct symtab *symtab, enum build_file_kind kind,
					const char *path);

/*
 * Send a request of @type for the build to sysprofd-symbols. Returns the result of spawn_worker().
 */
int symtab_send_request(struct symtab *symtab, const char *type, const void *request, size_t size,
			struct error *err);

#endif
