/* Replacement of the frames and tasks of a loaded profile, separately for each source. */
#ifndef REWRITE_H
#define REWRITE_H
#include "libpp/model/profile.h"

/* The callbacks change a copy of an item of source @diff_index. Each gets @context. */
struct profile_rewrite {
	void (*change_location)(struct profile_location *location, uint32_t diff_index,
				void *context);
	void (*change_task)(struct profile_task *task, void *context); /* May be NULL. */
	void *context;
};

/*
 * Apply @rewrite to all samples of @profile, and merge the nodes and samples that become equal.
 * Returns false when out of memory, after which @profile can only be destroyed.
 */
[[nodiscard]] bool profile_rewrite_samples(struct profile *profile,
					   const struct profile_rewrite *rewrite);

#endif
