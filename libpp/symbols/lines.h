/* Detects source lines that are unavailable because the sampled binary is missing. */
#ifndef LINES_H
#define LINES_H
#include "libpp/model/profile.h"

#define BUILD_NOT_FOUND_MESSAGE                                                                    \
	"the sampled build was not found; specify its directory with --image-path"

/* Return true if the build had embedded DWARF, and neither binary nor debug file is found. */
bool lines_is_build_missing(struct symtab *symtab);

/* Warn about each missing build for which @profile lacks a source line requested in @needs. */
void lines_warn_missing_builds(const struct profile *profile, unsigned int needs);

#endif
