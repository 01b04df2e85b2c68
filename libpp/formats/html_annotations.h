/* The data that the HTML page shows beside the samples: findings and OOM kills. */
#ifndef HTML_ANNOTATIONS_H
#define HTML_ANNOTATIONS_H
#include "libpp/views/report.h"

/* Append the JSON member that html/findings.js reads to @out, unless @findings is NULL. */
void html_append_findings(struct buffer *out, const struct report_findings *findings);

/* Append the JSON member `oomKills`, with those of @source, to @out. */
void html_append_oom_kills(struct buffer *out, const struct profile_source *source);

#endif
