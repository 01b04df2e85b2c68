#include "daemon/supervisor/options.h"

#include <ctype.h>
#include <fcntl.h>
#include <popt.h>

#include "daemon/ipc/runtime_list.h"
#include "libdb/store.h"
#include "libdb/store_path.h"
#include "libutil/buffer.h"
#include "libutil/error.h"
#include "libutil/file.h"
#include "libutil/units.h"

#define DEFAULT_CONFIG SYSCONFDIR "/sysprofd.conf"
#define CONFIG_SIZE_MAX (1 << 20)
#define MAX_SIZE_MIN (16 << 20)
#define DURATION_MAX_MS (100 * 365 * 86400000LL)

/* Option ids. Lower ids are enum mode values, which the mode options use. */
enum option {
	OPTION_DURATION = 100,
	OPTION_PID,
	OPTION_APPEND,
	OPTION_FORMAT,
	OPTION_CONFIG,
	OPTION_SESSION_DIR,
	OPTION_SESSION,
	OPTION_FREQUENCY,
	OPTION_EVENT,
	OPTION_CGROUP,
	OPTION_VMLINUX,
	OPTION_NO_VMLINUX,
	OPTION_NO_CALLGRAPH,
	OPTION_NO_BPF,
	OPTION_NO_OFF_CPU,
	OPTION_NO_MEMORY,
	OPTION_RECORD_CMDLINE,
	OPTION_DISABLE_RUNTIME,
	OPTION_RETAIN,
	OPTION_MAX_SIZE,
};

#define FLAG(name, letter, number, help) { name, letter, POPT_ARG_NONE, NULL, number, help, NULL }
#define VALUE(name, letter, number, value, help)                                                   \
	{ name, letter, POPT_ARG_STRING, NULL, number, help, value }
#define GROUP(table, title) { NULL, 0, POPT_ARG_INCLUDE_TABLE, (void *)table, 0, title, NULL }

static const struct poptOption mode_options[] = {
	FLAG("start", 0, MODE_START, "sample every CPU, in the background"),
	FLAG("foreground", 0, MODE_FOREGROUND, "the same until SIGINT or SIGTERM"),
	VALUE("duration", 0, OPTION_DURATION, "T", "the same for a time, such as 30s or 5m"),
	FLAG("dump", 0, MODE_FLUSH, "wait until all samples so far are stored"),
	FLAG("stop", 0, MODE_STOP, "the same, and end the daemon"),
	FLAG("status", 0, MODE_STATUS, "show what the daemon is doing"),
	FLAG("list-events", 0, MODE_LIST_EVENTS, "show what can be sampled here"),
	FLAG("check", 0, MODE_CHECK, "verify the whole store"),
	FLAG("repair", 0, MODE_REPAIR, "rebuild the store's catalog, and then verify it"),
	FLAG("reset", 0, MODE_RESET, "delete the session's samples"),
	FLAG("version", 'v', MODE_VERSION, "show the version"),
	POPT_TABLEEND
};

static const struct poptOption per_run_options[] = {
	VALUE("pid", 'p', OPTION_PID, "PID", "sample only this process and its new children"),
	FLAG("append", 'a', OPTION_APPEND, "add a command's samples to the session 'current'"),
	VALUE("format", 0, OPTION_FORMAT, "text|json", "how --status answers"),
	VALUE("config", 0, OPTION_CONFIG, "FILE", "read settings from FILE"), POPT_TABLEEND
};

/* These options are also accepted in the configuration file. */
static const struct poptOption setting_options[] = {
	VALUE("session-dir", 'd', OPTION_SESSION_DIR, "DIR", "the store's directory"),
	VALUE("session", 0, OPTION_SESSION, "NAME", "the session in it (current)"),
	VALUE("frequency", 'F', OPTION_FREQUENCY, "HZ",
	      "samples a second on each CPU (99; 999 with a command)"),
	VALUE("event", 'e', OPTION_EVENT, "SPEC",
	      "name[:count[:unitmask[:kernel[:user]]]]; repeatable"),
	VALUE("retain", 0, OPTION_RETAIN, "T", "delete samples after this time, such as 6w (30d)"),
	VALUE("max-size", 0, OPTION_MAX_SIZE, "N", "keep the store below this size (1G)"),
	VALUE("cgroup", 0, OPTION_CGROUP, "PATH", "sample only this cgroup and those below it"),
	VALUE("vmlinux", 'k', OPTION_VMLINUX, "FILE", "the running kernel's image, for reports"),
	FLAG("no-vmlinux", 0, OPTION_NO_VMLINUX, "take the kernel's names from kallsyms only"),
	FLAG("no-callgraph", 0, OPTION_NO_CALLGRAPH, "record no stacks"),
	FLAG("no-bpf", 0, OPTION_NO_BPF, "use the kernel's own 64 KB copy of each stack"),
	FLAG("no-off-cpu", 0, OPTION_NO_OFF_CPU, "do not record where threads wait"),
	FLAG("no-memory", 0, OPTION_NO_MEMORY, "do not record memory usage and growth"),
	FLAG("record-cmdline", 0, OPTION_RECORD_CMDLINE, "store the arguments of processes"),
	VALUE("disable-runtime", 0, OPTION_DISABLE_RUNTIME, "NAMES",
	      "do not read these runtimes' frames"),
	POPT_TABLEEND
};

static const struct poptOption all_options[] = {
	GROUP(mode_options, "Modes:"), GROUP(per_run_options, "Options:"),
	GROUP(setting_options, "Settings, which sysprofd.conf can also hold:"),
	POPT_AUTOHELP POPT_TABLEEND
};

DEFINE_CLEANUP(poptContext, poptFreeContext)

void options_free(struct options *options)
{
	array_free(&options->events);
	array_free(&options->command);
	pool_free(&options->strings);
}

static char *trim_whitespace(char *text)
{
	text += strspn(text, " \t\r");
	for (size_t end = strlen(text); end && isspace((unsigned char)text[end - 1]);)
		text[--end] = 0;
	return text;
}

static int disable_runtime(struct options *options, const char *name, struct error *err)
{
#define RUNTIME_NAME(identifier, name) name,
	static const char *const names[] = { RUNTIME_LIST(RUNTIME_NAME) };
	cleanup(buffer_free) struct buffer runtime_names = {};
	for (size_t index = 0; index < ARRAY_SIZE(names); index++) {
		if (strcasecmp(name, names[index]) == 0) {
			options->disabled_runtimes |= 1U << index;
			return 0;
		}
		buffer_printf(&runtime_names, " %s", names[index]);
	}
	return error_set(err, EINVAL, "there is no runtime '%s'; expected one of:%s", name,
			 buffer_get_text(&runtime_names));
}

static int add_event(struct options *options, const char *spec, struct error *err)
{
	if (options->events.count == STORE_EVENTS_MAX)
		return error_set(
			err, EINVAL,
			"at most %d events can be sampled at once, so '%s' cannot be added",
			STORE_EVENTS_MAX, spec);
	spec = pool_intern_string(&options->strings, spec);
	return spec && array_push(&options->events, spec) ? 0 : error_no_memory(err);
}

static int add_list_items(struct options *options, const char *list,
			  int (*add_item)(struct options *, const char *, struct error *),
			  struct error *err)
{
	autofree char *copy = strdup(list);
	int ret = copy ? 0 : error_no_memory(err);
	for (char *remaining = copy; ret == 0 && remaining;)
		ret = add_item(options, trim_whitespace(strsep(&remaining, ",")), err);
	return ret;
}

static int set_positive_integer(uint32_t *field, const char *value, uint32_t max, struct error *err)
{
	uint64_t number;
	if (units_parse_number(value, max, &number, NULL) < 0 || !number)
		return error_set(err, EINVAL, "'%s' is not an integer from 1 to %u", value, max);
	*field = number;
	return 0;
}

static int set_duration(int64_t *field, const char *value, typeof(units_parse_duration) parse,
			struct error *err)
{
	int ret = parse(value, field, err);
	if (ret == 0 && (!*field || *field > DURATION_MAX_MS))
		return error_set(err, EINVAL, "%s is out of range (1ms to 100y)", value);
	return ret;
}

static int set_max_size(uint64_t *field, const char *value, struct error *err)
{
	int ret = units_parse_size(value, field, err);
	if (ret == 0 && *field < MAX_SIZE_MIN)
		return error_set(err, EINVAL,
				 "%s is too small; at least 16M is required for the kernel's "
				 "symbols",
				 value);
	return ret;
}

static int set_flag(bool *field, const char *value, struct error *err)
{
	static const char *const spellings[] = {
		"no", "yes", "false", "true", "off", "on", "0", "1"
	};
	for (size_t i = 0; i < ARRAY_SIZE(spellings); i++) {
		if (strcasecmp(*value ? value : "yes", spellings[i]) == 0) {
			*field = i % 2;
			return 0;
		}
	}
	return error_set(err, EINVAL, "'%s' is not a boolean; expected yes or no", value);
}

/* @value is "" for a flag on the command line, and must remain valid as long as @options. */
static int set_option_value(struct options *options, enum option option, const char *value,
			    struct error *err)
{
	switch (option) {
	case OPTION_DURATION:
		return set_duration(&options->duration_ms, value, units_parse_duration, err);
	case OPTION_RETAIN:
		return set_duration(&options->limits.retain_ms, value,
				    units_parse_unambiguous_duration, err);
	case OPTION_MAX_SIZE:
		return set_max_size(&options->limits.max_size, value, err);
	case OPTION_PID:
		return set_positive_integer((uint32_t *)&options->pid, value, INT32_MAX, err);
	case OPTION_APPEND:
		return set_flag(&options->append, value, err);
	case OPTION_FORMAT:
		options->json = strcasecmp(value, "json") == 0;
		return options->json || strcasecmp(value, "text") == 0
			       ? 0
			       : error_set(err, EINVAL,
					   "'%s' is not a format; expected text or json", value);
	case OPTION_CONFIG:
		return 0;
	case OPTION_SESSION_DIR:
		options->session_dir = value;
		options->session_dir_is_explicit = true;
		return 0;
	case OPTION_SESSION:
		options->session = value;
		return store_validate_session_name(value, err);
	case OPTION_FREQUENCY:
		return set_positive_integer(&options->frequency, value, UINT32_MAX, err);
	case OPTION_EVENT:
		return add_list_items(options, value, add_event, err);
	case OPTION_CGROUP:
		options->cgroup = value;
		return 0;
	case OPTION_VMLINUX:
		options->vmlinux = value;
		options->no_vmlinux = false;
		return 0;
	case OPTION_NO_VMLINUX:
		return set_flag(&options->no_vmlinux, value, err);
	case OPTION_NO_CALLGRAPH:
		return set_flag(&options->no_callgraph, value, err);
	case OPTION_NO_OFF_CPU:
		return set_flag(&options->no_off_cpu, value, err);
	case OPTION_NO_MEMORY:
		return set_flag(&options->no_memory, value, err);
	case OPTION_RECORD_CMDLINE:
		return set_flag(&options->record_cmdline, value, err);
	case OPTION_NO_BPF:
		return set_flag(&options->no_bpf, value, err);
	case OPTION_DISABLE_RUNTIME:
		return add_list_items(options, value, disable_runtime, err);
	}
	return 0;
}

static int apply_option(struct options *options, const struct poptOption *option, const char *value,
			struct error *err)
{
	if (!(value = pool_intern_string(&options->strings, value)))
		return error_no_memory(err);
	int ret = option->argDescrip && !*value
			  ? error_set(err, EINVAL, "a value is missing; expected %s",
				      option->argDescrip)
			  : set_option_value(options, option->val, value, err);
	return ret < 0 ? error_set(err, -ret, "%s: %s", option->longName, err->message) : 0;
}

/* Return the quoted string at @text, or the text before any comment. Modifies @text in place. */
static char *extract_value(char *text)
{
	char *closing_quote = *text == '"' || *text == '\'' ? strchr(text + 1, *text) : NULL;
	if (closing_quote) {
		*closing_quote = 0;
		return text + 1;
	}
	for (char *position = text; *position; position++)
		if (*position == '#' && (position == text || isspace((unsigned char)position[-1])))
			*position = 0;
	return trim_whitespace(text);
}

static int apply_config_line(struct options *options, char *line, struct error *err)
{
	/* Replace no-break spaces, which occur in text pasted from web pages. */
	for (char *position = line; (position = strstr(position, "\xc2\xa0"));)
		memset(position, ' ', 2);
	line = trim_whitespace(line);
	if (!*line || *line == '#' || *line == ';')
		return 0;
	line += strspn(line, "-");
	size_t length = strcspn(line, " \t=:");
	char *value = line + length + strspn(line + length, " \t");
	value += *value == '=' || *value == ':';
	value = extract_value(trim_whitespace(value));
	line[length] = 0;
	for (char *position = line; (position = strchr(position, '_'));)
		*position = '-';

	for (const struct poptOption *option = setting_options; option->longName; option++)
		if (strcasecmp(line, option->longName) == 0)
			return apply_option(options, option, value, err);
	return error_set(err, EINVAL, "there is no setting '%s'; sysprofd --help lists them", line);
}

int options_parse_config(struct options *options, const char *name, const void *text, size_t size,
			 struct error *err)
{
	static const char byte_order_mark[] = "\xef\xbb\xbf";
	autofree char *copy = strndup(text, size);
	if (!copy)
		return error_no_memory(err);
	if (strlen(copy) != size)
		return error_set(err, EINVAL,
				 "%s is not text (NUL byte at offset %zu); save it as UTF-8", name,
				 strlen(copy));
	char *remaining = copy + (strncmp(copy, byte_order_mark, 3) == 0 ? 3 : 0);
	const char *line_separator = strchr(remaining, '\n') ? "\n" : "\r";
	for (int line_number = 1; remaining; line_number++) {
		int ret = apply_config_line(options, strsep(&remaining, line_separator), err);
		if (ret < 0)
			return error_set(err, -ret, "%s:%d: %s", name, line_number, err->message);
	}
	return 0;
}

/*
 * The system configuration file is for the service. It applies only to root, and not to commands.
 */
static int read_config(struct options *options, const char *path, struct error *err)
{
	if (!path &&
	    (options->mode == MODE_COMMAND || geteuid() != 0 || access(DEFAULT_CONFIG, F_OK) < 0))
		return 0;
	bool is_system_config = !path;
	path = path ?: DEFAULT_CONFIG;
	cleanup(buffer_free) struct buffer text = {};
	int ret = file_read_path(AT_FDCWD, path, &text, CONFIG_SIZE_MAX);
	if (ret < 0)
		return error_sys(err, -ret, "cannot read %s", path);
	ret = options_parse_config(options, path, buffer_get_text(&text), text.size, err);
	if (is_system_config) {
		options->session_dir_is_explicit = false;
		/* Reports do not read this file, and must find the same store. */
		if (store_path_get_from_environment())
			options->session_dir = NULL;
	}
	return ret;
}

static const struct poptOption *find_option(int option_id)
{
	for (const struct poptOption *group = all_options; group->arg; group++)
		for (const struct poptOption *option = group->arg; option->longName; option++)
			if (option->val == option_id)
				return option;
	return NULL;
}

static int parse_command(struct options *options, poptContext popt, struct error *err)
{
	if (!poptPeekArg(popt))
		return 0;
	if (options->mode)
		return error_set(err, EINVAL, "--%s takes no command, but '%s' follows it",
				 find_option(options->mode)->longName, poptPeekArg(popt));
	options->mode = MODE_COMMAND;
	for (const char *argument; (argument = poptGetArg(popt));)
		if (!(argument = pool_intern_string(&options->strings, argument)) ||
		    !array_push(&options->command, argument))
			return error_no_memory(err);
	return array_push(&options->command, NULL) ? 0 : error_no_memory(err);
}

/* Parse the mode and the configuration file first, so that the other options override the file. */
static int parse_mode_and_config(struct options *options, poptContext popt, struct error *err)
{
	autofree char *config_path = NULL;
	int option_id;
	while ((option_id = poptGetNextOpt(popt)) > 0) {
		autofree char *value = poptGetOptArg(popt);
		if (option_id == OPTION_CONFIG) {
			free(config_path);
			config_path = take_ptr(&value);
		} else if (option_id < OPTION_DURATION) {
			if (options->mode && (int)options->mode != option_id)
				return error_set(err, EINVAL,
						 "--%s and --%s are mutually exclusive",
						 find_option(options->mode)->longName,
						 find_option(option_id)->longName);
			options->mode = option_id;
		}
	}
	if (option_id < -1)
		return error_set(err, EINVAL, "%s: %s; see sysprofd --help",
				 poptBadOption(popt, POPT_BADOPTION_NOALIAS),
				 poptStrerror(option_id));
	int ret = parse_command(options, popt, err);
	if (ret != 0)
		return ret;
	return read_config(options, config_path, err);
}

static int parse_remaining_options(struct options *options, poptContext popt, struct error *err)
{
	size_t config_event_count = options->events.count;
	for (int option_id; (option_id = poptGetNextOpt(popt)) > 0;) {
		autofree char *value = poptGetOptArg(popt);
		if (option_id == OPTION_EVENT) {
			options->events.count -= config_event_count;
			config_event_count = 0;
		}
		int ret = option_id < OPTION_DURATION
				  ? 0
				  : apply_option(options, find_option(option_id), value ?: "", err);
		if (ret < 0)
			return error_set(err, -ret, "--%s", err->message);
	}
	return 0;
}

/* Reject a mode name without dashes: `sysprofd reset` must not run the program reset(1). */
static int check_first_argument(const char *argument, struct error *err)
{
	for (const struct poptOption *mode = mode_options; argument && mode->longName; mode++)
		if (strcmp(argument, mode->longName) == 0)
			return error_set(err, EINVAL,
					 "did you mean --%s? To run a command with that name, put "
					 "it after --",
					 argument);
	return 0;
}

static int validate_and_set_defaults(struct options *options, struct error *err)
{
	if (!options->mode && (options->duration_ms || options->pid))
		options->mode = MODE_FOREGROUND;
	if (!options->mode)
		return error_set(
			err, EINVAL,
			"no mode specified; use --start, --duration T or -- COMMAND; see --help");
	bool is_command = options->mode == MODE_COMMAND;
	if (is_command + !!options->pid + !!options->cgroup > 1)
		return error_set(err, EINVAL,
				 "a command, --pid and --cgroup are mutually exclusive");
	if (is_command && options->duration_ms)
		return error_set(err, EINVAL,
				 "--duration cannot be combined with a command; to limit the "
				 "command's run time, run it under timeout(1)");
	if (options->mode == MODE_RESET && !options->session_dir_is_explicit &&
	    store_path_has_local_store()) {
		options->session_dir = STORE_LOCAL_DIR;
		options->session_dir_is_explicit = true;
	}
	options->session = options->session ?: STORE_CURRENT;
	if (!options->frequency)
		options->frequency = is_command ? COMMAND_FREQUENCY : DEFAULT_FREQUENCY;
	if (options->no_vmlinux)
		options->vmlinux = NULL;
	return 0;
}

int options_parse(struct options *options, int argc, const char **argv, struct error *err)
{
	cleanup(poptFreeContext_p) poptContext popt =
		poptGetContext("sysprofd", argc, argv, all_options, POPT_CONTEXT_POSIXMEHARDER);
	if (!popt)
		return error_no_memory(err);
	poptSetOtherOptionHelp(popt, "MODE [OPTION...]  or  sysprofd [OPTION...] -- COMMAND");
	int ret = check_first_argument(argc > 1 ? argv[1] : NULL, err);
	if (ret < 0)
		return ret;
	ret = parse_mode_and_config(options, popt, err);
	if (ret < 0)
		return ret;
	poptResetContext(popt);
	ret = parse_remaining_options(options, popt, err);
	if (ret < 0)
		return ret;
	return validate_and_set_defaults(options, err);
}

static char *get_default_store_dir(const struct options *options)
{
	switch (options->mode) {
	case MODE_COMMAND:
		return strdup(store_path_get_from_environment() ?: STORE_LOCAL_DIR);
	case MODE_CHECK:
	case MODE_REPAIR:
		return store_path_get_report_default();
	case MODE_FLUSH:
	case MODE_STOP:
	case MODE_STATUS:
		return store_path_get_system_default();
	default:
		return store_path_get_user_default();
	}
}

char *options_get_store_dir(const struct options *options, struct error *err)
{
	char *path = options->session_dir ? strdup(options->session_dir)
					  : get_default_store_dir(options);
	if (!path)
		error_set(err, ENOENT,
			  "there is no home directory ($HOME or $XDG_STATE_HOME) for the default "
			  "store; specify --session-dir");
	return path;
}
