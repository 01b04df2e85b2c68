/*
 * Interface for the file formats in which JITs describe their code. Each format is one struct
 * jit_format and one row in format.c. Files are read in two passes: every record is scanned for its
 * addresses and timestamp, and the few records whose code is sampled are then read in full.
 */
#ifndef JIT_FORMAT_H
#define JIT_FORMAT_H
#include "daemon/runtime/jit/code_map.h"
#include "libdb/format/dynsym.h"
#include "libutil/cursor.h"

/* Maximum number of bytes of a record that scan_record() needs at once. */
#define JIT_RECORD_PREFIX_MAX 8192

enum jit_change {
	JIT_NO_CHANGE,
	JIT_LOAD, /* The record at @record_offset describes @size bytes at @address. */
	JIT_MOVE, /* The code at @from has moved to @address and has @size bytes. */
	/*
	 * The code at @address was freed. A nonzero @from is the offset of the load record to
	 * match.
	 */
	JIT_UNLOAD,
	/* The record at @record_offset extends the code that contains @address. */
	JIT_EXTENSION,
};

struct jit_event {
	enum jit_change change;
	int64_t time; /* CLOCK_MONOTONIC; 0 if unknown */
	uint64_t address, size, from;
	uint64_t record_offset; /* Defaults to the file offset of the record being scanned. */
};

struct jit_file {
	int fd;
	uint64_t size;
	/* Offset of the next record; exceeds @size if the last record is truncated. */
	uint64_t offset;
	bool is_unbuffered; /* The producer is known not to buffer its writes. */
	bool is_snapshot;   /* The file was written at once and omits later code changes. */
	void *state;	    /* Format-specific state; zeroed when the file is rewritten. */
};

struct jit_function {
	struct dynsym_entry entry;
	uint32_t offset, depth; /* Offset and nesting depth of an inlined function. */
};

struct jit_description {
	/* The outer function, followed by the functions inlined into it. */
	ARRAY(struct jit_function) functions;
	/* Logically located after the code, at the next multiple of 8. */
	const void *eh_frame;
	size_t eh_frame_size;
	bool has_frame_pointer;	   /* The code is known to maintain a frame pointer. */
	ARRAY(void *) allocations; /* Owns all memory that the other fields point to. */
	size_t allocated_size;
};

struct jit_format {
	const char *name;
	size_t state_size;

	/*
	 * The file name is @prefix, the pid in the process's namespace, and @suffix. If @prefix
	 * contains a directory, the file is opened by that path. Otherwise it can be in any
	 * directory, and is found through the process's executable mapping of it.
	 */
	const char *prefix, *suffix;
	/* scan_record() can resume at any nonzero offset if @is_unsynchronized is set. */
	bool can_resynchronize;

	/*
	 * Scan the record at file->offset into @event. @input has at least JIT_RECORD_PREFIX_MAX
	 * bytes, or extends to the end of the file. @is_unsynchronized means that it may start in
	 * the middle of a record. Returns the record's size, 0 if the record is incomplete, or
	 * -EBADMSG.
	 */
	int64_t (*scan_record)(struct jit_file *file, struct cursor input, bool is_unsynchronized,
			       struct jit_event *event);

	/*
	 * Add the function of @range to the empty description @out. Returns false if the record
	 * does not, or no longer does, match @range.
	 */
	bool (*read_description)(const struct jit_file *file, const struct code_range *range,
				 struct jit_description *out);
	/*
	 * Add the JIT_EXTENSION record at offset @record to @out. NULL if the format has no such
	 * records.
	 */
	void (*read_extension)(const struct jit_file *file, const struct code_range *range,
			       uint64_t record, struct jit_description *out);
};

/* All formats in order of preference, terminated by NULL. */
extern const struct jit_format *const jit_formats[];

void jit_description_free(struct jit_description *description);

/*
 * Allocate @size zeroed bytes that @description owns. Returns NULL if allocation fails or the
 * description's size limit is exceeded.
 */
void *jit_description_allocate(struct jit_description *description, size_t size);

/*
 * Read @size bytes at @offset of @file into a NUL-terminated buffer that @description owns. Returns
 * a cursor over the bytes, which is in the failed state on error.
 */
struct cursor jit_description_read(struct jit_description *description, const struct jit_file *file,
				   uint64_t offset, uint64_t size);

/* Add a function of @size bytes. Returns NULL if @name is empty or allocation fails. */
struct jit_function *jit_description_add_function(struct jit_description *description,
						  const char *name, uint32_t size);

#endif
