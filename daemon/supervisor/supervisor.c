#include "daemon/supervisor/supervisor.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "daemon/supervisor/broker.h"
#include "daemon/supervisor/clients.h"
#include "daemon/supervisor/hooks.h"
#include "daemon/supervisor/indexer.h"
#include "daemon/supervisor/loader.h"
#include "daemon/supervisor/log.h"
#include "daemon/supervisor/malloc_probes.h"
#include "daemon/supervisor/recorder_monitor.h"
#include "daemon/supervisor/requests.h"
#include "daemon/supervisor/store_recovery.h"
#include "daemon/supervisor/supervisor_private.h"
#include "libutil/error.h"
#include "libutil/units.h"

#define TICK_NS NSEC_PER_SEC
/*
 * The control socket and lock are checked at every tick, and the rest of the store at this
 * interval.
 */
#define STORE_CHECK_TICKS 10
/* If recovery fails for this long, exit, so that a service manager can recreate the store. */
#define STORE_RECOVERY_TIMEOUT_NS (10 * NSEC_PER_SEC)
/*
 * The daemon exits after this many consecutive recorders fail within RAPID_FAILURE_NS of starting.
 */
#define RAPID_FAILURES_MAX 10
#define RAPID_FAILURE_NS (2 * NSEC_PER_SEC)

enum {
	POLL_SIGNALS,
	POLL_RECORDER,
	POLL_TARGET,
	POLL_LISTENER,
	POLL_CLIENTS
};

/*
 * The recorder inherits the stack on which it is forked, and every sample of the recorder copies
 * that whole stack into a ring. Large variables on that call path are therefore static, or in
 * functions that are not inlined.
 */
[[gnu::noinline]] void supervisor_send_to_recorder(struct supervisor *supervisor,
						   enum channel_message_type kind)
{
	struct channel_message message = { .kind = kind, .serial = supervisor->flush_serial };
	if (supervisor->recorder_pid)
		channel_send_message(supervisor->channel_fd, &message, NULL, -1);
}

void supervisor_stop_recording(struct supervisor *supervisor)
{
	if (supervisor->is_stopping)
		return;
	supervisor->is_stopping = true;
	perf_events_set_sampling(&supervisor->recording->perf_events, false);
	malloc_probes_stop_sampling(supervisor->recording->malloc_probes);
	supervisor->recording->status->sampling_stop_ns = units_get_time_ns(CLOCK_MONOTONIC);
	supervisor->recording->status->command_cpu_ns = supervisor->recording->command.cpu_ns;
	supervisor_send_to_recorder(supervisor, CHANNEL_STOP);
}

static void stop_with_error(struct supervisor *supervisor, const struct error *err)
{
	if (!supervisor->first_error.code)
		supervisor->first_error = *err;
	supervisor_stop_recording(supervisor);
}

/* The recorder drains the rings and commits before it exits, so no sample is lost. */
static void replace_recorder(struct supervisor *supervisor)
{
	if (!supervisor->is_replacing)
		supervisor_send_to_recorder(supervisor, CHANNEL_STOP);
	supervisor->is_replacing = true;
}

static void handle_store_deletion(struct supervisor *supervisor)
{
	if (!supervisor->is_store_deleted)
		log_warning("%s: " STORE_DELETED_MESSAGE, supervisor->recording->path);
	supervisor->is_store_deleted = true;
	replace_recorder(supervisor);
}

void supervisor_check_store(struct supervisor *supervisor)
{
	if (supervisor->first_error.code)
		return;
	struct error err = {};
	bool is_reopened = false;
	int ret = store_recovery_run(supervisor->recording, &supervisor->clients.listen_fd,
				     &is_reopened, &err);
	int64_t now = units_get_time_ns(CLOCK_MONOTONIC);
	if (ret < 0 && !supervisor->store_error.code)
		log_warning("cannot recreate the deleted store %s: %s", supervisor->recording->path,
			    err.message);
	if (ret >= 0 || ret == -ENOSPC || !supervisor->store_error.code)
		supervisor->store_error_start_ns = now;
	supervisor->store_error = ret < 0 ? err : (struct error){};

	if (is_reopened)
		handle_store_deletion(supervisor);
	if (ret == -EBUSY || now - supervisor->store_error_start_ns >= STORE_RECOVERY_TIMEOUT_NS)
		stop_with_error(supervisor, &err);
}

static int fork_recorder(struct supervisor *supervisor, struct error *err)
{
	struct recording *recording = supervisor->recording;
	const struct options *options = recording->options;
	int channel_fds[2], broker_fds[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, channel_fds) < 0)
		return error_sys(err, errno, "cannot create the recorder's channel socket");
	autoclose int parent_channel_fd = channel_fds[0], child_channel_fd = channel_fds[1];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, broker_fds) < 0)
		return error_sys(err, errno, "cannot create the broker socket");
	autoclose int parent_broker_fd = broker_fds[0], child_broker_fd = broker_fds[1];

	recording->run.cpu_count = perf_events_get_cpu_count(&recording->perf_events);
	status_reset_recorder_state(recording->status);
	pid_t pid = fork();
	if (pid < 0)
		return error_sys(err, errno, "cannot fork the recorder");
	if (pid == 0) {
		priority_create_autogroup(&recording->priority);
		_exit(supervisor->recorder_main(&(struct recorder_setup){
			.session = options->session,
			.disabled_runtime_mask = options->disabled_runtimes,
			.is_service = options_is_service(options),
			.should_close_stderr = options->mode == MODE_START,
			.should_record_cmdline = options->record_cmdline,
			.has_malloc_probes = recording->malloc_probes != NULL,
			.perf_events = &recording->perf_events,
			.run = &recording->run,
			.diagnostics = recording->diagnostics,
			.restart_diagnostic =
				supervisor->is_store_deleted ? STORE_DELETED_MESSAGE : NULL,
			.kernel = &recording->kernel,
			.status = recording->status,
			.limits = status_get_limits(recording->status),
			.store_dir_fd = recording->store_dir,
			.supervisor_fd = child_channel_fd,
			.broker_fd = child_broker_fd,
			.hook_maps =
				hooks_get_maps(loader_get_hooks(recording->perf_events.loader)),
			.hook_symbols =
				hooks_get_symbols(loader_get_hooks(recording->perf_events.loader)),
			.wakeup_fd = perf_events_get_wakeup_fd(&recording->perf_events),
		}));
	}

	supervisor->recorder_pid = pid;
	supervisor->channel_fd = take_fd(&parent_channel_fd);
	supervisor->recorder_start_ns = units_get_time_ns(CLOCK_MONOTONIC);
	supervisor->is_replacing = supervisor->is_store_deleted = false;
	supervisor->monitor = (struct recorder_monitor){ .status = recording->status, .pid = pid };
	int ret = broker_start(take_fd(&parent_broker_fd), recording,
			       &supervisor->monitor.broker_cpu_clock);
	priority_apply_to_threads(&recording->priority, pid);
	return ret < 0 ? error_sys(err, -ret, "cannot start the broker thread") : 0;
}

static void start_recorder(struct supervisor *supervisor)
{
	struct error err;
	int ret = supervisor->has_cpu_set_changed
			  ? perf_events_reopen(&supervisor->recording->perf_events, &err)
			  : 0;
	if (supervisor->has_cpu_set_changed) {
		supervisor->recording->status->perf_lost_count =
			perf_events_get_lost_count(&supervisor->recording->perf_events);
		/* The rings hold the samples until the new recorder is ready. */
		perf_events_set_sampling(&supervisor->recording->perf_events,
					 !supervisor->is_stopping);
	}
	supervisor->has_cpu_set_changed = false;
	if (ret < 0 || fork_recorder(supervisor, &err) < 0)
		stop_with_error(supervisor, &err);
	else if (supervisor->flush_serial)
		supervisor_send_to_recorder(supervisor, CHANNEL_FLUSH);
	/* Even when stopping, a recorder is started: the rings still hold samples. */
	if (supervisor->is_stopping)
		supervisor_send_to_recorder(supervisor, CHANNEL_STOP);
}

static void begin_sampling(struct supervisor *supervisor)
{
	struct recording *recording = supervisor->recording;
	/* The recorder has started its other threads by now. */
	priority_apply_to_threads(&recording->priority, supervisor->recorder_pid);
	if (supervisor->is_stopping)
		return;
	perf_events_set_sampling(&recording->perf_events, true);
	if (supervisor->sampling_start_ns)
		return;
	supervisor->sampling_start_ns = units_get_time_ns(CLOCK_MONOTONIC);
	recording->status->sampling_start_ns = supervisor->sampling_start_ns;
	recording->status->has_sampling_started = true;

	struct error err;
	if (recording->command.pid &&
	    command_start_exec(&recording->command, recording->options->command.items[0], &err) <
		    0) {
		/*
		 * Kill the recorder, so that an empty recording does not rotate out the previous
		 * one.
		 */
		kill(supervisor->recorder_pid, SIGKILL);
		stop_with_error(supervisor, &err);
	} else if (supervisor->on_sampling) {
		supervisor->on_sampling();
	}
}

static void record_crash(struct supervisor *supervisor, int wait_status)
{
	struct shared_status *status = supervisor->recording->status;
	bool is_input_failure =
		recorder_monitor_is_input_failure(&supervisor->monitor, wait_status);
	struct crash_context crash_context =
		is_input_failure ? status->crash_context : (struct crash_context){};
	crash_context.failure_ns = units_get_time_ns(CLOCK_MONOTONIC);
	status->quarantine[status->failure_count++ % STATUS_QUARANTINE_MAX] = crash_context;
	if (supervisor->first_error.code)
		return;
	struct error err;
	const char *cause = "hang or crash";
	if (status->halt_reason == HALT_STALL && !is_input_failure)
		cause = "timeout while the supervisor was paused or busy";
	else if (status->halt_reason == HALT_NONE && WIFSIGNALED(wait_status))
		cause = strsignal(WTERMSIG(wait_status));
	if (crash_context.pid)
		error_set(&err, EIO, "the recorder failed (%s) on %s of process %u", cause,
			  crash_context.image_hash ? "a file" : "the memory", crash_context.pid);
	else
		error_set(&err, EIO, "the recorder failed (%s)", cause);

	bool is_rapid = units_get_time_ns(CLOCK_MONOTONIC) - supervisor->recorder_start_ns <
			RAPID_FAILURE_NS;
	supervisor->rapid_failure_count = is_rapid ? supervisor->rapid_failure_count + 1 : 0;
	if (supervisor->rapid_failure_count == RAPID_FAILURES_MAX) {
		stop_with_error(supervisor, &err);
		return;
	}
	log_warning("%s; restarting it%s", err.message,
		    crash_context.pid ? " with that input quarantined" : "");
	status_add_diagnostic(status, err.message);
}

static void reap_recorder(struct supervisor *supervisor, bool is_hung)
{
	int status = SIGKILL;
	close_fd(&supervisor->channel_fd);
	kill(supervisor->recorder_pid, SIGKILL);
	/* A thread blocked on an unresponsive file server may not exit even after SIGKILL. */
	if (waitpid(supervisor->recorder_pid, &status, is_hung ? WNOHANG : 0) == 0)
		map_put(&supervisor->unreaped_recorders, supervisor->recorder_pid, 1);
	supervisor->recorder_pid = 0;
	if (status != 0)
		record_crash(supervisor, status);
	supervisor_check_store(supervisor);
	bool is_finished = supervisor->is_stopping && status == 0 && !supervisor->is_store_deleted;
	if (!supervisor->first_error.code && !is_finished)
		start_recorder(supervisor);
}

/* Handle CHANNEL_FAILED or CHANNEL_COMMIT_FAILED. If the store was deleted, recreate it instead. */
static void handle_recorder_error(struct supervisor *supervisor,
				  const struct channel_message *message)
{
	struct error err;
	error_set(&err, EIO, "%s: %s", supervisor->recording->path, message->text);
	supervisor_check_store(supervisor);
	if (supervisor->is_store_deleted)
		return;
	if (message->kind == CHANNEL_COMMIT_FAILED && !supervisor->is_stopping)
		log_warning("%s", err.message);
	else
		stop_with_error(supervisor, &err);
}

static void handle_recorder_message(struct supervisor *supervisor)
{
	static struct channel_message message;
	autoclose int fd = -1;
	ssize_t received_size = channel_receive_message(supervisor->channel_fd, &message, &fd);
	/* The recorder exited with unread messages. Those that it sent can still be received. */
	if (received_size == -ECONNRESET)
		return;
	if (received_size <= 0 || message.kind == CHANNEL_EMERGENCY_FLUSHED) {
		reap_recorder(supervisor, received_size > 0);
	} else if (message.kind == CHANNEL_READY) {
		begin_sampling(supervisor);
	} else if (message.kind == CHANNEL_FLUSHED) {
		requests_handle_flush_response(supervisor, &message);
	} else if (message.kind == CHANNEL_PREVIEWED) {
		requests_handle_preview_response(supervisor, fd);
	} else if (message.kind == CHANNEL_INDEX) {
		indexer_add_job(&supervisor->indexer, &message, take_fd(&fd));
	} else if (message.kind == CHANNEL_NOTICE) {
		log_notice("%s: %s", supervisor->recording->path, message.text);
	} else if (message.kind == CHANNEL_WARNING) {
		log_warning("%s: %s", supervisor->recording->path, message.text);
	} else if (message.kind == CHANNEL_SEGMENT_LOST) {
		handle_store_deletion(supervisor);
	} else {
		handle_recorder_error(supervisor, &message);
	}
}

static void handle_signal(struct supervisor *supervisor)
{
	struct command *command = &supervisor->recording->command;
	struct signalfd_siginfo signal;
	if (read(supervisor->signal_fd, &signal, sizeof(signal)) != sizeof(signal))
		return;
	if (signal.ssi_signo == SIGCHLD) {
		if (command->pid && command_reap_child(command, false))
			supervisor_stop_recording(supervisor);
	} else if (!command->pid) {
		supervisor_stop_recording(supervisor);
	} else if (signal.ssi_code != SI_KERNEL) {
		/*
		 * Forward the signal. A terminal's signal (SI_KERNEL) already reached the command.
		 */
		kill(command->pid, signal.ssi_signo);
	}
}

/*
 * Apply backpressure: descriptors still queued in the channel do not count against this process's
 * limit, so the broker keeps enough free ones.
 */
static bool can_accept_messages(const struct supervisor *supervisor)
{
	return supervisor->indexer.jobs.count < supervisor->indexer.jobs_max;
}

static void check_recorder(struct supervisor *supervisor)
{
	bool is_client_waiting = supervisor->is_stopping ||
				 clients_have_state(&supervisor->clients, CLIENT_FLUSHING);
	enum recorder_health health = recorder_monitor_check_health(
		&supervisor->monitor, is_client_waiting, !can_accept_messages(supervisor));
	if (health == RECORDER_UNRESPONSIVE) {
		reap_recorder(supervisor, true);
	} else if (health == RECORDER_STOPPED) {
		log_warning("the recorder (pid %d) was stopped; resuming it to store its samples, "
			    "and then restarting it",
			    supervisor->recorder_pid);
		replace_recorder(supervisor);
		kill(supervisor->recorder_pid, SIGCONT);
	}
}

static void run_periodic_checks(struct supervisor *supervisor)
{
	struct recording *recording = supervisor->recording;
	if (supervisor->recorder_pid)
		check_recorder(supervisor);
	malloc_probes_run_maintenance(recording->malloc_probes);
	const char *session = recording->options->session;
	if (++supervisor->tick_count % STORE_CHECK_TICKS == 0 || supervisor->store_error.code ||
	    !control_socket_exists(recording->path, session) ||
	    !control_lock_is_linked(recording->store_dir, session, recording->lock_fd))
		supervisor_check_store(supervisor);
	map_for_each(slot, &supervisor->unreaped_recorders) {
		if (waitpid(slot->key, NULL, WNOHANG) != 0) {
			map_remove(&supervisor->unreaped_recorders, slot->key);
			break;
		}
	}

	/* The next recorder gets the new events, and begins a segment with the new CPU count. */
	if (supervisor->sampling_start_ns && !supervisor->is_stopping &&
	    !supervisor->has_cpu_set_changed &&
	    perf_events_have_cpus_changed(&recording->perf_events)) {
		supervisor->has_cpu_set_changed = true;
		replace_recorder(supervisor);
	}
}

/* Handle expired deadlines, and return the number of milliseconds until the next one. */
static int handle_deadlines(struct supervisor *supervisor)
{
	int64_t now = units_get_time_ns(CLOCK_MONOTONIC);
	if (now >= supervisor->next_tick_ns) {
		run_periodic_checks(supervisor);
		priority_update(&supervisor->recording->priority, supervisor->recorder_pid, now);
		supervisor->next_tick_ns = now + TICK_NS;
	}
	int64_t next_deadline_ns =
		perf_events_restart_timers(&supervisor->recording->perf_events, now);
	next_deadline_ns = MIN(next_deadline_ns, supervisor->next_tick_ns);
	int64_t duration_ns = supervisor->recording->options->duration_ms * NSEC_PER_MSEC;
	if (duration_ns && supervisor->sampling_start_ns && !supervisor->is_stopping) {
		if (now - supervisor->sampling_start_ns >= duration_ns)
			supervisor_stop_recording(supervisor);
		else
			next_deadline_ns =
				MIN(next_deadline_ns, supervisor->sampling_start_ns + duration_ns);
	}
	return (next_deadline_ns - now + NSEC_PER_MSEC - 1) / NSEC_PER_MSEC;
}

static void run_event_loop_once(struct supervisor *supervisor)
{
	struct clients *clients = &supervisor->clients;
	int timeout_ms = handle_deadlines(supervisor);
	bool should_poll_target = supervisor->recording->options->pid && !supervisor->is_stopping;
	bool should_poll_channel = can_accept_messages(supervisor);
	struct pollfd pollfds[POLL_CLIENTS + CLIENTS_MAX] = {
		[POLL_SIGNALS] = { supervisor->signal_fd, POLLIN, 0 },
		[POLL_RECORDER] = { should_poll_channel ? supervisor->channel_fd : -1, POLLIN, 0 },
		[POLL_TARGET] = { should_poll_target ? supervisor->recording->target_fd : -1,
				  POLLIN, 0 },
		[POLL_LISTENER] = { clients->listen_fd, POLLIN, 0 },
	};
	clients_fill_pollfds(clients, pollfds + POLL_CLIENTS);
	/*
	 * poll() fails if it gets more entries than RLIMIT_NOFILE, so omit unused trailing slots.
	 */
	size_t pollfd_count = ARRAY_SIZE(pollfds);
	while (pollfd_count > POLL_CLIENTS && pollfds[pollfd_count - 1].fd < 0)
		pollfd_count--;
	poll(pollfds, pollfd_count, timeout_ms);

	if (pollfds[POLL_RECORDER].revents)
		handle_recorder_message(supervisor);
	if (pollfds[POLL_SIGNALS].revents)
		handle_signal(supervisor);
	if (pollfds[POLL_TARGET].revents)
		supervisor_stop_recording(supervisor);
	indexer_process_jobs(&supervisor->indexer);
	requests_serve_clients(supervisor, pollfds + POLL_CLIENTS);
	if (pollfds[POLL_LISTENER].revents)
		clients_accept_connection(clients);
}

/* The recorder and the workers inherit the signal mask, so these signals do not terminate them. */
static int create_signal_fd(void)
{
	sigset_t signal_set;
	sigemptyset(&signal_set);
	static const int signals[] = { SIGCHLD, SIGINT, SIGTERM, SIGQUIT, SIGHUP };
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++) {
		/* Leave SIGHUP ignored if it already is, as under nohup(1). */
		struct sigaction action;
		if (signals[i] != SIGHUP ||
		    (sigaction(SIGHUP, NULL, &action) == 0 && action.sa_handler != SIG_IGN))
			sigaddset(&signal_set, signals[i]);
	}
	signal(SIGCHLD, SIG_DFL);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	sigprocmask(SIG_BLOCK, &signal_set, NULL);
	return signalfd(-1, &signal_set, SFD_CLOEXEC | SFD_NONBLOCK);
}

int supervisor_run(struct recording *recording,
		   int (*recorder_main)(const struct recorder_setup *setup),
		   void (*on_sampling)(void), struct error *err)
{
	const char *session = recording->options->session;
	autoclose int signal_fd = create_signal_fd();
	if (signal_fd < 0)
		return error_sys(err, errno, "cannot create a signalfd");
	int listen_fd = control_create_listener(recording->store_dir, session, err);
	if (listen_fd < 0)
		return listen_fd;
	static struct supervisor supervisor;
	supervisor = (struct supervisor){ .recording = recording,
					  .recorder_main = recorder_main,
					  .on_sampling = on_sampling,
					  .signal_fd = signal_fd,
					  .channel_fd = -1 };
	clients_init(&supervisor.clients, listen_fd);

	if (indexer_init(&supervisor.indexer, recording->symbols_dir, recording->status,
			 &supervisor.first_error) == 0)
		start_recorder(&supervisor);
	while (supervisor.recorder_pid || indexer_has_pending_jobs(&supervisor.indexer, UINT64_MAX))
		run_event_loop_once(&supervisor);
	indexer_free(&supervisor.indexer);
	map_free(&supervisor.unreaped_recorders);

	*err = supervisor.first_error;
	/* If the lock file was replaced, the socket may belong to another daemon. */
	if (control_lock_is_linked(recording->store_dir, session, recording->lock_fd))
		control_unlink_socket(recording->store_dir, session);
	close_fd(&supervisor.clients.listen_fd);
	requests_send_exit_responses(&supervisor.clients, err);
	return -err->code;
}
