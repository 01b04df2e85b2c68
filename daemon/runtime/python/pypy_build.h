/* Locates the data structures of a PyPy process. Search results are cached per build. */
#ifndef PYPY_BUILD_H
#define PYPY_BUILD_H
#include "daemon/runtime/binary.h"
#include "daemon/runtime/build_cache.h"
#include "daemon/runtime/python/pypy_search.h"
#include "daemon/runtime/python/pypy_shared.h"
#include "libutil/error.h"

struct pypy_build {
	struct pypy_library library;
	struct build_cache_key key;
	struct pypy_types types;
	uint64_t code_list;
	struct pypy_config config;
};

/* Fill @build from @binary; ->config.code_map may remain 0. Returns errors as attach() does. */
int pypy_build_read(const struct binary *binary, struct pypy_build *build, struct error *err);

/* Set ->config.code_map. Returns false unless a trace exists and the search has a unique match. */
bool pypy_build_find_code_map(struct pypy_build *build);

#endif
