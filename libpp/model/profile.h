/*
 * The data model of all reports: sample counts by stack, task, column and time.
 *
 * A loader fills a profile with the profile_add_*() functions and then calls profile_finish();
 * load.h is the loader for stores. All items and strings are interned and live as long as the
 * profile, so they can be compared by pointer. Strings are never NULL, and contain unescaped bytes
 * from profiled programs (see escape.h). Each @id is the item's index in its array. The arrays may
 * contain items that no sample references.
 *
 * A differential profile has two sources, selected by a diff index: 0 for the baseline and 1 for
 * the comparison. Any other profile has only source 0.
 *
 * If the profile's measure includes waits, every count and total is in microseconds, the profile
 * has one event, and each sample has a state and a separate number of samples really taken. The
 * state is not a frame of the stack. With MEASURE_MEMORY, the same holds with bytes, and without
 * states.
 */
#ifndef PROFILE_H
#define PROFILE_H
#include "libdb/format/model.h"
#include "libpp/model/measure.h"
#include "libpp/model/memory_usage.h"
#include "libpp/model/thread_state.h"
#include "libpp/model/times.h"
#include "libpp/model/tree.h"
#include "libutil/cleanup.h"
#include "libutil/pool.h"

/* The value of a CPU, process, thread or user field that is aggregated over all values. */
#define PROFILE_ALL UINT32_MAX
#define PROFILE_CLASSES_MAX 4096

struct error;
struct symtab;

/* The attributes that a view requires. Other attributes are merged, and are never loaded. */
enum profile_need {
	/* Without this flag, each image is treated as one function. */
	NEED_FUNCTIONS = 1 << 0,
	/* The source position at which each function starts. */
	NEED_FUNCTION_LINES = 1 << 1,
	NEED_ADDRESSES = 1 << 2, /* The address of each location. */
	NEED_LINES = 1 << 3,	 /* The source position of each location. */
	NEED_STACKS = 1 << 4,	 /* Without this flag, a stack may consist of its leaf only. */
	NEED_INLINES = 1 << 5,	 /* Frames for inlined functions, from debug information. */
	NEED_TIMES = 1 << 6,
	/* This flag and the next three select fields of struct profile_task. */
	NEED_TGID = 1 << 7,
	NEED_TID = 1 << 8,
	NEED_USER = 1 << 9,
	NEED_CGROUP = 1 << 10,
	/* With NEED_TIMES: use narrower time buckets, for a chart. */
	NEED_CHART_TIMES = 1 << 11,
	NEED_SERVICE = 1 << 12, /* The service, container and script of each task. */
	NEED_CMDLINE = 1 << 13,
	NEED_USAGE = 1 << 14, /* With MEASURE_MEMORY: the ->usage of each source. */
	/* With METRIC_LIVE: also load METRIC_ALLOCATED, as a second event. */
	NEED_ALLOCATIONS = 1 << 15,
	/* With NEED_LINES: inlined code has the line of its outermost call. */
	NEED_CALL_SITES = 1 << 20,
};

/* One build of a binary at one path. Reports merge the builds that have the same @info.path. */
struct profile_image {
	uint32_t id;
	struct image_info info;
	const char *base_name;
};

struct profile_function {
	uint32_t id;
	/* The first build in which the function was found. */
	const struct profile_image *image;
	const char *name, *raw_name;
	const char *file; /* "" if unknown */
	uint32_t line;	  /* 0 if unknown */
	/* These three fields are set only for dynamic symbols, and are 0 if unknown. */
	uint32_t column, signature; /* See dynsym_identity.h. */
	uint32_t last_line;	    /* The highest sampled line. */
	/* In a difference: how far the start has moved since the baseline, in lines. */
	int32_t line_shift;
	bool has_same_length; /* In a difference: the code after it has moved equally far. */
	/* In a difference: the function was edited, so its lines were aligned by their samples. */
	bool has_inferred_lines;
	/* A source has samples of several versions, whose lines are aligned with the latest. */
	bool has_several_versions;
	/* The lines of its versions cannot be told apart, so its frames have none. */
	bool has_ambiguous_lines;
	bool has_symbol; /* False for code that no symbol covers. */
	/*
	 * The entry represents the inlined instances of a native function, and has no address
	 * range.
	 */
	bool is_inlined;
	uint64_t address, size; /* The link-time address and the size; 0 if unknown. */
	/* NULL if the loader has none. A dynamic symbol table is set only with NEED_ADDRESSES. */
	struct symtab *symtab;
	uint64_t start; /* The start offset in @symtab. */
};

enum location_flag {
	LOCATION_INLINED = 1, /* The frame is inlined into its parent frame. */
	/* The frame was removed by a tail call and has been reconstructed. */
	LOCATION_TAIL_CALL = 2,
	/* Only during profile_finish(): the line is that of an older version of the function. */
	LOCATION_OLD_VERSION = 4,
};

/* One frame of a stack. */
struct profile_location {
	uint32_t id;
	unsigned int flags;
	const struct profile_function *function;
	const struct profile_image *image;
	const char *file; /* Set with NEED_LINES. @file is "" and @line is 0 if unknown. */
	uint32_t line;
	/* The link-time address. This field and the next two require NEED_ADDRESSES. */
	uint64_t address;
	struct symtab *symtab; /* NULL if the loader has no symbol table. */
	uint64_t offset;
};

/* The attributes of the task that a sample was taken in. */
struct profile_task {
	uint32_t id;
	uint32_t tgid, tid, uid;
	const struct profile_image *application;
	const char *comm, *thread, *cgroup, *host;
	const char *labels; /* `name=value,...`, if the loader provides labels. */
	/* The name of @uid on another host, or "" if unknown. NULL for a user of this machine. */
	const char *user;
	/*
	 * Set with NEED_SERVICE. @container and @script are "" if the task has none. For a task
	 * that was recorded without a service, @service is the base name of its application.
	 */
	const char *service, *container, *script;
	const char *cmdline; /* Set with NEED_CMDLINE; "" unless it was recorded. */
	/* Set with NEED_TGID; "" or 0 if unknown. A reused @tgid has another @start_ms. */
	const char *parent_comm;
	uint32_t parent_tgid;
	int64_t start_ms; /* The start of the process, in Unix time. */
};

struct profile_event {
	uint32_t id;
	struct event_info info; /* Its period is the number of events per count. */
	bool is_weighted;	/* Samples with longer periods were scaled to that period. */
};

/*
 * A profile class: an event, optionally for one CPU, process or thread. Each class has its own
 * report columns; counts of different classes are never summed.
 */
struct profile_class {
	uint32_t id;
	uint32_t cpu, tgid, tid;
	const struct profile_event *event;
	uint64_t total[2]; /* The sum of the counts, by diff index. */
	/* The sum of the squared weights (in counts) of the recorded samples, by diff index. */
	double squared_weights[2];
	uint64_t sample_counts[2]; /* The sum of the samples' ->sample_count, by diff index. */
	/* The ratio of costs that the machine's speed may explain; see speed_ratio.h. */
	double speed_ratio;
};

struct profile_sample {
	uint64_t count;
	/* With NEED_TIMES, the start of the time bucket in Unix seconds; otherwise 0. */
	int64_t time;
	uint32_t node; /* The leaf node, in ->stacks. */
	/*
	 * The ancestor of @node that has the self time, or 0 if @node has it. Every wait ends in
	 * the scheduler, so another frame is credited. Read it with profile_get_self_node().
	 * Without NEED_STACKS, the stack of a wait ends at the credited frame.
	 */
	uint32_t self_node;
	/* If the measure includes waits, the number of samples really taken; otherwise unused. */
	uint32_t sample_count;
	uint32_t task;
	uint16_t class;
	uint8_t state;	    /* enum thread_state; STATE_RUNNING for a CPU sample. */
	uint8_t diff_index; /* 1 for the comparison profile of a diff, otherwise 0. */
	bool is_truncated;  /* The outermost frames of the stack are missing. */
};

struct profile_span {
	int64_t start_ms, end_ms;
};

/* The metadata of one source, for the report header. A loader sets the fields that it has. */
struct profile_source {
	ARRAY(const char *) stores, sessions;
	const char *selection;		  /* The specification as the user entered it, or NULL. */
	ARRAY(struct profile_span) spans; /* The recorded intervals, sorted and disjoint. */
	int64_t recorded_ms;	     /* The total duration of @spans, set by profile_finish(). */
	uint32_t rounded_to_seconds; /* The resolution to which the time range was widened, or 0. */
	/* Properties of the latest run. The strings are NULL if there is no run. */
	const char *cpu_model, *host, *target;
	enum run_scope scope;
	uint32_t mhz, cpu_count;
	/* Totals of all samples in the time range, including those that are not selected. */
	double total_busy_seconds;
	/* Recorded time multiplied by the CPU count; 0 unless all runs were system-wide. */
	double cpu_capacity_seconds;
	uint64_t recorded_count, losses[LOSS_KIND_COUNT], damaged_count;
	/* One line per corrupt file, describing the lost data. */
	ARRAY(const char *) damage_messages;
	/* Totals of the selected samples, maintained by profile_add_sample(). */
	uint64_t total, truncated_count;
	bool has_waits;		    /* Off-CPU time was recorded in some part of the time range. */
	uint32_t command_run_count; /* The number of runs, set by profile_finish(). */
	/* Some run has another scope than SCOPE_COMMAND, or the time range omits a part of it. */
	bool has_partial_runs;
	/* The OOM kills of the selected tasks, sorted by time. Every measure loads them. */
	ARRAY(struct profile_oom_kill) oom_kills;
	bool has_memory; /* Memory was recorded in some part of the time range. */

	/* These three fields are set only with MEASURE_MEMORY. */
	ARRAY(struct usage_change) usage_changes; /* Sorted by time. */
	ARRAY(struct profile_usage) usage;	  /* Sorted by task and then by time. */
	struct memory_totals memory;

	/* The remaining fields are set only if the measure includes waits. */
	/* The ->no_waits_reason of each run without off-CPU time; "" if that is unknown. */
	ARRAY(const char *) no_waits_reasons;
	/* The time in STATE_IDLE that is omitted because the specification has no `state:`. */
	uint64_t idle_microseconds;
};

/*
 * The operations on a loader's resources, which the profile's symbol tables depend on. A loader
 * embeds this struct in its own state.
 */
struct profile_backend {
	/* Free the resources and the struct that embeds @backend. */
	void (*destroy)(struct profile_backend *backend);
};

struct profile {
	ARRAY(struct profile_image *) images;
	ARRAY(struct profile_function *) functions;
	ARRAY(struct profile_location *) locations;
	ARRAY(struct profile_task *) tasks;
	ARRAY(struct profile_event *) events;
	/* After profile_finish(): sorted, and without empty classes. */
	ARRAY(struct profile_class *) classes;
	struct tree stacks; /* Outermost frames first; the labels are location ids. */
	/* Unique by all fields other than the counts. */
	ARRAY(struct profile_sample) samples;

	enum profile_measure measure;	  /* A loader sets it before it adds anything. */
	enum memory_metric memory_metric; /* Likewise, with MEASURE_MEMORY. */
	uint32_t source_count;		  /* 2 for a differential profile, otherwise 1. */
	struct profile_source sources[2];
	bool compares_shares;		 /* A difference compares shares rather than costs. */
	ARRAY(const char *) diagnostics; /* Single-line messages for the report header. */
	uint32_t bucket_seconds;	 /* With NEED_TIMES, the width of a time bucket. */
	/* Buckets start at this Unix time plus a multiple of @bucket_seconds. */
	int64_t bucket_origin;

	struct pool strings;
	struct pool image_keys, function_keys, location_keys, task_keys, event_keys, class_keys;
	struct map samples_by_hash;
	struct profile_backend *backend; /* Owned by the profile. May be NULL. */
};

/*
 * Create an empty profile. Like all functions here that return a pointer, it returns NULL when out
 * of memory.
 */
struct profile *profile_create(uint32_t source_count);
void profile_destroy(struct profile *profile);
DEFINE_CLEANUP(struct profile *, profile_destroy)

/*
 * Destroy the backend of @profile, if it has one. The profile remains usable, but the symbol tables
 * of its functions and locations must no longer be accessed. profile_destroy() also does this.
 */
void profile_release_backend(struct profile *profile);

/*
 * Each of these functions returns the interned item equal to @prototype, adding a copy if there is
 * none. NULL strings are treated as "".
 */
const struct profile_image *profile_add_image(struct profile *profile,
					      const struct image_info *prototype);
struct profile_function *profile_add_function(struct profile *profile,
					      const struct profile_function *prototype);
const struct profile_location *profile_add_location(struct profile *profile,
						    const struct profile_location *prototype);
const struct profile_task *profile_add_task(struct profile *profile,
					    const struct profile_task *prototype);
/* Events are compared without their periods; the period of the first one added is retained. */
struct profile_event *profile_add_event(struct profile *profile,
					const struct event_info *prototype);
/*
 * Find or add the only event of a profile whose measure includes waits. It has the measure's name,
 * UNIT_OFF_CPU_NANOSECONDS, and a ->period and ->period_ns of 1000.
 */
struct profile_event *profile_add_measure_event(struct profile *profile);
/* Find or add the event for @metric. It has UNIT_BYTES and a ->period of 1. */
struct profile_event *profile_add_memory_event(struct profile *profile, enum memory_metric metric);
/* Find or add the class equal to @prototype. Returns its id, or -errno. */
long profile_add_class(struct profile *profile, const struct profile_class *prototype,
		       struct error *err);

/* These functions return 0 or -ENOMEM. The node of @sample must be a node of ->stacks. */
int profile_add_sample(struct profile *profile, const struct profile_sample *sample,
		       double squared_weights);
/* Restore the uniqueness of ->samples after their nodes or tasks were changed. */
int profile_merge_equal_samples(struct profile *profile);
int profile_add_span(struct profile_source *source, int64_t start_ms, int64_t end_ms);
/* Append a copy of @prototype and its strings to the OOM kills of source @diff_index. */
int profile_add_oom_kill(struct profile *profile, uint32_t diff_index,
			 const struct profile_oom_kill *prototype);
/* Append @text to @array, an ARRAY(const char *) of @profile, unless it is already present. */
int profile_add_text(struct profile *profile, void *array, const char *text);

/* Remove the samples, classes and source metadata, so that loading can restart. */
void profile_clear(struct profile *profile);

/*
 * Sort the classes and spans, and unify the versions of each function (see versions.h), which may
 * renumber the nodes. Nothing can be added afterwards. Returns 0 or -errno.
 */
int profile_finish(struct profile *profile, struct error *err);

static inline const struct profile_location *
profile_get_node_location(const struct profile *profile, uint32_t node)
{
	return profile->locations.items[profile->stacks.nodes.items[node].label];
}

/* Return the node of @sample that flat views, self columns and annotations credit. */
static inline uint32_t profile_get_self_node(const struct profile_sample *sample)
{
	return sample->self_node ?: sample->node;
}

/* Return the name of the user of @task, or NULL if it is unknown. Not thread-safe. */
const char *profile_get_user_name(const struct profile_task *task);

/* Return the start of the time bucket that contains @second. */
static inline int64_t profile_get_bucket_start(const struct profile *profile, int64_t second)
{
	return profile->bucket_origin +
	       times_round_down(second - profile->bucket_origin, profile->bucket_seconds);
}

/* Return the number of columns. A column is a combination of a class and a diff index. */
static inline uint32_t profile_get_column_count(const struct profile *profile)
{
	return profile->classes.count * profile->source_count;
}

/*
 * Return the length of the count arrays of tables and call trees. Such an array has a count for
 * each column. If the measure includes waits, these are followed by a sample count for each column.
 */
static inline uint32_t profile_get_counts_length(const struct profile *profile)
{
	return profile_get_column_count(profile) << measure_has_sample_counts(profile->measure);
}

/* Return the number of samples in @column of the count array @counts. */
static inline uint64_t profile_get_sample_count(const struct profile *profile,
						const uint64_t *counts, uint32_t column)
{
	return counts[profile_get_counts_length(profile) - profile_get_column_count(profile) +
		      column];
}

static inline uint32_t profile_get_column_index(const struct profile *profile, uint32_t class,
						uint32_t diff_index)
{
	return class * profile->source_count + diff_index;
}

/* Add @sample to @column of the count array @counts, which has @column_count columns. */
static inline void profile_accumulate_sample(const struct profile *profile,
					     const struct profile_sample *sample, uint64_t *counts,
					     uint32_t column, uint32_t column_count)
{
	counts[column] += sample->count;
	if (measure_has_sample_counts(profile->measure))
		counts[column_count + column] += sample->sample_count;
}

static inline uint64_t profile_get_column_total(const struct profile *profile, uint32_t column)
{
	return profile->classes.items[column / profile->source_count]
		->total[column % profile->source_count];
}

/*
 * Compare two arrays of counts, indexed by column, for sorting in descending order. Classes are
 * compared in order; within a class, the comparison profile takes precedence over the baseline.
 */
int profile_compare_counts(const struct profile *profile, const uint64_t *a, const uint64_t *b);

/* Return whether @profile has any sample of @event. */
static inline bool profile_has_event(const struct profile *profile,
				     const struct profile_event *event)
{
	array_for_each(class, &profile->classes)
		if ((*class)->event == event)
			return true;
	return false;
}

/*
 * Return the CPU time of the selected samples of source @diff_index, or 0 if no event measures
 * time. If the measure includes waits, this is the thread time in all selected states.
 */
double profile_get_busy_seconds(const struct profile *profile, uint32_t diff_index);

/* Return the number of selected samples of source @diff_index, as reports show it. */
uint64_t profile_count_samples(const struct profile *profile, uint32_t diff_index);

/*
 * Return the effective sample size of @class in source @diff_index: the number of equally weighted
 * samples with the same statistical precision. Weighting increases counts without increasing their
 * precision.
 */
double profile_count_effective_samples(const struct profile_class *class, uint32_t diff_index);

#endif
