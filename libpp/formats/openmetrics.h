/* CPU time and wait time by service and by function, in the OpenMetrics text format. */
#ifndef OPENMETRICS_H
#define OPENMETRICS_H
#include "libpp/views/report.h"

/*
 * Append the metrics of @report to @out. Its profile needs NEED_SERVICE and NEED_FUNCTIONS, and may
 * have no samples. Returns 0, or -EINVAL for a difference, for MEASURE_WAKERS and for a profile
 * without a clock event, or another negative errno.
 */
int openmetrics_append_report(const struct report *report, struct buffer *out, struct error *err);

#endif
