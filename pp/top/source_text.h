/* The text of sampled source lines. Files are located and verified as by sysannotate --source. */
#ifndef TOP_SOURCE_TEXT_H
#define TOP_SOURCE_TEXT_H
#include "libpp/annotate/listing.h"
#include "pp/top/page.h"

#define SOURCE_TEXT_NEEDS                                                                          \
	(NEED_LINES | NEED_FUNCTION_LINES | NEED_ADDRESSES | NEED_USER | NEED_CGROUP)

struct source_text {
	struct page *page;
	struct populate_options symbols;
	struct report_options report;
	struct annotate_options options;
	struct listing listing;
};

/*
 * Initialize the zeroed @sources, which must not move and which the caller frees even on failure.
 * @profile must have SOURCE_TEXT_NEEDS. Returns 0 or -errno.
 */
[[nodiscard]] int source_text_init(struct source_text *sources, const struct profile *profile,
				   const struct populate_options *symbols, struct page *page,
				   struct error *err);
void source_text_free(struct source_text *sources);

/*
 * Return the line of @location without its indentation, as a string of the page. If it is
 * unavailable, return NULL and add the reason to the page's warnings.
 */
const char *source_text_get_line(struct source_text *sources,
				 const struct profile_location *location);

#endif
