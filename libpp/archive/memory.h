/* Selects the memory data of a segment for an archive, and copies it. */
#ifndef ARCHIVE_MEMORY_H
#define ARCHIVE_MEMORY_H
#include "libdb/segment_copier.h"
#include "libpp/archive/archive_context.h"

/* Its indexes are those of the source segment. */
struct selected_memory {
	ARRAY(struct sample_row) rows;
	ARRAY(struct memory_usage) usage;
	ARRAY(struct oom_kill) oom_kills;
	bool is_partial; /* The specification excludes some memory data in its time range. */
};

void selected_memory_free(struct selected_memory *selected);

/* Set @archive->memory.roles from the specification. Call this first. */
void archive_select_memory_roles(struct archive_context *archive);

/* Call this before the first segment of each session. */
void archive_begin_memory_input(struct archive_context *archive);

/*
 * Fill the zero-initialized @selected with the data of @segment that a memory report with the
 * archive's specification needs, and register its credited functions in @archive->builds. The
 * caller frees @selected, even on failure. Returns 0 or -errno.
 */
int archive_select_memory(struct archive_context *archive, struct populator *populator,
			  struct segment *segment, struct selected_memory *selected);

/*
 * Remove the byte events that are not selected from @run, and store the new index of each remaining
 * event in @event_indexes.
 */
void archive_remove_memory_events(const struct archive_context *archive, struct run_info *run,
				  uint8_t event_indexes[static STORE_EVENTS_MAX]);

/* Add the usage and the OOM kills of @selected to @writer, the destination of @copier. */
int archive_copy_memory_usage(const struct selected_memory *selected, struct segment_copier *copier,
			      struct writer *writer, struct error *err);

#endif
