/*
 * Translates the baseline's line numbers into those of the comparison profile, without the source
 * text. Lines move with the start of their function. Where an edit has also moved them within the
 * function, they are matched in order, by their callees and their sample counts.
 */
#ifndef LINE_ALIGNMENT_H
#define LINE_ALIGNMENT_H
#include "libpp/model/profile.h"

/*
 * Rewrite the baseline's stacks in the differential @profile, whose functions are already paired,
 * and set ->has_inferred_lines of each function. A line that no longer exists becomes line 0. In
 * any profile, do the same for the frames with LOCATION_OLD_VERSION, and clear that flag.
 * Returns false when out of memory.
 */
[[nodiscard]] bool profile_align_lines(struct profile *profile);

#endif
