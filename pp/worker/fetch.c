#include "pp/worker/fetch.h"

#include <dlfcn.h>
#include <elfutils/debuginfod.h>
#include <errno.h>
#include <string.h>

#include "libutil/cleanup.h"
#include "pp/worker/confine.h"

#define LIBRARY "libdebuginfod.so.1"
#define IMPORT(library, name) ((typeof(&name))dlsym(library, #name))

char *fetch_debug_file(const char *build_id)
{
	/*
	 * Load on demand: with its HTTP and TLS dependencies, loading takes longer than most
	 * requests.
	 */
	void *library = dlopen(LIBRARY, RTLD_LAZY);
	if (!library)
		confine_exit_with_error("DEBUGINFOD_URLS is set, but " LIBRARY
					" (libdebuginfod1) is missing");
	debuginfod_client *client = check_alloc(IMPORT(library, debuginfod_begin)());
	char *path = NULL;
	autoclose int fd = IMPORT(library, debuginfod_find_debuginfo)(
		client, (const unsigned char *)build_id, 0, &path);
	IMPORT(library, debuginfod_end)(client);
	if (fd < 0 && fd != -ENOENT)
		confine_exit_with_error("cannot fetch the debug file from DEBUGINFOD_URLS: %s",
					strerror(-fd));
	return fd < 0 ? NULL : path;
}
