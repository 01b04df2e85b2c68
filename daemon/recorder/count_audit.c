#include "daemon/recorder/count_audit.h"

#include "daemon/ipc/status.h"
#include "daemon/recorder/drain.h"

#define READ_INTERVAL_NS NSEC_PER_SEC
#define MISSING_SAMPLES_MIN 20

static bool is_audited(const struct perf_events *perf_events, const struct event *event)
{
	/* A CPU-wide event also counts the other tasks, whose samples the program discards. */
	bool counts_other_tasks = run_scope_is_per_task(perf_events->scope) &&
				  perf_events_is_cpu_wide(perf_events, event);
	return !event->is_clock && event->period && !counts_other_tasks &&
	       perf_events_uses_stack_capture(perf_events, event);
}

static bool read_event(struct event_audit *audit, const struct perf_events *perf_events,
		       uint32_t event_index)
{
	audit->expected_count = audit->lost_count = 0;
	array_for_each(cpu, &perf_events->cpus) {
		array_for_each(handle, &cpu->handles) {
			struct perf_event_values values;
			if (handle->source != source_make(event_index, SOURCE_SAMPLER))
				continue;
			if (!perf_events_read_values(handle, &values))
				return false;
			audit->expected_count +=
				values.count / perf_events->events[event_index].period;
			audit->lost_count += values.lost_count;
		}
	}
	return true;
}

void count_audit_begin_cycle(struct count_audit *audit, const struct perf_events *perf_events,
			     bool is_flushing)
{
	audit->pending_mask = 0;
	int64_t now_ns = units_get_time_ns(CLOCK_MONOTONIC);
	if (!is_flushing && now_ns - audit->last_read_ns < READ_INTERVAL_NS)
		return;
	audit->last_read_ns = now_ns;
	for (uint32_t i = 0; i < perf_events->event_count; i++)
		if (is_audited(perf_events, &perf_events->events[i]) &&
		    read_event(&audit->events[i], perf_events, i))
			audit->pending_mask |= 1U << i;
}

static void add_diagnostic(const struct event_audit *audit, const struct perf_events *perf_events,
			   const struct event *event, struct segment_output *output)
{
	int64_t missing_count =
		audit->last_check.missing_count - audit->segment_start.missing_count;
	int percent = segment_output_round_percent(missing_count,
						   audit->last_check.expected_count -
							   audit->segment_start.expected_count);
	if (!percent || missing_count < MISSING_SAMPLES_MIN)
		return;
	segment_output_add_diagnostic(output,
				      "over %d%% of the event '%.60s' has no samples: the kernel "
				      "drops them in BPF system "
				      "calls and tracing programs unless --no-bpf is given%s",
				      percent, event->name,
				      run_scope_is_per_task(perf_events->scope)
					      ? ", and in each thread's last, incomplete period"
					      : "");
}

void count_audit_end_cycle(struct count_audit *audit, const struct perf_events *perf_events,
			   const struct drain *drain)
{
	if (!audit->pending_mask)
		return;
	const struct process_table *table = drain->processor.table;
	const uint64_t *losses = table->status->losses;
	/* These totals cover all events, so they can only make a missing count too low. */
	int64_t shared_lost_count =
		losses[LOSS_THROTTLED] + (perf_events->lost_format ? 0 : losses[LOSS_OVERRUN]);
	for (uint32_t i = 0; i < perf_events->event_count; i++) {
		if (!(audit->pending_mask >> i & 1))
			continue;
		struct event_audit *event = &audit->events[i];
		struct audit_totals previous = event->last_check;
		int64_t missing_count = event->expected_count - event->lost_count -
					shared_lost_count - drain->read_counts[i];
		/* Samples taken after the read make @missing_count too low for one cycle. */
		event->last_check =
			(struct audit_totals){ event->expected_count,
					       MAX(missing_count, previous.missing_count) };
		if (!audit->has_baseline)
			event->segment_start = event->last_check;
		else if (audit->segment_generation != table->output->generation)
			event->segment_start = previous;
		add_diagnostic(event, perf_events, &perf_events->events[i], table->output);
	}
	audit->has_baseline = true;
	audit->segment_generation = table->output->generation;
}
