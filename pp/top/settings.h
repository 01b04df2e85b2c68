/* The command line, as both the interactive and the batch mode need it. */
#ifndef TOP_SETTINGS_H
#define TOP_SETTINGS_H
#include "pp/top/scope.h"
#include "pp/top/temporary_recording.h"
#include "pp/top/time_cursor.h"

/* The refresh interval while a daemon has no samples yet. */
#define STARTUP_INTERVAL_MS 250

struct top_settings {
	struct scope scope;	   /* the first screen */
	struct time_cursor cursor; /* the first time */
	int64_t until;		   /* Batch mode stops at this time. */
	const char *selection;	   /* the specification without its times */
	int64_t interval_ms;
	uint64_t iteration_count; /* 0 if unlimited */
	bool is_verbose;
	struct temporary_recording recording;
};

#endif
