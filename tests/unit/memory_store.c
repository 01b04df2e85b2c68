/*
 * Writes a store with fixed memory usage, OOM kills and bytes by stack.
 *
 * Usage: memory_store DIR [SECONDS]
 *
 * With SECONDS, it writes only that much of the session `current`.
 *
 * A session lasts 240 s, and has two segments of 120 s. Sizes are in MiB, times are seconds since
 * the session's start, and one sample stands for 1 MiB. worker.py and backup also have 10 CPU
 * samples in each second of the first segment. The session `current` starts at 2027-01-02 03:10
 * UTC, and has the following processes.
 *
 *   Service         pid  Exists      Usage        Held at the end, of the bytes that were touched
 *   worker.py       300  throughout  100 to 340   remember 240 of 240, parse_request 0 of 960
 *   nginx.service   200  throughout  50 to 60     ngx_cache_fill 10 of 40, 30 released at 150
 *   backup          400  20 to 80    0 to 64      read_index 64 of 64, at its exit
 *   resize.service  500  125 to 200  0 to 512     decode_image 512 of 512, at its OOM kill
 *
 * The 100 MiB of worker.py and the 50 of nginx predate the recording. nginx also has 16 of shared
 * memory, and at 180 it swaps out 8, which count towards its 60. The usage of worker.py peaks at
 * 350.
 *
 *   Session    Start  Difference from `current`
 *   previous   -600   remember touches a third as much, and resize.service does not run
 *   malloc     600    only worker.py, as --pid, with the malloc events too
 *   usage      1200   no stacks, with a reason, and no CPU samples
 *   disabled   1800   no memory data, with a reason
 *   older      2400   no memory data and no reason, as in store format 1
 *
 * In the session `malloc`, make_key holds 24 of the 24 that it allocated, and make_buffer 0 of
 * 2400.
 */
#include <stdio.h>

#include "libutil/error.h"
#include "tests/unit/fixture_stacks.h"

#define START_SECONDS 1798859400LL
#define SEGMENT_SECONDS 120
#define SESSION_SECONDS (2 * SEGMENT_SECONDS)
#define PERIOD_NS 10000000
#define MIB (1ULL << 20)
#define NEVER INT32_MAX
#define SWAP_SECOND 180

enum process {
	WORKER,
	NGINX,
	BACKUP,
	RESIZE,
	PROCESS_COUNT
};

static const struct {
	const char *executable, *comm, *cgroup, *service, *script;
	uint32_t tgid;
	int start_second, exit_second;
	uint32_t initial_mib, shared_mib, swap_mib;
} processes[PROCESS_COUNT] = {
	[WORKER] = { "/usr/bin/python3.11", "python3", "/user.slice", "worker.py", "worker.py", 300,
		     -3600, NEVER, .initial_mib = 100 },
	[NGINX] = { "/usr/sbin/nginx", "nginx", "/system.slice/nginx.service", "nginx.service", "",
		    200, -7200, NEVER, 50, 16, 8 },
	[BACKUP] = { "/home/user/bin/backup", "backup", "/user.slice", "backup", "", 400, 20,
		     .exit_second = 80 },
	[RESIZE] = { "/opt/resize/bin/resize", "resize", "/system.slice/resize.service",
		     "resize.service", "", 500, 125, .exit_second = 200 },
};

/* clang-format off */
#define WORKER_ROOT PYTHON("<module>", "/srv/worker.py"), PYTHON("process", "/srv/worker.py")

/* @mib are acquired @repeat_count times, every @interval seconds from @first_second. */
static const struct fixture_allocation {
	enum process process;
	enum memory_role role;
	int first_second, interval, repeat_count;
	uint32_t mib;
	int lifetime; /* in seconds */
	bool is_leak;
	struct fixture_frame frames[DEPTH_MAX];
} allocations[] = {
	{ WORKER, MEMORY_ROLE_TOUCHED, 0, 3, 80, 3, NEVER, true,
	  { WORKER_ROOT, PYTHON("remember", "/srv/worker.py"), INTERPRETER } },
	{ WORKER, MEMORY_ROLE_TOUCHED, 8, 10, 24, 10, 1, false,
	  { WORKER_ROOT, PYTHON("parse_request", "/srv/worker.py"), INTERPRETER } },
	{ WORKER, MEMORY_ROLE_TOUCHED, 5, 10, 24, 30, 0, false,
	  { WORKER_ROOT, PYTHON("parse_request", "/srv/worker.py"), INTERPRETER } },
	{ NGINX, MEMORY_ROLE_TOUCHED, 30, 1, 1, 30, 120, false,
	  { NATIVE("main"), NATIVE("ngx_cache_fill") } },
	{ NGINX, MEMORY_ROLE_TOUCHED, 70, 1, 1, 10, NEVER, false,
	  { NATIVE("main"), NATIVE("ngx_cache_fill") } },
	{ BACKUP, MEMORY_ROLE_TOUCHED, 25, 5, 8, 8, NEVER, false,
	  { LIBC("__libc_start_main"), NATIVE("main"), NATIVE("read_index"), LIBC("memset") } },
	{ RESIZE, MEMORY_ROLE_TOUCHED, 135, 1, 64, 8, NEVER, false,
	  { NATIVE("main"), NATIVE("handle_upload"), NATIVE("decode_image") } },
	{ WORKER, MEMORY_ROLE_ALLOCATED, 2, 10, 24, 1, NEVER, false,
	  { WORKER_ROOT, PYTHON("make_key", "/srv/worker.py"), INTERPRETER, LIBC("malloc") } },
	{ WORKER, MEMORY_ROLE_ALLOCATED, 4, 10, 24, 100, 2, false,
	  { WORKER_ROOT, PYTHON("make_buffer", "/srv/worker.py"), INTERPRETER, LIBC("malloc") } },
};
/* clang-format on */

static const struct fixture_session {
	const char *name;
	int start_second;
	/* The run has the events of the roles up to this one, at the indexes of their roles. */
	enum memory_role last_role;
	bool is_baseline, lacks_usage, is_idle;
	const char *no_memory_reason;
} sessions[] = {
	{ "current", 0, .last_role = MEMORY_ROLE_RELEASED },
	{ "previous", -600, MEMORY_ROLE_RELEASED, .is_baseline = true },
	{ "malloc", 600, .last_role = MEMORY_ROLE_FREED },
	{ "usage", 1200, .is_idle = true, .no_memory_reason = "BPF is unavailable" },
	{ "disabled", 1800, .lacks_usage = true, .no_memory_reason = "--no-memory is set" },
	{ "older", 2400, .lacks_usage = true },
};

/* One second of one process in a segment. */
struct fixture_context {
	struct writer *writer;
	const struct fixture_session *session;
	enum process process;
	uint32_t task;
	int second;
};

static bool has_malloc_events(const struct fixture_session *session)
{
	return session->last_role == MEMORY_ROLE_FREED;
}

static bool is_recorded(const struct fixture_context *context)
{
	auto process = &processes[context->process];
	if (context->second < process->start_second || context->second > process->exit_second)
		return false;
	if (has_malloc_events(context->session))
		return context->process == WORKER;
	return context->process != RESIZE || !context->session->is_baseline;
}

static int64_t get_unix_time(const struct fixture_session *session, int second)
{
	return START_SECONDS + session->start_second + second;
}

static uint32_t add_task(const struct fixture_context *context)
{
	auto process = &processes[context->process];
	const struct task_info task = {
		.tgid = process->tgid,
		.tid = process->tgid,
		.executable_image = fixture_add_native_image(context->writer, process->executable),
		.comm = process->comm,
		.thread_name = process->comm,
		.cgroup = process->cgroup,
		.service = process->service,
		.script = process->script,
		.start_ms = get_unix_time(context->session, process->start_second) * 1000,
	};
	return writer_intern_task(context->writer, &task);
}

/* Return the MiB that @allocation has acquired up to and including @second. */
static uint64_t get_acquired_mib(const struct fixture_session *session,
				 const struct fixture_allocation *allocation, int64_t second)
{
	if (second < allocation->first_second)
		return 0;
	int64_t count = (second - allocation->first_second) / allocation->interval + 1;
	uint32_t divisor = allocation->is_leak && session->is_baseline ? 3 : 1;
	return MIN(count, allocation->repeat_count) * allocation->mib / divisor;
}

static struct memory_sizes get_sizes(const struct fixture_context *context, int64_t second)
{
	auto process = &processes[context->process];
	if (second >= process->exit_second)
		return (struct memory_sizes){};
	uint64_t mib = process->initial_mib;
	for (auto item = allocations; item < allocations + ARRAY_SIZE(allocations); item++)
		if (item->process == context->process && item->role == MEMORY_ROLE_TOUCHED)
			mib += get_acquired_mib(context->session, item, second) -
			       get_acquired_mib(context->session, item, second - item->lifetime);
	uint64_t swap_mib = second >= SWAP_SECOND ? process->swap_mib : 0;
	return (struct memory_sizes){ (mib - swap_mib) * MIB, process->shared_mib * MIB,
				      swap_mib * MIB };
}

/* Add the usage at the end of the second. A segment's first record has the usage at its start. */
static int add_usage(const struct fixture_context *context)
{
	auto process = &processes[context->process];
	int64_t now = get_unix_time(context->session, context->second);
	const struct memory_sizes before = get_sizes(context, context->second - 1);
	const struct memory_sizes after = get_sizes(context, context->second);
	int ret = 0;
	if (context->second % SEGMENT_SECONDS == 0 || context->second == process->start_second)
		ret = writer_add_memory_usage(context->writer,
					      &(struct memory_usage){ now, before, context->task });
	if (ret == 0 && memcmp(&before, &after, sizeof(after)) != 0)
		ret = writer_add_memory_usage(context->writer,
					      &(struct memory_usage){ now, after, context->task });
	if (ret < 0 || context->process != RESIZE || context->second != process->exit_second)
		return ret;
	const struct oom_kill kill = { now * 1000 + 250, before, context->task, process->cgroup,
				       512 * MIB };
	return writer_add_oom_kill(context->writer, &kill);
}

/* Add a row of @role for the bytes that @allocation acquired @age_seconds ago. */
static int add_byte_row(const struct fixture_context *context,
			const struct fixture_allocation *allocation, enum memory_role role,
			int age_seconds)
{
	int64_t second = (int64_t)context->second - age_seconds;
	uint64_t mib = get_acquired_mib(context->session, allocation, second) -
		       get_acquired_mib(context->session, allocation, second - 1);
	if (!mib || role > context->session->last_role)
		return 0;
	struct sample_row row = { .second = get_unix_time(context->session, context->second),
				  .sample_count = mib,
				  .value = mib * MIB,
				  .task = context->task,
				  .event = role,
				  .age_seconds = age_seconds };
	fixture_set_row_stack(context->writer, processes[context->process].executable,
			      allocation->frames, &row);
	return writer_add_row(context->writer, &row);
}

static int add_cpu_samples(const struct fixture_context *context)
{
	static const struct fixture_frame frames[DEPTH_MAX] = { NATIVE("main") };
	if (context->session->is_idle || context->process == NGINX ||
	    context->second >= MIN(SEGMENT_SECONDS, processes[context->process].exit_second))
		return 0;
	struct sample_row row = { .second = get_unix_time(context->session, context->second),
				  .sample_count = 10,
				  .value = 10 * PERIOD_NS,
				  .task = context->task };
	fixture_set_row_stack(context->writer, processes[context->process].executable, frames,
			      &row);
	return writer_add_row(context->writer, &row);
}

static int add_second(struct fixture_context *context)
{
	if (!is_recorded(context))
		return 0;
	context->task = add_task(context);
	int ret = add_cpu_samples(context);
	if (ret < 0 || context->session->lacks_usage)
		return ret;
	for (auto item = allocations; ret == 0 && item < allocations + ARRAY_SIZE(allocations);
	     item++) {
		if (item->process != context->process)
			continue;
		ret = add_byte_row(context, item, item->role, 0);
		if (ret == 0)
			ret = add_byte_row(context, item, item->role + 1, item->lifetime);
	}
	return ret < 0 ? ret : add_usage(context);
}

static struct writer *create_writer(const struct fixture_session *session, int first_second)
{
	struct run_info run = {
		.scope = has_malloc_events(session) ? SCOPE_PID : SCOPE_MACHINE,
		.target = has_malloc_events(session) ? "300" : "",
		.host = "host",
		.cpu_model = "Example CPU",
		.mhz = 2000,
		.cpu_count = 4,
		.has_callgraph = true,
		.has_memory = !session->lacks_usage,
		.no_memory_reason = session->no_memory_reason,
		.memory_since_ms = session->last_role ? get_unix_time(session, 0) * 1000 : 0,
		.event_count = session->last_role + 1,
		.events = { { "cpu-clock", "CPU time", PERIOD_NS, 0, PERIOD_NS,
			      UNIT_CPU_NANOSECONDS } },
	};
	for (enum memory_role role = MEMORY_ROLE_TOUCHED; role <= session->last_role; role++)
		run.events[role] = (struct event_info){ memory_get_event_name(role), "Bytes", MIB,
							.unit = UNIT_BYTES };
	return writer_create(session->name, &run, get_unix_time(session, first_second) * 1000, 1);
}

static int add_segment(struct store *store, const struct fixture_session *session, int first_second,
		       int end_second, struct error *err)
{
	cleanup(writer_destroy_p) struct writer *writer = create_writer(session, first_second);
	int ret = writer ? 0 : -ENOMEM;
	for (int second = first_second; second < end_second; second++)
		for (enum process process = 0; ret == 0 && process < PROCESS_COUNT; process++)
			ret = add_second(&(struct fixture_context){ writer, session, process,
								    .second = second });
	if (ret < 0)
		return error_sys(err, -ret, "cannot fill session %s", session->name);
	return writer_commit(writer, store, get_unix_time(session, end_second) * 1000, &(int64_t){},
			     err);
}

int main(int argc, char **argv)
{
	struct error err = { .message = "usage: memory_store DIR [SECONDS]" };
	cleanup(store_close_p) struct store *store = nullptr;
	int ret =
		argc == 2 || argc == 3 ? store_open(argv[1], STORE_CREATE, &store, &err) : -EINVAL;
	size_t session_count = argc == 3 ? 1 : ARRAY_SIZE(sessions);
	int length =
		argc == 3 ? MIN(strtol(argv[2], nullptr, 10), SESSION_SECONDS) : SESSION_SECONDS;
	for (size_t i = 0; i < session_count; i++)
		for (int second = 0; ret == 0 && second < length; second += SEGMENT_SECONDS)
			ret = add_segment(store, &sessions[i], second,
					  MIN(second + SEGMENT_SECONDS, length), &err);
	if (ret == 0)
		ret = fixture_write_symbol_indexes(store, &err);
	if (ret == 0)
		return 0;
	fprintf(stderr, "%s\n", err.message);
	return 1;
}
