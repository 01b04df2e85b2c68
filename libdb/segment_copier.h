/* Copying samples from a segment into a writer, which renumbers images, tasks and stack nodes. */
#ifndef SEGMENT_COPIER_H
#define SEGMENT_COPIER_H
#include "libdb/segment.h"
#include "libdb/writer.h"

struct segment_copier;

/*
 * Create a copier from @source to @destination, which must both outlive it. Reads the stacks of
 * @source. Returns 0 or -errno.
 */
int segment_copier_create(struct segment *source, struct writer *destination,
			  struct segment_copier **copier, struct error *err);
void segment_copier_destroy(struct segment_copier *copier);
DEFINE_CLEANUP(struct segment_copier *, segment_copier_destroy)

/* Modifies the data that a copier reads from its source segment. */
struct segment_copier_filter {
	/*
	 * Called before a dynamic symbol of @image is copied; may modify @entry, whose index is
	 * @number.
	 */
	void (*edit_entry)(const void *context, uint32_t image, uint32_t number,
			   struct dynsym_entry *entry);
	const void *context;
	const char *diagnostic; /* added for report headers; may be NULL */
};

/* Set the filter of @copier. @filter may be NULL, and must otherwise outlive @copier. */
void segment_copier_set_filter(struct segment_copier *copier,
			       const struct segment_copier_filter *filter);

/* Add @task of the source segment to the writer. Returns its index there, or -errno. */
long segment_copier_copy_task(struct segment_copier *copier, uint32_t task, struct error *err);

/*
 * Add the task, images, symbols and frames that @row of the source segment references to the
 * writer, and replace the indexes in @row by those of the writer. Returns 0 or -errno.
 */
int segment_copier_translate_row(struct segment_copier *copier, struct sample_row *row,
				 struct error *err);

/*
 * Translate @row and add it to the writer. Its time is rounded down to a multiple of
 * @bucket_seconds, which must be 1 for a row with an age. Returns 0 or -errno.
 */
int segment_copier_copy_row(struct segment_copier *copier, const struct sample_row *row,
			    uint32_t bucket_seconds, struct error *err);

/* Add @kill of the source segment to the writer, with its task. Returns 0 or -errno. */
int segment_copier_copy_oom_kill(struct segment_copier *copier, const struct oom_kill *kill,
				 struct error *err);

/* Add @run of the source segment to the writer, like segment_copier_copy_row(). */
int segment_copier_copy_wait_run(struct segment_copier *copier, const struct wait_run *run,
				 struct error *err);

/*
 * Copy the segment's diagnostics, and its losses in [@since, @until) with their times rounded down
 * to a multiple of @bucket_seconds. Returns 0 or -ENOMEM.
 */
int segment_copier_copy_losses_and_diagnostics(struct segment_copier *copier, int64_t since,
					       int64_t until, uint32_t bucket_seconds,
					       struct error *err);

#endif
