/* The limits that retention.h enforces on a store, and their defaults. */
#ifndef RETENTION_LIMITS_H
#define RETENTION_LIMITS_H
#include <stdint.h>

#define RETENTION_DEFAULT_MS (30 * 86400000LL)
#define RETENTION_DEFAULT_SIZE (1ULL << 30)

struct retention_limits {
	int64_t retain_ms;
	uint64_t max_size; /* disk usage in bytes, as reported by du(1) */
};

#endif
