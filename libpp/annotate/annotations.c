#include "libpp/annotate/annotations.h"

#include "libpp/annotate/source_files.h"
#include "libpp/model/difference.h"

/* The annotations of one location, as indexes plus 1; 0 if there is none. */
struct location_annotations {
	uint32_t line, function;
	bool is_resolved;
};

struct collector {
	struct listing *listing;
	struct annotations *annotations;
	struct pool keys;			/* The key of each annotation, at the same index. */
	struct location_annotations *locations; /* By location id. */
	/* For each node: the count array of the samples that it or a descendant is credited with.
	 */
	uint64_t *node_counts;
};

static void collector_free(struct collector *collector)
{
	pool_free(&collector->keys);
	free(collector->locations);
	free(collector->node_counts);
}

void annotations_free(struct annotations *annotations)
{
	array_free(&annotations->entries);
}

/* Set *@position to the index plus 1 of an annotation. Returns false when out of memory. */
static bool find_or_add_annotation(struct collector *collector, const char *path, uint32_t line,
				   const struct profile_function *function, uint32_t *position)
{
	if (!*path)
		return true;
	struct source_file *file = source_files_get_file(collector->listing, path);
	const uintptr_t key[] = { (uintptr_t)file, line, (uintptr_t)function };
	long index = file ? pool_intern(&collector->keys, key, sizeof(key)) : -1;
	if (index < 0)
		return false;
	*position = index + 1;
	return (size_t)index < collector->annotations->entries.count ||
	       array_push(&collector->annotations->entries,
			  (struct annotation){ file, line, .function = function });
}

static bool resolve_location(struct collector *collector, const struct profile_location *location)
{
	struct location_annotations *result = &collector->locations[location->id];
	const struct profile_function *function = location->function;
	if (result->is_resolved)
		return true;
	result->is_resolved = true;
	return find_or_add_annotation(collector, location->file, location->line, NULL,
				      &result->line) &&
	       (function->is_inlined ||
		find_or_add_annotation(collector, function->file, function->line, function,
				       &result->function));
}

static struct annotation *get_annotation(const struct collector *collector, uint32_t position)
{
	return position ? &collector->annotations->entries.items[position - 1] : NULL;
}

static bool add_self_counts(struct collector *collector, const struct profile_sample *sample)
{
	const struct listing *listing = collector->listing;
	uint32_t node = profile_get_self_node(sample);
	const struct profile_location *leaf = profile_get_node_location(listing->profile, node);
	const struct profile_location *owner = listing_find_owner(listing, node);
	if (!owner)
		return true;
	if (!resolve_location(collector, leaf) || !resolve_location(collector, owner))
		return false;
	struct annotation *line = get_annotation(collector, collector->locations[leaf->id].line);
	struct annotation *function =
		get_annotation(collector, collector->locations[owner->id].function);
	if (function)
		listing_add_sample(listing, sample, &function->counts.self);
	if (!line) {
		listing_add_sample(listing, sample, &collector->annotations->no_line_counts.self);
		return true;
	}
	listing_add_sample(listing, sample, &line->counts.self);
	listing_add_sample(listing, sample, &line->file->counts.self);
	return true;
}

static void sum_node_counts(const struct profile *profile, uint64_t *node_counts)
{
	size_t length = profile_get_counts_length(profile);
	array_for_each(sample, &profile->samples)
		profile_accumulate_sample(
			profile, sample, &node_counts[profile_get_self_node(sample) * length],
			profile_get_column_index(profile, sample->class, sample->diff_index),
			profile_get_column_count(profile));
	for (size_t node = profile->stacks.nodes.count - 1; node; node--)
		for (size_t i = 0; i < length; i++)
			node_counts[profile->stacks.nodes.items[node].parent * length + i] +=
				node_counts[node * length + i];
}

/* Add @node_counts to @counts, unless an outer frame of the stack of @walk has added them. */
static void visit_counts(struct source_counts *counts, const struct tree_walk *walk,
			 const struct event_counts *node_counts)
{
	if (walk->is_leaving)
		counts->depth--;
	else if (!counts->depth++)
		event_counts_add(&counts->inclusive, node_counts);
}

static bool add_inclusive_counts(struct collector *collector)
{
	const struct profile *profile = collector->listing->profile;
	size_t length = profile_get_counts_length(profile);
	sum_node_counts(profile, collector->node_counts);
	for (struct tree_walk walk = {}; tree_walk_next(&profile->stacks, &walk);) {
		struct event_counts counts = {};
		memcpy(counts.by_column, &collector->node_counts[walk.node * length],
		       length * sizeof(uint64_t));
		if (event_counts_are_zero(&counts) ||
		    !listing_find_owner(collector->listing, walk.node))
			continue;
		const struct profile_location *location =
			profile_get_node_location(profile, walk.node);
		if (!resolve_location(collector, location))
			return false;
		const struct location_annotations *positions = &collector->locations[location->id];
		struct annotation *line = get_annotation(collector, positions->line);
		struct annotation *function = get_annotation(collector, positions->function);
		if (function)
			visit_counts(&function->counts, &walk, &counts);
		if (!line)
			continue;
		line->counts.is_inferred |= location->function->has_inferred_lines;
		visit_counts(&line->counts, &walk, &counts);
		visit_counts(&line->file->counts, &walk, &counts);
	}
	return true;
}

static const struct profile_location *find_top_no_line_location(const struct listing *listing)
{
	const struct location_samples *top = NULL;
	array_for_each(samples, &listing->locations)
		if (!*samples->location->file && !event_counts_are_zero(&samples->counts) &&
		    (!top || event_counts_compare(&samples->counts, &top->counts) < 0))
			top = samples;
	return top ? top->location : NULL;
}

static double get_growth(const struct listing *listing, const struct source_file *file)
{
	if (listing->profile->source_count == 1)
		return 0;
	struct profile_difference change =
		profile_compute_difference(listing->profile, 0, file->counts.self.by_column,
					   listing->inclusive_total.by_column);
	return change.after - change.before;
}

static int compare_files(const struct listing *listing, const struct source_file *a,
			 const struct source_file *b)
{
	int order = COMPARE(get_growth(listing, b), get_growth(listing, a));
	if (!order && listing->options->show_inclusive)
		order = event_counts_compare(&a->counts.inclusive, &b->counts.inclusive);
	return order ?:
	       event_counts_compare(&a->counts.self, &b->counts.self) ?:
	       event_counts_compare(&a->counts.inclusive, &b->counts.inclusive) ?: strcmp(a->path, b->path);
}

static int compare_annotations(const void *left, const void *right, void *listing)
{
	const struct annotation *a = left, *b = right;
	if (a->file != b->file)
		return compare_files(listing, a->file, b->file);
	if (a->line != b->line)
		return COMPARE(a->line, b->line);
	if (!a->function || !b->function)
		return COMPARE(!!a->function, !!b->function);
	return event_counts_compare(&a->counts.self, &b->counts.self)
		       ?: strcmp(a->function->name, b->function->name);
}

/* The first line of a function that only the baseline has is not a line of the current text. */
static void detach_removed_functions(struct annotations *annotations, const struct profile *profile)
{
	array_for_each(annotation, &annotations->entries) {
		bool is_in_comparison = false;
		for (uint32_t class = 0; class < profile->classes.count; class++)
			is_in_comparison |=
				annotation->counts.inclusive
					.by_column[profile_get_column_index(profile, class, 1)] > 0;
		if (annotation->function && !is_in_comparison)
			annotation->line = 0;
	}
}

bool annotations_collect(struct annotations *annotations, struct listing *listing)
{
	const struct profile *profile = listing->profile;
	cleanup(collector_free) struct collector collector = {
		.listing = listing,
		.annotations = annotations,
		.locations = calloc(profile->locations.count + 1, sizeof(*collector.locations)),
		.node_counts =
			calloc(profile->stacks.nodes.count * profile_get_counts_length(profile),
			       sizeof(*collector.node_counts)),
	};
	if (!collector.locations || !collector.node_counts)
		return false;
	array_for_each(sample, &profile->samples)
		if (sample->count && !add_self_counts(&collector, sample))
			return false;
	if (!add_inclusive_counts(&collector))
		return false;
	annotations->no_line_counts.inclusive = annotations->no_line_counts.self;
	annotations->top_no_line_location = find_top_no_line_location(listing);
	if (profile->source_count == 2)
		detach_removed_functions(annotations, profile);
	if (annotations->entries.count)
		qsort_r(annotations->entries.items, annotations->entries.count,
			sizeof(*annotations->entries.items), compare_annotations, listing);
	return true;
}
