/*
 * The queue of jobs that save the symbols of sampled builds. It runs one sysprofd-symbols worker at
 * a time, so that the recorder never waits for symbol parsing.
 */
#ifndef INDEXER_H
#define INDEXER_H
#include <sys/types.h>

#include "daemon/ipc/channel.h"
#include "libutil/array.h"

struct error;
struct shared_status;

struct index_job {
	char build_key[BUILD_KEY_SIZE];
	char *path;
	struct timespec mtime;
	int64_t file_size;
	int image_fd, root_fd;
	uint64_t serial; /* counts from 1, in the order of the requests */
	unsigned int failure_count;
	int64_t earliest_start_ns; /* CLOCK_MONOTONIC */
	/* Index size while the job waits for its owner's quota; otherwise 0. */
	uint64_t over_quota_size;
	/* A CLOCK_MONOTONIC time; 0 until the index first exceeds the quota. */
	int64_t quota_deadline_ns;
};

/* A build whose index could not be saved. Requests for it are ignored until @expiry_ns. */
struct rejected_build {
	char build_key[BUILD_KEY_SIZE];
	int64_t expiry_ns; /* CLOCK_MONOTONIC */
};

struct indexer {
	int symbols_dir; /* owned by the caller */
	/* Holds the size limits that a new index must not exceed. */
	struct shared_status *status;
	char *worker_path;
	ARRAY(struct index_job) jobs;
	size_t jobs_max; /* limited because each job holds two descriptors */
	uint64_t request_count;
	ARRAY(struct rejected_build) rejected_builds;

	/* The worker of the first job, while it runs. */
	pid_t worker_pid;
	int output_fd, stderr_fd;
	int64_t worker_start_ns;
};

int indexer_init(struct indexer *indexer, int symbols_dir, struct shared_status *status,
		 struct error *err);
void indexer_free(struct indexer *indexer);

/* Queue a job for the CHANNEL_INDEX message @request. Takes ownership of @image_fd. */
void indexer_add_job(struct indexer *indexer, const struct channel_message *request, int image_fd);

/*
 * Reap an exited worker, kill one that has timed out, and start the next job. A job whose worker
 * was killed or timed out is retried a few times, so call this at least once a second.
 */
void indexer_process_jobs(struct indexer *indexer);

/*
 * Return whether any of the first @request_count jobs is still queued or running. Jobs that wait
 * for their owner's quota are ignored.
 */
bool indexer_has_pending_jobs(const struct indexer *indexer, uint64_t request_count);

#endif
