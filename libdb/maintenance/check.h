/* Verifying the integrity of a store, and reporting which data each damaged file has lost. */
#ifndef CHECK_H
#define CHECK_H
#include "libdb/store.h"

struct check_totals {
	uint64_t segment_count, sample_count, index_count, problem_count;
};

/* Callback that receives one line with the name of a damaged file and the data lost from it. */
typedef void check_report_fn(const char *text, void *context);

/*
 * Read every block and symbol index of @store, which must be open for reading. Passes each problem
 * to @report and fills in @totals. Returns 0, even if files are damaged, or -errno.
 */
[[nodiscard]] int check_store(struct store *store, check_report_fn *report, void *context,
			      struct check_totals *totals, struct error *err);

/* Like check_store(), but check only the files of segment @id, and no symbol indexes. */
[[nodiscard]] int check_segment(struct store *store, int64_t id, check_report_fn *report,
				void *context, struct error *err);

#endif
