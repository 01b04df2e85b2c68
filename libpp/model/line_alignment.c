#include "libpp/model/line_alignment.h"

#include <math.h>

#include "libpp/model/difference.h"
#include "libpp/model/evidence.h"
#include "libpp/model/rewrite.h"

/* The lines of a function with more pairs of sampled lines than this only move with its start. */
#define LINE_PAIRS_MAX (1 << 20)
/* The score that an insertion or a deletion must gain: in samples, and as a part of all samples. */
#define EDIT_PENALTY 2
#define EDIT_PENALTY_FRACTION 0.002
/* A change of a function's whole workload is assumed only if it explains this much of it. */
#define WORKLOAD_SCORE_MIN 0.75
#define NO_CALLEE UINT32_MAX
#define NO_MATCH UINT32_MAX

/* The samples of one line in one source, in one callee or in none. */
struct cell {
	const struct profile_location *location;
	uint32_t diff_index; /* The result of get_side(). */
	uint32_t callee;     /* A function id. */
	double count;
};

struct line {
	const struct cell *begin, *end; /* Sorted by callee. */
	uint32_t number;
	double count;
	uint32_t match; /* For a line of the baseline: an index in the comparison's lines. */
};

struct alignment {
	struct profile *profile;
	ARRAY(struct cell) cells;
	/* The sampled lines of the current function and file, in order, by diff index. */
	ARRAY(struct line) lines[2];
	/* Maps the id of a location of the baseline to its new line plus 1, if the line changes. */
	struct map new_lines;
	struct map moved_files; /* The set of files in which a function has moved. */
};

static void alignment_free(struct alignment *alignment)
{
	array_free(&alignment->cells);
	array_free(&alignment->lines[0]);
	array_free(&alignment->lines[1]);
	map_free(&alignment->new_lines);
	map_free(&alignment->moved_files);
}

/*
 * Return 0 if the line of @location in source @diff_index is translated, and 1 if it is retained.
 * If a source has several versions of the function, that depends on the version instead.
 */
static uint32_t get_side(const struct profile *profile, const struct profile_location *location,
			 uint32_t diff_index)
{
	if (location->function->has_several_versions || profile->source_count == 1)
		return !(location->flags & LOCATION_OLD_VERSION);
	return diff_index;
}

static bool add_cell(struct alignment *alignment, struct map *indexes, uint32_t node,
		     struct cell cell)
{
	cell.location = profile_get_node_location(alignment->profile, node);
	if (!cell.location->line || !cell.count)
		return true;
	cell.diff_index = get_side(alignment->profile, cell.location, cell.diff_index);
	uint64_t key = (uint64_t)cell.callee << 32 | cell.location->id << 1 | cell.diff_index;
	uint64_t position = map_get(indexes, key);
	if (!position)
		return array_push(&alignment->cells, cell) &&
		       map_put(indexes, key, alignment->cells.count);
	alignment->cells.items[position - 1].count += cell.count;
	return true;
}

static bool collect_cells(struct alignment *alignment)
{
	const struct profile *profile = alignment->profile;
	cleanup(map_free) struct map indexes = {};
	autofree struct node_samples *nodes = profile_sum_node_samples(profile);
	if (!nodes)
		return false;
	array_for_each(sample, &profile->samples)
		if (!add_cell(alignment, &indexes, sample->node,
			      (struct cell){ NULL, sample->diff_index, NO_CALLEE,
					     profile_get_effective_count(profile, sample) }))
			return false;
	for (size_t node = 1; node < profile->stacks.nodes.count; node++) {
		uint32_t parent = profile->stacks.nodes.items[node].parent;
		uint32_t callee = profile_get_node_location(profile, node)->function->id;
		for (uint32_t diff_index = 0; parent && diff_index < 2; diff_index++)
			if (!add_cell(alignment, &indexes, parent,
				      (struct cell){ NULL, diff_index, callee,
						     nodes[node].counts[diff_index] }))
				return false;
	}
	return true;
}

static int compare_functions(const struct cell *a, const struct cell *b)
{
	return COMPARE(a->location->function->id, b->location->function->id)
		       ?: strcmp(a->location->file, b->location->file);
}

static int compare_cells(const void *left, const void *right)
{
	const struct cell *a = left, *b = right;
	return compare_functions(a, b) ?:
	       COMPARE(a->diff_index, b->diff_index) ?:
	       COMPARE(a->location->line, b->location->line) ?: COMPARE(a->callee, b->callee);
}

/* Set ->lines from the cells of one function and file. Returns false when out of memory. */
static bool list_lines(struct alignment *alignment, const struct cell *begin,
		       const struct cell *end)
{
	alignment->lines[0].count = alignment->lines[1].count = 0;
	for (const struct cell *cell = begin; cell < end;) {
		struct line line = { cell, .number = cell->location->line, .match = NO_MATCH };
		for (; cell < end && cell->diff_index == line.begin->diff_index &&
		       cell->location->line == line.number;
		     cell++)
			line.count += cell->count;
		line.end = cell;
		if (!array_push(&alignment->lines[line.begin->diff_index], line))
			return false;
	}
	return true;
}

/* Return the sum of the cells for @callee at *@next, and advance *@next past them. */
static double sum_callee(const struct cell **next, const struct cell *end, uint32_t callee)
{
	double count = 0;
	for (; *next < end && (*next)->callee <= callee; (*next)++)
		count += (*next)->callee == callee ? (*next)->count : 0;
	return count;
}

/*
 * Return the number of samples that @before and @after have in common, after multiplying those of
 * @after by @scale. Samples in a callee whose cost has changed count as little as half.
 */
static double score_lines(const struct line *before, const struct line *after, double scale)
{
	double score = 0;
	for (const struct cell *a = before->begin, *b = after->begin; a < before->end;) {
		uint32_t callee = a->callee;
		double counts[] = { sum_callee(&a, before->end, callee),
				    scale * sum_callee(&b, after->end, callee) };
		double common = MIN(counts[0], counts[1]);
		score += common * (1 + pow(common / MAX(counts[0], counts[1]), 2)) / 2;
	}
	return score;
}

/* The best sequence of matches that ends at one pair of lines. */
struct match {
	double score;
	uint32_t previous; /* The index of the preceding pair, or NO_MATCH. */
	uint32_t best;	   /* The pair with the highest score that is not later in either source. */
};

static void extend_if_better(struct match *match, const struct match *matches, uint32_t previous,
			     double penalty)
{
	if (previous != NO_MATCH && matches[previous].score - penalty > match->score)
		*match = (struct match){ matches[previous].score - penalty, .previous = previous };
}

/*
 * Fill @matches, which has an element for each pair of ->lines, by dynamic programming. Each change
 * of the distance between matched lines, which starts as @shift, costs @penalty. Returns false when
 * out of memory.
 */
static bool score_matches(const struct alignment *alignment, int64_t shift, double scale,
			  double penalty, struct match *matches)
{
	/* Maps a distance to the index plus 1 of the best pair with that distance. */
	cleanup(map_free) struct map by_distance = {};
	size_t width = alignment->lines[1].count;
	for (uint32_t index = 0; index < alignment->lines[0].count * width; index++) {
		const struct line *before = &alignment->lines[0].items[index / width];
		const struct line *after = &alignment->lines[1].items[index % width];
		bool has_above = index >= width, has_left = index % width;
		int64_t distance = (int64_t)after->number - before->number;
		uint32_t same_distance = map_get(&by_distance, distance) - 1;

		struct match *match = &matches[index];
		*match = (struct match){ distance == shift ? 0 : -penalty, .previous = NO_MATCH };
		extend_if_better(match, matches, same_distance, 0);
		if (has_above && has_left)
			extend_if_better(match, matches, matches[index - width - 1].best, penalty);
		match->score += score_lines(before, after, scale);
		if (!map_put(&by_distance, distance, index + 1))
			return false;

		match->best = index;
		if (has_above && matches[matches[index - width].best].score >= match->score)
			match->best = matches[index - width].best;
		if (has_left &&
		    matches[matches[index - 1].best].score >= matches[match->best].score)
			match->best = matches[index - 1].best;
	}
	return true;
}

/* Set the ->match of the baseline's lines. Returns false when out of memory. */
static bool match_lines(struct alignment *alignment, int64_t shift)
{
	double totals[2] = {};
	for (uint32_t diff_index = 0; diff_index < 2; diff_index++)
		array_for_each(line, &alignment->lines[diff_index])
			totals[diff_index] += line->count;
	size_t width = alignment->lines[1].count, count = alignment->lines[0].count * width;
	autofree struct match *matches = calloc(count, sizeof(*matches));
	if (!matches)
		return false;

	/* Either a few lines have changed their cost, or the function's whole workload has. */
	const double scales[] = { profile_get_exposure_ratio(alignment->profile),
				  totals[0] / totals[1] };
	double penalty = EDIT_PENALTY + EDIT_PENALTY_FRACTION * totals[0], best_score = 0;
	for (size_t i = 0; i < ARRAY_SIZE(scales); i++) {
		if (!score_matches(alignment, shift, scales[i], penalty, matches))
			return false;
		uint32_t last = matches[count - 1].best;
		if (matches[last].score <= MAX(best_score, i * WORKLOAD_SCORE_MIN * totals[0]))
			continue;
		best_score = matches[last].score;
		array_for_each(line, &alignment->lines[0])
			line->match = NO_MATCH;
		for (uint32_t index = last; index != NO_MATCH; index = matches[index].previous)
			alignment->lines[0].items[index / width].match = index % width;
	}
	return true;
}

static bool set_new_line(struct alignment *alignment, const struct line *line, int64_t number)
{
	number = number > 0 && number < UINT32_MAX ? number : 0;
	for (const struct cell *cell = line->begin; number != line->number && cell < line->end;
	     cell++)
		if (!map_put(&alignment->new_lines, cell->location->id, number + 1))
			return false;
	return true;
}

/*
 * Record the new numbers of the baseline's lines. A line without a match moves as far as the
 * previous one, unless it would pass the next match. Returns false when out of memory.
 */
static bool move_lines(struct alignment *alignment, int64_t shift, bool *is_edited)
{
	const struct line *after = alignment->lines[1].items;
	const struct line *end = alignment->lines[0].items + alignment->lines[0].count;
	const struct line *next = alignment->lines[0].items;
	array_for_each(line, &alignment->lines[0]) {
		while (next < end && (next < line || next->match == NO_MATCH))
			next++;
		int64_t limit = next < end ? after[next->match].number : INT64_MAX;
		if (line == next) {
			*is_edited |= limit - line->number != shift;
			shift = limit - line->number;
		}
		bool is_deleted = line != next && line->number + shift >= limit;
		if (!set_new_line(alignment, line, is_deleted ? 0 : line->number + shift))
			return false;
	}
	return true;
}

/* Return whether the comparison has a frequent line that no line of the baseline matches. */
static bool has_new_line(const struct alignment *alignment)
{
	size_t unmatched_count = 0;
	array_for_each(line, &alignment->lines[1])
		unmatched_count += line->count >= EVIDENCE_SAMPLES_MIN;
	array_for_each(line, &alignment->lines[0])
		unmatched_count -=
			line->match != NO_MATCH &&
			alignment->lines[1].items[line->match].count >= EVIDENCE_SAMPLES_MIN;
	return unmatched_count;
}

static bool is_one_build(const struct cell *begin, const struct cell *end)
{
	for (const struct cell *cell = begin; cell < end; cell++)
		if (cell->location->image != begin->location->image)
			return false;
	return !image_is_dynsym(begin->location->image->info.kind);
}

/* Align the lines of the cells of one function and file. Returns false when out of memory. */
static bool align_function(struct alignment *alignment, const struct cell *begin,
			   const struct cell *end)
{
	if (is_one_build(begin, end) && begin->diff_index != end[-1].diff_index)
		return true;
	if (!list_lines(alignment, begin, end))
		return false;
	struct profile_function *function =
		alignment->profile->functions.items[begin->location->function->id];
	int64_t shift = begin->location->file == function->file ? function->line_shift : 0;
	size_t pair_count = alignment->lines[0].count * alignment->lines[1].count;
	/* In an edited file, other code may now be on the lines of a function that is gone. */
	if (!pair_count && !shift && !function->has_several_versions &&
	    map_get(&alignment->moved_files, (uintptr_t)begin->location->file))
		shift = -(int64_t)UINT32_MAX;
	if (pair_count && !function->has_same_length) {
		if (pair_count <= LINE_PAIRS_MAX && !match_lines(alignment, shift))
			return false;
		function->has_inferred_lines |= has_new_line(alignment);
	}
	return move_lines(alignment, shift, &function->has_inferred_lines);
}

static void change_location(struct profile_location *location, uint32_t diff_index, void *context)
{
	const struct alignment *alignment = context;
	uint64_t line = map_get(&alignment->new_lines, location->id);
	if (line && get_side(alignment->profile, location, diff_index) == 0)
		location->line = line - 1;
	location->flags &= ~LOCATION_OLD_VERSION;
}

static bool has_lines(const struct profile *profile)
{
	array_for_each(location, &profile->locations)
		if ((*location)->line)
			return true;
	return false;
}

static bool has_old_versions(const struct profile *profile)
{
	array_for_each(location, &profile->locations)
		if ((*location)->flags & LOCATION_OLD_VERSION)
			return true;
	return false;
}

bool profile_align_lines(struct profile *profile)
{
	bool is_mixed = has_old_versions(profile);
	if (!is_mixed && (profile->source_count == 1 || !has_lines(profile)))
		return true;
	cleanup(alignment_free) struct alignment alignment = { .profile = profile };
	if (!collect_cells(&alignment))
		return false;
	array_for_each(function, &profile->functions)
		if (((*function)->line_shift || (*function)->has_several_versions) &&
		    !map_put(&alignment.moved_files, (uintptr_t)(*function)->file, 1))
			return false;
	array_sort(&alignment.cells, compare_cells);
	const struct cell *cells = alignment.cells.items;
	for (size_t start = 0, end = 0; start < alignment.cells.count; start = end) {
		while (end < alignment.cells.count &&
		       compare_functions(&cells[start], &cells[end]) == 0)
			end++;
		if (!align_function(&alignment, &cells[start], &cells[end]))
			return false;
	}
	const struct profile_rewrite rewrite = { change_location, .context = &alignment };
	return (!is_mixed && !alignment.new_lines.count) ||
	       profile_rewrite_samples(profile, &rewrite);
}
