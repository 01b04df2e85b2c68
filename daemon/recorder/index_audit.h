/*
 * The recorder requests a build's symbol index at the build's first sample in a segment. The audit
 * repeats the request for mapped builds whose index was deleted later, or could not be saved.
 */
#ifndef INDEX_AUDIT_H
#define INDEX_AUDIT_H
#include <stdint.h>

struct process_table;

/* Zero-initialize before the first use. */
struct index_audit {
	int64_t last_run_ns; /* CLOCK_MONOTONIC */
	/* The mtime of symbols/ at the last run, in ns; 0 if it was too recent to compare. */
	int64_t directory_mtime;
};

/*
 * Request the missing indexes. Call this between samples. It costs one fstat() unless symbols/ has
 * changed or a minute has passed.
 */
void index_audit_run(struct index_audit *audit, struct process_table *table);

#endif
