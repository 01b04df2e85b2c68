/* The options that control how a profile is loaded. */
#ifndef LOAD_OPTIONS_H
#define LOAD_OPTIONS_H
#include "libpp/model/measure.h"
#include "libpp/symbols/populate.h"

struct query_context;

enum load_axis {
	AXIS_CPU = 1,
	AXIS_TGID = 2,
	AXIS_TID = 4,
};

/* Options for loading a profile. The zero-initialized value aggregates samples by image. */
struct load_options {
	const char *session_dir; /* NULL selects the default, store_path_get_report_default(). */
	/* Its strings and context must outlive the profile. */
	struct populate_options symbols;
	enum profile_measure measure; /* Loaders pass it through specs_resolve_measure(). */
	unsigned int needs;	      /* Bitmask of enum profile_need. */
	/* Bitmask of enum load_axis: what separates classes, in addition to the event. */
	unsigned int separate_axes;
	bool merge_unit_masks;
	/* Select only samples in the application's main executable. */
	bool exclude_dependent;
	bool native;	/* Show interpreter-internal frames. */
	bool no_inline; /* Omit inlined frames, both native and JIT-compiled. */
	/* Hide library and runtime frames; the innermost frame that remains gets their time. */
	bool my_code;
	/* A profile without samples, or without the waits of its measure, is not an error. */
	bool allows_empty;
	bool skips_flush; /* Read what is stored, without asking a running recorder to commit. */
	/* Without NEED_TIMES: the ->time of each sample is the id of its segment. */
	bool separates_segments;
	bool names_waker_services; /* A waker's frame has its service instead of its comm. */
	bool compare_shares;	   /* Loaders copy it to the profile's ->compares_shares. */
	/* With MEASURE_MEMORY: load usage and OOM kills, but no samples. */
	bool usage_only;
	/* The view reads only tasks and states, so stacks may lack restored tail calls. */
	bool tasks_only;
	/* With MEASURE_MEMORY: count every exited process; see memory_history_omit_runs(). */
	bool all_processes;
	/*
	 * With NEED_TIMES: the width of a time bucket. If @bucket_seconds is 0, a round width is
	 * chosen that gives at most @bucket_count_max buckets.
	 */
	uint32_t bucket_seconds, bucket_count_max;
	/* The state that is kept between loads, or NULL; see query_context.h. */
	struct query_context *query_context;
	/* Called for each segment, with @symbols.context. May be NULL. */
	void (*report_progress)(size_t done, size_t total, void *context);
	/* Called with @symbols.context and the reason when a flush is slow. May be NULL. */
	void (*notify_wait)(const char *text, void *context);
};

#endif
