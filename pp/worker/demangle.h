/* Demangles C++, Rust, OCaml and Go symbol names. */
#ifndef WORKER_DEMANGLE_H
#define WORKER_DEMANGLE_H
#include "libutil/buffer.h"

#define DEMANGLED_MAX 16384 /* longer results are truncated and end in `...` */

/*
 * Mangling schemes whose names are also valid C names. They apply only to binaries that contain the
 * language's runtime.
 */
enum demangle_dialect {
	DIALECT_NONE = 0,
	DIALECT_OCAML = 1,
	DIALECT_GO = 2,
};

/* Return the dialect that a function called @name indicates, or DIALECT_NONE. */
enum demangle_dialect demangle_detect_dialect(const char *name, size_t length);

/* Append the demangled @name to @out. Appends nothing if @name is not mangled. */
void demangle_name(const char *name, enum demangle_dialect dialect, struct buffer *out);

#endif
