/*
 * Compares the TLS locations computed for this process with the addresses from compiler-generated
 * code.
 */
#include "daemon/runtime/tls.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <unistd.h>

#include <cmocka.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

/* Stub for tls.c, which is linked without the daemon. Reads this process's memory. */
uint64_t process_read_word(struct process *process, uint64_t address)
{
	return *(uint64_t *)address;
}

struct tls_test_case {
	struct tls_location location;
	long *(*get_address)(void);
};

/* Return @argument if its TLS location is correct in the calling thread, and NULL otherwise. */
static void *verify_location(void *argument)
{
	const struct tls_test_case *test_case = argument;
	char *expected = (char *)test_case->get_address(), *base = __builtin_thread_pointer();
	if (test_case->location.module)
		base = *(char **)(((char **)base)[1] + (size_t)test_case->location.module *
							       test_case->location.slot_size);
	return base + test_case->location.offset == expected ? argument : NULL;
}

static void assert_location_is_valid(struct tls_test_case *test_case)
{
	pthread_t thread;
	void *result;
	assert_non_null(verify_location(test_case));
	assert_int_equal(pthread_create(&thread, NULL, verify_location, test_case), 0);
	assert_int_equal(pthread_join(thread, &result), 0);
	assert_non_null(result);
}

static void test_tls_model_resolves_variables(void **state)
{
	char *path = *state;
	void *handle = dlopen(path, RTLD_NOW);
	assert_non_null(handle);
	struct link_map *loaded;
	assert_int_equal(dlinfo(handle, RTLD_DI_LINKMAP, &loaded), 0);
	struct elf_file file;
	int fd = open(path ?: "/proc/self/exe", O_RDONLY);
	assert_int_equal(elf_file_open(&file, fd), 0);
	struct image image = { .path = "file", .base_name = "file" };
	struct process process = { .program.image = path ? NULL : &image };
	struct binary binary = { &process, &image, &file, loaded->l_addr };

	struct tls_test_case test_case = { .get_address = dlsym(handle, "tls_get_public_address") };
	struct tls_location *location = &test_case.location;
	assert_int_equal(tls_find_symbol(&binary, "tls_public", location, NULL), 0);
	assert_location_is_valid(&test_case);
	assert_int_equal(tls_find_in_function(&binary, "tls_get_public_address", location, NULL),
			 0);
	assert_location_is_valid(&test_case);
	test_case.get_address = dlsym(handle, "tls_get_private_address");
	assert_int_equal(tls_find_in_function(&binary, "tls_get_private_address", location, NULL),
			 0);
	assert_location_is_valid(&test_case);

	assert_int_equal(tls_find_in_function(&binary, "tls_sum_variables", location, NULL),
			 -ENOENT);
	assert_int_equal(tls_find_symbol(&binary, "tls_sum_variables", location, NULL), -ENOENT);
	elf_file_close(&file);
	close(fd);
}

#define MODEL(name)                                                                                \
	{ name, test_tls_model_resolves_variables, NULL, NULL, "tests/unit/tls_" name ".so" }

int main(void)
{
	const struct CMUnitTest tests[] = {
		{ "program", test_tls_model_resolves_variables, NULL, NULL, NULL },
		MODEL("dynamic"),
		MODEL("initial"),
		MODEL("descriptor"),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
