/* The state of the process table (process_table.h), which its processes also refer to. */
#ifndef PROCESS_TABLE_STATE_H
#define PROCESS_TABLE_STATE_H
#include "daemon/target/access.h"
#include "daemon/target/image.h"
#include "daemon/target/scheduler.h"
#include "daemon/target/segment_output.h"
#include "libutil/map.h"

#define CGROUPS_MAX 8192 /* in process_table.cgroup_paths */
#define ROOT_CGROUP_ID 1

struct process;
struct runtime_settings;

/* The uid and cgroup that processes share; see process_update_identity_for_sample(). */
struct shared_identity {
	bool is_enabled; /* only the processes of one user are recorded */
	uint32_t uid;
	uint64_t cgroup_id;
	char *cgroup; /* NULL until it has been read */
};

/* State of the followed set; see followed.h. */
struct followed_set {
	bool is_enabled, is_command;
	uint32_t target_pid;
	/* all lower entries of shared_status.followed are in use */
	uint32_t first_free_index;
	/*
	 * The event whose per-CPU timers measure all CPU time. @clock_period is 0 if there is no
	 * such event.
	 */
	uint32_t clock_index;
	int64_t clock_period;
	struct map detached_pids;
	/* pid -> time when it was found not to be a descendant */
	struct map unrelated_pids;
};

struct process_table {
	/* The caller sets these, and zeroes the rest. */
	struct scheduler *scheduler;
	struct segment_output *output;
	struct image_table *images;
	struct target_access *access;
	struct shared_status *status;
	struct runtime_settings *runtime_settings;
	bool should_record_cmdline;
	/* The cgroup that a recorded command starts in, or NULL. The table frees it. */
	char *launch_cgroup;
	/*
	 * Return true if a fork, exec or exit record for the pid of @process is still unread, or
	 * may have been lost. May be NULL.
	 */
	bool (*has_unread_change)(void *context, const struct process *process);
	void *context;
	/*
	 * Clears *@process->memory when the address space ends, which any rescan may find. The
	 * pointer stays valid until the table frees it with the process.
	 */
	void (*reset_memory_state)(struct process *process);
	void *memory_context;

	struct map processes;			    /* pid -> struct process */
	unsigned int open_file_count;		    /* /proc/PID/mem descriptors */
	size_t mapping_count;			    /* total over all processes */
	ARRAY(struct exited_thread) exited_threads; /* awaiting removal, oldest first */
	struct map pending_exit_pids; /* pids with an unread exit record in this poll cycle */
	bool is_before_exec;	      /* the forked command has not called exec yet */
	int64_t last_loss_ns;	      /* time of the last record loss, or 0 */
	struct map cgroup_paths;      /* cgroup id -> path */
	struct map containers;	      /* private to containers.c */
	struct map aliases;	      /* private to invocation.c */
	bool has_cgroup_v1;	      /* the machine has a v1 hierarchy */
	struct shared_identity shared_identity;
	struct followed_set followed;
};

#endif
