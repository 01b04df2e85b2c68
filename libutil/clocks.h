/* Offsets between the kernel's clocks. */
#ifndef CLOCKS_H
#define CLOCKS_H
#include <stdint.h>

/*
 * Return the time spent suspended since boot: CLOCK_BOOTTIME minus CLOCK_MONOTONIC. The delay
 * between the two reads is included, so the result is never too low.
 */
int64_t clocks_get_suspended_ns(void);

#endif
