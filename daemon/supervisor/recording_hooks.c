#include "daemon/supervisor/recording_hooks.h"

#include <sys/stat.h>

#include "daemon/arch/arch.h"
#include "daemon/supervisor/hooks.h"
#include "daemon/supervisor/kernel_version.h"
#include "daemon/supervisor/loader.h"
#include "libdb/format/memory.h"
#include "libutil/error.h"
#include "libutil/units.h"

#define WAIT_FREQUENCY_MAX 1000

static const struct event_info memory_events[] = {
	{ .name = EVENT_MEMORY_TOUCHED,
	  .description = "anonymous and shared memory that became resident",
	  .period = 1 << PAGE_PERIOD_SHIFT_MIN,
	  .unit = UNIT_BYTES },
	{ .name = EVENT_MEMORY_RELEASED,
	  .description = "touched memory that was released",
	  .period = 1 << PAGE_PERIOD_SHIFT_MIN,
	  .unit = UNIT_BYTES },
};

/* Attach all of @groups or none. Returns 0, or -errno with the cause in @err. */
static int attach_groups(struct recording *recording, unsigned int groups, struct error *err)
{
	const struct perf_events *perf_events = &recording->perf_events;
	uint32_t frequency = MIN(recording->options->frequency, WAIT_FREQUENCY_MAX);
	struct stat pid_namespace, cgroup = {};
	if (stat("/proc/self/ns/pid", &pid_namespace) < 0 ||
	    (perf_events->scope == SCOPE_CGROUP && fstat(perf_events->target, &cgroup) < 0))
		return error_sys(err, errno, "cannot identify the pid namespace or the cgroup");
	struct hook_config config = { .period_ns = NSEC_PER_SEC / frequency,
				      .cgroup_id = cgroup.st_ino,
				      .stratum_rate = frequency,
				      .pid_namespace = pid_namespace.st_ino,
				      .supervisor_pid = getpid(),
				      .is_task_scope = run_scope_is_per_task(perf_events->scope) };
	if (recording->malloc_period_bytes)
		groups |= HOOKS_MEMORY_SAMPLES | HOOKS_LARGE_RING;
	return loader_attach_hooks(perf_events->loader, &config, groups, err);
}

/* Return whether stacks can be captured in a hook. If not, set @reason, unless it is @bpf_error. */
static bool can_capture_stacks(const struct recording *recording, struct error *reason)
{
	if (recording->options->no_callgraph)
		error_set(reason, ENOTSUP, "--no-callgraph was given");
	return recording->perf_events.loader != NULL;
}

static bool should_attach_wait_hooks(const struct recording *recording, struct error *reason)
{
	if (!recording->options->no_off_cpu)
		return can_capture_stacks(recording, reason);
	error_set(reason, ENOTSUP, "--no-off-cpu was given");
	return false;
}

static bool should_attach_memory_hooks(const struct recording *recording, struct error *reason)
{
	size_t event_count_max = STORE_EVENTS_MAX - ARRAY_SIZE(memory_events);
	if (recording->options->no_memory)
		error_set(reason, ENOTSUP, "--no-memory was given");
	else if (!can_capture_stacks(recording, reason))
		return false;
	else if (!kernel_version_is_at_least(kernel_version_read(), 6, 1, 0))
		error_set(reason, ENOTSUP, "the memory hooks need Linux 6.1 or later");
	else if (recording->perf_events.event_count > event_count_max)
		error_set(reason, ENOTSUP, "more than %zu events were given", event_count_max);
	else
		return true;
	return false;
}

void recording_hooks_attach(struct recording *recording, const struct error *bpf_error)
{
	struct error wait_error = *bpf_error, memory_error = *bpf_error;
	bool has_waits = should_attach_wait_hooks(recording, &wait_error);
	bool has_pages = should_attach_memory_hooks(recording, &memory_error);
	unsigned int memory_groups = HOOKS_MEMORY | HOOKS_MEMORY_SAMPLES;
	if (has_pages && tlb_has_untraced_flushes())
		memory_groups |= HOOKS_MEMORY_COUNTERS;
	if (!has_waits || !has_pages ||
	    attach_groups(recording, HOOKS_WAITS | memory_groups, &memory_error) < 0) {
		/* The kernel may accept one of the two. */
		has_waits = has_waits && attach_groups(recording, HOOKS_WAITS, &wait_error) == 0;
		has_pages = has_pages && !has_waits &&
			    attach_groups(recording, memory_groups, &memory_error) == 0;
	}
	if (!has_waits && !has_pages && recording->malloc_period_bytes &&
	    recording->perf_events.loader)
		attach_groups(recording, HOOKS_MEMORY_SAMPLES, NULL);
	struct run_info *run = &recording->run;
	run->has_waits = has_waits;
	run->has_memory = !recording->options->no_memory;
	recording->has_memory_hooks = has_pages;
	if (!has_waits)
		run->no_waits_reason = pool_intern_string(&recording->strings, wait_error.message);
	if (!has_pages)
		run->no_memory_reason =
			pool_intern_string(&recording->strings, memory_error.message);
}

void recording_hooks_add_events(struct recording *recording)
{
	struct run_info *run = &recording->run;
	for (size_t i = 0; recording->has_memory_hooks && i < ARRAY_SIZE(memory_events); i++)
		run->events[run->event_count++] = memory_events[i];
}
