#include "daemon/supervisor/perf_events.h"

#include <sched.h>
#include <sys/ioctl.h>

#include "daemon/arch/arch.h"
#include "daemon/supervisor/clock_periods.h"
#include "daemon/supervisor/cpus.h"
#include "daemon/supervisor/loader.h"
#include "daemon/supervisor/perf_events_private.h"
#include "libutil/cleanup.h"
#include "libutil/error.h"
#include "libutil/procfs.h"

#define ATTACH_ATTEMPTS_MAX 5
#define ALL_TASKS (-1)
#define PRECISE_IP_MAX 3
/* The kernel reserves this many ring bytes for each blocked sample, regardless of stack depth. */
#define BLOCKED_STACK_COPY_SIZE (32 << 10)

static bool is_task_scope(const struct perf_events *perf_events)
{
	return run_scope_is_per_task(perf_events->scope);
}

/* Open the event with the highest attr->precise_ip, up to the given one, that the PMU accepts. */
static int open_with_least_skid(struct perf_event_attr *attr, int pid, int cpu, unsigned long flags)
{
	int fd = event_open_fd(attr, pid, cpu, flags);
	while (fd < 0 && attr->precise_ip) {
		attr->precise_ip--;
		fd = event_open_fd(attr, pid, cpu, flags);
	}
	return fd;
}

/* Open an event that writes to the CPU's ring. Returns its descriptor or -errno. */
static int add_event(struct perf_events *perf_events, struct cpu_events *cpu,
		     struct perf_event_attr *attr, int pid, unsigned long flags, uint64_t source)
{
	autoclose int fd = open_with_least_skid(attr, pid, cpu->cpu, flags);
	if (fd < 0)
		return fd;
	uint64_t id;
	if (ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, cpu->ring_fd) < 0 ||
	    ioctl(fd, PERF_EVENT_IOC_ID, &id) < 0)
		return -errno;
	struct perf_event_handle handle = { .fd = fd,
					    .source = source,
					    .is_sampler =
						    source_get_event(source) < STORE_EVENTS_MAX,
					    .starts_at_exec = attr->enable_on_exec,
					    .is_cpu_wide = !attr->inherit };
	if ((source && !map_put(&perf_events->sources.by_id, id, source)) ||
	    !array_push(&cpu->handles, handle))
		return -ENOMEM;
	return take_fd(&fd);
}

static void set_inheritance_attributes(const struct perf_events *perf_events, int tid,
				       struct perf_event_attr *attr)
{
	attr->disabled = 1;
	attr->inherit = tid != ALL_TASKS;
	attr->enable_on_exec = attr->inherit && perf_events->scope == SCOPE_COMMAND;
}

/* For a cgroup target the event is still system-wide: a process can join at any time. */
static int add_sideband_event(struct perf_events *perf_events, struct cpu_events *cpu, int tid)
{
	struct perf_event_attr attr = perf_events_get_base_attr();
	attr.mmap = attr.mmap2 = attr.comm = attr.comm_exec = attr.task = 1;
	attr.ksymbol = !perf_events->is_kernel_denied;
	attr.cgroup = perf_events->cgroup_field && !perf_events->is_kernel_denied;
	attr.context_switch = perf_events->sources.task_timer_mask != 0;
	attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED;
	set_inheritance_attributes(perf_events, tid, &attr);
	int fd = add_event(perf_events, cpu, &attr, tid, 0, 0);
	if (fd >= 0 && !attr.enable_on_exec)
		ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
	return MIN(fd, 0);
}

static int add_stack_capture_output(struct perf_events *perf_events, struct cpu_events *cpu)
{
	struct perf_event_attr attr = perf_events_get_base_attr();
	attr.config = PERF_COUNT_SW_BPF_OUTPUT;
	attr.sample_type |= PERF_SAMPLE_RAW;
	attr.sample_period = 1;
	int fd = add_event(perf_events, cpu, &attr, ALL_TASKS, 0, RING_SOURCE_STACK_CAPTURE);
	return fd < 0 ? fd : loader_set_output(perf_events->loader, cpu->cpu, fd);
}

/* Open an event with @attr for @source, on the task @tid or on the recording's cgroup. */
static int add_scoped_event(struct perf_events *perf_events, struct cpu_events *cpu,
			    struct perf_event_attr *attr, int tid, uint64_t source)
{
	set_inheritance_attributes(perf_events, tid, attr);
	attr->read_format = PERF_FORMAT_TOTAL_TIME_RUNNING | perf_events->lost_format;
	if (perf_events->scope == SCOPE_CGROUP && source_get_kind(source) != SOURCE_BLOCKED_SAMPLES)
		return add_event(perf_events, cpu, attr, perf_events->target, PERF_FLAG_PID_CGROUP,
				 source);
	return add_event(perf_events, cpu, attr, tid, 0, source);
}

static void choose_sample_fields(const struct perf_events *perf_events, const struct event *event,
				 struct perf_event_attr *attr)
{
	attr->sample_type |= PERF_SAMPLE_IP | perf_events->cgroup_field;
	/*
	 * Only the kernel call chain distinguishes interrupt handling on an idle CPU from idle
	 * time.
	 */
	if (event->includes_kernel &&
	    (perf_events->has_callgraph || perf_events->scope == SCOPE_MACHINE)) {
		attr->sample_type |= PERF_SAMPLE_CALLCHAIN;
		attr->exclude_callchain_user = 1;
	}
	if (perf_events->has_callgraph) {
		attr->sample_type |= PERF_SAMPLE_REGS_USER;
		attr->sample_regs_user = regs_get_sample_mask();
	}
	if (perf_events->has_callgraph && !perf_events_uses_stack_capture(perf_events, event)) {
		attr->sample_type |= PERF_SAMPLE_STACK_USER;
		attr->sample_stack_user = perf_events->stack_copy_size;
	}
}

/*
 * Open the output event for the samples that the kernel drops (blocked_samples.h), and tag
 * @timer_attr so that the BPF program recognizes its timers.
 */
static int add_blocked_output(struct perf_events *perf_events, struct cpu_events *cpu,
			      struct perf_event_attr *timer_attr, uint32_t event_index)
{
	struct perf_event_attr attr = *timer_attr;
	attr.config = PERF_COUNT_SW_BPF_OUTPUT;
	attr.sample_period = 1;
	attr.sample_type |= PERF_SAMPLE_STACK_USER;
	attr.sample_stack_user = MIN(perf_events->stack_copy_size, BLOCKED_STACK_COPY_SIZE);
	int fd = add_scoped_event(perf_events, cpu, &attr, ALL_TASKS,
				  source_make(event_index, SOURCE_BLOCKED_SAMPLES));
	return fd < 0 ? fd
		      : loader_set_blocked_output(perf_events->loader, cpu->cpu, fd, timer_attr);
}

static int add_sampling_event(struct perf_events *perf_events, struct cpu_events *cpu, int tid,
			      uint32_t event_index)
{
	const struct event *event = &perf_events->events[event_index];
	struct perf_event_attr attr = perf_events_get_base_attr();
	if (!event_encode_attr(event, cpu->hybrid_pmu, &attr))
		return 0;
	choose_sample_fields(perf_events, event, &attr);
	perf_events->sources.sample_types[event_index] = attr.sample_type;
	attr.exclude_idle = event->is_clock && perf_events_samples_other_tasks(perf_events, event);
	/*
	 * A precise sample has the address of the event, but the stack pointer and the stack of the
	 * later interrupt. Unwinding from that mixture could give a wrong stack.
	 */
	if (event->is_hardware && !perf_events->has_callgraph)
		attr.precise_ip = PRECISE_IP_MAX;

	bool uses_stack_capture = perf_events_uses_stack_capture(perf_events, event);
	if (uses_stack_capture && event->is_clock && event->includes_kernel && tid == ALL_TASKS) {
		int ret = add_blocked_output(perf_events, cpu, &attr, event_index);
		if (ret < 0)
			return ret;
	}
	for (int timer = 0; timer < (event->is_clock ? CLOCK_TIMER_COUNT : 1); timer++) {
		if (event->is_clock)
			attr.sample_period = perf_events->sources.intervals[event_index][timer];
		int fd = add_scoped_event(perf_events, cpu, &attr, tid,
					  source_make(event_index, timer));
		if (fd < 0)
			return fd;
		if (uses_stack_capture && ioctl(fd, PERF_EVENT_IOC_SET_BPF,
						loader_get_program_fd(perf_events->loader)) < 0)
			return -errno;
	}
	return 0;
}

/* Open a non-sampling software event, which is used only to read its time running. */
static int add_running_time_event(struct perf_events *perf_events, struct cpu_events *cpu, int tid,
				  uint64_t source)
{
	struct perf_event_attr attr = perf_events_get_base_attr();
	int fd = add_scoped_event(perf_events, cpu, &attr, tid, source);
	return MIN(fd, 0);
}

/*
 * Open the per-task sampling events of @tid, or the CPU-wide ones if @tid is ALL_TASKS. Sets
 * *@last_event to the last event attempted, for the error message.
 */
static int add_sampling_events(struct perf_events *perf_events, struct cpu_events *cpu, int tid,
			       const struct event **last_event)
{
	int ret = 0;
	for (uint32_t i = 0; ret == 0 && i < perf_events->event_count; i++) {
		*last_event = &perf_events->events[i];
		if (tid != ALL_TASKS && perf_events_samples_other_tasks(perf_events, *last_event))
			ret = add_running_time_event(perf_events, cpu, tid,
						     source_make(i, SOURCE_TASK_TIME));
		if (perf_events_is_cpu_wide(perf_events, *last_event) != (tid == ALL_TASKS))
			continue;
		ret = add_sampling_event(perf_events, cpu, tid, i);
		if (ret == 0 && (*last_event)->is_hardware)
			ret = add_running_time_event(perf_events, cpu, tid,
						     source_make(i, SOURCE_TIME_REFERENCE));
	}
	return ret;
}

/* Open an event whose time enabled shows whether @cpu has been offline (perf_events_hotplug.c). */
static int add_hotplug_detection_event(struct perf_events *perf_events, struct cpu_events *cpu)
{
	struct perf_event_attr attr = perf_events_get_base_attr();
	attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED;
	int fd = add_event(perf_events, cpu, &attr, ALL_TASKS, 0, 0);
	return MIN(fd, 0);
}

static int open_cpu_wide_events(struct perf_events *perf_events, struct cpu_events *cpu,
				struct error *err)
{
	const struct event *event = perf_events->events;
	int ret = is_task_scope(perf_events) && perf_events->uses_cpu_timers
			  ? add_hotplug_detection_event(perf_events, cpu)
			  : 0;
	if (ret == 0 && perf_events->loader)
		ret = add_stack_capture_output(perf_events, cpu);
	if (ret == 0)
		ret = add_sampling_events(perf_events, cpu, ALL_TASKS, &event);
	if (ret == -ENODEV && is_task_scope(perf_events))
		return 0;
	return ret < 0 ? perf_events_describe_error(perf_events, -ret, event->name, err) : 0;
}

static void close_cpu_wide_events(struct cpu_events *cpu)
{
	size_t remaining_count = 0;
	array_for_each(handle, &cpu->handles) {
		if (handle->is_cpu_wide)
			close(handle->fd);
		else
			cpu->handles.items[remaining_count++] = *handle;
	}
	cpu->handles.count = remaining_count;
}

/*
 * @tids holds only ALL_TASKS unless the target is a task. Offline CPUs accept only per-task events.
 */
static int open_events(struct perf_events *perf_events, struct cpu_events *cpu,
		       const struct pid_list *tids, struct error *err)
{
	const struct event *event = perf_events->events;
	cpu->hybrid_pmu = cpus_get_hybrid_pmu(PMUS_DIR, cpu->cpu);
	array_for_each(tid, &tids->entries) {
		int ret = add_sideband_event(perf_events, cpu, *tid);
		if (ret == -ENODEV && *tid == ALL_TASKS)
			return 0;
		if (ret == 0 && *tid != ALL_TASKS)
			ret = add_sampling_events(perf_events, cpu, *tid, &event);
		if (ret < 0 && ret != -ESRCH)
			return perf_events_describe_error(perf_events, -ret, event->name, err);
	}
	if (!cpu->handles.count)
		return error_set(err, ESRCH, "there is no process %d", perf_events->target);
	return open_cpu_wide_events(perf_events, cpu, err);
}

static int list_target_tids(const struct perf_events *perf_events, struct pid_list *tids,
			    struct error *err)
{
	int ret = 0;
	if (perf_events->scope == SCOPE_PID)
		ret = procfs_list_tasks(perf_events->target, tids);
	else if (!array_push(&tids->entries,
			     is_task_scope(perf_events) ? perf_events->target : ALL_TASKS))
		ret = -ENOMEM;
	if (ret == -ENOENT)
		return error_set(err, ESRCH, "there is no process %d", perf_events->target);
	return ret < 0 ? error_sys(err, -ret, "cannot list the threads of process %d",
				   perf_events->target)
		       : 0;
}

static bool is_superset(const struct pid_list *superset, const struct pid_list *subset)
{
	const int *position = superset->entries.items, *end = position + superset->entries.count;
	array_for_each(tid, &subset->entries) {
		while (position < end && *position != *tid)
			position++;
		if (position == end)
			return false;
	}
	return true;
}

/* A thread created during the attach may not inherit the events, so retry if one appears. */
static int open_all_events(struct perf_events *perf_events, const struct cpu_list *cpu_list,
			   struct error *err)
{
	for (int attempt = 1;; attempt++) {
		cleanup(array_free) struct pid_list tids_before = {}, tids_after = {};
		int ret = list_target_tids(perf_events, &tids_before, err);
		array_for_each(cpu, &perf_events->cpus) {
			perf_events_close_on_cpu(cpu);
			if (ret == 0 && cpus_is_in_list(cpu_list, cpu->cpu))
				ret = open_events(perf_events, cpu, &tids_before, err);
		}
		if (ret == 0)
			ret = list_target_tids(perf_events, &tids_after, err);
		if (ret < 0 || attempt == ATTACH_ATTEMPTS_MAX ||
		    is_superset(&tids_before, &tids_after))
			return ret;
	}
}

/*
 * Call this before kernel code is excluded for lack of permission: it records the requested modes.
 */
static void init_ring_sources(struct perf_events *perf_events)
{
	struct ring_sources *sources = &perf_events->sources;
	for (uint32_t i = 0; i < perf_events->event_count; i++) {
		const struct event *event = &perf_events->events[i];
		bool is_cpu_wide = perf_events_is_cpu_wide(perf_events, event);
		sources->intervals[i][0] = event->interval_ns;
		if (event->is_clock)
			clock_periods_generate(event->period,
					       is_cpu_wide ? CLOCK_CPU_TIMERS : CLOCK_TASK_TIMERS,
					       sources->intervals[i]);
		if (event->is_clock && !is_cpu_wide && event->includes_kernel &&
		    event->includes_user)
			sources->task_timer_mask |= 1U << i;
		if (!event->includes_user)
			sources->kernel_only_mask |= 1U << i;
	}
}

/* Without permission for CPU-wide or kernel sampling, fall back to per-task, user-only events. */
static int check_permissions(struct perf_events *perf_events, struct error *err)
{
	struct perf_event_attr attr = perf_events_get_base_attr();
	autoclose int cpu_wide_fd = event_open_fd(&attr, ALL_TASKS, MAX(sched_getcpu(), 0), 0);
	perf_events->uses_cpu_timers = cpu_wide_fd >= 0;
	init_ring_sources(perf_events);
	attr.exclude_kernel = 0;
	autoclose int fd = event_open_fd(&attr, 0, -1, 0);
	perf_events->is_kernel_denied = fd == -EACCES;
	for (uint32_t i = 0; perf_events->is_kernel_denied && i < perf_events->event_count; i++) {
		struct event *event = &perf_events->events[i];
		if (!event->includes_user)
			return error_set(err, EACCES,
					 "sampling the kernel needs root, or "
					 "kernel.perf_event_paranoid at 1 or less, and the event "
					 "'%s' excludes user mode",
					 event->name);
		event->includes_kernel = false;
	}
	return 0;
}

static bool is_format_supported(uint64_t read_format, uint64_t sample_type)
{
	struct perf_event_attr attr = perf_events_get_base_attr();
	attr.read_format = read_format;
	attr.sample_type |= sample_type;
	autoclose int fd = event_open_fd(&attr, 0, -1, 0);
	return fd >= 0;
}

int perf_events_open(struct perf_events *perf_events, struct error *err)
{
	perf_events->lost_format = is_format_supported(PERF_FORMAT_LOST, 0) ? PERF_FORMAT_LOST : 0;
	perf_events->sources.has_inexact_loss_count = !perf_events->lost_format;
	perf_events->cgroup_field =
		is_format_supported(0, PERF_SAMPLE_CGROUP) ? PERF_SAMPLE_CGROUP : 0;
	struct cpu_list cpu_list;
	int ret = cpus_read_list(is_task_scope(perf_events) ? CPUS_PRESENT : CPUS_ONLINE, &cpu_list,
				 err);
	if (ret == 0)
		ret = check_permissions(perf_events, err);
	if (ret == 0)
		ret = perf_events_create_rings(perf_events, &cpu_list, err);
	return ret < 0 ? ret : open_all_events(perf_events, &cpu_list, err);
}

int perf_events_reopen(struct perf_events *perf_events, struct error *err)
{
	struct cpu_list cpu_list;
	int ret = cpus_read_list(CPUS_ONLINE, &cpu_list, err);
	if (ret == 0)
		ret = perf_events_add_rings(perf_events, &cpu_list, err);
	if (ret < 0)
		return ret;
	if (!is_task_scope(perf_events))
		return open_all_events(perf_events, &cpu_list, err);
	/* Closing a task's event would also remove the copies that its descendants inherited. */
	array_for_each(cpu, &perf_events->cpus) {
		close_cpu_wide_events(cpu);
		if (ret == 0 && cpus_is_in_list(&cpu_list, cpu->cpu))
			ret = open_cpu_wide_events(perf_events, cpu, err);
	}
	return ret;
}

void perf_events_close(struct perf_events *perf_events)
{
	perf_events_close_rings(perf_events);
	map_free(&perf_events->sources.by_id);
}

void perf_events_set_sampling(struct perf_events *perf_events, bool is_enabled)
{
	array_for_each(cpu, &perf_events->cpus)
		array_for_each(handle, &cpu->handles)
			if (handle->is_sampler && !(is_enabled && handle->starts_at_exec))
				ioctl(handle->fd,
				      is_enabled ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE,
				      0);
}

int perf_events_get_wakeup_fd(const struct perf_events *perf_events)
{
	for (uint32_t i = 0; i < perf_events->event_count; i++)
		if (!perf_events_uses_stack_capture(perf_events, &perf_events->events[i]))
			return -1;
	return perf_events->loader ? loader_get_wakeup_fd(perf_events->loader) : -1;
}

uint32_t perf_events_get_cpu_count(const struct perf_events *perf_events)
{
	uint32_t cpu_count = 0;
	array_for_each(cpu, &perf_events->cpus)
		cpu_count += cpu->handles.count != 0;
	return cpu_count;
}
