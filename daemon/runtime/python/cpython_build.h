/* Detection of the CPython version and build in an image. */
#ifndef CPYTHON_BUILD_H
#define CPYTHON_BUILD_H
#include "daemon/runtime/binary.h"
#include "daemon/runtime/python/cpython_shared.h"
#include "libutil/error.h"

struct cpython_build {
	const struct cpython_layout *layout;
	/* The addresses are run-time addresses. */
	uint64_t code_type, evaluator, evaluator_size;
};

/* Whether @file contains any version of CPython, supported or not. */
bool cpython_build_matches_file(const struct elf_file *file);

/* Fill @build from @binary. Returns -ENOTSUP if the version or build type is unsupported. */
int cpython_build_read(const struct binary *binary, struct cpython_build *build, struct error *err);

/* Return the struct layout of Python 3.@minor, or NULL if that version is unsupported. */
const struct cpython_layout *cpython_build_get_layout(unsigned int minor);

#endif
