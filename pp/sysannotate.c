/* sysannotate: print source code and assembly with the sample counts of each line. */
#include "libpp/annotate/annotate.h"
#include "pp/tool.h"

enum {
	OPTION_INCLUDE_FILE = TOOL_SPECIFIC_OPTION_BASE,
	OPTION_EXCLUDE_FILE,
	OPTION_OBJDUMP_PARAMS,
	OPTION_INCLUSIVE,
};

struct command {
	struct tool tool;
	struct annotate_options options;
	const char *output_directory, *objdump_params;
	struct buffer syntax;
	const struct profile *profile;
};

static const struct poptOption annotate_popt_options[] = {
	{ "source", 's', 0, NULL, 's', "annotate source files", NULL },
	{ "assembly", 'a', 0, NULL, 'a', "annotate machine code; with -s, between its source",
	  NULL },
	{ "inclusive", 0, 0, NULL, OPTION_INCLUSIVE, "add columns that include callees", NULL },
	{ "output-dir", 'o', POPT_ARG_STRING, NULL, 'o', "write one file per source file to DIR",
	  "DIR" },
	{ "search-dirs", 'd', POPT_ARG_STRING, NULL, 'd', "directories to search for sources",
	  "DIRS" },
	{ "base-dirs", 'b', POPT_ARG_STRING, NULL, 'b', "prefixes to strip from source paths",
	  "DIRS" },
	{ "include-file", 0, POPT_ARG_STRING, NULL, OPTION_INCLUDE_FILE, "only these sources",
	  "PATTERNS" },
	{ "exclude-file", 0, POPT_ARG_STRING, NULL, OPTION_EXCLUDE_FILE, "not these sources",
	  "PATTERNS" },
	{ "objdump-params", 0, POPT_ARG_STRING, NULL, OPTION_OBJDUMP_PARAMS,
	  "such as -Mintel, as for objdump", "OPTIONS" },
	POPT_TABLEEND,
};

static const struct poptOption all_options[] = {
	{ NULL, 0, POPT_ARG_INCLUDE_TABLE, (void *)annotate_popt_options, 0, "Listings:", NULL },
	{ NULL, 0, POPT_ARG_INCLUDE_TABLE, tool_measure_options, 0, TOOL_MEASURE_TITLE, NULL },
	{ NULL, 0, POPT_ARG_INCLUDE_TABLE, tool_symbol_options, 0, "Functions:", NULL },
	{ NULL, 0, POPT_ARG_INCLUDE_TABLE, tool_common_options, 0, "General:", NULL },
	POPT_TABLEEND,
};

/* Return the list in @options that @option sets, or NULL if @option does not take a list. */
static struct string_list *get_list_option(struct annotate_options *options, int option)
{
	switch (option) {
	case 'd':
		return &options->search_dirs;
	case 'b':
		return &options->base_dirs;
	case OPTION_INCLUDE_FILE:
		return &options->include_files;
	case OPTION_EXCLUDE_FILE:
		return &options->exclude_files;
	default:
		return NULL;
	}
}

static int handle_option(struct tool *tool, int option, const char *argument, void *context)
{
	struct command *command = context;
	struct annotate_options *options = &command->options;
	struct string_list *list = get_list_option(options, option);
	options->show_source |= option == 's';
	options->show_assembly |= option == 'a';
	options->show_inclusive |= option == OPTION_INCLUSIVE;
	if (option == 'o')
		command->output_directory = argument;
	if (option == OPTION_OBJDUMP_PARAMS)
		command->objdump_params = argument;
	if (!list)
		return 0;
	string_list_free(list);
	return string_list_split(list, argument, false) ? 0 : error_no_memory(&tool->err);
}

/* objdump is not executed, so only its options for instruction syntax are supported. */
static int parse_objdump_params(struct command *command)
{
	static const struct keyword params[] = {
		{ "intel", 0 },
		{ "att", 0 },
		{ "intel-mnemonic", 0 },
		{ "att-mnemonic", 0 },
		{ "suffix", 0 },
		{ "--show-raw-insn", 1 },
		{ "--no-show-raw-insn", 2 },
		{},
	};
	static const char *const prefixes[] = { "-M", "--disassembler-options=" };
	struct error *err = &command->tool.err;
	autofree char *copy = strdup(command->objdump_params ?: "");
	for (char *rest = copy, *token; (token = strsep(&rest, ", "));) {
		for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
			if (strncmp(token, prefixes[i], strlen(prefixes[i])) == 0)
				token += strlen(prefixes[i]);
		long value = *token ? keyword_find(params, token, "--objdump-params", err) : 0;
		if (value < 0)
			return value;
		if (value)
			command->options.show_raw_bytes = value == 1;
		for (const struct keyword *param = params; !value && param->name; param++)
			if (strcasecmp(token, param->name) == 0)
				buffer_printf(&command->syntax, "%s,", param->name);
	}
	command->options.syntax = buffer_get_text(&command->syntax);
	return copy && !command->syntax.failed ? 0 : error_no_memory(err);
}

static int check_search_dirs(struct command *command)
{
	array_for_each(path, &command->options.search_dirs.entries) {
		int ret = tool_check_directory(&command->tool, "--search-dirs", *path);
		if (ret < 0)
			return ret;
	}
	return 0;
}

static int check_options(struct command *command)
{
	struct tool *tool = &command->tool;
	const struct annotate_options *options = &command->options;
	autofree char *output_directory =
		command->output_directory ? realpath(command->output_directory, NULL) : NULL;
	const struct keyword conflicts[] = {
		{ "specify --source, --assembly or both",
		  !options->show_source && !options->show_assembly },
		{ "--output-dir applies only to source files; with -a, redirect stdout",
		  command->output_directory && options->show_assembly },
		{ "--output-dir cannot be /, because that would overwrite the source files",
		  output_directory && strcmp(output_directory, "/") == 0 },
		{ "--include-file and --exclude-file filter source files; with -a, use -i and -e",
		  (options->include_files.entries.count || options->exclude_files.entries.count) &&
			  options->show_assembly },
		{ "--objdump-params applies only to assembly; add -a",
		  command->objdump_params && !options->show_assembly },
		{ "--base-dirs needs --search-dirs, which specifies the current location of the "
		  "sources",
		  options->base_dirs.entries.count && !options->search_dirs.entries.count },
		{ "--search-dirs applies only to source files; add -s",
		  options->search_dirs.entries.count && !options->show_source },
		{ "--inclusive applies only to source files; omit -a",
		  options->show_inclusive && options->show_assembly },
		{ "an assembly listing shows one profile; omit -a to compare { } with { }",
		  tool->specs.count > 1 && options->show_assembly },
	};
	int ret = tool_check_conflicts(tool, conflicts, ARRAY_SIZE(conflicts));
	if (ret < 0)
		return ret;
	ret = check_search_dirs(command);
	if (ret < 0)
		return ret;
	return parse_objdump_params(command);
}

static int write_listing(FILE *file, void *context, struct error *err)
{
	const struct command *command = context;
	return annotate_write_listing(command->profile, &command->options, file, err);
}

static int run_command(struct command *command)
{
	struct tool *tool = &command->tool;
	struct annotate_options *options = &command->options;
	options->report = &tool->report;
	options->symbols = &tool->load.symbols;
	options->use_call_sites = tool->load.no_inline;
	annotate_set_load_options(options, &tool->specs.entries[0], &tool->load);

	int ret = check_options(command);
	if (ret < 0)
		return ret;
	cleanup(profile_destroy_p) struct profile *profile = NULL;
	ret = tool_load_profile(tool, &profile);
	if (ret < 0)
		return ret;
	command->profile = profile;
	return command->output_directory
		       ? annotate_write_files(profile, options, command->output_directory,
					      &tool->err)
		       : tool_write_output(tool, NULL, write_listing, command);
}

int main(int argc, const char **argv)
{
	struct command command = {};
	tool_init(&command.tool, "sysannotate");
	int ret = tool_parse_arguments(&command.tool, argc, argv, all_options, handle_option,
				       &command);
	if (ret == 0)
		ret = run_command(&command);
	string_list_free(&command.options.search_dirs);
	string_list_free(&command.options.base_dirs);
	string_list_free(&command.options.include_files);
	string_list_free(&command.options.exclude_files);
	buffer_free(&command.syntax);
	return tool_finish(&command.tool, ret);
}
