/* The findings of `sysreport --explain` for the time on screen. */
#ifndef TOP_FINDINGS_H
#define TOP_FINDINGS_H
#include "pp/top/query.h"

struct findings {
	struct time_range range;
	struct explanation explanation;
	struct error error; /* why there is no explanation; the code is 0 if there is one */
};

void findings_destroy(struct findings *findings);
DEFINE_CLEANUP(struct findings *, findings_destroy)

/*
 * Set *@result to the findings for the user's specification in @range. Returns 0, -ECANCELED or
 * -ENOMEM; any other failure is described in the result.
 */
[[nodiscard]] int findings_load(struct top_query *query, struct time_range range,
				struct findings **result, struct error *err);

/* Return one line that says why @findings, which may be NULL, has no finding. */
const char *findings_describe_absence(const struct findings *findings);

/*
 * Add the report of @findings, which may be NULL, to @page, wrapped at @width. The rows of a
 * finding lead to its code.
 */
void findings_add_rows(const struct findings *findings, size_t width, struct page *page);

#endif
