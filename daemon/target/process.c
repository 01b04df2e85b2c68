/* Queries about one process: its mappings, identity, memory and files. */
#include "daemon/target/process.h"

#include <errno.h>
#include <stdio.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "daemon/ipc/status.h"
#include "daemon/target/process_table_state.h"
#include "libutil/procfs.h"

/*
 * Services change their uid and cgroup mostly at startup, so the refresh interval grows with the
 * process's age.
 */
#define IDENTITY_REFRESH_MIN_NS (NSEC_PER_SEC / 2)
#define IDENTITY_REFRESH_MAX_NS (10 * NSEC_PER_SEC)
#define ANCESTORS_MAX 8
/* Finding a parent's children takes a scan of all processes, so a short-lived parent is exempt. */
#define CHILD_SCAN_AGE_MIN_NS (10 * NSEC_PER_SEC)
#define CHILD_READS_MAX 32

struct mapping *process_find_mapping(struct process *process, uint64_t address)
{
	struct mapping *mappings = process->mappings.items;
	size_t count = process->mappings.count, index = process->last_mapping_index;
	if (index < count && mappings[index].start <= address && address < mappings[index].end)
		return &mappings[index];
	index = bisect(i, count, mappings[i].end <= address);
	if (index == count || address < mappings[index].start)
		return NULL;
	process->last_mapping_index = index;
	return &mappings[index];
}

struct process *process_get_fork_parent(const struct process *process)
{
	if (!process->fork_depth)
		return NULL;
	struct process *parent =
		map_get_pointer(&process->table->processes, process->fork_parent_pid);
	/* A later fork in the same address space may have reused the pid. */
	bool is_parent = parent && parent->address_space_id == process->address_space_id &&
			 parent->fork_depth < process->fork_depth &&
			 parent->fork_ns <= process->fork_ns;
	return is_parent ? parent : NULL;
}

bool process_has_exited(const struct process *process)
{
	return !process->is_multithreaded &&
	       (process->exit_ns || map_get(&process->table->pending_exit_pids, process->pid));
}

int64_t process_get_latest_start(const struct process *process)
{
	return process->origin.start_ns + procfs_convert_ticks_to_ns(1);
}

bool process_is_pid_reused(const struct process *process, const struct procfs_stat *stat)
{
	return process->origin.start_ns &&
	       procfs_get_start_time(stat) > process_get_latest_start(process);
}

uint32_t process_set_crash_context(struct process_table *table, uint32_t pid)
{
	if (!table->status)
		return 0;
	uint32_t previous_pid = table->status->crash_context.pid;
	table->status->crash_context = (struct crash_context){ .pid = pid };
	return previous_pid;
}

void process_invalidate_tasks(struct process *process)
{
	map_for_each(slot, &process->threads)
		((struct thread *)slot->pointer)->segment_generation = 0;
}

/* Takes ownership of @cgroup. */
static void set_identity(struct process *process, uint32_t uid, char *cgroup)
{
	if (uid != process->uid || strcmp(cgroup ?: "", process->cgroup ?: "") != 0)
		process_invalidate_tasks(process);
	process->uid = uid;
	free(process->cgroup);
	process->cgroup = cgroup;
}

bool process_detect_credentials_change(struct process *process, int64_t time)
{
	/* The mmap records may have been lost, and a failed exec has a second exit record. */
	if (process->pending_exec_ns <=
	    MAX(process->table->last_loss_ns, process->credentials_change_ns))
		return false;
	process->credentials_change_ns = time;
	process->uid = UINT32_MAX;
	map_remove(&process->table->pending_exit_pids, process->pid);
	return true;
}

static struct process *get_parent(const struct process *process)
{
	if (!process->parent_pid)
		return NULL;
	return map_get_pointer(&process->table->processes, process->parent_pid);
}

static bool is_non_root_cgroup(const char *cgroup)
{
	return cgroup && strcmp(cgroup, "/") != 0;
}

/*
 * Record how the identity of @process, which was read from /proc, differs from those of its
 * ancestors, up to the nearest whose identity was also read.
 */
static void mark_ancestors(const struct process *process)
{
	struct process *ancestor = get_parent(process);
	for (int depth = 0; ancestor && depth < ANCESTORS_MAX; depth++) {
		ancestor->has_non_root_descendant |=
			process->uid != 0 && !process->credentials_change_ns;
		if (ancestor->cgroup_read_ns) {
			ancestor->has_descendant_in_other_cgroup |=
				is_non_root_cgroup(process->cgroup) &&
				strcmp(process->cgroup, ancestor->cgroup ?: "") != 0;
			return;
		}
		ancestor = get_parent(ancestor);
	}
}

/*
 * Return the uid of the exited @process, or UINT32_MAX if it may differ from that of @parent.
 * setuid() generates no record, so the only evidence of it is another descendant of @parent.
 */
static uint32_t infer_uid(const struct process *process, const struct process *parent)
{
	if (process->credentials_change_ns || (parent->uid == 0 && parent->has_non_root_descendant))
		return UINT32_MAX;
	return parent->uid;
}

/* In a v1 hierarchy, /proc shows an exiting task in the root cgroup. */
static bool is_cgroup_reset_by_exit(const struct process *process, const char *cgroup)
{
	if (!process->table->has_cgroup_v1 || is_non_root_cgroup(cgroup))
		return false;
	struct procfs_stat stat;
	return !access_read_stat(process->table->access, process->proc_tid, &stat) ||
	       stat.is_exiting;
}

static bool read_identity(struct process *process)
{
	struct target_access *access = process->table->access;
	cleanup(buffer_free) struct buffer text = {};
	uint64_t uid, namespace_pid = process->pid;
	/*
	 * Skip exited processes: these reads would dominate the cost of a process that runs for
	 * milliseconds.
	 */
	if (process_has_exited(process) || process->is_quarantined ||
	    access_read_file(access, BROKER_STATUS, process->proc_tid, &text) < 0 ||
	    !procfs_parse_status_number(buffer_get_text(&text), "Uid", 1, &uid))
		return false;
	procfs_parse_status_number(buffer_get_text(&text), "NStgid", INT_MAX, &namespace_pid);
	/* A zombie is no longer a member of its cgroups. */
	if (strstr(buffer_get_text(&text), "\nState:\tZ") ||
	    access_read_file(access, BROKER_CGROUP, process->proc_tid, &text) < 0)
		return false;
	autofree char *cgroup = procfs_parse_cgroup(buffer_get_text(&text));
	if (is_cgroup_reset_by_exit(process, cgroup))
		return false;
	/* Descendants that were compared with an outdated cgroup are no evidence. */
	if (strcmp(cgroup ?: "", process->cgroup ?: "") != 0)
		process->has_descendant_in_other_cgroup = false;
	process->namespace_pid = namespace_pid;
	process->cgroup_read_ns = process->scheduler->now_ns;
	set_identity(process, uid, take_ptr(&cgroup));
	mark_ancestors(process);
	return true;
}

/*
 * The running children of a service manager or a container runtime show that it changes their
 * identity, even if they are idle and therefore never sampled.
 */
static void read_children_once(struct process *parent)
{
	struct process_table *table = parent->table;
	if (parent->are_children_read || !parent->cgroup_read_ns ||
	    table->shared_identity.is_enabled ||
	    (parent->fork_ns && table->scheduler->now_ns - parent->fork_ns < CHILD_SCAN_AGE_MIN_NS))
		return;
	parent->are_children_read = true;
	int read_count = 0;
	map_for_each(slot, &table->processes) {
		struct process *child = slot->pointer;
		if (child->parent_pid == parent->pid && read_identity(child) &&
		    ++read_count == CHILD_READS_MAX)
			return;
	}
}

static void update_identity(struct process *process, int ancestors_left)
{
	struct process_table *table = process->table;
	bool has_identity = process->identity_read_ns != 0;
	int64_t age = process->identity_read_ns - MAX(process->fork_ns, process->exec_ns);
	if (has_identity && table->scheduler->now_ns - process->identity_read_ns <
				    MIN(MAX(age, IDENTITY_REFRESH_MIN_NS), IDENTITY_REFRESH_MAX_NS))
		return;
	process->identity_read_ns = table->scheduler->now_ns;
	if (read_identity(process) || has_identity)
		return;

	/* The process has already exited, so use the identity that it inherited from its parent. */
	struct process *parent = get_parent(process);
	if (!parent || !ancestors_left)
		return;
	update_identity(parent, ancestors_left - 1);
	read_children_once(parent);
	process->cgroup_read_ns = 0;
	process->namespace_pid = parent->namespace_pid == parent->pid ? process->pid : 0;
	bool inherits_cgroup = parent->cgroup && !parent->has_descendant_in_other_cgroup;
	set_identity(process, infer_uid(process, parent),
		     inherits_cgroup ? strdup(parent->cgroup) : NULL);
}

void process_update_identity(struct process *process)
{
	update_identity(process, ANCESTORS_MAX);
}

void process_update_identity_for_sample(struct process *process, uint64_t cgroup_id, int64_t time)
{
	struct shared_identity *shared = &process->table->shared_identity;
	if (!shared->is_enabled || !cgroup_id) {
		process_update_identity(process);
		return;
	}
	/*
	 * Equal cgroup ids before and after the read show that the process did not change cgroup.
	 */
	if (shared->cgroup_id != cgroup_id && process->cgroup_id == cgroup_id &&
	    time > process->cgroup_id_time && process->cgroup) {
		free(shared->cgroup);
		shared->cgroup = strdup(process->cgroup);
		shared->cgroup_id = cgroup_id;
		shared->uid = process->uid;
	}
	if (shared->cgroup && shared->cgroup_id == cgroup_id) {
		if (process->cgroup_id != cgroup_id)
			set_identity(process, shared->uid, strdup(shared->cgroup));
		process->cgroup_id = cgroup_id;
		return;
	}

	int64_t last_read_ns = process->cgroup_read_ns;
	process_update_identity(process);
	if (process->cgroup_read_ns != last_read_ns) {
		process->cgroup_id = cgroup_id;
		process->cgroup_id_time = units_get_time_ns(CLOCK_MONOTONIC);
	}
}

bool process_update_membership(struct process *process, int64_t since_ns)
{
	struct cgroup_membership *membership = &process->membership;
	process_update_identity(process);
	const char *cgroup = process->cgroup ?: "";
	uint64_t path_hash = XXH3_64bits(cgroup, strlen(cgroup));
	if (!membership->path_hash || process->last_sample_ns > process->cgroup_read_ns)
		membership->path_hash = path_hash;
	if (path_hash != membership->path_hash && process->last_sample_ns <= since_ns)
		*membership = (struct cgroup_membership){};
	return membership->is_member;
}

void process_report_inherited_identity(struct process *process, bool has_uid, bool has_cgroup)
{
	if (process->cgroup_read_ns || !process->program.image)
		return;
	if (!has_uid && process->uid == 0)
		segment_output_add_diagnostic(
			process->output,
			"processes that exited before their user id was read are "
			"attributed to root like their parent, even after setuid()");
	const struct process *parent = get_parent(process);
	if (!has_cgroup && process->cgroup && process->table->has_cgroup_v1 &&
	    (!parent || parent->uid == 0 || parent->uid == UINT32_MAX))
		segment_output_add_diagnostic(
			process->output,
			"under cgroup v1, processes that exited before their cgroup "
			"was read are attributed to their parent's cgroup");
}

void process_set_thread_name(struct process *process, uint32_t tid, const char *name)
{
	struct thread *thread = map_get_pointer(&process->threads, tid);
	if (thread && strncmp(thread->name, name, sizeof(thread->name) - 1) != 0) {
		snprintf(thread->name, sizeof(thread->name), "%s", name);
		thread->segment_generation = 0;
	}
}

/* Returns the number of bytes read. */
static size_t read_memory(struct process *process, uint64_t address, void *data, size_t size)
{
	struct process_table *table = process->table;
	/* @process may be a fork ancestor of the sampled process. */
	process_set_crash_context(table, process->pid);
	/* The descriptor refers to the address space at open time, even after exec or pid reuse. */
	if (process->memory_fd < 0 && process->memory_last_used_ns != table->scheduler->now_ns &&
	    !process->is_quarantined && !process_has_exited(process)) {
		process->memory_fd =
			access_open_file(table->access, BROKER_MEMORY, process->proc_tid);
		table->open_file_count += process->memory_fd >= 0;
	}
	process->memory_last_used_ns = table->scheduler->now_ns;
	if (process->memory_fd < 0 || (int64_t)address < 0)
		return 0;
	ssize_t bytes_read =
		table->access->read_memory(table->access, process->memory_fd, data, size, address);
	return MAX(bytes_read, 0);
}

bool process_read_memory(struct process *process, uint64_t address, void *data, size_t size)
{
	return read_memory(process, address, data, size) == size;
}

uint64_t process_read_word(struct process *process, uint64_t address)
{
	uint64_t word;
	return process_read_memory(process, address, &word, sizeof(word)) ? word : 0;
}

bool process_read_string(struct process *process, uint64_t address, char *text, size_t size)
{
	size_t bytes_read = read_memory(process, address, text, size - 1);
	text[bytes_read] = 0;
	return bytes_read == size - 1 || strlen(text) < bytes_read;
}

int process_open_file(struct process *process, const char *path)
{
	/*
	 * Fall back to the parent's root only without a nested pid namespace, because the file name
	 * contains a pid.
	 */
	process_update_identity(process);
	struct broker_request request = {
		.kind = BROKER_JIT_FILE,
		.pid = process->proc_tid,
		.parent_pid = process->namespace_pid == process->pid ? process->parent_pid : 0,
	};
	int fd;
	struct target_access *access = process->table->access;
	int ret = access->send_request(access, &request, path, &fd);
	return ret != 0 ? ret : fd;
}

int process_set_bpf_program(struct process *process, const char *name,
			    const struct program_setting *setting)
{
	struct target_access *access = process->table->access;
	struct broker_request request = { .kind = BROKER_SET_RUNTIME_PROGRAM, .setting = *setting };
	process_for_self_and_ancestors(ancestor, process) {
		request.pid = ancestor->proc_tid;
		int ret = access->send_request(access, &request, name, NULL);
		if (ret != -ESRCH)
			return ret;
	}
	return -ESRCH;
}
