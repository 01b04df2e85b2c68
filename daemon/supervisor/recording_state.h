/* The resources of a recording, which recording.h opens with the daemon's privileges. */
#ifndef RECORDING_STATE_H
#define RECORDING_STATE_H
#include "daemon/ipc/kernel_info.h"
#include "daemon/ipc/status.h"
#include "daemon/supervisor/command.h"
#include "daemon/supervisor/options.h"
#include "daemon/supervisor/perf_events.h"
#include "daemon/supervisor/priority.h"

#define RECORDING_DIAGNOSTICS_MAX 8

struct recording {
	const struct options *options;
	struct options dated_options; /* a shallow copy, if a command gets a dated session */
	char *path;		      /* the store's path */
	int store_dir, samples_dir, symbols_dir, lock_fd;
	/* The initial limits; @status has the current ones. */
	struct retention_limits limits;
	struct command command;
	struct priority priority;
	int target_fd; /* the pidfd of --pid, or the directory of --cgroup */
	struct perf_events perf_events;
	bool has_memory_hooks;
	uint64_t malloc_period_bytes; /* 0 without --event malloc */
	struct malloc_probes *malloc_probes;
	struct kernel_info kernel;
	struct shared_status *status;

	struct run_info run;
	const char *diagnostics[RECORDING_DIAGNOSTICS_MAX + 1];
	struct pool strings;
};

#endif
