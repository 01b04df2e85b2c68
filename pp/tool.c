#include "pp/tool.h"

#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/stat.h>

#include "libdb/store_path.h"
#include "libpp/symbols/lines.h"
#include "libutil/escape.h"
#include "libutil/units.h"

/* The progress line appears only after this delay. */
#define PROGRESS_DELAY_NS (300 * NSEC_PER_MSEC)
#define PROGRESS_INTERVAL_NS (100 * NSEC_PER_MSEC)

static bool terminal_is_dumb(void)
{
	return strcmp(getenv("TERM") ?: "dumb", "dumb") == 0;
}

static void clear_progress(struct tool *tool)
{
	if (tool->is_progress_visible)
		fputs("\r\033[K", stderr);
	tool->is_progress_visible = false;
}

static void show_progress(size_t done, size_t total, void *context)
{
	struct tool *tool = context;
	int64_t now = units_get_time_ns(CLOCK_MONOTONIC);
	/* Always show the final update, since symbolization can be slow and reports no progress. */
	if (now < tool->next_progress_ns && done < total)
		return;
	tool->next_progress_ns = now + PROGRESS_INTERVAL_NS;
	tool->is_progress_visible = true;
	if (done < total)
		fprintf(stderr, "\r%s: reading samples, %zu%%\033[K", tool->name,
			100 * done / total);
	else
		fprintf(stderr, "\r%s: looking up names\033[K", tool->name);
}

void tool_warn(struct tool *tool, const char *format, ...)
{
	char text[1024];
	va_list args;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);

	cleanup(buffer_free) struct buffer line = {};
	escape_text(&line, text);
	clear_progress(tool);
	fprintf(stderr, "%s: %s\n", tool->name,
		line.failed ? "out of memory" : buffer_get_text(&line));
}

static void show_warning(const char *text, void *tool)
{
	tool_warn(tool, "%s", text);
}

void tool_init(struct tool *tool, const char *name)
{
	signal(SIGPIPE, SIG_IGN);
	tool->name = name;
	tool->load.symbols.warn = show_warning;
	tool->load.symbols.context = tool;
	tool->load.notify_wait = show_warning;
}

void tool_print_warnings(struct tool *tool, const struct profile *profile)
{
	cleanup(buffer_free) struct buffer lines = {};
	report_append_warnings(profile, &lines);
	for (const char *line = buffer_get_text(&lines); *line; line += strcspn(line, "\n") + 1)
		tool_warn(tool, "%.*s", (int)strcspn(line, "\n"), line);
}

/* After a failed load from one of the two default stores, suggest the other one. */
static void suggest_other_store(struct tool *tool)
{
	if (tool->load.session_dir || spec_has_tag(&tool->specs.entries[0], TAG_ARCHIVE))
		return;
	autofree char *system_store = store_path_get_system_default();
	if (store_path_has_local_store() && system_store && access(system_store, F_OK) == 0)
		tool_warn(
			tool,
			"read the local store ./%s; to read the system store, add --session-dir=%s",
			STORE_LOCAL_DIR, system_store);
	else if (!store_path_has_local_store() && access(STORE_LOCAL_DIR "/", F_OK) == 0)
		tool_warn(tool,
			  "./%s was ignored because another user owns it; read it with "
			  "--session-dir=%s",
			  STORE_LOCAL_DIR, STORE_LOCAL_DIR);
}

int tool_load_profile(struct tool *tool, struct profile **result)
{
	int64_t start = units_get_time_ns(CLOCK_MONOTONIC);
	tool->load.report_progress =
		isatty(STDERR_FILENO) && !terminal_is_dumb() ? show_progress : NULL;
	tool->next_progress_ns = start + PROGRESS_DELAY_NS;
	int ret = load_profile(&tool->specs, &tool->load, result, &tool->err);
	clear_progress(tool);
	if (ret == -ENOENT || ret == -ENODATA || ret == -EACCES)
		suggest_other_store(tool);
	if (ret == 0)
		lines_warn_missing_builds(*result, tool->load.needs);
	if (ret < 0 || !tool->verbose)
		return ret;

	const struct profile *profile = *result;
	tool_warn(tool, "%zu images, %zu functions, %zu stack nodes and %zu counts in %.1f ms",
		  profile->images.count, profile->functions.count, profile->stacks.nodes.count - 1,
		  profile->samples.count,
		  (double)(units_get_time_ns(CLOCK_MONOTONIC) - start) / NSEC_PER_MSEC);
	return 0;
}

static bool is_stdout(const char *path)
{
	return !path || strcmp(path, "-") == 0;
}

bool tool_output_is_terminal(const char *path)
{
	return is_stdout(path) && isatty(STDOUT_FILENO);
}

bool tool_output_has_color(const char *path)
{
	return tool_output_is_terminal(path) && !*(getenv("NO_COLOR") ?: "") && !terminal_is_dumb();
}

/*
 * Open a temporary file in the directory of @path, to be renamed over it, and set *@temporary_path.
 * Symbolic links, devices, pipes and files of other users are opened directly instead.
 */
static FILE *open_output(const char *path, char **temporary_path)
{
	struct stat st;
	bool exists = lstat(path, &st) == 0;
	if (exists && (!S_ISREG(st.st_mode) || st.st_uid != geteuid() || access(path, W_OK) < 0))
		return fopen(path, "we");

	autofree char *name = NULL;
	if (asprintf(&name, "%s.%d.tmp", path, getpid()) < 0)
		return NULL;
	int fd = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
		      exists ? st.st_mode & 0777 : 0666);
	if (fd < 0)
		return fopen(path, "we");
	*temporary_path = take_ptr(&name);
	return fdopen(fd, "w");
}

int tool_write_output(struct tool *tool, const char *path,
		      int (*write)(FILE *file, void *context, struct error *err), void *context)
{
	autofree char *temporary_path = NULL;
	FILE *file = is_stdout(path) ? stdout : open_output(path, &temporary_path);
	const char *name = is_stdout(path) ? "the report" : path;
	if (!file)
		return error_sys(&tool->err, errno, "cannot write %s", name);

	int ret = write(file, context, &tool->err);
	bool failed = ferror(file);
	if (((file == stdout ? fflush(file) : fclose(file)) != 0 || failed) && !ret)
		ret = error_sys(&tool->err, errno, "cannot write %s", name);
	if (temporary_path && !ret && rename(temporary_path, path) < 0)
		ret = error_sys(&tool->err, errno, "cannot write %s", name);
	if (temporary_path && ret)
		unlink(temporary_path);
	return ret;
}

int tool_finish(struct tool *tool, int ret)
{
	/* It is not an error if the reader closes the pipe early, as head(1) does. */
	if (ret == -EPIPE)
		ret = 0;
	if (ret < 0) {
		tool_diagnose_paths(tool);
		tool_warn(tool, "%s", tool->err.message);
	}
	specs_free(&tool->specs);
	string_list_free(&tool->report.include_symbols);
	string_list_free(&tool->report.exclude_symbols);
	string_list_free(&tool->strings);
	string_list_free(&tool->arguments);
	string_list_free(&tool->image_path);
	buffer_free(&tool->title);
	return ret < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
