#include "libutil/clocks.h"

#include "libutil/units.h"

int64_t clocks_get_suspended_ns(void)
{
	int64_t monotonic_ns = units_get_time_ns(CLOCK_MONOTONIC);
	return units_get_time_ns(CLOCK_BOOTTIME) - monotonic_ns;
}
