/* A finding of `sysreport --explain`, in the form in which a format shows it beside a profile. */
#ifndef REPORT_FINDING_H
#define REPORT_FINDING_H
#include "libpp/model/measure.h"
#include "libutil/array.h"

/* Its strings are not escaped. */
struct report_finding {
	const char *service, *summary;
	const char *details; /* One line of text, with the times and the amounts. */
	const char *command;
	int64_t start, end; /* In Unix seconds. */
	enum profile_measure measure;
	ARRAY(const char *) path; /* The function names of the call path, outermost first. */
};

struct report_findings {
	ARRAY(struct report_finding) entries;
	const char *caption; /* States the baseline, or why there is no finding. */
};

#endif
