/* The self and inclusive counts of each source line, function and file. */
#ifndef ANNOTATE_ANNOTATIONS_H
#define ANNOTATE_ANNOTATIONS_H
#include "libpp/annotate/listing.h"

/* The counts of a line, or the total of a function that starts on that line. */
struct annotation {
	struct source_file *file;
	uint32_t line;
	const struct profile_function *function; /* NULL for the counts of a line */
	struct source_counts counts;
};

struct annotations {
	/* Sorted by the counts of the file, and then by line. A line precedes its functions. */
	ARRAY(struct annotation) entries;
	struct source_counts no_line_counts;
	/* The location without a source line that has the most self counts, or NULL. */
	const struct profile_location *top_no_line_location;
};

void annotations_free(struct annotations *annotations);

/*
 * Fill the zeroed @annotations from the profile of @listing, and set the counts of its source
 * files. A sample counts once for each line and function in its stack, even if they recur. Returns
 * false when out of memory.
 */
[[nodiscard]] bool annotations_collect(struct annotations *annotations, struct listing *listing);

#endif
