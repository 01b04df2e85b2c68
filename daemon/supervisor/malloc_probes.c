#include "daemon/supervisor/malloc_probes.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/stat.h>

#include "daemon/ipc/broker_protocol.h"
#include "daemon/supervisor/bpf_objects.h"
#include "daemon/supervisor/malloc_program.h"
#include "daemon/supervisor/uprobe_events.h"
#include "libutil/error.h"
#include "libutil/map.h"
#include "libutil/procfs.h"

#define STALE_BLOCKS_INTERVAL 5 /* in calls of malloc_probes_run_maintenance() */

/* A perf event that probes one process. */
struct attachment {
	uint32_t pid;
	int fd;
};

struct probed_file {
	int fd; /* has a read lease if @has_lease is set */
	bool has_lease;
	struct stat stat;
	ARRAY(struct uprobe_event) events;
	ARRAY(struct attachment) attachments;
};

struct malloc_probes {
	pthread_mutex_t lock;
	struct bpf_object *object;
	struct uprobe_events uprobe_events;
	uint32_t event_count; /* including those that were destroyed */
	unsigned int maintenance_count;
	bool is_stopped;
	ARRAY(struct probed_file) files;
	struct map attached_pids; /* pid -> start_ticks + 1 */
};

static void close_attachments(struct probed_file *file)
{
	array_for_each(attachment, &file->attachments)
		close(attachment->fd);
	array_free(&file->attachments);
}

static void close_file(struct probed_file *file)
{
	close_attachments(file);
	array_for_each(event, &file->events)
		uprobe_event_destroy(event);
	array_free(&file->events);
	close_fd(&file->fd);
}

void malloc_probes_destroy(struct malloc_probes *probes)
{
	if (!probes)
		return;
	array_for_each(file, &probes->files)
		close_file(file);
	array_free(&probes->files);
	map_free(&probes->attached_pids);
	uprobe_events_close(&probes->uprobe_events);
	bpf_object__close(probes->object);
	free(probes);
}

DEFINE_CLEANUP(struct malloc_probes *, malloc_probes_destroy)

int malloc_probes_create(const struct hooks *hooks, uint64_t period_bytes,
			 struct malloc_probes **result, struct error *err)
{
	cleanup(malloc_probes_destroy_p) struct malloc_probes *probes = calloc(1, sizeof(*probes));
	if (!probes)
		return error_no_memory(err);
	pthread_mutex_init(&probes->lock, NULL);
	int ret = uprobe_events_open(&probes->uprobe_events, err);
	if (ret < 0)
		return ret;
	ret = malloc_program_load(hooks, &probes->object);
	if (ret == 0)
		ret = malloc_program_set_period(probes->object, period_bytes);
	if (ret < 0)
		return error_sys(err, -ret, "the kernel rejected the BPF program of the probes");
	*result = take_ptr(&probes);
	return 0;
}

/*
 * Open the events of @file for @pid. One thread would suffice for the process itself, but a child
 * inherits only from the thread that forks it. Returns 0 or -errno.
 */
static int attach_file(struct probed_file *file, uint32_t pid)
{
	cleanup(array_free) struct pid_list tids = {};
	int ret = procfs_list_tasks(pid, &tids);
	if (ret < 0)
		return ret == -ENOENT || ret == -ESRCH ? 0 : ret;
	array_for_each(event, &file->events) {
		array_for_each(tid, &tids.entries) {
			autoclose int fd = uprobe_event_open_for_thread(event, *tid);
			if (fd == -ESRCH)
				continue;
			if (fd < 0)
				return fd;
			if (!array_push(&file->attachments, (struct attachment){ pid, fd }))
				return -ENOMEM;
			take_fd(&fd);
		}
	}
	return 0;
}

/* Close the events of @pid among the first @attachment_count attachments of @file. */
static void detach_file(struct probed_file *file, uint32_t pid, size_t attachment_count)
{
	size_t remaining_count = 0;
	for (size_t i = 0; i < file->attachments.count; i++) {
		struct attachment attachment = file->attachments.items[i];
		if (i < attachment_count && attachment.pid == pid)
			close(attachment.fd);
		else
			file->attachments.items[remaining_count++] = attachment;
	}
	file->attachments.count = remaining_count;
}

/*
 * Create an event for those of the @site_count @sites whose keys are unique and that are not marked
 * in @is_assigned, and mark them. Returns their number, or -errno.
 */
static int create_event(struct malloc_probes *probes, struct probed_file *file,
			const struct malloc_site *sites, size_t site_count, bool *is_assigned)
{
	bool is_key_used[MALLOC_PAGE_SIZE] = {};
	cleanup(array_free) ARRAY(uint32_t) offsets = {};
	uint32_t event_index = probes->event_count++;
	for (size_t i = 0; i < site_count; i++) {
		uint32_t key = malloc_make_site_key(0, sites[i].file_offset);
		if (is_assigned[i] || is_key_used[key])
			continue;
		is_assigned[i] = is_key_used[key] = true;
		int ret = malloc_program_add_site(probes->object, event_index, &sites[i]);
		if (ret < 0)
			return ret;
		if (!array_push(&offsets, sites[i].file_offset))
			return -ENOMEM;
	}
	struct uprobe_event *event = array_add(&file->events);
	if (!event)
		return -ENOMEM;
	int ret = uprobe_events_create_event(
		&probes->uprobe_events, file->fd, offsets.items, offsets.count,
		bpf_object__find_program_by_name(probes->object, "handle_probe"), event_index,
		event);
	return ret < 0 ? ret : (int)offsets.count;
}

/*
 * The offsets are valid only for the present contents of a file. In other code, a breakpoint could
 * split an instruction. A lease delays any writer until the probes are removed.
 */
static int open_file(struct probed_file *file, int fd)
{
	char path[32];
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	file->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	if (file->fd < 0)
		return -errno;
	/* The lease is polled. By default, the signal that announces a writer would be fatal. */
	file->has_lease =
		fcntl(file->fd, F_SETSIG, SIGURG) == 0 && fcntl(file->fd, F_SETLEASE, F_RDLCK) == 0;
	return 0;
}

static bool is_file_changing(const struct probed_file *file)
{
	if (file->has_lease)
		return fcntl(file->fd, F_GETLEASE) != F_RDLCK;
	struct stat stat;
	return fstat(file->fd, &stat) < 0 || stat.st_size != file->stat.st_size ||
	       memcmp(&stat.st_mtim, &file->stat.st_mtim, sizeof(stat.st_mtim)) != 0;
}

static int add_file(struct malloc_probes *probes, int fd, const struct malloc_site *sites,
		    size_t site_count)
{
	cleanup(close_file) struct probed_file file = { .fd = -1 };
	if (fstat(fd, &file.stat) < 0)
		return -errno;
	if (!S_ISREG(file.stat.st_mode))
		return -EINVAL;
	array_for_each(other, &probes->files)
		if (other->stat.st_dev == file.stat.st_dev &&
		    other->stat.st_ino == file.stat.st_ino)
			return 0;
	if (probes->files.count == BROKER_MALLOC_FILES_MAX)
		return -ENOSPC;
	autofree bool *is_assigned = calloc(site_count + 1, sizeof(*is_assigned));
	int ret = is_assigned ? open_file(&file, fd) : -ENOMEM;
	for (size_t assigned_count = 0; ret >= 0 && assigned_count < site_count;
	     assigned_count += ret)
		ret = create_event(probes, &file, sites, site_count, is_assigned);
	map_for_each(slot, &probes->attached_pids) {
		/* The pid of an attached process that has exited may have been reused. */
		struct procfs_stat stat;
		if (ret >= 0 && procfs_read_stat(slot->key, &stat) &&
		    slot->value == stat.start_ticks + 1)
			ret = attach_file(&file, slot->key);
	}
	if (ret < 0)
		return ret;
	if (!array_push(&probes->files, file))
		return -ENOMEM;
	file = (struct probed_file){ .fd = -1 };
	return 1;
}

int malloc_probes_add_file(struct malloc_probes *probes, int fd, const struct malloc_site *sites,
			   size_t site_count)
{
	pthread_mutex_lock(&probes->lock);
	int ret = add_file(probes, fd, sites, site_count);
	pthread_mutex_unlock(&probes->lock);
	return ret;
}

int malloc_probes_attach_process(struct malloc_probes *probes, uint32_t pid, uint64_t start_ticks)
{
	pthread_mutex_lock(&probes->lock);
	int ret = -ESRCH;
	if (!probes->is_stopped)
		ret = map_put(&probes->attached_pids, pid, start_ticks + 1) ? 0 : -ENOMEM;
	array_for_each(file, &probes->files) {
		/* After a restart of the recorder, the old events are those of the same process. */
		size_t old_count = file->attachments.count;
		if (ret == 0)
			ret = attach_file(file, pid);
		detach_file(file, pid, old_count);
	}
	pthread_mutex_unlock(&probes->lock);
	/* With only some of its probes, a process would have blocks that are never freed. */
	if (ret < 0)
		malloc_probes_detach_process(probes, pid);
	return ret;
}

bool malloc_probes_is_attached(struct malloc_probes *probes, uint32_t pid, uint64_t start_ticks)
{
	pthread_mutex_lock(&probes->lock);
	bool is_attached = map_get(&probes->attached_pids, pid) == start_ticks + 1;
	pthread_mutex_unlock(&probes->lock);
	return is_attached;
}

void malloc_probes_detach_process(struct malloc_probes *probes, uint32_t pid)
{
	pthread_mutex_lock(&probes->lock);
	map_remove(&probes->attached_pids, pid);
	array_for_each(file, &probes->files)
		detach_file(file, pid, file->attachments.count);
	pthread_mutex_unlock(&probes->lock);
}

void malloc_probes_stop_sampling(struct malloc_probes *probes)
{
	if (!probes)
		return;
	/* The probes are removed one at a time, so a block sampled now could be freed unseen. */
	malloc_program_set_period(probes->object, 0);
	pthread_mutex_lock(&probes->lock);
	probes->is_stopped = true;
	map_free(&probes->attached_pids);
	array_for_each(file, &probes->files)
		close_attachments(file);
	pthread_mutex_unlock(&probes->lock);
	malloc_program_resend_lost_frees(probes->object);
}

void malloc_probes_run_maintenance(struct malloc_probes *probes)
{
	if (!probes)
		return;
	pthread_mutex_lock(&probes->lock);
	for (size_t i = probes->files.count; i--;) {
		struct probed_file *file = &probes->files.items[i];
		if (!is_file_changing(file))
			continue;
		close_file(file);
		*file = probes->files.items[--probes->files.count];
	}
	bool is_deletion_due = ++probes->maintenance_count % STALE_BLOCKS_INTERVAL == 0;
	pthread_mutex_unlock(&probes->lock);
	malloc_program_resend_lost_frees(probes->object);
	if (is_deletion_due)
		malloc_program_delete_stale_blocks(probes->object);
}
