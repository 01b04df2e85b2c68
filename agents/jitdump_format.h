/* SPDX-License-Identifier: MIT */
/* The layout of a jitdump file, for the agents that write one and the daemon that reads it. */
#ifndef JITDUMP_FORMAT_H
#define JITDUMP_FORMAT_H
#include <stdint.h>

#define JITDUMP_MAGIC 0x4a695444
#define JITDUMP_FLAG_TSC 1 /* header flag: timestamps are TSC values, not CLOCK_MONOTONIC */
/*
 * Value of @producer for our agents. They write each record before the API call returns, and their
 * line addresses have no bias.
 */
#define JITDUMP_PRODUCER_AGENT 0x53795072

struct jitdump_header {
	uint32_t magic, version, size, machine;
	uint32_t producer; /* other readers treat this as padding */
	uint32_t pid;
	uint64_t time, flags;
};

enum jitdump_record_type {
	JITDUMP_LOAD,
	JITDUMP_MOVE,
	JITDUMP_LINES, /* applies to the next load record, as does JITDUMP_UNWIND */
	JITDUMP_CLOSE,
	JITDUMP_UNWIND,

	/* Extensions for agent API events that jitdump cannot express. Other readers skip them. */
	JITDUMP_LOAD_WITHOUT_CODE = 0x53790000, /* a load without the code bytes */
	JITDUMP_UNLOAD,
	JITDUMP_LATE_LINES, /* line table for code that is already loaded */
	JITDUMP_INLINE,	    /* a function inlined into code that is already loaded */
};

struct jitdump_prefix {
	uint32_t id, size;
	uint64_t time;
};

/* Followed by the symbol name. The machine code is the last @size bytes of the record. */
struct jitdump_load {
	struct jitdump_prefix prefix;
	uint32_t pid, tid;
	uint64_t vma, address, size, index;
};

struct jitdump_move {
	struct jitdump_prefix prefix;
	uint32_t pid, tid;
	uint64_t vma, old_address, new_address, size, index;
};

/* Followed by @line_count pairs of a struct jitdump_line and a file name. */
struct jitdump_lines {
	struct jitdump_prefix prefix;
	uint64_t address, line_count;
};

struct jitdump_line {
	uint64_t address;
	uint32_t line, column;
};

#define JITDUMP_SAME_FILE "\xff"

/* Followed by the contents of .eh_frame and then of .eh_frame_hdr. */
struct jitdump_unwind {
	struct jitdump_prefix prefix;
	uint64_t size, header_size, mapped_size;
};

struct jitdump_unload {
	struct jitdump_prefix prefix;
	uint64_t address;
	/* File offset of the first record of the load to undo; 0 matches any load at @address. */
	uint64_t load_offset;
};

/* Followed by the function name and then the line entries. */
struct jitdump_inline {
	struct jitdump_lines lines;
	uint32_t size, depth;
};

#endif
