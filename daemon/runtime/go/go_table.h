/* Frame information from the function table (pclntab) of a Go program, for Go 1.18 and later. */
#ifndef GO_TABLE_H
#define GO_TABLE_H
#include "daemon/unwind/region.h"

enum go_frame_kind {
	GO_NOT_GO_CODE,
	GO_REGULAR,
	GO_ROOT,	 /* the root frame of a goroutine or scheduler stack */
	GO_INJECTED,	 /* called by a signal handler as if from the interrupted instruction */
	GO_STACK_SWITCH, /* switches from a goroutine's stack to the system stack */
	GO_WRITES_SP,	 /* modifies SP in any other way */
};

struct go_frame {
	uint32_t size; /* distance from SP to the return address, in bytes */
	uint8_t kind;
	bool is_entry;
};

struct go_table {
	struct region region;
	struct region_scratch scratch;
	uint64_t function_count, names_offset, values_offset, functions_offset;
	uint8_t flags_offset;
};

/* Parse the header from @table->region, which the caller sets. Returns false if unsupported. */
bool go_table_open(struct go_table *table);
void go_table_close(struct go_table *table);

/* Return the frame layout at @offset from the start of the Go code. */
struct go_frame go_table_find_frame(struct go_table *table, uint64_t offset);

#endif
