/*
 * The estimate of how much slower the machine was in the second source of a difference. Clock
 * scaling and other users of a core change the cost of all functions by a similar ratio, whereas
 * a regression changes the cost of a few.
 */
#ifndef SPEED_RATIO_H
#define SPEED_RATIO_H
#include "libpp/model/profile.h"

/* A larger common ratio, in either direction, is a change of the work and not of the speed. */
#define SPEED_RATIO_MAX 1.5
/* A function contributes to the estimate if it has this many samples in each source. */
#define SPEED_SAMPLES_MIN 20
/* The variance of a function's log ratio that does not come from sampling. */
#define SPEED_VARIANCE 0.001

/*
 * Set the ->speed_ratio of each class of the differential @profile to the weighted median of the
 * functions' cost ratios, without the function that changed most. It is 1 if there is no estimate,
 * or if the median is beyond SPEED_RATIO_MAX. Returns 0 or -ENOMEM.
 */
[[nodiscard]] int profile_estimate_speed_ratios(struct profile *profile);

#endif
