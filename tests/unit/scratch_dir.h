/* Creates a temporary directory for each test that is registered with IN_DIRECTORY(). */
#ifndef SCRATCH_DIR_H
#define SCRATCH_DIR_H
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/unit/test.h"

static char directory[64];

static int make_directory(void **)
{
	snprintf(directory, sizeof(directory), "/tmp/sysprofd-test-XXXXXX");
	return !mkdtemp(directory);
}

static int remove_entry(const char *path, const struct stat *, int, struct FTW *)
{
	return remove(path);
}

static int remove_directory(void **)
{
	return nftw(directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

#define IN_DIRECTORY(test) cmocka_unit_test_setup_teardown(test, make_directory, remove_directory)

#endif
