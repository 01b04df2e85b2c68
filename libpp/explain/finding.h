/* The results of `sysreport --explain`, as data. doc/explain.md defines the kinds of finding. */
#ifndef FINDING_H
#define FINDING_H
#include "libpp/model/thread_state.h"
#include "libutil/pool.h"

/* Each ROW(identifier, name) defines FINDING_identifier, which users know as @name. */
#define FINDING_KINDS(ROW)                                                                         \
	ROW(NEW_PROCESS, "new-process")                                                            \
	ROW(NEW_BUILD, "new-build")                                                                \
	ROW(GARBAGE_COLLECTION, "garbage-collection")                                              \
	ROW(COSTLIER_PATH, "costlier-path")                                                        \
	ROW(MORE_WORK, "more-work")                                                                \
	ROW(MORE_CPU, "more-cpu")                                                                  \
	ROW(LOCK_CONTENTION, "lock-contention")                                                    \
	ROW(DEADLOCK, "deadlock")                                                                  \
	ROW(DISK_WAIT, "disk-wait")                                                                \
	ROW(UPSTREAM_WAIT, "upstream-wait")                                                        \
	ROW(OTHER_WAIT, "other-wait")                                                              \
	ROW(CPU_QUOTA, "cpu-quota")                                                                \
	ROW(CPU_CONTENTION, "cpu-contention")                                                      \
	ROW(MEMORY_GROWTH, "memory-growth")                                                        \
	ROW(RECLAIM, "reclaim")                                                                    \
	ROW(OOM_KILL, "oom-kill")

#define FINDING_KIND_ENUMERATOR(identifier, name) FINDING_##identifier,
enum finding_kind {
	FINDING_KINDS(FINDING_KIND_ENUMERATOR) FINDING_KIND_COUNT
};

#define FINDING_KIND_NAME(identifier, name) name,
static inline const char *finding_get_kind_name(enum finding_kind kind)
{
	static const char *const names[] = { FINDING_KINDS(FINDING_KIND_NAME) };
	return names[kind];
}

enum finding_unit {
	FINDING_UNIT_CPUS,
	FINDING_UNIT_THREADS, /* Seconds of waiting per second. */
	FINDING_UNIT_BYTES,
};

/* A half-open interval of Unix seconds. It is empty if @start equals @end. */
struct time_range {
	int64_t start, end;
};

struct call_path_frame {
	const char *function, *image;
	const char *file; /* "" if unknown. */
	uint32_t line;	  /* The line that accounts for most of the change; 0 if unknown. */
	/* The frame is in the kernel, a runtime or a library that the path's function uses. */
	bool is_library;
};

/* The most specific sequence of calls that accounts for most of a change. */
struct call_path {
	ARRAY(struct call_path_frame) frames; /* Outermost first. Empty if there is no such path. */
	/* The index of the frame to name: the innermost one of the program's own code. */
	size_t function_index;
	double share; /* The fraction of the change that is in that frame's function, up to 1. */
	/* The cost of that function and its callees, in the finding's unit. */
	double before, during;
};

/* Return the frame that names @path, or NULL if @path is empty. */
static inline const struct call_path_frame *call_path_get_function(const struct call_path *path)
{
	return path->frames.count ? &path->frames.items[path->function_index] : NULL;
}

/*
 * One change in one service. Its strings belong to the explanation, are never NULL, and contain
 * unescaped bytes from profiled programs (see escape.h), except for @command.
 */
struct finding {
	enum finding_kind kind;
	const char *service;
	const char *summary; /* What happened, as a phrase without the service, times or amounts. */

	struct time_range range;
	struct time_range baseline;  /* Empty if the finding is not a comparison. */
	uint32_t resolution_seconds; /* The precision of @range. */
	/* If false, the change extends to that end of the data that was examined. */
	bool has_onset, has_ended;
	/* The number of days on which it occurred at this time of day; 0 unless it recurs. */
	uint32_t recurrence_days;

	enum finding_unit unit;
	enum thread_state state; /* STATE_RUNNING unless @unit is FINDING_UNIT_THREADS. */
	/* Means over @baseline and @range. For bytes: the usage at the onset, and the peak. */
	double before, during;
	struct call_path path;

	/* The process that is new, was restarted or was killed; otherwise "" and 0. */
	const char *process, *parent_process;
	uint32_t pid; /* 0 if there are several. */

	/* The service that held the lock or the CPU, or that ended the waits; "" if unknown. */
	const char *holder_service;
	/* The code that released the lock. For a deadlock, the code of another blocked thread. */
	struct call_path holder_path;
	/* The index plus 1 of the finding that wakers show to be the cause, or 0. */
	uint32_t cause_number;

	double score; /* The ranking key, which has no unit. */
	/* A shell command that shows more. It is quoted, and has only printable characters. */
	const char *command;
};

struct explanation {
	/* Sorted by descending score. A cause precedes its victims. */
	ARRAY(struct finding) findings;
	struct time_range range; /* The recorded part of the selected range. */
	/* The baseline of @range as a whole. Empty after a scan, or with too little history. */
	struct time_range baseline;
	bool is_scan; /* The range is long or unbounded, so each finding has its own baseline. */
	/* If false, too little was recorded for any comparison; @notes say what is missing. */
	bool has_enough_history;
	bool has_waits, has_memory;  /* What was examined, in addition to CPU time. */
	uint32_t resolution_seconds; /* The widest time bucket that was examined. */
	ARRAY(const char *) notes;   /* Unescaped single-line messages, such as gaps. */
	struct pool strings;
};

void finding_free(struct finding *finding);
void explanation_free(struct explanation *explanation);

#endif
