/*
 * Fixed-point numbers for machine-readable formats. These functions avoid printf(), which depends
 * on the locale and would dominate a call graph's run time.
 */
#ifndef DECIMAL_H
#define DECIMAL_H
#include "libutil/buffer.h"

/* The number of decimal places of a time in seconds, and the maximum that the functions accept. */
#define DECIMAL_PLACES_MAX 6

/* Append @scaled divided by 10 to the power of @decimal_count. */
void decimal_append_scaled(struct buffer *out, uint64_t scaled, size_t decimal_count);

/* Append the finite @number, rounded to @decimal_count decimal places. */
void decimal_append_double(struct buffer *out, double number, size_t decimal_count);

#endif
