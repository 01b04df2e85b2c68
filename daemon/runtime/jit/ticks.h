/* Converts the CPU's timestamp counter, which some JITs use, to CLOCK_MONOTONIC. */
#ifndef JIT_TICKS_H
#define JIT_TICKS_H
#include <stdint.h>

uint64_t ticks_read_counter(void);

/*
 * Return the time at which the counter had the value @ticks: at least 1, or 0 if that is in the
 * future. The first call blocks for 2 ms. Not thread-safe.
 */
int64_t ticks_to_time(uint64_t ticks);

#endif
