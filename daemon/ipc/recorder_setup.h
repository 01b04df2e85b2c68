/* The resources and settings that a recorder inherits from the supervisor. */
#ifndef RECORDER_SETUP_H
#define RECORDER_SETUP_H
#include "daemon/ipc/hook_maps.h"
#include "daemon/ipc/kernel_info.h"
#include "daemon/ipc/perf_event_set.h"
#include "daemon/ipc/program_symbols.h"
#include "daemon/ipc/status.h"

struct recorder_setup {
	const char *session;
	uint32_t disabled_runtime_mask; /* one bit per index in RUNTIME_LIST */
	bool is_service;		/* a continuous recording, whose CPU usage is limited */
	bool should_close_stderr;	/* the caller of --start may be waiting for EOF on it */
	bool should_record_cmdline;
	bool has_malloc_probes;
	const struct perf_events *perf_events;
	const struct run_info *run;
	const char *const *diagnostics; /* NULL-terminated; added to every segment */
	const char *restart_diagnostic; /* for the first segment only; may be NULL */
	const struct kernel_info *kernel;
	struct shared_status *status;
	struct retention_limits limits;
	int store_dir_fd, supervisor_fd, broker_fd;
	struct hook_maps hook_maps;
	struct program_symbols hook_symbols;
	int wakeup_fd; /* the wakeup ring buffer, or -1 */
};

#endif
