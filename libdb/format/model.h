/*
 * The data model of a store. A session is a list of segments. A segment is a contiguous time
 * interval of one daemon run, and is self-contained: image, task and stack node indexes are local
 * to it. Strings are never NULL; those from profiled programs may contain any non-zero byte.
 */
#ifndef MODEL_H
#define MODEL_H
#include <stdint.h>
#include <string.h>

#include "libdb/format/frame.h"

#define STORE_FORMAT 2
#define STORE_EVENTS_MAX 24

/* These values are part of the on-disk format. */
enum image_kind {
	IMAGE_UNKNOWN = 0, /* `[unknown]`: an address outside all known mappings */
	IMAGE_ELF = 1,	   /* an ELF file; has no key if it was unreadable */
	IMAGE_VDSO = 2,	   /* `[vdso]`; the store has a copy, symbols/KEY.elf */
	/*
	 * `/proc/kallsyms` or a user-specified vmlinux; `[kernel]`, with no key, if kernel
	 * addresses were hidden.
	 */
	IMAGE_KERNEL = 3,
	IMAGE_ANON = 4, /* `anon (tgid:N range:0xA-0xB)`: code without symbols */
	/* JIT or interpreted code with symbols: `[java]`, `[python]`, `[jit]` */
	IMAGE_DYNSYM = 5,
	IMAGE_KERNEL_DYNSYM = 6, /* a kernel module (`[ext4]`) or BPF programs (`[bpf]`) */
	IMAGE_KIND_COUNT
};

static inline bool image_is_dynsym(enum image_kind kind)
{
	return kind == IMAGE_DYNSYM || kind == IMAGE_KERNEL_DYNSYM;
}

static inline bool image_is_kernel(enum image_kind kind)
{
	return kind == IMAGE_KERNEL || kind == IMAGE_KERNEL_DYNSYM;
}

struct image_info {
	enum image_kind kind;
	const char *path;     /* path in the process's namespace, without " (deleted)" */
	const char *key;      /* build key (build_key.h) or boot key; may be "" */
	const char *build_id; /* hexadecimal; may be "" */
};

/* The attributes of a thread. A change to any of them creates a new task. */
struct task_info {
	uint32_t tgid, tid;
	/* image index of the executable, or of the kernel for a kernel thread */
	uint32_t executable_image;
	uint32_t uid;		 /* effective uid; UINT32_MAX if unknown */
	const char *comm;	 /* process name */
	const char *thread_name; /* often equal to @comm */
	const char *cgroup;	 /* cgroup path; "" if unknown */
	/* The remaining attributes are 0 or "" if unknown. A writer also accepts NULL. */
	const char *service, *container, *script, *cmdline;
	const char *parent_comm;
	uint32_t parent_tgid;
	int64_t start_ms; /* process start time, in Unix time */
};

/* The unit of an event's period and row values. These values are part of the on-disk format. */
enum event_unit {
	UNIT_OCCURRENCES = 0,
	UNIT_CPU_NANOSECONDS = 1,
	UNIT_BYTES = 2,
	UNIT_OFF_CPU_NANOSECONDS = 3, /* only in a profile; no stored event has this unit */
};

struct event_info {
	const char *name, *description;
	uint64_t period; /* the nominal weight of one sample, in @unit */
	uint64_t unit_mask;
	/* The CPU time of one period, or 0. It is an estimate unless @unit is CPU time. */
	uint64_t period_ns;
	enum event_unit unit;
};

/* Return the unit of the perf event @name. */
static inline enum event_unit event_get_unit(const char *name)
{
	bool is_clock = strcmp(name, "cpu-clock") == 0 || strcmp(name, "task-clock") == 0;
	return is_clock ? UNIT_CPU_NANOSECONDS : UNIT_OCCURRENCES;
}

/*
 * Return whether @event samples running code. Only such events contribute to a segment's sample
 * count.
 */
static inline bool event_is_on_cpu(const struct event_info *event)
{
	return event->unit == UNIT_OCCURRENCES || event->unit == UNIT_CPU_NANOSECONDS;
}

/* Return the period of @event, or 1 if it is unset. */
static inline uint64_t event_get_period(const struct event_info *event)
{
	return event->period ?: 1;
}

/*
 * Return @value divided by the period of @event, rounded to nearest. Reports show this as the
 * sample count.
 */
static inline uint64_t event_count_periods(const struct event_info *event, uint64_t value)
{
	return (value + event_get_period(event) / 2) / event_get_period(event);
}

/* These values are part of the on-disk format. */
enum run_scope {
	SCOPE_MACHINE = 0,
	SCOPE_COMMAND = 1,
	SCOPE_PID = 2,
	SCOPE_CGROUP = 3
};

static inline bool run_scope_is_per_task(enum run_scope scope)
{
	return scope == SCOPE_COMMAND || scope == SCOPE_PID;
}

struct run_info {
	enum run_scope scope;
	const char *target; /* the command without its arguments, the pid or the cgroup */
	const char *host, *cpu_model;
	uint32_t mhz; /* 0 if unknown */
	uint32_t cpu_count;
	bool has_callgraph;
	bool has_waits;
	/* Without @has_waits, why off-CPU time was not recorded. "" or NULL if that is unknown. */
	const char *no_waits_reason;
	bool has_memory; /* usage and OOM kills are recorded */
	/* Why the run has no EVENT_MEMORY_TOUCHED. "" or NULL if it has, or if that is unknown. */
	const char *no_memory_reason;
	/* The Unix time since which the recorder has tracked touched memory; 0 if unknown. */
	int64_t memory_since_ms;
	uint32_t elf_machine; /* the host's architecture, as EM_* of <elf.h> */
	uint64_t boot_id;     /* a hash of the kernel's boot id; 0 if unknown */
	/*
	 * The boot time in Unix time, as seen by this segment: CLOCK_REALTIME minus CLOCK_BOOTTIME.
	 */
	int64_t boot_ms;
	uint32_t event_count;
	struct event_info events[STORE_EVENTS_MAX];
};

/*
 * Return the on-CPU sample count for @values, which holds the sum of row values for each event of
 * @run.
 */
static inline uint64_t run_count_samples(const struct run_info *run, const uint64_t *values)
{
	uint64_t sample_count = 0;
	for (uint32_t i = 0; i < run->event_count; i++)
		if (event_is_on_cpu(&run->events[i]))
			sample_count += event_count_periods(&run->events[i], values[i]);
	return sample_count;
}

/* The reasons why samples were lost. These values are part of the on-disk format. */
enum loss_kind {
	LOSS_OVERRUN = 0,   /* records lost because a ring buffer was full */
	LOSS_THROTTLED = 1, /* samples that the kernel's rate limit suppressed */
	/* samples dropped by the daemon for lack of memory, disk space or CPU time */
	LOSS_DROPPED = 2,
	LOSS_KIND_COUNT
};

/* The aggregate of identical samples within one second, or one time bucket after a roll-up. */
struct sample_row {
	int64_t second;	     /* Unix time */
	uint64_t leaf_frame; /* see frame.h */
	/* The number of samples, or 0 if @value was measured directly and not sampled. */
	uint64_t sample_count;
	uint64_t value;	      /* total weight of the samples, in the event's unit */
	uint32_t caller_node; /* the stack node of the leaf's caller; 0 if there is none */
	uint32_t task;
	uint32_t cpu;
	uint8_t event;
	bool is_truncated;    /* the outermost frames of the stack are missing */
	uint32_t age_seconds; /* for freed memory: time since the allocation */
};

/* Node 0 is the root, which has no frame. A parent's index is lower than those of its children. */
struct stack_node {
	uint64_t frame;
	uint32_t parent;
};

#endif
