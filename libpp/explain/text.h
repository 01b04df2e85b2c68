/* The text form of an explanation. All of these functions escape names for a terminal. */
#ifndef EXPLAIN_TEXT_H
#define EXPLAIN_TEXT_H
#include "libpp/explain/finding.h"
#include "libpp/views/report.h"

/* Append one line without a newline: the service, the summary, the amounts and the function. */
void finding_append_headline(const struct finding *finding, struct buffer *out);

/* Append the times of @finding, or those of its baseline if it has one, as one line without a
 * newline. */
void finding_append_times(const struct finding *finding, struct buffer *out);
void finding_append_baseline(const struct finding *finding, struct buffer *out);
/* Append the amounts before and during @finding, such as `0.31 -> 1.24 CPUs`. */
void finding_append_amounts(const struct finding *finding, struct buffer *out);

/* Return the sentence that says why @explanation has no findings. */
const char *explanation_get_empty_reason(const struct explanation *explanation);

/* Append the report. It uses ->no_header, ->long_filenames and ->use_color of @options. */
void explanation_append_text(const struct explanation *explanation,
			     const struct report_options *options, struct buffer *out);

#endif
