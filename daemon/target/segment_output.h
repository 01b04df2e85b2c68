/* The segment that is being recorded: its images, dynamic symbols and diagnostics. */
#ifndef SEGMENT_OUTPUT_H
#define SEGMENT_OUTPUT_H
#include "libdb/writer.h"

struct shared_status;

struct segment_output {
	struct writer *writer;
	/* Frame values are valid within one segment only. Each segment has a new, nonzero value. */
	uint32_t generation;
	struct shared_status *status; /* also receives the diagnostics; may be NULL */
};

/*
 * Add @image to the current segment and return the frame for its offset 0. Returns 0, the unknown
 * frame, on failure.
 */
uint64_t segment_output_intern_image(struct segment_output *output, const struct image_info *image);

/*
 * Add @entry to the current segment's dynamic symbol table @table_name, such as "[java]", and
 * return the frame for its position 0. Returns 0, the unknown frame, on failure.
 */
uint64_t segment_output_intern_dynsym(struct segment_output *output, const char *table_name,
				      const struct dynsym_entry *entry);

/*
 * Add a one-line diagnostic to --status and to report headers. Duplicate lines are shown once, so
 * identify the program and its version rather than the pid.
 */
__attribute__((format(printf, 2, 3))) void
segment_output_add_diagnostic(struct segment_output *output, const char *format, ...);

/*
 * Return the highest of 3, 10 and 30 that @part exceeds as a percentage of @total, or 0. Reports
 * list each distinct diagnostic, so a diagnostic must not contain the exact figure.
 */
int segment_output_round_percent(double part, double total);

#endif
