/* The identity and symbols of the running kernel, which the supervisor reads for the recorder. */
#ifndef KERNEL_INFO_H
#define KERNEL_INFO_H
#include "libsym/build_key.h"
#include "libsym/symbol_index.h"

#define KERNEL_REGIONS_MAX 16

struct kernel_info {
	char *path;
	char key[BUILD_KEY_SIZE], build_id[ELF_BUILD_ID_SIZE];
	uint64_t callchain_depth_max; /* the kernel.perf_event_max_stack sysctl */

	struct symbol_index *index; /* NULL if the kernel hides its addresses */
	struct index_region regions[KERNEL_REGIONS_MAX]; /* regions[0] starts at _stext */
	size_t region_count;
};

#endif
