#include "libpp/explain/wakers.h"

#include "libpp/explain/call_path.h"
#include "libpp/model/wait_frames.h"

/* The service that ended this fraction of the added waiting is its cause. */
#define HOLDER_SHARE_MIN 0.5
/* Most waiters for a lock are woken by another waiter or by a timeout, so less is required. */
#define LOCK_HOLDER_SHARE_MIN 0.05

/* Return the frame that names the waker of @sample, or NULL. */
static const struct profile_function *find_waker(const struct attribution *attribution,
						 const struct profile_sample *sample)
{
	const struct profile_function *waker = NULL;
	for (uint32_t node = sample->node; node; node = attribution_get_caller(attribution, node))
		if (call_path_is_waker_frame(attribution_get_function(attribution, node)))
			waker = attribution_get_function(attribution, node);
	return waker;
}

/* Return the service in the name of @waker, followed by `]`; or NULL if it is not a task. */
static const char *get_service_suffix(const struct profile_function *waker)
{
	static const char *const prefixes[] = { "[woken by ", "[CPU held by " };
	for (size_t i = 0; waker && i < ARRAY_SIZE(prefixes); i++)
		if (strncmp(waker->name, prefixes[i], strlen(prefixes[i])) == 0)
			return waker->name + strlen(prefixes[i]);
	return NULL;
}

/* A signal or the exit of the process also ends a wait, without releasing anything. */
static bool is_released_by_task(struct attribution *attribution,
				const struct profile_sample *sample, const void *)
{
	const char *const *const signal_functions = PATTERNS("complete_signal", "zap_other_threads",
							     "signal_wake_up*", "do_group_exit");
	bool is_lock = sample->state == STATE_LOCK;
	const struct profile_function *waker = find_waker(attribution, sample);
	for (uint32_t node = sample->node; is_lock && node;
	     node = attribution_get_caller(attribution, node)) {
		const struct profile_function *function =
			attribution_get_function(attribution, node);
		if (image_is_kernel(function->image->info.kind) &&
		    wait_frames_match_name(signal_functions, function->name))
			return false;
	}
	return get_service_suffix(waker);
}

/* Return whether the waker of @sample ran the function that waited, as one waiter after another. */
static bool is_handoff(struct attribution *attribution, const struct profile_sample *sample,
		       const void *)
{
	uint32_t root = sample->node;
	while (attribution_get_caller(attribution, root))
		root = attribution_get_caller(attribution, root);
	for (uint32_t node = sample->node; node != root;
	     node = attribution_get_caller(attribution, node))
		if (attribution_get_function(attribution, node) ==
		    attribution_get_function(attribution, root))
			return true;
	return false;
}

static bool has_waker(struct attribution *attribution, const struct profile_sample *sample,
		      const void *waker)
{
	return find_waker(attribution, sample) == waker;
}

/* Return the waker that has the largest change in @selection, if that is at least @change_min. */
static const struct profile_function *find_largest_waker(const struct selection *selection,
							 double change_min)
{
	struct attribution *attribution = selection->attribution;
	const struct profile *profile = attribution->profile;
	autofree double *changes = calloc(profile->functions.count + 1, sizeof(*changes));
	attribution->context->is_out_of_memory |= !changes;
	if (!changes)
		return NULL;
	array_for_each(sample, &selection->samples)
		changes[find_waker(attribution, *sample)->id] +=
			attribution_get_change(attribution, *sample);
	const struct profile_function *largest = NULL;
	for (size_t id = 0; id < profile->functions.count; id++) {
		if (changes[id] > MAX(change_min, 0)) {
			change_min = changes[id];
			largest = profile->functions.items[id];
		}
	}
	return largest;
}

int wakers_find_holder(struct explain_context *context, const struct query *waits,
		       struct finding *finding)
{
	bool is_lock = finding->state == STATE_LOCK;
	struct query query = *waits;
	query.measure = MEASURE_WAKERS;
	query.needs = is_lock ? QUERY_ATTRIBUTION_NEEDS : NEED_FUNCTIONS | NEED_STACKS;
	cleanup(attribution_free) struct attribution attribution = {};
	int ret = attribution_load(&attribution, context, &query);
	if (ret < 0)
		return ret;
	cleanup(selection_free) struct selection all =
		selection_create(&attribution, finding->service);
	cleanup(selection_free) struct selection released =
		selection_filter(&all, is_released_by_task, NULL, true);
	cleanup(selection_free) struct selection first_released =
		selection_filter(&released, is_handoff, NULL, false);
	double change_min =
		(is_lock ? LOCK_HOLDER_SHARE_MIN : HOLDER_SHARE_MIN) * selection_get_change(&all);
	const struct selection *candidates =
		is_lock && selection_get_change(&first_released) > change_min ? &first_released
									      : &released;
	const struct profile_function *waker = find_largest_waker(
		candidates, MAX(change_min, HOLDER_SHARE_MIN * selection_get_change(candidates)));
	if (!waker)
		return selection_get_change(&released) > change_min;

	const char *suffix = get_service_suffix(waker);
	cleanup(buffer_free) struct buffer service = {};
	buffer_add(&service, suffix, strlen(suffix) - 1);
	finding->holder_service = explain_intern_buffer(context, &service);
	if (!is_lock)
		return 1;
	cleanup(selection_free) struct selection held =
		selection_filter(candidates, has_waker, waker, true);
	call_path_find(&held, CALL_PATH_SHARE_MIN, &finding->holder_path);
	return 1;
}
