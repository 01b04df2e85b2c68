/* Reading of the memory data of a segment during a scan. */
#ifndef SCAN_MEMORY_H
#define SCAN_MEMORY_H
#include "libdb/format/memory.h"

struct segment_reader;

/* Return the index of the event with @role in @run, or -1 if it has none. */
int scan_memory_find_event(const struct run_info *run, enum memory_role role);

/*
 * Add the segment's selected OOM kills to the profile. If the batch has a ->memory_loader, also add
 * the usage to that, and the rows of the profile's metric to the batch. Returns 0 or -errno.
 */
int scan_memory_read(struct segment_reader *reader);

#endif
