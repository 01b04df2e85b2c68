/* Tests the JIT agents through their public APIs. The daemon's parser reads their jitdump files. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "agents/opagent.h"
#include "agents/vtune.h"
#include "libutil/cleanup.h"
#include "libutil/file.h"
#include "tests/unit/jit_files.h"

#define TEST(name) static void name(void **)
#define THREAD_COUNT 4
#define LOAD_COUNT 500

static char directory[] = "/tmp/sysprofd-test-XXXXXX";
static uint8_t code[256] = { 1, 2, 3 };
static op_agent_t agent;
static unsigned int (*notify)(unsigned int event, void *data);
static struct jit_source *jitdump;

static bool find_jitdump(const char *parent, pid_t pid, char path[static PATH_MAX])
{
	snprintf(path, PATH_MAX, "%s/%d.*/jit-%d.dump", parent, pid, pid);
	glob_t matches;
	bool is_unique = glob(path, 0, NULL, &matches) == 0 && matches.gl_pathc == 1;
	if (is_unique)
		snprintf(path, PATH_MAX, "%s", matches.gl_pathv[0]);
	globfree(&matches);
	return is_unique;
}

/* Read the only jitdump file of @pid into the global source, then delete its directory. */
static void read_and_remove_jitdump(pid_t pid)
{
	char path[PATH_MAX];
	assert_true(find_jitdump(directory, pid, path));
	jit_source_destroy(jitdump);
	jitdump = jit_source_create(&jitdump_format, open(path, O_RDONLY), 0);
	read_to_end(jitdump, 0);
	assert_false(jitdump->is_corrupt);
	*strrchr(path, '/') = '\0';
	assert_int_equal(file_remove_directory(AT_FDCWD, path), 0);
}

/*
 * Run @child_function in a child process, assert that it returns true, and return the child's pid.
 */
static pid_t run_in_child(bool (*child_function)(void))
{
	pid_t pid = fork();
	if (pid == 0)
		_exit(!child_function());
	int status;
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_int_equal(status, 0);
	return pid;
}

static bool load_code(const char *name, uint64_t address)
{
	return op_write_native_code(agent, name, address, code, 16) == 0;
}

TEST(test_opagent_writes_code_lines_and_unloads)
{
	assert_int_equal(op_major_version() * 10 + op_minor_version(), 10);
	assert_int_equal(op_unload_native_code(NULL, 1), -1);
	assert_int_equal(errno, EINVAL);
	assert_true(load_code("f", 0x1000));
	struct debug_line_info lines[] = { { 0x1008, 8, "b.c" }, { 0x1002, 7, "a.c" } };
	assert_int_equal(op_write_debug_line_info(agent, code, 2, lines), 0);
	assert_int_equal(op_write_native_code(agent, "bare", 0x2000, NULL, 16), 0);
	assert_int_equal(op_write_native_code(agent, "wild", 0x3000, (void *)8, 16), 0);
	int64_t load_time = get_monotonic_time();
	assert_int_equal(op_unload_native_code(agent, 0x1000), 0);

	read_and_remove_jitdump(getpid());
	struct dynsym_entry f =
		find_description(jitdump, 0x1000, load_time)->functions.items[0].entry;
	assert_memory_equal(f.code, code, 16);
	assert_int_equal(f.line_count, 2);
	assert_int_equal(f.lines[0].offset, 2);
	assert_string_equal(f.lines[1].file, "b.c");
	assert_string_equal(find_function_name(jitdump, 0x1000, get_monotonic_time()), "");
	assert_string_equal(find_function_name(jitdump, 0x2000, get_monotonic_time()), "bare");
	assert_string_equal(find_function_name(jitdump, 0x3000, get_monotonic_time()), "wild");
	assert_null(find_description(jitdump, 0x3000, get_monotonic_time())
			    ->functions.items[0]
			    .entry.code);
}

static void *load_many_functions(void *first)
{
	for (uintptr_t i = (uintptr_t)first; i < (uintptr_t)first + LOAD_COUNT; i++) {
		char name[32];
		snprintf(name, sizeof(name), "%zu", i);
		load_code(name, 16 * i);
	}
	return NULL;
}

static bool load_code_in_child(void)
{
	alarm(60);
	return load_code("child", 0x100000);
}

static bool load_in_threads_and_forks(void)
{
	pthread_t threads[THREAD_COUNT];
	for (uintptr_t i = 0; i < THREAD_COUNT; i++)
		pthread_create(&threads[i], NULL, load_many_functions, (void *)(i * LOAD_COUNT));
	bool is_correct = true;
	for (int i = 0; i < 5; i++) {
		read_and_remove_jitdump(run_in_child(load_code_in_child));
		is_correct &= strcmp(find_function_name(jitdump, 0x100000, get_monotonic_time()),
				     "child") == 0;
	}
	for (int i = 0; i < THREAD_COUNT; i++)
		pthread_join(threads[i], NULL);
	return is_correct;
}

TEST(test_jitdump_is_per_process)
{
	read_and_remove_jitdump(run_in_child(load_in_threads_and_forks));
	for (int i = 1; i < THREAD_COUNT * LOAD_COUNT; i++)
		assert_int_equal(
			strtol(find_function_name(jitdump, 16 * i, get_monotonic_time()), NULL, 10),
			i);
	assert_string_equal(find_function_name(jitdump, 0x100000, get_monotonic_time()), "");
}

static bool load_past_file_limit(void)
{
	setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 1000, 1000 });
	load_many_functions((void *)1);
	return true;
}

TEST(test_jitdump_is_truncated_at_size_limit)
{
	read_and_remove_jitdump(run_in_child(load_past_file_limit));
	assert_string_equal(find_function_name(jitdump, 16, get_monotonic_time()), "");
	assert_string_equal(find_function_name(jitdump, 16 * LOAD_COUNT, get_monotonic_time()),
			    "500");
}

static bool load_after_descriptor_replaced(void)
{
	load_code("before", 0x1000);
	read_and_remove_jitdump(getpid());
	FILE *host_file = tmpfile();
	for (int fd = 0; fd < 64; fd++)
		dup2(fileno(host_file), fd);
	struct stat st;
	return load_code("after", 0x1000) && fstat(fileno(host_file), &st) == 0 && st.st_size == 0;
}

TEST(test_agent_does_not_write_to_reused_descriptor)
{
	read_and_remove_jitdump(run_in_child(load_after_descriptor_replaced));
	assert_string_equal(find_function_name(jitdump, 0x1000, get_monotonic_time()), "after");
}

static bool load_in_default_directory(void)
{
	unsetenv("JITDUMPDIR");
	return load_code("f", 0x1000);
}

static void backdate_jitdump(const char *default_directory, pid_t pid)
{
	char path[PATH_MAX];
	assert_true(find_jitdump(default_directory, pid, path));
	*strrchr(path, '/') = '\0';
	assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[2]){}, 0), 0);
}

static char default_directory[64];

static bool check_jitdump_after_cleanup(void)
{
	char path[PATH_MAX];
	load_in_default_directory();
	backdate_jitdump(default_directory, getpid());
	run_in_child(load_in_default_directory);
	return find_jitdump(default_directory, getpid(), path);
}

TEST(test_old_jitdumps_of_exited_processes_are_removed)
{
	char path[PATH_MAX];
	snprintf(default_directory, sizeof(default_directory), "/tmp/sysprofd-jit-%u", geteuid());
	pid_t old_pid = run_in_child(check_jitdump_after_cleanup),
	      recent_pid = run_in_child(load_in_default_directory);
	run_in_child(load_in_default_directory);
	assert_false(find_jitdump(default_directory, old_pid, path));
	assert_true(find_jitdump(default_directory, recent_pid, path));
}

static bool send_event(unsigned int event, unsigned int id, unsigned int parent, const char *name,
		       size_t offset, unsigned int size)
{
	static const struct vtune_line lines[] = { { 4, 10 }, { 4, 11 }, { 9, 12 } };
	struct vtune_method method = { id, parent, name, code + offset, size, 3, lines, { {} } };
	if (event == VTUNE_LOAD)
		method.v1.file = "a.c";
	else
		method.v2.file = "a.c";
	errno = EDOM;
	return notify(event, &method) == 1 && errno == EDOM;
}

static bool send_events(void)
{
	return send_event(VTUNE_INLINE, 3, 2, "innermost", 6, 2) &&
	       send_event(VTUNE_INLINE, 2, 1, "inner", 4, 8) &&
	       send_event(VTUNE_LOAD, 1, 0, "outer", 0, 16) &&
	       send_event(VTUNE_LOAD_V2, 1, 0, NULL, 16, 16) && notify(VTUNE_SHUTDOWN, NULL) &&
	       send_event(VTUNE_LOAD_V3, 4, 0, "gone", 32, 16) &&
	       send_event(VTUNE_LOAD, 4, 0, "gone", 48, 16) &&
	       send_event(VTUNE_LOAD, 5, 0, "heir", 48, 16) &&
	       notify(VTUNE_UNLOAD, &(unsigned int){ 4 }) &&
	       send_event(VTUNE_LOAD, 5, 0, "same id", 64, 16) && ++code[70] &&
	       send_event(VTUNE_UPDATE, 5, 0, "junk", 70, 1) &&
	       !send_event(VTUNE_LOAD, 6, 0, "empty", 80, 0) && !notify(VTUNE_LOAD, NULL) &&
	       !notify(19, code);
}

TEST(test_collector_tracks_methods_by_id)
{
	void *library = dlopen(COLLECTOR, RTLD_LAZY);
	assert_non_null(library);
	assert_int_equal(((unsigned int (*)(void))dlsym(library, "Initialize"))(), 1);
	notify = dlsym(library, "NotifyEvent");
	dlclose(library);
	read_and_remove_jitdump(run_in_child(send_events));

	static const char *const names[] = { "outer", "outer", "", "heir", "same id" };
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		assert_string_equal(
			find_function_name(jitdump, (uintptr_t)code + 16 * i, get_monotonic_time()),
			names[i]);
	assert_int_equal(find_description(jitdump, (uintptr_t)code + 64, get_monotonic_time())
				 ->functions.items->entry.code[6],
			 1);

	const struct jit_description *outer =
		find_description(jitdump, (uintptr_t)code, get_monotonic_time());
	assert_int_equal(outer->functions.count, 3);
	assert_string_equal(outer->functions.items[1].entry.name, "innermost");
	assert_int_equal(outer->functions.items[1].depth, 2);
	assert_int_equal(outer->functions.items[1].offset, 6);
	static const struct dynsym_line lines[] = { { 0, 10, "" }, { 4, 12, "" }, { 9, 0, "" } };
	const struct dynsym_entry *entry = &outer->functions.items[0].entry;
	assert_int_equal(entry->line_count, 3);
	assert_string_equal(entry->file, "a.c");
	for (size_t i = 0; i < ARRAY_SIZE(lines); i++)
		assert_memory_equal(&entry->lines[i], &lines[i],
				    offsetof(struct dynsym_line, file));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_opagent_writes_code_lines_and_unloads),
		cmocka_unit_test(test_jitdump_is_per_process),
		cmocka_unit_test(test_jitdump_is_truncated_at_size_limit),
		cmocka_unit_test(test_agent_does_not_write_to_reused_descriptor),
		cmocka_unit_test(test_old_jitdumps_of_exited_processes_are_removed),
		cmocka_unit_test(test_collector_tracks_methods_by_id),
	};
	if (!mkdtemp(directory) || setenv("JITDUMPDIR", directory, 1) < 0 ||
	    !(agent = op_open_agent()))
		return 1;
	int failed = cmocka_run_group_tests(tests, NULL, NULL);
	return failed || op_close_agent(agent) < 0 || rmdir(directory) < 0;
}
