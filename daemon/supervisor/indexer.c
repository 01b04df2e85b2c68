#include "daemon/supervisor/indexer.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "daemon/ipc/status.h"
#include "daemon/supervisor/log.h"
#include "libdb/maintenance/retention.h"
#include "libsym/symbol_index.h"
#include "libsym/symbol_quota.h"
#include "libutil/error.h"
#include "libutil/file.h"
#include "libutil/units.h"

#define WORKER_NAME "sysprofd-symbols"
/* The timeout of the first attempt. It doubles with each retry. */
#define WORKER_TIMEOUT_NS (120 * NSEC_PER_SEC)
#define KILL_TIMEOUT_NS (2 * NSEC_PER_SEC)
#define NICE_INCREMENT 5
#define ATTEMPTS_MAX 4
#define FIRST_RETRY_DELAY_NS NSEC_PER_SEC
#define REJECTED_MAX 4096
#define REJECTION_DURATION_NS (600 * NSEC_PER_SEC)
#define PERMANENT_REJECTION_NS (INT64_MAX / 2)
/* The exit status of sysprofd-symbols when its parser timed out or was killed. */
#define WORKER_EXIT_INTERRUPTED 3
#define JOBS_MAX 1024
/* A job whose index exceeds its owner's quota waits for retention to trim that owner's indexes. */
#define QUOTA_TIMEOUT_NS (60 * NSEC_PER_SEC)
#define QUOTA_POLL_NS NSEC_PER_SEC
#define OVER_QUOTA_JOBS_MAX 16
/* The worker's descriptors for the image and for the root directory of the process that maps it. */
#define IMAGE_FD 3
#define ROOT_FD 4

int indexer_init(struct indexer *indexer, int symbols_dir, struct shared_status *status,
		 struct error *err)
{
	*indexer = (struct indexer){
		.symbols_dir = symbols_dir, .status = status, .output_fd = -1, .stderr_fd = -1
	};
	/* Each job holds two descriptors. */
	indexer->jobs_max = MAX(sysconf(_SC_OPEN_MAX) / 8, 1);
	if (!(indexer->worker_path = file_find_program(WORKER_NAME, PKGLIBEXECDIR)))
		return error_no_memory(err);
	return 0;
}

static void release_worker(struct indexer *indexer)
{
	close_fd(&indexer->output_fd);
	close_fd(&indexer->stderr_fd);
	indexer->worker_pid = 0;
}

static void drop_first_job(struct indexer *indexer)
{
	struct index_job *job = indexer->jobs.items;
	free(job->path);
	close_fd(&job->image_fd);
	close_fd(&job->root_fd);
	memmove(job, job + 1, --indexer->jobs.count * sizeof(*job));
	release_worker(indexer);
}

void indexer_free(struct indexer *indexer)
{
	if (indexer->worker_pid)
		kill(indexer->worker_pid, SIGKILL);
	while (indexer->jobs.count)
		drop_first_job(indexer);
	array_free(&indexer->jobs);
	array_free(&indexer->rejected_builds);
	free(indexer->worker_path);
}

static bool is_duplicate_request(const struct indexer *indexer, const char *key)
{
	array_for_each(job, &indexer->jobs)
		if (strcmp(job->build_key, key) == 0)
			return true;
	int64_t now = units_get_time_ns(CLOCK_MONOTONIC);
	array_for_each(build, &indexer->rejected_builds)
		if (build->expiry_ns > now && strcmp(build->build_key, key) == 0)
			return true;
	return symbol_index_is_untrimmed(indexer->symbols_dir, key);
}

void indexer_add_job(struct indexer *indexer, const struct channel_message *request, int image_fd)
{
	autoclose int fd = image_fd;
	/* The recorder repeats a request that is dropped here; see index_audit.h. */
	if (fd < 0 || indexer->jobs.count >= JOBS_MAX || !build_key_is_valid(request->build_key) ||
	    is_duplicate_request(indexer, request->build_key) ||
	    retention_get_available_disk_space(indexer->symbols_dir) < 0)
		return;
	struct index_job job = { .path = strdup(request->text),
				 .mtime = request->mtime,
				 .file_size = request->file_size,
				 .image_fd = fd,
				 .root_fd = -1 };
	memcpy(job.build_key, request->build_key, sizeof(job.build_key));
	if (!job.path || !array_reserve(&indexer->jobs, indexer->jobs.count + 1)) {
		free(job.path);
		return;
	}
	char root_path[64];
	snprintf(root_path, sizeof(root_path), "/proc/%u/root", request->pid);
	job.root_fd = open(root_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	job.serial = ++indexer->request_count;
	indexer->jobs.items[indexer->jobs.count++] = job;
	take_fd(&fd);
}

static int spawn_worker(struct indexer *indexer, const struct index_job *job)
{
	indexer->output_fd = memfd_create("index", MFD_CLOEXEC);
	if (indexer->output_fd < 0 ||
	    (indexer->stderr_fd = memfd_create("messages", MFD_CLOEXEC)) < 0)
		return -errno;

	/*
	 * Move the root descriptor above IMAGE_FD, so that dup2() of the image cannot replace it.
	 */
	autoclose int root_fd = fcntl(job->root_fd, F_DUPFD_CLOEXEC, ROOT_FD + 1);
	posix_spawn_file_actions_t file_actions;
	posix_spawn_file_actions_init(&file_actions);
	posix_spawn_file_actions_adddup2(&file_actions, indexer->output_fd, STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&file_actions, indexer->stderr_fd, STDERR_FILENO);
	posix_spawn_file_actions_adddup2(&file_actions, job->image_fd, IMAGE_FD);
	if (root_fd >= 0)
		posix_spawn_file_actions_adddup2(&file_actions, root_fd, ROOT_FD);
	posix_spawn_file_actions_addclosefrom_np(&file_actions, ROOT_FD + (root_fd >= 0));

	/* The worker inherits the blocked signals, so SIGINT and SIGTERM do not interrupt it. */
	char *arguments[] = { WORKER_NAME, "index", job->path, NULL };
	int error_code = posix_spawn(&indexer->worker_pid, indexer->worker_path, &file_actions,
				     NULL, arguments, (char *[]){ NULL });
	posix_spawn_file_actions_destroy(&file_actions);
	if (error_code)
		return -error_code;
	/* The worker has not inherited this process's raised priority; see priority.h. */
	if (!job->failure_count)
		setpriority(PRIO_PROCESS, indexer->worker_pid,
			    getpriority(PRIO_PROCESS, indexer->worker_pid) + NICE_INCREMENT);
	indexer->worker_start_ns = units_get_time_ns(CLOCK_MONOTONIC);
	return 0;
}

static bool fits_in_quota(const struct indexer *indexer, const char *key, uint64_t size)
{
	return symbol_quota_can_add_index(indexer->symbols_dir, key, size,
					  status_get_limits(indexer->status).max_size);
}

static int save_index(struct indexer *indexer, const struct index_job *job)
{
	off_t size = lseek(indexer->output_fd, 0, SEEK_END);
	int64_t used_size = file_get_tree_size(indexer->symbols_dir, ".");
	if (used_size + size >
		    __atomic_load_n(&indexer->status->symbols_size_limit, __ATOMIC_RELAXED) ||
	    size > retention_get_available_disk_space(indexer->symbols_dir))
		return -ENOSPC;
	if (!fits_in_quota(indexer, job->build_key, size))
		return -EUSERS;
	void *index = mmap(NULL, size, PROT_READ, MAP_SHARED, indexer->output_fd, 0);
	if (index == MAP_FAILED)
		return -errno;
	char name[NAME_MAX];
	snprintf(name, sizeof(name), "%s" SYMBOL_INDEX_SUFFIX, job->build_key);
	int ret = file_replace(indexer->symbols_dir, name, index, size);
	munmap(index, size);
	return ret == 0 && fsync(indexer->symbols_dir) < 0 ? -errno : ret;
}

static bool is_image_overwritten(const struct index_job *job)
{
	struct stat st;
	return job->file_size && (fstat(job->image_fd, &st) < 0 || st.st_size != job->file_size ||
				  memcmp(&st.st_mtim, &job->mtime, sizeof(job->mtime)) != 0);
}

/* Drop the first job, and ignore requests for its build during @duration. */
static void reject_first_job(struct indexer *indexer, int64_t duration)
{
	if (indexer->rejected_builds.count == REJECTED_MAX)
		indexer->rejected_builds.count = 0;
	struct rejected_build *build = array_add(&indexer->rejected_builds);
	if (build) {
		memcpy(build->build_key, indexer->jobs.items->build_key, sizeof(build->build_key));
		build->expiry_ns = units_get_time_ns(CLOCK_MONOTONIC) + duration;
	}
	drop_first_job(indexer);
}

/* Handle a possibly transient failure of the first job. Its image stays open for the retry. */
static void retry_first_job(struct indexer *indexer, const char *cause)
{
	struct index_job *job = indexer->jobs.items;
	release_worker(indexer);
	job->earliest_start_ns =
		units_get_time_ns(CLOCK_MONOTONIC) + (FIRST_RETRY_DELAY_NS << job->failure_count);
	if (++job->failure_count < ATTEMPTS_MAX)
		return;
	log_warning("cannot save the symbols of %s in %d attempts: %s", job->path, ATTEMPTS_MAX,
		    cause);
	reject_first_job(indexer, REJECTION_DURATION_NS);
}

/* Defer the first job until its owner's quota has space. Returns false if too many are deferred. */
static bool defer_first_job(struct indexer *indexer)
{
	size_t over_quota_count = 0;
	array_for_each(job, &indexer->jobs)
		over_quota_count += job->over_quota_size != 0;
	if (over_quota_count >= MIN(OVER_QUOTA_JOBS_MAX, indexer->jobs_max / 2))
		return false;
	struct index_job *job = indexer->jobs.items;
	int64_t now = units_get_time_ns(CLOCK_MONOTONIC);
	job->over_quota_size = lseek(indexer->output_fd, 0, SEEK_END);
	job->earliest_start_ns = now + QUOTA_POLL_NS;
	if (!job->quota_deadline_ns)
		job->quota_deadline_ns = now + QUOTA_TIMEOUT_NS;
	release_worker(indexer);
	return true;
}

/*
 * Resume the deferred first job if its index now fits the quota; otherwise postpone or reject it.
 */
static void poll_quota(struct indexer *indexer)
{
	struct index_job *job = indexer->jobs.items;
	int64_t now = units_get_time_ns(CLOCK_MONOTONIC);
	if (now >= job->quota_deadline_ns)
		reject_first_job(indexer, REJECTION_DURATION_NS);
	else if (fits_in_quota(indexer, job->build_key, job->over_quota_size))
		job->over_quota_size = 0;
	else
		job->earliest_start_ns = now + QUOTA_POLL_NS;
}

/*
 * Publish the oldest over-quota index in the shared status, so that retention frees space for it.
 */
static void publish_rejected_index(const struct indexer *indexer)
{
	const struct index_job *oldest = NULL;
	array_for_each(job, &indexer->jobs)
		if (job->over_quota_size && (!oldest || job->serial < oldest->serial))
			oldest = job;
	struct rejected_index index = {};
	if (oldest)
		index = (struct rejected_index){ build_key_get_owner(oldest->build_key),
						 oldest->over_quota_size };
	status_set_rejected_index(indexer->status, index);
}

static void handle_worker_success(struct indexer *indexer)
{
	const struct index_job *job = indexer->jobs.items;
	int ret = save_index(indexer, job);
	if (ret == 0) {
		drop_first_job(indexer);
		return;
	}
	if (ret != -ENOSPC && ret != -EUSERS) {
		retry_first_job(indexer, strerror(-ret));
		return;
	}
	log_warning(
		"cannot save the symbols of %s: %s", job->path,
		ret == -ENOSPC
			? "the store or its disk is full; raise --max-size or free disk space"
			: "the file owner's share of --max-size is exhausted; raise --max-size");
	if (ret == -ENOSPC || !defer_first_job(indexer))
		reject_first_job(indexer, REJECTION_DURATION_NS);
}

static void handle_worker_failure(struct indexer *indexer, int status)
{
	char message[256] = "";
	if (pread(indexer->stderr_fd, message, sizeof(message) - 1, 0) <= 0)
		snprintf(message, sizeof(message), "%s",
			 WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "no error message");
	message[strcspn(message, "\n")] = 0;
	if (WIFSIGNALED(status) || WEXITSTATUS(status) == WORKER_EXIT_INTERRUPTED) {
		retry_first_job(indexer, message);
		return;
	}
	log_info("no symbols for %s: %s", indexer->jobs.items->path, message);
	reject_first_job(indexer, PERMANENT_REJECTION_NS);
}

static void reap_worker(struct indexer *indexer)
{
	const struct index_job *job = indexer->jobs.items;
	int64_t overdue_ns = units_get_time_ns(CLOCK_MONOTONIC) - indexer->worker_start_ns -
			     (WORKER_TIMEOUT_NS << job->failure_count);
	if (overdue_ns > 0)
		kill(indexer->worker_pid, SIGKILL);
	/*
	 * The worker may be blocked on an unresponsive file server, so stop waiting after a
	 * timeout.
	 */
	int status = SIGKILL;
	if (waitpid(indexer->worker_pid, &status, WNOHANG) == 0 && overdue_ns < KILL_TIMEOUT_NS)
		return;
	/* The symbols of an overwritten file are those of another build. */
	if (is_image_overwritten(job))
		drop_first_job(indexer);
	else if (status == 0)
		handle_worker_success(indexer);
	else
		handle_worker_failure(indexer, status);
}

/* Move the next job to the front, first attempts before retries. Returns false if no job is due. */
static bool select_next_job(struct indexer *indexer)
{
	struct index_job *next = NULL;
	array_for_each(job, &indexer->jobs)
		if (!next || job->earliest_start_ns < next->earliest_start_ns)
			next = job;
	if (!next || next->earliest_start_ns > units_get_time_ns(CLOCK_MONOTONIC))
		return false;
	struct index_job selected = *next, *first = indexer->jobs.items;
	memmove(first + 1, first, (next - first) * sizeof(*first));
	*first = selected;
	return true;
}

void indexer_process_jobs(struct indexer *indexer)
{
	if (indexer->worker_pid)
		reap_worker(indexer);
	while (!indexer->worker_pid && select_next_job(indexer)) {
		if (indexer->jobs.items->over_quota_size) {
			poll_quota(indexer);
			continue;
		}
		int ret = spawn_worker(indexer, indexer->jobs.items);
		if (ret == 0)
			break;
		struct error err;
		error_sys(&err, -ret, "cannot run %s", indexer->worker_path);
		retry_first_job(indexer, err.message);
	}
	publish_rejected_index(indexer);
}

bool indexer_has_pending_jobs(const struct indexer *indexer, uint64_t request_count)
{
	array_for_each(job, &indexer->jobs)
		if (job->serial <= request_count && !job->over_quota_size)
			return true;
	return false;
}
