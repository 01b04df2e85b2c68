#include "libpp/annotate/source_columns.h"

#include <math.h>

#include "libpp/formats/cells.h"
#include "libpp/model/difference.h"

#define COST_WIDTH 9
#define CHANGE_WIDTH 9
#define MARK_WIDTH 3
#define DIFFERENCE_WIDTH (2 * COST_WIDTH + CHANGE_WIDTH + MARK_WIDTH + 3)
#define GROUP_GAP 2

static const char *get_mark(const struct profile_difference *self,
			    const struct profile_difference *inclusive)
{
	if (!self->is_noise)
		return self->percent > 0 ? "++" : "--";
	if (!inclusive->is_noise)
		return inclusive->percent > 0 ? "+" : "-";
	return "";
}

static void write_cost(struct listing *listing, uint32_t class, double cost, int precision)
{
	if (profile_get_difference_unit(listing->profile, class) == DIFFERENCE_BYTES)
		cells_add_size(&listing->out, cost, -COST_WIDTH);
	else
		cells_add_cost(&listing->out, cost, precision, -COST_WIDTH);
}

static void write_difference(struct listing *listing, uint32_t class,
			     const struct source_counts *counts)
{
	const uint64_t *totals = listing->inclusive_total.by_column;
	struct profile_difference self =
		profile_compute_difference(listing->profile, class, counts->self.by_column, totals);
	struct profile_difference inclusive = profile_compute_difference(
		listing->profile, class, counts->inclusive.by_column, totals);
	char change[32] = "new", mark[8];
	if (!isinf(inclusive.percent))
		snprintf(change, sizeof(change), "%+.*f%%", inclusive.percent < 1000,
			 inclusive.percent);
	snprintf(mark, sizeof(mark), "%s%s", get_mark(&self, &inclusive),
		 counts->is_inferred ? "?" : "");
	struct profile_difference total =
		profile_compute_difference(listing->profile, class, totals, totals);
	int precision = report_get_cost_precision(MAX(total.before, total.after));
	write_cost(listing, class, inclusive.before, precision);
	cells_add_spaces(&listing->out, 1);
	write_cost(listing, class, inclusive.after, precision);
	buffer_printf(&listing->out, " %*s %-*s", CHANGE_WIDTH, change, MARK_WIDTH, mark);
}

void source_columns_write_counts(struct listing *listing, const struct source_counts *counts)
{
	if (listing->profile->source_count == 2) {
		for (uint32_t class = 0; class < listing->profile->classes.count; class++) {
			cells_add_spaces(&listing->out, class ? GROUP_GAP : 0);
			write_difference(listing, class, counts);
		}
		return;
	}
	listing_write_counts(listing, &counts->self, &listing->total);
	if (!listing->options->show_inclusive)
		return;
	cells_add_spaces(&listing->out, GROUP_GAP);
	listing_write_counts(listing, &counts->inclusive, &listing->inclusive_total);
}

static size_t get_counts_width(const struct listing *listing)
{
	if (listing->profile->source_count == 2)
		return listing->profile->classes.count * (DIFFERENCE_WIDTH + GROUP_GAP) - GROUP_GAP;
	size_t width = listing_get_counts_width(listing);
	return listing->options->show_inclusive ? 2 * width + GROUP_GAP : width;
}

void source_columns_write_margin(struct listing *listing, const struct source_counts *counts)
{
	if (counts)
		source_columns_write_counts(listing, counts);
	else
		cells_add_spaces(&listing->out, get_counts_width(listing));
	buffer_add(&listing->out, " :", 2);
}

void source_columns_write_line_comment(struct listing *listing, const struct source_counts *counts)
{
	if (listing_has_inclusive_columns(listing) ||
	    event_counts_compare(&counts->self, &counts->inclusive) == 0)
		return;
	buffer_printf(&listing->out, " /* inclusive: ");
	listing_write_counts(listing, &counts->inclusive, &listing->inclusive_total);
	buffer_printf(&listing->out, " */");
}

void source_columns_write_function_comment(struct listing *listing, const char *name,
					   const struct source_counts *counts)
{
	if (!listing_has_inclusive_columns(listing) && event_counts_are_zero(&counts->self))
		return;
	listing_begin_function_total(listing, name);
	source_columns_write_counts(listing, counts);
	buffer_printf(&listing->out, " */");
}
