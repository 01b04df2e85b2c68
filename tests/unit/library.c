/* Tests the C API of libsysreport on the test process itself and on invalid input. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "libpp/api/sysreport.h"
#include "tests/unit/scratch_dir.h"
#include "tests/unit/test.h"

#define ALL_LOOKUP_FLAGS (SYSREPORT_LINES | SYSREPORT_INLINES)

static size_t count_descriptors(void)
{
	DIR *listing = opendir("/proc/self/fd");
	size_t count = 0;
	while (listing && readdir(listing))
		count++;
	if (listing)
		closedir(listing);
	return count;
}

/* Return the name of the function at @address in this process, or NULL. The caller frees it. */
static void *resolve_function_name(void *address)
{
	struct sysreport_resolver *resolver = NULL;
	struct sysreport_list *symbols = NULL;
	sysreport_resolver_open_pid(getpid(), &resolver);
	sysreport_resolver_lookup(resolver, &(uint64_t){ (uintptr_t)address }, 1, ALL_LOOKUP_FLAGS,
				  &symbols);
	sysreport_resolver_close(&resolver);
	const struct sysreport_place *symbol = sysreport_list_place(symbols, 0);
	char *name = symbol && symbol->function ? strdup(symbol->function) : NULL;
	sysreport_list_close(&symbols);
	return name;
}

TEST(test_concurrent_resolvers_leak_no_descriptors)
{
	size_t initial_fd_count = count_descriptors();
	pthread_t threads[4];
	for (size_t i = 0; i < 4; i++)
		assert_int_equal(
			pthread_create(&threads[i], NULL, resolve_function_name, count_descriptors),
			0);
	for (size_t i = 0; i < 4; i++) {
		void *name;
		pthread_join(threads[i], &name);
		assert_non_null(name);
		assert_string_equal(name, "count_descriptors");
		free(name);
	}
	assert_int_equal(count_descriptors(), initial_fd_count);
}

TEST(test_lists_hold_no_descriptors)
{
	size_t initial_fd_count = count_descriptors();
	struct sysreport_resolver *resolver = NULL;
	struct sysreport_list *symbols = NULL;
	assert_int_equal(sysreport_resolver_open_file("/proc/self/exe", &resolver), 0);
	assert_int_equal(sysreport_resolver_find(resolver, "main", ALL_LOOKUP_FLAGS, &symbols), 0);
	sysreport_resolver_close(&resolver);
	assert_int_equal(count_descriptors(), initial_fd_count);
	assert_string_equal(sysreport_list_place(symbols, 0)->function, "main");
	sysreport_list_close(&symbols);
}

TEST(test_resolver_memory_is_bounded)
{
	struct sysreport_resolver *resolver = NULL;
	assert_int_equal(sysreport_resolver_open_file("/lib/x86_64-linux-gnu/libc.so.6", &resolver),
			 0);
	size_t allocated_bytes[20];
	for (size_t i = 0; i < 20; i++) {
		struct sysreport_list *symbols = NULL;
		assert_int_equal(sysreport_resolver_find(resolver, "malloc", 0, &symbols), 0);
		sysreport_list_close(&symbols);
		allocated_bytes[i] = mallinfo2().uordblks + mallinfo2().hblkhd;
	}
	sysreport_resolver_close(&resolver);
	assert_true(allocated_bytes[19] < allocated_bytes[9] + 16384);
}

TEST(test_larger_recording_struct_requires_zeroed_extension)
{
	struct {
		struct sysreport_recording current_fields;
		uint64_t future_field;
	} recording = { { .size = sizeof(recording), .seconds = 1, .pid = -1 }, 0 };
	struct sysreport_profile *profile = NULL;
	assert_int_equal(sysreport_profile_record(&recording.current_fields, 0, &profile), -ESRCH);
	recording.future_field = 1;
	assert_int_equal(sysreport_profile_record(&recording.current_fields, 0, &profile), -E2BIG);
}

/* These values are part of the ABI. New members may only be appended. */
TEST(test_struct_layout_is_abi_compatible)
{
	const size_t pairs[][2] = {
		{ offsetof(struct sysreport_frame, file), 32 },
		{ offsetof(struct sysreport_frame, inlined), 44 },
		{ offsetof(struct sysreport_place, frame), 40 },
		{ offsetof(struct sysreport_row, symbol), 40 },
		{ offsetof(struct sysreport_row, line), 96 },
		{ offsetof(struct sysreport_row, user), 120 },
		{ offsetof(struct sysreport_row, state), 128 },
		{ offsetof(struct sysreport_row, total_seconds), 144 },
		{ offsetof(struct sysreport_row, service), 152 },
		{ offsetof(struct sysreport_row, parent_pid), 200 },
		{ offsetof(struct sysreport_row, difference), 248 },
		{ offsetof(struct sysreport_stack, difference), 104 },
		{ offsetof(struct sysreport_difference, noise), 40 },
		{ offsetof(struct sysreport_stack, truncated), 40 },
		{ offsetof(struct sysreport_stack, seconds), 56 },
		{ offsetof(struct sysreport_recording, frequency), 44 },
		{ SYSREPORT_LINES, 1 },
		{ SYSREPORT_INLINES, 2 },
		{ SYSREPORT_INCLUSIVE, 4 },
		{ SYSREPORT_OFF_CPU, 8 },
		{ SYSREPORT_WALL, 16 },
		{ SYSREPORT_WAKERS, 32 },
		{ SYSREPORT_MY_CODE, 64 },
		{ SYSREPORT_SHARES, 128 },
		{ SYSREPORT_SERVICES, 256 },
		{ SYSREPORT_MEMORY, 512 },
		{ SYSREPORT_ALL_PROCESSES, 1024 },
	};
	for (size_t i = 0; i < sizeof(pairs) / sizeof(*pairs); i++)
		assert_int_equal(pairs[i][0], pairs[i][1]);
}

TEST(test_resolver_works_with_sigchld_ignored)
{
	signal(SIGCHLD, SIG_IGN);
	char *name = resolve_function_name((char *)resolve_function_name + 1);
	struct sysreport_resolver *resolver = NULL;
	int ret = sysreport_resolver_open_file("/etc/passwd", &resolver);
	signal(SIGCHLD, SIG_DFL);
	assert_non_null(name);
	assert_string_equal(name, "resolve_function_name");
	assert_int_equal(ret, -EBADMSG);
	free(name);
}

TEST(test_unmapped_addresses_have_no_symbols)
{
	struct sysreport_resolver *resolver = NULL;
	struct sysreport_list *symbols = NULL;
	const uint64_t addresses[] = { 0, 1, (uintptr_t)&symbols, 1ULL << 63, UINT64_MAX };
	assert_int_equal(sysreport_resolver_open_pid(getpid(), &resolver), 0);
	assert_int_equal(
		sysreport_resolver_lookup(resolver, addresses, 5, ALL_LOOKUP_FLAGS, &symbols), 0);
	assert_int_equal(sysreport_list_size(symbols), 5);
	for (size_t i = 0; i < 5; i++) {
		const struct sysreport_place *symbol = sysreport_list_place(symbols, i);
		assert_int_equal(symbol->address, addresses[i]);
		assert_true(!symbol->image && !symbol->function && !symbol->frame);
	}
	assert_null(sysreport_list_place(symbols, 5));
	assert_null(sysreport_list_row(symbols, 0));
	sysreport_list_close(&symbols);

	assert_int_equal(sysreport_resolver_lookup(resolver, NULL, 1, 0, &symbols), -EINVAL);
	assert_int_equal(sysreport_resolver_find(resolver, "main", 1 << 9, &symbols), -EINVAL);
	assert_null(symbols);
	sysreport_resolver_close(&resolver);
}

TEST(test_exited_process_returns_esrch)
{
	pid_t child = fork();
	if (child == 0)
		_exit(pause());
	struct sysreport_resolver *resolver = NULL;
	struct sysreport_list *symbols = NULL;
	int ret = sysreport_resolver_open_pid(child, &resolver);
	kill(child, SIGKILL);
	assert_int_equal(ret, 0);
	waitid(P_PID, child, &(siginfo_t){}, WEXITED | WNOWAIT);
	assert_int_equal(sysreport_resolver_find(resolver, "main", 0, &symbols), -ESRCH);
	waitpid(child, NULL, 0);
	assert_int_equal(sysreport_resolver_lookup(resolver, NULL, 0, 0, &symbols), -ESRCH);
	assert_non_null(strstr(sysreport_error(), "has exited"));
	sysreport_resolver_close(&resolver);
	assert_int_equal(sysreport_resolver_open_pid(child, &resolver), -ESRCH);
	assert_int_equal(sysreport_resolver_open_pid(0, &resolver), -ESRCH);
}

TEST(test_closed_handles_return_ebadf)
{
	struct sysreport_resolver *resolver = NULL;
	struct sysreport_profile *profile = NULL;
	struct sysreport_list *list = NULL;
	assert_int_equal(sysreport_resolver_open_file("/proc/self/exe", &resolver), 0);
	sysreport_resolver_close(&resolver);
	sysreport_resolver_close(&resolver);
	assert_int_equal(sysreport_resolver_find(resolver, "main", 0, &list), -EBADF);
	assert_int_equal(sysreport_profile_rows(profile, "symbol", 0, &list), -EBADF);
	assert_int_equal(sysreport_profile_stacks(profile, &list), -EBADF);
	const char *text = NULL;
	assert_int_equal(sysreport_profile_format_openmetrics(profile, &text), -EBADF);
	assert_int_equal(sysreport_profile_status(profile), -EBADF);
	assert_string_equal(sysreport_error(), "the handle is closed");
	assert_int_equal(sysreport_profile_query("/nonexistent", NULL, 0, &profile), -ENOENT);
	assert_int_equal(sysreport_profile_record(&(struct sysreport_recording){}, 0, &profile),
			 -EINVAL);
}

TEST(test_profile_has_one_measure)
{
	struct sysreport_profile *profile = NULL;
	unsigned int flags = SYSREPORT_OFF_CPU | SYSREPORT_WAKERS;
	assert_int_equal(sysreport_profile_query("/nonexistent", NULL, flags, &profile), -EINVAL);
	assert_non_null(strstr(sysreport_error(), "several measures"));
	struct sysreport_recording recording = { .size = sizeof(recording),
						 .seconds = 1,
						 .pid = -1 };
	assert_int_equal(sysreport_profile_record(&recording, flags, &profile), -EINVAL);
	assert_string_equal(sysreport_profile_measure(profile), "");
}

int main(void)
{
	if (make_directory(NULL) || setenv("XDG_CACHE_HOME", directory, 1) < 0)
		return 1;
	unsetenv("DEBUGINFOD_URLS");
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_concurrent_resolvers_leak_no_descriptors),
		cmocka_unit_test(test_lists_hold_no_descriptors),
		cmocka_unit_test(test_resolver_memory_is_bounded),
		cmocka_unit_test(test_larger_recording_struct_requires_zeroed_extension),
		cmocka_unit_test(test_struct_layout_is_abi_compatible),
		cmocka_unit_test(test_resolver_works_with_sigchld_ignored),
		cmocka_unit_test(test_unmapped_addresses_have_no_symbols),
		cmocka_unit_test(test_exited_process_returns_esrch),
		cmocka_unit_test(test_closed_handles_return_ebadf),
		cmocka_unit_test(test_profile_has_one_measure),
	};
	int failure_count = cmocka_run_group_tests(tests, NULL, NULL);
	return remove_directory(NULL) || failure_count;
}
