/* The entry point of sysprofd, which dispatches on the selected mode. */
#include <fcntl.h>
#include <inttypes.h>
#include <sys/socket.h>

#include "daemon/recorder/recorder.h"
#include "daemon/supervisor/log.h"
#include "daemon/supervisor/reset.h"
#include "daemon/supervisor/status_report.h"
#include "daemon/supervisor/store_check.h"
#include "daemon/supervisor/supervisor.h"
#include "libdb/control.h"
#include "libdb/store_path.h"
#include "libutil/error.h"
#include "libutil/file.h"
#include "libutil/message.h"

/* Exit statuses of --status, modeled on those of LSB init scripts. */
#define EXIT_NOT_RUNNING 3
#define EXIT_DEGRADED 4
#define STATUS_TIMEOUT_S 10

/* In a daemon forked by --start: the socket to its parent, until sampling begins. Otherwise -1. */
static int parent_fd = -1;

static void detach_from_parent(void)
{
	if (chdir("/") < 0)
		log_warning("cannot change the working directory to /: %m");
	log_redirect_to_syslog();
	file_replace_with_null(STDERR_FILENO);
	message_send(parent_fd, "", 1, -1);
	close_fd(&parent_fd);
}

static void log_lost_samples(const struct recording *recording)
{
	uint64_t lost_count = recording->status->losses[LOSS_OVERRUN];
	if (!lost_count)
		return;
	cleanup(buffer_free) struct buffer advice = {};
	events_format_rate_advice(recording->perf_events.events, recording->perf_events.event_count,
				  &advice);
	log_warning("%" PRIu64 " samples were lost; try %s", lost_count, buffer_get_text(&advice));
}

/* Record in this process until the recording ends. Returns an exit status. */
static int run_recording(const struct options *options)
{
	/* Static, to keep the stack that the recorder inherits small; see supervisor.c. */
	static struct recording recording;
	struct error err = {};
	int ret = recording_open(&recording, options, &err);
	if (ret == 0)
		ret = supervisor_run(&recording, recorder_main,
				     parent_fd >= 0 ? detach_from_parent : NULL, &err);
	if (ret < 0) {
		log_error("%s", err.message);
	} else {
		log_info("stored %" PRIu64 " samples in %s", recording.status->sample_count,
			 recording.path);
		log_lost_samples(&recording);
	}
	recording_close(&recording);
	if (recording.command.exit_status)
		return recording.command.exit_status;
	return ret < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

/*
 * The daemon keeps the caller's stderr until sampling begins, so that startup errors appear there.
 */
static int start_daemon(const struct options *options, struct error *err)
{
	int socket_fds[2];
	close_range(STDERR_FILENO + 1, ~0U, 0);
	pid_t pid =
		socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, socket_fds) < 0 ? -1 : fork();
	if (pid < 0)
		return error_sys(err, errno, "cannot fork the daemon process");
	close(socket_fds[pid != 0]);
	if (pid == 0) {
		parent_fd = socket_fds[1];
		setsid();
		file_replace_with_null(STDIN_FILENO);
		file_replace_with_null(STDOUT_FILENO);
		return run_recording(options);
	}
	char ready_byte;
	return message_receive(socket_fds[0], &ready_byte, 1, NULL) == 1 ? EXIT_SUCCESS
									 : EXIT_FAILURE;
}

static void log_wait_notice(const char *text, [[maybe_unused]] void *context)
{
	log_warning("%s", text);
}

/* Returns an exit status, or -errno. */
static int print_status(const struct options *options, const char *path, int dir, struct error *err)
{
	cleanup(buffer_free) struct buffer reply = {};
	struct control_wait_options wait_options = { STATUS_TIMEOUT_S, log_wait_notice, NULL };
	int ret = control_execute_request(dir, options->session, CONTROL_STATUS, &wait_options,
					  &reply, err);
	if (ret == -ESRCH) {
		ret = status_report_print(options, path, NULL, err);
		return ret < 0 ? ret : EXIT_NOT_RUNNING;
	}
	if (ret == -ETIMEDOUT)
		status_report_encode_unresponsive(err->message, &reply);
	else if (ret < 0)
		return ret;
	ret = status_report_print(options, path, buffer_get_text(&reply), err);
	return ret == STATUS_REPORT_DEGRADED ? EXIT_DEGRADED : ret;
}

static int send_control_request(const struct options *options, enum control_request request,
				struct error *err)
{
	autofree char *path = options_get_store_dir(options, err);
	if (!path)
		return -err->code;
	autoclose int dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (dir < 0 && errno != ENOENT)
		return store_path_describe_open_error(path, errno, err);

	if (request == CONTROL_STATUS)
		return print_status(options, path, dir, err);
	struct control_wait_options wait_options = { CONTROL_DEFAULT_TIMEOUT_S, log_wait_notice,
						     NULL };
	return control_execute_request(dir, options->session, request, &wait_options, NULL, err);
}

/* Returns an exit status, or -errno. */
static int run_mode(const struct options *options, struct error *err)
{
	switch (options->mode) {
	case MODE_START:
		return start_daemon(options, err);
	case MODE_FLUSH:
		return send_control_request(options, CONTROL_FLUSH, err);
	case MODE_STOP:
		return send_control_request(options, CONTROL_STOP, err);
	case MODE_STATUS:
		return send_control_request(options, CONTROL_STATUS, err);
	case MODE_CHECK:
		return store_check_run(options, err);
	case MODE_REPAIR:
		return store_check_run_repair(options, err);
	case MODE_RESET:
		return reset_session(options, err);
	case MODE_LIST_EVENTS:
		events_print_available(stdout);
		return EXIT_SUCCESS;
	case MODE_VERSION:
		puts(PACKAGE_STRING);
		return EXIT_SUCCESS;
	default:
		return run_recording(options);
	}
}

int main(int argc, const char **argv)
{
	/* Reopen closed standard streams, so that no other file gets descriptor 0, 1 or 2. */
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0)
			file_replace_with_null(fd);

	log_redirect_to_caller();
	cleanup(options_free) struct options options = {};
	struct error err = {};
	int ret = options_parse(&options, argc, argv, &err);
	if (ret == 0)
		ret = run_mode(&options, &err);
	if (ret >= 0 && fflush(stdout) != 0)
		ret = error_sys(&err, errno, "cannot write the output to stdout");
	if (ret < 0)
		log_error("%s", err.message);
	return ret < 0 ? EXIT_FAILURE : ret;
}
