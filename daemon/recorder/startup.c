#include "daemon/recorder/startup.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "daemon/ipc/channel.h"
#include "daemon/recorder/cgroup_scan.h"
#include "daemon/recorder/descriptors.h"
#include "daemon/recorder/event_loop.h"
#include "daemon/recorder/followed.h"
#include "daemon/recorder/segments.h"
#include "daemon/recorder/wait_sweep.h"
#include "daemon/recorder/watchdog.h"
#include "daemon/runtime/runtime.h"
#include "daemon/target/process_table.h"
#include "libutil/cgroup_tree.h"
#include "libutil/error.h"
#include "libutil/procfs.h"
#include "libutil/sandbox.h"

#define OPEN_FILES_MAX 512
#define PREPARE_TIMEOUT_NS NSEC_PER_SEC
#define CPU_USAGE_LIMIT 0.01 /* fraction of all CPUs */

static int add_poll_fd(struct event_loop *loop, int fd, struct error *err)
{
	return array_push(&loop->poll_fds, (struct pollfd){ fd, POLLIN, 0 }) ? 0
									     : error_no_memory(err);
}

static int map_rings(struct event_loop *loop, struct error *err)
{
	const struct perf_events *perf_events = loop->setup->perf_events;
	array_for_each(cpu, &perf_events->cpus) {
		void *mapping = mmap(NULL, perf_events->ring_size + getpagesize(),
				     PROT_READ | PROT_WRITE, MAP_SHARED, cpu->ring_fd, 0);
		if (mapping == MAP_FAILED)
			return error_sys(err, errno, "cannot map the perf ring buffer of CPU %u",
					 cpu->cpu);
		struct ring *ring = array_add(&loop->drain.rings);
		if (!ring || add_poll_fd(loop, cpu->ring_fd, err) < 0)
			return error_no_memory(err);
		ring_init(ring, mapping, perf_events->ring_size, cpu->cpu, &perf_events->sources);
	}
	int wakeup_fd = loop->setup->wakeup_fd;
	int ret = wakeup_fd < 0 ? 0 : ringbuf_map(&loop->wakeup, wakeup_fd, 0);
	if (ret < 0)
		return error_sys(err, -ret, "cannot map the BPF program's ring buffer");
	return add_poll_fd(loop, wakeup_fd, err);
}

static int prepare_descriptors(struct event_loop *loop, struct error *err)
{
	int ret = descriptors_close_inherited(loop->setup, err);
	if (ret < 0)
		return ret;
	ret = add_poll_fd(loop, loop->setup->supervisor_fd, err);
	if (ret < 0)
		return ret;
	ret = clock_monitor_open(&loop->clock_monitor, err);
	if (ret == 0)
		ret = add_poll_fd(loop, loop->clock_monitor.change_fd, err);
	if (ret < 0)
		return ret;
	const struct hook_maps *hook_maps = &loop->setup->hook_maps;
	if (hook_maps->ring_size) {
		ret = hook_processor_start(&loop->drain.hooks, &loop->drain.processor, hook_maps,
					   err);
		if (ret == 0)
			ret = add_poll_fd(loop, hook_maps->watermark_fd, err);
	}
	return ret < 0 ? ret : map_rings(loop, err);
}

static int enter_sandbox(struct event_loop *loop, struct pid_list *pids, struct error *err)
{
	const struct recorder_setup *setup = loop->setup;
	prctl(PR_SET_NAME, "sysprofd-record");
	/* Session names use the local date, and the sandbox blocks access to the time zone file. */
	tzset();
	int ret = prepare_descriptors(loop, err);
	if (ret < 0)
		return ret;

	cgroup_scan_join_init_namespace();
	/* The sideband events are already enabled, so the ring buffers record all later changes. */
	if (!run_scope_is_per_task(setup->run->scope))
		ret = procfs_list_tasks(0, pids);
	if (ret < 0)
		return error_sys(err, -ret, "cannot list the processes in /proc");
	/* The command is a child of the supervisor, like this process. */
	if (setup->run->scope == SCOPE_COMMAND)
		loop->table.launch_cgroup = cgroup_scan_read_path("/proc/self/cgroup");
	cgroup_scan_run(&loop->table, "/proc/self/cgroup", "/sys/fs/cgroup");
	ret = sandbox_restrict_to_directory(setup->store_dir_fd, err);
	if (ret != 0)
		return ret;
	return sandbox_enter(SANDBOX_WRITE_FILES | SANDBOX_THREADS, err);
}

static void prepare_process(struct event_loop *loop, int pid)
{
	status_begin_work(loop->setup->status, pid);
	struct process *process = process_table_get(&loop->table, pid);
	if (process)
		runtime_prepare_process(process);
	status_end_work(loop->setup->status);
}

/*
 * Attach the runtimes of the recorded processes in advance, so that their BPF programs run for
 * their first samples. A process that is left at the timeout is attached at its first sample.
 */
static void prepare_targets(struct event_loop *loop, const struct pid_list *all_pids,
			    const struct pid_list *cgroup_members)
{
	const struct recorder_setup *setup = loop->setup;
	if (setup->run->scope == SCOPE_PID)
		prepare_process(loop, setup->perf_events->target);
	/* After a restart, the ring buffers are already being filled. */
	if (setup->status->has_sampling_started)
		return;
	/* Without off-CPU time, most processes of a machine never need their runtimes. */
	bool needs_all = setup->run->scope == SCOPE_MACHINE && setup->run->has_waits;
	const struct pid_list *pids = needs_all ? all_pids : cgroup_members;
	int64_t deadline_ns = units_get_time_ns(CLOCK_MONOTONIC) + PREPARE_TIMEOUT_NS;
	array_for_each(pid, &pids->entries) {
		prepare_process(loop, *pid);
		drain_enforce_limits(&loop->drain);
		if (units_get_time_ns(CLOCK_MONOTONIC) > deadline_ns)
			return;
	}
}

static void init_components(struct event_loop *loop)
{
	const struct recorder_setup *setup = loop->setup;
	bool is_command = setup->run->scope == SCOPE_COMMAND;
	struct target_access *access = broker_client_init(&loop->broker, setup->broker_fd);
	loop->scheduler.poll_cycle = 1;
	loop->output.status = setup->status;
	loop->images = (struct image_table){ .scheduler = &loop->scheduler,
					     .supervisor_fd = setup->supervisor_fd };
	loop->runtime_settings = (struct runtime_settings){
		.disabled_mask = setup->disabled_runtime_mask,
		.code_quota = { .max_size = setup->limits.max_size, .has_buckets = !is_command },
	};
	loop->table = (struct process_table){
		.scheduler = &loop->scheduler,
		.output = &loop->output,
		.images = &loop->images,
		.access = access,
		.status = setup->status,
		.runtime_settings = &loop->runtime_settings,
		.should_record_cmdline = setup->should_record_cmdline,
		.has_unread_change = drain_has_unread_change,
		.context = &loop->drain,
		.is_before_exec = is_command && !setup->status->has_sampling_started,
		.shared_identity.is_enabled = run_scope_is_per_task(setup->run->scope) && geteuid(),
	};
	loop->kernel = (struct kernel){
		.info = setup->kernel,
		.output = &loop->output,
		.modules = { .scheduler = &loop->scheduler,
			     .output = &loop->output,
			     .access = access },
	};

	struct sample_processor *processor = &loop->drain.processor;
	processor->table = &loop->table;
	processor->kernel = &loop->kernel;
	processor->run = setup->run;
	processor->sources = &setup->perf_events->sources;
	processor->subsampler.cpu_limit =
		setup->is_service ? CPU_USAGE_LIMIT * setup->run->cpu_count : 0;

	struct rlimit file_limit = {};
	getrlimit(RLIMIT_NOFILE, &file_limit);
	loop->drain.open_files_max = MIN(file_limit.rlim_cur / 4, OPEN_FILES_MAX);
	loop->drain.on_gap = segments_end_at_overflow;
	loop->drain.gap_context = loop;
}

int startup_begin_recording(struct event_loop *loop, struct error *err)
{
	const struct recorder_setup *setup = loop->setup;
	init_components(loop);
	cleanup(array_free) struct pid_list pids = {};
	struct store *store = NULL;
	cleanup(array_free) struct pid_list cgroup_members = {};
	if (setup->run->scope == SCOPE_CGROUP)
		cgroup_tree_list_members(setup->perf_events->target, &cgroup_members);
	if (memory_tracker_is_needed(setup->run) &&
	    !(loop->drain.memory = memory_tracker_create(&loop->drain.processor)))
		return error_no_memory(err);
	int ret = enter_sandbox(loop, &pids, err);
	if (ret == 0)
		ret = clock_monitor_start(&loop->clock_monitor, loop->table.access, err);
	if (ret == 0)
		ret = store_open(".", STORE_WRITE, &store, err);
	if (ret < 0)
		return ret;
	loop->images.symbols_dir_fd = dup(store_get_symbols_fd(store));
	loop->committer = committer_start(&(struct committer_setup){
		store, setup->limits, setup->status, setup->supervisor_fd,
		setup->run->scope == SCOPE_COMMAND ? setup->session : NULL, setup->run->boot_id,
		setup->kernel->key });
	if (!loop->committer ||
	    watchdog_start(setup->status, segments_run_emergency_flush, loop) < 0)
		return error_set(err, EAGAIN, "cannot start the recorder's %s thread",
				 loop->committer ? "watchdog" : "committer");

	/*
	 * After a restart, the ring buffers contain the samples since the previous recorder
	 * stopped.
	 */
	loop->scheduler.realtime_offset_ns = scheduler_read_clocks(&loop->scheduler);
	loop->last_flush_ns = loop->last_eviction_ns = loop->scheduler.now_ns;
	segments_begin_next(loop, setup->status->drained_until_ns ?: loop->scheduler.now_ns);
	segments_carry_over_losses(loop, &setup->status->committed_counts);
	if (setup->restart_diagnostic)
		segment_output_add_diagnostic(&loop->output, "%s", setup->restart_diagnostic);
	kernel_modules_check_changes(&loop->kernel.modules);
	array_for_each(symbol, &setup->hook_symbols.entries)
		dynamic_ksyms_apply_record(&loop->kernel.modules.symbols, symbol->start,
					   symbol->size, symbol->name);
	/*
	 * A sample in a module or a BPF program, such as a seccomp filter, is likely soon. Read the
	 * symbols now, because the ring buffers could overflow during an on-demand read.
	 */
	if (setup->kernel->index && !run_scope_is_per_task(setup->run->scope))
		kernel_modules_read_symbols(&loop->kernel.modules);
	array_for_each(pid, &pids.entries) {
		status_begin_work(setup->status, *pid);
		process_table_get(&loop->table, *pid);
		status_end_work(setup->status);
	}
	array_for_each(pid, &cgroup_members.entries) {
		struct process *process = map_get_pointer(&loop->table.processes, *pid);
		if (process)
			process->membership.is_member = true;
	}
	if (run_scope_is_per_task(setup->run->scope))
		followed_load_set(&loop->table, setup->perf_events);
	prepare_targets(loop, &pids, &cgroup_members);
	scheduler_read_clocks(&loop->scheduler);
	if (!setup->status->drained_until_ns)
		segments_begin_next(loop, loop->scheduler.now_ns);
	loop->malloc_targets = (struct malloc_targets){ .setup = setup,
							.table = &loop->table,
							.broker = &loop->broker };
	ret = malloc_targets_start(&loop->malloc_targets, err);
	if (ret < 0)
		return ret;
	wait_sweep_begin(&(struct wait_sweep){}, &loop->drain.hooks.waits, SWEEP_REGISTER);
	steal_time_start(&loop->steal_time, &loop->table, setup->run);
	if (!unsampled_start(&loop->drain.unsampled, &loop->drain.processor,
			     setup->perf_events->target))
		return error_no_memory(err);
	return channel_send_message(setup->supervisor_fd,
				    &(struct channel_message){ .kind = CHANNEL_READY }, NULL, -1);
}
