#include "daemon/supervisor/broker.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <linux/openat2.h>
#include <pthread.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "daemon/ipc/broker_protocol.h"
#include "daemon/supervisor/hooks.h"
#include "daemon/supervisor/loader.h"
#include "daemon/supervisor/malloc_requests.h"
#include "daemon/supervisor/owned_file.h"
#include "daemon/supervisor/recording_state.h"
#include "libutil/array.h"
#include "libutil/buffer.h"
#include "libutil/cleanup.h"
#include "libutil/file.h"
#include "libutil/mapped_file.h"
#include "libutil/message.h"
#include "libutil/procfs.h"

#define PROC_PATH_SIZE 96

static const char *const file_names[] = {
	[BROKER_STAT] = "stat",
	[BROKER_STATUS] = "status",
	[BROKER_COMM] = "comm",
	[BROKER_CGROUP] = "cgroup",
	[BROKER_MAPS] = "maps",
	[BROKER_MEMORY] = "mem",
	[BROKER_EXECUTABLE] = "exe",
	[BROKER_SCHEDSTAT] = "schedstat",
	[BROKER_CMDLINE] = "cmdline",
	[BROKER_AUXV] = "auxv",
	[BROKER_PAGEMAP] = "pagemap",
	[BROKER_KALLSYMS] = "/proc/kallsyms",
	[BROKER_MODULES] = "/proc/modules",
	[BROKER_UEVENT_COUNT] = "/sys/kernel/uevent_seqnum",
	[BROKER_CPU_TIMES] = "/proc/stat",
};

static int open_kernel_file(enum broker_request_type kind, uint32_t pid)
{
	char path[PROC_PATH_SIZE];
	snprintf(path, sizeof(path), "/proc/%u/%s", pid, file_names[kind]);
	int fd = open(*file_names[kind] == '/' ? file_names[kind] : path,
		      O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	return fd < 0 ? -errno : fd;
}

static int open_mapped_file(const struct broker_request *request, int *fd)
{
	struct procfs_mapping mapping = { .start = request->start,
					  .end = request->end,
					  .device = request->file_id.device,
					  .inode = request->file_id.inode,
					  .path = request->path };
	enum mapped_file_match match;
	*fd = mapped_file_open(request->pid, request->parent_pid, &mapping, &match);
	return *fd < 0 ? *fd : (int)match;
}

static int open_jit_file(struct broker_request *request)
{
	char *name = strrchr(request->path, '/');
	if (!name || (fnmatch("/perf-*.map", name, 0) != 0 && fnmatch("/jit-*.dump", name, 0) != 0))
		return -EINVAL;
	*name++ = 0;
	autoclose int root_fd = procfs_open_root(request->pid);
	if (root_fd == -ENOENT && request->parent_pid)
		root_fd = procfs_open_root(request->parent_pid);
	if (root_fd < 0)
		return root_fd;
	struct open_how how = { .flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
				.resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS };
	autoclose int dir_fd = syscall(SYS_openat2, root_fd, *request->path ? request->path : "/",
				       &how, sizeof(how));
	return dir_fd < 0 ? -errno : file_open_regular(dir_fd, name, RESOLVE_NO_SYMLINKS);
}

static int set_runtime_program(struct loader *loader, struct broker_request *request)
{
	if (!loader)
		return -ENOTSUP;
	autoclose int fd = open_kernel_file(BROKER_STAT, request->pid);
	cleanup(buffer_free) struct buffer text = {};
	struct procfs_stat stat;
	if (fd < 0 || file_read_to_end(fd, &text, PROCFS_SIZE_MAX) < 0 ||
	    !procfs_parse_stat(buffer_get_text(&text), &stat) || !stat.start_stack)
		return -ESRCH;
	/* During an exec, the kernel maps the program before it sets start_code and end_code. */
	if (!stat.start_code)
		return -EAGAIN;
	struct address_space_key key = { stat.start_stack, stat.start_code };
	int ret = loader_set_runtime_program(loader, request->path, &key, &request->setting);
	struct stat stat_file_info;
	if (ret < 0 || !(request->setting.flags & PROGRAM_APPLIES_TO_EXECUTABLE) ||
	    fstat(fd, &stat_file_info) < 0)
		return ret;
	struct address_space_key program_key =
		program_make_executable_key(stat_file_info.st_uid, stat.start_code, stat.end_code);
	return loader_copy_executable_programs(loader, &key, &program_key);
}

static int handle_request(const struct recording *recording, struct broker_request *request,
			  int received_fd, int *fd)
{
	struct loader *loader = recording->perf_events.loader;
	if (request->kind >= BROKER_MALLOC_CANDIDATE && request->kind <= BROKER_MALLOC_DETACH)
		return malloc_requests_execute(recording, request, received_fd, fd);
	if (request->kind == BROKER_SET_RUNTIME_PROGRAM)
		return set_runtime_program(loader, request);
	if (request->kind == BROKER_MAPPED_FILE)
		return open_mapped_file(request, fd);
	if (request->kind == BROKER_COMPARE_EXECUTABLE)
		return owned_file_compare_executable(request->pid, request->path);
	if (request->kind == BROKER_JIT_FILE)
		*fd = open_jit_file(request);
	else if (request->kind == BROKER_OWNED_FILE)
		*fd = owned_file_open(request->pid, request->path);
	else if (request->kind == BROKER_SWEEP)
		*fd = hooks_open_sweep(loader_get_hooks(loader));
	else if (request->kind < ARRAY_SIZE(file_names))
		*fd = open_kernel_file(request->kind, request->pid);
	return MIN(*fd, 0);
}

struct broker {
	int socket;
	const struct recording *recording;
};

static void *serve_requests(void *argument)
{
	autofree struct broker *broker = argument;
	autoclose int socket = broker->socket;
	struct broker_request request;
	ssize_t size;
	autoclose int received_fd = -1;
	while ((size = message_receive(socket, &request, sizeof(request) - 1, &received_fd)) >=
	       (ssize_t)offsetof(struct broker_request, path)) {
		((char *)&request)[size] = 0;
		autoclose int fd = -EINVAL;
		int32_t result = handle_request(broker->recording, &request, received_fd, &fd);
		close_fd(&received_fd);
		message_send(socket, &result, sizeof(result), fd);
	}
	return NULL;
}

int broker_start(int socket, const struct recording *recording, clockid_t *cpu_clock)
{
	struct broker *broker = malloc(sizeof(*broker));
	pthread_t thread;
	if (broker)
		*broker = (struct broker){ socket, recording };
	int error_code = broker ? pthread_create(&thread, NULL, serve_requests, broker) : ENOMEM;
	if (error_code) {
		free(broker);
		close(socket);
		return -error_code;
	}
	pthread_getcpuclockid(thread, cpu_clock);
	return -pthread_detach(thread);
}
