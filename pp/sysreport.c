/* sysreport: summaries, functions, call graphs, timelines and exports of recorded samples. */
#include <fnmatch.h>

#include "libpp/fleet/fleet.h"
#include "libpp/formats/registry.h"
#include "libpp/query/select.h"
#include "libpp/views/table.h"
#include "pp/explain_command.h"

#define TREE_THRESHOLD 0.5

enum {
	OPTION_FORMAT = TOOL_SPECIFIC_OPTION_BASE,
	OPTION_BY,
	OPTION_SEPARATE,
	OPTION_STEP,
	OPTION_TREE,
	OPTION_TIMELINE,
	OPTION_SESSIONS,
	OPTION_INCLUSIVE,
	OPTION_INLINE,
	OPTION_FLEET,
	OPTION_EXPLAIN,
	OPTION_QUIET,
};

struct command {
	struct tool tool;
	const struct format *format;
	const char *output_path, *fleet_url;
	bool symbols, callgraph, tree, timeline, sessions, xml, explain, quiet;
	bool has_default_view; /* No option selects the view. */
	struct report report;
};

static const struct poptOption view_options[] = {
	{ "explain", 0, 0, NULL, OPTION_EXPLAIN, "what changed, and the code responsible", NULL },
	{ "symbols", 'l', 0, NULL, 'l', "one row for each function", NULL },
	{ "details", 'd', 0, NULL, 'd', "and one for each address in it", NULL },
	{ "callgraph", 'c', 0, NULL, 'c', "callers and callees of each function", NULL },
	{ "tree", 0, 0, NULL, OPTION_TREE, "the call tree; with -r, from the leaves", NULL },
	{ "by", 0, POPT_ARG_STRING, NULL, OPTION_BY,
	  "rows by service, container, script, cmdline, comm, pid, tid, user, cgroup, host, app, "
	  "image, symbol, file, line or state",
	  "LIST" },
	{ "timeline", 0, 0, NULL, OPTION_TIMELINE, "the measure over time", NULL },
	{ "sessions", 0, 0, NULL, OPTION_SESSIONS, "what the store holds", NULL },
	{ "fleet", 0, POPT_ARG_STRING, NULL, OPTION_FLEET, "of all hosts that push to this server",
	  "URL" },
	POPT_TABLEEND,
};

static const struct poptOption layout_options[] = {
	{ "inclusive", 0, 0, NULL, OPTION_INCLUSIVE, "add samples with those of callees", NULL },
	{ "inline", 0, 0, NULL, OPTION_INLINE, "give inlined functions rows in -l", NULL },
	{ "debug-info", 'g', 0, NULL, 'g', "add source files and lines", NULL },
	{ "show-address", 'w', 0, NULL, 'w', "add addresses", NULL },
	{ "accumulated", 'a', 0, NULL, 'a', "add running totals", NULL },
	{ "separate", 0, POPT_ARG_STRING, NULL, OPTION_SEPARATE, "columns by cpu, tgid or tid",
	  "LIST" },
	{ "sort", 's', POPT_ARG_STRING, NULL, 's',
	  "by sample, image, app-name, symbol, debug or vma", "LIST" },
	{ "reverse-sort", 'r', 0, NULL, 'r', "reverse the order", NULL },
	{ "global-percent", '%', 0, NULL, '%', "nested percentages are of all samples", NULL },
	{ "step", 0, POPT_ARG_STRING, NULL, OPTION_STEP, "the length of a timeline's rows",
	  "TIME" },
	{ "long-filenames", 'f', 0, NULL, 'f', "show whole paths", NULL },
	{ "no-header", 'n', 0, NULL, 'n', "no header and no column titles", NULL },
	{ "quiet", 0, 0, NULL, OPTION_QUIET, "with --explain, no output without a finding", NULL },
	{ "format", 0, POPT_ARG_STRING, NULL, OPTION_FORMAT,
	  "text, csv, json, xml, folded, pprof, gmon, html or openmetrics", "NAME" },
	{ "xml", 'X', 0, NULL, 'X', "the same as --format=xml", NULL },
	{ "output-file", 'o', POPT_ARG_STRING, NULL, 'o', "write there, not to stdout", "FILE" },
	POPT_TABLEEND,
};

static const struct poptOption all_options[] = {
	{ NULL, 0, POPT_ARG_INCLUDE_TABLE, (void *)view_options, 0,
	  "Views (without one, samples by program and library):", NULL },
	{ NULL, 0, POPT_ARG_INCLUDE_TABLE, tool_measure_options, 0, TOOL_MEASURE_TITLE, NULL },
	{ NULL, 0, POPT_ARG_INCLUDE_TABLE, (void *)layout_options, 0, "Layout:", NULL },
	{ NULL, 0, POPT_ARG_INCLUDE_TABLE, tool_symbol_options, 0, "Functions:", NULL },
	{ NULL, 0, POPT_ARG_INCLUDE_TABLE, tool_common_options, 0, "General:", NULL },
	POPT_TABLEEND,
};

static void set_flag_option(struct command *command, int option)
{
	struct report_options *options = &command->tool.report;
	const struct {
		int option;
		bool *value;
	} flag_options[] = {
		{ 'l', &command->symbols },
		{ 'c', &command->callgraph },
		{ 'X', &command->xml },
		{ OPTION_EXPLAIN, &command->explain },
		{ OPTION_QUIET, &command->quiet },
		{ OPTION_TREE, &command->tree },
		{ OPTION_TIMELINE, &command->timeline },
		{ OPTION_SESSIONS, &command->sessions },
		{ OPTION_INCLUSIVE, &options->inclusive },
		{ OPTION_INLINE, &options->attribute_to_inlined },
		{ 'd', &options->details },
		{ 'd', &options->show_address },
		{ 'w', &options->show_address },
		{ 'g', &options->debug_info },
		{ 'a', &options->accumulated },
		{ 'r', &options->reverse },
		{ '%', &options->global_percent },
		{ 'f', &options->long_filenames },
		{ 'n', &options->no_header },
	};
	for (size_t i = 0; i < ARRAY_SIZE(flag_options); i++)
		*flag_options[i].value |= flag_options[i].option == option;
}

static int handle_option(struct tool *tool, int option, const char *argument, void *context)
{
	static const struct keyword axes[] = {
		{ "cpu", AXIS_CPU },
		{ "tgid", AXIS_TGID },
		{ "pid", AXIS_TGID },
		{ "tid", AXIS_TID },
		{},
	};
	static const struct keyword sort_keys[] = {
		{ "sample", SORT_SAMPLE },
		{ "image", SORT_IMAGE },
		{ "app-name", SORT_APPLICATION },
		{ "symbol", SORT_SYMBOL },
		{ "debug", SORT_DEBUG },
		{ "vma", SORT_VMA },
		{},
	};
	struct command *command = context;
	struct report_options *options = &tool->report;
	switch (option) {
	case OPTION_FORMAT:
		command->format = format_find(argument, &tool->err);
		return command->format ? 0 : -EINVAL;
	case 'o':
		command->output_path = argument;
		return 0;
	case OPTION_FLEET:
		command->fleet_url = argument;
		return 0;
	case 's':
		return tool_parse_keywords(tool, "--sort", argument, sort_keys, options->sort_keys,
					   &options->sort_key_count);
	case OPTION_BY:
		return tool_parse_keywords(tool, "--by", argument, table_field_names,
					   options->group_fields, &options->group_field_count);
	case OPTION_SEPARATE:
		return tool_parse_flags(tool, "--separate", argument, axes,
					&tool->load.separate_axes);
	case OPTION_STEP:
		return tool_parse_step(tool, argument);
	default:
		set_flag_option(command, option);
		return 0;
	}
}

/* Return whether --by selects the view, instead of grouping a tree or a timeline. */
static bool selects_group_view(const struct command *command)
{
	return command->tool.report.group_field_count && !command->tree && !command->timeline;
}

/* Return the first given option that implies the -l view, or NULL if there is none. */
static const char *find_symbol_view_option(const struct command *command)
{
	const struct report_options *options = &command->tool.report;
	const struct keyword candidates[] = {
		{ "-d", options->details },
		{ "-g", options->debug_info },
		{ "-w", options->show_address },
		{ "-a", options->accumulated },
		{ "-i", options->include_symbols.entries.count },
		{ "-e", options->exclude_symbols.entries.count },
		{ "--inclusive", options->inclusive && !selects_group_view(command) },
		{ "-l", command->symbols },
	};
	for (size_t i = 0; i < ARRAY_SIZE(candidates); i++)
		if (candidates[i].value)
			return candidates[i].name;
	return NULL;
}

static bool can_show_usage(const struct command *command, const struct report_options *options)
{
	const struct tool *tool = &command->tool;
	return tool->load.measure == MEASURE_MEMORY && command->format->views &&
	       !tool->load.separate_axes && !tool->load.exclude_dependent &&
	       report_can_show_usage(options, &tool->specs);
}

static int choose_view(struct command *command)
{
	struct tool *tool = &command->tool;
	struct report_options *options = &tool->report;
	const char *symbol_view_option = find_symbol_view_option(command), *chosen_option = NULL;
	const struct {
		const char *option;
		enum report_view view;
		bool is_set;
	} views[] = {
		{ "-c", VIEW_CALLGRAPH, command->callgraph },
		{ symbol_view_option, VIEW_SYMBOLS, symbol_view_option && !command->callgraph },
		{ "--tree", VIEW_TREE, command->tree },
		{ "--by", VIEW_GROUPS, selects_group_view(command) },
		{ "--timeline", VIEW_TIMELINE, command->timeline },
		{ "--sessions", VIEW_SESSIONS, command->sessions },
	};
	for (size_t i = 0; i < ARRAY_SIZE(views); i++) {
		if (!views[i].is_set)
			continue;
		if (chosen_option)
			return error_set(&tool->err, EINVAL,
					 "%s and %s select different reports and are mutually "
					 "exclusive; use only one",
					 chosen_option, views[i].option);
		chosen_option = views[i].option;
		options->view = views[i].view;
	}
	command->has_default_view = !chosen_option;
	bool is_memory = tool->load.measure == MEASURE_MEMORY;
	if (!chosen_option &&
	    (tool->specs.count == 2 || options->attribute_to_inlined || is_memory))
		options->view = VIEW_SYMBOLS;
	options->shows_usage = tool->load.usage_only = can_show_usage(command, options);
	if (command->tree && !tool->has_threshold && command->format->views)
		options->threshold = TREE_THRESHOLD;
	return 0;
}

static int check_options(struct command *command)
{
	struct tool *tool = &command->tool;
	const struct report_options *options = &tool->report;
	bool is_memory = tool->load.measure == MEASURE_MEMORY;
	const struct keyword conflicts[] = {
		{ "-d lists addresses and -c lists calls; use only one",
		  options->details && command->callgraph },
		{ "--quiet applies only to --explain", command->quiet },
		{ "--inline and --no-inline are mutually exclusive",
		  options->attribute_to_inlined && tool->load.no_inline },
		{ "--merge and --separate specify the same field; use only one",
		  tool->merge_flags & tool->load.separate_axes },
		{ "--timeline shows every interval in time order, so -t and -r do not apply",
		  command->timeline && (options->threshold || options->reverse) },
		{ "--step sets the interval of a timeline; add --timeline",
		  tool->load.bucket_seconds && !(tool->load.needs & NEED_TIMES) },
		{ "--sessions lists one store; specify only one archive:",
		  command->sessions &&
			  tool->specs.entries[0].tags[TAG_ARCHIVE].values.entries.count > 1 },
		{ "--sessions lists all sessions; omit session:",
		  command->sessions && spec_has_tag(&tool->specs.entries[0], TAG_SESSION) },
		{ "--sessions lists CPU sample counts; omit --off-cpu, --wall, --wakers and state:",
		  command->sessions && measure_has_waits(tool->load.measure) },
		{ "--sessions lists CPU sample counts; omit --memory",
		  command->sessions && is_memory },
		{ "this format has no unit for bytes; with --memory use text, csv, json, folded, "
		  "pprof, html or openmetrics",
		  is_memory && (command->format->flags & FORMAT_LACKS_BYTES) },
		{ "--by=state does not apply to --memory",
		  is_memory && report_groups_by(options, FIELD_STATE) },
		{ "-X and --format specify different formats; use only one",
		  command->xml && command->format != format_find("xml", NULL) },
		{ "this format has one column; omit --separate",
		  (command->format->flags & FORMAT_ONE_CLASS) && tool->load.separate_axes },
		{ "this format exports complete stacks and has no tree view; omit --tree",
		  command->tree && !command->format->views &&
			  !(command->format->flags & FORMAT_HAS_HEADER) },
		{ "--sessions does not apply to --fleet; --by=host lists the hosts",
		  command->sessions && command->fleet_url },
		{ "this format cannot be written to a terminal; specify a file with -o",
		  (command->format->flags & FORMAT_BINARY) &&
			  tool_output_is_terminal(command->output_path) },
	};
	int ret = tool_check_conflicts(tool, conflicts, ARRAY_SIZE(conflicts));
	if (ret < 0)
		return ret;
	return report_check_options(options, command->format, tool->specs.count, &tool->err);
}

static int write_report(FILE *file, void *context, struct error *err)
{
	const struct command *command = context;
	return report_write(&command->report, command->format, file, err);
}

static int list_sessions(struct command *command)
{
	struct tool *tool = &command->tool;
	cleanup(load_inputs_free) struct load_inputs inputs = {};
	struct session_list sessions = {};
	command->report.sessions = &sessions;
	int ret = load_inputs_open(&tool->specs.entries[0], &tool->load, true, &inputs, &tool->err);
	if (ret == 0)
		ret = store_list_sessions(inputs.entries.items[0].store, &sessions, &tool->err);
	if (ret == 0)
		ret = tool_write_output(tool, command->output_path, write_report, command);
	command->report.sessions = NULL;
	array_free(&sessions.entries);
	return ret;
}

/* Return the format for -X or for the extension of the -o file; the default is text. */
static const struct format *infer_format(const struct command *command)
{
	const char *dot = strrchr(command->output_path ?: "", '.');
	const char *name = dot ? dot + 1 : "";
	if (fnmatch("*.pb.gz", command->output_path ?: "", FNM_CASEFOLD) == 0)
		name = "pprof";
	else if (strcasecmp(name, "prom") == 0)
		name = "openmetrics";
	return format_find(command->xml ? "xml" : name, NULL) ?: format_find("text", NULL);
}

/* For --off-cpu in a format that switches measures, load the running samples too. */
static void add_running_samples(struct command *command)
{
	struct tool *tool = &command->tool;
	if (tool->load.measure != MEASURE_OFF_CPU ||
	    !(command->format->flags & FORMAT_SWITCHES_MEASURES))
		return;
	/* `event:off-cpu` selects no running samples, and would match nothing in MEASURE_WALL. */
	for (uint32_t diff_index = 0; diff_index < tool->specs.count; diff_index++)
		if (select_matches_text(&tool->specs.entries[diff_index], TAG_EVENT,
					measure_get_name(MEASURE_OFF_CPU)))
			return;
	tool->load.measure = MEASURE_WALL;
	command->report.opens_on_off_cpu = true;
}

static int load_report_profile(struct command *command, struct profile **profile)
{
	struct tool *tool = &command->tool;
	if (!command->fleet_url)
		return tool_load_profile(tool, profile);
	return fleet_load_profile(command->fleet_url, &tool->specs, &command->report,
				  command->format, profile, &tool->err);
}

struct usage_request {
	struct command *command;
	struct profile **profile;
};

static int run_usage_request(void *context)
{
	const struct usage_request *request = context;
	struct tool *tool = &request->command->tool;
	tool->report.shows_usage = true;
	tool->load.needs = report_get_needs(&tool->report, request->command->format);
	return load_report_profile(request->command, request->profile);
}

/*
 * If --memory has no samples for its default view, change a text report to the usage, which has
 * the OOM kills. Otherwise return -ENODATA and keep the error of the first load.
 */
static int load_usage_by_service(struct command *command, struct profile **profile)
{
	struct tool *tool = &command->tool;
	struct report_options *options = &tool->report;
	options->view = VIEW_GROUPS;
	options->group_fields[options->group_field_count++] = FIELD_SERVICE;
	if (command->format != format_find("text", NULL) || !can_show_usage(command, options))
		return -ENODATA;
	int ret = load_retry_usage_only(&tool->load, run_usage_request,
					&(struct usage_request){ command, profile }, &tool->err);
	if (ret == 0)
		tool_warn(tool, "%s", tool->err.message);
	return ret;
}

static int run_command(struct command *command)
{
	struct tool *tool = &command->tool;
	command->format = command->format ?: infer_format(command);
	int ret = choose_view(command);
	if (ret < 0)
		return ret;
	if (command->explain)
		return explain_command_run(&(struct explain_command){
			tool, command->format, command->output_path, command->fleet_url,
			!command->has_default_view, command->quiet });
	bool is_metrics = command->format->flags & FORMAT_METRICS;
	if (tool->load.measure == MEASURE_CPU &&
	    (is_metrics || report_groups_by(&tool->report, FIELD_STATE)))
		tool->load.measure = MEASURE_WALL;
	tool->load.allows_empty = is_metrics;
	tool->load.needs = report_get_needs(&tool->report, command->format);
	/* Column titles need thread names, which are loaded only with NEED_TID. */
	tool->load.needs |= tool->load.separate_axes & AXIS_TID ? NEED_TID : 0;
	tool->report.use_color = tool_output_has_color(command->output_path);
	command->report.options = &tool->report;
	command->report.load = &tool->load;
	ret = check_options(command);
	if (ret < 0)
		return ret;
	if (command->sessions)
		return list_sessions(command);
	if (tool->report.sort_key_count && command->format == format_find("xml", NULL))
		tool_warn(tool, "XML output has a fixed order, so -s is ignored");

	add_running_samples(command);
	cleanup(profile_destroy_p) struct profile *profile = NULL;
	ret = load_report_profile(command, &profile);
	if (ret == -ENODATA && command->has_default_view)
		ret = load_usage_by_service(command, &profile);
	if (ret < 0)
		return ret;
	if (!(command->format->flags & FORMAT_HAS_HEADER) || tool->report.no_header)
		tool_print_warnings(tool, profile);
	command->report.profile = profile;
	return tool_write_output(tool, command->output_path, write_report, command);
}

int main(int argc, const char **argv)
{
	struct command command = {};
	tool_init(&command.tool, "sysreport");
	int ret = tool_parse_arguments(&command.tool, argc, argv, all_options, handle_option,
				       &command);
	if (ret == 0)
		ret = run_command(&command);
	return tool_finish(&command.tool, ret);
}
