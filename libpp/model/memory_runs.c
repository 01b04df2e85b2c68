/* Selects the exited processes that a memory report counts. */
#include <errno.h>

#include "libpp/model/memory_history.h"

/* The start or the end of an exited process. */
struct lifetime_event {
	struct memory_process *process;
	int64_t time_ms;
	bool is_end;
};

static int64_t get_start_ms(const struct memory_process *process)
{
	/* The extra millisecond prevents an overlap with the process that called exec. */
	if (process->exec_second)
		return process->exec_second * 1000 + 1;
	return process->start_ms ?: process->last_second * 1000;
}

static int64_t get_end_ms(const struct memory_process *process)
{
	return MAX(get_start_ms(process), process->last_second * 1000);
}

static int compare_programs(const struct memory_process *a, const struct memory_process *b)
{
	return COMPARE(a->recording, b->recording)			       ?:
	       COMPARE((uintptr_t)a->executable, (uintptr_t)b->executable) ?:
	       COMPARE((uintptr_t)a->script, (uintptr_t)b->script);
}

static int compare_events(const void *left, const void *right)
{
	const struct lifetime_event *a = left, *b = right;
	return compare_programs(a->process, b->process) ?:
	       COMPARE(a->time_ms, b->time_ms)		?: COMPARE(a->is_end, b->is_end);
}

/* @events are the sorted events of one program. Of equal peaks, the latest is kept. */
static void omit_runs_outside_peak(const struct lifetime_event *events, size_t event_count)
{
	uint64_t bytes = 0, peak_bytes = 0;
	int64_t peak_ms = 0;
	for (size_t i = 0; i < event_count; i++) {
		if (events[i].is_end) {
			bytes -= events[i].process->held_bytes;
			continue;
		}
		bytes += events[i].process->held_bytes;
		if (bytes >= peak_bytes) {
			peak_bytes = bytes;
			peak_ms = events[i].time_ms;
		}
	}
	for (size_t i = 0; i < event_count; i++) {
		struct memory_process *process = events[i].process;
		process->is_omitted =
			get_start_ms(process) > peak_ms || get_end_ms(process) < peak_ms;
	}
}

int memory_history_omit_runs(struct memory_history *history)
{
	cleanup(array_free) ARRAY(struct lifetime_event) events = {};
	array_for_each(process, &history->processes) {
		if (!process->held_bytes || process->is_alive || process->kill_number ||
		    run_scope_is_per_task(process->scope))
			continue;
		const struct lifetime_event start = { process, get_start_ms(process), false };
		const struct lifetime_event end = { process, get_end_ms(process), true };
		if (!array_push(&events, start) || !array_push(&events, end))
			return -ENOMEM;
	}
	array_sort(&events, compare_events);
	for (size_t start = 0, end = 0; start < events.count; start = end) {
		while (end < events.count && compare_programs(events.items[start].process,
							      events.items[end].process) == 0)
			end++;
		omit_runs_outside_peak(&events.items[start], end - start);
	}
	return 0;
}
