/*
 * Attributing a segment's dynamic symbols, and their disk space, to the users or cgroups whose
 * samples reference them.
 */
#ifndef DYNSYM_ACCOUNTING_H
#define DYNSYM_ACCOUNTING_H
#include "libdb/segment.h"

struct dynsym_usage {
	const char *owner;  /* a result of retention_get_owner() */
	uint64_t code_size; /* bytes of machine code */
	uint64_t name_size; /* bytes of names, paths and line tables */
};

/* The disk usage of one segment's dynamic symbol tables by owner. Small tables are ignored. */
struct dynsym_accounting {
	ARRAY(struct dynsym_usage) usages; /* one for each owner */
	struct map entry_owners;	   /* keyed by image and entry index */
};

/*
 * Measure @segment into the zero-initialized @accounting. Owner names are interned in @owners, so
 * they can be compared by address. Returns 0 or -errno.
 */
int dynsym_accounting_measure_segment(struct dynsym_accounting *accounting, struct segment *segment,
				      struct pool *owners, struct error *err);
void dynsym_accounting_free(struct dynsym_accounting *accounting);

/* Return the owner of entry @entry_index in the table of @image, or NULL if it has none. */
const char *dynsym_accounting_get_owner(const struct dynsym_accounting *accounting, uint32_t image,
					uint32_t entry_index);

/* Return the estimated disk space of all machine code in @segment, without reading samples. */
uint64_t dynsym_accounting_get_code_size(struct segment *segment);

#endif
