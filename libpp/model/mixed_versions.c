#include "libpp/model/mixed_versions.h"

/* This many functions that appear twice at one distance are evidence of two versions of a file. */
#define SHIFTED_GROUPS_MIN 3

/* The first two members of a group in one source. */
struct duplicate {
	uint32_t line, distance;
	bool is_one_function;
	double sample_count;
};

/* Return whether @first and the later @second of @group are certainly versions of one function. */
static bool is_one_function(struct group group, const struct profile_function *first,
			    const struct profile_function *second)
{
	/* Only nested functions overlap, and those are usually anonymous. */
	bool overlaps = first->line < second->line && second->line <= first->last_line &&
			!strpbrk(first->name, "<( ");
	return overlaps || first->file != second->file || is_unique_by_signature(group);
}

static bool find_duplicate(struct group group, uint32_t diff_index, struct duplicate *duplicate)
{
	const struct profile_function *functions[2];
	size_t count = 0;
	double sample_count = 0;
	group_for_each(member, group) {
		if (!is_unpaired(member, diff_index))
			continue;
		if (count < ARRAY_SIZE(functions))
			functions[count++] = member->function;
		sample_count += member->sample_counts[diff_index];
	}
	if (count < ARRAY_SIZE(functions))
		return false;
	*duplicate =
		(struct duplicate){ functions[0]->line, functions[1]->line - functions[0]->line,
				    is_one_function(group, functions[0], functions[1]),
				    sample_count };
	return true;
}

/*
 * In Python, the getter and the setter of a property have one name, and follow each other. Return
 * whether the duplicates at @distance may be such pairs, because no two of them are interleaved.
 */
static bool may_be_properties(const struct group *groups, size_t count, uint32_t diff_index,
			      uint32_t distance)
{
	if (strcmp(groups->begin->image_path, "[python]") != 0)
		return false;
	struct duplicate a, b;
	for (size_t i = 0; i < count; i++) {
		if (!find_duplicate(groups[i], diff_index, &a) || a.distance != distance)
			continue;
		for (size_t j = 0; j < count; j++)
			if (find_duplicate(groups[j], diff_index, &b) && b.distance == distance &&
			    a.line < b.line && b.line <= a.line + distance)
				return false;
	}
	return true;
}

bool mixed_versions_detect(const struct group *groups, size_t count, uint32_t diff_index)
{
	double total = 0, evidence = 0, shifted_evidence = 0;
	struct duplicate duplicate, largest = {};
	for (size_t i = 0; i < count; i++)
		if (find_duplicate(groups[i], diff_index, &duplicate) &&
		    duplicate.sample_count > largest.sample_count)
			largest = duplicate;
	size_t shifted_count = 0;
	for (size_t i = 0; i < count; i++) {
		/* The top level of a script is on line 1 in every version. */
		group_for_each(member, groups[i])
			total += get_line(member) > 1 ? member->sample_counts[diff_index] : 0;
		if (!find_duplicate(groups[i], diff_index, &duplicate))
			continue;
		bool is_shifted = duplicate.distance && duplicate.distance == largest.distance;
		shifted_count += is_shifted;
		if (duplicate.is_one_function)
			evidence += duplicate.sample_count;
		else if (is_shifted)
			shifted_evidence += duplicate.sample_count;
	}
	if (evidence || (shifted_count >= SHIFTED_GROUPS_MIN &&
			 !may_be_properties(groups, count, diff_index, largest.distance)))
		evidence += shifted_evidence;
	return evidence > total / 2;
}

static struct profile_function *get_target(struct group group)
{
	return group.end[-1].targets[1] ?: group.end[-1].targets[0];
}

static uint32_t get_distance(struct group group)
{
	return get_line(&group.end[-1]) - get_line(group.begin);
}

/* What the groups of a file show about its versions. */
struct version_layout {
	struct map distance_counts; /* The number of groups with each get_distance(). */
	uint32_t first_moved_line;  /* The start of the first function that has several members. */
	uint32_t last_unmoved_line; /* The last start of a function before that one. */
	/* Functions are added in the order of their first appearance. */
	uint32_t first_latest_id;
};

static void version_layout_free(struct version_layout *layout)
{
	map_free(&layout->distance_counts);
}

static bool read_layout(const struct group *groups, size_t count, struct version_layout *layout)
{
	layout->first_moved_line = layout->first_latest_id = UINT32_MAX;
	for (const struct group *group = groups; group < groups + count; group++) {
		if (group->end - group->begin == 1)
			continue;
		uint32_t distance = get_distance(*group);
		if (!map_put(&layout->distance_counts, distance,
			     map_get(&layout->distance_counts, distance) + 1))
			return false;
		layout->first_latest_id = MIN(layout->first_latest_id, get_target(*group)->id);
		if (distance)
			layout->first_moved_line =
				MIN(layout->first_moved_line, get_line(group->begin));
	}
	for (const struct group *group = groups; group < groups + count; group++)
		if (get_line(group->begin) < layout->first_moved_line)
			layout->last_unmoved_line =
				MAX(layout->last_unmoved_line, get_line(group->begin));
	return true;
}

/* Return whether the several members of @group are versions of one function. */
static bool has_only_versions(struct group group, const struct version_layout *layout)
{
	/* Four members may also be two versions of two functions. */
	if (group.end - group.begin < 4 &&
	    map_get(&layout->distance_counts, get_distance(group)) > 1)
		return true;
	for (const struct pairing_member *member = group.begin + 1; member < group.end; member++)
		if (!is_one_function(group, member[-1].function, member->function))
			return false;
	return true;
}

/*
 * Return whether the lines of @function, which has one position in all samples, are those of the
 * latest version: only that version has it, or it ends before the first edit that moved a function.
 */
static bool has_latest_lines(const struct profile_function *function,
			     const struct version_layout *layout)
{
	return function->id > layout->first_latest_id || layout->first_moved_line == UINT32_MAX ||
	       MAX(function->line, function->last_line) < layout->last_unmoved_line;
}

bool mixed_versions_mark_lines(const struct group *groups, size_t count)
{
	cleanup(version_layout_free) struct version_layout layout = {};
	if (!read_layout(groups, count, &layout))
		return false;
	for (const struct group *group = groups; group < groups + count; group++) {
		struct profile_function *target = get_target(*group);
		if (group->end - group->begin == 1)
			target->has_ambiguous_lines = !has_latest_lines(target, &layout);
		else if (has_only_versions(*group, &layout))
			target->has_several_versions = true;
		else
			target->has_ambiguous_lines = true;
	}
	return true;
}
