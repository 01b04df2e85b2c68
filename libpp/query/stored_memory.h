/*
 * The memory data of one segment in its stored form, for tools that copy it. Unlike a report, this
 * does not subtract releases, and does not apply the tags that select by stack.
 */
#ifndef STORED_MEMORY_H
#define STORED_MEMORY_H
#include "libpp/query/segment_reader.h"

struct stored_byte_row {
	struct sample_row row;
	uint32_t task;	/* an id in the profile */
	uint32_t stack; /* a node of stored_memory_get_stacks() */
};

struct stored_memory {
	struct scan scan;
	struct segment_reader reader;
	ARRAY(struct memory_usage) usage;   /* all records of the segment, in their order */
	ARRAY(struct stored_byte_row) rows; /* those of the selected tasks and time range */
};

/*
 * Read @segment into the zero-initialized @memory, which the caller frees even on failure. The
 * caller must first pass @memory->scan to scan_init(), with a profile of MEASURE_MEMORY, and set
 * its batch's populator. Returns 0 or -errno.
 */
int stored_memory_read(struct stored_memory *memory, struct segment *segment, struct error *err);
void stored_memory_free(struct stored_memory *memory);

static inline struct stack_loader *stored_memory_get_stacks(const struct stored_memory *memory)
{
	return &memory->scan.batch.memory_loader->stacks;
}

#endif
