#include "libpp/explain/causes.h"

#include "libpp/explain/query.h"

/* Waiting that grows by up to this factor more than the work is a part of that work. */
#define PROPORTIONAL_RATIO_MAX 1.5

/* Return whether @other covers at least half of @finding. */
static bool is_covered_by(const struct finding *finding, const struct finding *other)
{
	return 2 * time_range_get_overlap(finding->range, other->range) >=
	       time_range_get_seconds(finding->range);
}

/* Return whether @finding is an expected consequence of @other, in the same service. */
static bool is_implied_by(const struct finding *finding, const struct finding *other)
{
	if (finding == other || finding->service != other->service ||
	    !is_covered_by(finding, other))
		return false;
	if (finding->kind == FINDING_OTHER_WAIT)
		return other->kind != FINDING_OTHER_WAIT && other->kind != FINDING_CPU_CONTENTION;
	if (other->unit != FINDING_UNIT_CPUS)
		return finding->kind == FINDING_CPU_CONTENTION && other->kind == FINDING_CPU_QUOTA;
	if (finding->kind == FINDING_CPU_CONTENTION)
		return true;
	if (finding->kind == FINDING_NEW_PROCESS || finding->kind == FINDING_GARBAGE_COLLECTION)
		return other->kind == finding->kind && finding->unit != FINDING_UNIT_CPUS;
	return other->kind == FINDING_MORE_WORK && finding->unit == FINDING_UNIT_THREADS &&
	       finding->during * other->before <=
		       PROPORTIONAL_RATIO_MAX * other->during * finding->before;
}

static void remove_implied_findings(struct explanation *explanation)
{
	struct finding *items = explanation->findings.items;
	for (size_t i = explanation->findings.count; i--;) {
		bool is_implied = false;
		array_for_each(other, &explanation->findings)
			is_implied |= is_implied_by(&items[i], other);
		if (!is_implied)
			continue;
		finding_free(&items[i]);
		items[i] = items[--explanation->findings.count];
	}
}

static bool has_function(const struct call_path *path, const struct call_path_frame *function)
{
	array_for_each(frame, &path->frames)
		if (function && frame->function == function->function)
			return true;
	return false;
}

/* Return whether the wakers of @victim show that it waited for what @cause describes. */
static bool is_caused_by(const struct finding *victim, const struct finding *cause)
{
	if (victim == cause || victim->holder_service != cause->service ||
	    cause->unit == FINDING_UNIT_BYTES || !is_covered_by(victim, cause))
		return false;
	if (victim->state == STATE_RUNNABLE)
		return cause->unit == FINDING_UNIT_CPUS;
	if (victim->state == STATE_LOCK)
		return cause->state != STATE_RUNNABLE &&
		       has_function(&cause->path, call_path_get_function(&victim->holder_path));
	return victim->service != cause->service;
}

/* Return whether @target is @finding or one of its direct or indirect causes. */
static bool has_in_chain(const struct explanation *explanation, const struct finding *finding,
			 const struct finding *target)
{
	while (finding != target && finding->cause_number)
		finding = &explanation->findings.items[finding->cause_number - 1];
	return finding == target;
}

/* Link each finding to its highest ranked cause. The findings must be sorted. */
static void link_findings(struct explanation *explanation)
{
	array_for_each(victim, &explanation->findings) {
		array_for_each(cause, &explanation->findings) {
			if (!is_caused_by(victim, cause) ||
			    has_in_chain(explanation, cause, victim))
				continue;
			victim->cause_number = cause - explanation->findings.items + 1;
			break;
		}
	}
}

static int compare_findings(const void *left, const void *right)
{
	const struct finding *a = left, *b = right;
	return COMPARE(b->score, a->score)	      ?:
	       COMPARE(b->range.start, a->range.start) ?:
	       strcmp(a->service, b->service)	      ?:
							COMPARE(a->kind, b->kind);
}

/* Exchange the findings at @index and @index + 1, and keep the links. */
static void swap_findings(struct explanation *explanation, uint32_t index)
{
	struct finding *items = explanation->findings.items, first = items[index];
	items[index] = items[index + 1];
	items[index + 1] = first;
	array_for_each(finding, &explanation->findings) {
		if (finding->cause_number == index + 1)
			finding->cause_number++;
		else if (finding->cause_number == index + 2)
			finding->cause_number--;
	}
}

void causes_rank_findings(struct explanation *explanation)
{
	remove_implied_findings(explanation);
	array_sort(&explanation->findings, compare_findings);
	link_findings(explanation);

	/* A cause also has the scores of its victims, so it precedes them. */
	struct finding *items = explanation->findings.items;
	array_for_each(victim, &explanation->findings)
		for (uint32_t number = victim->cause_number; number;
		     number = items[number - 1].cause_number)
			items[number - 1].score += victim->score;
	for (uint32_t sorted_count = 1; sorted_count < explanation->findings.count; sorted_count++)
		for (uint32_t i = sorted_count; i && compare_findings(&items[i - 1], &items[i]) > 0;
		     i--)
			swap_findings(explanation, i - 1);
}
