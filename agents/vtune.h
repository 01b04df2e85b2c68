/* SPDX-License-Identifier: MIT */
/* Intel's JIT profiling API, between the stub library that runtimes link and a collector. */
#ifndef VTUNE_H
#define VTUNE_H

enum vtune_event {
	VTUNE_SHUTDOWN = 2,
	VTUNE_LOAD = 13,
	VTUNE_UNLOAD = 14, /* only the method id is present */
	VTUNE_UPDATE = 15, /* only the id, address and size are valid */
	VTUNE_INLINE = 16,
	VTUNE_LOAD_V2 = 21,
	VTUNE_LOAD_V3 = 22,
};

/* The source line of the code from the previous entry's @end (or 0) up to the offset @end. */
struct vtune_line {
	unsigned int end, line;
};

struct vtune_method {
	unsigned int id;
	unsigned int parent_id; /* for VTUNE_INLINE; otherwise padding */
	const char *name;
	const void *address;
	unsigned int size, nr_lines;
	const struct vtune_line *lines;
	union {
		struct {
			unsigned int class_id;
			const char *class_name, *file;
		} v1; /* for VTUNE_LOAD */
		struct {
			const char *class_name, *file;
		} v2;
	};
};

/* Returns 1, which means that sampling is enabled. */
__attribute__((visibility("default"))) unsigned int Initialize(void);
/* Record @event, which @data describes. Returns 1 on success, or 0 if it was not recorded. */
__attribute__((visibility("default"))) unsigned int NotifyEvent(unsigned int event, void *data);

#endif
