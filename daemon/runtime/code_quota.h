/*
 * Rate limit on the JIT code bytes and line tables that one owner (a user, or one of root's
 * cgroups) adds to the store. Each owner has a token bucket with a capacity of 1/16 of --max-size
 * that refills in an hour. All owners together may add 1/8 of --max-size to one segment, so that a
 * commit always fits in the store.
 */
#ifndef CODE_QUOTA_H
#define CODE_QUOTA_H
#include <stdint.h>

struct dynsym_entry;
struct process;

/*
 * Call reader_add_symbol() for code of @process and return its result. If the quota is
 * exceeded, @entry is stored without its code bytes and line table.
 */
uint64_t code_quota_add_entry(struct process *process, const char *dynsym_name,
			      const struct dynsym_entry *entry);

#endif
