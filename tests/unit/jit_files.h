/* Helpers that write JIT files and query the parsed result. */
#ifndef JIT_FILES_H
#define JIT_FILES_H
#include "agents/jitdump_format.h"
#include "daemon/runtime/jit/source.h"

extern const struct jit_format jitdump_format, perf_map_format;

void append_jitdump_header(struct buffer *out, uint64_t flags);
/* Append a load record whose code is @size bytes of 0x90. */
void append_load_record(struct buffer *out, uint64_t time, uint64_t address, uint32_t size,
			const char *name);
void append_move_record(struct buffer *out, uint64_t time, uint64_t from, uint64_t to,
			uint32_t size);
/* Append a line table with line 10 of a.js at address @first and line 11 at @first + 4. */
void append_lines_record(struct buffer *out, uint64_t time, uint64_t address, uint64_t first);
void append_unwind_record(struct buffer *out, uint64_t time, const char *eh_frame);
/* Append @header, then @payload unless it is NULL. Sets the size in the prefix of @header. */
void append_jitdump_record(struct buffer *out, void *header, size_t size,
			   const struct buffer *payload);

/* Create a source that reads a new, empty file. */
struct jit_source *create_empty_source(const struct jit_format *format, int64_t process_start_ns);
void append_to_source(struct jit_source *source, const void *data, size_t size);
int64_t get_monotonic_time(void);
/* Scan the file of @source to its end. */
void read_to_end(struct jit_source *source, int64_t time);

/* Return the description of the code at @address at @time, or NULL. Valid until the next call. */
const struct jit_description *find_description(struct jit_source *source, uint64_t address,
					       int64_t time);
/* Return the name of the function at @address at @time, or "" if there is none. */
const char *find_function_name(struct jit_source *source, uint64_t address, int64_t time);

/* Parse @data in two halves, and check the invariants that must hold for any input. */
void check_parser_invariants(const struct jit_format *format, const uint8_t *data, size_t size);

#endif
