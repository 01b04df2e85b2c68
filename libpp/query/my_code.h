/* --my-code: the removal of library and runtime frames from a loaded profile. */
#ifndef MY_CODE_H
#define MY_CODE_H
#include "libpp/model/profile.h"
#include "libpp/query/load_options.h"

/* What a loader must provide, in every view, for my_code_filter_stacks(). */
#define MY_CODE_NEEDS                                                                              \
	(NEED_FUNCTIONS | NEED_FUNCTION_LINES | NEED_LINES | NEED_STACKS | NEED_INLINES |          \
	 NEED_SERVICE)

/*
 * Reduce each stack of the unfinished @profile to its frames of the highest enum code_origin, and
 * credit the innermost of them. A stack with only kernel and runtime frames becomes one frame that
 * names their image. The totals do not change. @options has the needs of the view, without
 * MY_CODE_NEEDS. Returns 0 or -ENOMEM.
 */
[[nodiscard]] int my_code_filter_stacks(struct profile *profile,
					const struct load_options *options);

struct stack_filter;

/*
 * Compute the result of my_code_filter_stacks() for the current stacks of @profile, without
 * changing its samples. Returns NULL when out of memory.
 */
struct stack_filter *my_code_create_filter(struct profile *profile,
					   const struct load_options *options);
void my_code_destroy_filter(struct stack_filter *filter);
DEFINE_CLEANUP(struct stack_filter *, my_code_destroy_filter)

/* Return the function that flat views credit with @sample, whose stack must predate @filter. */
const struct profile_function *my_code_get_credited_function(const struct stack_filter *filter,
							     const struct profile_sample *sample);

#endif
