/*
 * libsysreport: symbolizes addresses, and records and queries sysprofd profiles. See library.md in
 * the sysprofd manual.
 *
 * Errors. The library never prints or exits. A function that can fail returns 0 or a negative
 * errno. On failure it leaves its output parameters unchanged, and sysreport_error() returns a
 * message.
 *
 * Ownership. The library does not retain its arguments. The caller closes each handle once, in any
 * order. Closing sets the caller's variable to NULL. With a NULL handle, functions return -EBADF or
 * an empty result, and closing has no effect. The library owns the structs and strings that it
 * returns. Those of a list are valid until that list is closed, even if its resolver or profile is
 * closed first.
 *
 * Versions. Later versions may append members to structs, so get each item from its list, and never
 * use pointer arithmetic on items. Unsupported flags cause -EINVAL.
 *
 * Threads. Only one thread at a time may use a given resolver or profile; different handles are
 * independent. Lists are immutable, so any number of threads may read one. Handles are invalid in
 * the child after fork().
 *
 * Processes. Binaries are parsed in a sandboxed child process, sysprofd-symbols, never in the
 * calling process, which therefore receives SIGCHLD. The library waits for its children by pid.
 *
 * Strings come from the inspected programs, and may contain arbitrary bytes.
 */
#ifndef SYSREPORT_H
#define SYSREPORT_H
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/*
 * Return a one-line message for the calling thread's last failure. It is valid until the next
 * failure.
 */
const char *sysreport_error(void);

enum sysreport_flag {
	SYSREPORT_LINES = 1 << 0, /* source files and lines, from debug information */
	/* frames for inlined functions, from debug information */
	SYSREPORT_INLINES = 1 << 1,
	SYSREPORT_INCLUSIVE = 1 << 2,
	/* The measures that include waits. Without one of them, a profile has CPU samples. */
	SYSREPORT_OFF_CPU = 1 << 3, /* the time that threads waited */
	SYSREPORT_WALL = 1 << 4,    /* the time that threads ran or waited */
	SYSREPORT_WAKERS = 1 << 5,  /* waits, by the code that ended them */
	/* Hide library and runtime frames, as sysreport --my-code does. */
	SYSREPORT_MY_CODE = 1 << 6,
	SYSREPORT_SHARES = 1 << 7, /* a comparison is of percentages instead of costs */
	/* Separate the stacks of each service, container and script. */
	SYSREPORT_SERVICES = 1 << 8,
	SYSREPORT_MEMORY = 1 << 9, /* a measure: the bytes that are still held; see memory.md */
	/* With SYSREPORT_MEMORY: count every exited process, as sysreport --all-processes does. */
	SYSREPORT_ALL_PROCESSES = 1 << 10,
};

/* One function on a stack, or in a chain of inlined calls. */
struct sysreport_frame {
	const struct sysreport_frame *caller; /* NULL in the outermost frame */
	const char *function, *raw_function;  /* demangled and mangled; NULL if unknown */
	const char *image;
	const char *file; /* NULL if unknown */
	uint32_t line;	  /* 0 if unknown */
	uint32_t inlined; /* 1 if it was inlined into @caller */
};

/* A symbolized address. */
struct sysreport_place {
	uint64_t address;
	const char *image;		     /* NULL if the address is not in file or kernel code */
	const char *function, *raw_function; /* NULL if no symbol contains the address */
	/*
	 * The offset from the function's start, or 0 without a function. It may be negative in a
	 * function's .cold section.
	 */
	int64_t offset;
	/* Innermost first, ending with the frame of @function. NULL if @image is NULL. */
	const struct sysreport_frame *frame;
};

/* The change of a row or stack from the first profile of a comparison to the second. */
struct sysreport_difference {
	uint64_t samples_before;
	/* The compared values, in @cost_unit. */
	double cost_before, cost;
	/* "cpus", "cpu_seconds", "threads", "seconds", "bytes" or "percent"; see formats.md. */
	const char *cost_unit;
	double change;	      /* in percent of @cost_before; infinite if that is 0 */
	uint32_t noise;	      /* 1 if the change is not significant */
	int64_t bytes_before; /* -1 without SYSREPORT_MEMORY */
};

/*
 * A group of samples. The members from @symbol to @state, and from @service to @cmdline, are NULL
 * or -1 unless the rows are grouped by them. If the measure includes waits, @event is its name,
 * percentages are of time, and sample counts are not proportional to time. With SYSREPORT_MEMORY,
 * the same holds for bytes.
 */
struct sysreport_row {
	const char *event;
	uint64_t samples; /* self samples, excluding callees */
	/* Includes the samples in callees with SYSREPORT_INCLUSIVE; otherwise equals @samples. */
	uint64_t total;
	double percent, total_percent; /* of the profile's samples of @event */
	const char *symbol, *image, *app, *file, *comm, *cgroup, *host;
	int64_t line, tgid, tid, user; /* @user is a numeric uid */
	const char *state;	       /* such as "lock" or "running" */
	/* The thread time of @samples and of @total, or -1 unless the measure includes waits. */
	double seconds, total_seconds;
	const char *service, *container, *script, *cmdline;
	/* If the rows are grouped by pid: the process of @tgid. Each is NULL or -1 if unknown. */
	const char *process, *parent_process;
	int64_t parent_pid;
	double process_start; /* in Unix time */
	/*
	 * The CPU time of @samples and of @total, and the same per recorded second. They are -1 if
	 * @event does not measure time, or if the measure is not CPU time.
	 */
	double cpu_seconds, total_cpu_seconds, cpus, total_cpus;
	/*
	 * In a comparison, the change of @total; the other members then describe the second
	 * profile. Otherwise NULL.
	 */
	const struct sysreport_difference *difference;
	int64_t bytes, total_bytes; /* of @samples and of @total; -1 without SYSREPORT_MEMORY */
};

struct sysreport_stack {
	const char *event, *comm;
	uint64_t samples;
	double percent;
	/* Innermost first. Code without a symbol is named IMAGE+0xOFFSET, as in reports. */
	const struct sysreport_frame *frame;
	uint32_t truncated; /* 1 if the outermost frames are missing */
	/*
	 * The thread state and the thread time, or NULL and -1 unless the measure includes waits.
	 */
	const char *state;
	double seconds;
	const char *service, *container, *script; /* NULL without SYSREPORT_SERVICES */
	/* These are as in struct sysreport_row. */
	double cpu_seconds, cpus;
	const struct sysreport_difference *difference;
	int64_t bytes;
};

/*
 * The anonymous resident memory and swap of a group of processes, from the kernel's counters. The
 * members from @pid on are -1 or NULL unless they are grouping fields; @pid implies @comm.
 */
struct sysreport_usage {
	int64_t bytes; /* at the end of the time range */
	int64_t growth_bytes, peak_bytes;
	int64_t swap_bytes;   /* included in @bytes */
	int64_t shared_bytes; /* not included in @bytes */
	int64_t oom_kills;
	int64_t bytes_before; /* in a comparison, @bytes of the first profile; otherwise -1 */
	int64_t pid, user;
	const char *service, *container, *script, *cmdline, *comm, *app, *cgroup, *host;
};

/* A process that the kernel killed for lack of memory. */
struct sysreport_oom_kill {
	double time; /* in Unix time */
	int64_t pid;
	int64_t bytes;	     /* the victim's anonymous resident memory and swap */
	int64_t limit_bytes; /* -1 if unknown */
	const char *service, *comm;
	const char *limit_cgroup; /* NULL if the machine ran out of memory */
	/* With SYSREPORT_MEMORY: the function with most of the victim's samples, or NULL. */
	const char *symbol;
};

/* A result list whose items have one of the types above. */
struct sysreport_list;

size_t sysreport_list_size(const struct sysreport_list *list);
/* These return NULL if @index is out of range or @list has another item type. */
const struct sysreport_place *sysreport_list_place(const struct sysreport_list *list, size_t index);
const struct sysreport_row *sysreport_list_row(const struct sysreport_list *list, size_t index);
const struct sysreport_stack *sysreport_list_stack(const struct sysreport_list *list, size_t index);
const struct sysreport_usage *sysreport_list_usage(const struct sysreport_list *list, size_t index);
const struct sysreport_oom_kill *sysreport_list_oom_kill(const struct sysreport_list *list,
							 size_t index);
void sysreport_list_close(struct sysreport_list **list);

/* Resolves addresses and names. Symbol data is cached per build in $XDG_CACHE_HOME/sysprofd. */
struct sysreport_resolver;

/*
 * Open a resolver for the link-time addresses of the executable or shared library @path, as nm(1)
 * shows them.
 */
int sysreport_resolver_open_file(const char *path, struct sysreport_resolver **resolver);
/*
 * Open a resolver for the process @pid. Each call rereads its mappings, and returns -ESRCH once it
 * has exited.
 */
int sysreport_resolver_open_pid(int pid, struct sysreport_resolver **resolver);
/*
 * Open a resolver for the running kernel, its modules and its BPF programs. Returns -EPERM if the
 * kernel hides its addresses.
 */
int sysreport_resolver_open_kernel(struct sysreport_resolver **resolver);
void sysreport_resolver_close(struct sysreport_resolver **resolver);

/*
 * Symbolize the @count entries of @addresses into the list *@results, in the same order. @flags may
 * contain SYSREPORT_LINES and SYSREPORT_INLINES. The first calls for a build read its debug
 * information; later calls use an index of all source lines.
 */
int sysreport_resolver_lookup(struct sysreport_resolver *resolver, const uint64_t *addresses,
			      size_t count, unsigned int flags, struct sysreport_list **results);

/*
 * Set *@results to the start addresses of the functions that match @pattern, sorted by address.
 * @pattern is a mangled or demangled name or glob(7) pattern; a C++ name needs no parameter list.
 * Aliases also match, but each result has the function's primary name. An indirect function (IFUNC)
 * has no address of its own, so it is omitted; if @pattern is its name, a warning is added.
 */
int sysreport_resolver_find(struct sysreport_resolver *resolver, const char *pattern,
			    unsigned int flags, struct sysreport_list **results);

/*
 * Return one warning line for each image that has caused an error, and for each search for an
 * indirect function. The string is valid until the next call on @resolver.
 */
const char *sysreport_resolver_warnings(struct sysreport_resolver *resolver);

/* A set of samples in memory. It holds no store open. */
struct sysreport_profile;

/*
 * Load the samples of @store that @specification selects. If @store is NULL, the default store of
 * sysreport(1) is used. @specification is a NULL-terminated array of sysreport(1) command-line
 * arguments, or NULL for all samples. Two specifications in braces load a comparison.
 *
 * @flags may contain SYSREPORT_LINES, SYSREPORT_INLINES, SYSREPORT_MY_CODE, SYSREPORT_SHARES,
 * SYSREPORT_SERVICES, SYSREPORT_ALL_PROCESSES and one measure; without a measure, the tag `state:`
 * implies SYSREPORT_WALL. Returns -ENODATA if no sample matches, or if the measure was not
 * recorded. With SYSREPORT_MEMORY, usage without samples is sufficient, and adds a warning.
 */
int sysreport_profile_query(const char *store, const char *const *specification, unsigned int flags,
			    struct sysreport_profile **profile);

/*
 * Recording options. Zero-initialize the struct, set @size, and set @command or @seconds. A library
 * that is older than the caller's header returns -E2BIG if a member that it does not support is
 * set.
 */
struct sysreport_recording {
	size_t size; /* sizeof(struct sysreport_recording) */
	/* NULL-terminated argv. The command inherits the caller's standard streams. */
	const char *const *command;
	double seconds;		/* maximum duration, for @pid or the whole machine */
	const char *event;	/* as for sysprofd --event; NULL for the default */
	const char *keep;	/* a new directory for a persistent store, or NULL */
	int pid;		/* 0 for the whole machine */
	unsigned int frequency; /* in Hz; 0 for sysprofd's default */
};

/*
 * Run sysprofd, wait for it to exit, and load all recorded samples into *@profile. A nonzero exit
 * status of the command is not an error. @flags is as for sysreport_profile_query().
 */
int sysreport_profile_record(const struct sysreport_recording *recording, unsigned int flags,
			     struct sysreport_profile **profile);
void sysreport_profile_close(struct sysreport_profile **profile);

/* Return "cpu", "off-cpu", "wall", "wakers" or "memory"; "" if @profile is NULL. */
const char *sysreport_profile_measure(const struct sysreport_profile *profile);

/*
 * Group the samples by the comma-separated fields in @by, as for sysreport --by ("symbol,image").
 * *@rows has one row per group and event, in descending order of sample count. "file" and "line"
 * require a profile loaded with SYSREPORT_LINES. @flags may contain SYSREPORT_INCLUSIVE.
 * "cmdline" fails with -ENODATA if no command line was recorded.
 *
 * "state" requires a measure that includes waits. With such a measure, the rows are in descending
 * order of time, and "symbol" and "line" imply "state".
 *
 * The rows of a comparison are in descending order of their change in cost.
 */
int sysreport_profile_rows(struct sysreport_profile *profile, const char *by, unsigned int flags,
			   struct sysreport_list **rows);

/* Set *@stacks to the distinct stacks, sorted in the same way as rows. */
int sysreport_profile_stacks(struct sysreport_profile *profile, struct sysreport_list **stacks);

/*
 * Group the memory usage by the fields in @by, which must be attributes of a process, in the order
 * of sysreport --memory --by. Returns -EINVAL without SYSREPORT_MEMORY.
 */
int sysreport_profile_usage(struct sysreport_profile *profile, const char *by,
			    struct sysreport_list **usage);

/* Set *@kills to the OOM kills in time order; in a comparison, to those of the second profile. */
int sysreport_profile_oom_kills(struct sysreport_profile *profile, struct sysreport_list **kills);

/*
 * Set *@text to the output of sysreport --format=openmetrics for @profile. It has both CPU time and
 * waits if the measure is SYSREPORT_WALL. The string is valid until @profile is closed.
 */
int sysreport_profile_format_openmetrics(struct sysreport_profile *profile, const char **text);

/*
 * Return the exit status of the recorded command, as a shell reports it, or 0 if there was no
 * command. Returns -ECHILD if the status is unavailable, because the caller ignores SIGCHLD or has
 * reaped the library's child process.
 */
int sysreport_profile_status(const struct sysreport_profile *profile);

/*
 * Return warning lines about lost samples, truncated stacks and missing symbols, or "". The string
 * is valid until @profile is closed.
 */
const char *sysreport_profile_warnings(struct sysreport_profile *profile);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
