/* Tests the uid and cgroup of processes that exit before /proc is read. */
#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>

#include "tests/unit/replay.h"
#include "tests/unit/test.h"

enum {
	PARENT_PID = 5,
	RUNNING_PID,
	EXITED_PID
};

/* The simulated /proc entry of RUNNING_PID. PARENT_PID runs as root in the cgroup /parent. */
static struct running_child {
	uint32_t uid;
	const char *cgroup;
	bool is_exiting;
} running_child;

static int open_proc_file(struct target_access *, struct broker_request *request, const char *,
			  int *fd)
{
	if (request->pid != PARENT_PID && request->pid != RUNNING_PID)
		return -ESRCH;
	struct running_child task = running_child;
	if (request->pid == PARENT_PID)
		task = (struct running_child){ .cgroup = "/parent" };
	char text[256] = "";
	if (request->kind == BROKER_STATUS)
		snprintf(text, sizeof(text), "Name:\tx\nUid:\t%u\t%u\n", task.uid, task.uid);
	else if (request->kind == BROKER_CGROUP)
		snprintf(text, sizeof(text), "1:name=systemd:%s\n0::/\n", task.cgroup);
	else if (request->kind == BROKER_STAT)
		snprintf(text, sizeof(text),
			 "%u (x) S 1 7 7 0 -1 %d 1 0 0 0 3 4 0 0 20 0 1 0 9 9 9 9 4096 8192 65536 "
			 "0 0",
			 request->pid, task.is_exiting ? 4 : 0);
	*fd = replay_set_file_contents(memfd_create("proc", 0), text, strlen(text));
	return 0;
}

/* Fork @child and EXITED_PID under cgroup v1, and sample only @sampled_pid. */
static struct replay *replay_children(struct running_child child, uint32_t sampled_pid)
{
	struct replay *replay = replay_create();
	running_child = child;
	replay->target.table.access->send_request = open_proc_file;
	replay->target.table.has_cgroup_v1 = true;
	cleanup(buffer_free) struct buffer records = {};
	replay_append_task_event(&records, PERF_RECORD_FORK, 1, RUNNING_PID, PARENT_PID);
	replay_append_task_event(&records, PERF_RECORD_FORK, 2, EXITED_PID, PARENT_PID);
	replay_append_exec(&records, 3, sampled_pid, "child");
	replay_append_mmap(&records, 4, sampled_pid, 0x1000, 0x1000, "/child");
	replay_append_sample(&records, 5, sampled_pid, 0x1000, NULL);
	replay_write_ring(replay, 0, records.data, records.size);
	assert_int_equal(replay_run_poll_cycle(replay, 5), 1);
	return replay;
}

TEST(test_identity_is_inherited_and_reported_if_siblings_keep_it)
{
	cleanup(replay_destroy_p) struct replay *replay =
		replay_children((struct running_child){ .cgroup = "/parent" }, EXITED_PID);
	const struct process *process = process_table_get(&replay->target.table, EXITED_PID);
	assert_int_equal(process->uid, 0);
	assert_string_equal(process->cgroup, "/parent");
	assert_true(replay_has_diagnostic(replay, "even after setuid()"));
	assert_true(replay_has_diagnostic(replay, "their parent's cgroup"));
}

TEST(test_identity_is_unknown_if_unsampled_sibling_changed_it)
{
	cleanup(replay_destroy_p) struct replay *replay = replay_children(
		(struct running_child){ .uid = 33, .cgroup = "/service" }, EXITED_PID);
	const struct process *process = process_table_get(&replay->target.table, EXITED_PID);
	assert_int_equal(process->uid, UINT32_MAX);
	assert_null(process->cgroup);
	assert_false(replay_has_diagnostic(replay, "parent"));
}

TEST(test_root_cgroup_of_exiting_process_is_ignored)
{
	for (int is_exiting = 0; is_exiting <= 1; is_exiting++) {
		cleanup(replay_destroy_p) struct replay *replay = replay_children(
			(struct running_child){ .cgroup = "/", .is_exiting = is_exiting },
			RUNNING_PID);
		assert_string_equal(process_table_get(&replay->target.table, RUNNING_PID)->cgroup,
				    is_exiting ? "/parent" : "/");
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_identity_is_inherited_and_reported_if_siblings_keep_it),
		cmocka_unit_test(test_identity_is_unknown_if_unsampled_sibling_changed_it),
		cmocka_unit_test(test_root_cgroup_of_exiting_process_is_ignored),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
