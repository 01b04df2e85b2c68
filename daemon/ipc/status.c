#include "daemon/ipc/status.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "libutil/units.h"

#define QUARANTINE_DURATION_NS (3600 * NSEC_PER_SEC)

/*
 * Count the failures after @filter->failure_ns on its image or, if the hash is 0, on its process.
 */
static unsigned int count_failures(const struct shared_status *status,
				   const struct crash_context *filter)
{
	unsigned int count = 0;
	for (unsigned int i = 0; i < MIN(status->failure_count, STATUS_QUARANTINE_MAX); i++) {
		const struct crash_context *crash_context = &status->quarantine[i];
		count += crash_context->failure_ns > filter->failure_ns &&
			 (filter->image_hash ? crash_context->image_hash == filter->image_hash
					     : crash_context->pid == filter->pid);
	}
	return count;
}

bool status_is_process_quarantined(const struct shared_status *status, uint32_t pid,
				   int64_t start_ns, int64_t now)
{
	return count_failures(status,
			      &(struct crash_context){
				      0, pid, MAX(start_ns, now - QUARANTINE_DURATION_NS) }) > 0;
}

bool status_is_image_quarantined(const struct shared_status *status, uint64_t hash, int64_t now)
{
	return count_failures(status,
			      &(struct crash_context){ hash, 0, now - QUARANTINE_DURATION_NS }) > 1;
}

void status_reset_recorder_state(struct shared_status *status)
{
	status->progress = status->heartbeat = 0;
	status->crash_context = (struct crash_context){};
	status->halt_reason = HALT_NONE;
	status->oldest_queued_ns = 0;
	status->commit_error[0] = 0;
}

void status_add_diagnostic(struct shared_status *status, const char *text)
{
	for (unsigned int i = 0; i < STATUS_DIAGNOSTICS_MAX; i++)
		if (strncmp(status->diagnostics[i], text, STATUS_DIAGNOSTIC_SIZE - 1) == 0)
			return;
	snprintf(status->diagnostics[status->diagnostic_count++ % STATUS_DIAGNOSTICS_MAX],
		 STATUS_DIAGNOSTIC_SIZE, "%s", text);
}
