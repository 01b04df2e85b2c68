#include "libpp/model/function_pairing.h"

#include <math.h>

#include "libpp/model/difference.h"
#include "libpp/model/evidence.h"
#include "libpp/model/mixed_versions.h"

/* An order is implausible if it makes one share grow and another shrink by this ratio. */
#define CROSSING_RATIO 1.5

/* A function that is unique in both sources, and so shows how far its part of a file has moved. */
struct anchor {
	uint32_t line; /* In the baseline. */
	int64_t shift;
};

/* The state for the members of one file, or for the native functions of one image. */
struct file_pairing {
	struct profile *profile;
	ARRAY(struct group) groups; /* The members with one name and signature. */
	ARRAY(struct anchor) anchors;
	bool has_moved;
	/* The result of list_unpaired_members(), by diff index. */
	ARRAY(struct pairing_member *) unpaired[2];
};

static void file_pairing_free(struct file_pairing *file)
{
	array_free(&file->groups);
	array_free(&file->anchors);
	array_free(&file->unpaired[0]);
	array_free(&file->unpaired[1]);
}

static int compare_files(const struct pairing_member *a, const struct pairing_member *b)
{
	return strcmp(a->image_path, b->image_path) ?:
	       strcmp(a->file, b->file) ?: COMPARE(a->function->is_inlined, b->function->is_inlined);
}

static int compare_names(const struct pairing_member *a, const struct pairing_member *b)
{
	return compare_files(a, b) ?: strcmp(a->name, b->name);
}

static int compare_signatures(const struct pairing_member *a, const struct pairing_member *b)
{
	return compare_names(a, b) ?: COMPARE(a->signature, b->signature);
}

static int compare_positions(const struct pairing_member *a, const struct pairing_member *b)
{
	return COMPARE(get_line(a), get_line(b)) ?:
	       COMPARE(a->function->column, b->function->column) ?:
								 strverscmp(a->function->name, b->function->name);
}

static int compare_members(const void *left, const void *right)
{
	const struct pairing_member *a = left, *b = right;
	return compare_signatures(a, b) ?:
	       compare_positions(a, b) ?: COMPARE(a->function->id, b->function->id);
}

/* Remove and return the leading members of @rest that are equal by @compare. */
static struct group take_group(struct group *rest, int (*compare)(const struct pairing_member *,
								  const struct pairing_member *))
{
	struct group group = { rest->begin, rest->begin };
	while (group.end < rest->end && compare(group.begin, group.end) == 0)
		group.end++;
	rest->begin = group.end;
	return group;
}

/* Set ->unpaired to the members of @group without a target that have @min_count samples. */
static void list_unpaired_members(struct file_pairing *file, struct group group, double min_count)
{
	for (uint32_t diff_index = 0; diff_index < 2; diff_index++) {
		typeof(&file->unpaired[0]) list = &file->unpaired[diff_index];
		list->count = 0;
		group_for_each(member, group)
			if (is_unpaired(member, diff_index) &&
			    member->sample_counts[diff_index] >= min_count)
				list->items[list->count++] = member;
	}
}

static void pair_members(struct pairing_member *before, struct pairing_member *after)
{
	before->targets[0] = after->targets[1] = after->function;
	before->successor = after;
	if (before->function != after->function && before->function->line && after->function->line)
		after->function->line_shift =
			(int64_t)after->function->line - before->function->line;
}

/* Give one target to the ->unpaired members, which are in @group. False when out of memory. */
static bool merge_listed_members(struct file_pairing *file, struct group group)
{
	const typeof(file->unpaired[0]) *list = &file->unpaired[file->unpaired[1].count > 0];
	if (!list->count)
		return true;
	/* Functions are added in the order of their first appearance. */
	struct profile_function *target = list->items[0]->function;
	array_for_each(member, list)
		if ((*member)->function->id > target->id)
			target = (*member)->function;

	bool has_other_name = false;
	for (uint32_t diff_index = 0; diff_index < 2; diff_index++)
		array_for_each(member, &file->unpaired[diff_index])
			has_other_name |= (*member)->function->name != target->name;
	if (has_other_name) {
		struct profile_function merged = *target;
		merged.name = merged.raw_name = group.begin->name;
		if (!(target = profile_add_function(file->profile, &merged)))
			return false;
	}
	for (uint32_t diff_index = 0; diff_index < 2; diff_index++)
		array_for_each(member, &file->unpaired[diff_index])
			(*member)->targets[diff_index] = target;
	return true;
}

/* Give one target to all unpaired members of @group. Returns false when out of memory. */
static bool merge_members(struct file_pairing *file, struct group group)
{
	list_unpaired_members(file, group, 0);
	return merge_listed_members(file, group);
}

/* Pair the members of @group if it has one in each source. Returns false when out of memory. */
static bool pair_unique_members(struct file_pairing *file, struct group group)
{
	list_unpaired_members(file, group, 0);
	if (file->unpaired[0].count > 1 || file->unpaired[1].count > 1)
		return !is_unique_by_signature(group) || merge_members(file, group);
	if (!file->unpaired[0].count || !file->unpaired[1].count || group.begin->has_generated_name)
		return true;
	struct pairing_member *before = file->unpaired[0].items[0];
	struct pairing_member *after = file->unpaired[1].items[0];
	pair_members(before, after);
	if (get_line(before) <= 1)
		return true;
	file->has_moved |= before != after && before->sample_counts[0] >= EVIDENCE_SAMPLES_MIN;
	return array_push(&file->anchors,
			  (struct anchor){ get_line(before), after->function->line_shift });
}

/* Return whether no frequent member of @group is missing in a source. */
static bool is_unchanged(struct group group)
{
	group_for_each(member, group)
		for (uint32_t diff_index = 0; diff_index < 2; diff_index++)
			if (member->sample_counts[diff_index] >= EVIDENCE_SAMPLES_MIN &&
			    !member->sample_counts[!diff_index])
				return false;
	return true;
}

/* Return the index of the first anchor after the baseline's @line. */
static size_t find_next_anchor(const struct file_pairing *file, uint32_t line)
{
	return bisect(i, file->anchors.count, file->anchors.items[i].line <= line);
}

/*
 * Give the baseline's samples of @member a function of their own. The comparison profile may have
 * another function at its former position. Returns false when out of memory.
 */
static bool mark_removed(struct file_pairing *file, struct pairing_member *member)
{
	struct profile_function removed = *member->function;
	if (member->sample_counts[1])
		removed.signature = ~removed.signature;
	member->targets[0] = profile_add_function(file->profile, &removed);
	return member->targets[0];
}

/*
 * Decide each member of @group that lies between two anchors that moved by the same distance.
 * Returns false when out of memory.
 */
static bool pair_between_anchors(struct file_pairing *file, struct group group)
{
	const struct anchor *anchors = file->anchors.items;
	group_for_each(before, group) {
		size_t next = find_next_anchor(file, get_line(before));
		if (!is_unpaired(before, 0) || !next || next == file->anchors.count ||
		    anchors[next - 1].shift != anchors[next].shift)
			continue;
		int64_t line = get_line(before) + anchors[next].shift;
		struct group rest = group;
		rest.begin += bisect(i, group.end - group.begin, get_line(&group.begin[i]) < line);
		bool has_candidate = false;
		group_for_each(after, rest) {
			if (get_line(after) != line || before->targets[0])
				break;
			has_candidate |= is_unpaired(after, 1);
			if (is_unpaired(after, 1) &&
			    after->function->column == before->function->column)
				pair_members(before, after);
		}
		if (!has_candidate && !mark_removed(file, before))
			return false;
	}
	return true;
}

/* Return whether the ->unpaired members have a strict order, and similar shares in that order. */
static bool is_order_plausible(const struct file_pairing *file)
{
	size_t count = file->unpaired[0].count;
	if (count != file->unpaired[1].count)
		return false;
	struct pairing_member *const *before = file->unpaired[0].items;
	struct pairing_member *const *after = file->unpaired[1].items;
	double totals[2] = {};
	for (size_t i = 0; i < count; i++) {
		if (i && (compare_positions(before[i - 1], before[i]) == 0 ||
			  compare_positions(after[i - 1], after[i]) == 0))
			return false;
		totals[0] += before[i]->sample_counts[0];
		totals[1] += after[i]->sample_counts[1];
	}
	bool has_growth = false, has_decline = false;
	for (size_t i = 0; i < count; i++) {
		double ratio = after[i]->sample_counts[1] / totals[1] /
			       (before[i]->sample_counts[0] / totals[0]);
		has_growth |= ratio > CROSSING_RATIO;
		has_decline |= ratio < 1 / CROSSING_RATIO;
	}
	return !has_growth || !has_decline;
}

/* Pair the members of @group that only their positions distinguish. False when out of memory. */
static bool pair_equal_members(struct file_pairing *file, struct group group)
{
	if (!file->has_moved && is_unchanged(group))
		return true;
	if (!pair_between_anchors(file, group))
		return false;
	list_unpaired_members(file, group, EVIDENCE_SAMPLES_MIN);
	if (is_order_plausible(file))
		for (size_t i = 0; i < file->unpaired[0].count; i++)
			pair_members(file->unpaired[0].items[i], file->unpaired[1].items[i]);
	return true;
}

/* Decide the remaining members of one name, with any signature. False when out of memory. */
static bool resolve_unpaired_members(struct file_pairing *file, struct group group)
{
	if (!file->has_moved && is_unchanged(group))
		return true;
	list_unpaired_members(file, group, 0);
	if (file->unpaired[1].count)
		return !file->unpaired[0].count || merge_members(file, group);
	array_for_each(member, &file->unpaired[0])
		if (!mark_removed(file, *member))
			return false;
	return true;
}

/* Return the member of the comparison that @before is paired with, or NULL. */
static struct pairing_member *get_successor(struct pairing_member *before)
{
	bool is_retained = is_unpaired(before, 0) && is_unpaired(before, 1);
	return is_retained ? before : before->successor;
}

/* Return the absolute logarithm of the ratio of the costs of @before and @after. */
static double compute_cost_distance(const struct file_pairing *file,
				    const struct pairing_member *before,
				    const struct pairing_member *after)
{
	return fabs(log(after->sample_counts[1] * profile_get_exposure_ratio(file->profile) /
			before->sample_counts[0]));
}

/* Return whether @before has a successor, and the change of their cost may be significant. */
static bool has_changed_cost(const struct file_pairing *file, struct pairing_member *before)
{
	const struct pairing_member *after = get_successor(before);
	if (!after)
		return false;
	double variance = 1 / before->sample_counts[0] + 1 / after->sample_counts[1];
	return pow(compute_cost_distance(file, before, after), 2) >
	       pow(NOISE_TOLERANCE, 2) + 4 * variance;
}

/* Return whether the cost of @before is much closer to that of @after than to its successor's. */
static bool is_better_match(const struct file_pairing *file, struct pairing_member *before,
			    const struct pairing_member *after)
{
	return 2 * compute_cost_distance(file, before, after) <
	       compute_cost_distance(file, before, get_successor(before));
}

/*
 * Merge the paired members of @group that have exchanged their costs, because they may have
 * exchanged their positions instead. Returns false when out of memory.
 */
static bool merge_exchanged_members(struct file_pairing *file, struct group group)
{
	cleanup(array_free) ARRAY(struct pairing_member *) changed = {};
	group_for_each(member, group)
		if (has_changed_cost(file, member) && !array_push(&changed, member))
			return false;
	file->unpaired[0].count = file->unpaired[1].count = 0;
	array_for_each(member, &changed) {
		struct pairing_member *after = get_successor(*member);
		bool has_destination = false, has_origin = false;
		array_for_each(other, &changed) {
			has_destination |= is_better_match(file, *member, get_successor(*other));
			has_origin |= is_better_match(file, *other, after);
		}
		if (has_destination && has_origin) {
			file->unpaired[0].items[file->unpaired[0].count++] = *member;
			file->unpaired[1].items[file->unpaired[1].count++] = after;
		}
	}
	if (file->unpaired[0].count < 2)
		return true;
	if (!merge_listed_members(file, group))
		return false;
	file->unpaired[0].items[0]->targets[0]->has_ambiguous_lines = true;
	return true;
}

/* A function has the same length in both sources if the code after it moved as far as its start. */
static void mark_unchanged_lengths(const struct file_pairing *file, struct group members)
{
	group_for_each(member, members) {
		struct profile_function *target = member->targets[0] ?: member->function;
		size_t next =
			find_next_anchor(file, MAX(get_line(member), member->function->last_line));
		if (member->sample_counts[0] && next < file->anchors.count)
			target->has_same_length =
				file->anchors.items[next].shift == target->line_shift;
	}
}

static int compare_anchors(const void *left, const void *right)
{
	const struct anchor *a = left, *b = right;
	return COMPARE(a->line, b->line);
}

static int compare_lines(const struct pairing_member *a, const struct pairing_member *b)
{
	return COMPARE(get_line(a), get_line(b));
}

static bool has_column_or_signature(const struct pairing_member *member)
{
	return member->function->column || member->function->signature;
}

/*
 * Version 0.1 recorded neither columns nor signatures. If a source has a function of @group both
 * with and without them, and no third one on that line, give both one target.
 */
static void merge_incomplete_members(struct group group)
{
	while (group.begin < group.end) {
		struct group line = take_group(&group, compare_lines);
		if (line.end - line.begin != 2)
			continue;
		bool is_first_complete = has_column_or_signature(&line.begin[0]);
		if (is_first_complete == has_column_or_signature(&line.begin[1]))
			continue;
		struct pairing_member *complete = &line.begin[!is_first_complete];
		struct pairing_member *incomplete = &line.begin[is_first_complete];
		for (uint32_t diff_index = 0; diff_index < 2; diff_index++)
			if (complete->sample_counts[diff_index] &&
			    incomplete->sample_counts[diff_index])
				incomplete->targets[diff_index] = complete->function;
	}
}

/* Pair the @members of @file, which are sorted. Returns false when out of memory. */
static bool pair_file_members(struct file_pairing *file, struct group members)
{
	file->groups.count = file->anchors.count = 0;
	file->has_moved = false;
	for (struct group rest = members; rest.begin < rest.end;)
		if (!array_push(&file->groups, take_group(&rest, compare_signatures)))
			return false;

	array_for_each(group, &file->groups)
		merge_incomplete_members(*group);
	bool is_mixed = *members.begin->file &&
			(mixed_versions_detect(file->groups.items, file->groups.count, 0) ||
			 mixed_versions_detect(file->groups.items, file->groups.count, 1));
	array_for_each(group, &file->groups)
		if (!(is_mixed ? merge_members : pair_unique_members)(file, *group))
			return false;
	if (is_mixed)
		return mixed_versions_mark_lines(file->groups.items, file->groups.count);
	if (file->profile->source_count == 1)
		return true;

	array_sort(&file->anchors, compare_anchors);
	array_for_each(group, &file->groups)
		if (!pair_equal_members(file, *group))
			return false;
	for (struct group rest = members; rest.begin < rest.end;)
		if (!resolve_unpaired_members(file, take_group(&rest, compare_names)))
			return false;
	array_for_each(group, &file->groups)
		if (!merge_exchanged_members(file, *group))
			return false;
	mark_unchanged_lengths(file, members);
	return true;
}

/* Ignore the signatures of a name if some recording of it has none. */
static void clear_incomplete_signatures(struct group rest)
{
	while (rest.begin < rest.end) {
		struct group group = take_group(&rest, compare_names);
		if (group.begin->signature || !group.end[-1].signature)
			continue;
		group_for_each(member, group)
			member->signature = 0;
		qsort(group.begin, group.end - group.begin, sizeof(*group.begin), compare_members);
	}
}

bool function_pairing_pair_members(struct profile *profile, struct pairing_member *members,
				   size_t count)
{
	if (!count)
		return true;
	cleanup(file_pairing_free) struct file_pairing file = { .profile = profile };
	if (!array_reserve(&file.unpaired[0], count) || !array_reserve(&file.unpaired[1], count))
		return false;
	qsort(members, count, sizeof(*members), compare_members);
	struct group rest = { members, members + count };
	clear_incomplete_signatures(rest);
	while (rest.begin < rest.end)
		if (!pair_file_members(&file, take_group(&rest, compare_files)))
			return false;
	return true;
}
