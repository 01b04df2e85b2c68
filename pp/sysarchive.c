/* sysarchive: copy samples and their symbol files, for use with `archive:` on another machine. */
#include <inttypes.h>
#include <signal.h>

#include "libpp/archive/archive.h"
#include "libutil/escape.h"
#include "pp/tool.h"

static const struct poptOption archive_popt_options[] = {
	{ "output-directory", 'o', POPT_ARG_STRING, NULL, 'o', "the archive: new, or empty",
	  "DIR" },
	{ "list-files", 'l', 0, NULL, 'l', "list the files to archive, without copying", NULL },
	{ "include-cmdline", 0, 0, NULL, 'c', "also archive recorded command lines", NULL },
	POPT_TABLEEND,
};

static const struct poptOption all_options[] = {
	{ NULL, 0, POPT_ARG_INCLUDE_TABLE, (void *)archive_popt_options, 0, "Archive:", NULL },
	{ NULL, 0, POPT_ARG_INCLUDE_TABLE, tool_common_options, 0, "General:", NULL },
	POPT_TABLEEND,
};

struct command {
	struct tool tool;
	struct archive_options options;
	struct archive_size size;
	struct buffer listing;
};

static volatile sig_atomic_t interrupted;

static void handle_signal(int signal_number)
{
	interrupted = signal_number;
}

static void append_listed_file(const char *path, void *listing)
{
	escape_text(listing, path);
	buffer_add_u8(listing, '\n');
}

static int write_listing(FILE *file, void *listing, struct error *err)
{
	return report_flush_buffer(listing, file, true, err);
}

static int handle_option(struct tool *, int option, const char *argument, void *context)
{
	struct archive_options *options = context;
	if (option == 'o')
		options->directory = argument;
	else if (option == 'c')
		options->includes_cmdlines = true;
	else
		options->on_file = append_listed_file;
	return 0;
}

static int run_command(struct command *command)
{
	struct tool *tool = &command->tool;
	struct archive_options *options = &command->options;
	if (!options->directory && !options->on_file)
		return error_set(&tool->err, EINVAL,
				 "specify the archive directory with -o DIR, or use -l");
	if (tool->specs.count > 1)
		return error_set(&tool->err, EINVAL,
				 "an archive contains one selection, not two { } groups; create "
				 "two archives, and compare them "
				 "with sysreport { archive:A } { archive:B }");
	options->context = &command->listing;
	if (options->on_file) {
		options->directory = NULL;
		int ret = archive_create(&tool->specs, &tool->load, options, &command->size,
					 &tool->err);
		if (ret < 0)
			return ret;
		return tool_write_output(tool, NULL, write_listing, &command->listing);
	}

	/* Catch the first of these signals, so that the incomplete archive can be removed. */
	static const int signals[] = { SIGINT, SIGTERM, SIGHUP };
	struct sigaction action = { .sa_handler = handle_signal,
				    .sa_flags = SA_RESETHAND | SA_RESTART };
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		if (signal(signals[i], SIG_IGN) != SIG_IGN)
			sigaction(signals[i], &action, NULL);
	signal(SIGXFSZ, SIG_IGN);
	options->interrupted = &interrupted;
	return archive_create(&tool->specs, &tool->load, options, &command->size, &tool->err);
}

int main(int argc, const char **argv)
{
	struct command command = {};
	tool_init(&command.tool, "sysarchive");
	int ret = tool_parse_arguments(&command.tool, argc, argv, all_options, handle_option,
				       &command.options);
	if (ret == 0)
		ret = run_command(&command);
	if (!ret && command.tool.verbose)
		tool_warn(&command.tool, "%" PRIu64 " samples in %" PRIu64 " builds",
			  command.size.sample_count, command.size.build_count);
	buffer_free(&command.listing);
	int status = tool_finish(&command.tool, ret);
	if (interrupted)
		raise(interrupted);
	return status;
}
