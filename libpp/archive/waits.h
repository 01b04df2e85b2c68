/* Selects the waits of a segment for an archive. */
#ifndef ARCHIVE_WAITS_H
#define ARCHIVE_WAITS_H
#include "libdb/segment.h"
#include "libpp/archive/archive_context.h"

struct selected_waits {
	ARRAY(struct wait_run) runs;
	bool is_partial; /* The specification excludes some waits in its time range. */
};

/*
 * Set @archive->wait_specs to the first specification of @specs. Without a `state:` tag, it gets
 * one with every state, so that the archive also has the idle time. Returns 0 or -ENOMEM.
 */
int archive_init_wait_specs(struct archive_context *archive, const struct specs *specs);

/*
 * Fill the zero-initialized @waits with the runs of @segment that an off-CPU report on
 * @archive->wait_specs would count, and register their credited functions in @archive->builds. The
 * caller frees @waits->runs, even on failure. Returns 0 or -errno.
 */
int archive_select_waits(struct archive_context *archive, struct populator *populator,
			 struct segment *segment, struct selected_waits *waits);

#endif
