#include "daemon/target/process_table.h"

#include <stdio.h>

#include "daemon/ipc/status.h"
#include "daemon/target/followed_entries.h"
#include "daemon/target/invocation.h"
#include "daemon/target/mappings.h"
#include "daemon/target/sample.h"
#include "libutil/clocks.h"

/* A task can be sampled in the kernel after its exit record, while it frees its memory. */
#define EXIT_GRACE_NS NSEC_PER_SEC
#define RESCAN_INTERVAL_NS NSEC_PER_SEC
#define MAPPINGS_STALE_MAX 8192
#define MAPPINGS_INHERITED_MAX 1024
/* Bounds every iteration over fork ancestors. */
#define FORK_DEPTH_MAX 16
#define TOTAL_MAPPINGS_MAX (512 << 10)

struct exited_thread {
	uint32_t pid, tid;
	int64_t time;
};

static void destroy_thread(struct thread *thread)
{
	array_free(&thread->last_stack);
	free(thread);
}

static struct thread *get_or_create_thread(struct process *process, uint32_t tid)
{
	struct thread *thread = map_get_pointer(&process->threads, tid);
	if (thread)
		return thread;
	thread = calloc(1, sizeof(*thread));
	if (!thread || !map_put_pointer(&process->threads, tid, thread)) {
		free(thread);
		return NULL;
	}
	thread->tid = tid;
	thread->uid = UINT32_MAX;
	memcpy(thread->name, process->comm, sizeof(process->comm));
	process->is_multithreaded |= tid != process->pid;
	return thread;
}

static void close_memory_fd(struct process *process)
{
	process->table->open_file_count -= process->memory_fd >= 0;
	close_fd(&process->memory_fd);
	process->memory_last_used_ns = 0;
}

static void begin_address_space(struct process *process)
{
	static uint64_t last_id;
	process->address_space_id = ++last_id;
	process->fork_depth = 0;
}

/* Free all state of the executable that @process was running, except its mappings. */
static void reset_program_state(struct process *process)
{
	if (process->runtimes)
		process->detach_runtimes(process);
	close_memory_fd(process);
	map_for_each(slot, &process->threads)
		destroy_thread(slot->pointer);
	map_free(&process->threads);
	process->identity_read_ns = 0;
	invocation_reset(&process->invocation, "");
	begin_address_space(process);
}

static void reset_memory_state(struct process *process)
{
	if (process->memory)
		process->table->reset_memory_state(process);
}

static void destroy_process(struct process *process)
{
	reset_memory_state(process);
	free(process->memory);
	reset_program_state(process);
	mappings_clear(process);
	free(process->cgroup);
	free(process->container);
	free(process);
}

static void remove_process(struct process *process)
{
	followed_remove_process(process);
	map_remove(&process->table->processes, process->pid);
	destroy_process(process);
}

/* With cgroup v1, every task has the root cgroup's id, so that id is not cached. */
void process_table_set_cgroup_path(struct process_table *table, uint64_t id, const char *path)
{
	if (id <= ROOT_CGROUP_ID || map_get(&table->cgroup_paths, id))
		return;
	if (table->cgroup_paths.count == CGROUPS_MAX)
		map_free_pointers(&table->cgroup_paths);
	char *copy = strdup(path);
	if (copy && !map_put_pointer(&table->cgroup_paths, id, copy))
		free(copy);
}

void process_table_remove(struct process_table *table, uint32_t pid)
{
	struct process *process = map_get_pointer(&table->processes, pid);
	if (process)
		remove_process(process);
}

static void update_quarantine(struct process *process)
{
	struct process_table *table = process->table;
	bool was_quarantined = process->is_quarantined;
	process->is_quarantined =
		process->pid == PID_IDLE || process->pid >= PID_OTHER_NAMESPACE ||
		status_is_process_quarantined(table->status, process->pid, process->fork_ns,
					      table->scheduler->now_ns);
	process->needs_maps_scan |= was_quarantined && !process->is_quarantined;
}

static struct process *create_process(struct process_table *table, uint32_t pid, int64_t fork_ns)
{
	struct process *process = malloc(sizeof(*process));
	if (!process || !map_put_pointer(&table->processes, pid, process)) {
		free(process);
		return NULL;
	}
	*process = (struct process){ .table = table,
				     .scheduler = table->scheduler,
				     .output = table->output,
				     .pid = pid,
				     .proc_tid = pid,
				     .comm = "[unknown]",
				     .uid = UINT32_MAX,
				     .memory_fd = -1,
				     .fork_ns = fork_ns,
				     .origin.start_ns = fork_ns,
				     .is_kernel_thread = pid == PID_IDLE };
	begin_address_space(process);
	update_quarantine(process);
	followed_add_process(process, fork_ns ?: table->scheduler->now_ns);
	return process;
}

bool process_table_read_stat(struct process_table *table, uint32_t pid, struct procfs_stat *stat)
{
	return access_read_stat(table->access, pid, stat);
}

static void read_thread_name(struct process_table *table, uint32_t tid, char name[COMM_SIZE])
{
	cleanup(buffer_free) struct buffer text = {};
	if (access_read_file(table->access, BROKER_COMM, tid, &text) == 0 && text.size)
		snprintf(name, COMM_SIZE, "%.*s", (int)text.size - 1, buffer_get_text(&text));
}

/* Set the start time of @process if its fork record predates the recording, or was lost. */
static void update_origin(struct process *process, const struct procfs_stat *stat)
{
	if (process->proc_tid != process->pid ||
	    (process->origin.start_ns && !process_is_pid_reused(process, stat)))
		return;
	process->origin = (struct process_origin){ .start_ns = process->proc_start_ns,
						   .start_ticks = stat->start_ticks };
	free(take_ptr(&process->container));
	process->is_container_known = false;
	process_invalidate_tasks(process);
}

static void scan_procfs(struct process *process)
{
	struct process_table *table = process->table;
	struct procfs_stat stat;
	process->maps_scan_ns = units_get_time_ns(CLOCK_MONOTONIC);
	process->needs_maps_scan = false;
	if (process->is_quarantined) {
		/*
		 * Reading the name cannot block, and it identifies the process's samples in
		 * reports.
		 */
		read_thread_name(table, process->pid, process->comm);
		return;
	}
	if (!process_table_read_stat(table, process->proc_tid, &stat) ||
	    (process->proc_tid == process->pid && followed_detect_pid_reuse(process, &stat))) {
		/* The process has exited. Its exit record was already consumed, or was lost. */
		invocation_handle_rescan(process, NULL);
		process_table_handle_exit(table, process->pid, process->pid,
					  table->scheduler->now_ns);
		return;
	}
	process->parent_pid = stat.parent_pid;
	process->pending_exec_ns = 0;
	process->proc_start_ns = procfs_get_start_time(&stat);
	process->is_multithreaded |= stat.thread_count > 1;
	process->is_kernel_thread = stat.is_kernel_thread;
	update_origin(process, &stat);
	invocation_handle_rescan(process, &stat);
	if (process->proc_tid == process->pid && stat.state == 'Z')
		process_table_handle_exit(table, process->pid, process->pid,
					  table->scheduler->now_ns);

	cleanup(buffer_free) struct buffer maps = {};
	if (!stat.is_kernel_thread &&
	    access_read_file(table->access, BROKER_MAPS, process->proc_tid, &maps) == 0 &&
	    maps.size) {
		buffer_get_text(&maps);
		/* If the mappings were only evicted, nothing suggests a new address space. */
		bool had_program = process->program.image;
		if (!maps.failed && !mappings_rescan(process, (char *)maps.data, &stat)) {
			if (had_program)
				reset_memory_state(process);
			reset_program_state(process);
		}
	}
	process->scanned_mapping_count = process->mappings.count;
	if (process->proc_tid == process->pid)
		memcpy(process->comm, stat.comm, sizeof(process->comm));
}

static const char *get_pseudo_process_name(uint32_t pid)
{
	if (pid == PID_IDLE)
		return "swapper";
	return pid == PID_RELEASED ? "[exiting]" : "[outside]";
}

struct process *process_table_get(struct process_table *table, uint32_t pid)
{
	struct process *process = map_get_pointer(&table->processes, pid);
	if (process || !(process = create_process(table, pid, 0)))
		return process;
	if (pid != PID_IDLE && pid < PID_OTHER_NAMESPACE) {
		scan_procfs(process);
		return process;
	}
	snprintf(process->comm, sizeof(process->comm), "%s", get_pseudo_process_name(pid));
	process->uid = pid == PID_IDLE ? 0 : UINT32_MAX;
	return process;
}

struct process *process_table_get_for_sample(struct process_table *table,
					     const struct sample *sample, struct thread **thread)
{
	/* Inside a pid namespace, tasks outside the namespace also have pid 0. */
	uint32_t pid =
		sample->pid == PID_IDLE && sample->word_size ? PID_OTHER_NAMESPACE : sample->pid;
	uint32_t tid =
		sample->tid == PID_RELEASED || pid >= PID_OTHER_NAMESPACE ? pid : sample->tid;
	struct process *process = process_table_get(table, pid);
	if (!process)
		return NULL;

	if (process->is_quarantined)
		update_quarantine(process);
	/*
	 * After the main thread exits, /proc shows the mappings only under the tids of other
	 * threads.
	 */
	bool has_new_proc_tid = process->exit_ns && tid != pid && tid != process->proc_tid;
	if (has_new_proc_tid)
		process->proc_tid = tid;
	if (process->needs_maps_scan || (has_new_proc_tid && !process->mappings.count) ||
	    (table->last_loss_ns > MAX(process->maps_scan_ns, process->exec_ns) &&
	     table->scheduler->now_ns - process->maps_scan_ns > RESCAN_INTERVAL_NS))
		scan_procfs(process);

	*thread = map_get_pointer(&process->threads, tid);
	if (!*thread && (*thread = get_or_create_thread(process, tid)) && tid != pid &&
	    !process->is_quarantined)
		read_thread_name(table, tid, (*thread)->name);
	return *thread ? process : NULL;
}

void process_table_handle_fork(struct process_table *table, uint32_t pid, uint32_t tid,
			       uint32_t parent_pid, uint32_t parent_tid, int64_t time)
{
	struct process *parent = pid ? process_table_get(table, parent_pid) : NULL;
	if (!parent)
		return;
	char name[COMM_SIZE] = "";
	const struct thread *parent_thread = map_get_pointer(&parent->threads, parent_tid);
	memcpy(name, parent_thread ? parent_thread->name : parent->comm, sizeof(name) - 1);

	if (pid == parent_pid) {
		struct thread *thread = get_or_create_thread(parent, tid);
		if (thread) {
			memcpy(thread->name, name, sizeof(name));
			thread->exit_ns = thread->segment_generation = 0;
		}
		return;
	}

	/*
	 * If the child was read from /proc after this fork, that data is newer than the parent's.
	 */
	struct process *child = map_get_pointer(&table->processes, pid);
	if (child && child->maps_scan_ns > time && child->mappings.count &&
	    !child->followed.reuse_time && !child->followed.detach_time) {
		followed_add_process(child, time);
		return;
	}
	if (child)
		remove_process(child);
	if (!(child = create_process(table, pid, time)))
		return;
	child->parent_pid = child->origin.parent_pid = parent_pid;
	memcpy(child->origin.parent_comm, parent->comm, sizeof(parent->comm));
	child->origin.start_ticks =
		(time + clocks_get_suspended_ns()) / procfs_convert_ticks_to_ns(1);
	child->is_kernel_thread = parent->is_kernel_thread;
	child->membership = parent->membership;
	invocation_reset(&child->invocation, parent->invocation.exec_comm);
	if (parent->fork_depth < FORK_DEPTH_MAX) {
		child->address_space_id = parent->address_space_id;
		child->fork_depth = parent->fork_depth + 1;
		child->fork_parent_pid = parent_pid;
	}
	child->maps_scan_ns = MIN(time, MAX(parent->maps_scan_ns, parent->exec_ns));
	child->exec_ns = parent->exec_ns;
	memcpy(child->comm, name, sizeof(name));
	/* A longer mapping list is read from /proc, and only if the child is sampled. */
	if (parent->mappings.count <= MAPPINGS_INHERITED_MAX && !parent->needs_maps_scan)
		mappings_inherit(child, parent);
	else
		child->needs_maps_scan = true;
}

static void rename_process(struct process *process, const char *comm)
{
	snprintf(process->comm, sizeof(process->comm), "%s", comm);
	process_invalidate_tasks(process);
}

void process_table_handle_comm(struct process_table *table, uint32_t pid, uint32_t tid,
			       const char *comm, bool is_exec, int64_t time)
{
	struct process *process = pid ? process_table_get(table, pid) : NULL;
	if (!process)
		return;
	if (is_exec) {
		snprintf(process->pending_comm, sizeof(process->pending_comm), "%s", comm);
		process->pending_exec_ns = time;
		process->exit_ns = 0;
		followed_cancel_detach(process);
		process->proc_tid = pid;
		return;
	}
	if (tid == pid)
		rename_process(process, comm);
	if (get_or_create_thread(process, tid))
		process_set_thread_name(process, tid, comm);
}

/*
 * An exec takes effect at its first mmap record. Until then the kernel is freeing the old address
 * space, so samples belong to the old executable.
 */
void process_table_handle_mmap(struct process_table *table, uint32_t pid,
			       const struct procfs_mapping *proc_mapping, int64_t time)
{
	struct process *process = pid ? process_table_get(table, pid) : NULL;
	if (!process)
		return;
	if (process->pending_exec_ns) {
		reset_memory_state(process);
		reset_program_state(process);
		mappings_clear(process);
		rename_process(process, process->pending_comm);
		invocation_reset(&process->invocation, process->pending_comm);
		table->is_before_exec = process->is_kernel_thread = false;
		process->exec_ns = process->pending_exec_ns;
		process->pending_exec_ns = 0;
		process->is_multithreaded = process->needs_maps_scan = false;
	}
	mappings_add(process, proc_mapping, time);
	/* The kernel does not report munmap(), so most entries of a long list may be stale. */
	if (process->mappings.count > MAPPINGS_STALE_MAX + 2 * process->scanned_mapping_count) {
		mappings_clear(process);
		scan_procfs(process);
	}
}

void process_table_handle_exit(struct process_table *table, uint32_t pid, uint32_t tid,
			       int64_t time)
{
	struct process *process = pid ? map_get_pointer(&table->processes, pid) : NULL;
	if (!process ||
	    !array_push(&table->exited_threads, (struct exited_thread){ pid, tid, time }))
		return;
	struct thread *thread = get_or_create_thread(process, tid);
	if (thread)
		thread->exit_ns = time;
	if (tid == pid)
		process->exit_ns = time;
}

static bool is_alive(struct process *process)
{
	struct procfs_stat stat;
	return process_table_read_stat(process->table, process->pid, &stat) &&
	       !followed_detect_pid_reuse(process, &stat) &&
	       (stat.state != 'Z' || stat.thread_count > 1);
}

static void remove_exited_thread(struct process_table *table, const struct exited_thread *exited)
{
	struct process *process = map_get_pointer(&table->processes, exited->pid);
	if (!process)
		return;
	struct thread *thread = map_get_pointer(&process->threads, exited->tid);
	if (thread && thread->exit_ns == exited->time) {
		map_remove(&process->threads, thread->tid);
		destroy_thread(thread);
	}
	if (process->exit_ns && process->exit_ns <= exited->time &&
	    !(process->is_multithreaded && is_alive(process)))
		remove_process(process);
}

void process_table_remove_exited(struct process_table *table)
{
	struct exited_thread *threads = table->exited_threads.items;
	size_t removed_count = 0;
	while (removed_count < table->exited_threads.count &&
	       table->scheduler->now_ns - threads[removed_count].time > EXIT_GRACE_NS)
		remove_exited_thread(table, &threads[removed_count++]);
	if (removed_count) {
		table->exited_threads.count -= removed_count;
		memmove(threads, threads + removed_count,
			table->exited_threads.count * sizeof(*threads));
	}
}

void process_table_detect_lost_exits(struct process_table *table)
{
	map_for_each(slot, &table->processes) {
		struct process *process = slot->pointer;
		if (process->pid < PID_OTHER_NAMESPACE && !process->exit_ns && !is_alive(process))
			process_table_handle_exit(table, process->pid, process->pid,
						  table->scheduler->now_ns);
	}
}

void process_table_enforce_mapping_limit(struct process_table *table)
{
	if (table->mapping_count <= TOTAL_MAPPINGS_MAX)
		return;
	map_for_each(slot, &table->processes) {
		struct process *process = slot->pointer;
		if (process->mappings.count > TOTAL_MAPPINGS_MAX / 2 / table->processes.count) {
			mappings_clear(process);
			process->needs_maps_scan = true;
		}
	}
}

void process_table_close_idle_files(struct process_table *table, int64_t idle_since)
{
	if (!table->open_file_count)
		return;
	map_for_each(slot, &table->processes)
		if (((struct process *)slot->pointer)->memory_last_used_ns < idle_since)
			close_memory_fd(slot->pointer);
}

void process_table_free(struct process_table *table)
{
	map_for_each(slot, &table->processes)
		destroy_process(slot->pointer);
	map_free(&table->processes);
	array_free(&table->exited_threads);
	map_free(&table->followed.detached_pids);
	map_free(&table->followed.unrelated_pids);
	map_free_pointers(&table->cgroup_paths);
	map_free_pointers(&table->containers);
	map_free(&table->aliases);
	free(take_ptr(&table->launch_cgroup));
	free(take_ptr(&table->shared_identity.cgroup));
}
