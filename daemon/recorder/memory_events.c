#include "daemon/recorder/memory_events.h"

#include "daemon/ipc/status.h"

#define CGROUP_PATH_SIZE (OOM_CGROUP_NAMES_SIZE + 2)

static enum memory_kind get_memory_kind(const struct memory_event *event)
{
	bool is_allocation =
		event->type == MEMORY_EVENT_ALLOCATED || event->type == MEMORY_EVENT_FREED;
	return is_allocation ? MEMORY_ALLOCATIONS : MEMORY_PAGES;
}

static struct memory_sizes convert_counters(const struct memory_counters *counters)
{
	return (struct memory_sizes){ .anon_bytes = counters->anon_bytes,
				      .shared_bytes = counters->shared_bytes,
				      .swap_bytes = counters->swap_bytes };
}

/* In a recording of a command or a process, the hooks also report other tasks with perf events. */
static bool is_target_process(const struct sample_processor *processor, uint32_t pid)
{
	return !run_scope_is_per_task(processor->run->scope) ||
	       (!processor->table->is_before_exec && map_get(&processor->table->processes, pid));
}

void memory_events_add_sample(struct memory_tracker *tracker, struct hook_stacks *stacks,
			      const struct hook_event *event)
{
	struct memory_sample sample = { .time = event->time,
					.pid = event->task.pid,
					.address = event->memory.address,
					.weight_bytes = event->memory.weight_bytes };
	if (!hook_stacks_is_target(stacks) ||
	    !hook_stacks_intern_thread(stacks, event, &sample.stack))
		return;
	memory_tracker_add_sample(tracker, get_memory_kind(&event->memory), &sample);
	stacks->processor->table->status->memory_sample_count++;
}

void memory_events_apply(struct memory_tracker *tracker, const struct sample_processor *processor,
			 const struct memory_event *event)
{
	enum memory_kind kind = get_memory_kind(event);
	struct memory_extent extent = { event->pid, event->address, event->address + event->size };
	switch (event->type) {
	case MEMORY_EVENT_FREED:
		extent.end = extent.start + 1;
		[[fallthrough]];
	case MEMORY_EVENT_RELEASED:
		memory_tracker_release_extent(tracker, kind, &extent, event->time);
		break;
	case MEMORY_EVENT_MOVED:
		memory_tracker_move_extent(tracker, kind, &extent, event->new_address, event->time);
		break;
	case MEMORY_EVENT_USAGE:
		struct memory_sizes sizes = convert_counters(&event->counters);
		if (is_target_process(processor, event->pid))
			memory_tracker_set_usage(tracker, event->pid, &sizes, event->time);
		break;
	default:
		break;
	}
}

/* Write the cgroup of @event to @path. It is "" if the machine ran out of memory. */
static void format_cgroup_path(const struct oom_event *event, char path[static CGROUP_PATH_SIZE])
{
	/* The names run from the innermost cgroup, so each is inserted before the previous ones. */
	size_t length = 0;
	path[0] = 0;
	for (uint32_t i = 0; i < event->cgroup_depth && length < OOM_CGROUP_NAMES_SIZE; i++) {
		const char *name = event->cgroup_names + length;
		size_t name_length = strnlen(name, OOM_CGROUP_NAMES_SIZE - length);
		memmove(path + name_length + 1, path, length + 1);
		path[0] = '/';
		memcpy(path + 1, name, name_length);
		length += name_length + 1;
	}
}

void memory_events_add_oom_kill(struct memory_tracker *tracker,
				const struct sample_processor *processor,
				const struct oom_event *event)
{
	if (!is_target_process(processor, event->pid))
		return;
	char cgroup[CGROUP_PATH_SIZE];
	format_cgroup_path(event, cgroup);
	memory_tracker_add_oom_kill(
		tracker, &(struct oom_victim){ .time = event->time,
					       .pid = event->pid,
					       .sizes = convert_counters(&event->counters),
					       .limit_cgroup = cgroup,
					       .limit_bytes = event->limit_bytes });
}
