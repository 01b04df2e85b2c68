/*
 * Dynamic symbol tables: the sampled functions of anonymous regions, interpreters, kernel modules
 * and BPF programs. A frame in such a table consists of an entry index and a position, never an
 * address, so different code that reuses an address remains distinct. Equal entries are stored once
 * per segment, across all processes.
 */
#ifndef DYNSYM_H
#define DYNSYM_H
#include "libdb/format/dynsym_entry.h"
#include "libutil/array.h"
#include "libutil/buffer.h"
#include "libutil/pool.h"

/*
 * A dynamic symbol table read from a store. Its entries point into @serialized, and their file is
 * never NULL.
 */
struct dynsym_table {
	ARRAY(struct dynsym_entry) entries;
	struct buffer serialized;
	struct pool redacted_strings; /* replacements for sensitive strings in @serialized */
};

void dynsym_table_free(struct dynsym_table *table);

/*
 * Append the serialized form of @original to @out. Both this function and dynsym_decode_table()
 * redact entries (see redact.h).
 */
void dynsym_encode_entry(const struct dynsym_entry *original, struct buffer *out);

/*
 * Decode @table->serialized into @table->entries. Returns 0 or -errno; entries decoded before an
 * error remain valid.
 */
int dynsym_decode_table(struct dynsym_table *table);

#endif
