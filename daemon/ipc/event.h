/* A sampled event, as parsed from its specification. */
#ifndef EVENT_H
#define EVENT_H
#include <stdint.h>

#define EVENT_ENCODINGS_MAX 4
#define CLOCK_EVENTS_MAX 2  /* cpu-clock and task-clock */
#define CLOCK_TIMER_COUNT 2 /* see supervisor/clock_periods.h */

struct event_encoding {
	uint32_t type;
	uint64_t config, config1;
};

struct event {
	char name[128], description[160];
	uint64_t period, unit_mask;
	/* The CPU time between samples: exact for a clock, a rough estimate for cycles, else 0. */
	uint64_t interval_ns;
	bool is_clock, is_hardware;
	bool is_period_from_frequency; /* @period comes from --frequency */
	bool includes_kernel, includes_user;
	/* A model-specific event has one encoding for each core type that supports it. */
	struct event_encoding encodings[EVENT_ENCODINGS_MAX];
	unsigned int encoding_count;
};

#endif
