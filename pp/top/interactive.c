#include "pp/top/interactive.h"

#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>

#include "libutil/units.h"
#include "pp/top/keys.h"
#include "pp/top/screen.h"
#include "pp/top/terminal.h"

/* A load that ends within this time is not preceded by a screen that says "loading". */
#define LOADING_DELAY_MS 30

enum {
	POLL_KEYS,
	POLL_SIGNALS,
	POLL_LOADER,
	POLL_RECORDING,
	POLL_COUNT
};

/* Block the signals that the event loop handles, and return a descriptor for them, or -1. */
static int create_signal_fd(void)
{
	static const int numbers[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGWINCH, SIGCONT };
	sigset_t signals;
	sigemptyset(&signals);
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		sigaddset(&signals, numbers[i]);
	sigprocmask(SIG_BLOCK, &signals, nullptr);
	return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
}

/* Return the number of a signal that ends the program, or 0. */
static int handle_signals(struct navigation *navigation, int signal_fd)
{
	for (struct signalfd_siginfo info; read(signal_fd, &info, sizeof(info)) == sizeof(info);) {
		if (info.ssi_signo != SIGWINCH && info.ssi_signo != SIGCONT)
			return info.ssi_signo;
		terminal_update_size(&navigation->width, &navigation->height);
		navigation_update_rows(navigation);
	}
	return 0;
}

static void handle_keys(struct navigation *navigation, short events)
{
	navigation->should_quit |= events & (POLLHUP | POLLERR | POLLNVAL);
	for (int key; !navigation->should_quit && (key = terminal_read_key()) >= 0;)
		keys_handle_key(navigation, key);
}

static void draw_screen(struct navigation *navigation)
{
	cleanup(buffer_free) struct buffer text = {};
	screen_append_text(navigation, &text);
	terminal_draw_text(buffer_get_text(&text));
}

/* Start a refresh if it is due. Returns the milliseconds until the next one, or -1. */
static int refresh_if_due(struct navigation *navigation, int64_t *last_refresh_ms)
{
	if (navigation->is_waiting || !navigation_needs_refresh(navigation))
		return -1;
	bool is_starting = navigation->coverage.has_daemon && !navigation->coverage.spans.count;
	int64_t interval_ms = is_starting ? STARTUP_INTERVAL_MS : navigation->settings->interval_ms;
	int64_t now_ms = units_get_time_ns(CLOCK_MONOTONIC) / NSEC_PER_MSEC;
	if (now_ms < *last_refresh_ms + interval_ms)
		return *last_refresh_ms + interval_ms - now_ms;
	*last_refresh_ms = now_ms;
	navigation_refresh(navigation);
	return -1;
}

static int check_for_failure(const struct navigation *navigation, struct error *err)
{
	if (navigation->allocation_failed)
		return error_no_memory(err);
	/* Without a first screen, the command line is probably wrong. */
	if (navigation->load_error.code && !navigation->has_loaded)
		return error_set(err, navigation->load_error.code, "%s",
				 navigation->load_error.message);
	return temporary_recording_check(&navigation->settings->recording, err);
}

static int run_event_loop(struct navigation *navigation, int signal_fd, int *signal_number,
			  struct error *err)
{
	const struct temporary_recording *recording = &navigation->settings->recording;
	struct pollfd poll_fds[POLL_COUNT] = {
		[POLL_KEYS] = { STDIN_FILENO, POLLIN, 0 },
		[POLL_SIGNALS] = { signal_fd, POLLIN, 0 },
		[POLL_LOADER] = { loader_get_fd(navigation->loader), POLLIN, 0 },
		[POLL_RECORDING] = { recording->monitor_pid ? recording->monitor_fd : -1, POLLIN,
				     0 },
	};
	int64_t last_refresh_ms = units_get_time_ns(CLOCK_MONOTONIC) / NSEC_PER_MSEC;
	for (bool has_changed = true; !navigation->should_quit && !*signal_number;) {
		if (navigation->is_outdated &&
		    poll(&poll_fds[POLL_LOADER], 1, LOADING_DELAY_MS) > 0)
			navigation_receive_results(navigation);
		int ret = check_for_failure(navigation, err);
		if (ret < 0)
			return ret;
		if (has_changed)
			draw_screen(navigation);

		has_changed = poll(poll_fds, POLL_COUNT,
				   refresh_if_due(navigation, &last_refresh_ms)) != 0;
		navigation_receive_results(navigation);
		*signal_number = handle_signals(navigation, signal_fd);
		if (poll_fds[POLL_KEYS].revents)
			handle_keys(navigation, poll_fds[POLL_KEYS].revents);
	}
	return 0;
}

int interactive_mode_run(struct top_query *query, const struct top_settings *settings,
			 bool has_color, struct interactive_exit *exit_state, struct error *err)
{
	autoclose int signal_fd = create_signal_fd();
	if (signal_fd < 0)
		return error_sys(err, errno, "cannot create a signalfd");
	struct navigation navigation = { .settings = settings };
	int ret = terminal_open(has_color, err);
	if (ret == 0)
		ret = loader_start(query, &navigation.loader, err);
	if (ret == 0) {
		terminal_update_size(&navigation.width, &navigation.height);
		navigation_start(&navigation);
		ret = run_event_loop(&navigation, signal_fd, &exit_state->signal_number, err);
	}
	terminal_close();
	exit_state->is_query_in_use = navigation.loader && !loader_stop(navigation.loader);
	if (!exit_state->is_query_in_use)
		navigation_free(&navigation);
	return ret;
}
