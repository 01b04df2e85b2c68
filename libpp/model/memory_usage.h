/* The memory usage, the OOM kills and the memory totals of a profile. */
#ifndef MEMORY_USAGE_H
#define MEMORY_USAGE_H
#include "libdb/format/memory.h"

/* What the samples of MEASURE_MEMORY count. Each metric is an event of the profile. */
enum memory_metric {
	METRIC_RESIDENT,  /* Pages that were first touched in the range and are still held. */
	METRIC_LIVE,	  /* Bytes that malloc returned in the range and that are not yet freed. */
	METRIC_ALLOCATED, /* Bytes that malloc returned in the range. */
	MEMORY_METRIC_COUNT
};

/* Return the name of the event of @metric, which is also its value in `event:`. */
static inline const char *memory_metric_get_name(enum memory_metric metric)
{
	static const char *const names[MEMORY_METRIC_COUNT] = { "resident", "malloc-live",
								"malloc-allocated" };
	return names[metric];
}

static inline enum memory_role memory_metric_get_acquired_role(enum memory_metric metric)
{
	return metric == METRIC_RESIDENT ? MEMORY_ROLE_TOUCHED : MEMORY_ROLE_ALLOCATED;
}

/* Return the role of the rows that @metric subtracts, or MEMORY_ROLE_NONE. */
static inline enum memory_role memory_metric_get_released_role(enum memory_metric metric)
{
	if (metric == METRIC_ALLOCATED)
		return MEMORY_ROLE_NONE;
	return metric == METRIC_RESIDENT ? MEMORY_ROLE_RELEASED : MEMORY_ROLE_FREED;
}

/* Return the size that reports call usage: anonymous memory and swap. */
static inline uint64_t memory_sizes_get_usage(const struct memory_sizes *sizes)
{
	return sizes->anon_bytes + sizes->swap_bytes;
}

/* The ->second of a change that is part of the usage at the start of the range. */
#define USAGE_INITIAL INT64_MIN

/* A change of the usage of one process. */
struct usage_change {
	int64_t second;		   /* Unix time, or USAGE_INITIAL */
	struct memory_sizes delta; /* modulo 2^64 */
	uint32_t task;		   /* a profile task */
	uint32_t sequence;	   /* orders the changes within one second */
};

/* The usage of a set of processes in an interval. */
struct usage_summary {
	struct memory_sizes sizes; /* at the end */
	uint64_t start_bytes, peak_bytes;
};

/* Apply @change to @summary. The changes must be applied in their sorted order. */
static inline void usage_summary_apply(struct usage_summary *summary,
				       const struct usage_change *change)
{
	summary->sizes.anon_bytes += change->delta.anon_bytes;
	summary->sizes.shared_bytes += change->delta.shared_bytes;
	summary->sizes.swap_bytes += change->delta.swap_bytes;
	uint64_t bytes = memory_sizes_get_usage(&summary->sizes);
	if (change->second == USAGE_INITIAL)
		summary->start_bytes = summary->peak_bytes = bytes;
	else if (bytes > summary->peak_bytes)
		summary->peak_bytes = bytes;
}

/* Make the end of @summary the start of its next interval. */
static inline void usage_summary_restart(struct usage_summary *summary)
{
	summary->start_bytes = summary->peak_bytes = memory_sizes_get_usage(&summary->sizes);
}

static inline int64_t usage_summary_get_growth(const struct usage_summary *summary)
{
	return memory_sizes_get_usage(&summary->sizes) - summary->start_bytes;
}

/*
 * The summed usage of the processes that share the profile task @task, at the end of a time
 * bucket. It holds until that task's next entry.
 */
struct profile_usage {
	int64_t time; /* the start of the bucket in Unix seconds; 0 without NEED_TIMES */
	struct memory_sizes sizes;
	uint64_t peak_bytes; /* the highest sum of anonymous memory and swap in the bucket */
	uint32_t task;
	/* @sizes is the usage at the start of the range, before the first bucket. */
	bool is_initial;
};

/* Its strings belong to the profile. */
struct profile_oom_kill {
	struct oom_kill kill; /* @kill.task is a profile task */
	/* The victim, regardless of the profile's needs. */
	const char *service, *comm;
	uint32_t tgid;
	const char *host; /* NULL unless the profile is of a fleet */
	/* With memory samples: the function that is credited with most of the victim's, or NULL. */
	const char *function;
	uint64_t function_bytes;
};

/* A process that exists at the end of the range. Its strings belong to the profile. */
struct living_process {
	uint32_t tgid;
	const char *name;     /* its script, or the base name of its executable */
	const char *function; /* is credited with @function_bytes, the largest part of @bytes */
	uint64_t bytes, function_bytes;
};

/* The totals of one source of MEASURE_MEMORY. */
struct memory_totals {
	struct usage_summary usage; /* of all selected processes, in the whole range */
	bool has_stacks;	    /* The metric was recorded in some part of the time range. */
	/* Why some part lacks the metric; "" if that is unknown, and NULL if no part does. */
	const char *no_stacks_reason;
	/* The part of the samples that processes held when they exited, including OOM victims. */
	uint64_t exited_bytes;
	/* The bytes of exited processes that have no samples; see memory_history_omit_runs(). */
	uint64_t omitted_bytes;
	uint32_t exited_count, omitted_count; /* the numbers of those processes */
	/*
	 * With METRIC_RESIDENT, the usage at the end that has no samples: memory that predates the
	 * range or a restart of the recorder, and the rest. Both are 0 if the selection depends on
	 * stacks or threads.
	 */
	uint64_t older_bytes, unattributed_bytes;
	/* The latest restart of the recorder that excluded a process's older samples, or 0. */
	int64_t restart_ms;
	struct living_process largest; /* the one with the most sampled bytes; zeroed if none */
};

#endif
