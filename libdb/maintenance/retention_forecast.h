/* Predicting the effect of retention, for --status and for logging changes of the limits. */
#ifndef RETENTION_FORECAST_H
#define RETENTION_FORECAST_H
#include "libdb/maintenance/retention.h"

struct retention_forecast {
	struct retention_limits limits;
	bool has_samples;
	int64_t oldest_ms; /* start time of the session's oldest non-empty segment */
	/*
	 * These fields are 0 until the session has at least one second of samples that are not
	 * rolled up.
	 */
	uint64_t growth_per_day; /* bytes, measured over the session's last day */
	/* recording time that fits in --max-size at that rate */
	int64_t capacity_seconds;
};

/* Fill @forecast for @session. @store may be open for reading only. */
int retention_compute_forecast(struct store *store, const char *session,
			       const struct clock_reading *now, struct retention_forecast *forecast,
			       struct error *err);

/*
 * For each limit in @retention that is lower than in @old_limits, log how much data will be
 * deleted. @retention needs only the fields that a caller of retention_run_step() sets. Returns 0
 * or -errno.
 */
int retention_log_limit_changes(struct store *store, struct retention *retention,
				const struct retention_limits *old_limits,
				const struct clock_reading *now, struct error *err);

#endif
