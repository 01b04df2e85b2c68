/* Locates and reads source files. Their paths are untrusted input from profiled programs. */
#ifndef ANNOTATE_SOURCE_FILES_H
#define ANNOTATE_SOURCE_FILES_H
#include "libpp/annotate/listing.h"

/* Find or create the entry for @recorded_path without reading it. Returns NULL if out of memory. */
struct source_file *source_files_get_file(struct listing *listing, const char *recorded_path);

/*
 * Read @file, if it has not been read yet, with the permissions of the user in @samples. Warns if
 * @file is newer than the sampled code. Returns 0 or -ENOMEM; a file that is unreadable, or that
 * may not be the one that @samples refer to, returns 0 and sets ->error_message.
 */
int source_files_read_file(struct listing *listing, struct source_file *file,
			   const struct location_samples *samples);

/*
 * Append line @line_number of @file to @out, escaped except for tabs. @line_number is 1-based and
 * must exist.
 */
void source_files_format_line(const struct source_file *file, uint32_t line_number,
			      struct buffer *out);

#endif
