/* Removal of the parts of names and paths that an edit, a rebuild or a deployment changes. */
#ifndef STABLE_NAMES_H
#define STABLE_NAMES_H
#include "libutil/buffer.h"

/*
 * Append the function name @name to @out, with `*` for each number that a compiler or a runtime
 * generated, such as that of a lambda, and without the suffix of a compiler's clone.
 */
void stable_names_append_function(const char *name, struct buffer *out);

/* Return the parameter list at the end of the demangled C++ @name, or NULL if it has none. */
const char *stable_names_find_parameters(const char *name);

/* Append @path to @out, with `*` for each number and each hash in the names of its directories. */
void stable_names_append_path(const char *path, struct buffer *out);

#endif
