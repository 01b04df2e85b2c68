#include "daemon/supervisor/events.h"

#include <ctype.h>
#include <glob.h>
#include <inttypes.h>
#include <limits.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "daemon/supervisor/cpus.h"
#include "daemon/supervisor/events_pfm.h"
#include "libutil/array.h"
#include "libutil/buffer.h"
#include "libutil/cleanup.h"
#include "libutil/error.h"
#include "libutil/units.h"

#define TRACEPOINTS_DIR "/sys/kernel/tracing/events"
#define HARDWARE_PERIOD 1000003
/* The kernel's minimum period for clock events, in nanoseconds. */
#define CLOCK_PERIOD_MIN 10000
/* AMD's precise sampling rejects a period that is not a multiple of this. */
#define CYCLES_PERIOD_ALIGNMENT 16
#define CALIBRATION_PERIOD 1000000
#define CALIBRATION_NS (3 * NSEC_PER_MSEC)

struct generic_event {
	const char *name, *alias, *description;
	uint32_t type;
	uint64_t config;
};

#define HARDWARE(name) PERF_TYPE_HARDWARE, PERF_COUNT_HW_##name
#define SOFTWARE(name) PERF_TYPE_SOFTWARE, PERF_COUNT_SW_##name

static const struct generic_event generic_events[] = {
	{ "cycles", "cpu-cycles", "CPU cycles", HARDWARE(CPU_CYCLES) },
	{ "instructions", "", "retired instructions", HARDWARE(INSTRUCTIONS) },
	{ "cache-references", "", "accesses to the last-level cache", HARDWARE(CACHE_REFERENCES) },
	{ "cache-misses", "", "misses of the last-level cache", HARDWARE(CACHE_MISSES) },
	{ "branches", "branch-instructions", "retired branches", HARDWARE(BRANCH_INSTRUCTIONS) },
	{ "branch-misses", "", "mispredicted branches", HARDWARE(BRANCH_MISSES) },
	{ "ref-cycles", "", "cycles at the nominal speed", HARDWARE(REF_CPU_CYCLES) },
	{ "cpu-clock", "timer", "nanoseconds of CPU time", SOFTWARE(CPU_CLOCK) },
	{ "task-clock", "", "nanoseconds of a task's CPU time", SOFTWARE(TASK_CLOCK) },
	{ "page-faults", "faults", "page faults", SOFTWARE(PAGE_FAULTS) },
	{ "minor-faults", "", "page faults served from memory", SOFTWARE(PAGE_FAULTS_MIN) },
	{ "major-faults", "", "page faults that needed I/O", SOFTWARE(PAGE_FAULTS_MAJ) },
	{ "context-switches", "cs", "switches away from a task", SOFTWARE(CONTEXT_SWITCHES) },
	{ "cpu-migrations", "migrations", "moves to another CPU", SOFTWARE(CPU_MIGRATIONS) },
};

int event_open_fd(struct perf_event_attr *attr, int pid, int cpu, unsigned long flags)
{
	attr->size = sizeof(*attr);
	int fd = syscall(SYS_perf_event_open, attr, pid, cpu, -1, flags | PERF_FLAG_FD_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

static int parse_spec_fields(char *fields, struct event_spec *spec, struct error *err)
{
	uint64_t kernel = 1, user = 1;
	int ret = units_parse_number(strsep(&fields, ":"), INT64_MAX, &spec->count, err);
	if (ret == 0 && !spec->count)
		return error_set(err, EINVAL, "the count must be at least 1, not 0");
	const char *mask = strsep(&fields, ":");
	if (ret == 0 && mask && isdigit((unsigned char)*mask))
		ret = units_parse_number(mask, 0xff, &spec->unit_mask, err);
	else if (mask)
		snprintf(spec->mask_name, sizeof(spec->mask_name), "%s", mask);
	if (ret == 0 && fields)
		ret = units_parse_number(strsep(&fields, ":"), 1, &kernel, err);
	if (ret == 0 && fields)
		ret = units_parse_number(fields, 1, &user, err);
	if (ret == 0 && !kernel && !user)
		return error_set(err, EINVAL, "the kernel and user fields cannot both be 0");
	spec->includes_kernel = kernel;
	spec->includes_user = user;
	return ret;
}

int event_split_spec(const char *text, struct event_spec *spec, struct error *err)
{
	*spec = (struct event_spec){ .includes_kernel = true, .includes_user = true };
	const char *count = text;
	while ((count = strchr(count, ':')) && !isdigit((unsigned char)count[1]))
		count++;
	size_t length = count ? (size_t)(count - text) : strlen(text);
	autofree char *fields = count ? strdup(count + 1) : NULL;
	if (count && !fields)
		return error_no_memory(err);

	int ret = fields ? parse_spec_fields(fields, spec, err) : 0;
	if (!length || length >= sizeof(spec->name))
		ret = error_set(err, EINVAL, "the name has %zu characters, expected 1 to %zu",
				length, sizeof(spec->name) - 1);
	if (ret < 0)
		return error_set(err, -ret,
				 "event '%s': %s; the form is name:count:unitmask:kernel:user",
				 text, err->message);
	memcpy(spec->name, text, length);
	return 0;
}

bool event_encode_attr(const struct event *event, uint32_t hybrid_pmu, struct perf_event_attr *attr)
{
	for (unsigned int i = 0; i < event->encoding_count; i++) {
		const struct event_encoding *encoding = &event->encodings[i];
		uint32_t type = encoding->type;
		if (hybrid_pmu && (type == PERF_TYPE_RAW || type >= PERF_TYPE_MAX) &&
		    type != hybrid_pmu)
			continue;
		attr->type = type;
		attr->config = encoding->config;
		attr->config1 = encoding->config1;
		if (type == PERF_TYPE_HARDWARE || type == PERF_TYPE_HW_CACHE)
			attr->config |= (uint64_t)hybrid_pmu << PERF_PMU_TYPE_SHIFT;
		attr->sample_period = event->period;
		attr->exclude_kernel = attr->exclude_hv = !event->includes_kernel;
		attr->exclude_user = !event->includes_user;
		return true;
	}
	return false;
}

/*
 * Return the CPU's cycles per second. Returns 0 if there is no cycle counter, or if it raises no
 * overflow interrupts, as in some virtual machines.
 */
static uint64_t measure_cycle_rate(void)
{
	uint64_t pmu = cpus_get_hybrid_pmu(PMUS_DIR, MAX(sched_getcpu(), 0));
	struct perf_event_attr attr = {
		.type = PERF_TYPE_HARDWARE,
		.config = PERF_COUNT_HW_CPU_CYCLES | pmu << PERF_PMU_TYPE_SHIFT,
		.sample_period = CALIBRATION_PERIOD,
		.sample_type = PERF_SAMPLE_IP,
		.read_format = PERF_FORMAT_TOTAL_TIME_RUNNING,
		.exclude_kernel = 1,
		.exclude_hv = 1,
	};
	autoclose int fd = event_open_fd(&attr, 0, -1, 0);
	size_t size = 2 * getpagesize();
	struct perf_event_mmap_page *ring =
		fd < 0 ? MAP_FAILED : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (ring == MAP_FAILED)
		return 0;

	struct {
		uint64_t count, running_ns;
	} before = {}, after = {};
	bool has_counts = read(fd, &before, sizeof(before)) == sizeof(before);
	for (int64_t end = units_get_time_ns(CLOCK_THREAD_CPUTIME_ID) + CALIBRATION_NS;
	     units_get_time_ns(CLOCK_THREAD_CPUTIME_ID) < end;)
		for (int i = 0; i < 200000; i++)
			__asm__ volatile("");
	has_counts &= read(fd, &after, sizeof(after)) == sizeof(after);
	bool has_samples = __atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE) != 0;
	munmap(ring, size);
	if (!has_samples || !has_counts || after.running_ns <= before.running_ns)
		return 0;
	return 1e9 * (after.count - before.count) / (after.running_ns - before.running_ns);
}

static bool find_generic_event(const char *name, struct event *event)
{
	for (size_t i = 0; i < ARRAY_SIZE(generic_events); i++) {
		const struct generic_event *generic = &generic_events[i];
		if (strcasecmp(name, generic->name) != 0 && strcasecmp(name, generic->alias) != 0)
			continue;
		snprintf(event->name, sizeof(event->name), "%s", generic->name);
		snprintf(event->description, sizeof(event->description), "%s",
			 generic->description);
		event->encodings[event->encoding_count++] =
			(struct event_encoding){ generic->type, generic->config, 0 };
		return true;
	}
	return false;
}

static bool find_tracepoint(const char *name, struct event *event)
{
	const char *colon = strchr(name, ':');
	if (!colon || strchr(name, '/'))
		return false;
	char path[PATH_MAX];
	snprintf(path, sizeof(path), TRACEPOINTS_DIR "/%.*s/%s/id", (int)(colon - name), name,
		 colon + 1);
	int64_t id = cpus_read_number(path, -1);
	if (id < 0)
		return false;
	snprintf(event->description, sizeof(event->description), "tracepoint");
	event->encodings[event->encoding_count++] =
		(struct event_encoding){ PERF_TYPE_TRACEPOINT, id, 0 };
	return true;
}

static int find_event(const struct event_spec *spec, struct event *event, struct error *err)
{
	snprintf(event->name, sizeof(event->name), "%s", spec->name);
	if (find_generic_event(spec->name, event) || find_tracepoint(spec->name, event)) {
		if (spec->unit_mask || *spec->mask_name)
			return error_set(
				err, EINVAL,
				"the event '%s' has no unit masks; set the unitmask field to 0",
				spec->name);
		return 0;
	}
	int ret = events_pfm_find_event(spec, event, err);
	if (ret != -ENOENT)
		return ret;
	if (strchr(spec->name, ':') && access(TRACEPOINTS_DIR, R_OK) < 0)
		return error_set(err, ENOENT,
				 "there is no event '%s'; a tracepoint needs root, and "
				 "`mount -t tracefs nodev /sys/kernel/tracing`",
				 spec->name);
	return error_set(err, ENOENT, "there is no event '%s'; see sysprofd --list-events",
			 spec->name);
}

static bool has_encoding(const struct event *event, uint32_t type, uint64_t config)
{
	return event->encodings[0].type == type && event->encodings[0].config == config;
}

/* The CPU frequency varies, so the resulting sample rate only approximates @frequency. */
static int choose_cycles_period(const struct event_spec *spec, uint32_t frequency,
				struct event *event, struct error *err)
{
	uint64_t rate = measure_cycle_rate();
	if (!rate)
		return error_set(err, ENODEV,
				 "this machine cannot sample cycles; use --event cpu-clock");
	event->is_period_from_frequency = !spec->count;
	event->period = spec->count ?: roundup(MAX(rate / frequency, 1), CYCLES_PERIOD_ALIGNMENT);
	event->interval_ns = MAX(1e9 * event->period / rate, 1);
	return 0;
}

/* The period is the nominal weight of every sample of the event. */
static int choose_period(const struct event_spec *spec, uint32_t frequency, struct event *event,
			 struct error *err)
{
	uint32_t type = event->encodings[0].type;
	event->is_hardware = type != PERF_TYPE_SOFTWARE && type != PERF_TYPE_TRACEPOINT;
	event->is_clock = has_encoding(event, SOFTWARE(CPU_CLOCK)) ||
			  has_encoding(event, SOFTWARE(TASK_CLOCK));
	if (has_encoding(event, HARDWARE(CPU_CYCLES)))
		return choose_cycles_period(spec, frequency, event, err);
	if (!event->is_clock) {
		uint64_t default_period = event->is_hardware ? HARDWARE_PERIOD : 1;
		event->period = spec->count ?: default_period;
		return 0;
	}
	event->is_period_from_frequency = !spec->count;
	event->interval_ns = event->period = spec->count ?: (uint64_t)NSEC_PER_SEC / frequency;
	if (event->period < CLOCK_PERIOD_MIN)
		return error_set(
			err, EINVAL,
			"the count of '%s' is in nanoseconds, and must be at least %d, not %llu",
			event->name, CLOCK_PERIOD_MIN, (unsigned long long)event->period);
	return 0;
}

int event_parse_spec(const char *text, uint32_t frequency, struct event *event, struct error *err)
{
	struct event_spec spec;
	int ret = event_split_spec(text, &spec, err);
	if (ret < 0)
		return ret;
	*event = (struct event){ .includes_kernel = spec.includes_kernel,
				 .includes_user = spec.includes_user };
	ret = find_event(&spec, event, err);
	if (ret != 0)
		return ret;
	return choose_period(&spec, frequency, event, err);
}

void events_format_rate_advice(const struct event *events, uint32_t event_count,
			       struct buffer *advice)
{
	const char *separator = "";
	for (uint32_t i = 0; i < event_count && !*separator; i++) {
		if (events[i].is_period_from_frequency) {
			buffer_printf(advice, "a lower --frequency");
			separator = " or ";
		}
	}
	for (uint32_t i = 0; i < event_count; i++) {
		if (events[i].is_period_from_frequency)
			continue;
		buffer_printf(advice, "%sa count above %" PRIu64 " in --event %s:COUNT", separator,
			      events[i].period, events[i].name);
		separator = " or ";
	}
}

static void print_generic_events(FILE *out, uint32_t type)
{
	for (size_t i = 0; i < ARRAY_SIZE(generic_events); i++)
		if (generic_events[i].type == type)
			fprintf(out, "  %-34s %s\n", generic_events[i].name,
				generic_events[i].description);
}

static void print_tracepoints(FILE *out)
{
	cleanup(globfree) glob_t matches = {};
	if (glob(TRACEPOINTS_DIR "/*/*/id", 0, NULL, &matches) != 0) {
		fputs("\nNo tracepoints: they need root, and tracefs at /sys/kernel/tracing.\n",
		      out);
		return;
	}
	fputs("\nTracepoints:\n", out);
	for (size_t i = 0; i < matches.gl_pathc; i++) {
		char *remaining = matches.gl_pathv[i] + sizeof(TRACEPOINTS_DIR);
		const char *group = strsep(&remaining, "/");
		fprintf(out, "  %s:%s\n", group, strsep(&remaining, "/"));
	}
}

void events_print_available(FILE *out)
{
	bool has_hardware_events = measure_cycle_rate() != 0;
	fputs("The default event is " EVENT_DEFAULT ".\n\nSoftware events:\n", out);
	print_generic_events(out, PERF_TYPE_SOFTWARE);
	fprintf(out, "\nUprobe events:\n  %-34s %s\n", EVENT_MALLOC,
		"live allocations of glibc and jemalloc");
	if (has_hardware_events) {
		fputs("\nHardware events:\n", out);
		print_generic_events(out, PERF_TYPE_HARDWARE);
		events_pfm_print_events(out);
	} else {
		fputs("\nNo hardware events: no counter raises interrupts here.\n", out);
	}
	print_tracepoints(out);
}
