/* A resolver represents a file, a process or the kernel uniformly, as address ranges in images. */
#ifndef API_RESOLVER_H
#define API_RESOLVER_H
#include "libpp/api/handle.h"
#include "libpp/symbols/symtab_private.h"
#include "libsym/dynamic_ksyms.h"
#include "libutil/procfs.h"

struct sysreport_resolver {
	struct handle handle;
	struct populator *populator;
	/* Sorted by address. The offset fields are frame offsets. */
	ARRAY(struct procfs_mapping) ranges;

	/* The symbol table of a file or of the kernel, each of which is a single image. */
	struct symtab *symtab;
	int fd; /* borrowed by @symtab; for a process, /proc/PID */

	int pid;		    /* 0 unless the target is a process */
	struct buffer text;	    /* contents of /proc/PID/maps or /proc/kallsyms */
	struct map symtabs_by_file; /* interned file identity -> struct symtab */

	bool is_kernel;
	struct dynamic_ksyms module_symbols;
};

/*
 * The symbol table of a range, which temporarily holds a descriptor of the mapped file. A
 * zero-initialized struct is empty.
 */
struct borrowed_symtab {
	/* Empty if the file cannot be read; a warning is then added. */
	struct symtab *symtab;
	bool has_borrowed_fd;
};

/*
 * Reread the ranges of a process. For the kernel, if @include_modules is set, reread the text and
 * module_symbols fields. Returns 0 or -errno.
 */
int resolver_refresh_ranges(struct sysreport_resolver *resolver, bool include_modules,
			    struct error *err);

/*
 * Fill the zero-initialized @borrowed with the symbol table of @range. The caller calls
 * resolver_release_symtab() even after a failure.
 */
int resolver_borrow_symtab(struct sysreport_resolver *resolver, const struct procfs_mapping *range,
			   struct borrowed_symtab *borrowed, struct error *err);
void resolver_release_symtab(struct borrowed_symtab *borrowed);

#endif
