/* Makes the versions of a function, before and after an edit or a rebuild, one function. */
#ifndef VERSIONS_H
#define VERSIONS_H
#include "libpp/model/profile.h"

/*
 * Rewrite the stacks of @profile so that all versions of a function refer to the latest one, and to
 * its lines. In a difference, also give the baseline's frames the paths and the line numbers of the
 * comparison profile. Returns false when out of memory.
 */
[[nodiscard]] bool profile_unify_versions(struct profile *profile);

#endif
