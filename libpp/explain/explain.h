/* The search for what changed in a time range, and for the code that is responsible. */
#ifndef EXPLAIN_H
#define EXPLAIN_H
#include "libpp/explain/finding.h"
#include "libpp/explain/options.h"

/*
 * Fill the zero-initialized @explanation, which the caller frees even on failure. With two
 * specifications in @specs, the first is the baseline. Too little history is not an error. Returns
 * 0 or -errno; -ENODATA if @specs selects nothing that was recorded.
 */
int explain_build(const struct specs *specs, const struct explain_options *options,
		  struct explanation *explanation, struct error *err);

#endif
