/* Parsing of the options that the report tools share. */
#include "libutil/units.h"
#include "pp/tool.h"

enum {
	OPTION_POSITIONAL = 0, /* popt returns this for an argument that is not an option */
	OPTION_SESSION_DIR = 1000,
	OPTION_SINCE,
	OPTION_UNTIL,
	OPTION_IMAGE_PATH,
	OPTION_ROOT,
	OPTION_EXCLUDE_DEPENDENT,
	OPTION_VERBOSE,
	OPTION_VERSION,
	OPTION_HELP,
	OPTION_USAGE,
	OPTION_INCLUDE,
	OPTION_EXCLUDE,
	OPTION_THRESHOLD,
	OPTION_DEMANGLE,
	OPTION_MERGE,
	OPTION_NATIVE,
	OPTION_NO_INLINE,
	OPTION_MY_CODE,
	OPTION_SHARES,
	OPTION_OFF_CPU,
	OPTION_WALL,
	OPTION_WAKERS,
	OPTION_MEMORY,
	OPTION_ALL_PROCESSES,
	OPTION_END
};

/* The maximum length of a keyword table for tool_parse_flags(). */
#define KEYWORDS_MAX 16
#define TAGS_PER_LINE 7

/* Flags of --merge, in addition to those of enum load_axis. */
enum {
	MERGE_UNIT_MASK = 0x100,
	MERGE_LIBRARY = 0x200,
};

struct poptOption tool_common_options[] = {
	{ "session-dir", 0, POPT_ARG_STRING, NULL, OPTION_SESSION_DIR, "the store to read", "DIR" },
	{ "since", 0, POPT_ARG_STRING, NULL, OPTION_SINCE, "the same as since:TIME", "TIME" },
	{ "until", 0, POPT_ARG_STRING, NULL, OPTION_UNTIL, "the same as until:TIME", "TIME" },
	{ "image-path", 'p', POPT_ARG_STRING, NULL, OPTION_IMAGE_PATH,
	  "where else to look for binaries", "DIRS" },
	{ "root", 'R', POPT_ARG_STRING, NULL, OPTION_ROOT, "a tree that holds the binaries",
	  "DIR" },
	{ "exclude-dependent", 'x', 0, NULL, OPTION_EXCLUDE_DEPENDENT,
	  "only samples in programs' own executables", NULL },
	{ "verbose", 'V', POPT_ARG_STRING, NULL, OPTION_VERBOSE, "print sizes and times on stderr",
	  "stats" },
	{ "version", 'v', 0, NULL, OPTION_VERSION, "print the version", NULL },
	{ "help", '?', 0, NULL, OPTION_HELP, "print this", NULL },
	{ "usage", 0, 0, NULL, OPTION_USAGE, "print the options in brief", NULL },
	POPT_TABLEEND,
};

struct poptOption tool_symbol_options[] = {
	{ "include-symbols", 'i', POPT_ARG_STRING, NULL, OPTION_INCLUDE, "only these functions",
	  "NAMES" },
	{ "exclude-symbols", 'e', POPT_ARG_STRING, NULL, OPTION_EXCLUDE, "not these functions",
	  "NAMES" },
	{ "threshold", 't', POPT_ARG_STRING, NULL, OPTION_THRESHOLD, "leave out what is smaller",
	  "PERCENT" },
	{ "demangle", 'D', POPT_ARG_STRING, NULL, OPTION_DEMANGLE, "none, normal or smart", "HOW" },
	{ "merge", 'm', POPT_ARG_STRING, NULL, OPTION_MERGE, "lib, unitmask, cpu, tid, tgid or all",
	  "LIST" },
	{ "native", 0, 0, NULL, OPTION_NATIVE, "show interpreters' own frames", NULL },
	{ "my-code", 0, 0, NULL, OPTION_MY_CODE, "hide library and runtime frames", NULL },
	{ "shares", 0, 0, NULL, OPTION_SHARES, "a difference compares shares, not costs", NULL },
	{ "no-inline", 0, 0, NULL, OPTION_NO_INLINE, "no frames for inlined functions", NULL },
	POPT_TABLEEND,
};

struct poptOption tool_measure_options[] = {
	{ "off-cpu", 0, 0, NULL, OPTION_OFF_CPU, "the time that threads waited", NULL },
	{ "wall", 0, 0, NULL, OPTION_WALL, "the time that threads ran or waited", NULL },
	{ "wakers", 0, 0, NULL, OPTION_WAKERS, "waits, by the code that ended them", NULL },
	{ "memory", 0, 0, NULL, OPTION_MEMORY, "memory growth, usage and OOM kills", NULL },
	{ "all-processes", 0, 0, NULL, OPTION_ALL_PROCESSES, "--memory counts every exited process",
	  NULL },
	POPT_TABLEEND,
};

int tool_check_conflicts(struct tool *tool, const struct keyword *conflicts, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (conflicts[i].value)
			return error_set(&tool->err, EINVAL, "%s", conflicts[i].name);
	return 0;
}

int tool_parse_keywords(struct tool *tool, const char *option, const char *list,
			const struct keyword *keywords, unsigned int *values, size_t *count)
{
	cleanup(string_list_free) struct string_list strings = {};
	if (!string_list_split(&strings, list, false) ||
	    (!strings.entries.count && !string_list_add(&strings, "")))
		return error_no_memory(&tool->err);
	*count = 0;
	array_for_each(name, &strings.entries) {
		long value = keyword_find(keywords, *name, option, &tool->err);
		if (value < 0)
			return value;
		size_t index = 0;
		while (index < *count && values[index] != value)
			index++;
		values[index] = value;
		*count = MAX(*count, index + 1);
	}
	return 0;
}

int tool_parse_flags(struct tool *tool, const char *option, const char *list,
		     const struct keyword *keywords, unsigned int *bits)
{
	unsigned int values[KEYWORDS_MAX];
	size_t count = 0;
	int ret = tool_parse_keywords(tool, option, list, keywords, values, &count);
	for (*bits = 0; count;)
		*bits |= values[--count];
	return ret;
}

static int parse_merge(struct tool *tool, const char *list)
{
	static const struct keyword names[] = {
		{ "cpu", AXIS_CPU },
		{ "tid", AXIS_TID },
		{ "tgid", AXIS_TGID | AXIS_TID },
		{ "pid", AXIS_TGID | AXIS_TID },
		{ "unitmask", MERGE_UNIT_MASK },
		{ "lib", MERGE_LIBRARY },
		{ "library", MERGE_LIBRARY },
		{ "all", ~0U },
		{},
	};
	int ret = tool_parse_flags(tool, "--merge", list, names, &tool->merge_flags);
	tool->load.merge_unit_masks = tool->merge_flags & MERGE_UNIT_MASK;
	tool->report.merge_libraries = tool->merge_flags & MERGE_LIBRARY;
	return ret;
}

static int parse_threshold(struct tool *tool, const char *text)
{
	char *end;
	double percent = strtod(text, &end);
	if (end == text || end[*end == '%'] || !(percent >= 0 && percent <= 100))
		return error_set(&tool->err, EINVAL,
				 "--threshold expects a percentage from 0 to 100, not '%.80s'",
				 text);
	tool->report.threshold = percent;
	tool->has_threshold = true;
	return 0;
}

int tool_parse_step(struct tool *tool, const char *text)
{
	int64_t milliseconds;
	int ret = units_parse_duration(text, &milliseconds, &tool->err);
	if (ret < 0)
		return ret;
	if (!milliseconds || milliseconds % 1000 || milliseconds / 1000 > LOAD_STEP_SECONDS_MAX)
		return error_set(&tool->err, EINVAL,
				 "--step: %.80s is invalid; expected whole seconds, from 1s to 10y",
				 text);
	tool->load.bucket_seconds = milliseconds / 1000;
	return 0;
}

static int parse_list(struct tool *tool, struct string_list *strings, const char *list,
		      bool allow_nested)
{
	string_list_free(strings);
	return string_list_split(strings, list, allow_nested) ? 0 : error_no_memory(&tool->err);
}

int tool_check_directory(struct tool *tool, const char *option, const char *path)
{
	autofree char *dot_path = NULL;
	if (asprintf(&dot_path, "%s/.", path) < 0)
		return error_no_memory(&tool->err);
	return access(dot_path, F_OK) ? error_sys(&tool->err, errno, "%s %s", option, path) : 0;
}

static int parse_image_path(struct tool *tool, const char *list)
{
	struct string_list *path = &tool->image_path;
	int ret = parse_list(tool, path, list, false);
	if (ret < 0)
		return ret;
	array_for_each(directory, &path->entries) {
		ret = tool_check_directory(tool, "--image-path", *directory);
		if (ret < 0)
			return ret;
	}
	if (!array_add(&path->entries))
		return error_no_memory(&tool->err);
	tool->load.symbols.image_path = (const char *const *)path->entries.items;
	return 0;
}

static int set_measure(struct tool *tool, enum profile_measure measure)
{
	if (tool->load.measure != MEASURE_CPU && tool->load.measure != measure)
		return error_set(&tool->err, EINVAL,
				 "--%s and --%s select different measures; use only one",
				 measure_get_name(tool->load.measure), measure_get_name(measure));
	tool->load.measure = measure;
	return 0;
}

/* Append @value to the specification, with the prefix of @tag. */
static int add_argument(struct tool *tool, enum spec_tag tag, const char *value)
{
	autofree char *argument = NULL;
	if (asprintf(&argument, "%s%s", spec_get_tag_name(tag), value) < 0 ||
	    !string_list_add(&tool->arguments, argument))
		return error_no_memory(&tool->err);
	return 0;
}

static int handle_shared_option(struct tool *tool, int option, const char *argument)
{
	static const struct keyword demangle_modes[] = {
		{ "none", DEMANGLE_NONE },
		{ "normal", DEMANGLE_NORMAL },
		{ "smart", DEMANGLE_SMART },
		{},
	};
	static const struct keyword verbosities[] = {
		{ "stats", 1 },	 { "all", 1 },	 { "debug", 1 }, { "bfd", 1 },
		{ "level1", 1 }, { "sfile", 1 }, { "xml", 1 },	 {},
	};
	long mode;
	switch (option) {
	case OPTION_POSITIONAL:
		return add_argument(tool, TAG_UNTAGGED, argument);
	case OPTION_SINCE:
		return add_argument(tool, TAG_SINCE, argument);
	case OPTION_UNTIL:
		return add_argument(tool, TAG_UNTIL, argument);
	case OPTION_SESSION_DIR:
		tool->load.session_dir = argument;
		return 0;
	case OPTION_IMAGE_PATH:
		return parse_image_path(tool, argument);
	case OPTION_ROOT:
		tool->load.symbols.root = argument;
		return tool_check_directory(tool, "--root", argument);
	case OPTION_VERBOSE:
		return tool_parse_flags(tool, "--verbose", argument, verbosities, &tool->verbose);
	case OPTION_INCLUDE:
		/* In perf report, -i names the input file. */
		if (tool_reject_perf_data(tool, argument) < 0)
			return -EINVAL;
		return parse_list(tool, &tool->report.include_symbols, argument, true);
	case OPTION_EXCLUDE:
		return parse_list(tool, &tool->report.exclude_symbols, argument, true);
	case OPTION_THRESHOLD:
		return parse_threshold(tool, argument);
	case OPTION_DEMANGLE:
		mode = keyword_find(demangle_modes, argument, "--demangle", &tool->err);
		tool->load.symbols.demangle = MAX(mode, 0);
		return MIN(mode, 0);
	case OPTION_MERGE:
		return parse_merge(tool, argument);
	case OPTION_OFF_CPU:
		return set_measure(tool, MEASURE_OFF_CPU);
	case OPTION_WALL:
		return set_measure(tool, MEASURE_WALL);
	case OPTION_WAKERS:
		return set_measure(tool, MEASURE_WAKERS);
	case OPTION_MEMORY:
		return set_measure(tool, MEASURE_MEMORY);
	default:
		tool->load.all_processes |= option == OPTION_ALL_PROCESSES;
		tool->load.exclude_dependent |= option == OPTION_EXCLUDE_DEPENDENT;
		tool->load.native |= option == OPTION_NATIVE;
		tool->load.my_code |= option == OPTION_MY_CODE;
		tool->load.compare_shares |= option == OPTION_SHARES;
		tool->load.no_inline |= option == OPTION_NO_INLINE;
		return 0;
	}
}

/* completion.bash parses this output. */
static void print_tags(void)
{
	printf("\nA specification is an image's name, or one of these tags with a value:");
	for (int tag = TAG_UNTAGGED + 1; tag < SPEC_TAG_COUNT; tag++)
		printf("%s%s", (tag - 1) % TAGS_PER_LINE ? " " : "\n  ", spec_get_tag_name(tag));
	printf("\nSee sysreport(1).\n");
}

static void print_info_and_exit(struct tool *tool, poptContext popt, int option)
{
	if (option == OPTION_VERSION)
		printf("%s (" PACKAGE_NAME ") " PACKAGE_VERSION "\n", tool->name);
	else if (option == OPTION_USAGE)
		poptPrintUsage(popt, stdout, 0);
	else
		poptPrintHelp(popt, stdout, 0);
	if (option == OPTION_HELP)
		print_tags();
	poptFreeContext(popt);
	exit(tool_finish(tool, 0));
}

DEFINE_CLEANUP(poptContext, poptFreeContext)

static int parse_specifications(struct tool *tool)
{
	if (tool->load.exclude_dependent && tool->report.merge_libraries &&
	    tool->merge_flags != ~0U)
		return error_set(&tool->err, EINVAL,
				 "-x excludes the library samples that -m lib would merge; use "
				 "only one of -x and -m lib");
	if (tool->load.all_processes && tool->load.measure != MEASURE_MEMORY)
		return error_set(&tool->err, EINVAL, "--all-processes applies only to --memory");
	int ret = specs_parse(
		(const char *const *)tool->arguments.entries.items, tool->arguments.entries.count,
		units_get_time_ns(CLOCK_REALTIME) / NSEC_PER_SEC, &tool->specs, &tool->err);
	if (ret < 0)
		return ret;
	ret = specs_resolve_measure(&tool->specs, &tool->load.measure, &tool->err);
	if (ret < 0 || tool->load.measure != MEASURE_MEMORY)
		return ret;
	/* Check the tags before a store is opened. The loader chooses the metric. */
	return specs_resolve_memory_metric(&tool->specs, &(enum memory_metric){}, &tool->err);
}

int tool_parse_arguments(struct tool *tool, int argc, const char **argv,
			 const struct poptOption *options,
			 int (*handle)(struct tool *tool, int option, const char *argument,
				       void *context),
			 void *context)
{
	buffer_printf(&tool->title, "%s", tool->name);
	for (int i = 1; i < argc; i++)
		buffer_printf(&tool->title, " %s", argv[i]);
	tool->report.title = buffer_get_text(&tool->title);

	cleanup(poptFreeContext_p) poptContext popt =
		poptGetContext(NULL, argc, argv, options, POPT_CONTEXT_ARG_OPTS);
	if (!popt)
		return error_no_memory(&tool->err);
	poptSetOtherOptionHelp(popt, "[OPTION...] [SPECIFICATION...]");
	int option;
	while ((option = poptGetNextOpt(popt)) >= 0) {
		char *argument = poptGetOptArg(popt);
		if (argument && !array_push(&tool->strings.entries, argument)) {
			free(argument);
			return error_no_memory(&tool->err);
		}
		if (option == OPTION_VERSION || option == OPTION_HELP || option == OPTION_USAGE)
			print_info_and_exit(tool, popt, option);
		if (option == 'd' && argument && tool_reject_store(tool, argument) < 0)
			return -EINVAL;
		bool is_shared = option == OPTION_POSITIONAL ||
				 (option >= OPTION_SESSION_DIR && option < OPTION_END);
		int ret = is_shared ? handle_shared_option(tool, option, argument ?: "")
				    : handle(tool, option, argument ?: "", context);
		if (ret < 0)
			return ret;
	}
	if (option != -1)
		return tool_diagnose_bad_option(tool, popt, option, options);
	return parse_specifications(tool);
}
