/*
 * Writes a store with fixed samples and waits of several services.
 *
 * Usage: service_store DIR
 *
 * Every session has one segment of a machine with 4 CPUs, sampled at 100 Hz; see sessions[].
 */
#include <stdio.h>

#include "libutil/error.h"
#include "libutil/units.h"
#include "tests/unit/fixture_stacks.h"

/* 2027-01-02 03:10 UTC. */
#define START_SECONDS 1798859400LL
#define PERIOD_NS 10000000

#define BILLING_ID "3f2a9c1be07d4a55b6c8d9e0f1a2b3c4d5e6f708192a3b4c5d6e7f8091a2b3c4"
#define CART_ID "db1e5ca1ab1e00112233445566778899aabbccddeeff00112233445566778899"
#define REDIS_ID "77aa5500c0ffee112233445566778899aabbccddeeff00112233445566778899"
#define HOSTILE_NAME "=a) b;<x>%s,\"'\n\033[2J\xc3"

enum process {
	BILLING,
	NGINX,
	WORKER,
	SECOND_WORKER,
	BACKUP, /* It reuses the pid of SECOND_WORKER. */
	CART,
	HOSTILE,
	/* These two were recorded without a service, as in store format 1. */
	OLD_REDIS,
	OLD_CRON,
};

static const struct {
	const char *executable;
	uint32_t tgid, uid;
	const char *comm, *cgroup, *service, *container, *script, *cmdline, *parent_comm;
	uint32_t parent_tgid;
	int age_seconds; /* At START_SECONDS; 0 if unknown. */
} processes[] = {
	[BILLING] = { "/opt/jdk/bin/java", 100, 1000, "java",
		      "/machine.slice/libpod-" BILLING_ID ".scope/container", "billing-api",
		      "billing-api", "billing.jar", "java -Dpassword=hunter2 -jar billing.jar",
		      "conmon", 99, 7200 },
	[NGINX] = { "/usr/sbin/nginx", 200, 33, "nginx", "/system.slice/nginx.service",
		    "nginx.service", "", "", "nginx: worker process", "nginx", 199, 86400 },
	[WORKER] = { "/usr/bin/python3.11", 300, 1000, "python3", "/user.slice/session-1.scope",
		     "worker.py", "", "worker.py", "python3 worker.py --queue mail", "bash", 50,
		     600 },
	[SECOND_WORKER] = { "/usr/bin/python3.11", 301, 1000, "python3",
			    "/user.slice/session-1.scope", "worker.py", "", "worker.py",
			    "python3 worker.py --queue sms", "bash", 50, 599 },
	[BACKUP] = { "/home/user/bin/backup", 301, 1000, "backup", "/user.slice/session-1.scope",
		     "backup", "", "", "", "sh", 60, -5 },
	[CART] = { "/usr/local/bin/node", 400, 1000, "node",
		   "/kubepods.slice/kubepods-pod1.slice/cri-containerd-" CART_ID ".scope",
		   "production-europe-west/shopping-cart-recommendation-engine/application-server",
		   "production-europe-west/shopping-cart-recommendation-engine/application-server",
		   "server.js", "", "containerd-shim", 399, 60 },
	[HOSTILE] = { "/usr/bin/python3.11", 500, 54321, "ss;h\td", "/user.slice", HOSTILE_NAME,
		      HOSTILE_NAME, HOSTILE_NAME, HOSTILE_NAME, "<b>\033", 1, 1 },
	[OLD_REDIS] = { REDIS_SERVER, 600, 999, "redis-server",
			"/system.slice/docker-" REDIS_ID ".scope", .service = "" },
	[OLD_CRON] = { "/usr/sbin/cron", 700, 0, "cron", "/system.slice/cron.service",
		       .service = "" },
};

/* clang-format off */
#define JAVA_ROOT JAVA("java.lang.Thread.run", "java/lang/Thread.java"), \
	JAVA("com.example.Billing.handle", "com/example/Billing.java")
#define WORKER_ROOT PYTHON("<module>", "/srv/worker.py"), PYTHON("process", "/srv/worker.py")

static const struct fixture_stack {
	enum process process;
	/* The samples in 10 s. The regression doubles them if @is_regressed. */
	uint32_t sample_count;
	bool is_regressed;
	struct fixture_frame frames[DEPTH_MAX]; /* Outermost first. */
} stacks[] = {
	{ BILLING, 300, true, { JAVA_ROOT, JAVA("com.example.Tax.compute", "com/example/Tax.java"),
		JAVA("java.util.HashMap.get", "java/util/HashMap.java") } },
	{ BILLING, 200, false, { JAVA_ROOT,
		JAVA("com.fasterxml.jackson.databind.ObjectMapper.readValue",
		     "com/fasterxml/jackson/databind/ObjectMapper.java") } },
	{ BILLING, 100, false, { LIBC("start_thread"), LIBJVM("WorkerThread::run()"),
		LIBJVM("G1ParScanThreadState::trim_queue()") } },
	{ NGINX, 150, false, { NATIVE("main"), NATIVE("ngx_http_gzip_body_filter"),
		LIBZ("deflate") } },
	{ NGINX, 50, false, { NATIVE("main"), NATIVE("ngx_writev"), LIBC("writev"),
		KERNEL("tcp_sendmsg") } },
	{ WORKER, 120, false, { WORKER_ROOT, PYTHON("dumps", "/usr/lib/python3.11/json/__init__.py"),
		INTERPRETER } },
	{ SECOND_WORKER, 60, false, { WORKER_ROOT, PYTHON("render", "/srv/worker.py"),
		PYTHON("Template.render",
		       "/srv/venv/lib/python3.11/site-packages/jinja2/environment.py"),
		INTERPRETER } },
	{ BACKUP, 40, false, { LIBC("__libc_start_main"), NATIVE("main"), NATIVE("copy_file"),
		NATIVE("std::vector<char>::resize(unsigned long)"), LIBC("memset") } },
	{ CART, 80, false, { NATIVE("uv_run"), JAVASCRIPT("emit", "node:events"),
		JAVASCRIPT("next", "/app/node_modules/express/lib/router/index.js"),
		JAVASCRIPT("recommend", "/app/server.js"),
		JAVASCRIPT("sortBy", "/app/node_modules/lodash/lodash.js") } },
	{ HOSTILE, 30, false, { PYTHON("<module>", "/tmp/x.py") } },
	{ OLD_REDIS, 20, false, { LIBRARY(REDIS_FILE, "main"), LIBRARY(REDIS_FILE, "dictFind") } },
	{ OLD_CRON, 10, false, { NATIVE("main") } },
};

static const struct fixture_wait {
	enum process process;
	uint32_t milliseconds; /* In 10 s; one sample for every 10 ms. */
	enum wait_kind kind;
	enum wait_object object;
	struct fixture_frame frames[DEPTH_MAX];
} waits[] = {
	{ BILLING, 3000, .object = WAIT_OBJECT_SOCKET, .frames = { JAVA_ROOT,
		JAVA("org.postgresql.core.PGStream.receive", "org/postgresql/core/PGStream.java"),
		JAVA("sun.nio.ch.SocketDispatcher.read0", "sun/nio/ch/SocketDispatcher.java"),
		LIBC("read"), KERNEL("schedule") } },
	{ WORKER, 2000, .frames = { WORKER_ROOT, PYTHON("Queue.put", "/usr/lib/python3.11/queue.py"),
		INTERPRETER, KERNEL("futex_wait"), KERNEL("schedule") } },
	{ BACKUP, 1000, WAIT_IO, .frames = { NATIVE("main"), NATIVE("copy_file"), LIBZ("gzwrite"),
		LIBC("write"), KERNEL("schedule") } },
	{ NGINX, 8000, .object = WAIT_OBJECT_LISTENER, .frames = { NATIVE("main"), LIBC("accept4"),
		KERNEL("schedule") } },
};
/* clang-format on */

/* The sample counts and the waits of a session are proportional to @work_percent. */
static const struct fixture_session {
	const char *name;
	int start_second, seconds;
	uint32_t work_percent;
	bool has_regression;
	enum run_scope scope; /* With SCOPE_COMMAND, only BILLING is recorded. */
} sessions[] = {
	{ "current", 0, 10, 100, false, SCOPE_MACHINE },
	/* The same load as `current`, for twice as long. */
	{ "longer", 600, 20, 200, false, SCOPE_MACHINE },
	{ "doubled", 1200, 10, 200, false, SCOPE_MACHINE },
	{ "regressed", 1800, 10, 100, true, SCOPE_MACHINE },
	{ "command", 2400, 10, 100, false, SCOPE_COMMAND },
	/* Twice the work of `command`, at the same number of CPUs. */
	{ "command-doubled", 3000, 20, 200, false, SCOPE_COMMAND },
	{ "command-regressed", 3600, 15, 100, true, SCOPE_COMMAND },
};

static uint32_t add_task(struct writer *writer, enum process index)
{
	auto process = &processes[index];
	const struct task_info task = {
		.tgid = process->tgid,
		.tid = process->tgid,
		.executable_image = fixture_add_native_image(writer, process->executable),
		.uid = process->uid,
		.comm = process->comm,
		.thread_name = process->comm,
		.cgroup = process->cgroup,
		.service = process->service,
		.container = process->container,
		.script = process->script,
		.cmdline = process->cmdline,
		.parent_comm = process->parent_comm,
		.parent_tgid = process->parent_tgid,
		.start_ms =
			process->age_seconds ? (START_SECONDS - process->age_seconds) * 1000 : 0,
	};
	return writer_intern_task(writer, &task);
}

static bool is_recorded(const struct fixture_session *session, enum process process)
{
	return session->scope == SCOPE_MACHINE || process == BILLING;
}

/* Spread the samples of @stack evenly over @session. The two users of a pid get one half each. */
static int add_rows(struct writer *writer, const struct fixture_session *session,
		    const struct fixture_stack *stack)
{
	struct sample_row row = {
		.task = add_task(writer, stack->process),
		.cpu = stack->process % 4,
	};
	fixture_set_row_stack(writer, processes[stack->process].executable, stack->frames, &row);
	uint32_t total = stack->sample_count * session->work_percent / 100;
	if (session->has_regression && stack->is_regressed)
		total *= 2;
	int first = stack->process == BACKUP ? session->seconds / 2 : 0;
	int end = stack->process == SECOND_WORKER ? session->seconds / 2 : session->seconds;
	int ret = 0;
	for (int second = first; second < end && ret == 0; second++) {
		row.second = START_SECONDS + session->start_second + second;
		row.sample_count = total / (end - second);
		row.value = row.sample_count * (uint64_t)PERIOD_NS;
		total -= row.sample_count;
		ret = writer_add_row(writer, &row);
	}
	return ret;
}

static int add_wait(struct writer *writer, const struct fixture_session *session,
		    const struct fixture_wait *wait)
{
	const struct wait_info info = {
		.task = add_task(writer, wait->process),
		.stack = fixture_add_stack(writer, processes[wait->process].executable,
					   wait->frames),
		.kind = wait->kind,
		.object = wait->object,
	};
	int64_t length_ns = wait->milliseconds * NSEC_PER_MSEC / 100 * session->work_percent;
	int64_t end_ns = (START_SECONDS + session->start_second + session->seconds) * NSEC_PER_SEC;
	int64_t interval_ns =
		MIN(length_ns, session->seconds * NSEC_PER_SEC) / (length_ns / PERIOD_NS);
	int ret = 0;
	for (; length_ns > 0 && ret == 0; length_ns -= PERIOD_NS, end_ns -= interval_ns)
		ret = writer_add_wait(writer, &info, end_ns - interval_ns, end_ns, PERIOD_NS);
	return ret;
}

static int add_session(struct store *store, const struct fixture_session *session,
		       struct error *err)
{
	const struct run_info run = {
		.scope = session->scope,
		.target = session->scope == SCOPE_COMMAND ? "java" : "",
		.host = "host",
		.cpu_model = "Example CPU",
		.mhz = 2000,
		.cpu_count = 4,
		.has_callgraph = true,
		.has_waits = true,
		.event_count = 1,
		.events = { { "cpu-clock", "CPU time", PERIOD_NS, 0, PERIOD_NS,
			      UNIT_CPU_NANOSECONDS } },
	};
	int64_t start = START_SECONDS + session->start_second;
	cleanup(writer_destroy_p) struct writer *writer =
		writer_create(session->name, &run, start * 1000, 1);
	int ret = writer ? 0 : -ENOMEM;
	for (size_t i = 0; i < ARRAY_SIZE(stacks) && ret == 0; i++)
		if (is_recorded(session, stacks[i].process))
			ret = add_rows(writer, session, &stacks[i]);
	for (size_t i = 0; i < ARRAY_SIZE(waits) && ret == 0; i++)
		if (is_recorded(session, waits[i].process))
			ret = add_wait(writer, session, &waits[i]);
	if (ret < 0)
		return error_sys(err, -ret, "cannot fill session %s", session->name);
	return writer_commit(writer, store, (start + session->seconds) * 1000, &(int64_t){}, err);
}

int main(int argc, char **argv)
{
	struct error err = { .message = "usage: service_store DIR" };
	cleanup(store_close_p) struct store *store = NULL;
	int ret = argc == 2 ? store_open(argv[1], STORE_CREATE, &store, &err) : -EINVAL;
	for (size_t i = 0; i < ARRAY_SIZE(sessions) && ret == 0; i++)
		ret = add_session(store, &sessions[i], &err);
	if (ret == 0)
		ret = fixture_write_symbol_indexes(store, &err);
	if (ret == 0)
		return 0;
	fprintf(stderr, "%s\n", err.message);
	return 1;
}
