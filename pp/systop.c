/* systop: the services, processes and code that use the machine, live or at any recorded time. */
#include <fcntl.h>
#include <locale.h>
#include <signal.h>

#include "libdb/control.h"
#include "libdb/store_path.h"
#include "libutil/units.h"
#include "pp/tool.h"
#include "pp/top/batch.h"
#include "pp/top/interactive.h"

#define INTERVAL_MS_DEFAULT 2000
#define INTERVAL_MS_MIN 250
#define INTERVAL_MS_MAX (3600 * 1000LL)
#define DAEMON_TIMEOUT_S 1

enum {
	OPTION_STEP = TOOL_SPECIFIC_OPTION_BASE,
	OPTION_INTERVAL,
	OPTION_VIEW,
	OPTION_MY_CODE,
	OPTION_NATIVE,
};

struct command {
	struct tool tool;
	struct top_settings settings;
	bool is_batch;
	struct buffer selection;
	char *default_store;
	struct top_query query;
	struct interactive_exit exit_state;
};

static const struct poptOption screen_options[] = {
	{ "view", 0, POPT_ARG_STRING, NULL, OPTION_VIEW,
	  "the first screen: services, processes, functions or findings", "NAME" },
	{ "step", 0, POPT_ARG_STRING, NULL, OPTION_STEP, "the time on one screen (10s)", "TIME" },
	{ "interval", 0, POPT_ARG_STRING, NULL, OPTION_INTERVAL, "the time between refreshes (2s)",
	  "TIME" },
	{ "batch", 'b', 0, NULL, 'b', "print plain text, and read no keys", NULL },
	{ "iterations", 'n', POPT_ARG_STRING, NULL, 'n', "the same, and exit after N screens",
	  "N" },
	{ "my-code", 0, 0, NULL, OPTION_MY_CODE, "hide library and runtime frames", NULL },
	{ "native", 0, 0, NULL, OPTION_NATIVE, "show interpreters' own frames", NULL },
	POPT_TABLEEND,
};

static const struct poptOption all_options[] = {
	{ NULL, 0, POPT_ARG_INCLUDE_TABLE, (void *)screen_options, 0, "Screens:", NULL },
	{ NULL, 0, POPT_ARG_INCLUDE_TABLE, tool_measure_options, 0,
	  "Measures of functions (without one, CPU time):", NULL },
	{ NULL, 0, POPT_ARG_INCLUDE_TABLE, tool_common_options, 0, "General:", NULL },
	POPT_TABLEEND,
};

static int parse_interval(struct command *command, const char *text)
{
	struct error *err = &command->tool.err;
	int64_t *milliseconds = &command->settings.interval_ms;
	int ret = units_parse_duration(text, milliseconds, err);
	if (ret == 0 && (*milliseconds < INTERVAL_MS_MIN || *milliseconds > INTERVAL_MS_MAX))
		return error_set(err, EINVAL, "--interval: %.80s is out of range (250ms to 1h)",
				 text);
	return ret;
}

static int parse_iterations(struct command *command, const char *text)
{
	uint64_t *count = &command->settings.iteration_count;
	if (units_parse_number(text, UINT32_MAX, count, nullptr) < 0 || !*count)
		return error_set(&command->tool.err, EINVAL,
				 "--iterations: '%.80s' is not a number from 1 to %u", text,
				 UINT32_MAX);
	command->is_batch = true;
	return 0;
}

static int parse_view(struct command *command, const char *text)
{
	static const struct keyword screens[] = {
		{ "services", SCREEN_SERVICES },
		{ "processes", SCREEN_PROCESSES },
		{ "functions", SCREEN_FUNCTIONS },
		{ "findings", SCREEN_FINDINGS },
		{},
	};
	long screen = keyword_find(screens, text, "--view", &command->tool.err);
	command->settings.scope.screen = MAX(screen, 0);
	return MIN(screen, 0);
}

static int handle_option(struct tool *tool, int option, const char *argument, void *context)
{
	struct command *command = context;
	switch (option) {
	case OPTION_VIEW:
		return parse_view(command, argument);
	case OPTION_STEP:
		return tool_parse_step(tool, argument);
	case OPTION_INTERVAL:
		return parse_interval(command, argument);
	case 'n':
		return parse_iterations(command, argument);
	default:
		command->is_batch |= option == 'b';
		tool->load.my_code |= option == OPTION_MY_CODE;
		tool->load.native |= option == OPTION_NATIVE;
		return 0;
	}
}

/* With both ends of a range and no --step, the whole range is on one screen. */
static struct time_cursor choose_cursor(const struct tool *tool)
{
	const struct spec *spec = &tool->specs.entries[0];
	bool has_since = spec_has_tag(spec, TAG_SINCE), has_until = spec_has_tag(spec, TAG_UNTIL);
	struct time_cursor cursor = { .follows_end = !has_since && !has_until,
				      .step_seconds = STEP_SECONDS_DEFAULT };
	if (tool->load.bucket_seconds)
		cursor.step_seconds = tool->load.bucket_seconds;
	else if (has_since && has_until)
		cursor.step_seconds = MIN(MAX(spec->until - spec->since, 1), LOAD_STEP_SECONDS_MAX);
	if (!cursor.follows_end)
		cursor.start = has_since ? spec->since : spec->until - cursor.step_seconds;
	return cursor;
}

static const char *describe_selection(const struct spec *spec, struct buffer *text)
{
	for (enum spec_tag tag = 0; tag < SPEC_TAG_COUNT; tag++) {
		if (tag == TAG_SINCE || tag == TAG_UNTIL)
			continue;
		array_for_each(value, &spec->tags[tag].values.entries) {
			if (value == spec->tags[tag].values.entries.items)
				buffer_printf(text, "%s%s%s", text->size ? " " : "",
					      spec_get_written_tag_name(spec, tag), *value);
			else
				buffer_printf(text, ",%s", *value);
		}
	}
	return buffer_get_text(text);
}

/* Return 1 if a daemon records the current session in @path, 0 if none does, or -errno. */
static int detect_daemon(const char *path, struct error *err)
{
	autoclose int store_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (store_fd < 0)
		return errno == ENOENT ? 0 : store_path_describe_open_error(path, errno, err);
	const struct control_wait_options options = { .timeout_seconds = DAEMON_TIMEOUT_S };
	return control_execute_request(store_fd, STORE_CURRENT, CONTROL_PROGRESS, &options, nullptr,
				       nullptr) != -ESRCH;
}

/* Unless the command line selects recorded data, attach to the system's daemon or start one. */
static int choose_store(struct command *command)
{
	struct tool *tool = &command->tool;
	const struct spec *spec = &tool->specs.entries[0];
	if (tool->load.session_dir || !command->settings.cursor.follows_end ||
	    spec_has_tag(spec, TAG_SESSION) || spec_has_tag(spec, TAG_ARCHIVE))
		return 0;
	command->default_store = store_path_get_system_default();
	int ret = command->default_store ? detect_daemon(command->default_store, &tool->err) : 0;
	if (ret != 0) {
		tool->load.session_dir = command->default_store;
		return MIN(ret, 0);
	}
	if (geteuid() != 0)
		return error_set(
			&tool->err, EPERM,
			"no daemon is running, and only root can record the whole machine; "
			"run 'sudo systop', or select recorded samples with since: or "
			"--session-dir");
	tool->load.session_dir = command->settings.recording.directory;
	return temporary_recording_start(&command->settings.recording, &tool->err);
}

static int run_command(struct command *command)
{
	struct tool *tool = &command->tool;
	struct top_settings *settings = &command->settings;
	const struct spec *spec = &tool->specs.entries[0];
	if (tool->specs.count > 1)
		return error_set(&tool->err, EINVAL,
				 "systop shows one specification; compare two with sysreport, or "
				 "with sysreport --explain");
	settings->scope.measure = tool->load.measure;
	settings->cursor = choose_cursor(tool);
	settings->is_verbose = tool->verbose;
	settings->until = spec_has_tag(spec, TAG_UNTIL) ? spec->until : INT64_MAX;
	settings->selection = describe_selection(spec, &command->selection);
	int ret = choose_store(command);
	if (ret == 0)
		ret = top_query_init(&command->query, spec, &tool->load, &tool->err);
	if (ret < 0)
		return ret;
	command->query.is_temporary = settings->recording.monitor_pid;
	if (command->is_batch || !isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
		return batch_mode_run(&command->query, settings, &tool->err);
	return interactive_mode_run(&command->query, settings, tool_output_has_color(nullptr),
				    &command->exit_state, &tool->err);
}

static void raise_blocked_signal(int signal_number)
{
	sigset_t signals;
	sigemptyset(&signals);
	sigaddset(&signals, signal_number);
	signal(signal_number, SIG_DFL);
	sigprocmask(SIG_UNBLOCK, &signals, nullptr);
	raise(signal_number);
}

int main(int argc, const char **argv)
{
	struct command command = { .settings.interval_ms = INTERVAL_MS_DEFAULT };
	struct tool *tool = &command.tool;
	setlocale(LC_CTYPE, "");
	tool_init(tool, "systop");
	int ret = tool_parse_arguments(tool, argc, argv, all_options, handle_option, &command);
	if (ret == 0)
		ret = run_command(&command);
	temporary_recording_stop(&command.settings.recording);
	if (command.exit_state.signal_number)
		raise_blocked_signal(command.exit_state.signal_number);
	if (command.exit_state.is_query_in_use) {
		if (ret < 0)
			tool_warn(tool, "%s", tool->err.message);
		_exit(ret < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
	}
	top_query_free(&command.query);
	buffer_free(&command.selection);
	int status = tool_finish(tool, ret);
	free(command.default_store);
	return status;
}
