/* The state that persists between retention steps, and the space limits that the jobs share. */
#ifndef RETENTION_STATE_H
#define RETENTION_STATE_H
#include <sys/types.h>

#include "libdb/retention_limits.h"
#include "libutil/map.h"

/* Eviction is delayed until a new segment reveals which symbol indexes are no longer in use. */
struct eviction_delay {
	bool has_started;
	/* The segment that was open when the delay started; 0 once its successor is committed. */
	int64_t previous_segment_id;
	int64_t deadline_ms; /* CLOCK_BOOTTIME */
};

/* A symbol index that did not fit in its owner's quota. @size is 0 if there is none. */
struct rejected_index {
	uid_t owner;
	uint64_t size;
};

/* The state of retention. The caller sets the first group of fields and zeroes the others. */
struct retention {
	struct retention_limits limits; /* reloaded from the store by each step */
	int64_t open_segment_id; /* the caller's open segment, which is never modified; or 0 */
	/* key of the running kernel's index, which is never trimmed; or NULL */
	const char *kernel_key;
	/*
	 * While a command is being recorded, the session that holds its samples, or "" until
	 * `current` has been renamed. The most recent command run in any other session does not
	 * expire.
	 */
	const char *command_session;
	/*
	 * The session whose POSIX lock this process holds, or NULL. Testing that lock would release
	 * it.
	 */
	const char *locked_session;
	/* Receives a line for each deletion, with its reason. May be NULL. */
	void (*log)(void *context, const char *text);
	void *log_context;
	/* Set if a batch does not fit in the store, in which case eviction is not delayed. */
	bool is_commit_blocked;
	/* the owner's unused indexes are trimmed to fit it */
	struct rejected_index rejected_index;

	/* Results of the last retention_run_step() call. */
	uint64_t total_size, open_segment_size, symbols_size;
	/* under space pressure, only user-named sessions remain to be deleted */
	bool is_full_of_named_sessions;
	/*
	 * Requests that the caller close its segment, which keeps indexes in use. The caller clears
	 * this flag.
	 */
	bool needs_new_segment;

	/* The size of unreferenced symbol files that are too recent to delete. */
	uint64_t unreferenced_size;
	uint64_t closed_files_size; /* directories, logs and all segments except the open one */
	int64_t measured_segment_id;
	int64_t next_measurement_ms, next_plan_ms; /* CLOCK_BOOTTIME */
	int64_t symbols_measured_seconds;	   /* Unix time, for comparison with file mtimes */
	bool has_space_pressure;
	bool is_evicting; /* dropping symbols and machine code did not free enough space */
	struct eviction_delay eviction_delay;
	struct map damaged_segments; /* ids of segments that cannot be rewritten */

	struct index_trim *index_trim; /* the job in progress, or NULL */
	/*
	 * Counters keyed by build key hash, reset when retention becomes idle: how often each index
	 * was selected for trimming, and how often it was then skipped because a recorder touched
	 * it.
	 */
	struct map trim_attempt_counts, trim_skip_counts;
	/*
	 * The symbols size at the last request for a new segment, and the earliest uptime of the
	 * next request.
	 */
	uint64_t symbols_size_at_request;
	int64_t next_request_ms;
	struct retention_dynsym_cache *dynsym_usage_cache;
};

/*
 * Return the maximum total size of symbol files, which reserves part of --max-size for new samples.
 */
int64_t retention_get_symbols_limit(const struct retention *retention);

/* Return the free space on the file system of @directory_fd, minus a reserve for other programs. */
int64_t retention_get_available_disk_space(int directory_fd);

#endif
