#include "daemon/supervisor/uprobe_events.h"

#include <bpf/libbpf.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "daemon/supervisor/events.h"
#include "libutil/array.h"
#include "libutil/buffer.h"
#include "libutil/error.h"
#include "libutil/file.h"
#include "libutil/message.h"

#define TRACEFS_PATH "/sys/kernel/tracing"
#define GROUP "sysprofd"
#define EVENT_NAME_SIZE 48
#define PATH_SIZE 96
/* A process that is killed closes its descriptors in no defined order. */
#define CLEANUP_INTERVAL_US 100000
#define CLEANUP_ATTEMPTS_MAX 600

/* Return a descriptor of the root of tracefs, or -errno. No mount becomes visible. */
static int open_tracefs(void)
{
	if (access(TRACEFS_PATH "/uprobe_events", W_OK) == 0) {
		int fd = open(TRACEFS_PATH, O_PATH | O_DIRECTORY | O_CLOEXEC);
		return fd < 0 ? -errno : fd;
	}
	autoclose int context_fd = fsopen("tracefs", FSOPEN_CLOEXEC);
	if (context_fd < 0 || fsconfig(context_fd, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
		return -errno;
	int fd = fsmount(context_fd, FSMOUNT_CLOEXEC, 0);
	return fd < 0 ? -errno : fd;
}

/* Returns a descriptor or -errno. Closing it releases the lock, which all daemons share. */
static int open_locked_definitions(int tracefs_fd)
{
	/* O_TRUNC would delete the probes of every other tool. */
	autoclose int fd = openat(tracefs_fd, "uprobe_events", O_WRONLY | O_APPEND | O_CLOEXEC);
	if (fd < 0 || TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) < 0)
		return -errno;
	return take_fd(&fd);
}

/*
 * Delete the definitions that no daemon uses. The kernel refuses to delete the others. Returns
 * whether one of those has a name that begins with @prefix.
 */
static bool delete_unused_events(int tracefs_fd, const char *prefix)
{
	autoclose int definitions_fd = open_locked_definitions(tracefs_fd);
	struct dirent **entries;
	int entry_count = scandirat(tracefs_fd, "events/" GROUP, &entries, NULL, NULL);
	if (entry_count < 0)
		return false;
	bool is_in_use = false;
	for (int i = 0; i < entry_count; i++) {
		autofree struct dirent *entry = entries[i];
		if (*entry->d_name != '.' && entry->d_type == DT_DIR &&
		    dprintf(definitions_fd, "-:" GROUP "/%s\n", entry->d_name) < 0)
			is_in_use |= strncmp(entry->d_name, prefix, strlen(prefix)) == 0;
	}
	free(entries);
	return is_in_use;
}

[[noreturn]] static void run_cleanup_process(int tracefs_fd, int socket, const char *prefix)
{
	sigset_t signals;
	sigfillset(&signals);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	setsid();
	prctl(PR_SET_NAME, "sysprofd-uprobe");
	/* Neither the caller's pipes and directory nor the daemon's locks may be kept in use. */
	if (chdir("/") < 0 || dup2(tracefs_fd, STDIN_FILENO) < 0 || dup2(socket, STDOUT_FILENO) < 0)
		_exit(EXIT_FAILURE);
	close_range(STDERR_FILENO, ~0U, 0);

	char byte;
	message_receive(STDOUT_FILENO, &byte, 1, NULL);
	for (int i = 0; i < CLEANUP_ATTEMPTS_MAX && delete_unused_events(STDIN_FILENO, prefix); i++)
		usleep(CLEANUP_INTERVAL_US);
	_exit(EXIT_SUCCESS);
}

int uprobe_events_open(struct uprobe_events *events, struct error *err)
{
	autoclose int tracefs_fd = open_tracefs();
	if (tracefs_fd == -EPERM || tracefs_fd == -EACCES)
		return error_set(err, EPERM, "uprobes need root, with CAP_SYS_ADMIN");
	if (tracefs_fd < 0)
		return error_sys(err, -tracefs_fd, "cannot mount tracefs");
	if (faccessat(tracefs_fd, "uprobe_events", F_OK, 0) < 0)
		return error_set(err, ENOTSUP, "the kernel lacks CONFIG_UPROBE_EVENTS");

	char prefix[sizeof(events->name_prefix)];
	snprintf(prefix, sizeof(prefix), "pid%d_%08" PRIx32 "_", getpid(), arc4random());
	int sockets[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) < 0)
		return error_sys(err, errno, "cannot create the socket of the uprobes' cleanup");
	autoclose int parent_socket = sockets[0], child_socket = sockets[1];
	pid_t pid = fork();
	if (pid < 0)
		return error_sys(err, errno, "cannot fork the uprobes' cleanup process");
	if (pid == 0)
		run_cleanup_process(tracefs_fd, child_socket, prefix);
	*events = (struct uprobe_events){ .tracefs_fd = take_fd(&tracefs_fd),
					  .cleanup_socket = take_fd(&parent_socket),
					  .cleanup_pid = pid };
	memcpy(events->name_prefix, prefix, sizeof(prefix));
	return 0;
}

void uprobe_events_close(struct uprobe_events *events)
{
	if (!events->cleanup_pid)
		return;
	shutdown(events->cleanup_socket, SHUT_WR);
	TEMP_FAILURE_RETRY(waitpid(events->cleanup_pid, NULL, 0));
	close_fd(&events->cleanup_socket);
	close_fd(&events->tracefs_fd);
	events->cleanup_pid = 0;
}

/* The BPF program runs although the perf event is disabled. */
static int open_perf_event(uint32_t id, pid_t tid, bool is_inherited)
{
	struct perf_event_attr attr = { .type = PERF_TYPE_TRACEPOINT,
					.size = sizeof(attr),
					.config = id,
					.disabled = true,
					.inherit = is_inherited };
	/*
	 * At a context switch, the kernel swaps the inherited events of related tasks. A uprobe
	 * applies to the task for which its event was created, so the exit of one task would then
	 * remove the probes of the other. Since Linux 6.12, this sample type prevents the swap.
	 * Earlier kernels refuse it for an inherited event.
	 */
	attr.sample_type = PERF_SAMPLE_READ | PERF_SAMPLE_TID;
	int fd = event_open_fd(&attr, tid, -1, 0);
	if (fd != -EINVAL)
		return fd;
	attr.sample_type = 0;
	return event_open_fd(&attr, tid, -1, 0);
}

/* Returns the tracepoint id of the event @name, or -errno. */
static int read_event_id(int tracefs_fd, const char *name)
{
	char path[PATH_SIZE];
	snprintf(path, sizeof(path), "events/" GROUP "/%s/id", name);
	cleanup(buffer_free) struct buffer text = {};
	int ret = file_read_path(tracefs_fd, path, &text, PATH_SIZE);
	return ret < 0 ? ret : (int)strtol(buffer_get_text(&text), NULL, 10);
}

int uprobe_events_create_event(const struct uprobe_events *events, int file_fd,
			       const uint32_t *offsets, size_t offset_count,
			       const struct bpf_program *program, uint64_t cookie,
			       struct uprobe_event *event)
{
	char name[EVENT_NAME_SIZE];
	snprintf(name, sizeof(name), "%s%" PRIu64, events->name_prefix, cookie);
	/* Until the event is open, another daemon's cleanup would take it for unused. */
	autoclose int definitions_fd = open_locked_definitions(events->tracefs_fd);
	if (definitions_fd < 0)
		return definitions_fd;
	for (size_t i = 0; i < offset_count; i++)
		if (dprintf(definitions_fd, "p:" GROUP "/%s /proc/self/fd/%d:%#" PRIx32 "\n", name,
			    file_fd, offsets[i]) < 0)
			return -errno;
	int id = read_event_id(events->tracefs_fd, name);
	if (id < 0)
		return id;

	/*
	 * The program of one perf event serves all perf events of the tracepoint. It must be on one
	 * that is not inherited: in some kernels, the exit of a child would detach it.
	 */
	autoclose int fd = open_perf_event(id, events->cleanup_pid, false);
	if (fd < 0)
		return fd;
	LIBBPF_OPTS(bpf_perf_event_opts, options, .bpf_cookie = cookie);
	struct bpf_link *link = bpf_program__attach_perf_event_opts(program, fd, &options);
	if (!link)
		return -errno;
	take_fd(&fd);
	*event = (struct uprobe_event){ id, link };
	return 0;
}

void uprobe_event_destroy(struct uprobe_event *event)
{
	bpf_link__destroy(take_ptr(&event->link));
}

int uprobe_event_open_for_thread(const struct uprobe_event *event, pid_t tid)
{
	return open_perf_event(event->id, tid, true);
}
