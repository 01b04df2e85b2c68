/* The lines of a report header that describe memory. Each starts with @prefix, and is escaped. */
#ifndef HEADER_MEMORY_H
#define HEADER_MEMORY_H
#include "libpp/model/profile.h"
#include "libutil/buffer.h"

#define SIZE_TEXT_SIZE 17

/* Format @bytes with a sign and a unit, such as `+1.5 MB`, or as `0`. Returns @text. */
const char *header_format_size_change(int64_t bytes, char text[static SIZE_TEXT_SIZE]);

/* Append the line that says what @profile, which has MEASURE_MEMORY, measures. */
void header_append_memory_measure(const struct profile *profile, struct buffer *out);

/* Append the sampled bytes and the usage of source @diff_index, which has MEASURE_MEMORY. */
void header_append_memory_totals(const struct profile *profile, uint32_t diff_index,
				 const char *prefix, struct buffer *out);

/* Append the OOM kills of source @diff_index, for any measure. */
void header_append_oom_kills(const struct profile *profile, uint32_t diff_index, const char *prefix,
			     struct buffer *out);

/* For MEASURE_MEMORY: append the OOM kills of source @diff_index, and what its samples omit. */
void header_append_memory_warnings(const struct profile *profile, uint32_t diff_index,
				   const char *prefix, struct buffer *out);

/* Append the lines that name a command for a more exact result, if @profile has any. */
void header_append_memory_advice(const struct profile *profile, struct buffer *out);

/* Append the victim and the cause of @kill, without the time and without a newline. */
void header_append_oom_kill(const struct profile_oom_kill *kill, struct buffer *out);

#endif
