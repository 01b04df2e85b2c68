/*
 * A recording of the whole machine that lasts as long as this process. A monitor process runs
 * sysprofd on a temporary store. When this process exits for any reason, including SIGKILL, the
 * monitor stops the daemon and removes the store.
 */
#ifndef TOP_TEMPORARY_RECORDING_H
#define TOP_TEMPORARY_RECORDING_H
#include <limits.h>
#include <sys/types.h>

struct error;

/* The zero-initialized value has not been started. */
struct temporary_recording {
	pid_t monitor_pid;
	/* The socket to the monitor. It becomes readable if the recording fails. */
	int monitor_fd;
	char directory[PATH_MAX];
};

/* Start @recording. The process must have only one thread. Returns 0 or -errno. */
[[nodiscard]] int temporary_recording_start(struct temporary_recording *recording,
					    struct error *err);

/* Return 0, or -errno with the daemon's message if @recording was started and has failed. */
[[nodiscard]] int temporary_recording_check(const struct temporary_recording *recording,
					    struct error *err);

/* If @recording was started, stop it and wait until its store has been removed. */
void temporary_recording_stop(struct temporary_recording *recording);

#endif
