/*
 * Shared memory that the recorder writes and the supervisor reads. The supervisor must treat its
 * contents as untrusted.
 */
#ifndef STATUS_H
#define STATUS_H
#include <string.h>

#include "libdb/format/model.h"
#include "libdb/maintenance/retention.h"

#define STATUS_DIAGNOSTICS_MAX 16
#define STATUS_DIAGNOSTIC_SIZE 256
#define STATUS_QUARANTINE_MAX 32
#define STATUS_FOLLOWED_MAX 32768

/*
 * The input that the recorder is reading: the image with @image_hash or, if that is 0, process
 * @pid.
 */
struct crash_context {
	uint64_t image_hash;
	uint32_t pid;
	int64_t failure_ns; /* CLOCK_MONOTONIC */
};

/* The reason why the watchdog terminated the recorder. */
enum halt_reason {
	HALT_NONE,
	HALT_FAULT,	   /* a fault or abort() in the thread that drains the rings */
	HALT_STALL,	   /* that thread timed out on one work item */
	HALT_OTHER_THREAD, /* a fault or abort() in another thread */
};

/* A snapshot of the sample counts in struct shared_status. */
struct sample_counts {
	uint64_t sample_count, truncated_count, losses[LOSS_KIND_COUNT];
};

/* One process of the followed set (followed.h). */
struct followed_entry {
	uint32_t pid; /* 0 in a free entry */
	bool is_detached;
	/* CLOCK_BOOTTIME; a process with @pid that started later has reused the pid. */
	int64_t max_start_ns;
};

struct shared_status {
	uint64_t sample_count, truncated_count, subsampled_count, losses[LOSS_KIND_COUNT];
	/* Samples read from the rings, excluding those of non-target tasks. */
	uint64_t received_count;
	uint64_t perf_lost_count; /* from perf_events_get_lost_count() */
	int64_t drained_until_ns; /* CLOCK_MONOTONIC; 0 before the first poll cycle */

	uint64_t wait_sample_count, memory_sample_count;
	uint64_t scheduler_hook_ns; /* the CPU time of the scheduler hooks */
	uint32_t hook_thinning;	    /* see struct hook_control */

	/* The counts when the last committed batch was sealed. */
	struct sample_counts committed_counts;
	/* When the oldest uncommitted batch was queued; 0 if there is none. */
	int64_t oldest_queued_ns;
	/* The last commit's error message; "" on success. */
	char commit_error[STATUS_DIAGNOSTIC_SIZE];

	/* The store's limits, as retention last read them. */
	struct retention_limits limits;
	/* The maximum total size of the store's symbol indexes, in bytes. */
	int64_t symbols_size_limit;
	struct rejected_index rejected_index; /* set by the supervisor */

	/* Set by the supervisor; 0 until the corresponding event occurs. */
	int64_t sampling_start_ns, sampling_stop_ns; /* CLOCK_MONOTONIC */
	int64_t command_cpu_ns;			     /* see struct command */

	bool has_sampling_started; /* if set, a recorder that starts now is a replacement */
	bool is_rotation_pending;  /* the session `current` has yet to be renamed to `previous` */

	/* Incremented before and after each work item that could hang, so it is odd during one. */
	uint64_t progress;
	struct crash_context crash_context;
	uint64_t heartbeat; /* incremented at each tick of the watchdog; 0 until that has started */
	enum halt_reason halt_reason;
	/* The inputs on which earlier recorders failed. Later recorders skip them. */
	struct crash_context quarantine[STATUS_QUARANTINE_MAX];
	unsigned int failure_count;

	/* A ring of the most recent ones. */
	char diagnostics[STATUS_DIAGNOSTICS_MAX][STATUS_DIAGNOSTIC_SIZE];
	unsigned int diagnostic_count;

	/* State of followed.c that must survive a recorder restart. */
	int64_t record_loss_time; /* when records were last lost; 0 if none were */
	int64_t accounted_ns;	  /* the CPU time in samples and in rows of detached processes */
	bool has_detached_process;
	uint32_t followed_count; /* entries from this index on were never used */
	struct followed_entry followed[STATUS_FOLLOWED_MAX];
};

static inline struct sample_counts status_get_counts(const struct shared_status *status)
{
	struct sample_counts counts = { status->sample_count, status->truncated_count, {} };
	memcpy(counts.losses, status->losses, sizeof(counts.losses));
	return counts;
}

static inline void status_set_limits(struct shared_status *status, struct retention_limits limits)
{
	__atomic_store_n(&status->limits.retain_ms, limits.retain_ms, __ATOMIC_RELAXED);
	__atomic_store_n(&status->limits.max_size, limits.max_size, __ATOMIC_RELAXED);
}

static inline struct retention_limits status_get_limits(const struct shared_status *status)
{
	return (struct retention_limits){
		.retain_ms = __atomic_load_n(&status->limits.retain_ms, __ATOMIC_RELAXED),
		.max_size = __atomic_load_n(&status->limits.max_size, __ATOMIC_RELAXED),
	};
}

/* A reader may pair the fields of two calls, which at worst trims a user's unused indexes early. */
static inline void status_set_rejected_index(struct shared_status *status,
					     struct rejected_index index)
{
	__atomic_store_n(&status->rejected_index.owner, index.owner, __ATOMIC_RELAXED);
	__atomic_store_n(&status->rejected_index.size, index.size, __ATOMIC_RELAXED);
}

static inline struct rejected_index status_get_rejected_index(const struct shared_status *status)
{
	return (struct rejected_index){
		.owner = __atomic_load_n(&status->rejected_index.owner, __ATOMIC_RELAXED),
		.size = __atomic_load_n(&status->rejected_index.size, __ATOMIC_RELAXED),
	};
}

/* Mark the start of a work item that reads data of process @pid, for crash attribution. */
static inline void status_begin_work(struct shared_status *status, uint32_t pid)
{
	status->crash_context = (struct crash_context){ .pid = pid };
	__atomic_store_n(&status->progress, status->progress + 1, __ATOMIC_RELAXED);
}

static inline void status_end_work(struct shared_status *status)
{
	status_begin_work(status, 0);
}

/*
 * Return whether a recorder failed, in the hour before @now, on the process @pid that started at
 * @start_ns.
 */
bool status_is_process_quarantined(const struct shared_status *status, uint32_t pid,
				   int64_t start_ns, int64_t now);

/*
 * Return whether recorders failed at least twice, in the hour before @now, on the image with @hash.
 * One failure is not enough, because every process may map the image.
 */
bool status_is_image_quarantined(const struct shared_status *status, uint64_t hash, int64_t now);

/* Clear the fields that describe one recorder process, before the next is started. */
void status_reset_recorder_state(struct shared_status *status);

/*
 * Add the diagnostic @text unless it is already present. The oldest one is overwritten when full.
 */
void status_add_diagnostic(struct shared_status *status, const char *text);

#endif
