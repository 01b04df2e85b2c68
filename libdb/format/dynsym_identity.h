/*
 * What distinguishes dynamic symbols that have the same name, file and first line. It is stored in
 * the upper bits of dynsym_entry.flags, so this layout is part of the on-disk format.
 */
#ifndef DYNSYM_IDENTITY_H
#define DYNSYM_IDENTITY_H
#include "libdb/format/dynsym_entry.h"

/* With this flag, the upper bits are a hash of the signature. Without it, they are a column. */
#define DYNSYM_HAS_SIGNATURE (1U << 7)
#define DYNSYM_IDENTITY_SHIFT 8
#define DYNSYM_IDENTITY_MAX (UINT32_MAX >> DYNSYM_IDENTITY_SHIFT)

/* Return the flags for a function whose signature has the hash @hash. */
static inline uint32_t dynsym_encode_signature(uint64_t hash)
{
	return DYNSYM_HAS_SIGNATURE | (hash % DYNSYM_IDENTITY_MAX + 1) << DYNSYM_IDENTITY_SHIFT;
}

/* Return the flags for a function that starts at the 1-based @column, or 0 if that is unknown. */
static inline uint32_t dynsym_encode_column(uint32_t column)
{
	return column <= DYNSYM_IDENTITY_MAX ? column << DYNSYM_IDENTITY_SHIFT : 0;
}

/* Return the hash of the signature of @entry, or 0 if it has none. */
static inline uint32_t dynsym_get_signature(const struct dynsym_entry *entry)
{
	return entry->flags & DYNSYM_HAS_SIGNATURE ? entry->flags >> DYNSYM_IDENTITY_SHIFT : 0;
}

/* Return the column at which the function of @entry starts, or 0 if it is unknown. */
static inline uint32_t dynsym_get_column(const struct dynsym_entry *entry)
{
	return entry->flags & DYNSYM_HAS_SIGNATURE ? 0 : entry->flags >> DYNSYM_IDENTITY_SHIFT;
}

#endif
