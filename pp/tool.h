/* Code shared by the report tools: options, specifications, messages, progress and output. */
#ifndef TOOL_H
#define TOOL_H
#include <popt.h>

#include "libpp/query/load.h"
#include "libpp/views/report.h"
#include "libutil/error.h"
#include "libutil/keyword.h"

/* The popt `val` of a tool-specific option is either its letter or at least this value. */
#define TOOL_SPECIFIC_OPTION_BASE 2000

struct tool {
	const char *name;
	struct specs specs;
	struct load_options load;
	/* Set by the shared options -i, -e, -t and -m lib. The title is the command line. */
	struct report_options report;
	unsigned int merge_flags; /* The argument of -m, including bits of enum load_axis. */
	unsigned int verbose;
	bool has_threshold;
	struct error err;

	/* @arguments holds the specification, including the tags that were given as options. */
	struct string_list strings, arguments, image_path;
	struct buffer title;
	int64_t next_progress_ns;
	bool is_progress_visible;
};

/*
 * Initialize the zeroed @tool. Symbol warnings are directed to stderr, and SIGPIPE is ignored so
 * that writes fail with EPIPE.
 */
void tool_init(struct tool *tool, const char *name);

/* Table for POPT_ARG_INCLUDE_TABLE with the options that select samples and binaries. */
extern struct poptOption tool_common_options[];
/* Table for POPT_ARG_INCLUDE_TABLE with the options that select and name functions. */
extern struct poptOption tool_symbol_options[];
/* Table for POPT_ARG_INCLUDE_TABLE with the options that select the measure. */
extern struct poptOption tool_measure_options[];
#define TOOL_MEASURE_TITLE "Measures (without one, CPU time):"

/*
 * Parse the command line into @tool. @handle is called for each tool-specific option in @options
 * that has a `val`; its @argument lives as long as @tool. --help and --version exit the process.
 * Like the other int functions here, it returns 0, or -errno with @tool->err set.
 */
int tool_parse_arguments(struct tool *tool, int argc, const char **argv,
			 const struct poptOption *options,
			 int (*handle)(struct tool *tool, int option, const char *argument,
				       void *context),
			 void *context);

/* Describe @popt_error, from poptGetNextOpt(), and suggest a similar option. Returns -EINVAL. */
int tool_diagnose_bad_option(struct tool *tool, poptContext popt, int popt_error,
			     const struct poptOption *options);

/* Fail with -EINVAL if @path is a file that perf wrote, or if it is a store or an archive. */
int tool_reject_perf_data(struct tool *tool, const char *path);
int tool_reject_store(struct tool *tool, const char *path);

/* After a failure, replace ->err if an argument is a path that the functions above reject. */
void tool_diagnose_paths(struct tool *tool);

/* Fail with -EINVAL if any of @conflicts has a nonzero value; its name is the error message. */
int tool_check_conflicts(struct tool *tool, const struct keyword *conflicts, size_t count);

/* Check that @path, the argument of @option, is a directory. */
int tool_check_directory(struct tool *tool, const char *option, const char *path);

/*
 * Parse the comma-separated @list into @values, in order and without duplicates, and set *@count.
 * @values must have capacity for all @keywords.
 */
int tool_parse_keywords(struct tool *tool, const char *option, const char *list,
			const struct keyword *keywords, unsigned int *values, size_t *count);
/* Like tool_parse_keywords(), but set *@bits to the bitwise OR of the values. */
int tool_parse_flags(struct tool *tool, const char *option, const char *list,
		     const struct keyword *keywords, unsigned int *bits);

/* Parse @text, the argument of --step, into ->load.bucket_seconds. */
int tool_parse_step(struct tool *tool, const char *text);

/* Call load_profile(), printing warnings and progress on stderr. */
int tool_load_profile(struct tool *tool, struct profile **profile);

/* Print an escaped line on stderr, prefixed with the tool's name. */
__attribute__((format(printf, 2, 3))) void tool_warn(struct tool *tool, const char *format, ...);

/* Print the lines of report_append_warnings() on stderr. */
void tool_print_warnings(struct tool *tool, const struct profile *profile);

/*
 * Return whether @path is a terminal, or a terminal with color enabled. A NULL or `-` path means
 * stdout.
 */
bool tool_output_is_terminal(const char *path);
bool tool_output_has_color(const char *path);

/* Call @write with a stream for @path, or stdout. An existing file is replaced only on success. */
int tool_write_output(struct tool *tool, const char *path,
		      int (*write)(FILE *file, void *context, struct error *err), void *context);

/* Print ->err if @ret is negative, free @tool, and return the exit status. */
int tool_finish(struct tool *tool, int ret);

#endif
