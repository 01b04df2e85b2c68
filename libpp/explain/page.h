/* An explanation as the panel of findings on an HTML page. */
#ifndef EXPLAIN_PAGE_H
#define EXPLAIN_PAGE_H
#include "libpp/explain/finding.h"
#include "libpp/views/report_finding.h"

struct error;

void page_free_findings(struct report_findings *findings);

/*
 * Fill the zero-initialized @findings, which the caller frees even on failure. Its strings belong
 * to @explanation. Returns 0 or -ENOMEM.
 */
int page_build_findings(struct explanation *explanation, struct report_findings *findings,
			struct error *err);

/* Return the range that contains the examined time, and each finding with its baseline. */
struct time_range page_get_time_range(const struct explanation *explanation);

#endif
