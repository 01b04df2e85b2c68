/*
 * A process since its start or last exec: its executable mappings and threads at the time of the
 * current record. The running process can be up to one poll cycle ahead of this state, and may have
 * exited.
 */
#ifndef PROCESS_H
#define PROCESS_H
#include "daemon/target/image.h"
#include "daemon/target/invocation_state.h"
#include "daemon/target/segment_output.h"

#define THREAD_NAME_SIZE 64

/* Pseudo-pids for samples whose task has no usable pid. */
#define PID_IDLE 0
#define PID_RELEASED UINT32_MAX
#define PID_OTHER_NAMESPACE (UINT32_MAX - 1)

struct attachment_list;
struct memory_state;
struct process_table;
struct procfs_stat;
struct program_setting;

/* A range of executable memory. */
struct mapping {
	uint64_t start, end;
	uint64_t offset; /* file offset of @start */
	/* NULL for anonymous memory. Use mapping_get_image() to access anything but the path. */
	struct image *image;
	int64_t time; /* when it was mapped, or first read from /proc */
	/* Equals @time, or the process's start time if the mapping was read from /proc. */
	int64_t earliest_time;
	bool is_resolved;
	bool runtimes_checked; /* the runtimes have been matched against it */
	/* The first frame of an anonymous mapping, valid for @segment_generation. */
	uint32_t segment_generation;
	uint64_t first_frame;
};

struct thread {
	uint32_t tid;
	char name[THREAD_NAME_SIZE];
	int64_t exit_ns; /* 0 while the thread is running */
	/* @task_id and @last_stack are valid only for @segment_generation. */
	uint32_t segment_generation, task_id;
	uint32_t uid; /* @uid and @cgroup_id come from the last sample */
	uint64_t cgroup_id;
	/*
	 * The last sample's stack, outermost first. Each entry's parent field holds the frame's own
	 * node.
	 */
	ARRAY(struct stack_node) last_stack;
};

/* Per-process state of the followed set; see followed.h. */
struct followed_process {
	uint32_t entry_number;	 /* index in shared_status.followed plus 1, or 0 */
	int64_t latest_start;	 /* see struct followed_entry */
	int64_t verified_time;	 /* when the pid was last checked for reuse */
	int64_t reuse_time;	 /* when another process reused the pid, or 0 */
	int64_t detach_time;	 /* when the kernel removed its perf events, or 0 */
	int64_t accounted_ns;	 /* CPU time that is already sampled or stored */
	uint64_t children_ticks; /* cutime + cstime when the detach was detected */
};

/*
 * In the recording of a cgroup, the table has all processes, and no record reports a move between
 * cgroups. A process is a member from the start, by inheritance, or once it has a sample.
 */
struct cgroup_membership {
	bool is_member;
	uint64_t path_hash; /* of the cgroup in which it was last known to be a member, or 0 */
};

/* The creation of a process. Unknown fields are 0. */
struct process_origin {
	int64_t start_ns; /* from the fork record, or from /proc and up to one clock tick early */
	uint64_t start_ticks; /* on CLOCK_BOOTTIME, as in /proc */
	int64_t start_ms;     /* in Unix time; set at the first sample */
	uint32_t parent_pid;  /* unlike process.parent_pid, unchanged by reparenting */
	char parent_comm[COMM_SIZE];
};

struct process {
	struct process_table *table;
	/* The same as in @table, which runtime readers do not see. */
	struct scheduler *scheduler;
	struct segment_output *output;
	uint32_t pid, parent_pid;
	int64_t fork_ns; /* unchanged by exec; 0 if before the recording */
	/* The start time from /proc, up to one clock tick too early; 0 if it was not read. */
	int64_t proc_start_ns;
	int64_t exec_ns; /* time of the last exec record, or 0 */
	/* The exit time of the main thread, or 0. Other threads may still be running. */
	int64_t exit_ns;
	char comm[COMM_SIZE];
	/* Sorted by address. Elements can move between samples, but never during one. */
	ARRAY(struct mapping) mappings;
	bool has_unchecked_mappings;	  /* some mapping has runtimes_checked unset */
	struct attachment_list *runtimes; /* private to runtime.c */
	/* Frees @runtimes at an exec or exit. It is set whenever @runtimes is. */
	void (*detach_runtimes)(struct process *process);
	struct memory_state *memory; /* private to the memory tracker; may be NULL */
	int64_t last_sample_ns;	     /* of its last CPU or memory sample, or 0 */
	struct cgroup_membership membership;
	struct followed_process followed;
	struct process_origin origin;
	struct invocation invocation;
	bool is_kernel_thread;
	/* Private to containers.c: the name of a container that has no cgroup with an id. */
	bool is_container_known;
	char *container;

	/* Valid after process_update_identity(). */
	uint32_t uid;		/* effective; UINT32_MAX if unknown */
	uint32_t namespace_pid; /* pid in the process's own pid namespace */
	char *cgroup;
	int64_t cgroup_read_ns; /* when @cgroup was read from /proc; 0 if inherited */

	/* The remaining fields are private to process.c and process_table.c. */
	/* The executable's first mapping. Its image is NULL in a kernel thread. */
	struct mapping program;
	/* The time of an exec whose executable is not mapped yet, or 0. */
	int64_t pending_exec_ns;
	char pending_comm[COMM_SIZE];
	struct map threads;
	uint32_t proc_tid;	      /* the tid used to access the process in /proc */
	bool needs_maps_scan;	      /* the mappings must still be read from /proc */
	size_t scanned_mapping_count; /* mapping count after the last scan */
	bool is_multithreaded;	      /* has or may have had a second thread */
	bool is_quarantined;	      /* a recorder crashed or hung on it, so it is not read */
	int64_t identity_read_ns, maps_scan_ns;
	/* The time of the last exec that changed the credentials, or 0. */
	int64_t credentials_change_ns;
	bool has_non_root_descendant; /* /proc showed a descendant whose uid is not 0 */
	bool has_descendant_in_other_cgroup;
	bool are_children_read; /* the identities of its running children were read */
	uint64_t cgroup_id;	/* of the sample before the last read of @cgroup */
	int64_t cgroup_id_time; /* time just after that read */
	int memory_fd;
	int64_t memory_last_used_ns;
	/*
	 * The id is equal in a process and its forks until they exec. @fork_depth is the number of
	 * forks since the last exec.
	 */
	uint64_t address_space_id;
	uint32_t fork_depth, fork_parent_pid;
	size_t last_mapping_index;
};

/* Return true if @mapping maps any of the @size bytes at the file offset @offset. */
static inline bool mapping_overlaps_file_range(const struct mapping *mapping, uint64_t offset,
					       uint64_t size)
{
	return offset < mapping->offset + (mapping->end - mapping->start) &&
	       mapping->offset < offset + size;
}

/* Return false for a kernel thread or a pseudo-pid. */
static inline bool process_has_address_space(const struct process *process)
{
	return !process->is_kernel_thread && process->pid < PID_OTHER_NAMESPACE;
}

/* Return the mapping that contains @address, or NULL. */
struct mapping *process_find_mapping(struct process *process, uint64_t address);

/*
 * Return the process that forked @process; NULL if it was removed from the table, or if either has
 * called exec since. Both have the same runtime BPF programs. Memory that existed at the fork has
 * the same address in both, but addresses of later allocations are unrelated.
 */
struct process *process_get_fork_parent(const struct process *process);

/* Iterate over the process @first and its fork ancestors, the nearest first. */
#define process_for_self_and_ancestors(ancestor, first)                                            \
	for (struct process *ancestor = (first); ancestor;                                         \
	     ancestor = process_get_fork_parent(ancestor))

/*
 * Return true if the exit record of @process has been read or is in a ring buffer, so that reading
 * /proc would fail.
 */
bool process_has_exited(const struct process *process);

/*
 * Handle the exit record at @time of the main thread of @process. Returns true if it is not an
 * exit: the kernel also writes one, before the first mmap record, at an exec that changes
 * credentials.
 */
bool process_detect_credentials_change(struct process *process, int64_t time);

/* Return an upper bound on the start time of @process. */
int64_t process_get_latest_start(const struct process *process);

/* Return true if @stat describes a process that started after @process. */
bool process_is_pid_reused(const struct process *process, const struct procfs_stat *stat);

/*
 * Prepare to read the files or memory of @pid, which need not be the sampled process: a stall or a
 * crash is then attributed to @pid. Returns the previous pid, for the caller to restore.
 */
uint32_t process_set_crash_context(struct process_table *table, uint32_t pid);

/* Note that @process was running in the recording's target at @time. */
static inline void process_mark_sampled(struct process *process, int64_t time)
{
	process->last_sample_ns = time;
	process->membership.is_member = true;
}

/*
 * End the membership of @process if it has moved to another cgroup and has had no sample since
 * @since_ns. Returns whether it is a member.
 */
bool process_update_membership(struct process *process, int64_t since_ns);

/* Make the next sample of each thread of @process intern its task again. */
void process_invalidate_tasks(struct process *process);

/* Read the uid, namespace_pid and cgroup fields from /proc, unless they were read recently. */
void process_update_identity(struct process *process);

/*
 * Like process_update_identity(), but only for the uid and cgroup, for a sample at @time in
 * @cgroup_id. Without privilege, broker requests are slow, because the broker competes with the
 * profiled threads for a CPU. All processes in a cgroup then have the same identity, so it is read
 * only once.
 */
void process_update_identity_for_sample(struct process *process, uint64_t cgroup_id, int64_t time);

/*
 * Add a diagnostic if @process has a privileged parent's identity, which it may have changed before
 * it exited. @has_uid and @has_cgroup are true if its sample supplies that value instead.
 */
void process_report_inherited_identity(struct process *process, bool has_uid, bool has_cgroup);

/* Set the name of thread @tid. @name may be longer than the kernel's comm limit. */
void process_set_thread_name(struct process *process, uint32_t tid, const char *name);

/*
 * Read @size bytes at @address from the current memory of @process, which takes about a
 * microsecond. Returns false unless all bytes were read. Callers may read only names and code
 * metadata, never application data.
 */
bool process_read_memory(struct process *process, uint64_t address, void *data, size_t size);

/* Return the 64-bit word at @address, or 0 if it cannot be read. */
uint64_t process_read_word(struct process *process, uint64_t address);

/*
 * Read the NUL-terminated string at @address into @text, truncated to @size bytes including the
 * NUL. Returns false if it is unreadable.
 */
bool process_read_string(struct process *process, uint64_t address, char *text, size_t size);

/*
 * Open a perf map or jitdump file for reading. @path is absolute within the root directory of
 * @process, and its last component must not be a symlink. Returns a descriptor that the caller
 * closes, or -errno. The caller must check the file's owner.
 */
int process_open_file(struct process *process, const char *path);

/*
 * Run the runtime BPF program @name.bpf.c with @setting at each later sample of @process and of
 * its forks, in addition to programs with other cookies. If @process has exited, the nearest
 * running fork ancestor gets the program. Returns -ENOTSUP without BPF, and -EAGAIN while the
 * process is still in exec.
 */
int process_set_bpf_program(struct process *process, const char *name,
			    const struct program_setting *setting);

#endif
