/* The state and helper functions shared by the jobs of one retention step. Internal to libdb. */
#ifndef RETENTION_PLAN_H
#define RETENTION_PLAN_H
#include "libdb/maintenance/retention_state.h"
#include "libdb/store_clock.h"
#include "libutil/pool.h"

/*
 * Watermarks, as percentages of --max-size. Space pressure starts above the high watermark and ends
 * below the low one.
 */
#define RETENTION_HIGH_PERCENT 85
#define RETENTION_LOW_PERCENT 75
/*
 * The percentage of --max-size that is retained in preference to old samples: once for the indexes
 * of running builds, and once per owner for the names of JIT and interpreted code.
 */
#define RETENTION_RESERVE_PERCENT 25
/* A job that can be divided ends its step after this time, so that commits are not delayed. */
#define RETENTION_TIME_SLICE_NS 500'000'000

struct retention_plan {
	struct store *store;
	struct retention *retention;
	struct clock_reading now;
	struct aged_segment_list segments; /* oldest first */
	const char *protected_session;	   /* session of the previous command run, or NULL */
	unsigned int target_percent;	   /* percentage of --max-size at which eviction stops */
	struct error *err;
};

/*
 * Load @plan->segments; the other fields must already be set. Returns 0 or -errno. The caller frees
 * @plan in both cases.
 */
int retention_plan_load(struct retention_plan *plan);
void retention_plan_free(struct retention_plan *plan);

static inline uint64_t retention_get_size_at_percent(const struct retention *retention,
						     unsigned int percent)
{
	return retention->limits.max_size * percent / 100;
}

/* Return the number of bytes by which the store exceeds @percent of --max-size, or 0. */
uint64_t retention_get_excess_size(const struct retention *retention, unsigned int percent);

/* Return the hash of the build key @key, as used in the maps of struct retention. */
uint64_t retention_hash_key(const char *key);

/*
 * Return whether @segment is eligible for deletion: closed, and in an automatically named session.
 */
bool retention_can_delete_segment(const struct aged_segment *segment);
/* Return whether --retain requires the deletion of @segment. */
bool retention_is_expired(const struct retention_plan *plan, const struct aged_segment *segment);

/*
 * Return the disk usage of the entry @name in @directory_fd, excluding the contents of a directory.
 */
uint64_t retention_get_file_size(int directory_fd, const char *name);
/* Return the disk usage of segment @id, including its directory. */
uint64_t retention_get_segment_size(struct store *store, int64_t id);

/* Write one line to the store's deletion log and to the recorder's log. */
__attribute__((format(printf, 2, 3))) void retention_log_message(const struct retention_plan *plan,
								 const char *format, ...);

#define RETENTION_REASON_SIZE 96

/* Format the reason for a deletion under space pressure into @text, and return @text. */
const char *retention_format_space_reason(const struct retention *retention,
					  char text[static RETENTION_REASON_SIZE]);

/*
 * Return the owner to which the symbols and machine code of @task are attributed: `user N`, or
 * `cgroup PATH` for root. The string is interned in @pool. Returns NULL when out of memory.
 */
const char *retention_get_owner(struct pool *pool, const struct task_info *task);

#endif
