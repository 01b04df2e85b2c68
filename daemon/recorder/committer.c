#include "daemon/recorder/committer.h"

#include <malloc.h>
#include <pthread.h>
#include <stdio.h>

#include "daemon/ipc/channel.h"
#include "daemon/ipc/status.h"
#include "libdb/preview.h"
#include "libutil/error.h"
#include "libutil/units.h"

#define RETRY_INTERVAL_S 5
#define FINAL_RETENTION_TIMEOUT_NS (2 * NSEC_PER_SEC)
#define SEGMENT_COUNT_MIN 32
#define QUEUED_MAX 16
#define QUEUED_WHILE_FAILING_MAX 4

struct commit_job {
	struct commit_job *next;
	struct batch *batch;
	bool starts_segment;
	int64_t queued_ns;
	struct sample_counts counts;
};

struct committer {
	struct committer_setup setup;
	pthread_t thread;
	struct retention retention;
	bool has_warned_of_named_sessions;

	pthread_mutex_t lock; /* protects all following fields */
	pthread_cond_t work_available;
	struct commit_job *jobs, **jobs_tail;
	unsigned int job_count;
	uint32_t flush_serial;
	bool has_work, is_stopping, should_end_segment;
	struct error last_error; /* of the last commit attempt; code 0 on success */
};

static void send_warning(struct committer *committer, const char *text)
{
	channel_send_message(committer->setup.supervisor_fd,
			     &(struct channel_message){ .kind = CHANNEL_WARNING }, text, -1);
}

static void log_deletion(void *context, const char *text)
{
	const struct committer *committer = context;
	channel_send_message(committer->setup.supervisor_fd,
			     &(struct channel_message){ .kind = CHANNEL_NOTICE }, text, -1);
}

/* Run one retention step. Returns true if more steps are needed. */
static bool run_retention_step(struct committer *committer)
{
	struct store *store = committer->setup.store;
	struct retention *retention = &committer->retention;
	struct error err;
	struct clock_reading now = store_clock_read(committer->setup.boot_id);
	retention->command_session = retention_get_command_session(
		committer->setup.command_session, committer->setup.status->is_rotation_pending);
	retention->rejected_index = status_get_rejected_index(committer->setup.status);
	int ret = retention_run_step(store, retention, &now, &err);
	if (ret < 0 && ret != -EBUSY)
		send_warning(committer, err.message);
	for (const char *text; (text = store_get_next_message(store));)
		send_warning(committer, text);
	if (retention->is_full_of_named_sessions && !committer->has_warned_of_named_sessions)
		send_warning(committer, "named sessions use all of --max-size; retention does not "
					"apply to them, so delete one with --reset --session=NAME");
	committer->has_warned_of_named_sessions = retention->is_full_of_named_sessions;
	status_set_limits(committer->setup.status, retention->limits);
	__atomic_store_n(&committer->setup.status->symbols_size_limit,
			 retention_get_symbols_limit(retention), __ATOMIC_RELAXED);
	if (ret > 0)
		malloc_trim(0);
	return ret > 0;
}

static int ensure_free_space(struct committer *committer, int64_t size, struct error *err)
{
	struct store *store = committer->setup.store;
	if (retention_get_available_disk_space(store_get_directory_fd(store)) < size)
		return error_set(err, ENOSPC,
				 "the disk is nearly full; samples are dropped until there is "
				 "space in --session-dir for a commit of %lld bytes",
				 (long long)size);
	for (bool has_more_work = true;
	     retention_get_available_space(store, &committer->retention) < size;) {
		if (!has_more_work)
			return error_set(err, EDQUOT,
					 "the store has reached --max-size (%s), so samples are "
					 "dropped; raise it, or delete a session with --reset",
					 units_format_size(committer->retention.limits.max_size,
							   (char[16]){}));
		committer->retention.is_commit_blocked = true;
		has_more_work = run_retention_step(committer);
		committer->retention.is_commit_blocked = false;
	}
	return 0;
}

static int commit_job(struct committer *committer, const struct commit_job *job, struct error *err)
{
	struct committer_setup *setup = &committer->setup;
	int64_t *segment = &committer->retention.open_segment_id;
	if (job->starts_segment) {
		*segment = 0;
		committer->retention.needs_new_segment = false;
	}
	if (!committer->retention.total_size)
		run_retention_step(committer);
	int ret = ensure_free_space(committer, batch_estimate_disk_size(job->batch), err);
	if (ret == 0 && setup->status->is_rotation_pending &&
	    (ret = store_rotate_sessions(setup->store, err)) == 0)
		setup->status->is_rotation_pending = false;
	if (ret == 0)
		ret = store_commit_batch(setup->store, job->batch, segment, err);
	/*
	 * The segment no longer exists, so its later batches would fail too. The supervisor
	 * restarts the recorder, which begins a new segment.
	 */
	if (ret == -ESTALE)
		channel_send_message(setup->supervisor_fd,
				     &(struct channel_message){ .kind = CHANNEL_SEGMENT_LOST },
				     NULL, -1);
	if (ret == 0) {
		committer->retention.total_size += batch_estimate_disk_size(job->batch);
		setup->status->committed_counts = job->counts;
	}
	return ret;
}

/* The caller must hold committer->lock. */
static void publish_queue_age(struct committer *committer)
{
	committer->setup.status->oldest_queued_ns =
		committer->jobs ? committer->jobs->queued_ns : 0;
}

/* The caller must hold committer->lock, which is released during each commit. */
static void commit_queued_jobs(struct committer *committer)
{
	struct error err = {};
	for (struct commit_job *job; (job = committer->jobs);) {
		pthread_mutex_unlock(&committer->lock);
		int ret = commit_job(committer, job, &err);
		pthread_mutex_lock(&committer->lock);
		if (ret < 0)
			break;
		if (!(committer->jobs = job->next))
			committer->jobs_tail = &committer->jobs;
		committer->job_count--;
		publish_queue_age(committer);
		batch_free(job->batch);
		free(job);
	}

	if (err.code && err.code != ESTALE && !committer->last_error.code &&
	    !committer->is_stopping)
		send_warning(committer, err.message);
	snprintf(committer->setup.status->commit_error, STATUS_DIAGNOSTIC_SIZE, "%.*s",
		 STATUS_DIAGNOSTIC_SIZE - 1, err.message);
	committer->last_error = err;
	struct channel_message reply = { .kind = CHANNEL_FLUSHED,
					 .serial = committer->flush_serial,
					 .result = -err.code };
	if (reply.serial)
		channel_send_message(committer->setup.supervisor_fd, &reply, err.message, -1);
	committer->flush_serial = 0;
}

/*
 * Run retention until it finishes or a batch is queued. The last pass runs until a timeout instead,
 * so that short recordings also enforce the limits. The caller must hold committer->lock, which is
 * released during each step.
 */
static void run_retention_while_idle(struct committer *committer, bool is_last_pass)
{
	int64_t deadline = units_get_time_ns(CLOCK_MONOTONIC) + FINAL_RETENTION_TIMEOUT_NS;
	for (bool has_more_work = true;
	     has_more_work && (is_last_pass ? units_get_time_ns(CLOCK_MONOTONIC) < deadline
					    : !committer->has_work);) {
		pthread_mutex_unlock(&committer->lock);
		has_more_work = run_retention_step(committer);
		pthread_mutex_lock(&committer->lock);
	}
	const struct retention *retention = &committer->retention;
	bool is_large =
		retention->open_segment_size > retention->limits.max_size / SEGMENT_COUNT_MIN;
	committer->should_end_segment =
		!committer->jobs && (is_large || retention->needs_new_segment);
}

static void *run_committer_thread(void *argument)
{
	struct committer *committer = argument;
	pthread_mutex_lock(&committer->lock);
	for (bool is_last_pass = false; !is_last_pass;) {
		struct timespec retry_deadline = { .tv_sec = units_get_time_ns(CLOCK_MONOTONIC) /
								     NSEC_PER_SEC +
							     RETRY_INTERVAL_S };
		if (!committer->has_work && committer->jobs)
			pthread_cond_clockwait(&committer->work_available, &committer->lock,
					       CLOCK_MONOTONIC, &retry_deadline);
		else if (!committer->has_work)
			pthread_cond_wait(&committer->work_available, &committer->lock);
		committer->has_work = false;
		is_last_pass = committer->is_stopping;
		commit_queued_jobs(committer);
		run_retention_while_idle(committer, is_last_pass);
	}
	pthread_mutex_unlock(&committer->lock);
	return NULL;
}

struct committer *committer_start(const struct committer_setup *setup)
{
	struct committer *committer = malloc(sizeof(*committer));
	if (committer) {
		*committer = (struct committer){ .setup = *setup,
						 .retention.limits = setup->limits,
						 .retention.kernel_key = setup->kernel_key,
						 .retention.log = log_deletion,
						 .retention.log_context = committer,
						 .lock = PTHREAD_MUTEX_INITIALIZER,
						 .work_available = PTHREAD_COND_INITIALIZER,
						 .jobs_tail = &committer->jobs,
						 .has_work = true };
		if (pthread_create(&committer->thread, NULL, run_committer_thread, committer) == 0)
			return committer;
	}
	store_close(setup->store);
	free(committer);
	return NULL;
}

void committer_queue_batch(struct committer *committer, struct batch *batch, bool starts_segment,
			   uint32_t flush_serial)
{
	/* Abort on allocation failure: the segment's later batches depend on this one. */
	struct commit_job *job = batch ? malloc(sizeof(*job)) : NULL;
	if (batch && !job)
		abort();

	pthread_mutex_lock(&committer->lock);
	if (job) {
		*job = (struct commit_job){ NULL, batch, starts_segment,
					    units_get_time_ns(CLOCK_MONOTONIC),
					    status_get_counts(committer->setup.status) };
		*committer->jobs_tail = job;
		committer->jobs_tail = &job->next;
		committer->job_count++;
		publish_queue_age(committer);
		committer->should_end_segment = false;
	}
	committer->flush_serial = flush_serial ?: committer->flush_serial;
	committer->has_work = true;
	pthread_cond_signal(&committer->work_available);
	pthread_mutex_unlock(&committer->lock);
}

int committer_encode_queued_batches(struct committer *committer, struct buffer *out)
{
	int ret = 0;
	pthread_mutex_lock(&committer->lock);
	for (const struct commit_job *job = committer->jobs; ret == 0 && job; job = job->next)
		ret = preview_encode_batch(job->batch, out);
	pthread_mutex_unlock(&committer->lock);
	return ret;
}

struct committer_pressure committer_get_pressure(struct committer *committer)
{
	pthread_mutex_lock(&committer->lock);
	struct committer_pressure pressure = {
		.is_queue_full =
			committer->job_count >=
			(committer->last_error.code ? QUEUED_WHILE_FAILING_MAX : QUEUED_MAX),
		.should_end_segment = committer->should_end_segment && !committer->jobs,
	};
	pthread_mutex_unlock(&committer->lock);
	return pressure;
}

int committer_stop(struct committer *committer, struct error *err)
{
	pthread_mutex_lock(&committer->lock);
	committer->has_work = committer->is_stopping = true;
	pthread_cond_signal(&committer->work_available);
	pthread_mutex_unlock(&committer->lock);
	pthread_join(committer->thread, NULL);

	for (struct commit_job *job; (job = committer->jobs); free(job)) {
		committer->jobs = job->next;
		batch_free(job->batch);
	}
	*err = committer->last_error;
	store_close(committer->setup.store);
	retention_free(&committer->retention);
	free(committer);
	return -err->code;
}
