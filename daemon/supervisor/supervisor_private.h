/* Internal declarations shared by supervisor.c and requests.c. */
#ifndef SUPERVISOR_PRIVATE_H
#define SUPERVISOR_PRIVATE_H
#include "daemon/ipc/channel.h"
#include "daemon/ipc/recorder_setup.h"
#include "daemon/supervisor/clients.h"
#include "daemon/supervisor/indexer.h"
#include "daemon/supervisor/recorder_monitor.h"
#include "daemon/supervisor/recording.h"
#include "libutil/error.h"

#define STORE_DELETED_MESSAGE "files of the store were deleted while it was being recorded"

struct supervisor {
	struct recording *recording;
	int (*recorder_main)(const struct recorder_setup *setup);
	void (*on_sampling)(void);
	struct indexer indexer;
	struct clients clients;
	int signal_fd;

	pid_t recorder_pid; /* 0 if no recorder is running */
	int channel_fd;
	struct map unreaped_recorders; /* pids of killed recorders that have not exited yet */
	int64_t recorder_start_ns;
	struct recorder_monitor monitor;
	unsigned int rapid_failure_count;
	uint32_t flush_serial;
	pid_t previewing_pid; /* the recorder that has not answered CHANNEL_PREVIEW yet, or 0 */
	bool is_replacing;    /* the recorder has a stop request, and will be restarted */
	/* The store was deleted while this recorder ran, so its commits may fail. */
	bool is_store_deleted;

	/* The last store recovery error; code 0 after a success. */
	struct error store_error;
	int64_t store_error_start_ns;
	unsigned int tick_count;

	int64_t sampling_start_ns; /* 0 until sampling has started */
	int64_t next_tick_ns;
	bool is_stopping, has_cpu_set_changed;
	struct error first_error; /* code 0 if no error has occurred */
};

/* Send a message of @kind with the latest flush serial to the recorder, if one is running. */
void supervisor_send_to_recorder(struct supervisor *supervisor, enum channel_message_type kind);

/* Stop sampling, and request that the recorder commit and exit. Further calls have no effect. */
void supervisor_stop_recording(struct supervisor *supervisor);

/* Recreate the deleted parts of the store. Stops the recording if that keeps failing. */
void supervisor_check_store(struct supervisor *supervisor);

#endif
