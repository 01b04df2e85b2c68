/* The batch mode, which prints screens as plain text. */
#ifndef TOP_BATCH_H
#define TOP_BATCH_H
#include "pp/top/query.h"
#include "pp/top/settings.h"

/*
 * Print to stdout one screen for each refresh or, if the cursor does not follow the end, for each
 * step. Returns 0 or -errno.
 */
[[nodiscard]] int batch_mode_run(struct top_query *query, const struct top_settings *settings,
				 struct error *err);

#endif
