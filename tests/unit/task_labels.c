/* Tests the service, container and script that the recorder derives from a simulated /proc. */
#include "daemon/target/task_labels.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "daemon/supervisor/owned_file.h"
#include "daemon/target/container_metadata.h"
#include "daemon/target/invocation.h"
#include "libutil/file.h"
#include "tests/unit/replay.h"
#include "tests/unit/test.h"

#define ID "3f2a9c1be07d4a55b6c8d9e0f1a2b3c4d5e6f708192a3b4c5d6e7f8091a2b3c4"
#define SHORT_ID "3f2a9c1be07d"
#define POD_UID "3f1c2a9e-8b7d-4e6f-9a1b-2c3d4e5f6a7b"
#define USER_MANAGER "/user.slice/user-1000.slice/user@1000.service"
#define BUNDLE(namespace) "../../../io.containerd.runtime.v2.task/" namespace "/" ID "/config.json"
#define PYTHON "/usr/bin/python3.11"
#define CODE_START 0x1000
#define PF_KTHREAD 0x200000

enum {
	MONITOR_PID = 5,
	PARENT_PID,
	CHILD_PID,
	PID_LIMIT
};

/* A process exists if it has a @comm. @arguments are separated by spaces. */
static struct simulated_process {
	const char *comm, *arguments, *cgroup;
	uint32_t flags, start_ticks;
	bool has_pid_namespace;
	const char *files[2][2]; /* path and contents */
} processes[PID_LIMIT];
static int cmdline_read_count;

static void format_proc_file(const struct broker_request *request, const char *path,
			     struct buffer *text)
{
	const struct simulated_process *process = &processes[request->pid];
	switch (request->kind) {
	case BROKER_STAT:
		buffer_printf(text, "%u (%s) S %u 7 7 0 -1 %u 1 0 0 0 3 4 0 0 20 0 1 0 %u 9 9 9 ",
			      request->pid, process->comm, request->pid - 1, process->flags,
			      process->start_ticks);
		buffer_printf(text, "%d %d 65536 0 0", CODE_START, 2 * CODE_START);
		break;
	case BROKER_STATUS:
		buffer_printf(text, "Name:\tx\nUid:\t0\t0\nNStgid:\t%u%s\n", request->pid,
			      process->has_pid_namespace ? "\t1" : "");
		break;
	case BROKER_CGROUP:
		buffer_printf(text, "0::%s\n", process->cgroup ?: "/");
		break;
	case BROKER_CMDLINE:
		cmdline_read_count++;
		for (const char *position = process->arguments ?: ""; *position; position++)
			buffer_add_u8(text, *position == ' ' ? 0 : *position);
		buffer_add_u8(text, 0);
		break;
	default:
		for (size_t i = 0; i < ARRAY_SIZE(process->files); i++)
			if (process->files[i][0] && strcmp(process->files[i][0], path) == 0)
				buffer_printf(text, "%s", process->files[i][1]);
	}
}

static int open_proc_file(struct target_access *, struct broker_request *request, const char *path,
			  int *fd)
{
	cleanup(buffer_free) struct buffer text = {};
	if (request->pid < PID_LIMIT && processes[request->pid].comm)
		format_proc_file(request, path, &text);
	if (!text.size)
		return -ENOENT;
	*fd = file_create_memfd("proc", text.data, text.size);
	return 0;
}

/* The records that are written before the next cycle, and the time of the last one. */
static struct buffer records;
static int64_t now_ns;

static struct replay *create_replay(void)
{
	struct replay *replay = replay_create();
	replay->target.table.access->send_request = open_proc_file;
	memset(processes, 0, sizeof(processes));
	processes[MONITOR_PID].comm = "launcher";
	cmdline_read_count = now_ns = 0;
	return replay;
}

static void append_fork(uint32_t pid)
{
	replay_append_task_event(&records, PERF_RECORD_FORK, now_ns += NSEC_PER_MSEC, pid, pid - 1);
}

static void append_exec(uint32_t pid, const char *comm, const char *executable)
{
	replay_append_exec(&records, ++now_ns, pid, comm);
	replay_append_mmap(&records, ++now_ns, pid, CODE_START, CODE_START, executable);
}

/* Write all appended records, and process those up to @end_ns. */
static void run_cycle(struct replay *replay, int64_t end_ns)
{
	replay_write_ring(replay, 0, records.data, records.size);
	buffer_free(&records);
	replay_run_poll_cycle(replay, end_ns);
}

static void start_process(struct replay *replay, uint32_t pid, const char *executable,
			  struct simulated_process process)
{
	processes[pid] = process;
	append_fork(pid);
	append_exec(pid, process.comm, executable);
	run_cycle(replay, now_ns);
}

static struct task_info get_task(struct replay *replay, uint32_t pid)
{
	static struct cgroup_owner owner;
	struct process *process = process_table_get(&replay->target.table, pid);
	process_update_identity(process);
	invocation_update(process);
	struct task_info task = { .cgroup = process->cgroup ?: "" };
	task_labels_fill(process, &task, &owner);
	return task;
}

static const struct simulated_process worker = { .comm = "python3",
						 .arguments = "python3 worker.py secret" };

TEST(test_service_is_derived_from_cgroup)
{
	static const char *const cases[][2] = {
		{ "/system.slice/nginx.service", "nginx.service" },
		{ "/system.slice/systemd-udevd.service/udev", "systemd-udevd.service" },
		{ "/system.slice/system-pg.slice/pg@15-main.service", "pg@15-main.service" },
		{ "/system.slice/fsck@a\\x2db\\x0a.service", "fsck@a-b\\x0a.service" },
		{ "/system.slice/sshd@7-10.0.0.1:22-10.0.0.2:5000.service", "sshd@.service" },
		{ "/system.slice/_cpu.service", "cpu.service" },
		{ "/../../system.slice/nginx.service", "nginx.service" },
		{ USER_MANAGER "/app.slice/syncthing.service", "syncthing.service" },
		{ USER_MANAGER "/app.slice/vte-spawn-1.scope", "worker.py" },
		{ "/user.slice/user-1000.slice/session-3.scope", "worker.py" },
		{ "/system.slice/run-u12.service", "worker.py" },
		{ "/machine.slice/libpod-conmon-" ID ".scope", "worker.py" },
		{ "/docker/" ID, SHORT_ID },
		{ "/system.slice/docker-" ID ".scope/system.slice/a.service", SHORT_ID },
		{ "/libpod_parent/libpod-" ID, SHORT_ID },
		{ USER_MANAGER "/user.slice/libpod-" ID ".scope/container", SHORT_ID },
		{ "/system.slice/web.service/libpod-payload-" ID, SHORT_ID },
		{ "/kubepods/burstable/pod" POD_UID "/crio-" ID, SHORT_ID },
		{ "/kubepods.slice/kubepods-pod1.slice/cri-containerd-" ID ".scope", SHORT_ID },
		{ "/system.slice/containerd.service/pod1.slice:cri-containerd:" ID, SHORT_ID },
	};
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		cleanup(replay_destroy_p) struct replay *replay = create_replay();
		start_process(replay, PARENT_PID, PYTHON, worker);
		processes[PARENT_PID].cgroup = cases[i][0];
		struct task_info task = get_task(replay, PARENT_PID);
		assert_string_equal(task.service, cases[i][1]);
		assert_string_equal(task.container ?: "",
				    strcmp(cases[i][1], SHORT_ID) == 0 ? SHORT_ID : "");
		assert_string_equal(task.script, "worker.py");
		assert_null(task.cmdline);
	}
}

TEST(test_command_does_not_take_service_of_its_launcher)
{
	cleanup(replay_destroy_p) struct replay *replay = create_replay();
	replay->target.table.launch_cgroup = strdup("/system.slice/cron.service");
	start_process(replay, PARENT_PID, PYTHON, worker);
	start_process(replay, CHILD_PID, PYTHON, worker);
	processes[PARENT_PID].cgroup = "/system.slice/cron.service";
	processes[CHILD_PID].cgroup = "/system.slice/other.service";
	assert_string_equal(get_task(replay, PARENT_PID).service, "worker.py");
	assert_string_equal(get_task(replay, CHILD_PID).service, "other.service");
}

TEST(test_kernel_thread_has_kernel_service_until_exec)
{
	cleanup(replay_destroy_p) struct replay *replay = create_replay();
	processes[MONITOR_PID] = (struct simulated_process){ "kthreadd", .flags = PF_KTHREAD };
	append_fork(PARENT_PID);
	start_process(replay, CHILD_PID, "/bin/kmod", (struct simulated_process){ .comm = "kmod" });
	assert_string_equal(get_task(replay, PARENT_PID).service, "[kernel]");
	assert_string_equal(get_task(replay, CHILD_PID).service, "kmod");
	assert_int_equal(cmdline_read_count, 0);
}

TEST(test_exited_child_inherits_script_and_has_own_origin)
{
	cleanup(replay_destroy_p) struct replay *replay = create_replay();
	replay->target.scheduler.realtime_offset_ns = NSEC_PER_SEC;
	start_process(replay, PARENT_PID, PYTHON, worker);
	append_fork(CHILD_PID);
	run_cycle(replay, now_ns);
	struct task_info task = get_task(replay, CHILD_PID);
	assert_string_equal(task.script, "worker.py");
	assert_string_equal(task.parent_comm, "python3");
	assert_int_equal(task.parent_tgid, PARENT_PID);
	assert_in_range(task.start_ms, 980, 1010);
	assert_string_equal(get_task(replay, PARENT_PID).script, "worker.py");
	assert_int_equal(cmdline_read_count, 1);
}

TEST(test_arguments_of_later_program_or_process_are_not_used)
{
	for (int is_reused = 0; is_reused <= 1; is_reused++) {
		cleanup(replay_destroy_p) struct replay *replay = create_replay();
		start_process(replay, PARENT_PID, PYTHON, worker);
		int64_t sample_ns = now_ns;
		if (is_reused)
			append_fork(PARENT_PID);
		append_exec(PARENT_PID, "python3", PYTHON);
		processes[PARENT_PID].arguments = "python3 next.py";
		run_cycle(replay, sample_ns);
		assert_null(get_task(replay, PARENT_PID).script);
		run_cycle(replay, now_ns);
		assert_string_equal(get_task(replay, PARENT_PID).script, "next.py");
	}
}

TEST(test_script_does_not_survive_exec_or_lost_records)
{
	for (int is_lost = 0; is_lost <= 1; is_lost++) {
		cleanup(replay_destroy_p) struct replay *replay = create_replay();
		start_process(replay, PARENT_PID, PYTHON, worker);
		append_fork(CHILD_PID);
		run_cycle(replay, now_ns);
		assert_string_equal(get_task(replay, CHILD_PID).script, "worker.py");
		if (is_lost)
			replay_append_record(&records, PERF_RECORD_LOST, 0, ++now_ns,
					     (uint64_t[]){ 0, 1 }, 16);
		else
			append_exec(CHILD_PID, "python3", PYTHON);
		replay_append_sample(&records, ++now_ns, CHILD_PID, CODE_START, NULL);
		run_cycle(replay, INT64_MAX / 2);
		assert_null(get_task(replay, CHILD_PID).script);
	}
}

TEST(test_alias_needs_confirmation_by_first_argument)
{
	static const char *const cases[][4] = {
		/* executable, comm, argv[0], alias */
		{ "/bin/redis-check-rdb", "redis-server", "/bin/redis-server", "redis-server" },
		{ "/bin/multi", "a-very-long-app", "a-very-long-applet", "a-very-long-applet" },
		{ "/bin/make", "rules", "/bin/make", "" },
		{ "/bin/runc", "exe", "/proc/self/exe", "" },
		{ PYTHON, "python3", "python3", "" },
	};
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		cleanup(replay_destroy_p) struct replay *replay = create_replay();
		start_process(replay, PARENT_PID, cases[i][0],
			      (struct simulated_process){ cases[i][1], .arguments = cases[i][2] });
		get_task(replay, PARENT_PID);
		const struct process *process =
			process_table_get(&replay->target.table, PARENT_PID);
		assert_string_equal(invocation_get_alias(process) ?: "", cases[i][3]);
	}
}

/* The arguments and the files follow the sources of each runtime. */
static const struct {
	struct simulated_process monitor;
	const char *name;
} monitor_cases[] = {
	{ { "conmon", .arguments = "conmon --api-version 1 -c " ID " -b /b -n billing-api" },
	  "billing-api" },
	{ { "conmon", .arguments = "conmon -b /b -c " ID
				   " -n k8s_api_billing-7d9f8b6c5d-x2k4q_shop_" POD_UID "_0" },
	  "shop/billing/api" },
	{ { "conmon", .arguments = "conmon -c another-id -n other" }, SHORT_ID },
	{ { "conmon", .arguments = "conmon -c " ID " -n inner", .cgroup = "/docker/" ID "/a" },
	  SHORT_ID },
	{ { "conmonrs", .arguments = "conmonrs --runtime /usr/bin/runc",
	    .files = { { "/run/containers/storage/overlay-containers/" ID "/userdata/config.json",
			 "{\"annotations\":{\"io.kubernetes.cri-o.Name\":\"k8s_db_pg-0_"
			 "shop_" POD_UID "_2\"}}" } } },
	  "shop/pg/db" },
	{ { "containerd-shim", .arguments = "containerd-shim-runc-v2 -namespace k8s.io -id sandbox",
	    .files = { { BUNDLE("k8s.io"),
			 "{\"process\":{\"env\":[\"KEY=secret\"]},\"annotations\":{"
			 "\"io.kubernetes.cri.container-type\":\"container\","
			 "\"io.kubernetes.cri.container-name\":\"agent\","
			 "\"io.kubernetes.cri.sandbox-name\":\"log-agent-x2k4q\","
			 "\"io.kubernetes.cri.sandbox-namespace\":\"kube-system\"}}" } } },
	  "kube-system/log-agent/agent" },
	{ { "containerd-shim", .arguments = "containerd-shim-runc-v2 -namespace default -id " ID,
	    .files = { { BUNDLE("default"), "{\"annotations\":{\"nerdctl/name\":\"web\"}}" } } },
	  "web" },
	{ { "containerd-shim", .arguments = "containerd-shim-runc-v2 -namespace moby -id " ID,
	    .files = { { BUNDLE("moby"),
			 "{\"mounts\":[{\"source\":\"proc\"},{\"source\":\"/data/containers/" ID
			 "/hosts\"}]}" },
		       { "/data/containers/" ID "/config.v2.json",
			 "{\"ID\":\"" ID "\",\"Config\":{\"Env\":[\"KEY=secret\"]},"
			 "\"Name\":\"/shop_db_1\"}" } } },
	  "shop_db_1" },
	{ { "containerd-shim", .arguments = "containerd-shim-runc-v2 -namespace moby -id " ID,
	    .files = { { BUNDLE("moby"), "{\"mounts\":" } } },
	  SHORT_ID },
};

TEST(test_container_is_named_through_its_monitor)
{
	for (size_t i = 0; i < ARRAY_SIZE(monitor_cases); i++) {
		cleanup(replay_destroy_p) struct replay *replay = create_replay();
		processes[MONITOR_PID] = monitor_cases[i].monitor;
		start_process(replay, PARENT_PID, PYTHON, worker);
		start_process(replay, CHILD_PID, PYTHON, worker);
		processes[CHILD_PID].cgroup = "/docker/" ID;
		struct task_info task = get_task(replay, CHILD_PID);
		assert_string_equal(task.container, monitor_cases[i].name);
		assert_string_equal(task.service, monitor_cases[i].name);
	}
}

TEST(test_container_without_id_in_cgroup_needs_pid_namespace)
{
	for (int has_pid_namespace = 0; has_pid_namespace <= 1; has_pid_namespace++) {
		cleanup(replay_destroy_p) struct replay *replay = create_replay();
		processes[MONITOR_PID] = (struct simulated_process){
			"containerd-shim", .arguments = "shim -namespace default -id web"
		};
		start_process(replay, PARENT_PID, PYTHON, worker);
		processes[PARENT_PID].has_pid_namespace = has_pid_namespace;
		append_fork(CHILD_PID);
		run_cycle(replay, now_ns);
		assert_string_equal(get_task(replay, CHILD_PID).service,
				    has_pid_namespace ? "web" : "worker.py");
	}
}

TEST(test_pod_is_not_named_without_container_id)
{
	cleanup(replay_destroy_p) struct replay *replay = create_replay();
	processes[MONITOR_PID] =
		(struct simulated_process){ "containerd-shim",
					    .arguments = "shim -namespace k8s.io -id sandbox" };
	start_process(replay, PARENT_PID, PYTHON, worker);
	processes[PARENT_PID].has_pid_namespace = true;
	assert_null(get_task(replay, PARENT_PID).container);
}

TEST(test_monitor_that_stalled_a_recorder_is_not_read)
{
	cleanup(replay_destroy_p) struct replay *replay = create_replay();
	processes[MONITOR_PID] = monitor_cases[0].monitor;
	replay->status.quarantine[0] = (struct crash_context){ 0, MONITOR_PID, 1 };
	replay->status.failure_count = 1;
	start_process(replay, PARENT_PID, PYTHON, worker);
	start_process(replay, CHILD_PID, PYTHON, worker);
	processes[CHILD_PID].cgroup = "/docker/" ID;
	assert_string_equal(get_task(replay, CHILD_PID).container, SHORT_ID);
}

TEST(test_metadata_with_too_many_objects_is_refused)
{
	for (int object_count = 1000; object_count <= 100000; object_count *= 100) {
		cleanup(buffer_free) struct buffer json = {};
		buffer_printf(&json, "{\"ID\":\"" ID "\",\"Name\":\"/web\",\"a\":[{}");
		for (int i = 1; i < object_count; i++)
			buffer_printf(&json, ",{}");
		buffer_printf(&json, "]}");
		char name[CONTAINER_NAME_SIZE];
		assert_int_equal(container_metadata_parse_docker(buffer_get_text(&json), ID, name),
				 object_count == 1000);
	}
}

TEST(test_workload_is_derived_from_pod_name)
{
	static const char *const cases[][2] = {
		{ "api-7d9f8b6c5d-x2k4q", "api" },
		{ "node-exporter-x2k4q", "node-exporter" },
		{ "postgres-12", "postgres" },
		{ "backup-29990340-x2k4q", "backup" },
		{ "my-cache", "my-cache" },
		{ "kube-apiserver-node1", "kube-apiserver-node1" },
		{ "a-deployment-with-a-name-that-is-almost-the-longest-7d9f8bx2k4q",
		  "a-deployment-with-a-name-that-is-almost-the-longest" },
	};
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		char input[256], name[CONTAINER_NAME_SIZE], expected[256];
		snprintf(input, sizeof(input), "k8s_c_%s_n_" POD_UID "_0", cases[i][0]);
		snprintf(expected, sizeof(expected), "n/%s/c", cases[i][1]);
		assert_true(container_metadata_convert_name(input, name));
		assert_string_equal(name, expected);
	}
}

TEST(test_broker_opens_only_regular_files_below_root)
{
	autoclose int own_fd = owned_file_open(getpid(), "/proc/self/comm");
	assert_true(own_fd >= 0);
	assert_int_equal(owned_file_open(getpid(), "/dev/null"), -EINVAL);
	assert_int_equal(owned_file_open(getpid(), "."), -EINVAL);
	assert_int_equal(owned_file_open(getpid(), "/proc/self/root/proc/self/comm"), -ELOOP);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_service_is_derived_from_cgroup),
		cmocka_unit_test(test_command_does_not_take_service_of_its_launcher),
		cmocka_unit_test(test_kernel_thread_has_kernel_service_until_exec),
		cmocka_unit_test(test_exited_child_inherits_script_and_has_own_origin),
		cmocka_unit_test(test_arguments_of_later_program_or_process_are_not_used),
		cmocka_unit_test(test_script_does_not_survive_exec_or_lost_records),
		cmocka_unit_test(test_alias_needs_confirmation_by_first_argument),
		cmocka_unit_test(test_container_is_named_through_its_monitor),
		cmocka_unit_test(test_container_without_id_in_cgroup_needs_pid_namespace),
		cmocka_unit_test(test_pod_is_not_named_without_container_id),
		cmocka_unit_test(test_monitor_that_stalled_a_recorder_is_not_read),
		cmocka_unit_test(test_metadata_with_too_many_objects_is_refused),
		cmocka_unit_test(test_workload_is_derived_from_pod_name),
		cmocka_unit_test(test_broker_opens_only_regular_files_below_root),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
