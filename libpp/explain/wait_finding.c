#include "libpp/explain/wait_finding.h"

#include "libpp/explain/call_path.h"
#include "libpp/explain/garbage_collection.h"
#include "libpp/explain/processes.h"
#include "libpp/explain/wakers.h"

#define WAIT_RATIO_MIN 1.5
/* A thread is blocked throughout an incident if it waits for this fraction of it. */
#define UNBROKEN_FRACTION_MIN 0.75
#define DEADLOCK_SECONDS_MIN 5
#define DEADLOCK_THREADS_MIN 1.5
/* The threads of a deadlock wait in different functions. */
#define DEADLOCK_SHARE_MIN 0.25

static const struct wait_description {
	enum finding_kind kind;
	const char *summary;
	bool has_holder; /* The waker is the cause of the wait. */
} descriptions[THREAD_STATE_COUNT] = {
	[STATE_RUNNABLE] = { FINDING_CPU_CONTENTION, "waiting for a CPU", true },
	[STATE_CPU_QUOTA] = { FINDING_CPU_QUOTA, "throttled by its CPU quota", false },
	[STATE_DISK] = { FINDING_DISK_WAIT, "waiting for the disk", false },
	[STATE_RECLAIM] = { FINDING_RECLAIM, "stalled by memory reclaim", false },
	[STATE_LOCK] = { FINDING_LOCK_CONTENTION, "lock contention", true },
	[STATE_NETWORK] = { FINDING_UPSTREAM_WAIT, "waiting for an upstream service", true },
	[STATE_PIPE] = { FINDING_OTHER_WAIT, "waiting on a pipe", true },
	[STATE_CHILD] = { FINDING_OTHER_WAIT, "waiting for a child process or thread", true },
	[STATE_SLEEP] = { FINDING_OTHER_WAIT, "sleeping on a timer", false },
	[STATE_OTHER] = { FINDING_OTHER_WAIT, "waiting, for example on a condition variable",
			  false },
};

static double get_unbroken_microseconds(const struct attribution *attribution)
{
	return UNBROKEN_FRACTION_MIN * attribution->profile->sources[1].recorded_ms * 1000;
}

/* Select the baseline, and the single waits that lasted for most of the range. */
static bool is_baseline_or_long_wait(struct attribution *attribution,
				     const struct profile_sample *sample, const void *)
{
	return !attribution_is_in_range(attribution, sample) ||
	       (double)sample->count / MAX(sample->sample_count, 1) >=
		       get_unbroken_microseconds(attribution);
}

/*
 * Select the baseline, and the threads that spent most of the range in one stack. A Java monitor
 * and the GIL use timeouts, so such a thread can have many waits.
 */
static bool is_baseline_or_blocked_thread(struct attribution *attribution,
					  const struct profile_sample *sample, const void *)
{
	return !attribution_is_in_range(attribution, sample) ||
	       sample->count >= get_unbroken_microseconds(attribution);
}

static bool has_most_of_change(const struct selection *part, const struct selection *whole)
{
	return selection_get_change(part) >= CALL_PATH_SHARE_MIN * selection_get_change(whole);
}

/* @selection has the waits for locks that nobody released. Returns whether they are a deadlock. */
static bool describe_deadlock(const struct selection *selection, struct finding *finding)
{
	struct explain_context *context = selection->attribution->context;
	cleanup(selection_free) struct selection blocked =
		selection_filter(selection, is_baseline_or_blocked_thread, NULL, true);
	if (!has_most_of_change(&blocked, selection) ||
	    selection_get_change(&blocked) < DEADLOCK_THREADS_MIN ||
	    time_range_get_seconds(finding->range) < DEADLOCK_SECONDS_MIN)
		return false;
	cleanup(buffer_free) struct buffer summary = {};
	buffer_printf(&summary,
		      "a deadlock or a stuck lock holder: %.0f threads blocked, and no release",
		      selection_get_change(&blocked));
	finding->kind = FINDING_DEADLOCK;
	finding->summary = explain_intern_buffer(context, &summary);
	const struct profile_function *first =
		call_path_find(&blocked, DEADLOCK_SHARE_MIN, &finding->path);
	if (!first)
		return true;
	cleanup(selection_free) struct selection others =
		selection_filter(&blocked, selection_has_function, first, false);
	if (selection_get_change(&others) >= UNBROKEN_FRACTION_MIN)
		call_path_find(&others, DEADLOCK_SHARE_MIN, &finding->holder_path);
	return true;
}

/* A thread that requests a collection waits for the runtime's own locks until it is done. */
static bool describe_collector_wait(const struct selection *selection, struct finding *finding)
{
	if (finding->state != STATE_LOCK && finding->state != STATE_OTHER)
		return false;
	cleanup(selection_free) struct selection collector =
		garbage_collection_select_samples(selection);
	if (!has_most_of_change(&collector, selection))
		return false;
	finding->kind = FINDING_GARBAGE_COLLECTION;
	finding->summary = "waiting for garbage collection";
	call_path_find(selection, CALL_PATH_SHARE_MIN, &finding->path);
	return true;
}

int wait_finding_describe(const struct selection *selection, const struct query *query,
			  struct finding *finding)
{
	struct explain_context *context = selection->attribution->context;
	const struct wait_description *description = &descriptions[finding->state];
	if (selection->attribution->profile->sources[0].no_waits_reasons.count ||
	    selection->after < WAIT_RATIO_MIN * selection->before ||
	    !selection_has_cost_risen(selection))
		return 0;
	cleanup(selection_free) struct selection long_waits =
		selection_filter(selection, is_baseline_or_long_wait, NULL, true);
	/* A shell that runs a command, or a pool that starts a thread, has one long wait. */
	if (description->kind == FINDING_OTHER_WAIT && has_most_of_change(&long_waits, selection))
		return 0;

	if (describe_collector_wait(selection, finding))
		return 1;
	finding->kind = description->kind;
	finding->summary = description->summary;
	bool is_limit = finding->state == STATE_CPU_QUOTA || finding->state == STATE_RECLAIM;
	int ret = is_limit ? 0 : processes_describe_new_process(selection, finding);
	if (ret < 0 || (ret && finding->state != STATE_DISK))
		return MIN(ret, 0);
	ret = description->has_holder ? wakers_find_holder(context, query, finding) : 0;
	if (ret < 0)
		return ret;
	bool is_released = ret;
	if (finding->state != STATE_LOCK || is_released || !describe_deadlock(selection, finding))
		call_path_find(selection, CALL_PATH_SHARE_MIN, &finding->path);
	return 1;
}
