/*
 * Verifies that a debug file matches a build. An equal build id is not sufficient: BOLT keeps the
 * id when it changes a program's layout, and a linker accepts an arbitrary id.
 */
#ifndef WORKER_DEBUG_MATCH_H
#define WORKER_DEBUG_MATCH_H
#include "libpp/symbols/build.h"
#include "pp/worker/object.h"

/*
 * Return true if @debug is the debug file of @build. @debug->address_bias must be set. If the
 * binary is missing, @binary is NULL and the saved symbol index is compared instead.
 */
bool debug_match_verify_file(const struct build *build, const struct object *binary,
			     const struct object *debug);

#endif
