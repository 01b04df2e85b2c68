/* The CPU usage of each service or process in the steps that lead up to the time on screen. */
#ifndef TOP_SPARKLINES_H
#define TOP_SPARKLINES_H
#include "pp/top/query.h"

#define SPARKLINE_CELL_COUNT 30

struct sparkline {
	float cpus[SPARKLINE_CELL_COUNT]; /* oldest first */
};

/* Immutable once it is loaded. */
struct sparklines {
	enum screen_kind screen;
	const char *service; /* borrowed from the scope */
	int64_t start;	     /* of the first cell; cells are aligned to the local time of day */
	int64_t step_seconds;
	int64_t final_until; /* Cells that end by this time get no more samples. */
	bool is_recorded[SPARKLINE_CELL_COUNT];
	struct pool keys;	       /* the keys of the page's rows */
	ARRAY(struct sparkline) lines; /* at the indexes of @keys */
};

void sparklines_destroy(struct sparklines *sparklines);
DEFINE_CLEANUP(struct sparklines *, sparklines_destroy)

/*
 * Set *@result to the sparklines of @scope whose last cell contains the end of @range. The final
 * cells of @previous, which may be NULL, are not loaded again. Returns 0 or -errno.
 */
[[nodiscard]] int sparklines_load(struct top_query *query, const struct scope *scope,
				  struct time_range range, const struct sparklines *previous,
				  struct sparklines **result, struct error *err);

/* Returns NULL when out of memory. */
struct sparklines *sparklines_copy(const struct sparklines *source);

/* Append the last @cell_count cells for the row @key, scaled to their maximum. */
void sparklines_append_text(const struct sparklines *sparklines, const char *key, size_t cell_count,
			    struct buffer *out);

#endif
