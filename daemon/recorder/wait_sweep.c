#include "daemon/recorder/wait_sweep.h"

#include "daemon/ipc/status.h"
#include "daemon/recorder/hook_ring.h"
#include "daemon/target/access.h"
#include "libutil/file.h"

#define SLICE_NS (10 * NSEC_PER_MSEC)
#define FORCED_CLAIM_AGE_NS (9 * NSEC_PER_SEC)
#define FLUSH_CLAIMS_MAX 2048
#define EVENTS_SIZE_MAX (1 << 30)

static const struct hook_event *get_event(const struct wait_sweep *sweep, size_t offset,
					  size_t *size)
{
	*size = offset < sweep->events.size ? hook_event_get_size(sweep->events.data + offset,
								  sweep->events.size - offset)
					    : 0;
	return *size ? (const void *)(sweep->events.data + offset) : NULL;
}

/*
 * Any wait that a sweep skips is still sampled when it ends. So the number of claims can be limited
 * without a bias, and an old wait is claimed in any case.
 */
static void set_claim_limits(volatile struct hook_control *control, enum sweep_purpose purpose)
{
	static const int64_t min_ages_ns[] = { [SWEEP_REGISTER] = INT64_MAX,
					       [SWEEP_PREPARE] = 0,
					       [SWEEP_FLUSH] = NSEC_PER_SEC / 2,
					       [SWEEP_LAST] = NSEC_PER_MSEC };
	uint32_t thinning = control->thinning ?: 1;
	control->sweep_min_age_ns = min_ages_ns[purpose];
	control->forced_claim_age_ns = FORCED_CLAIM_AGE_NS * MIN(thinning, 4);
	control->claim_budget =
		purpose == SWEEP_FLUSH ? FLUSH_CLAIMS_MAX / MIN(thinning, 8) : INT32_MAX;
}

bool wait_sweep_begin(struct wait_sweep *sweep, struct wait_processor *waits,
		      enum sweep_purpose purpose)
{
	*sweep = (struct wait_sweep){ .waits = waits, .purpose = purpose };
	if (!waits->control)
		return false;
	set_claim_limits(waits->control, purpose);
	waits->has_claims |= purpose == SWEEP_FLUSH;
	autoclose int fd =
		access_open_file(waits->stacks->processor->table->access, BROKER_SWEEP, 0);
	if (fd < 0 || file_read_to_end(fd, &sweep->events, EVENTS_SIZE_MAX) < 0)
		segment_output_add_diagnostic(waits->stacks->processor->table->output,
					      "waits that have not ended are missing, because the "
					      "threads could not be listed");

	const struct hook_event *event;
	for (size_t offset = 0, size; (event = get_event(sweep, offset, &size)); offset += size) {
		if (event->start_ns)
			map_put_pointer(&waits->pending_claims, event->task.tid,
					sweep->events.data + offset);
		else
			map_remove(&waits->pending_claims, event->task.tid);
	}
	if (!waits->pending_claims.count)
		buffer_free(&sweep->events);
	return waits->pending_claims.count != 0;
}

bool wait_sweep_continue(struct wait_sweep *sweep)
{
	struct wait_processor *waits = sweep->waits;
	struct shared_status *status = waits->stacks->processor->table->status;
	int64_t start_ns = units_get_time_ns(CLOCK_MONOTONIC), deadline = start_ns + SLICE_NS;
	const struct hook_event *event;
	for (size_t size; (event = get_event(sweep, sweep->offset, &size)); sweep->offset += size) {
		if (map_get_pointer(&waits->pending_claims, event->task.tid) != event)
			continue;
		if (units_get_time_ns(CLOCK_MONOTONIC) > deadline)
			break;
		status_begin_work(status, event->task.pid);
		if (sweep->purpose == SWEEP_PREPARE)
			wait_processor_prepare_process(waits, event);
		else
			wait_processor_open_wait(waits, event);
		status_end_work(status);
	}
	int64_t end_ns = units_get_time_ns(CLOCK_MONOTONIC);
	waits->sweep_ns += end_ns - start_ns;
	if (event)
		return true;
	waits->control->claims_confirmed_ns = end_ns;
	if (sweep->purpose == SWEEP_PREPARE)
		waits->control->claims_valid_ns = waits->control->claims_confirmed_ns;
	map_free(&waits->pending_claims);
	buffer_free(&sweep->events);
	return false;
}
