#include "daemon/supervisor/malloc_requests.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>

#include "daemon/supervisor/malloc_probes.h"
#include "daemon/supervisor/recording_state.h"
#include "libutil/cgroup_tree.h"
#include "libutil/file.h"
#include "libutil/procfs.h"

#define ANCESTORS_MAX 1024

static const char *const jemalloc_paths[] = {
	"/usr/lib/x86_64-linux-gnu/libjemalloc.so.2",
	"/usr/lib64/libjemalloc.so.2",
	"/usr/lib/libjemalloc.so.2",
	"/usr/local/lib/libjemalloc.so.2",
};

static int open_command(const struct options *options)
{
	if (!options->command.count)
		return -ENOENT;
	const char *name = options->command.items[0], *search_path = getenv("PATH") ?: "";
	char path[PATH_MAX];
	if (strchr(name, '/'))
		return file_open_regular(AT_FDCWD, name, 0);
	if (!file_find_next_in_path(&search_path, name, X_OK, path))
		return -ENOENT;
	return file_open_regular(AT_FDCWD, path, 0);
}

static int open_candidate(const struct recording *recording, uint64_t index)
{
	if (index < ARRAY_SIZE(jemalloc_paths))
		return file_open_regular(AT_FDCWD, jemalloc_paths[index], 0);
	return index == ARRAY_SIZE(jemalloc_paths) ? open_command(recording->options) : -ERANGE;
}

static int open_cgroup_pids(const struct recording *recording)
{
	if (recording->perf_events.scope != SCOPE_CGROUP)
		return -ENOTSUP;
	cleanup(array_free) struct pid_list pids = {};
	cgroup_tree_list_members(recording->target_fd, &pids);
	return file_create_memfd("pids", pids.entries.items,
				 pids.entries.count * sizeof(*pids.entries.items));
}

static bool is_cgroup_member(const struct recording *recording, uint32_t pid)
{
	cleanup(array_free) struct pid_list pids = {};
	cgroup_tree_list_members(recording->target_fd, &pids);
	array_for_each(member, &pids.entries)
		if ((uint32_t)*member == pid)
			return true;
	return false;
}

/* Return whether @pid, with @stat, is the command or the process of --pid. */
static bool is_target(const struct recording *recording, uint32_t pid,
		      const struct procfs_stat *stat)
{
	if (pid != (uint32_t)recording->perf_events.target)
		return false;
	/* After the target has exited, its pid may be reused. */
	if (recording->perf_events.scope == SCOPE_COMMAND)
		return stat->parent_pid == (uint32_t)getpid();
	return syscall(SYS_pidfd_send_signal, recording->target_fd, 0, NULL, 0) == 0 ||
	       errno != ESRCH;
}

/* The daemon's own processes can be in the target cgroup, or descend from the target. */
static bool is_daemon_process(uint32_t pid, const struct procfs_stat *stat)
{
	uint32_t own_pid = getpid();
	return pid == own_pid || stat->parent_pid == own_pid;
}

/*
 * Return whether @pid, with @stat, is the target or an attached process, or descends from one
 * through processes that started after the daemon.
 */
static bool is_in_target_tree(const struct recording *recording, uint32_t pid,
			      struct procfs_stat stat)
{
	struct procfs_stat own_stat;
	if (!procfs_read_stat(getpid(), &own_stat))
		return false;
	for (int depth = 0; depth < ANCESTORS_MAX; depth++) {
		if (is_target(recording, pid, &stat) ||
		    malloc_probes_is_attached(recording->malloc_probes, pid, stat.start_ticks))
			return true;
		if (is_daemon_process(pid, &stat) || stat.start_ticks < own_stat.start_ticks)
			return false;
		pid = stat.parent_pid;
		if (!procfs_read_stat(pid, &stat))
			return false;
	}
	return false;
}

/* The recorder is not trusted to name only processes in the scope of @recording. */
static int attach_process(const struct recording *recording, const struct broker_request *request)
{
	struct procfs_stat stat;
	if (!procfs_read_stat(request->pid, &stat) ||
	    procfs_get_start_time(&stat) > (int64_t)request->start)
		return -ESRCH;
	if (recording->perf_events.scope == SCOPE_CGROUP) {
		if (is_daemon_process(request->pid, &stat) ||
		    !is_cgroup_member(recording, request->pid))
			return -ESRCH;
	} else if (!is_in_target_tree(recording, request->pid, stat)) {
		return stat.is_exiting ? -ESRCH : -ECHILD;
	}
	return malloc_probes_attach_process(recording->malloc_probes, request->pid,
					    stat.start_ticks);
}

static int add_file(const struct recording *recording, const struct broker_request *request, int fd)
{
	struct malloc_site sites[BROKER_MALLOC_SITES_MAX];
	if (request->start > ARRAY_SIZE(sites))
		return -E2BIG;
	memcpy(sites, request->path, request->start * sizeof(*sites));
	return malloc_probes_add_file(recording->malloc_probes, fd, sites, request->start);
}

int malloc_requests_execute(const struct recording *recording, const struct broker_request *request,
			    int received_fd, int *response_fd)
{
	if (!recording->malloc_probes)
		return -ENOTSUP;
	switch (request->kind) {
	case BROKER_MALLOC_CANDIDATE:
		*response_fd = open_candidate(recording, request->start);
		return MIN(*response_fd, 0);
	case BROKER_MALLOC_CGROUP_PIDS:
		*response_fd = open_cgroup_pids(recording);
		return MIN(*response_fd, 0);
	case BROKER_MALLOC_ADD_FILE:
		return add_file(recording, request, received_fd);
	case BROKER_MALLOC_ATTACH:
		return attach_process(recording, request);
	case BROKER_MALLOC_DETACH:
		malloc_probes_detach_process(recording->malloc_probes, request->pid);
		return 0;
	default:
		return -EINVAL;
	}
}
