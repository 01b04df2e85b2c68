#include "libpp/annotate/listing.h"

#include <stdarg.h>

#include "libpp/formats/cells.h"
#include "libpp/model/difference.h"
#include "libpp/query/diagnose.h"
#include "libpp/views/function_filter.h"
#include "libutil/error.h"
#include "libutil/escape.h"

#define LISTING_COUNT_WIDTH 6
#define LISTING_SECONDS_WIDTH 8
#define LISTING_SIZE_WIDTH 9
#define LISTING_PERCENT_WIDTH 7

void event_counts_add(struct event_counts *sum, const struct event_counts *counts)
{
	for (size_t i = 0; i < ARRAY_SIZE(sum->by_column); i++)
		sum->by_column[i] += counts->by_column[i];
}

int event_counts_compare(const struct event_counts *a, const struct event_counts *b)
{
	for (size_t i = 0; i < ARRAY_SIZE(a->by_column); i++)
		if (a->by_column[i] != b->by_column[i])
			return COMPARE(b->by_column[i], a->by_column[i]);
	return 0;
}

bool event_counts_are_zero(const struct event_counts *counts)
{
	return event_counts_compare(counts, &(struct event_counts){}) == 0;
}

void listing_add_sample(const struct listing *listing, const struct profile_sample *sample,
			struct event_counts *counts)
{
	const struct profile *profile = listing->profile;
	profile_accumulate_sample(
		profile, sample, counts->by_column,
		profile_get_column_index(profile, sample->class, sample->diff_index),
		profile_get_column_count(profile));
}

const struct profile_location *listing_find_owner(const struct listing *listing, uint32_t node)
{
	for (;;) {
		const struct profile_location *location =
			profile_get_node_location(listing->profile, node);
		bool is_inlined =
			location->function->is_inlined ||
			(listing->options->show_assembly && (location->flags & LOCATION_INLINED));
		node = listing->profile->stacks.nodes.items[node].parent;
		if (is_inlined && node)
			continue;
		return listing->included_functions[location->function->id] ? location : NULL;
	}
}

/*
 * Record that @sample has a frame at @location. @indexes has the index in ->locations plus 1, by
 * location id. Returns the entry of @location, or NULL when out of memory.
 */
static struct location_samples *add_location(struct listing *listing, uint32_t *indexes,
					     const struct profile_location *location,
					     const struct profile_sample *sample)
{
	if (!indexes[location->id]) {
		if (!array_push(
			    &listing->locations,
			    (struct location_samples){ .location = location, .uid = UINT32_MAX }))
			return NULL;
		indexes[location->id] = listing->locations.count;
	}
	struct location_samples *samples = &listing->locations.items[indexes[location->id] - 1];
	const struct profile_task *task = listing->profile->tasks.items[sample->task];
	samples->may_be_call |=
		sample->state != STATE_RUNNING || listing->profile->measure == MEASURE_MEMORY;
	samples->is_current |= sample->diff_index + 1U == listing->profile->source_count;
	samples->uid = MIN(samples->uid, task->uid);
	if (listing->options->show_source) {
		enum source_origin origin =
			source_origin_classify(&listing->origins, task, location->image);
		samples->origin = MAX(samples->origin, origin);
	}
	return samples;
}

/*
 * Add the locations in the stack of @sample. @visited is the set of combinations of a node, a task
 * and a source that were already added. Returns false when out of memory.
 */
static bool add_stack(struct listing *listing, uint32_t *indexes, struct map *visited,
		      const struct profile_sample *sample)
{
	const struct profile *profile = listing->profile;
	for (uint32_t node = profile_get_self_node(sample); node;
	     node = profile->stacks.nodes.items[node].parent) {
		uint64_t key = (uint64_t)node << 32 | sample->task << 1 | sample->diff_index;
		if (map_get(visited, key))
			break;
		if (!map_put(visited, key, 1) ||
		    (listing_find_owner(listing, node) &&
		     !add_location(listing, indexes, profile_get_node_location(profile, node),
				   sample)))
			return false;
	}
	return true;
}

int listing_collect_samples(struct listing *listing)
{
	const struct profile *profile = listing->profile;
	if (profile->classes.count > STORE_EVENTS_MAX)
		return error_set(listing->err, E2BIG,
				 "the profile has more than %d events; select fewer with event:",
				 STORE_EVENTS_MAX);
	autofree uint32_t *indexes = calloc(profile->locations.count + 1, sizeof(*indexes));
	cleanup(map_free) struct map visited = {};
	listing->included_functions = function_filter_select(listing->options->report, profile);
	if (!indexes || !listing->included_functions)
		return error_no_memory(listing->err);
	array_for_each(sample, &profile->samples) {
		if (!sample->count)
			continue;
		listing_add_sample(listing, sample, &listing->inclusive_total);
		if (!listing->options->show_assembly &&
		    !add_stack(listing, indexes, &visited, sample))
			return error_no_memory(listing->err);
		const struct profile_location *owner =
			listing_find_owner(listing, profile_get_self_node(sample));
		if (!owner)
			continue;
		struct location_samples *samples = add_location(listing, indexes, owner, sample);
		if (!samples)
			return error_no_memory(listing->err);
		listing_add_sample(listing, sample, &samples->counts);
		listing_add_sample(listing, sample, &listing->total);
	}
	if (!listing->locations.count)
		return diagnose_no_functions(profile, &listing->options->report->include_symbols,
					     listing->err);
	return 0;
}

static void free_source_files(struct listing *listing)
{
	map_for_each(slot, &listing->files) {
		struct source_file *file = slot->pointer;
		buffer_free(&file->text);
		array_free(&file->line_offsets);
	}
	map_free_pointers(&listing->files);
	map_free(&listing->binary_mtimes);
	source_origin_free_cache(&listing->origins);
	pool_free(&listing->paths);
}

void listing_free(struct listing *listing)
{
	free_source_files(listing);
	free(listing->included_functions);
	array_free(&listing->locations);
	buffer_free(&listing->out);
}

bool listing_reaches_threshold(const struct listing *listing, const struct event_counts *counts,
			       const struct event_counts *total)
{
	for (size_t i = 0; i < profile_get_column_count(listing->profile); i++)
		if (counts->by_column[i] &&
		    100.0 * counts->by_column[i] >=
			    listing->options->report->threshold * total->by_column[i])
			return true;
	return false;
}

const struct source_line *listing_find_line(const struct listing *listing,
					    const struct symtab *symtab, uint64_t offset)
{
	const struct source_line *line = symtab ? symtab_get_line(symtab, offset) : NULL;
	while (line && line->inlined_into && listing->options->use_call_sites)
		line = line->inlined_into;
	return line && *line->file ? line : NULL;
}

void listing_warn(const struct listing *listing, const char *format, ...)
{
	const struct populate_options *options = listing->options->symbols;
	char text[1024];
	va_list args;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	if (options->warn)
		options->warn(text, options->context);
}

static void write_filter(struct buffer *out, const char *label, const struct string_list *patterns)
{
	if (!patterns->entries.count)
		return;
	buffer_printf(out, " * %s:", label);
	array_for_each(pattern, &patterns->entries) {
		buffer_add_u8(out, ' ');
		escape_text(out, *pattern);
	}
	buffer_add_u8(out, '\n');
}

static void write_column_legend(struct listing *listing)
{
	const struct profile *profile = listing->profile;
	struct buffer *out = &listing->out;
	if (profile->source_count == 1) {
		if (listing->options->show_inclusive)
			buffer_printf(out, " * Columns: self counts, then counts with callees\n");
		return;
	}
	bool has_waits = measure_has_waits(profile->measure);
	const char *const units[] = {
		[DIFFERENCE_SHARE] = "percent",
		[DIFFERENCE_RATE] = has_waits ? "threads" : "CPUs",
		[DIFFERENCE_SECONDS] = has_waits ? "seconds" : "CPU seconds",
		[DIFFERENCE_BYTES] = "bytes",
	};
	for (uint32_t class = 0; class < profile->classes.count; class++) {
		buffer_printf(out, " * Columns: ");
		escape_text(out, profile->classes.items[class]->event->info.name);
		buffer_printf(out, " with callees, before and after in %s, and the change\n",
			      units[profile_get_difference_unit(profile, class)]);
	}
	buffer_printf(
		out,
		" * ++ or --: a significant change in the line itself; + or -: in its callees\n"
		" * ?: the function seems edited, and its old lines were matched by their "
		"samples\n");
}

void listing_write_header(struct listing *listing)
{
	const struct annotate_options *options = listing->options;
	struct buffer *out = &listing->out;
	buffer_printf(out, "/* \n * Command line: ");
	escape_text(out, options->report->title ?: "");
	buffer_printf(out, "\n * " LISTING_SIGNATURE " * Output annotated %s with %s\n",
		      options->show_assembly ? "assembly listing" : "source file",
		      cells_get_count_title(listing->profile));
	if (options->report->threshold)
		buffer_printf(out, " * Output %s with at least %g%% of the %s\n",
			      options->show_assembly ? "functions" : "files",
			      options->report->threshold, cells_get_count_title(listing->profile));
	write_column_legend(listing);
	write_filter(out, "Only these functions", &options->report->include_symbols);
	write_filter(out, "Not these functions", &options->report->exclude_symbols);
	write_filter(out, "Only these files", &options->include_files);
	write_filter(out, "Not these files", &options->exclude_files);
	buffer_printf(out, " * \n");

	cleanup(buffer_free) struct buffer lines = {};
	report_append_header(listing->profile, &lines);
	out->failed |= lines.failed;
	for (const char *line = buffer_get_text(&lines); *line; line += strcspn(line, "\n") + 1)
		buffer_printf(out, " * %.*s\n", (int)strcspn(line, "\n"), line);
	buffer_printf(out, " */\n");
}

static int get_count_width(const struct listing *listing)
{
	if (listing->profile->measure == MEASURE_MEMORY)
		return LISTING_SIZE_WIDTH;
	return measure_has_waits(listing->profile->measure) ? LISTING_SECONDS_WIDTH
							    : LISTING_COUNT_WIDTH;
}

size_t listing_get_counts_width(const struct listing *listing)
{
	return listing->profile->classes.count *
		       (get_count_width(listing) + 1 + LISTING_PERCENT_WIDTH + 2) -
	       2;
}

void listing_write_counts(struct listing *listing, const struct event_counts *counts,
			  const struct event_counts *total)
{
	for (size_t i = 0; i < listing->profile->classes.count; i++) {
		cells_add_spaces(&listing->out, i ? 2 : 0);
		cells_add_count(&listing->out, listing->profile, counts->by_column[i],
				-get_count_width(listing));
		cells_add_spaces(&listing->out, 1);
		cells_add_percent(&listing->out, counts->by_column[i], total->by_column[i], 0);
	}
}

void listing_write_margin(struct listing *listing, const struct event_counts *counts)
{
	if (counts && !event_counts_are_zero(counts))
		listing_write_counts(listing, counts, &listing->total);
	else
		cells_add_spaces(&listing->out, listing_get_counts_width(listing));
	buffer_add(&listing->out, " :", 2);
}

void listing_begin_function_total(struct listing *listing, const char *name)
{
	buffer_printf(&listing->out, " /* ");
	escape_text(&listing->out, name);
	buffer_printf(&listing->out, " total: ");
}
